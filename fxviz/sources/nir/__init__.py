"""NIR graphs, live or in files.

Both become the same tree of dicts, laid out as `nir.write` lays out a file, and only that tree
is described. Neither `nir` nor torch is imported, so a graph that `nir.read` refuses still opens.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ...schema.contents import Contents
from ...schema.errors import FxvizError
from .hdf5 import open_tree

__all__ = ["read_nir", "read_nir_file"]


def read_nir(source: Any, dt: float | None) -> Contents:
    """A live `NIRGraph`, or a single node. `dt` is the time step in seconds."""
    from .build import build
    from .live import node_tree

    return build(node_tree(source), dt)


def read_nir_file(path: Path, name: str, dt: float | None) -> Contents:
    """A file from `nir.write`. Errors call it `name`."""
    with open_tree(path, name, "graph") as tree:
        # It needs numpy, which may be missing until h5py is known to be there.
        from .build import build

        try:
            return build(tree, dt)
        except FxvizError as error:
            raise FxvizError(f"{name} cannot be read. {error}") from error
