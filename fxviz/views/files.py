"""Saves a Document in the format that a path's suffix names."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path

from ..schema.codec.encode import encode
from ..schema.contents import Contents
from ..schema.errors import FxvizError
from .dot import to_dot
from .html import to_html
from .options import ViewOptions
from .redaction import without_source
from .svg import to_svg

_WRITERS: dict[str, Callable[[Contents, ViewOptions], bytes]] = {
    ".html": to_html,
    ".htm": to_html,
    ".svg": to_svg,
    ".dot": to_dot,
    ".fxviz": lambda contents, _: encode(contents).to_bytes(),
}


def save(
    contents: Contents, path: str | os.PathLike[str], options: ViewOptions, source: bool = True
) -> None:
    target = _target(path)
    data = _WRITERS[target.suffix.lower()](
        contents if source else without_source(contents), options
    )
    with _writing(path):
        _replace(target.resolve(), data)


def writable(path: str | os.PathLike[str]) -> Path:
    """Refuse now what `save` would refuse later. The result outlasts a change of directory."""
    target = _target(path).absolute()
    with _writing(path):
        if target.is_dir():
            raise FxvizError(f"{path} is a folder. Name a file.")
        tempfile.TemporaryFile(dir=target.resolve().parent).close()
    return target


def _target(path: str | os.PathLike[str]) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise FxvizError(f"save() needs a path, such as 'graph.html', not a {type(path).__name__}.")
    target = Path(os.path.expanduser(path))
    if target.suffix.lower() not in _WRITERS:
        raise FxvizError(
            f"{path} does not end in a suffix that fxviz writes. Use {', '.join(_WRITERS)}."
        )
    return target


@contextlib.contextmanager
def _writing(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        folder = Path(os.path.expanduser(path)).parent
        raise FxvizError(f"The folder {folder} does not exist. Create it first.") from None
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise FxvizError(f"{path} could not be written: {cause}. Try another place.") from error


def _replace(target: Path, data: bytes) -> None:
    """Write beside the target and rename, so that nobody ever sees half a file."""
    draft = target.with_name(f".fxviz-{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        os.replace(draft, target)
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()
