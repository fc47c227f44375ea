"""Joins the builder, which knows no operator, to the table of operators."""

from __future__ import annotations

from ..schema import builder
from ..schema.graph import Node
from .looks import call_look


class GraphBuilder(builder.GraphBuilder):
    __doc__ = builder.GraphBuilder.__doc__

    def set_look(self, node: Node, label: str | None = None) -> None:
        """Give a call the form, caption and kind of its operator, and say whether it is a view."""
        node.look = call_look(node.op, node.target, label, node.args)
