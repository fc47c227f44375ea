"""Writes the user's files: each one whole or not at all, and never over an input.

Every file that fxviz leaves behind is made by `write`. Other code writes only to temporary folders.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from .model.errors import FxvizError

# No reader takes these out of a folder, so a page can be kept beside the logs that it shows.
_NOT_READ_IN_FOLDERS = (".html", ".htm", ".svg", ".dot", ".fxviz")

AnyPath = str | os.PathLike[str]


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
