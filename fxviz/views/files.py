"""Saves a Document in the format that a path's suffix names."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from pathlib import Path

from ..format.decode import decode
from ..format.encode import encode
from ..model.contents import Contents
from ..model.errors import FxvizError
from ..readers.files import AnyPath, check_writable, real_path, write
from .dot import to_dot
from .html import to_html
from .options import ViewOptions
from .svg import to_svg

_WRITERS: dict[str, Callable[[Contents, ViewOptions, bool], bytes]] = {
    ".html": to_html,
    ".htm": to_html,
    ".svg": to_svg,
    ".dot": to_dot,
    ".fxviz": lambda contents, _, source: encode(contents, source=source).to_bytes(),
}


def save(
    contents: Contents,
    path: AnyPath,
    options: ViewOptions,
    source: bool = True,
    inputs: Iterable[AnyPath] = (),
) -> None:
    """Write a file, which is none of `inputs` and none that the graphs were read from."""
    target = _target(path)
    data = _WRITERS[target.suffix.lower()](contents, options, source)
    read = {each for graph in contents.graphs for each in graph.read_from}
    if source and _keeps_all_of(target, contents):
        read.discard(real_path(target))
    write({path: data}, [*inputs, *read])


def _keeps_all_of(target: Path, contents: Contents) -> bool:
    """Whether `target` is the `.fxviz` file that all the graphs are from, and would lose none."""
    is_archive = target.suffix.lower() == ".fxviz" and target.exists()
    if not is_archive or any(real_path(target) not in g.read_from for g in contents.graphs):
        return False
    try:
        old = decode(target.read_bytes(), target.name)
    except (OSError, FxvizError):
        return False
    names = [[graph.name for graph in each.graphs] for each in (old, contents)]
    return names[0] == names[1] and old.outline == contents.outline


def writable(path: AnyPath, inputs: Iterable[AnyPath] = ()) -> Path:
    """Refuse now what `save` would refuse later. The result outlasts a change of directory."""
    target = _target(path).absolute()
    check_writable(path, inputs)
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
