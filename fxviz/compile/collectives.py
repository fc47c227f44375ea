"""Finds a graph's collectives and the user's lines that call them, and compares two graphs' own.

Every rank of a group must call the same collectives in the same order, or the job hangs.
"""

from __future__ import annotations

import linecache
import os
import re
from collections.abc import Iterator
from itertools import groupby, zip_longest

from ..model.arguments import format_argument, map_refs
from ..model.assembler import leaves
from ..model.frames import is_users
from ..model.graph import Graph, Node
from ..model.parts import Frame, Note, Ref, Text
from ..model.privacy import joined, public
from .compiles import unpack
from .locations import whole_path

# An op that waits, wraps a result, or pairs one rank with another is no collective.
_COLLECTIVE = re.compile(
    r"(?:c10d\w*\.(?!wait|_wrap|i?send|i?recv|batch_p2p)|_dtensor\.(?=shard))(\w+)"
)
_STEM = re.compile(r"all_?(?:reduce|gather|to_?all)|reduce_scatter|[a-z]+")
_PRINTED = re.compile(rf'(?:: "([^"\n]*)")? = torch\.ops\._?{_COLLECTIVE.pattern}[.\w]*\(([^;\n]*)')
_STRING = re.compile(r"'(\w+)'")
_REDUCTIONS = frozenset({"sum", "avg", "product", "min", "max", "band", "bor", "bxor"})
_GUARDED_LINE = re.compile(r"  # ((?:(?!  # ).)+)  # (\S[^#\n]*?):(\d{1,9}) in (\S+)")
_MOST_LINES = 200


def collectives(graph: Graph) -> list[Node]:
    return [node for node in graph.walk() if _COLLECTIVE.search(node.target)]


def op_of(node: Node) -> str:
    """Name a collective, alike for its in-place and `out` forms."""
    found = _COLLECTIVE.search(node.target)
    return found[1].removesuffix("_out").rstrip("_") if found else ""


def _strings(node: Node) -> list[str]:
    return [leaf for leaf in leaves(node.args) if isinstance(leaf, str)]


def group_of(node: Node) -> str:
    return next((each for each in reversed(_strings(node)) if each not in _REDUCTIONS), "")


def operation(node: Node) -> str:
    """Describe what every rank must ask for. Subgroups have other names on other ranks."""
    how = [each for each in _strings(node) if each in _REDUCTIONS]
    if op_of(node) == "broadcast":
        how = [f"from rank {each}" for each in leaves(node.args) if type(each) is int]
    return op_of(node) + "".join(f" ({each})" for each in how)


def operands(node: Node) -> str:
    """Give the types that every rank must pass, or "" if they are symbolic or free to differ."""
    given = (node.graph.root.by_id.get(ref.node) for _, ref in node.refs)
    values = [v for each in given if each for v in each.outputs[:1] if v.kind == "tensor"]
    is_fixed = all(type(size) is int for value in values for size in value.shape or ())
    return ", ".join(map(str, values)) if is_fixed and "all_to_all" not in node.target else ""


def printed_collectives(text: str) -> tuple[list[str], set[str]]:
    """List a printed graph's collectives and their groups' names, without parsing the graph."""
    calls, groups = [], set()
    for line in text.splitlines() if "c10d" in text or "_dtensor." in text else ():
        if " = torch.ops." in line and (found := _PRINTED.search(line)):
            result, op, arguments = found.groups("")
            strings = _STRING.findall(arguments)
            groups |= set(strings) - _REDUCTIONS
            numbers = [result.partition("]")[0], *re.findall(r"\b\d+\b(?!')", arguments)]
            how = [each for each in strings if each in _REDUCTIONS]
            calls.append(" ".join([op, *how, *(() if "all_to_all" in op else numbers)]))
    return calls, groups


def add_callers(guards: bytes, function: str, graph: Graph) -> None:
    """Give each collective of a logged graph the user's line, where only one line fits.

    A log has only a node's innermost frame, which for a collective is in torch. The call lies
    between the user's lines of the nodes round it. The compile's `guards` quote some of the lines
    that ran, and the file has the rest, if it is here and unchanged. `function` is "file:line".
    """
    unplaced = {node for node in collectives(graph) if not any(map(is_users, node.source))}
    if not unplaced:
        return
    file, _, line = function.rpartition(":")
    files = {frame.file for node in graph.walk() for frame in node.source} | {file}
    quoted = {
        Frame(whole_path(short, files, file), int(number), name, code.strip())
        for code, short, number, name in set(
            _GUARDED_LINE.findall(unpack(guards) if guards else "")
        )
    }
    start = Frame(file, int(line) if line.isdecimal() else 0, "", "")
    for before, nodes, after in _gaps(graph, unplaced, start):
        is_ahead = after and (after.file, after.line >= before.line) == (before.file, True)
        is_alike = after and before.function in ("", after.function)
        end = after.line if after and is_ahead and is_alike else before.line + _MOST_LINES
        ran = [f for f in quoted if f.file == before.file and before.line <= f.line <= end]
        written = list(_lines_between(before, end, [*quoted, *filter(None, [after])]))
        for stem, same in groupby(sorted(nodes, key=_stem), _stem):
            calls, named = list(same), re.compile(rf"{stem.replace('_', '_?')}\w*\(")
            for lines in (written, ran, quoted):
                fitting = sorted((f for f in lines if named.search(f.code)), key=lambda f: f.line)
                if len(fitting) == len(calls):
                    for node, frame in zip(calls, fitting, strict=True):
                        node.source = [frame, *node.source]
                    break


def _stem(node: Node) -> str:
    found = _STEM.search(op_of(node))
    return found[0] if found else op_of(node)


def _gaps(
    graph: Graph, unplaced: set[Node], before: Frame
) -> Iterator[tuple[Frame, list[Node], Frame | None]]:
    """Yield each run of collectives, with the user's lines before it and after it."""
    nodes: list[Node] = []
    for node in graph.walk():
        if node in unplaced:
            nodes.append(node)
        elif frame := next(filter(is_users, reversed(node.source)), None):
            if nodes:
                yield before, nodes, frame
            before, nodes = frame, []
    if nodes:
        yield before, nodes, None


def _lines_between(first: Frame, last: int, known: list[Frame]) -> Iterator[Frame]:
    """Read lines of one function, unless the file differs from what the log quotes of it."""

    def read(line: int) -> str:
        return linecache.getline(first.file, line).strip()

    if not (first.file.endswith(".py") and os.path.isfile(first.file)):
        return
    linecache.checkcache(first.file)
    known = [each for each in (first, *known) if each.file == first.file and each.code]
    if not known or not all(each.code.startswith(read(each.line) or "\n") for each in known):
        return
    is_inside = bool(first.code)
    for line in range(first.line, last + 1):
        if read(line).startswith(("def ", "class ")):
            if is_inside:
                return
            is_inside = True
        elif not read(line).startswith("#"):
            yield Frame(first.file, line, first.function, read(line))


def _argument(value: object, graph: Graph) -> str:
    """Format an argument with shapes for its references. A string in it is the user's text."""

    def shapes(ref: Ref) -> Text:
        node = graph.by_id.get(ref.node)
        return Text(", ".join(map(str, node.outputs)) if node else "?")

    def is_users(leaf: object) -> bool:
        if isinstance(leaf, Ref) and (node := graph.by_id.get(leaf.node)):
            return any(output.text for output in node.outputs)
        return isinstance(leaf, str)

    text = format_argument(map_refs(value, shapes))
    return text if any(map(is_users, leaves(value))) else public(text)


def _describe(node: Node | None) -> str:
    if node is None:
        return public("nothing")
    arguments = joined(", ", (_argument(each, node.graph.root) for each in node.args.values()))
    return public(f"{node.look.label}(") + arguments + public(")")


def first_difference(before: Graph, after: Graph) -> str | None:
    """Add a note to the first two collectives that differ, and return a warning about them."""
    for number, pair in enumerate(zip_longest(collectives(before), collectives(after)), 1):
        old, new = map(_describe, pair)
        if old != new:
            where = " and ".join(repr(node.id) for node in pair if node)
            text = (
                public(f"Collective {number} is the first that differs: ")
                + (old + public(f" in {before.name!r}, and "))
                + (new + public(f" in {after.name!r}. See {where}."))
            )
            for node in filter(None, pair):
                node.notes += (Note("Collectives differ", text),)
            return text
    return None
