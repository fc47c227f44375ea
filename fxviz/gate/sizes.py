"""Compares the sizes of two programs' files, part by part."""

from __future__ import annotations

from collections import Counter

from msgspec import Struct

from ..cost.size import last_size
from ..model.contents import Contents
from ..model.errors import FxvizError
from ..report import Name, Quantity, Report, Rows, counted

_MOST_LISTED = 8


class PartChange(Struct):
    """The bytes of all the parts that have one kind and name."""

    kind: str
    name: str
    old: int
    new: int


class SizeDifference(Struct):
    old: int
    new: int
    # What grew most comes first, and what shrank most last.
    parts: list[PartChange]
    # What either size leaves out.
    notes: list[str]

    def report(self) -> Report:
        largest = sorted(self.parts, key=lambda part: -abs(part.new - part.old))[:_MOST_LISTED]
        rows = [
            ("grew" if p.new > p.old else "shrank", Name(p.name), *map(_bytes, (p.old, p.new)))
            for p in self.parts
            if p in largest
        ]
        rest = len(self.parts) - len(rows)
        more = [f"and {counted(rest, 'smaller change')}"] * bool(rest)
        title = f"file size: {_bytes(self.old)} -> {_bytes(self.new)}"
        return Report(title, [Rows(rows, line="{}: {}, {} -> {}"), *more, *self.notes])


def _bytes(count: int) -> Quantity:
    return Quantity(count, "B")


def size_difference(old: Contents, new: Contents) -> SizeDifference | None:
    records = [record for side in (old, new) if (record := last_size(side))]
    if len(records) < 2:
        return None
    before, after = sides = Counter[tuple[str, str]](), Counter[tuple[str, str]]()
    for sizes, record in zip(sides, records, strict=True):
        for part in record.parts:
            sizes[part.kind, part.name] += part.bytes
    keys = (key for key in before + after if before[key] != after[key])
    parts = [PartChange(*key, before[key], after[key]) for key in keys]
    parts.sort(key=lambda part: part.old - part.new)
    return SizeDifference(before.total(), after.total(), parts, [r.note for r in records if r.note])


def got_worse(found: SizeDifference | None) -> bool:
    if found is None:
        raise FxvizError(
            "--fail-on size needs a size in both files. Pass a .pte, .ptd, .ptn or .pt2, or a "
            "saved Document with a stage from to_executorch()."
        )
    if found.notes:
        raise FxvizError(f"--fail-on size cannot be answered. {found.notes[0]}")
    return found.new > found.old
