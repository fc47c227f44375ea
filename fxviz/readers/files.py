"""Opens a path, and tells what kind of file it is by its content."""

from __future__ import annotations

import os
from pathlib import Path

from ..schema.archive import SIGNATURE
from ..schema.contents import Contents
from ..schema.decode import decode
from ..schema.errors import FxvizError


def read_file(source: str | os.PathLike[str]) -> Contents:
    name = os.fspath(source)
    try:
        with Path(name).expanduser().open("rb") as file:
            head = file.read(len(SIGNATURE))
            data = head + file.read() if head == SIGNATURE else None
    except FileNotFoundError:
        raise FxvizError(f"{name} does not exist. Check the path and the working folder.") from None
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise FxvizError(f"{name} cannot be read: {cause}. Pass the path of a file.") from error
    if data is not None:
        return decode(data, name)
    if head.startswith(SIGNATURE[:6]):
        raise FxvizError(f"{name} was cut short or changed as text. Copy it again, as binary.")
    what = "is not a .fxviz file" if head else "is empty"
    raise FxvizError(f"{name} {what}. Pass a live graph, or a file that Document.save() wrote.")
