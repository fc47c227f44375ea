"""Values per node, which the viewer can colour a graph by."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

from .privacy import Public, Sentences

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
