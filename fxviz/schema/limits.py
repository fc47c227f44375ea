"""Sizes past which input is refused. Each can be raised through the environment."""

from __future__ import annotations

import os

from .errors import FxvizError, LimitError

_DEFAULTS = {"NODES": 2_000_000, "NESTING": 64, "BYTES": 2**30}


def limit(name: str) -> int:
    given = os.environ.get(f"FXVIZ_MAX_{name}")
    try:
        return int(given) if given else _DEFAULTS[name]
    except ValueError:
        raise FxvizError(f"FXVIZ_MAX_{name} is {given!r}. Set it to a whole number.") from None


def check_limit(name: str, size: int, what: str) -> None:
    """`what` is such as "model.pt2 has", and is followed by the limit."""
    if size > limit(name):
        unit = "levels of nesting" if name == "NESTING" else name.lower()
        raise LimitError(
            f"{what} more than {limit(name):,} {unit}. Set FXVIZ_MAX_{name} to raise the limit."
        )
