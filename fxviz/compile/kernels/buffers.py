"""Infers the ops of each kernel by following buffers through a Python wrapper.

Without provenance maps a log names no ops for a library call or a C++ kernel. But the wrapper takes
the graph's inputs under their own names and returns its outputs in order, and a library call's
operands are those of its op. So it is known which kernel wrote those values, and each other op is
given to the first kernel whose results need it.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from ...model.graph import Graph, Node
from ..memory import is_op, viewed
from .program import KernelCall, Program

_NEW = re.compile(r"(\w+) = empty_strided\w*\(\((.*?)\)")
_ALIAS = re.compile(r"(\w+) = (?:reinterpret_tensor\(|copy_\w*misaligned\()?(\w+)(?:$|[\[,;) ])")
_PARAMETER = re.compile(r"\b(?:in_out|in|out)_ptr\d+|\bks\d+")
_BRACKETS = re.compile(r"(?<=, )\([^()]*(?:\([^()]*\)[^()]*)*\)")
_WORD = re.compile(r"(?<![\w=])\w+|(?<!\bout=)(?<==)\w+")
_RETURNED = re.compile(r"reinterpret_tensor\((\w+), [^()]*\)")
# How many ops of the right kind are tried for one call. The scheduler seldom moves one far.
_MOST_TRIED = 200

# What a buffer holds: an input, the result of a call, or something unknown.
_Content = Node | KernelCall | None


class _Flow(NamedTuple):
    operands: dict[KernelCall, list[_Content]]
    # Nodes whose values the wrapper hands back, with the calls that wrote them.
    results: list[tuple[Node, KernelCall]]
    # The sizes of the buffer that a library call fills, where they are plain numbers.
    shapes: dict[KernelCall, tuple[int, ...]]


def calls_op(call: KernelCall, node: Node) -> bool:
    """Return whether a node is the op that a library call is named for."""
    return _are_alike(call.op, node.target) and is_op(node)


@lru_cache(maxsize=4096)
def _are_alike(op: str, target: str) -> bool:
    """Compare two op names, ignoring the `_` of the in-place form that Inductor may call."""
    names = op.partition("::")[2], target.partition(".")[2].partition(".")[0]
    return bool(op) and names[0].rstrip("_") == names[1].rstrip("_")


def infer(
    graph: Graph, program: Program, known: Mapping[KernelCall, list[Node]]
) -> dict[KernelCall, list[Node]]:
    """Infer the ops of each call that is not in `known`. A library call gets only its own op."""
    if program.branches:
        return {}
    flow = _follow(graph, program)
    found = {call: [node] for call, node in _library_ops(graph, program, flow, known).items()}
    written: dict[KernelCall, list[Node]] = defaultdict(list)
    copies: dict[KernelCall, list[Node]] = {}
    for node, call in flow.results:
        written[call].append(node)
    library = {call: nodes[0] for call, nodes in {**known, **found}.items() if call.is_library}
    taken = set(library.values())
    for call, node in library.items():
        operands, contents = _passed(call, node, flow), flow.operands.get(call, [])
        for place, content in enumerate(contents):
            if isinstance(content, KernelCall):
                written[content] += [operands[place]] if len(operands) == len(contents) else []
                copies.setdefault(content, [node])
    for node, call in flow.results:
        if _maker(node) in taken:
            copies.setdefault(call, [_maker(node)])
    for call in program.calls:
        if call in known:
            taken.update(known[call])
        # A kernel that computes no op of its own lays out a library call's operand or result.
        elif not call.is_library and (nodes := _needed(written[call], taken) or copies.get(call)):
            found[call] = nodes
    return found


def _follow(graph: Graph, program: Program) -> _Flow:
    flow = _Flow({}, [], {})
    # Variables that share a storage share one list, whose item is what was last written there.
    cells: dict[str, list[_Content]] = {n.name: [n] for n in graph.nodes if n.op == "placeholder"}
    sizes: dict[str, str] = {}
    for step in program.steps:
        if isinstance(step, KernelCall) and step.is_library:
            words = _WORD.findall(_BRACKETS.sub("0", step.arguments))
            flow.operands[step] = [cells[word][0] for word in words if word in cells]
            cells.setdefault(step.result, [None])[0] = step
            if re.fullmatch(r"[\d, ]+", shape := sizes.get(step.result, "")):
                flow.shapes[step] = tuple(map(int, shape.replace(",", " ").split()))
        elif isinstance(step, KernelCall):
            signature = re.search(r"(?:void +kernel|\ndef \w+)\(([^)]*)", step.code)
            parameters = _PARAMETER.findall(signature[1]) if signature else []
            for parameter, name in zip(parameters, _names(step.arguments), strict=False):
                if "out_" in parameter and name in cells:
                    cells[name][0] = step
        elif found := _NEW.match(step):
            cells[found[1]], sizes[found[1]] = [None], found[2]
        elif (found := _ALIAS.match(step)) and found[2] in cells:
            cells[found[1]] = cells[found[2]]
        elif step.startswith("return (") and graph.nodes:
            flow.results[:] = _returned(graph, step, cells)
    for node in graph.nodes:
        if node.target == "aten.copy_.default" and node.inputs:
            (content,) = cells.get(viewed(graph[node.inputs[0]]).name, [None])
            flow.results.extend([(node, content)] if isinstance(content, KernelCall) else [])
    return flow


def _names(arguments: str) -> list[str]:
    plain = _RETURNED.sub(r"\1", _BRACKETS.sub("0", arguments))
    return [name.strip(" )") for name in plain.split(",") if name.strip(" )")]


def _returned(
    graph: Graph, line: str, cells: Mapping[str, list[_Content]]
) -> list[tuple[Node, KernelCall]]:
    names = [name for name in _names(line.removeprefix("return (")) if name != "None"]
    nodes = _operands(graph.nodes[-1], tensors_only=False)
    if len(names) != len(nodes):
        return []
    contents = (cells.get(name, [None])[0] for name in names)
    return [pair for pair in zip(nodes, contents, strict=True) if isinstance(pair[1], KernelCall)]  # type: ignore[misc]


def _operands(node: Node, tensors_only: bool = True) -> list[Node]:
    """List the nodes that own the memory of a node's operands."""
    used = (node.graph[ref.node] for _, ref in node.refs)
    tensors = (n for n in used if not (tensors_only and n.outputs and n.outputs[0].shape is None))
    return [viewed(each) for each in tensors]


def _passed(call: KernelCall, node: Node, flow: _Flow) -> list[Node]:
    """List the operands that an op's library call takes. A later kernel may add a conv's bias."""
    count = len(flow.operands.get(call, ())) if call.op == "aten::convolution" else None
    return _operands(node)[:count]


def _maker(node: Node) -> Node:
    return node.graph[node.inputs[0]] if node.look.form == "pick" and node.inputs else node


def _library_ops(
    graph: Graph, program: Program, flow: _Flow, known: Mapping[KernelCall, list[Node]]
) -> dict[KernelCall, Node]:
    found = {call: nodes[0] for call, nodes in known.items() if call.is_library}
    for node, call in flow.results:
        if call.is_library and call not in found and calls_op(call, _maker(node)):
            found[call] = _maker(node)
    taken = set(found.values())
    free: dict[str, list[Node]] = {}

    def misfits(call: KernelCall, node: Node) -> int | None:
        """Count the operands that would have to be copies, or return None if the op cannot fit."""
        operands, contents = _passed(call, node, flow), flow.operands[call]
        shape = node.outputs[0].shape if node.outputs else None
        if shape is not None and flow.shapes.get(call, shape) != shape:
            return None
        if len(operands) != len(contents):
            return len(operands)
        copies = 0
        for operand, content in zip(operands, contents, strict=True):
            if isinstance(content, KernelCall) and not content.is_library:
                copies += operand.op == "placeholder" or _maker(operand) in taken
            elif (maker := found.get(content) if isinstance(content, KernelCall) else content) and (
                maker is not _maker(operand)
            ):
                return None
        return copies

    for call in program.calls:
        if not call.is_library or call in found:
            continue
        if call.op not in free:
            free[call.op] = [n for n in graph.nodes if calls_op(call, n) and n not in taken]
        best: tuple[int, Node] | None = None
        for node in free[call.op][:_MOST_TRIED]:
            if (count := misfits(call, node)) is not None and (not best or count < best[0]):
                best = count, node
                if not count:
                    break
        if best:
            found[call] = best[1]
            taken.add(best[1])
            free[call.op].remove(best[1])
    return {call: node for call, node in found.items() if call not in known}


def _needed(results: list[Node], taken: set[Node]) -> list[Node]:
    """List the ops that these results need and that no kernel has yet, and add them to `taken`."""
    found, pending = [], results[:]
    while pending:
        node = pending.pop()
        is_tensor = not node.outputs or node.outputs[0].kind == "tensor"
        if node not in taken and node.op.startswith("call") and is_tensor:
            taken.add(node)
            found += [node] if is_op(node) else []
            pending += (node.graph[id] for id in node.inputs)
    return found
