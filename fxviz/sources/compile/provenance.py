"""Inductor's provenance maps: from pre-grad nodes to post-grad nodes, and on to kernels."""

from __future__ import annotations

import json
import re
import textwrap
from collections.abc import Iterable

from ...schema.graph import Graph
from ...schema.overlay import Overlay
from ...schema.parts import Code
from .compiles import unpack
from .records import items, printable

_DEFINITION = re.compile(
    r"^ *(?:(\w+) = )?async_compile\.\w+\((?:'(\w+)')?[^\n]*?'''.*?'''[^\n]*",
    re.MULTILINE | re.DOTALL,
)
_HANDLE = re.compile(r"\[Provenance debug handles\] \S+:(\d{1,9})\b")


def node_pairs(maps: bytes, before: Graph, after: Graph) -> list[tuple[str, str]]:
    pairs = _pairs(maps, "preToPost", "postToPre")
    return [(old, new) for old, new in pairs if old in before.by_id and new in after.by_id]


def add_kernels(graph: Graph, maps: bytes, code: Iterable[bytes]) -> None:
    pairs = _pairs(maps, "postToCppCode", "cppCodeToPost")
    program = "\n".join(map(unpack, code)) if pairs else ""
    # A backward graph's maps still hold the forward graph's kernels, which have earlier handles.
    first = min(map(int, _HANDLE.findall(program)), default=0)
    pairs = [(id, name) for id, name in pairs if id in graph.by_id and not _before(name, first)]
    if not pairs:
        return
    defined = {m[1] or m[2]: textwrap.dedent(m[0]) for m in _DEFINITION.finditer(program)}
    blocks = {
        kernel: Code(kernel, defined.get(kernel.partition(":")[0]) or _calls(kernel, program))
        for kernel in {kernel for _, kernel in pairs}
    }
    values: dict[str, int | float | str] = {}
    # A node is also listed under a library call that only reads it, so generated kernels lead.
    for id, kernel in sorted(pairs, key=lambda pair: pair[1].partition(":")[0] not in defined):
        values.setdefault(id, kernel)
        if blocks[kernel].text:
            graph.by_id[id].blocks += (blocks[kernel],)
    graph.overlays["kernel"] = Overlay("kernel", values, combine="count")


def _before(kernel: str, first: int) -> bool:
    handle = re.search(r":(\d{1,9})$", kernel)
    return handle is not None and int(handle[1]) < first


def _calls(kernel: str, program: str) -> str:
    """The lines that call a library's kernel. With a debug handle, as in `mm:4`, only that call."""
    name, _, handle = kernel.partition(":")
    call = re.compile(rf"\b{re.escape(name)}\(")
    marker = re.search(rf"\] {re.escape(kernel)}$", program, re.MULTILINE) if handle else None
    lines = []
    for found in call.finditer(program, marker.end() if marker else 0):
        start, end = program.rfind("\n", 0, found.start()), program.find("\n", found.end())
        lines.append(program[start + 1 : end if end >= 0 else None].strip())
        if marker:
            break
    return "\n".join(dict.fromkeys(lines))


def _pairs(maps: bytes, forward: str, backward: str) -> list[tuple[str, str]]:
    """The pairs of a map and of its inverse. Damaged maps have none."""
    try:
        decoded = json.loads(unpack(maps))
    except (ValueError, RecursionError):
        return []
    pairs = []
    for key in (forward, backward):
        table = decoded.get(key) if isinstance(decoded, dict) else None
        for name in table if isinstance(table, dict) else ():
            for other in items(table, name):
                if isinstance(other, str):
                    one, two = printable(name), printable(other)
                    pairs.append((one, two) if key == forward else (two, one))
    return list(dict.fromkeys(pairs))
