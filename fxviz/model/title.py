"""Titles a Document with its model's class or file, such as "ResNet · 11.7 M parameters"."""

from __future__ import annotations

import os
from collections.abc import Sequence

from .graph import Graph
from .privacy import public


def title_of(graphs: Sequence[Graph], parameters: int) -> str:
    """Make the title. It is empty if neither the class, the file nor any parameter is known."""
    first = graphs[0]
    files = [os.path.basename(path) for path in first.read_from]
    # A log holds many compiles, which are read only when they are used.
    is_one_model = first.loaded and all(len(graph.path) < 2 for graph in graphs)
    name = public(_model_class(first)) if is_one_model else ""
    name = name or next(iter(files), "")
    count = parameters if is_one_model else 0
    if not count:
        return name
    power = min((len(str(int(float(f"{count:.3g}")))) - 1) // 3, 4)
    amount = f"{count / 1000**power:.3g} {' kMBT'[power]}".strip()
    size = public(f"{amount} parameter{'s' * (count > 1)}")
    return name + public(" · ") + size if name else size


def _model_class(graph: Graph) -> str:
    for scope in (node.scope for node in graph.nodes):
        while scope and scope.parent:
            scope = scope.parent
        if scope and not scope.path and scope.type and "GraphModule" not in scope.type:
            return scope.type.rpartition(".")[2]
    return ""
