"""The records that are stored and sent. The viewer's TypeScript types are generated from them.

A graph is two chunks: its structure, which the first picture needs, and its details, which
wait for the inspector. In both, a node is a row of indexes into tables of distinct values.
A chunk with a `base` extends that chunk's tables and copies runs of its rows, so a pass that
changes ten nodes costs ten rows.
"""

from __future__ import annotations

from typing import Any

import msgspec
from msgspec import Struct

from ..change import Evidence, LinkKind
from ..outline import Section
from ..overlay import Combine
from ..parts import Block, Frame, Kernel, Look, Note, Role, Status, Value
from ..passes import MadeBy
from ..verdict import Ruling

FORMAT = 1

# One reference: the user's index in `ids` less the used node's, the output, the argument's name.
Use = tuple[int, int | None, str]


class Op(Struct, frozen=True, omit_defaults=True):
    op: str
    target: str
    look: Look
    role: Role | None = None
    # Each argument that names no node, as short text. The viewer compares layers by these.
    settings: tuple[tuple[str, str], ...] = ()


class ScopeEntry(Struct, frozen=True, array_like=True):
    parent: int | None
    path: str
    type: str | None
    call: int


class Mark(Struct, frozen=True, omit_defaults=True):
    status: Status | None = None
    backend: str | None = None
    partition: str | None = None
    reason: str | None = None
    notes: tuple[Note, ...] = ()
    kernel: Kernel | None = None


class Body(Struct, frozen=True):
    """A subgraph. Its `size` rows, nested ones included, follow those of the body before it."""

    name: str
    kind: str
    size: int
    results: tuple[Use | None, ...]


class Nesting(Struct, frozen=True, omit_defaults=True):
    bodies: tuple[Body, ...] = ()
    outer: Use | None = None


class Rows(Struct):
    base: str | None
    # A run is a first row of the base and a count, or -1 and a count of rows from `cells`.
    runs: list[tuple[int, int]]
    cells: list[int]


class Structure(Rows):
    """Rows of id, op, scope (-1 for none), outputs, uses, mark and nesting."""

    ids: list[str]
    ops: list[Op]
    scopes: list[ScopeEntry]
    outputs: list[tuple[Value, ...]]
    uses: list[tuple[Use, ...]]
    marks: list[Mark]
    nestings: list[Nesting]
    ranges: dict[str, tuple[int | None, int | None]]


class Details(Rows):
    """Rows of args, stack, meta and blocks."""

    args: list[list[tuple[str, Any]]]
    frames: list[Frame]
    stacks: list[tuple[int, ...]]
    metas: list[dict[str, str]]
    blocks: list[tuple[Block, ...]]
    lines: dict[str, dict[int, str]]


STRUCTURE_TABLES = ("ids", "ops", "scopes", "outputs", "uses", "marks", "nestings")
DETAILS_TABLES = ("args", "frames", "stacks", "metas", "blocks")
STRUCTURE_WIDTH = 7
DETAILS_WIDTH = 4


class Links(Struct):
    """Nodes are given by their place in `walk()`."""

    # Runs of nodes kept one for one: first before, first after, count, evidence.
    kept: list[tuple[int, int, int, Evidence]]
    others: list[tuple[LinkKind, list[int], list[int], Evidence]]


class Values(Struct):
    """An overlay. Each node is given by its distance from the one before, in `walk()`."""

    steps: list[int]
    # Where the overlay holds numbers, a string is one that JSON lacks: "nan", "inf" or "-inf".
    values: list[int | float | str]
    # Lists of nodes that share one value, which is stored on the first.
    shared: list[list[int]] = []


class Summary(Struct):
    tables: list[Block]


class Outline(Struct):
    sections: list[Section]


class OverlayEntry(Struct):
    name: str
    unit: str
    combine: Combine
    chunk: str
    alarm: float | None = None


class GraphEntry(Struct):
    """A widget may leave a graph out until it is opened. Its chunks' keys are then empty."""

    name: str
    kind: str
    path: tuple[str, ...]
    size: int
    partitions: int
    structure: str
    details: str
    overlays: list[OverlayEntry]
    # How long the pass took that made this graph.
    seconds: float | None = None
    summary: str | None = None
    ruling: Ruling | None = None
    made_by: MadeBy | None = None


class ChangeEntry(Struct):
    before: int
    after: int
    counts: dict[str, int]
    chunk: str


class Manifest(Struct):
    format: int
    graphs: list[GraphEntry]
    changes: list[ChangeEntry]
    warnings: list[str]
    outline: str | None = None
    # From a compile's first graph to that of its recompile. These are in no node's history.
    differences: list[ChangeEntry] = []


class Header(Struct):
    """What a `.fxviz` file starts with: the manifest, and each chunk's key and length in order."""

    manifest: Manifest
    chunks: list[tuple[str, int]]


def json_schema() -> dict[str, Any]:
    """The JSON Schema of the header and of each kind of chunk."""
    return msgspec.json.schema(tuple[Header, Structure, Details, Links, Values, Summary, Outline])
