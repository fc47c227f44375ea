"""Turns a method's table of values, which instructions read and write, into edges between nodes."""

from __future__ import annotations

import math
from collections import Counter
from typing import Any

from ...model.facts import Placement, facts_of
from ...model.graph import Node
from ...model.parts import Ref, Role, Table, Value
from ...model.privacy import public
from ...ops.builder import GraphBuilder
from ...ops.formulas import KnownCosts
from ...report import Quantity


class Namer:
    """Adds nodes with FX-style names, such as `relu` and `relu_1`, since the file has no names."""

    def __init__(self, builder: GraphBuilder) -> None:
        self._builder, self._counts = builder, Counter[str]()

    def add(self, stem: str, op: str, target: str = "") -> Node:
        name = stem
        while not self._builder.is_free(name):
            self._counts[stem] += 1
            name = f"{stem}_{self._counts[stem]}"
        return self._builder.add(name, op, target or name)


class Slots:
    def __init__(self, builder: GraphBuilder, plan: Any) -> None:
        self.builder, self.add = builder, Namer(builder).add
        self.costs = builder.graph.extras[KnownCosts] = KnownCosts()
        self.entries = [value.val for value in plan.values]
        self.written: dict[int, Ref] = {}
        # Maps an (arena, offset) to the slot that was last written there.
        self.occupants: dict[tuple[int, int], int] = {}
        self.consumed: set[Ref] = set()
        # The node of each weight and buffer, whatever is later written to its slot.
        self.stored: dict[int, Ref] = {}

    def flat(self, slots: list[int]) -> list[int]:
        """Replace each slot that holds a list with the slots in that list."""
        lists = ((slot, members(self.entries[slot])) for slot in slots)
        return [item for slot, items in lists for item in ([slot] if items is None else items)]

    def write(self, node: Node, slots: list[int]) -> None:
        rows = []
        for index, slot in enumerate(slots):
            entry = self.entries[slot]
            node.outputs.append(describe(entry))
            is_new = slot not in self.written
            self.written[slot] = Ref(node.id, index)
            if getattr(entry, "shape_dynamism", 0):
                node.meta["shape"] = public("dynamic: the sizes shown are upper bounds")
                self.costs.bounded.add(node.id)
            if place := address(entry):
                self.occupants[place] = slot
                if is_new:
                    placed = Placement(
                        node.id, index, int(place[0]), int(place[1]), byte_count(entry)
                    )
                    facts_of(node.graph).plan.append(placed)
            if row := memory_row(index, entry):
                rows.append(row)
        if rows:
            node.blocks += (public(Table("Memory", tuple(rows))),)

    def read_into(self, node: Node, arguments: dict[str, Any]) -> None:
        """Set a node's arguments. `arguments` maps each name to a slot or a tuple of slots."""

        def read(slot: int, nested: bool = False) -> Any:
            if slot < 0:
                return None
            items = None if nested else members(self.entries[slot])
            if items is not None:
                return [read(item, True) for item in items]
            if (ref := self._source(slot)) is None:
                return literal(self.entries[slot])
            self.consumed.add(ref)
            return ref

        args = {
            name: tuple(map(read, slot)) if isinstance(slot, tuple) else read(slot)
            for name, slot in arguments.items()
        }
        self.builder.set_arguments(node, args)

    def described(self, slot: int, nested: bool = False) -> Any:
        """Return an argument as its kernel sees it, with a Value for each tensor."""
        if slot < 0:
            return None
        entry = self.entries[slot]
        if not nested and (items := members(entry)) is not None:
            return [self.described(item, True) for item in items]
        return describe(entry) if is_tensor(entry) else literal(entry)

    def viewed(self, slot: int) -> int | None:
        """Find a written slot with the same address and size, which this one may be a view of."""
        entry = self.entries[slot]
        place = address(entry)
        base = self.occupants.get(place) if place else None
        same = base is not None and byte_count(self.entries[base]) == byte_count(entry)
        return base if same else None

    def is_stored(self, slot: int) -> bool:
        """Whether a tensor's data comes with the program."""
        entry = self.entries[slot]
        if not is_tensor(entry):
            return False
        return bool(entry.data_buffer_idx or getattr(entry.extra_tensor_info, "location", 0))

    def _source(self, slot: int) -> Ref | None:
        entry = self.entries[slot]
        if slot not in self.written and is_tensor(entry):
            # A view of static shape has no instruction. It is a slot at its base's address.
            if (base := self.viewed(slot)) is not None:
                self.written[slot] = self.written[base]
            else:
                self._weight(slot)
        return self.written.get(slot)

    def _weight(self, slot: int) -> None:
        entry = self.entries[slot]
        role: Role = "buffer" if address(entry) else "constant"
        name = getattr(entry.extra_tensor_info, "fully_qualified_name", None)
        node = self.add(role, "placeholder")
        self.builder.set_role(node, role, str(name or role))
        if name:
            node.meta["name"] = public(str(name))
        self.write(node, [slot])
        self.stored[slot] = self.written[slot]


# Maps the runtime's ScalarType number to a dtype and its size in bytes.
SCALAR_TYPES = {
    **{0: ("uint8", 1), 1: ("int8", 1), 2: ("int16", 2), 3: ("int32", 4), 4: ("int64", 8)},
    **{5: ("float16", 2), 6: ("float32", 4), 7: ("float64", 8), 8: ("complex32", 4)},
    **{9: ("complex64", 8), 10: ("complex128", 16), 11: ("bool", 1), 12: ("qint8", 1)},
    **{13: ("quint8", 1), 14: ("qint32", 4), 15: ("bfloat16", 2), 16: ("quint4x2", 1)},
    **{17: ("quint2x4", 1), 22: ("bits16", 2), 23: ("float8_e5m2", 1), 24: ("float8_e4m3fn", 1)},
    **{25: ("float8_e5m2fnuz", 1), 26: ("float8_e4m3fnuz", 1), 27: ("uint16", 2)},
    **{28: ("uint32", 4), 29: ("uint64", 8)},
}
_SCALARS = {"Int": int, "Double": float, "Bool": bool, "String": str}


def is_tensor(entry: Any) -> bool:
    return type(entry).__name__ == "Tensor"


def members(entry: Any) -> list[int] | None:
    """Return the slots in a list entry, where -1 stands for None. Return None for other entries."""
    listed = type(entry).__name__ in ("TensorList", "OptionalTensorList", "IntList")
    return [int(item) for item in entry.items] if listed else None


def literal(entry: Any) -> Any:
    kind = type(entry).__name__
    if kind in _SCALARS:
        return _SCALARS[kind](getattr(entry, f"{kind.lower()}_val"))
    if kind in ("DoubleList", "BoolList"):
        return [_SCALARS[kind.removesuffix("List")](item) for item in entry.items]
    return None


def describe(entry: Any) -> Value:
    if not is_tensor(entry):
        # A number in the file is only what the slot holds before the method runs.
        kind = type(literal(entry)).__name__
        return Value("none", text="None") if kind == "NoneType" else Value(kind)
    return describe_tensor(entry)


def describe_tensor(entry: Any) -> Value:
    sizes = [int(size) for size in entry.sizes]
    strides, step = [0] * len(sizes), 1
    for dimension in list(entry.dim_order)[::-1] if sizes else ():
        strides[dimension] = step
        step *= max(sizes[dimension], 1)
    return Value("tensor", _dtype(entry)[0], tuple(sizes), tuple(strides))


def address(entry: Any) -> tuple[int, int] | None:
    """Return a tensor's arena and offset, or None if the memory plan does not place it."""
    planned = entry.allocation_info if is_tensor(entry) else None
    return _place(planned) if planned else None


def _place(planned: Any) -> tuple[int, int]:
    return planned.memory_id, planned.memory_offset_low + (planned.memory_offset_high << 32)


def byte_count(tensor: Any) -> int:
    return math.prod(map(int, tensor.sizes)) * _dtype(tensor)[1]


def memory_row(index: int, entry: Any) -> tuple[str, str, str] | None:
    if (place := address(entry)) is None:
        return None
    size = f"{'at most ' if entry.shape_dynamism else ''}{Quantity(byte_count(entry), 'B')}"
    return f"output {index}", f"arena {place[0]}, offset {place[1]:,}", size


def scratch_row(buffer: Any) -> tuple[str, str, str]:
    arena, offset = _place(buffer.allocation)
    return "scratch", f"arena {arena}, offset {offset:,}", str(Quantity(buffer.size, "B"))


def _dtype(tensor: Any) -> tuple[str, int]:
    number = int(tensor.scalar_type)
    return SCALAR_TYPES.get(number, (f"dtype {number}", 1))
