"""The viewer's built files."""

from __future__ import annotations

from pathlib import Path

from ..schema.errors import FxvizError

_FOLDER = Path(__file__).parent.parent / "static"


def bundle(name: str) -> str:
    try:
        return (_FOLDER / name).read_text(encoding="utf-8")
    except FileNotFoundError:
        raise FxvizError(
            "The viewer has not been built. In a checkout of fxviz, run `make setup`."
        ) from None
