"""Builds an `fx.Graph` from the ops of one run, as they happen.

Tensors are held weakly, so the model frees its activations as it always does. A write through one
view changes every other view of the same storage. Each storage therefore keeps its list of
writes, and each tensor keeps how many of them its node already accounts for.
"""

from __future__ import annotations

import re
import weakref
from collections import Counter, defaultdict
from collections.abc import Sequence
from operator import getitem
from typing import Any, NamedTuple

import torch
from torch import fx

from ...fx.compat import FakeTensor, FakeTensorMode, handle_of
from ...fx.isolation import bytes_of, storage_of
from ...fx.origins import parse_frames
from ...fx.snapshot import READ_KEY
from ...fx.state import State
from ...fx.weights import checksum_of, free_target
from ...model.errors import limit
from ...model.parts import Note
from ...model.privacy import public
from .places import Lines, Modules, ModuleStack


class Region(NamedTuple):
    """The bytes that a tensor covers: an offset, and a count and a step for each dimension."""

    start: int
    steps: tuple[tuple[int, int], ...]
    width: int

    @classmethod
    def of(cls, tensor: torch.Tensor) -> Region | None:
        """None where the tensor has no strides."""
        if tensor.is_nested or storage_of(tensor) is None:
            return None
        width = tensor.element_size()
        pairs = zip(tensor.shape, tensor.stride(), strict=True)
        steps = tuple((count, step * width) for count, step in pairs if count != 1)
        return cls(int(tensor.storage_offset()) * width, steps, width)

    def span(self, period: int | None) -> tuple[int, int]:
        """Its first byte and the one past its last, within each `period` of bytes if given."""
        start = self.start % period if period else self.start
        moving = (n * step - step for n, step in self.steps if not period or step % period)
        return start, start + sum(moving) + self.width


def may_overlap(first: Region | None, second: Region | None) -> bool:
    """False only where that is sure, as for two slices of one tensor along any dimension."""
    if first is None or second is None:
        return True
    for period in (None, *{step for _, step in first.steps + second.steps if step}):
        (a, a_end), (b, b_end) = first.span(period), second.span(period)
        if (a_end <= b or b_end <= a) and (period is None or max(a_end, b_end) <= period):
            return False
    return True


class Block:
    """One storage."""

    __slots__ = ("checksum", "first", "holder", "is_new", "writes")

    def __init__(self, holder: Any, is_new: bool) -> None:
        self.holder = weakref.ref(holder)
        # Whether an op of this run made it. Writes to any other must be undone.
        self.is_new = is_new
        self.writes: list[tuple[fx.Node, Region | None]] = []
        # The node of the first tensor that was seen in it.
        self.first: fx.Node | None = None
        # Set once NumPy has been given the memory, and can write to it unseen.
        self.checksum: int | None = None


class Origin:
    """The node that stands for one tensor, as of the first `writes` writes to its block."""

    __slots__ = ("block", "node", "tensor", "writes")

    def __init__(self, tensor: torch.Tensor, node: fx.Node, block: Block, writes: int) -> None:
        self.tensor, self.node, self.block, self.writes = weakref.ref(tensor), node, block, writes


class Memory:
    """Python gives a freed object's id() to another, so each lookup checks a weak reference."""

    def __init__(self) -> None:
        self._origins: dict[int, Origin] = {}
        self._blocks: dict[int, Block] = {}

    def origin(self, tensor: torch.Tensor) -> Origin | None:
        found = self._origins.get(id(tensor))
        return found if found is not None and found.tensor() is tensor else None

    def block_of(self, storage: Any) -> Block | None:
        found = self._blocks.get(id(storage))
        return found if found is not None and found.holder() is storage else None

    def block(self, tensor: torch.Tensor, is_new: bool) -> Block:
        """The block of a tensor. `is_new` counts only if it has not been seen before."""
        storage = storage_of(tensor)
        holder = tensor if storage is None else storage
        found = self.block_of(holder)
        if found is None:
            found = self._blocks[id(holder)] = Block(holder, is_new)
        return found

    def bind(self, tensor: torch.Tensor, node: fx.Node, block: Block, writes: int) -> Origin:
        block.first = block.first or node
        origin = self._origins[id(tensor)] = Origin(tensor, node, block, writes)
        return origin


aten = torch.ops.aten

_LITERALS = frozenset({type(None), bool, int, float, complex, str})
_LITERALS |= {torch.dtype, torch.device, torch.layout, torch.memory_format}
# Past this many writes that a tensor has not caught up with, its views are made from them all.
_MOST_PENDING = 32
_RETURNED = public(
    Note(
        "From outside torch",
        "Python or NumPy made this value during the run. It is a constant here, and what it was "
        "computed from is not among its inputs.",
        "info",
    )
)


class TooManyNodes(BaseException):
    """Not an Exception, so that the model cannot catch it and go on."""


def after_write(tensor: torch.Tensor, *writes: Any) -> torch.Tensor:
    """The same tensor. As a node, it gives later users an edge from writes made through a view."""
    return tensor


def _storage(tensor: torch.Tensor) -> torch.UntypedStorage:
    return tensor.untyped_storage()


class Tape:
    """The graph so far, and what its `get_attr` nodes stand for."""

    def __init__(self, state: State) -> None:
        self.state = state
        self.graph = fx.Graph()
        self.memory, self.lines = Memory(), Lines()
        self.modules = Modules(state, self.lines)
        # By dotted name: the object, and an alias of its memory as it was when first used.
        self.attributes: dict[str, tuple[Any, Any]] = {}
        self.notes: dict[fx.Node, list[Note]] = defaultdict(list)
        # For each node whose value Python read, the stacks at which it did.
        self.reads: dict[fx.Node, list[str]] = defaultdict(list)
        self._room = limit("NODES")
        self._names: Counter[str] = Counter()
        self._generators: dict[int, fx.Node] = {}
        self._values: dict[Any, Any] = {}
        self._fake_mode = FakeTensorMode(allow_non_fake_inputs=True)

    def add(self, op: str, target: Any, name: str, args: Any = (), kwargs: Any = None) -> fx.Node:
        self._room -= 1
        if self._room < 0:
            raise TooManyNodes
        count = self._names[name]
        self._names[name] += 1
        node = self.graph.create_node(op, target, name=f"{name}_{count}" if count else name)
        # Set afterwards, since `create_node` spends longer checking arguments than an op takes.
        node.args = args
        if kwargs:
            node.kwargs = kwargs
        return node

    def call(
        self,
        target: Any,
        name: str,
        args: Any,
        kwargs: Any = None,
        place: tuple[str, ModuleStack] | None = None,
    ) -> fx.Node:
        """A node at the line and in the module that are running, unless `place` gives others."""
        node = self.add("call_function", target, name, args, kwargs)
        trace, stack = place or (self.lines.now(), self.modules.stack)
        node.meta["stack_trace"], node.meta["nn_module_stack"] = trace, stack
        return node

    def add_input(self, name: str, tensor: torch.Tensor) -> None:
        node = self.add("placeholder", name, name)
        if not name.isidentifier() or self._names[name] > 1:
            node.target = node.name
        self._bind_outer(tensor, node)

    def origin(self, tensor: torch.Tensor) -> Origin:
        """What stands for a tensor. One that no op has made becomes a weight or a constant."""
        origin = self.memory.origin(tensor) or self._adopt(tensor)
        block = origin.block
        if block.checksum is not None and block.checksum != _checksum(block.holder()):
            # NumPy wrote into the memory that it was given.
            node = self.constant(tensor.clone())
            self.notes[node].append(_RETURNED)
            copy = self.call(aten.clone.default, "clone", (node,))
            copy.meta["val"] = node.meta["val"]
            block.checksum = _checksum(block.holder())
            return self.memory.bind(tensor, copy, block, len(block.writes))
        return origin

    def current(self, tensor: torch.Tensor, only_viewed: bool = False) -> fx.Node:
        """The node of a tensor's present value. Taking a view reads none of that value."""
        origin = self.origin(tensor)
        writes = origin.block.writes
        pending = len(writes) - origin.writes
        if pending > (_MOST_PENDING if only_viewed else 0):
            region = Region.of(tensor)
            reaching = [n for n, where in writes[origin.writes :] if may_overlap(region, where)]
            origin.writes = len(writes)
            if reaching:
                origin.node = self.call(after_write, "after_write", (origin.node, *reaching))
                origin.node.meta["val"] = self.value(tensor)
        return origin.node

    def argument(self, value: Any, only_viewed: bool = False) -> Any:
        """An op's argument, with a node for each tensor or other object in it."""
        if type(value) in _LITERALS:
            return value
        if isinstance(value, torch.Tensor):
            return self.current(value, only_viewed)
        if isinstance(value, list | tuple):
            items = [self.argument(item, only_viewed) for item in value]
            return items if isinstance(value, list) else tuple(items)
        if isinstance(value, dict):
            return {key: self.argument(item, only_viewed) for key, item in value.items()}
        if isinstance(value, torch.Generator):
            if (key := handle_of(value)) not in self._generators:
                self._generators[key] = self.constant(value.clone_state(), "generator")
            return self._generators[key]
        # `copy.deepcopy` of a tensor goes through its storage.
        if (block := self.memory.block_of(value)) and block.first:
            writes = [node for node, _ in block.writes]
            whole = self.call(after_write, "after_write", (block.first, *writes))
            return self.call(_storage, "storage", (whole,))
        return self.constant(value, "object")

    def add_results(self, node: fx.Node, result: Any, inputs: Sequence[Origin]) -> None:
        """Let `node` stand for what its op returned. Each of several results gets a `getitem`."""
        node.meta["val"] = self.value(result)
        if isinstance(result, torch.Tensor):
            block = self.memory.block(result, is_new=True)
            # A view is as far behind with the writes as the tensor that it was taken from.
            behind = next((i.writes for i in inputs if i.block is block), len(block.writes))
            self.memory.bind(result, node, block, behind)
        elif isinstance(result, list | tuple):
            place = node.meta["stack_trace"], node.meta["nn_module_stack"]
            for index, item in enumerate(result):
                if isinstance(item, torch.Tensor | list | tuple):
                    pick = self.call(getitem, "getitem", (node, index), None, place)
                    self.add_results(pick, item, inputs)

    def add_write(self, node: fx.Node, tensor: torch.Tensor, is_result: bool) -> None:
        origin = self.origin(tensor)
        block = origin.block
        block.writes.append((node, Region.of(tensor)))
        if is_result:
            origin.writes = len(block.writes)
        if block.checksum is not None:
            block.checksum = _checksum(block.holder())

    def add_read(self, tensor: torch.Tensor, how: str, shares_memory: bool = False) -> None:
        """Python took a tensor's value, so what follows may hold for this run alone."""
        node, trace = self.current(tensor), self.lines.now()
        if trace not in self.reads[node]:
            self.reads[node].append(trace)
        if READ_KEY not in node.meta:
            node.meta[READ_KEY] = how
            frames = parse_frames(trace)
            where = f" in `{frames[-1].code}`" if frames and frames[-1].code else ""
            text = public(f"Python read its value with {how}") + where
            text += public(". What follows is the path of one run.")
            self.notes[node].append(Note("Read by Python", text, "info"))
        if shares_memory:
            block = self.origin(tensor).block
            if not block.is_new:
                self.state.backups.save(tensor)
            block.checksum = _checksum(block.holder())

    def add_fresh(self, tensor: torch.Tensor) -> None:
        """For what `torch.tensor` or `from_numpy` made. Each run of the graph gets its own copy."""
        held = self.constant(tensor.clone())
        node = self.call(aten.lift_fresh_copy.default, "lift_fresh_copy", (held,))
        node.meta["val"] = held.meta["val"]
        # A NumPy array's memory may belong to the model.
        self.memory.bind(tensor, node, self.memory.block(tensor, is_new=False), 0)
        if self.reads:
            self.notes[held].append(_RETURNED)
            self.notes[node].append(_RETURNED)

    def constant(self, value: Any, kind: str = "tensor") -> fx.Node:
        name = f"_{kind}_constant{len(self.attributes)}"
        node = self._attribute(name, name.lstrip("_"), value)
        node.meta["stack_trace"] = self.lines.now()
        node.meta["nn_module_stack"] = self.modules.stack
        return node

    def value(self, value: Any) -> Any:
        """What `meta["val"]` holds: a fake tensor, which has the shape and none of the numbers."""
        if isinstance(value, list | tuple):
            return [self.value(item) for item in value]
        if not isinstance(value, torch.Tensor):
            return value if type(value) in _LITERALS else None
        if value.is_nested:
            return None
        strided = value.layout is torch.strided
        key = (value.shape, value.stride() if strided else None, value.dtype, value.device)
        fake = self._values.get(key)
        if fake is None:
            shape, stride, dtype, device = key
            bare = torch.empty(
                shape, dtype=torch.int8 if value.is_quantized else dtype, device="meta"
            )
            if stride is not None:
                bare = torch.empty_strided(shape, stride, dtype=bare.dtype, device="meta")
            fake = self._values[key] = FakeTensor(self._fake_mode, bare, device)
        return fake

    def _attribute(self, target: str, name: str, value: Any) -> fx.Node:
        is_tensor = isinstance(value, torch.Tensor)
        self.attributes[target] = (value, value.detach() if is_tensor else value)
        node = self.add("get_attr", target, name)
        if is_tensor:
            node.meta["val"] = self.value(value)
        return node

    def _bind_outer(self, tensor: torch.Tensor, node: fx.Node) -> Origin:
        node.meta["val"] = self.value(tensor)
        return self.memory.bind(tensor, node, self.memory.block(tensor, is_new=False), 0)

    def _adopt(self, tensor: torch.Tensor) -> Origin:
        path = self.state.names.get(id(tensor))
        if path and path not in self.attributes:
            is_buffer = id(tensor) in self.state.buffers
            letter = "p" if isinstance(tensor, torch.nn.Parameter) else "b" if is_buffer else "c"
            target = free_target(re.sub(r"[^\w.]", "_", path))
            name = f"{letter}_{target.replace('.', '_').lower()}"
            if target not in self.attributes:
                return self._bind_outer(tensor, self._attribute(target, name, tensor))
        block = self.memory.block(tensor, is_new=False)
        if block.first is not None and (alias := self._alias(tensor, block.first)):
            return self.memory.bind(tensor, alias, block, 0)
        self.state.keep(tensor)
        node = self.constant(tensor)
        if self.reads:
            self.notes[node].append(_RETURNED)
        return self._bind_outer(tensor, node)

    def _alias(self, tensor: torch.Tensor, first: fx.Node) -> fx.Node | None:
        """`.data`, `nn.Parameter(x)` and `as_subclass` make new tensors with no op."""
        value = self.value(tensor)
        if value is None or getattr(first.meta["val"], "dtype", None) != tensor.dtype:
            return None
        if value is first.meta["val"] and not tensor.storage_offset():
            return first
        geometry = list(tensor.shape), list(tensor.stride()), tensor.storage_offset()
        node = self.call(aten.as_strided.default, "as_strided", (first, *geometry))
        node.meta["val"] = value
        return node


def _checksum(holder: Any) -> int:
    if isinstance(holder, torch.UntypedStorage):
        return checksum_of(bytes_of(holder))
    return 0
