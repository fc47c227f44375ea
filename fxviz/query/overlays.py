"""Checks the values that a user passes to `add_overlay`."""

from __future__ import annotations

import numbers
from collections.abc import Mapping
from typing import Any, get_args

from ..schema.errors import FxvizError
from ..schema.graph import Graph
from ..schema.overlay import Combine, Overlay

# The viewer's own colourings, whose names an overlay would shadow.
COLOURINGS = ("none", "delegation", "changes", "kind", "dtype")


def custom_overlay(
    name: str, values: Mapping[Any, Any], graph: Graph, unit: str, combine: Combine | None
) -> Overlay:
    if not isinstance(name, str) or not name or name in COLOURINGS:
        raise FxvizError(f"{name!r} cannot name an overlay. Use text other than {COLOURINGS}.")
    if not hasattr(values, "items"):
        kind = type(values).__name__
        raise FxvizError(f"The values of {name!r} are a {kind}. Pass a dict by node id.")
    checked = {
        graph.find(key).id: _scalar(name, key, value)
        for key, value in values.items()
        if value is not None
    }
    kinds = {isinstance(value, str) for value in checked.values()}
    if len(kinds) > 1:
        raise FxvizError(f"The overlay {name!r} mixes numbers and text. Use one or the other.")
    allowed = ("count",) if True in kinds else get_args(Combine)[:-1]
    if combine is not None and combine not in allowed:
        raise FxvizError(f"combine={combine!r} does not suit {name!r}. Use one of {allowed}.")
    return Overlay(name, checked, str(unit), combine or allowed[0])  # type: ignore[arg-type]


def _scalar(name: str, key: Any, value: Any) -> int | float | str:
    if hasattr(value, "item") and all(size == 1 for size in getattr(value, "shape", ())):
        value = value.item()
    if isinstance(value, bool | str):
        return str(value)
    if isinstance(value, numbers.Integral) and abs(int(value)) < 2**63:
        return int(value)
    if isinstance(value, numbers.Real) and not (isinstance(value, int) and abs(value) > 1e308):
        return float(value)
    kind = type(value).__name__
    raise FxvizError(f"The overlay {name!r} has a {kind} for {key!r}. Use a number or a string.")
