"""Writes some of a graph's nodes as a script that needs only torch, for `Graph.extract`.

`Script` writes out the nodes that `pieces` chose, and `spelling` turns each call and literal into
source. It all works from the nodes' records, so a graph from a file can be extracted too. Such a
file may be anyone's: its names become plain identifiers, its strings literals, and its calls
operators.
"""

from __future__ import annotations

import contextlib
import io
import keyword
import os
import re
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from ..files import AnyPath, write
from ..fx.effects import NodePlan
from ..fx.interpreter import Compute, NodeFailure, runnable
from ..fx.isolation import storage_of
from ..model.errors import FxvizError
from ..model.graph import Graph, Node
from ..model.parts import Ref, Value
from . import spelling
from .pieces import Piece, pieces_of, shared_inputs

_RESERVED = {"torch", "operator", "math", "pathlib", "real", "before", "after", "copies", "report"}
_RESERVED |= {"getattr", "slice", "float", "print", "zip", "enumerate", "len", "isinstance", "list"}
_RESERVED |= {"self", "copy", "build", "outcome", "Model", "forward", "training", "type", "to"}
_NEEDS_POSITIVE = re.compile(r"r?sqrt|log.*|pow|reciprocal")
_LOAD = 'real = torch.load(pathlib.Path(__file__).with_suffix(".pt"), weights_only=True)'
# The zip comment of a `.pt` file that `extract` wrote, and may therefore replace.
_OURS = b"The inputs of a script that fxviz extracted."
_COPIES = """
def copies(*values):
    return [each.clone() if torch.is_tensor(each) else each for each in values]
"""
_ONE_SIDE = """
with torch.no_grad():
    for number, result in enumerate(after({after}), 1):
        print(f"result {{number}}:", result)
"""
_BOTH_SIDES = """
def report(old, new):
    if isinstance(old, (tuple, list)) and isinstance(new, (tuple, list)):
        if len(old) != len(new):
            print(f"before gives {{len(old)}} results, and after gives {{len(new)}}")
        for pair in zip(old, new):
            report(*pair)
        return
    old, new = (each[0] if isinstance(each, (tuple, list)) else each for each in (old, new))
    old, new = torch.as_tensor(old), torch.as_tensor(new)
    if (old.shape, old.dtype) != (new.shape, new.dtype):
        print("before:", old.dtype, list(old.shape), "after:", new.dtype, list(new.shape))
    if old.shape == new.shape and old.numel():
        same = (old == new) | (old.isnan() & new.isnan())
        gaps = (old.double() - new.double()).abs().masked_fill(same, 0)
        print("max abs difference:", gaps.max().item())


with torch.no_grad():
    report(before(*copies({before})), after(*copies({after})))
"""


def extract(
    graph: Graph,
    ids: Any,
    path: Any,
    inputs: Sequence[Any] | None,
    kwargs: Mapping[str, Any] | None,
) -> None:
    script_path(path, "extract")
    before, after = pieces_of(graph, ids)
    is_real = inputs is not None or kwargs is not None
    args = (
        tuple(inputs) if isinstance(inputs, list | tuple) else () if inputs is None else (inputs,)
    )
    script = Script(RealValues((args, kwargs or {})) if is_real else None)
    given = script.add_sides(before, after)
    what = "Some ops before and after a rewrite" if before else "Some ops of a graph"
    end = (_COPIES + "\n" + _BOTH_SIDES if before else _ONE_SIDE).format(**given)
    text = script.text(f"{what}, written out by fxviz.", end)
    write_script(path, text, script.saved if is_real else None, sources_of(graph))


def script_path(path: Any, caller: str) -> Path:
    if not isinstance(path, str | os.PathLike) or Path(path).suffix.lower() != ".py":
        raise FxvizError(
            f"{caller}() writes a script, and {path!r} is not a path that ends in .py."
        )
    return Path(os.path.expanduser(path))


def sources_of(graph: Graph) -> list[AnyPath]:
    """List the files that a graph came from, which no script may replace."""
    # Paths that a file names are not looked up, so only a live graph's source files count.
    sources = {f.file for node in graph.root.walk() for f in node.source if graph.root.snapshot}
    return [*graph.root.read_from, *sources]


def write_script(
    path: AnyPath, text: str, saved: dict[str, Any] | None, sources: Iterable[AnyPath] = ()
) -> None:
    """Write a script, and beside it the values that it loads, if there are any."""
    files: dict[AnyPath, bytes] = {}
    if saved is not None:
        target = Path(os.path.expanduser(path))
        values = target.with_suffix(".pt")
        if os.path.lexists(values) and not _is_ours(values):
            raise FxvizError(
                f"{values} exists, and the inputs of {target.name} would replace it. Give the "
                "script another name, or move that file."
            )
        files[values] = _packed(saved)
    write({**files, path: text.encode()}, sources)


def _packed(values: dict[str, Any]) -> bytes:
    torch.save(values, buffer := io.BytesIO())
    with zipfile.ZipFile(buffer, "a") as archive:
        archive.comment = _OURS
    return buffer.getvalue()


def _is_ours(path: Path) -> bool:
    with contextlib.suppress(OSError, zipfile.BadZipFile):
        if path.is_file():
            with zipfile.ZipFile(path) as archive:
                return archive.comment == _OURS
    return False


def trimmed(tensor: torch.Tensor) -> torch.Tensor:
    """Copy a tensor with its strides. Saving a view itself would save its whole storage."""
    tensor = tensor.detach()
    if storage_of(tensor) is None or tensor.is_nested or tensor.is_quantized or not tensor.numel():
        return tensor.clone()
    shape, stride = tensor.shape, tensor.stride()
    memory = tensor.as_strided([spelling.span(shape, stride)], [1])
    copy = torch.zeros_like(memory).as_strided(shape, stride)
    # An expanded dimension has one element to write, and the gaps of a slice stay zero.
    once = tuple(slice(None) if step else slice(1) for step in stride)
    copy[once] = tensor[once]
    return copy


class RealValues:
    """The value of each node for one call, as it was when the node made it."""

    def __init__(self, call: Any) -> None:
        self._call = call
        self._values: dict[Graph, dict[str, Any]] = {}

    def of(self, node: Node) -> Any:
        root = node.graph.root
        if root not in self._values:
            self._values[root] = self._run(root)
        if node.id not in self._values[root] and node.look.form != "scratch":
            raise spelling.refusal(node, "it was given no value by that run")
        return self._values[root].get(node.id)

    def _run(self, graph: Graph) -> dict[str, Any]:
        if graph.snapshot is None:
            raise FxvizError(
                f"{graph.name!r} is from a file, which holds no values. Leave out inputs=."
            )
        values = {}

        def keep(node: Node, plan: NodePlan, inputs: list[Any], compute: Compute) -> Any:
            value = compute(inputs)
            values[node.id] = trimmed(value) if plan.exposed and torch.is_tensor(value) else value
            return value

        with contextlib.suppress(NodeFailure):  # The failing node may be what a report is about.
            runnable(graph).run(graph, self._call[0], self._call[1], keep)
        return values


class Script:
    """The source of a script, as it is put together. Without `real`, its inputs are random."""

    def __init__(self, real: RealValues | None) -> None:
        self.real = real
        self.imports: set[str] = set()
        # The lines that make inputs and layers, and the real values that they load.
        self.setup: list[str] = []
        self.saved: dict[str, Any] = {}
        self.definitions: list[str] = []
        self.taken = set(_RESERVED)
        self.layers: dict[tuple[str, str], tuple[str, Any]] = {}

    def add_sides(self, before: Piece | None, after: Piece) -> dict[str, str]:
        """Define the functions `before` and `after`, and give the arguments of each."""
        new = {node.id: self.value(node) for node in after.inputs}
        self.definitions.append(Function(self, after, new).text("after"))
        given = {"after": ", ".join(new.values())}
        if before:
            shared, old = shared_inputs(before, after), {}
            for node in before.inputs:
                successor = shared.get(node.id)
                same = successor and not self._has_new_values(node, after.graph[successor])
                old[node.id] = new[successor] if successor and same else self.value(node)
            if self.real is None and set(old.values()) != set(new.values()):
                self.setup.append('print("The sides have inputs of their own, which are random.")')
            self.definitions.insert(0, Function(self, before, old).text("before"))
            given["before"] = ", ".join(old.values())
        return given

    def text(self, docstring: str, end: str) -> str:
        modules = sorted({"torch", *self.imports, *["pathlib"] * bool(self.saved)})
        head = [f'"""{docstring}"""', "", *(f"import {module}" for module in modules)]
        setup = ["torch.manual_seed(0)", *[_LOAD] * bool(self.saved), *self.setup]
        definitions = (f"\n\n{each}" for each in self.definitions)
        return "\n".join([*head, "", *setup, *definitions, "", end])

    def name(self, wanted: str, taken: set[str]) -> str:
        base = re.sub(r"[^A-Za-z0-9_]", "_", wanted)[:60].strip("_") or "value"
        base = f"v_{base}" if base[0].isdigit() or keyword.iskeyword(base) else base
        name, count = base, 1
        while name in taken or name in self.taken:
            name = f"{base}_{(count := count + 1)}"
        taken.add(name)
        return name

    def _has_new_values(self, old: Node, new: Node) -> bool:
        """Tell whether a pass changed a weight's numbers and kept its name, as a fold does."""
        if self.real is None or old.look.form != "weight":
            return False
        return not torch.equal(self.real.of(old), self.real.of(new))

    def value(self, node: Node) -> str:
        """Make a variable for an input or a weight, and give its name."""
        name = self.name(node.name, self.taken)
        if self.real is not None and (real := self.real.of(node)) is not None:
            self.saved[name] = trimmed(real) if torch.is_tensor(real) else real
            self.setup.append(f'{name} = real["{name}"]')
            return name
        users = (node.graph[id].look.label for id in node.users)
        is_positive = any(map(_NEEDS_POSITIVE.fullmatch, users)) or bool(
            re.search("var|scale", node.name)
        )
        made = [
            spelling.random_value(value, node, is_positive)
            for value in node.outputs or [Value("tensor")]
        ]
        self.setup.append(f"{name} = {made[0] if len(made) == 1 else '[' + ', '.join(made) + ']'}")
        return name

    def layer(self, node: Node) -> str:
        """Make a variable for a called module. Both sides share one that a pass left alone."""
        snapshot = node.graph.root.snapshot
        module: Any = snapshot.called_module(node.id) if snapshot else None
        if (code := spelling.constructor(module)) is None:
            why = "it calls a module that a script cannot build; export it first"
            raise spelling.refusal(node, why)
        other: Any
        name, other = self.layers.get((node.target, code), (None, None))
        if name is None or not all(
            map(torch.equal, *(m.state_dict().values() for m in (module, other)))
        ):
            name = self.name(node.target, self.taken)
            self.layers[node.target, code] = name, module
            self.setup.append(f"{name} = {code}")
            if self.real is not None and (state := dict(module.state_dict())):
                self.saved[name] = state
                self.setup.append(f'{name}.load_state_dict(real["{name}"])')
        return name


class Function:
    """One side's calls, as a function of its inputs."""

    def __init__(self, script: Script, piece: Piece, inputs: dict[str, str]) -> None:
        self.script, self.piece, self.names, self.taken = script, piece, dict(inputs), set[str]()
        self.lines: list[str] = []

    def text(self, name: str, parameters: Iterable[str] = (), more: Iterable[str] = ()) -> str:
        """Write the definition. By default it takes every input. It returns `more` as well."""
        self.lines = [f"def {name}({', '.join(parameters or self.names.values())}):"]
        for node in self.piece.calls:
            self._add(node, "    ")
        results = ", ".join([*(self.names[node.id] for node in self.piece.results), *more])
        return "\n".join([*self.lines, f"    return [{results}]"])

    def _variable(self, node: Node) -> str:
        name = self.names[node.id] = self.script.name(node.name, self.taken)
        return name

    def _reference(self, ref: Ref) -> str:
        return self.names.get(ref.node) or self.names[self.piece.maker(ref.node)]

    def _add(self, node: Node, indent: str) -> None:
        if node.look.form == "check":
            self.names[node.id] = "None"
            return
        bodies = [self._body(body, indent) for body in node.subgraphs]
        holders = [
            ref.node for _, ref in node.refs if node.graph.root[ref.node].look.form == "body"
        ]
        self.names.update(zip(holders, bodies, strict=False))
        call = self._call(node, bodies)
        self.lines.append(f"{indent}{self._variable(node)} = {call}")

    def _body(self, body: Graph, indent: str) -> str:
        name = self.script.name(body.name, self.taken)
        inputs = [self._variable(node) for node in body.nodes if node.role == "input"]
        self.lines.append(f"{indent}def {name}({', '.join(inputs)}):")
        for node in body.nodes:
            if node.op == "output":
                result = spelling.literal(next(iter(node.args.values())), node, self._reference)
                self.lines.append(f"{indent}    return {result}")
            elif node.look.form in ("weight", "scratch"):
                self.names[node.id] = self.script.value(node)
            elif node.op.startswith("call"):
                self._add(node, indent + "    ")
        return name

    def _call(self, node: Node, bodies: list[str]) -> str:
        parts = [(k, spelling.literal(v, node, self._reference)) for k, v in node.args.items()]
        values = [text for _, text in parts]
        if node.look.form == "pick":
            whole = node.refs[0][1]
            return f"{values[0]}[{int(whole.output or 0)}]"
        if bodies and node.subgraphs[0].kind in ("partition", "module"):
            return f"{bodies[0]}({', '.join(text for text in values if text != bodies[0])})"
        if bodies and node.look.label == "cond":
            return f"({bodies[0]} if {values[0]} else {bodies[1]})(*{values[3]})"
        count = _positional(node)
        named = [
            f"{name}={text}" if spelling.is_keyword(name) else f"**{{{name!a}: {text}}}"
            for name, text in parts[count:]
        ]
        arguments = values[:count] + named
        if node.op == "call_method":
            if not spelling.is_method(node.target) or not isinstance(
                next(iter(node.args.values()), None), Ref
            ):
                raise spelling.refusal(node, f"{node.target!r} is not one of a tensor's operators")
            return f"{arguments[0]}.{node.target}({', '.join(arguments[1:])})"
        is_module = node.op == "call_module"
        callee = (
            self.script.layer(node) if is_module else spelling.callee(node, self.script.imports)
        )
        return f"{callee}({', '.join(arguments)})"


def _positional(node: Node) -> int:
    """Count the arguments that were passed by position. For a saved graph, infer it."""
    snapshot = node.graph.root.snapshot
    if snapshot and node.id in snapshot.calls:
        return len(snapshot.calls[node.id].args)
    if node.subgraphs or node.target.startswith(("operator.", "math.", "getattr")):
        return len(node.args)
    numbered = (i for i, name in enumerate(node.args, 1) if re.fullmatch(r"arg\d+|.*\[\d+\]", name))
    return max(numbered, default=min(len(node.args), 1))
