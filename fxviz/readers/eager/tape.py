"""Builds an `fx.Graph` from the ops of one run, as they happen."""

from __future__ import annotations

import builtins
import gc
import itertools
import re
from collections import defaultdict
from collections.abc import Sequence
from operator import countOf, getitem
from typing import Any

import torch
from torch import fx
from torch.nn.parameter import is_lazy

from ...fx.compat import FakeTensor, FakeTensorMode, handle_of
from ...fx.facts import modules_by_path, named_weights
from ...fx.isolation import bytes_of
from ...fx.origins import parse_frames
from ...fx.snapshot import NO_GRAD_KEY, READ_KEY
from ...fx.state import State
from ...fx.weights import checksum_of, free_target
from ...model.errors import limit
from ...model.facts import KEPT_KEY
from ...model.parts import Note
from ...model.privacy import public
from .compat import append_node
from .places import LineTracker, ModuleStack, ModuleTracker
from .storages import Region, TensorRecord, TensorTable, may_overlap

aten = torch.ops.aten

_LITERALS = frozenset({type(None), bool, int, float, complex, str})
_LITERALS |= {torch.dtype, torch.device, torch.layout, torch.memory_format}
# A view of a tensor normally ignores pending writes. Past this many, they are applied first.
_MOST_PENDING = 32
_FROM_OUTSIDE = public(
    Note(
        "From outside torch",
        "Python or NumPy made this value during the run. It is a constant here, and what it was "
        "computed from is not among its inputs.",
        "info",
    )
)


class TooManyNodes(BaseException):
    """Stops the run at the node limit. It is not an Exception, so the model cannot catch it."""


def after_write(tensor: torch.Tensor, *writes: Any) -> torch.Tensor:
    """Return the tensor unchanged.

    As a node, it links later users to writes made through a view.
    """
    return tensor


def _storage(tensor: torch.Tensor) -> torch.UntypedStorage:
    return tensor.untyped_storage()


class Tape:
    """The graph that is being recorded, and the values of its `get_attr` nodes."""

    def __init__(self, state: State, like_export: bool = False) -> None:
        """With `like_export`, its nodes are named and ordered as export's would be."""
        self.state, self.like_export = state, like_export
        # Whether the model's code is in a `no_grad` block of its own.
        self.in_no_grad = False
        self.graph = fx.Graph()
        self.memory, self.lines = TensorTable(), LineTracker()
        self.modules = ModuleTracker(state, self.lines)
        # Maps a dotted name to the object, and to an alias of its memory from its first use.
        self.attributes: dict[str, tuple[Any, Any]] = {}
        # By the id() of each of those objects, its `get_attr` node.
        self.holders: dict[int, fx.Node] = {}
        self.notes: dict[fx.Node, list[Note]] = defaultdict(list)
        # For each node whose value Python read, the stacks at which it did.
        self.reads: dict[fx.Node, list[str]] = defaultdict(list)
        # Of those, the value of each that is one bool. It is kept only with `like_export`.
        self.flags: dict[fx.Node, bool] = {}
        # The value of each input that is not a tensor.
        self.fixed: dict[fx.Node, Any] = {}
        self._first_input: fx.Node | None = None
        self._nodes_left = limit("NODES")
        self._lifted = itertools.count()
        self._generators: dict[int, fx.Node] = {}
        self._values: dict[Any, Any] = {}
        self._fake_mode = FakeTensorMode(allow_non_fake_inputs=True)

    def add(self, op: str, target: Any, name: str, args: Any = (), kwargs: Any = None) -> fx.Node:
        self._nodes_left -= 1
        if self._nodes_left < 0:
            raise TooManyNodes
        return append_node(self.graph, op, target, name, args, kwargs or {})

    def call(
        self,
        target: Any,
        name: str,
        args: Any,
        kwargs: Any = None,
        place: tuple[str, ModuleStack] | None = None,
    ) -> fx.Node:
        """Add a call node with the current line and module stack, or with those in `place`."""
        node = self.add("call_function", target, name, args, kwargs)
        trace, stack = place or (self.lines.now(3), self.modules.now())
        meta = node.meta
        meta["stack_trace"], meta["nn_module_stack"] = trace, stack
        if self.in_no_grad:
            meta[NO_GRAD_KEY] = True
        return node

    def add_input(self, name: str, value: Any) -> None:
        node = self.add("placeholder", name, name)
        taken = (each.target for each in self.graph.find_nodes(op="placeholder", sort=False))
        if not name.isidentifier() or (node.name != name and countOf(taken, name) > 1):
            node.target = node.name
        elif self.like_export and name in vars(builtins):
            node.name = name  # FX gives `input` a number, since it is a builtin's name.
        self._first_input = self._first_input or node
        if isinstance(value, torch.Tensor):
            self._bind_outer(value, node)
        else:
            self.fixed[node] = node.meta["val"] = value

    def add_weights(self, model: torch.nn.Module) -> None:
        """Add all of a model's parameters and then its buffers, whether or not it uses them."""
        modules = list(modules_by_path(model))
        self.modules.show_only(modules)
        # As in export, ops read a tied weight by the last of its names.
        for path, _, tensor in sorted(named_weights(modules), key=lambda w: w[1] == "buffer"):
            if not is_lazy(tensor):
                self._add_named(tensor, path)

    def origin(self, tensor: torch.Tensor) -> TensorRecord:
        """Find a tensor's node. A tensor that no op produced becomes a weight or a constant."""
        origin = self.memory.origin(tensor) or self._add_unseen(tensor)
        block = origin.block
        if block.checksum is not None and block.checksum != _checksum(block.holder()):
            # NumPy wrote into the memory that it was given.
            node = self.constant(tensor.clone())
            self.notes[node].append(_FROM_OUTSIDE)
            copy = self.call(aten.clone.default, "clone", (node,))
            copy.meta["val"] = node.meta["val"]
            block.checksum = _checksum(block.holder())
            return self.memory.bind(tensor, copy, block, len(block.writes))
        return origin

    def current(self, tensor: torch.Tensor, only_viewed: bool = False) -> fx.Node:
        """Return the node for a tensor's current value, including any writes through its views.

        Pass `only_viewed` if the op only takes a view, and so does not read the value.
        """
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
        """Convert an op's argument, replacing each tensor or other object with a node."""
        if type(value) in _LITERALS:
            return value
        if isinstance(value, torch.Tensor):
            return self.current(value, only_viewed)
        if isinstance(value, list | tuple):
            items = [x if type(x) in _LITERALS else self.argument(x, only_viewed) for x in value]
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

    def arguments(self, args: Any, inputs: list[TensorRecord], only_viewed: bool) -> Any:
        """Convert an op's positional arguments. `inputs` are the records of its tensors."""
        nodes = {id(each.tensor()): each.node for each in inputs if not each.block.writes}
        return tuple(
            [
                x if type(x) in _LITERALS else nodes.get(id(x)) or self.argument(x, only_viewed)
                for x in args
            ]
        )

    def add_results(self, node: fx.Node, result: Any, inputs: Sequence[TensorRecord]) -> None:
        """Bind an op's results to `node`. Each of several results gets a `getitem`."""
        node.meta["val"] = self.value(result)
        if isinstance(result, torch.Tensor):
            block = self.memory.block(result, is_new=True)
            # A view has the same pending writes as the tensor that it was taken from.
            if behind := len(block.writes):
                behind = next((each.writes for each in inputs if each.block is block), behind)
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
        """Note that Python read a tensor's value, so the rest of the graph may hold only for this
        run.
        """
        node, trace = self.current(tensor), self.lines.now()
        if trace not in self.reads[node]:
            self.reads[node].append(trace)
        if self.like_export and tensor.dtype is torch.bool and tensor.numel() == 1:
            self.flags[node] = not tensor.is_meta and bool(tensor)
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
        """Record what `torch.tensor` or `from_numpy` made, as a constant that each run copies."""
        held = self.constant(tensor.clone())
        node = self.call(aten.lift_fresh_copy.default, "lift_fresh_copy", (held,))
        node.meta["val"] = held.meta["val"]
        # A NumPy array's memory may belong to the model.
        self.memory.bind(tensor, node, self.memory.block(tensor, is_new=False), 0)
        if self.reads:
            self.notes[held].append(_FROM_OUTSIDE)
            self.notes[node].append(_FROM_OUTSIDE)

    def mark_kept(self, results: list[torch.Tensor]) -> None:
        """Mark what the call made and still holds beside its results, such as Adam's state."""
        returned = {origin.block for origin in map(self.memory.origin, results) if origin}
        if not returned.issuperset(self.memory.allocated()):
            gc.collect()
        for block in self.memory.allocated():
            if block.first and block not in returned:
                block.first.meta[KEPT_KEY] = True

    def constant(self, value: Any, kind: str = "tensor") -> fx.Node:
        if self.like_export and kind == "tensor":
            module, _ = next(reversed(self.modules.stack.values()), ("", ""))
            path = f"{module}.lifted_tensor_{next(self._lifted)}".lstrip(".")
            node = self._attribute(_target_of(path), self._name_of("c", path), value)
        else:
            name = f"_{kind}_constant{len(self.attributes)}"
            node = self._attribute(name, name.lstrip("_"), value)
            node.meta["nn_module_stack"] = self.modules.stack
        node.meta["stack_trace"] = self.lines.now()
        if isinstance(value, torch.Tensor):
            node.meta["val"] = self.value(value)
        return node

    def value(self, value: Any) -> Any:
        """Build a value for `meta["val"]`, with a fake tensor in place of each real one."""
        if not isinstance(value, torch.Tensor):
            if isinstance(value, list | tuple):
                return [self.value(item) for item in value]
            return value if type(value) in _LITERALS else None
        if value.is_nested:
            return None
        strided = value.layout is torch.strided
        key = (value.shape, value.stride() if strided else None, value.dtype, value.device)
        fake = self._values.get(key)
        if fake is None:
            shape, stride, dtype, device = key
            dtype = torch.int8 if value.is_quantized else dtype
            if stride is not None:
                bare = torch.empty_strided(shape, stride, dtype=dtype, device="meta")
            else:
                layout = torch.strided if value.is_mkldnn else torch.sparse_coo
                bare = torch.empty(shape, dtype=dtype, device="meta", layout=layout)
            fake = self._values[key] = FakeTensor(self._fake_mode, bare, device)
        return fake

    def _attribute(self, target: str, name: str, value: Any) -> fx.Node:
        is_tensor = isinstance(value, torch.Tensor)
        self.attributes[target] = (value, value.detach() if is_tensor else value)
        node = self.holders[id(value)] = self.add("get_attr", target, name)
        if self.like_export and self._first_input:
            self._first_input.prepend(node)
        return node

    def _bind_outer(self, tensor: torch.Tensor, node: fx.Node) -> TensorRecord:
        node.meta["val"] = self.value(tensor)
        return self.memory.bind(tensor, node, self.memory.block(tensor, is_new=False), 0)

    def _add_named(self, tensor: torch.Tensor, path: str) -> TensorRecord | None:
        """Add a tensor that the model holds at `path`, unless another has been added as that."""
        is_buffer = id(tensor) in self.state.buffers
        letter = "p" if isinstance(tensor, torch.nn.Parameter) else "b" if is_buffer else "c"
        if (target := _target_of(path)) in self.attributes:
            return None
        node = self._attribute(target, self._name_of(letter, path), tensor)
        return self._bind_outer(tensor, node)

    def _name_of(self, letter: str, path: str) -> str:
        words = path.removeprefix("self_") if self.like_export else _target_of(path)
        return f"{letter}_{words.replace('.', '_').lower()}"

    def _add_unseen(self, tensor: torch.Tensor) -> TensorRecord:
        path = self.state.names.get(id(tensor))
        if path and (named := self._add_named(tensor, path)):
            return named
        block = self.memory.block(tensor, is_new=False)
        if block.first is not None and (alias := self._alias(tensor, block.first)):
            return self.memory.bind(tensor, alias, block, 0)
        self.state.keep(tensor)
        node = self.constant(tensor)
        if self.reads:
            self.notes[node].append(_FROM_OUTSIDE)
        return self._bind_outer(tensor, node)

    def _alias(self, tensor: torch.Tensor, first: fx.Node) -> fx.Node | None:
        """Make a node for a view that no op created, as by `.data`, `nn.Parameter` or
        `as_subclass`.
        """
        value = self.value(tensor)
        if value is None or getattr(first.meta["val"], "dtype", None) != tensor.dtype:
            return None
        if value is first.meta["val"] and not tensor.storage_offset():
            return first
        geometry = list(tensor.shape), list(tensor.stride()), tensor.storage_offset()
        node = self.call(aten.as_strided.default, "as_strided", (first, *geometry))
        node.meta["val"] = value
        return node


def _target_of(path: str) -> str:
    return free_target(re.sub(r"[^\w.:/ -]", "_", path))


def _checksum(holder: Any) -> int:
    if isinstance(holder, torch.UntypedStorage):
        return checksum_of(bytes_of(holder))
    return 0
