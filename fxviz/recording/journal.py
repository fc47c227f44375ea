"""A file to which a recorder adds each thing as it happens, so that a crash loses none of it.

Each line is one entry in JSON, and nothing is written twice. Another process reads the journal
after the recorded one has died, and skips a last line that was cut short.
"""

from __future__ import annotations

import contextlib
import os
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from ..format.archive import Archive, raw_json
from ..format.decode import decode_archive
from ..format.encode import encode
from ..model.change import Change, Link
from ..model.contents import Contents, copy_graph, unique_name
from ..model.errors import guarded
from ..model.graph import Graph
from ..model.outline import IdlePass, MadeBy
from ..model.privacy import Sentences, redacted, with_public_forms


class KeptStage(Struct, tag=True):
    number: int
    graph: bytes
    before: int | None
    links: list[Link]


class Amended(Struct, tag=True):
    """A stage's new path, and more passes after it that changed nothing."""

    number: int
    path: tuple[str, ...]
    idle: tuple[IdlePass, ...]


class Warned(Struct, tag=True):
    text: Sentences[str]
    # What `source=False` keeps of it.
    form: str


class Running(Struct, tag=True):
    """The pass that is running from now on, if any, and its graph's stage or path."""

    made_by: MadeBy | None = None
    number: int | None = None
    path: tuple[str, ...] = ()


class ListenerEntry(Struct, tag=True):
    """Data that a listener writes, and reads back itself after a crash."""

    kind: str
    text: str
    data: bytes | None = None


Entry = KeptStage | Amended | Warned | Running | ListenerEntry
Replay = Callable[[Contents, Sequence[ListenerEntry]], Contents]


class Journal:
    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, threading.RLock()
        # A child of `os.fork` inherits this object, and must leave the file alone.
        self._process: int | None = os.getpid()
        self.numbers: dict[Graph, int] = {}
        self._warned = 0

    def write(self, entry: Entry) -> None:
        if self._process != os.getpid():
            return
        # The file is not kept open, since a script may close descriptors that it did not open.
        try:
            with self._lock, self._path.open("ab") as file:
                file.write(raw_json(entry) + b"\n")
        except OSError:  # A full disk must not stop the script, which may yet end well.
            self._process = None

    def catch_up(self, contents: Contents) -> None:
        """Write the stages and the warnings that are new since the last call."""
        for graph in contents.graphs[len(self.numbers) :]:
            self.numbers[graph] = number = len(self.numbers)
            change = graph.incoming
            before, links = (self.numbers[change.before], change.links) if change else (None, [])
            self.write(KeptStage(number, packed(graph), before, links))
        for text in contents.warnings[self._warned :]:
            self.write(Warned(text, redacted(text)))
        self._warned = len(contents.warnings)

    def amend(self, graph: Graph, idle: Iterable[IdlePass] = ()) -> None:
        if graph in self.numbers:
            self.write(Amended(self.numbers[graph], graph.path, tuple(idle)))


def packed(graph: Graph) -> bytes:
    alone = Contents([])
    alone.graphs = [graph]  # The constructor would take the graph from its neighbours.
    return encode(alone).to_bytes()


def unpacked(data: bytes) -> Graph:
    return decode_archive(Archive.from_bytes(data, "The journal")).graphs[0]


def recover(path: Path, replays: Iterable[Replay], ending: str) -> tuple[Contents, str]:
    """Read all that a journal holds, and name the pass that was running at its end, if any.

    That pass gets a failed stage, whose error is `ending`.
    """
    graphs: dict[int, Graph] = {}
    idle: dict[int, list[IdlePass]] = defaultdict(list)
    changes, extras, running = [], [], Running()
    warnings: list[str] = []
    for entry in _entries(path):
        with guarded(warnings, "stages"):
            match entry:
                case KeptStage(number, data, before, links):
                    graphs[number] = unpacked(data)
                    if before in graphs:
                        changes.append(Change(graphs[before], graphs[number], links))
                case Amended(number, moved, passes):
                    graphs[number].path = moved
                    idle[number] += passes
                case Warned(text, form):
                    warnings.append(with_public_forms(entry, {text: form}).text)
                case Running():
                    running = entry
                case ListenerEntry():
                    extras.append(entry)
    for number, records in idle.items():
        add_idle(graphs[number], records)
    contents = Contents(graphs.values(), changes, warnings)
    for replay in replays:
        with guarded(contents.warnings, "graphs"):
            contents = replay(contents, extras)
    if running.made_by is None:
        return contents, ""
    on_path = (graph for graph in reversed(contents.graphs) if graph.path == running.path)
    if given := next(on_path, None) if running.number is None else graphs.get(running.number):
        with guarded(contents.warnings, "stages"):
            contents = _with_failure(contents, given, replace(running.made_by, error=ending))
    return contents, running.made_by.name


def _entries(path: Path) -> Iterator[Entry]:
    decoder = msgspec.json.Decoder(Entry)
    with contextlib.suppress(FileNotFoundError, msgspec.DecodeError), path.open("rb") as file:
        yield from map(decoder.decode, file)


def _with_failure(contents: Contents, given: Graph, made_by: MadeBy) -> Contents:
    graph, change = failed_stage(given, made_by)
    graph.name = unique_name(f"{made_by.name} (failed)", (each.name for each in contents.graphs))
    graphs, changes = [*contents.graphs, graph], [*contents.changes, change]
    return Contents(graphs, changes, contents.warnings, contents.outline)


def failed_stage(given: Graph, made_by: MadeBy) -> tuple[Graph, Change]:
    """Make another stage of the graph that a pass was given."""
    graph = copy_graph(given)
    graph.made_by, graph.seconds = made_by, None
    links = [Link("kept", (id,), (id,), "identity") for id in graph.by_id]
    return graph, Change(given, graph, links)


def add_idle(graph: Graph, records: Sequence[IdlePass]) -> None:
    if records:
        made_by = graph.made_by or MadeBy(graph.name)
        graph.made_by = replace(made_by, idle_after=(*made_by.idle_after, *records))
