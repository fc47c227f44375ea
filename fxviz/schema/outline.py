"""What the navigator lists, for a Document with many unrelated graphs, as a trace has."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct


class Event(Struct, frozen=True):
    kind: Literal["graph break", "recompile", "failure", "abandoned", "cache hit", "note"]
    text: str
    # Such as "model.py:42", and that line's code where it is known.
    where: str = ""
    code: str = ""


class Section(Struct):
    """One compile. Its graphs, if it has any, are those with the same `path`."""

    path: tuple[str, ...]
    # The function that was compiled, and where it is.
    title: str
    where: str = ""
    events: list[Event] = []
