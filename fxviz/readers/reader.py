"""The door through which every source comes in: a `Reader`, and the `File` that it may be given."""

from __future__ import annotations

import zipfile
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from ..model.contents import Contents
from ..model.errors import FxvizError, check_limit, one_line
from ..model.graph import Graph
from ..model.request import Request
from ..model.text import decode_text

_HEAD = 512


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
        """Decode the file, whether it is UTF-8 or UTF-16, with or without a byte order mark.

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
            return decode_text(file.read(most))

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
        """The error to raise for an archive whose reading failed with `error`."""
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
