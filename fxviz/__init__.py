"""Draws PyTorch FX graphs: what is in them, what a pass replaced, and what was delegated.

import fxviz

fxviz.show(model, example_inputs=(x,))
"""

from typing import TYPE_CHECKING, Any

from . import plugins as plugins
from .api import Recorder, compare, load, record, show
from .checking import check
from .document import Document
from .explanation import explain
from .graph import Graph
from .magic import register_magic as _register_magic
from .model.change import Change, Link
from .model.errors import FxvizError
from .model.finding import Finding
from .model.graph import Node
from .model.parts import Frame, Ref, Value
from .verdict import Verdict

if TYPE_CHECKING:
    from .views.widget import Viewer

__version__ = "0.1.0"

__all__ = [
    "Change",
    "Document",
    "Finding",
    "Frame",
    "FxvizError",
    "Graph",
    "Link",
    "Node",
    "Recorder",
    "Ref",
    "Value",
    "Verdict",
    "Viewer",
    "check",
    "compare",
    "explain",
    "load",
    "record",
    "show",
]

_register_magic()


def __getattr__(name: str) -> Any:
    # ipywidgets takes longer to import than a file takes to open.
    if name == "Viewer":
        from .views.widget import Viewer

        return Viewer
    raise AttributeError(f"module 'fxviz' has no attribute {name!r}")
