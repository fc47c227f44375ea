"""The small records that a Node is made of, and the values per node that colour a graph."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Annotated, Literal

from msgspec import Struct

from .privacy import LEFT_OUT, Kept, Public, Sentences, redacted

Role = Literal["input", "parameter", "buffer", "constant", "mutation", "output"]
Status = Literal["delegated", "fallback", "partial", "unknown"]

# How the viewer treats a node. `pick` selects one output of another node, `body` names a
# subgraph, `check` computes nothing, and `scratch` is memory that an op writes into.
Form = Literal[
    "op", "input", "output", "weight", "pick", "body", "check", "scratch", "quantize", "dequantize"
]
CONVERSIONS = ("quantize", "dequantize")
# The forms of the nodes that compute something.
OPS = ("op", *CONVERSIONS)

_SHORT_DTYPES = (("bfloat", "bf"), ("float", "f"), ("uint", "u"), ("int", "i"), ("complex", "c"))


def short_dtype(dtype: str) -> str:
    """`"float32"` as `"f32"`."""
    for long, short in _SHORT_DTYPES:
        if dtype.startswith(long):
            return short + dtype[len(long) :]
    return dtype


@lru_cache(maxsize=256)
def bytes_per_element(dtype: str) -> int:
    """The first number in a dtype's name is its bits. Narrower ones still take a byte."""
    bits = re.search(r"\d{1,3}", dtype)
    return max(int(bits[0]) // 8, 1) if bits else 1


# The text of any other kind of value is a number, a size or the name of a type.
_UNLESS_STRING = Kept(lambda text, value: LEFT_OUT if value.kind in ("str", "bytes") else text)
# A box has no room to say that something is left out.
_IF_PUBLIC = Kept(lambda text, _: text if redacted(text) == text else "")


class Value(Struct, frozen=True, omit_defaults=True, cache_hash=True):
    """One output of a node.

    Attributes:
        kind: `"tensor"`, or what else it is, such as `"int"` or `"none"`.
        dtype: A tensor's type of element, such as `"float32"`.
        shape: Its sizes. Symbolic ones are strings, such as `"s77"` or `"2*s77"`.
        stride: Its strides, where the source gives them.
        device: Its device, where the source gives it.
        text: What stands for a value that is not a tensor.
        stored_bytes: What a packed tensor holds, with its scales. A weight from torchao's
            `quantize_` is one: its dtype and shape are those of the floats that it stands for.
        stored_dtype: The type of a packed tensor's largest part, or `"packed"` where the source
            does not give it.

    Example:
        ```python
        str(graph["linear"].outputs[0])  # "f32[8, 64]"
        ```
    """

    kind: Public[str]
    dtype: Public[str | None] = None
    shape: Public[tuple[int | str, ...] | None] = None
    stride: Public[tuple[int | str, ...] | None] = None
    device: Public[str | None] = None
    text: Annotated[str | None, _UNLESS_STRING] = None
    stored_bytes: Public[int | None] = None
    stored_dtype: Public[str | None] = None

    def __str__(self) -> str:
        if self.shape is None:
            return self.text or self.kind
        return f"{short_dtype(self.dtype or '')}[{', '.join(map(str, self.shape))}]"


class Ref(Struct, frozen=True, gc=False):
    """An argument that is another node's output.

    Attributes:
        node: That node's id.
        output: Which of its outputs, or None for all of several.

    Example:
        ```python
        graph[graph["relu"].args["self"].node]
        ```
    """

    node: str
    output: int | None = 0


class Text(str):
    """An argument that is kept only as its printed form, such as `torch.float32`."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)


class Frame(Struct, frozen=True, array_like=True, gc=False):
    """One line of the program that made a node.

    Attributes:
        file: The file's path.
        line: The line's number, from 1.
        function: The name of the function that holds it.
        code: The line's text.

    Example:
        ```python
        graph["linear"].source[-1].code
        ```
    """

    file: str
    line: int
    function: str
    code: str


class Scope(Struct, frozen=True, cache_hash=True):
    """One call of a module. `call` tells apart the calls of a module that is used again."""

    parent: Scope | None
    path: str
    type: str | None = None
    call: int = 0


class Look(Struct, frozen=True, omit_defaults=True, cache_hash=True):
    """What a reader tells the viewer about drawing a node."""

    form: Public[Form]
    label: Public[str]
    caption: Annotated[str, _IF_PUBLIC] = ""
    # The kind of work, such as "matrix product", which the default colouring shows.
    family: Public[str] = ""
    # What a called module holds, which no node of the graph stands for.
    weights: Public[tuple[tuple[str, Value], ...]] = ()
    # Whether the result shares an input's memory.
    view: Public[bool] = False
    # Whether several edges into it are added up.
    sums: Public[bool] = False


class Note(Struct, frozen=True, omit_defaults=True):
    """A finding about a node, shown on it and in the inspector. An `info` is no problem."""

    title: Public[str]
    text: Sentences[str]
    severity: Public[Literal["info", "warning", "error"]] = "warning"
    # For a note about an edge: the id of the node at its other end, which reads this one.
    user: Public[str | None] = None


class Kernel(Struct, frozen=True, omit_defaults=True, cache_hash=True):
    """One call of a compiled kernel. The nodes that have it are drawn as one box."""

    # No other call in its graph has this name.
    name: Public[str]
    # Such as "Triton" or "library".
    kind: Public[str]
    # A few lines of its code, for the box.
    lines: tuple[str, ...] = ()


class Table(Struct, frozen=True, omit_defaults=True, tag="table"):
    """A block of the inspector: rows of text under a title."""

    title: Public[str]
    rows: Sentences[tuple[tuple[str, ...], ...]]
    header: Sentences[tuple[str, ...]] = ()
    # For each row, the search that a click on it runs, or nothing.
    queries: Sentences[tuple[str, ...]] = ()
    # For each row, the number that its last cell shows. It is empty unless every row has one.
    figures: Public[tuple[float, ...]] = ()


class Code(Struct, frozen=True, tag="code"):
    """A block of the inspector: text whose lines and spaces matter."""

    title: Public[str]
    text: Sentences[str]


class Histogram(Struct, frozen=True, tag="histogram"):
    """A block of the inspector: counts in even bins from `low` to `high`, which are finite."""

    title: Public[str]
    low: Public[float]
    high: Public[float]
    counts: Public[tuple[int, ...]]


class Series(Struct, frozen=True, tag="series"):
    """A block of the inspector: a few lines, sampled evenly over `seconds`. None is a gap."""

    title: Public[str]
    seconds: Public[float]
    lines: Public[tuple[tuple[float | None, ...], ...]]
    caption: Public[str] = ""


class Raster(Struct, frozen=True, tag="raster"):
    """A block of the inspector: events on a grid, with time across and neurons down."""

    title: Public[str]
    seconds: Public[float]
    columns: Public[int]
    rows: Public[int]
    # The cells that hold an event, each as `row * columns + column`.
    cells: Public[tuple[int, ...]]
    caption: Public[str] = ""
    # The number of each row's neuron, or of its first where a row has several.
    neurons: Public[tuple[int, ...]] = ()
    # The cell in which two runs first differ.
    first: Public[int | None] = None


Block = Table | Code | Histogram | Series | Raster


# How a closed group combines its nodes' numbers. Categories are counted instead.
Combine = Literal["sum", "max", "min", "mean", "count"]


class Overlay(Struct):
    name: Public[str]
    values: Sentences[dict[str, int | float | str]]
    unit: Public[str] = ""
    combine: Public[Combine] = "sum"
    # The viewer offers to go to the first node whose value is above this.
    alarm: Public[float | None] = None
    # A value that several nodes share is in `values` once. This lists them, by that one's id.
    shared: Public[dict[str, tuple[str, ...]]] = {}


class StageVerdict(Struct, frozen=True, omit_defaults=True):
    """What a run found about one stage. It is saved, and the viewer shows it."""

    state: Public[Literal["reference", "agrees", "differs", "failed", "skipped"]]
    # Whole sentences, such as "Result 1 is off by 99."
    text: Sentences[str]
    # The id of the node to blame.
    node: Public[str | None] = None
    # The largest absolute error of its results, where a tolerance decides whether it agrees.
    error: Public[float | None] = None
