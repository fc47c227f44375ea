"""Opens a path, and tells what kind of file it is by its content."""

from __future__ import annotations

import os
import zipfile
from pathlib import Path
from typing import IO

from .schema.codec.archive import SIGNATURE
from .schema.codec.decode import decode
from .schema.contents import Contents
from .schema.errors import FxvizError, one_line
from .schema.limits import check_limit
from .sources.archive.pt2 import programs_in, read_pt2
from .sources.executorch.etrecord import IDENTIFIER, read_etrecord
from .sources.executorch.pte import is_pte, read_pte

_KINDS = "a .fxviz, a .pt2, an ETRecord, a .pte, a NIR file, a trace log or a printed graph"
_SNIFFED_TEXT = 2**26
_EXPORT = "Save one with torch.export.save()."


def read_file(source: str | os.PathLike[str], dt: float | None = None) -> Contents:
    name = os.fspath(source)
    try:
        path = Path(name).expanduser()
        if path.is_dir():
            return _read_text(b"", path, name)
        with path.open("rb") as file:
            return _read(file, path, name, dt)
    except FileNotFoundError:
        raise FxvizError(f"{name} does not exist. Check the path and the working folder.") from None
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise FxvizError(f"{name} cannot be read: {cause}. Pass the path of a file.") from error


def _read(file: IO[bytes], path: Path, name: str, dt: float | None) -> Contents:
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
    _refuse_known(head + file.read(256), name)
    if head.startswith(b"\x89HDF") or (head and path.suffix.lower() == ".nir"):
        from .sources.nir import read_nir_file

        return read_nir_file(path, name, dt)
    return _read_text(head, path, name)


def _refuse_known(head: bytes, name: str) -> None:
    """Files that people take for graphs."""
    if head.startswith(b"version https://git-lfs"):
        raise FxvizError(f"{name} is a Git LFS pointer, not the file itself. Run `git lfs pull`.")
    pickled = head[:1] == b"\x80" and head[1:2] in (b"\x02", b"\x03", b"\x04", b"\x05")
    if pickled or (head[4:10] == b'\0\0\0\0{"' and b'"' in head[10:]):
        raise FxvizError(f"{name} is a checkpoint, which holds no graph. {_EXPORT}")
    # A protobuf that starts with a small IR version, and then a producer, a graph or an opset.
    if (
        head[:1] == b"\x08"
        and b"\x01" <= head[1:2] <= b"\x1f"
        and head[2:3] in (b"\x12", b":", b"B")
    ):
        raise FxvizError(
            f"{name} is an ONNX model, which fxviz does not read. Open it with Netron, or save "
            "the PyTorch model with torch.export.save()."
        )


def _read_text(head: bytes, path: Path, name: str) -> Contents:
    from .sources.compile import is_trace, read_trace
    from .sources.printed import read_pasted

    if path.is_dir() or is_trace(path):
        return read_trace(path)
    with path.open("rb") as file:
        if "def forward(" in _as_text(start := file.read(_SNIFFED_TEXT)):
            check_limit("BYTES", path.stat().st_size, f"{name} has")
            return read_pasted(_as_text(start + file.read()), name)
    what = f"is not {_KINDS}" if head else "is empty"
    raise FxvizError(f"{name} {what}. Pass a live graph, or a file that Document.save() wrote.")


def _as_text(data: bytes) -> str:
    """PowerShell's `>` writes UTF-16."""
    wide = data.startswith((b"\xff\xfe", b"\xfe\xff"))
    return data.decode("utf-16" if wide else "utf-8-sig", errors="replace")


def _read_zip(file: IO[bytes], name: str) -> Contents:
    try:
        with zipfile.ZipFile(file) as archive:
            members = archive.namelist()
            if programs_in(archive) and IDENTIFIER not in members:
                return read_pt2(archive)
    except FxvizError as error:
        raise FxvizError(f"{name} is refused: {error}") from None
    except Exception as error:
        raise FxvizError(
            f"{name} is an archive that was cut short or damaged ({one_line(error)}). Copy it "
            "again as binary, or save it again."
        ) from error
    if IDENTIFIER in members:
        return read_etrecord(file, name)
    pickled = any(member.endswith("/data.pkl") for member in members)
    scripted = any(member.endswith("/constants.pkl") for member in members)
    what = "a TorchScript file" if scripted else "a checkpoint" if pickled else "an archive"
    raise FxvizError(f"{name} is {what}, which holds no exported graph. {_EXPORT}")
