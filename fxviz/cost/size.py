"""Reports what fills a program's files, and finds what can be cut.

A reader leaves a `FileSize` with a program's first method. All here is worked out from that record,
so a saved Document gives the same answers.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from ..model.contents import Contents
from ..model.errors import FxvizError
from ..model.facts import SourceFacts, facts_of
from ..model.file_size import FileSize, Part
from ..model.finding import Finding, FindingKind, Severity, user_frame
from ..model.graph import Graph, Node
from ..model.parts import Table, bytes_per_element
from ..model.privacy import public
from ..ops.backends import backend_name
from ..ops.table import HEAVY
from ..report import Name, Quantity, Report, Reported, Rows, counted, listed

_KINDS = {
    **{"weight": "weights", "delegate": "delegates, without weights", "debug": "debug data"},
    **{"instructions": "instructions", "padding": "padding", "other": "other"},
}
_MOST_LISTED = 12
# A saving is worth a finding from this many bytes, and from these shares of the file.
LEAST_BYTES, _COPIES_SHARE, LARGE_SHARE = 2**13, 0.02, 0.1
# The ops whose result is larger than what they read.
_GROWS = re.compile("expand|repeat|tile|broadcast|dequantize|outer|full|ones|zeros|arange|eye")


@dataclass(frozen=True, repr=False)
class Size(Reported):
    """Every byte of a program's files. It prints as a report.

    Attributes:
        file_bytes: The size of the file, with that of each `.ptd` that holds its weights.
        parts: Records with `kind`, `name`, `module`, `bytes`, `file` and `backend`, largest first.
            They add up to `file_bytes`.
        constants: What each constant method returns, as text. A tensor's elements are left out.
        note: What is not counted, and why.
    """

    file_bytes: int
    parts: list[Part]
    constants: dict[str, str]
    note: str

    def _tables(self) -> list[Rows]:
        kinds, files = Counter[str](), Counter[str]()
        for part in self.parts:
            kinds[_KINDS[part.kind]] += part.bytes
            files[part.file] += part.bytes

        def rows(sizes: Iterable[tuple[str, int]], title: str) -> Rows:
            shares = [(name, size / self.file_bytes, size) for name, size in sizes]
            return Rows([(n, Quantity(s, "share"), _bytes(b)) for n, s, b in shares], title=title)

        largest = ((Name(p.name), p.bytes) for p in self.parts[:_MOST_LISTED])
        tables = [rows(kinds.most_common(), "File size"), rows(largest, "Largest parts")]
        return [*tables, *[rows(files.items(), "Files")] * (len(files) > 1)]

    def report(self) -> Report:
        kinds, *others = self._tables()
        if self.constants:
            others.append(Rows(list(self.constants.items()), title="Constant methods"))
        parts = [replace(kinds, title=""), *others]
        return Report(f"File size: {_bytes(self.file_bytes)}", [*parts, *filter(None, [self.note])])


def _bytes(count: int) -> Quantity:
    return Quantity(count, "B")


def _total(parts: Iterable[Part]) -> int:
    return sum(part.bytes for part in parts)


def _size(record: FileSize) -> Size:
    parts = sorted(record.parts, key=lambda part: -part.bytes)
    return Size(_total(parts), parts, dict(record.constants), record.note)


def keep_size(graph: Graph, record: FileSize) -> None:
    """Keep a program's size with its first method, and give that method's summary its tables."""
    facts_of(graph).file_size, size = record, _size(record)
    largest = size.parts[:_MOST_LISTED]
    kinds, parts = (rows.stored() for rows in size._tables()[:2])
    # A part's name may be private, which `stored` does not expect.
    rows = tuple((part.name, *row[1:]) for part, row in zip(largest, parts.rows, strict=True))
    tables = [
        kinds,
        replace(parts, rows=rows, queries=public(tuple(p.node or "" for p in largest))),
    ]
    if constants := tuple((public(name), text) for name, text in record.constants.items()):
        tables.append(Table("Constant methods", constants))
    graph.summary |= {table.title: table for table in tables}


def _with_sizes(graphs: Iterable[Graph]) -> list[tuple[Graph, FileSize]]:
    facts = ((graph, graph.extras.get(SourceFacts)) for graph in graphs)
    return [(graph, each.file_size) for graph, each in facts if each and each.file_size]


def last_size(contents: Contents) -> FileSize | None:
    return next((record for _, record in _with_sizes(contents.graphs[::-1])), None)


def size_of(contents: Contents, which: Graph | str | int | None = None) -> Size:
    """Give the size of the last program, or of the one that has a given stage."""
    if not (record := last_size(contents)):
        raise FxvizError(
            "Nothing here has a file's size. Load a .pte, .ptd, .ptn or .pt2 file, or the result "
            'of to_executorch(), or record that: rec.step("emitted", edge.to_executorch()).'
        )
    if which is not None:
        record = _size_with(contents.find_graph(which), contents.graphs)
    if record.is_error:
        raise FxvizError(record.note)
    return _size(record)


def _size_with(stage: Graph, graphs: list[Graph]) -> FileSize:
    """Find the size that a stage keeps, or that the first method of its program does."""
    end = graphs.index(stage) + 1
    for first, record in _with_sizes(graphs[:end])[-1:]:
        # Another stage of the first method is past the program's end. A `.pt2` may pack a `.pte`.
        is_past = any(each.path == first.path for each in graphs[graphs.index(first) + 1 : end])
        if stage.kind == "pte" or (stage.kind == first.kind and not is_past):
            return record
    names = listed([repr(graph.name) for graph, _ in _with_sizes(graphs)])
    raise FxvizError(f"The stage {stage.name!r} has no file. There is a size for {names}.")


def plain_size(contents: Contents) -> dict[str, Any] | None:
    """Give what `size_of` does for JSON, or None where it raises."""
    if not (record := last_size(contents)) or record.is_error:
        return None
    size, keys = _size(record), ("kind", "name", "module", "bytes", "file", "backend")
    return vars(size) | {"parts": [{key: getattr(p, key) for key in keys} for p in size.parts]}


def size_headlines(contents: Contents) -> Iterator[str]:
    if not (record := last_size(contents)):
        return
    weights = _total(part for part in record.parts if part.kind == "weight")
    inside = ", without its .ptd" if record.note else f", with {_bytes(weights)} of stored weights"
    yield public(f"File size: {_bytes(_total(record.parts))}{inside}")
    if record.arena_bytes:
        cache = _total(_kv_cache(record))
        inside = f", with {_bytes(cache)} of KV cache" * bool(cache)
        yield public(f"Arena: {_bytes(record.arena_bytes)}{inside}")


def _kv_cache(record: FileSize) -> list[Part]:
    """Find the buffers of a KV cache by name, or else as pairs with four dimensions."""
    cache = [each for each in record.buffers if re.search("cache|past_key|past_value", each.name)]
    unnamed = [b for b in record.buffers if b.module is None and b.value]
    shapes = Counter(b.value.shape for b in unnamed if b.value and len(b.value.shape or ()) == 4)
    return cache or [b for b in unnamed if b.value and shapes.get(b.value.shape, 1) % 2 == 0]


def size_findings(contents: Contents) -> Iterator[Finding]:
    for graph, record in _with_sizes(contents.graphs)[-1:]:
        finder = _Finder(graph, record)
        yield from (*finder.copies(), *finder.folded(), *finder.floats(), *finder.cache())


class _Finder:
    def __init__(self, graph: Graph, record: FileSize) -> None:
        self.graph, self.record, self.total = graph, record, _total(record.parts)
        weights = (part for part in record.parts if part.kind == "weight" and part.copy_of is None)
        self.weights = sorted(weights, key=lambda part: -part.bytes)

    def _matters(self, size: int, share: float) -> bool:
        return size >= max(LEAST_BYTES, share * self.total)

    def _of_file(self, size: int) -> str:
        return f"{_bytes(size)} of the file's {_bytes(self.total)}"

    def _finding(
        self, kind: FindingKind, severity: Severity, parts: list[Part], size: int, *sentences: str
    ) -> Finding:
        by_id = self.graph.by_id
        nodes: list[Node] = [by_id[part.node] for part in parts if part.node in by_id]
        source = user_frame(by_id[id] for node in nodes for id in (*node.users, node.id))
        title, detail, advice = public(sentences)
        return Finding(
            kind, severity, title, detail, advice, self.graph, nodes, source, weight=size
        )

    def copies(self) -> Iterator[Finding]:
        parts = self.record.parts
        pairs = [(parts[part.copy_of], part) for part in parts if part.copy_of is not None]
        wasted = _total(copy for _, copy in pairs)
        if not self._matters(wasted, _COPIES_SHARE):
            return
        pairs.sort(key=lambda pair: -pair[0].bytes)
        first, copy = pairs[0]
        others = f" and {counted(len(pairs) - 1, 'other weight')} are" if pairs[1:] else " is"
        places = [
            f"for {backend_name(each.backend) if each.backend else 'the portable kernels'}"
            + f", as {each.name}" * (each.module is not None)
            for each in (first, copy)
        ]
        yield self._finding(
            *("size", "warning", [each for pair in pairs for each in pair], wasted),
            f"{_subject(first)}{others} stored twice, which wastes {self._of_file(wasted)}.",
            f"One copy is {places[0]}, and the other {places[1]}. ExecuTorch stores equal weights "
            "once only within the portable kernels' data, and within the delegates'.",
            "Keep all the ops that read it out of the delegate, or all inside it. Outside, they "
            "may run slower, and need a larger arena.",
        )

    def folded(self) -> Iterator[Finding]:
        for part in self.weights:
            if not self._matters(part.bytes, LARGE_SHARE):
                return
            size = self._of_file(part.bytes)
            advice = (
                "Leave constant_prop_pass out, or name the op in its custom_skip_targets, so that "
                "the constant is computed when the method runs."
            )
            repeats = "It mostly repeats itself. " * part.repeats
            if part.folded and (part.repeats or _GROWS.search(part.folded)):
                title = f"Folding blew {part.folded} up into a constant that takes {size}."
                detail = f"{repeats}It is {part.name}, {part.value}."
                yield self._finding("size", "warning", [part], part.bytes, title, detail, advice)
            elif part.repeats:
                title = f"{_subject(part)} mostly repeats itself, and takes {size}."
                detail = "It may be a mask, or a small tensor that constant folding expanded."
                advice = "Compute it when the method runs, if it is not a trained weight."
                yield self._finding("size", "info", [part], part.bytes, title, detail, advice)

    def floats(self) -> Iterator[Finding]:
        layers = [
            (part, part.value.stored_dtype or part.value.dtype or "")
            for part in self.weights
            if part.value and len(part.value.shape or ()) > 1 and part.use in {*HEAVY, "embedding"}
        ]
        narrow = [part for part, dtype in layers if bytes_per_element(dtype) == 1]
        floats = [
            (part, part.bytes - part.bytes // bytes_per_element(dtype))
            for part, dtype in layers
            if "float" in dtype and bytes_per_element(dtype) > 1 and part.use != "attention"
            if not part.folded and self._matters(part.bytes, LARGE_SHARE)
        ]
        if not (narrow and floats):
            return
        parts, saving = [part for part, _ in floats], sum(each for _, each in floats)
        verb = "are left in float, and take" if parts[1:] else "is left in float, and takes"
        how = (
            "For an embedding, use torchao's IntxWeightOnlyConfig, or quantization."
            "embedding_quantize in export_llm."
        )
        yield self._finding(
            *("size", "warning", parts, saving),
            f"{listed(list(map(_subject, parts)))} {verb} {self._of_file(_total(parts))}.",
            f"The program has {counted(len(narrow), 'quantised weight')}. At 8 bits, it would be "
            f"about {_bytes(saving)} smaller.",
            "Quantise it too, and check the results."
            + f" {how}" * any(part.use == "embedding" for part in parts),
        )

    def cache(self) -> Iterator[Finding]:
        cache, arena = _kv_cache(self.record), self.record.arena_bytes
        if (size := _total(cache)) and size >= LARGE_SHARE * arena:
            is_inferred = cache[0].module is None
            yield self._finding(
                *("memory", "info", cache, size),
                f"The KV cache takes {_bytes(size)}, which is {Quantity(size / arena, 'share')} of "
                f"the arena's {_bytes(arena)}.",
                f"It is {counted(len(cache), 'buffer')}, such as {cache[0].value}."
                + " The file has no names for them, so their shapes are the evidence."
                * is_inferred,
                "Export with a shorter maximum context, or quantise the cache.",
            )


def _subject(part: Part) -> str:
    """Name a weight at the start of a sentence."""
    kind = "embedding" if part.use == "embedding" else "weight"
    return f"The {kind} {part.name}" if part.module is None else part.name
