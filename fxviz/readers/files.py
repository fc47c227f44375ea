"""Opens and writes the user's files, and names the files that people take for graphs.

Every file that fxviz leaves behind is made by `write`. Other code writes only to temporary folders.
"""

from __future__ import annotations

import contextlib
import os
import select
import shutil
import stat
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NoReturn

from ..model.errors import FxvizError, check_limit
from .reader import File

_KINDS = "a .fxviz, a .pt2, an ETRecord, a .pte, a NIR file, a trace log or a printed graph"
_EXPORT = "Save one with torch.export.save()."
_WRITER_SECONDS = 2
_TEXT = "The text"
# No reader takes these out of a folder, so a page can be kept beside the logs that it shows.
_NOT_READ_IN_FOLDERS = (".html", ".htm", ".svg", ".dot", ".fxviz")

AnyPath = str | os.PathLike[str]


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


def real_path(path: AnyPath) -> Path:
    """Make a path absolute, with `~` and links resolved."""
    return Path(os.path.realpath(os.path.expanduser(path)))


def write(files: Mapping[AnyPath, bytes], inputs: Iterable[AnyPath] = ()) -> None:
    """Write each file whole, or raise FxvizError. No file changes until all are on the disk.

    Args:
        files: The contents of each path. A link is written through.
        inputs: The files and folders that the contents came from, which are never replaced.
    """
    inputs, drafts = list(inputs), {}
    for path in files:
        check_writable(path, inputs)
    try:
        for path, data in files.items():
            target = real_path(path)
            drafts[path] = draft = target.with_name(f".fxviz-{uuid.uuid4().hex}.tmp")
            with _writing(path), draft.open("xb") as file:
                if target.exists():
                    shutil.copymode(target, draft)
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
        for path, draft in drafts.items():
            with _writing(path):
                os.replace(draft, real_path(path))
    finally:
        for draft in drafts.values():
            with contextlib.suppress(OSError):
                draft.unlink()


def check_writable(path: AnyPath, inputs: Iterable[AnyPath] = ()) -> None:
    """Raise the FxvizError that `write` would, before the work of making the contents."""
    with _writing(path):
        target = real_path(path)
        if target.is_dir():
            raise FxvizError(f"{path} is a folder. Name a file.")
        if target.exists():
            if not target.is_file():
                raise FxvizError(f"{path} is a device, a pipe or a socket. Name a regular file.")
            if any(_is_read_from(target, each) for each in inputs):
                raise FxvizError(
                    f"{path} is an input, which fxviz never replaces. Choose another name."
                )
            # A rename asks only for the folder's permission.
            if not os.access(target, os.W_OK):
                raise FxvizError(f"{path} is read-only. Choose another name, or make it writable.")
        tempfile.TemporaryFile(dir=target.parent).close()


def _is_read_from(target: Path, source: AnyPath) -> bool:
    """Whether an existing file is `source` under any name, or is read as a part of that folder."""
    try:
        found = real_path(source)
        if not found.is_dir():
            return target.samefile(found)
        is_inside = any(map(found.samefile, target.parents))
        return is_inside and target.suffix.lower() not in _NOT_READ_IN_FOLDERS
    except (OSError, ValueError):  # An input that is gone cannot be lost.
        return False


@contextlib.contextmanager
def _writing(path: AnyPath) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        folder = Path(os.path.expanduser(path)).parent
        raise FxvizError(f"The folder {folder} does not exist. Create it first.") from None
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise FxvizError(f"{path} could not be written: {cause}. Try another place.") from error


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
