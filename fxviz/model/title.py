"""Titles a Document with its model's class or file, such as "ResNet · 11.7 M parameters"."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence

from .graph import Graph
from .privacy import public


def title_of(graphs: Sequence[Graph]) -> str:
    """Make the title. It is empty if neither the class, the file nor any parameter is known."""
    first = graphs[0]
    files = [os.path.basename(path) for path in first.read_from]
    # A log holds many compiles, which are read only when they are used.
    is_one_model = first.loaded and all(len(graph.path) < 2 for graph in graphs)
    name = public(_model_class(first)) if is_one_model else ""
    name = name or next(iter(files), "")
    count = _parameters(first) if is_one_model else 0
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


def _parameters(graph: Graph) -> int:
    """Count the parameters that are read, a tied one once. It is 0 if some are unknown."""
    shapes = {}
    for node in graph.walk():
        # A quantised weight is a buffer, and a called module does not say which of its are.
        if node.look.weights or node.look.form == "dequantize":
            return 0
        if node.role == "parameter" and node.users and not node.outer:
            shapes[node.module, node.look.label] = node.outputs[0].shape if node.outputs else None
    known = [[size for size in shape or () if isinstance(size, int)] for shape in shapes.values()]
    return sum(map(math.prod, known)) if list(map(tuple, known)) == list(shapes.values()) else 0
