"""The records that are stored and sent. The viewer's TypeScript types are generated from them.

A graph is two chunks: its structure, which the first picture needs, and its details, which
wait for the inspector. In both, a node is a row of indexes into tables of distinct values.
A chunk with a `base` extends that chunk's tables and copies runs of its rows, so a pass that
changes ten nodes costs ten rows.

Each field says whether `source=False` keeps it, as `privacy` describes.
"""

from __future__ import annotations

import re
from typing import Annotated, Any

import msgspec
from msgspec import Struct

from ..model.arguments import public_argument, public_literal
from ..model.change import Evidence, LinkKind
from ..model.costs import MemoryUse, ModuleTable
from ..model.facts import SourceFacts
from ..model.finding import FindingKind, Severity
from ..model.outline import MadeBy, Section
from ..model.parts import (
    Block,
    Combine,
    Frame,
    Kernel,
    Look,
    Note,
    Role,
    StageVerdict,
    Status,
    Value,
)
from ..model.privacy import LEFT_OUT, Kept, Public, Sentence, Sentences, public, redacted

# js/schema/archive.ts has the same number.
FORMAT = 2

# One reference: the user's index in `ids` less the used node's, the output, the argument's name.
Use = tuple[int, int | None, str]

# The entries of metadata in which torch, a lowering or a reader puts only names and numbers.
_PUBLIC_META = {"from_node", "torch_fn", "original_aten", "source_fn_stack", "fwd_source_fn_stack"}
_PUBLIC_META |= {"seq_nr", "partitioner_tag", "is_gradient_acc", "debug_handle", "delegation_tag"}
_PUBLIC_META |= {"quantization_annotation", "fxviz_backend"}
# Readers put sentences under these keys, and a weight's digest under its name. Any other key is the
# user's text, even where its value is the same as a public one.
_OWN_META = {"module", "instruction", "name", "shape", "outputs"}
_DIGEST = re.compile(r"\[[\d, ]*\] crc [0-9a-f]{8}")
# A backend may quote a file, a traceback or a whole node after its reason.
_QUOTATION = re.compile(
    r"""(?:Traceback |File ["']|%\w+ ?: |(?<!\S)(?:\S*[/\\]\S*[/\\]|\S+\.py\b)).*""", re.DOTALL
)
_NOT_FINITE = ("nan", "inf", "-inf")


def backend_reason(reason: str) -> str:
    """Mark a backend's reason as public, up to anything that it quotes."""
    own = _QUOTATION.sub("", reason)
    return public(own) + reason[len(own) :]


def _public_args(table: list[Any], _: Details) -> list[Any]:
    calls = (msgspec.json.decode(call) for call in table)  # The encoder has them as JSON.
    return [[(name, public_argument(value)) for name, value in call] for call in calls]


def _public_metas(table: list[dict[str, str]], _: Details) -> list[dict[str, str]]:
    return [
        {
            key: text if key in _PUBLIC_META else redacted(text)
            for key, text in meta.items()
            if key in _PUBLIC_META
            or (isinstance(text, Sentence) and (key in _OWN_META or _DIGEST.fullmatch(text)))
        }
        for meta in table
    ]


def _public_values(values: list[Any], _: Values) -> list[Any]:
    return [redacted(v) if isinstance(v, str) and v not in _NOT_FINITE else v for v in values]


_LITERALS = Kept(lambda settings, _: tuple((name, public_literal(text)) for name, text in settings))
_UNQUOTED = Kept(lambda reason, _: reason and _QUOTATION.sub(LEFT_OUT, reason))
# Rows point into this table, so it keeps its length.
_EMPTIED = Kept(lambda stacks, _: [()] * len(stacks))


class Op(Struct, frozen=True, omit_defaults=True):
    op: Public[str]
    target: Public[str]
    look: Public[Look]
    role: Public[Role | None] = None
    # Each argument that names no node, as short text. The viewer compares layers by these.
    settings: Annotated[tuple[tuple[str, str], ...], _LITERALS] = ()


class ScopeEntry(Struct, frozen=True, array_like=True):
    parent: Public[int | None]
    path: Public[str]
    type: Public[str | None]
    call: Public[int]


class Mark(Struct, frozen=True, omit_defaults=True):
    status: Public[Status | None] = None
    backend: Public[str | None] = None
    partition: Public[str | None] = None
    reason: Annotated[str | None, _UNQUOTED] = None
    notes: Public[tuple[Note, ...]] = ()
    kernel: Public[Kernel | None] = None


class Body(Struct, frozen=True):
    """A subgraph. Its `size` rows, nested ones included, follow those of the body before it."""

    name: Public[str]
    kind: Public[str]
    size: Public[int]
    results: Public[tuple[Use | None, ...]]


class Nesting(Struct, frozen=True, omit_defaults=True):
    bodies: Public[tuple[Body, ...]] = ()
    outer: Public[Use | None] = None
    # The op that became this node and others, or the ops that were fused into it.
    origin: Public[tuple[str, ...]] = ()
    # Its index in `ids` less that of the first node with the same origin.
    part: Public[int] = 0


class Rows(Struct):
    base: Public[str | None]
    # A run is a first row of the base and a count, or -1 and a count of rows from `cells`.
    runs: Public[list[tuple[int, int]]]
    cells: Public[list[int]]


class Structure(Rows):
    """Rows of id, op, scope (-1 for none), outputs, uses, mark and nesting."""

    ids: Public[list[str]]
    ops: Public[list[Op]]
    scopes: Public[list[ScopeEntry]]
    outputs: Public[list[tuple[Value, ...]]]
    uses: Public[list[tuple[Use, ...]]]
    marks: Public[list[Mark]]
    nestings: Public[list[Nesting]]
    ranges: Public[dict[str, tuple[int | None, int | None]]]


class Details(Rows):
    """Rows of args, stack, meta and blocks."""

    args: Annotated[list[list[tuple[str, Any]]], Kept(_public_args)]
    frames: list[Frame]
    stacks: Annotated[list[tuple[int, ...]], _EMPTIED]
    metas: Annotated[list[dict[str, str]], Kept(_public_metas)]
    blocks: Public[list[tuple[Block, ...]]]
    lines: dict[str, dict[int, str]]


STRUCTURE_TABLES = ("ids", "ops", "scopes", "outputs", "uses", "marks", "nestings")
DETAILS_TABLES = ("args", "frames", "stacks", "metas", "blocks")
STRUCTURE_WIDTH = 7
DETAILS_WIDTH = 4


class Links(Struct):
    """Nodes are given by their place in `walk()`."""

    # Runs of nodes kept one for one: first before, first after, count, evidence.
    kept: Public[list[tuple[int, int, int, Evidence]]]
    others: Public[list[tuple[LinkKind, list[int], list[int], Evidence]]]


class Values(Struct):
    """An overlay. Each node is given by its distance from the one before, in `walk()`."""

    steps: Public[list[int]]
    # Where the overlay holds numbers, a string is one that JSON lacks: "nan", "inf" or "-inf".
    values: Annotated[list[int | float | str], Kept(_public_values)]
    # Lists of nodes that share one value, which is stored on the first.
    shared: Public[list[list[int]]] = []


class Summary(Struct):
    tables: Public[list[Block]]


class Outline(Struct):
    sections: Public[list[Section]]


class Wording(Struct):
    """What `source=False` keeps of each sentence in a file. An empty form means all of it."""

    forms: dict[str, str]


class OverlayEntry(Struct):
    name: Public[str]
    unit: Public[str]
    combine: Public[Combine]
    chunk: Public[str]
    alarm: Public[float | None] = None


class GraphEntry(Struct):
    """A widget may leave a graph out until it is opened. Its chunks' keys are then empty."""

    name: Public[str]
    kind: Public[str]
    path: Public[tuple[str, ...]]
    size: Public[int]
    partitions: Public[int]
    structure: Public[str]
    details: Public[str]
    overlays: Public[list[OverlayEntry]]
    # How long the pass took that made this graph.
    seconds: Public[float | None] = None
    summary: Public[str | None] = None
    ruling: Public[StageVerdict | None] = None
    made_by: Public[MadeBy | None] = None
    # The keys of its `SourceFacts`, its `ModuleTable` and its `MemoryUse`.
    facts: Public[str | None] = None
    modules: Public[str | None] = None
    memory: Public[str | None] = None
    peak_bytes: Public[int | None] = None


class ChangeEntry(Struct):
    before: Public[int]
    after: Public[int]
    counts: Public[dict[str, int]]
    chunk: Public[str]


class FindingEntry(Struct, omit_defaults=True):
    kind: Public[FindingKind]
    severity: Public[Severity]
    title: Sentences[str]
    detail: Sentences[str] = ""
    advice: Sentences[str] = ""
    # An index into the manifest's graphs, and ids there. A graph that is left out gives no ids.
    graph: Public[int | None] = None
    nodes: Public[tuple[str, ...]] = ()
    source: Frame | None = None
    # The analysis that gave it. One with no author is worked out again when the file is read.
    author: Public[str] = ""
    # Its line of the manifest's warnings, where that is not its own sentences.
    warning: Sentences[str] = ""
    weight: Public[float] = 0.0


class Manifest(Struct):
    format: Public[int]
    graphs: Public[list[GraphEntry]]
    changes: Public[list[ChangeEntry]]
    warnings: Sentences[list[str]]
    outline: Public[str | None] = None
    # From a compile's first graph to that of its recompile. These are in no node's history.
    differences: Public[list[ChangeEntry]] = []
    # Worst first. Files of early releases have none.
    findings: Public[list[FindingEntry] | None] = None
    # The few figures that stand under the findings, such as "64.0% of 120 ops are delegated".
    headlines: Sentences[list[str]] = []
    # The model's class or file, with its parameters.
    title: Sentences[str] = ""


class Header(Struct):
    """What a `.fxviz` file starts with: the manifest, and each chunk's key and length in order."""

    manifest: Public[Manifest]
    chunks: Public[list[tuple[str, int]]]
    # The key of the `Wording`. Files of early releases have none.
    wording: Public[str | None] = None


def json_schema() -> dict[str, Any]:
    """The JSON Schema of the header and of each kind of chunk."""
    return msgspec.json.schema(
        tuple[
            Header,
            Structure,
            Details,
            Links,
            Values,
            Summary,
            Outline,
            Wording,
            SourceFacts,
            ModuleTable,
            MemoryUse,
        ]
    )
