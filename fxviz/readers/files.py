"""Opens a path, and tells what kind of file it is by its content."""

from __future__ import annotations

import os
import zipfile
from pathlib import Path
from typing import IO

from ..schema.archive import SIGNATURE
from ..schema.contents import Contents
from ..schema.decode import decode
from ..schema.errors import FxvizError, one_line
from .etrecord import IDENTIFIER, read_etrecord
from .pte import is_pte, read_pte
from .serialized.pt2 import programs_in, read_pt2

_KINDS = "a .fxviz file, a .pt2 archive, an ETRecord or a .pte program"


def read_file(source: str | os.PathLike[str]) -> Contents:
    name = os.fspath(source)
    try:
        with Path(name).expanduser().open("rb") as file:
            return _read(file, name)
    except FileNotFoundError:
        raise FxvizError(f"{name} does not exist. Check the path and the working folder.") from None
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise FxvizError(f"{name} cannot be read: {cause}. Pass the path of a file.") from error


def _read(file: IO[bytes], name: str) -> Contents:
    head = file.read(max(len(SIGNATURE), 12))
    if head.startswith(SIGNATURE):
        return decode(head + file.read(), name)
    if head.startswith(SIGNATURE[:6]):
        raise FxvizError(f"{name} was cut short or changed as text. Copy it again, as binary.")
    if is_pte(head):
        return read_pte(head + file.read(), name)
    if head.startswith(b"PK"):
        return _read_zip(file, name)
    if head[8:12] == b"ED00":
        raise FxvizError(
            f"{name} is an ETDump, which holds no graph. Load its ETRecord or .pte file, and pass "
            "this one to add_etdump()."
        )
    what = f"is not {_KINDS}" if head else "is empty"
    raise FxvizError(f"{name} {what}. Pass a live graph, or a file that Document.save() wrote.")


def _read_zip(file: IO[bytes], name: str) -> Contents:
    try:
        with zipfile.ZipFile(file) as archive:
            members = archive.namelist()
            if programs_in(archive) and IDENTIFIER not in members:
                return read_pt2(archive)
    except Exception as error:
        raise FxvizError(
            f"{name} is an archive that was cut short or damaged ({one_line(error)}). Copy it "
            "again as binary, or save it again."
        ) from error
    if IDENTIFIER in members:
        return read_etrecord(file, name)
    pickled = any(member.endswith("/data.pkl") for member in members)
    what = "a checkpoint or TorchScript file" if pickled else "an archive"
    raise FxvizError(
        f"{name} is {what}, which holds no exported graph. Save one with torch.export.save()."
    )
