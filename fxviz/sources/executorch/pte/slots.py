"""Turns a method's slots, which instructions read and write, into edges between nodes."""

from __future__ import annotations

from collections import Counter
from typing import Any

from ....ops.builder import GraphBuilder
from ....ops.costs import KnownCosts
from ....schema.graph import Node
from ....schema.parts import Ref, Role, Table
from ....schema.privacy import public
from . import values


class Namer:
    """Adds nodes under FX's kind of name, such as `relu` and `relu_1`. The file has no names."""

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
        # The slot last written at each place in an arena.
        self.occupants: dict[tuple[int, int], int] = {}
        self.consumed: set[Ref] = set()

    def flat(self, slots: list[int]) -> list[int]:
        """With each list replaced by its members."""
        lists = ((slot, values.members(self.entries[slot])) for slot in slots)
        return [item for slot, items in lists for item in ([slot] if items is None else items)]

    def write(self, node: Node, slots: list[int]) -> None:
        rows = []
        for index, slot in enumerate(slots):
            entry = self.entries[slot]
            node.outputs.append(values.describe(entry))
            self.written[slot] = Ref(node.id, index)
            if getattr(entry, "shape_dynamism", 0):
                node.meta["shape"] = public("dynamic: the sizes shown are upper bounds")
                self.costs.bounded.add(node.id)
            if place := values.address(entry):
                self.occupants[place] = slot
            if row := values.memory_row(index, entry):
                rows.append(row)
        if rows:
            node.blocks += (public(Table("Memory", tuple(rows))),)

    def read_into(self, node: Node, arguments: dict[str, Any]) -> None:
        """Give `node` its arguments, from a slot or a tuple of slots under each name."""

        def read(slot: int, nested: bool = False) -> Any:
            if slot < 0:
                return None
            items = None if nested else values.members(self.entries[slot])
            if items is not None:
                return [read(item, True) for item in items]
            if (ref := self._source(slot)) is None:
                return values.literal(self.entries[slot])
            self.consumed.add(ref)
            return ref

        args = {
            name: tuple(map(read, slot)) if isinstance(slot, tuple) else read(slot)
            for name, slot in arguments.items()
        }
        self.builder.set_arguments(node, args)

    def described(self, slot: int, nested: bool = False) -> Any:
        """An argument as its kernel sees it, with a Value for each tensor."""
        if slot < 0:
            return None
        entry = self.entries[slot]
        if not nested and (items := values.members(entry)) is not None:
            return [self.described(item, True) for item in items]
        return values.describe(entry) if values.is_tensor(entry) else values.literal(entry)

    def viewed(self, slot: int) -> int | None:
        """The written slot whose memory an unwritten one would show, if it were a view."""
        entry = self.entries[slot]
        place = values.address(entry)
        base = self.occupants.get(place) if place else None
        same = base is not None and values.byte_count(self.entries[base]) == values.byte_count(
            entry
        )
        return base if same else None

    def is_stored(self, slot: int) -> bool:
        """Whether a tensor's data comes with the program."""
        entry = self.entries[slot]
        if not values.is_tensor(entry):
            return False
        return bool(entry.data_buffer_idx or getattr(entry.extra_tensor_info, "location", 0))

    def _source(self, slot: int) -> Ref | None:
        entry = self.entries[slot]
        if slot not in self.written and values.is_tensor(entry):
            # A view of static shape has no instruction. It is a slot at its base's address.
            if (base := self.viewed(slot)) is not None:
                self.written[slot] = self.written[base]
            else:
                self._weight(slot)
        return self.written.get(slot)

    def _weight(self, slot: int) -> None:
        entry = self.entries[slot]
        role: Role = "buffer" if values.address(entry) else "constant"
        name = getattr(entry.extra_tensor_info, "fully_qualified_name", None)
        node = self.add(role, "placeholder")
        self.builder.set_role(node, role, str(name or role))
        if name:
            node.meta["name"] = public(str(name))
        self.write(node, [slot])
