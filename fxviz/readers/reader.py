"""The `Reader` base class, the `File` that it gets for a path, and errors for unreadable files."""

from __future__ import annotations

import contextlib
import os
import select
import stat
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn

import webencodings

from ..model.contents import Contents
from ..model.errors import FxvizError, check_limit, one_line
from ..model.graph import Graph
from ..model.request import Request

_HEAD = 512
_KINDS = "a .fxviz, a .pt2, an ETRecord, a .pte, a NIR file, a trace log or a printed graph"
_EXPORT = "Save one with torch.export.save()."
_WRITER_SECONDS = 2
_TEXT = "The text"


class File:
    """A file or folder that the user named. A reader gets this in place of the path.

    Attributes:
        path: Where it can be opened, as often as needed. For a pipe, that is a temporary copy.
        name: What the user called it, for messages.
        head: Its first 512 bytes. A folder has none.

    Example:
        ```python
        def takes(self, source):
            return isinstance(source, File) and source.head.startswith(b"MYGRAPH")
        ```
    """

    def __init__(self, path: Path, name: str) -> None:
        self.path, self.name, self.head = path, name, b""
        if not path.is_dir():
            with path.open("rb") as file:
                self.head = file.read(_HEAD)

    def text(self, most: int | None = None) -> str:
        """Decode the file as UTF-8, or as UTF-16 if it starts with that byte order mark.

        Args:
            most: How many bytes to read, for a look at the start. By default, all.

        Returns:
            The text. A folder has none.

        Raises:
            FxvizError: If the whole file is asked for, and is larger than `FXVIZ_MAX_BYTES`.
        """
        if not self.head:
            return ""
        if most is None:
            check_limit("BYTES", self.path.stat().st_size, f"{self.name} has")
        with self.path.open("rb") as file:
            return webencodings.decode(file.read(most), "utf-8")[0]

    @cached_property
    def members(self) -> list[str]:
        """The names in the file if it is a zip archive, and otherwise none."""
        if not self.head.startswith(b"PK"):
            return []
        try:
            with zipfile.ZipFile(self.path) as archive:
                return archive.namelist()
        except Exception as error:
            raise self.damaged(error) from error

    def damaged(self, error: Exception) -> FxvizError:
        """Make the error for an archive whose reading failed with `error`."""
        return FxvizError(
            f"{self.name} is an archive that was cut short or damaged ({one_line(error)}). Copy it "
            "again as binary, or save it again."
        )


class Reader:
    """Says whether it takes a source, and reads it. Subclass it, and pass it to `register`.

    Example:
        ```python
        class ChainReader(Reader):
            def takes(self, source):
                return isinstance(source, Chain)

            def read(self, source, request):
                builder = GraphBuilder("chain")
                ...
                return builder.finish()
        ```
    """

    # Whether `read` uses `request.earlier` or `request.beside`. `compare` reads such sources last.
    needs_context = False

    def takes(self, source: Any) -> bool:
        """Say whether this reader reads a source. It is asked about every source, so be quick.

        Args:
            source: A `File`, or any object that the user passed.
        """
        raise NotImplementedError

    def read(self, source: Any, request: Request) -> Graph | Sequence[Graph] | Contents | None:
        """Read a source that `takes` accepted, and leave it as it was.

        Args:
            source: What `takes` was given.
            request: What the user passed beside it, such as `request.args`, the example inputs.

        Returns:
            One graph or several. None leaves the source to the next reader.

        Raises:
            FxvizError: For a source that cannot be read. Name the thing, the cause and the way out.
        """
        raise NotImplementedError


def is_text(source: object) -> bool:
    """Whether a source is a file's contents. Any other string is a path."""
    return isinstance(source, str) and "\n" in source


@contextlib.contextmanager
def opened(source: str | os.PathLike[str]) -> Iterator[File]:
    """Open a path, a pipe or pasted text as a File. Turn any OSError into an FxvizError."""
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
    """Copy a pipe to a file, because readers look at their source more than once."""
    # A plain `open` would wait for ever on a named pipe that nobody writes to.
    # Windows has no such flag, and its pipes exist only while they have a writer.
    at_once = getattr(os, "O_NONBLOCK", 0)
    with (
        open(pipe, "rb", opener=lambda path, flags: os.open(path, flags | at_once)) as source,
        copy.open("wb") as file,
    ):
        if at_once:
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
    """Raise FxvizError if a file's first bytes show that it holds no graph that fxviz reads."""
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
    """Raise the FxvizError that says what a file is, when no reader takes it."""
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
