"""Finds the tensors that a program makes, with the size and the lifetime of each.

A tensor lives from the op that makes it to the last op that reads it or a view of it. Weights and
their views are left out. Time is a place in `graph.walk()`, so a body runs inside its caller.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from math import prod

from msgspec import Struct
from msgspec.structs import replace

from ..model.errors import FxvizError
from ..model.facts import KEPT_KEY, facts_of
from ..model.graph import Graph, Node
from ..model.parts import OPS, Ref, Value
from ..model.sizes import largest_size, size_of
from ..ops.formulas import size_in_bytes, static_shape

# These return their first argument's memory, though their schemas do not say so.
_ALIASES = frozenset({"_unsafe_view", "unsafe_split", "unsafe_split_with_sizes", "unsafe_chunk"})
_ALIASES |= {"after_write", "identity", "iadd", "isub", "imul", "itruediv"}
# These copy only if they must.
_RESHAPES = frozenset({"reshape", "flatten"})
_CASTS = frozenset({"to", "type_as", "contiguous", "float", "half", "bfloat16", "long", "cpu"})
_DROPOUTS = frozenset({"dropout", "dropout1d", "dropout2d", "dropout3d", "feature_dropout"})
_MAY_ALIAS = _ALIASES | _RESHAPES | _CASTS | _DROPOUTS | {"getitem"}


class Tensor(Struct, eq=False):
    # The node that makes it, or the input that it is.
    node: Node
    # None is unknown.
    bytes: int | None
    # The places of the node that makes it and of the last that needs it.
    start: int
    end: int
    output: int = 0


class Sizes:
    """Gives symbolic sizes a value: the user's, or else the example's, or else the upper bound.

    A memory plan is made for the upper bounds, so those come first in a program that has one.
    """

    def __init__(
        self, graph: Graph, given: Mapping[str, int] | None = None, bounds: bool = True
    ) -> None:
        facts, self._ranges = facts_of(graph), graph.root.ranges if bounds else {}
        self._given = dict(given or {})
        self._examples = {} if facts.plan else facts.sizes
        self._values: dict[Value, Value] = {}
        self._bytes: dict[Value, int | None] = {}
        # The symbols that were given a value, and whether any value is an upper bound.
        self.used: dict[str, int] = {}
        self.at_most = False
        if given:
            self._check(graph)

    def _check(self, graph: Graph) -> None:
        shapes = {value.shape or () for node in graph.walk() for value in node.outputs}
        sizes = {size for shape in shapes for size in shape if isinstance(size, str)}
        symbols = sorted(filter(str.isidentifier, {*sizes, *self._ranges}))
        for name, size in self._given.items():
            if name not in symbols or type(size) is not int or size < 0:
                raise FxvizError(
                    f"sizes= has {name!r}: {size!r}. Give a whole number for a symbolic size of "
                    f"{graph.name!r}, which has {', '.join(symbols) or 'none'}."
                )

    def fixed(self, value: Value) -> Value:
        """Put numbers in place of a value's symbolic sizes, as far as they are known."""
        if value.shape is None or str not in map(type, value.shape):
            return value
        if value not in self._values:
            self._values[value] = replace(value, shape=tuple(map(self._size, value.shape)))
        return self._values[value]

    def bytes(self, value: Value) -> int | None:
        if value not in self._bytes:
            self._bytes[value] = _bytes(self.fixed(value))
        return self._bytes[value]

    def _size(self, size: int | str) -> int | str:
        found = size_of(size, self._symbol)
        if found is None and not self._given:
            found = self._examples.get(str(size))
        if found is None:  # Such as Min(s0, 64).
            points = {name: (at, at) for name, at in (self.used | self._given).items()}
            found = largest_size(size, self._ranges | points)
            self.at_most |= found is not None
        return size if found is None else found

    def _symbol(self, name: str) -> int | None:
        found = self._given.get(name, self._examples.get(name))
        if found is None:
            found = self._ranges.get(name, (None, None))[1]
            self.at_most |= found is not None
        if found is not None:
            self.used[name] = found
        return found

    def notes(self) -> list[str]:
        if not self.used:
            return []
        at = ", ".join(f"{name} = {size:,}" for name, size in sorted(self.used.items()))
        bounds = ", with upper bounds for those that have no example" * self.at_most
        return [f"Symbolic sizes are counted at {at}{bounds}."]


def tensors_of(
    graph: Graph,
    sizes: Sizes,
    *,
    open_partitions: bool = True,
    inputs: Mapping[str, Tensor] | None = None,
) -> list[Tensor]:
    """List a graph's inputs and results. `inputs` replaces the former, by their nodes' ids."""
    tracer = _Tracer(graph, sizes, open_partitions, inputs)
    tracer.run(graph)
    return tracer.tensors


class _Tracer:
    def __init__(
        self, graph: Graph, sizes: Sizes, open_partitions: bool, inputs: Mapping[str, Tensor] | None
    ) -> None:
        self.by_id, self.places, self.sizes = graph.by_id, graph.positions, sizes
        self.graph, self.open_partitions, self.inputs = graph, open_partitions, inputs
        self.tensors = list(dict.fromkeys((inputs or {}).values()))
        # By node id, the tensor that holds each of its results. None is a weight, or no tensor.
        self.held: dict[str, list[Tensor | None]] = {id: [t] for id, t in (inputs or {}).items()}

    def run(self, graph: Graph) -> None:
        held, places = self.held, self.places
        for node in graph.nodes:
            form = node.look.form
            if form == "pick":
                held[node.id] = [self._behind(ref) for _, ref in node.refs]
            elif form == "input":
                if node.outer and node.outer.node in self.by_id:
                    held[node.id] = [self._behind(node.outer)]
                elif self.inputs is None and graph is self.graph:
                    held[node.id] = self._made(node, 0, 0)
            elif form in OPS or form == "output":
                place = end = places[node.id]
                if node.subgraphs:
                    end += sum(len(body.by_id) for body in node.subgraphs)
                    held[node.id] = self._called(node, place, end)
                elif form != "output":
                    held[node.id] = self._results(node, place)
                for _, ref in node.refs:
                    read = held.get(ref.node, ())
                    is_whole = ref.output is None or len(read) == 1
                    for tensor in read if is_whole else (self._behind(ref),):
                        if tensor and tensor.end < end:
                            tensor.end = end
            if KEPT_KEY in node.meta:
                for tensor in filter(None, held.get(node.id, ())):
                    tensor.end = len(places) - 1

    def _behind(self, ref: Ref | None) -> Tensor | None:
        tensors = self.held.get(ref.node) if ref else None
        if not ref or not tensors:
            return None
        return tensors[min(ref.output, len(tensors) - 1) if ref.output else 0]

    def _results(self, node: Node, place: int) -> list[Tensor | None]:
        out = node.args.get("out")
        if type(out) is Ref and out.node in self.held:
            return [self._behind(out)]
        if not node.refs or not _is_alias(node, self.by_id):
            return self._made(node, place, place)
        tensor = self._behind(node.refs[0][1])
        if tensor and not node.users and node.look.label == "detach":
            tensor.end = len(self.places) - 1  # Autograd keeps a gradient in this way.
        return [tensor]

    def _made(self, node: Node, start: int, end: int) -> list[Tensor | None]:
        made: list[Tensor | None] = []
        for index, value in enumerate(node.outputs or [_UNKNOWN]):
            tensor = None
            if value.kind in ("tensor", "unknown"):
                tensor = Tensor(node, self.sizes.bytes(value), start, end, index)
                self.tensors.append(tensor)
            made.append(tensor)
        return made

    def _called(self, node: Node, start: int, end: int) -> list[Tensor | None]:
        """Run a node's bodies in turn. Of two branches, the last one's results stand for both."""
        if node.subgraphs[0].kind == "partition" and not self.open_partitions:
            return self._made(node, start, end)
        returned: list[Tensor | None] = []
        for body in node.subgraphs:
            self.run(body)
            returned = [self._behind(ref) for ref in body.results] or returned
        # A scan or a map stacks what its body returns, and so makes tensors of its own.
        if not returned or node.look.label in ("scan", "associative_scan", "map_impl"):
            return self._made(node, start, end)
        return returned


_UNKNOWN = Value("unknown")


def _bytes(value: Value) -> int | None:
    size, shape = size_in_bytes(value), static_shape(value)
    if size and shape and value.stride and len(value.stride) == len(shape):
        # An expanded dimension takes no room.
        size //= prod(n for n, step in zip(shape, value.stride, strict=True) if step == 0) or 1
    return size if size is None or 0 <= size < 2**63 else None


def _is_alias(node: Node, by_id: Mapping[str, Node]) -> bool:
    """Return whether a call's result is in the memory of its first argument."""
    name, args = node.look.label.lower(), node.args
    if node.look.view or args.get("inplace") is True:
        return True
    if name not in _MAY_ALIAS:
        return False
    if name in _DROPOUTS:
        return args.get("train", args.get("training")) is False or args.get("p") == 0
    if name in _ALIASES:
        return True
    ref = node.refs[0][1]
    given = by_id[ref.node].outputs[ref.output or 0 :] if ref.node in by_id else []
    if not given or not node.outputs:
        return False
    before, after = given[0], node.outputs[0]
    if name == "getitem":  # An index that is a tensor makes a copy.
        return len(node.refs) == 1
    if name in _RESHAPES:  # A copy is contiguous, and is needed only if the input is not.
        return _is_contiguous(before) or not _is_contiguous(after)
    return before == after and not args.get("copy")


@lru_cache(maxsize=4096)
def _is_contiguous(value: Value) -> bool:
    """Test a tensor's strides. One that has none is taken for contiguous."""
    expected: int | None = 1
    for size, step in reversed(list(zip(value.shape or (), value.stride or (), strict=False))):
        # Any value will do for a symbol, if it is the same in sizes and strides.
        size_now, step_now = (size_of(each, lambda _: 7919) for each in (size, step))
        if size_now != 1 and step_now != expected:
            return False
        expected = expected and size_now and expected * size_now
    return True
