"""Opens a path or text for the readers, and names the files that people take for graphs."""

from __future__ import annotations

import contextlib
import os
import select
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

from .schema.errors import FxvizError
from .schema.limits import check_limit
from .schema.reading import File

_KINDS = "a .fxviz, a .pt2, an ETRecord, a .pte, a NIR file, a trace log or a printed graph"
_EXPORT = "Save one with torch.export.save()."
_WRITER_SECONDS = 2
_TEXT = "The text"


def is_text(source: object) -> bool:
    """Whether a source is a file's contents. Any other string is a path."""
    return isinstance(source, str) and "\n" in source


@contextlib.contextmanager
def opened(source: str | os.PathLike[str]) -> Iterator[File]:
    """The system's errors, while opening it or while reading it, become FxvizErrors."""
    name = os.fsdecode(source)
    if is_text(source):
        with tempfile.TemporaryDirectory() as folder:
            (copy := Path(folder, "text")).write_bytes(name.encode(errors="replace"))
            yield File(copy, _TEXT)
        return
    try:
        path = Path(os.path.expanduser(name))
        mode = path.stat().st_mode
        if stat.S_ISFIFO(mode):
            with tempfile.TemporaryDirectory() as folder:
                _drain(path, copy := Path(folder, path.name), name)
                yield File(copy, name)
        elif stat.S_ISREG(mode) or stat.S_ISDIR(mode):
            yield File(path, name)
        else:
            raise FxvizError(f"{name} is a device or a socket. Pass a regular file or a pipe.")
    except FileNotFoundError:
        raise FxvizError(f"{name} does not exist. Check the path and the working folder.") from None
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise FxvizError(f"{name} cannot be read: {cause}. Pass the path of a file.") from error


def _drain(pipe: Path, copy: Path, name: str) -> None:
    """Readers look at a file more than once, and a pipe can be read only once."""
    # A plain `open` would wait for ever on a named pipe that nobody writes to.
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as source, copy.open("wb") as file:
        select.select([source], [], [], _WRITER_SECONDS)
        os.set_blocking(source.fileno(), True)
        while block := source.read(2**20):
            file.write(block)
            check_limit("BYTES", file.tell(), f"The pipe {name} gives")
        if not file.tell():
            raise FxvizError(
                f"{name} is a pipe that nothing was written to. Start its writer first."
            )


def refuse_known(file: File) -> None:
    """Raises FxvizError for a file that is known by its first bytes to hold no graph of ours."""
    head, name = file.head, file.name
    if head.startswith(b"version https://git-lfs"):
        raise FxvizError(f"{name} is a Git LFS pointer, not the file itself. Run `git lfs pull`.")
    if head[257:262] == b"ustar":
        raise FxvizError(f"{name} is a tar archive. Unpack it, and pass the file or folder in it.")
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


def refuse_unknown(file: File) -> NoReturn:
    """Raises FxvizError for a file that no reader takes."""
    if file.name is _TEXT:
        raise FxvizError(
            "The text holds no printed graph. A string with a newline is read as text, so take "
            "the newline off if it is a path."
        )
    if any("data/aotinductor/" in member for member in file.members):
        raise FxvizError(
            f"{file.name} is an AOTInductor package, which holds compiled code and no graph. "
            "Save the program that it was compiled from with torch.export.save()."
        )
    if file.head.startswith(b"PK"):
        pickled = any(member.endswith("/data.pkl") for member in file.members)
        scripted = any(member.endswith("/constants.pkl") for member in file.members)
        what = "a TorchScript file" if scripted else "a checkpoint" if pickled else "an archive"
        raise FxvizError(f"{file.name} is {what}, which holds no exported graph. {_EXPORT}")
    what = f"is not {_KINDS}" if file.head else "is empty"
    raise FxvizError(
        f"{file.name} {what}. Pass a live graph, or a file that Document.save() wrote."
    )
