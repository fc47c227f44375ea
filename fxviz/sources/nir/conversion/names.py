"""How the converters name a NIR node after a module, and a module after a NIR node."""

from __future__ import annotations

import keyword
import re
from collections.abc import Collection

from ....schema.graph import Graph


def fx_name(path: str) -> str:
    """The name that FX gives the first call of a module, which nirtorch keeps."""
    name = re.sub(r"\W+", "_", re.sub(r"(?<=[a-z])([A-Z])", r"_\1", path).lower())
    return f"_{name}" if name[0].isdigit() else name


def imported_name(name: str) -> str:
    """A module's name after `nir_to_torch`."""
    return f"nir_node_{name}" if keyword.iskeyword(name) else name.replace(".", "_")


def named_paths(paths: Collection[str], nir: Graph) -> set[str]:
    """The modules that NIR nodes are named after, by their path or by their FX node's name."""
    by_fx_name = {fx_name(path): path for path in paths if path}
    found = set()
    for name in (node.name for node in nir.nodes if node.role is None):
        # snnTorch writes a recurrent neuron as `path.lif` and `path.w_rec`.
        by_path = (path for path in (name, name.rpartition(".")[0]) if path in paths)
        # FX adds a number to a name that is taken, or that is one of Python's own.
        by_name = (by_fx_name.get(key) for key in (name, re.sub(r"_\d+$", "", name)))
        if path := next(filter(None, (*by_path, *by_name)), None):
            found.add(path)
    parents = {path.rsplit(".", up)[0] for path in found for up in range(1, path.count(".") + 1)}
    return found - parents
