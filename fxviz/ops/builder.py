"""Extends the model's Assembler with what the table knows about each operator."""

from __future__ import annotations

import re

from msgspec.structs import replace

from ..model.assembler import Assembler
from ..model.graph import Graph, Node
from ..model.parts import CONVERSIONS
from .formulas import size_in_bytes
from .labels import call_look, quantization_caption

# The name that torch gives a weight once it has folded the quantise op into it.
FROZEN = re.compile(r"_frozen_param\d+")
_INNER = "access_subclass_inner_tensor"


class GraphBuilder(Assembler):
    """What fxviz's own readers build graphs with. It gives each operator its look."""

    def set_look(self, node: Node, label: str | None = None) -> None:
        """Give a call the form, caption and kind of its operator, and say whether it is a view."""
        node.look = call_look(node.op, node.target, label, node.args)

    def close(self) -> Graph:
        """Finish the graph, and add what only the whole of it shows about quantised values."""
        graph = super().close()
        nodes = [] if graph.caller else list(graph.walk())
        if any(node.look.form in CONVERSIONS for node in nodes):
            _mark_dynamic_scales(nodes)
            _name_quantized_weights({node.id: node for node in nodes})
        if inner := [node for node in nodes if node.look.label == _INNER]:
            _measure_subclasses(inner, {node.id: node for node in nodes})
        return graph


def _mark_dynamic_scales(nodes: list[Node]) -> None:
    """Caption the quantise nodes whose scale is computed from an input as dynamic."""
    # The inputs with their views, and what is computed from either.
    given: set[str] = set()
    computed: set[str] = set()
    for node in nodes:
        sources = [node.outer.node] if node.outer else node.inputs
        is_passed_on = node.outer or node.look.family == "layout"
        if not computed.isdisjoint(sources):
            computed.add(node.id)
        elif not given.isdisjoint(sources):
            (given if is_passed_on else computed).add(node.id)
        elif node.role == "input" and not node.outer:
            given.add(node.id)
        if node.look.form in CONVERSIONS and node.op == "call_function":
            is_dynamic = any(ref.node in computed for _, ref in node.refs[1:2])
            caption = quantization_caption(node.look.label, node.args, is_dynamic)
            node.look = replace(node.look, caption=caption)


def _name_quantized_weights(nodes: dict[str, Node]) -> None:
    """Give each weight that quantisation renamed the module of the op that reads it."""
    # By each node's id, the renamed weight that it hands on.
    carried: dict[str, Node] = {}
    for node in nodes.values():
        if node.look.form == "weight" and FROZEN.fullmatch(node.look.label):
            carried[node.id] = node
        elif node.outer or node.look.form == "dequantize" or node.look.family == "layout":
            source = node.outer.node if node.outer else next(iter(node.inputs), "")
            carried |= {node.id: carried[source]} if source in carried else {}
        elif node.module and not node.subgraphs:
            for name, ref in node.refs:
                if (weight := carried.get(ref.node)) and FROZEN.fullmatch(weight.look.label):
                    weight.scope = node.scope
                    # `addmm` has other names for the weight and the bias of a linear layer.
                    if (node.module_class or "").endswith("Linear"):
                        name = {"mat2": "weight", "self": "bias"}.get(name, name)
                    if name in ("weight", "bias"):
                        weight.look = replace(weight.look, label=name)


def _measure_subclasses(inner: list[Node], nodes: dict[str, Node]) -> None:
    """Add up the parts of a tensor subclass that are read, if the source gives no size."""
    parts: dict[str, dict[str, Node]] = {}
    for node in inner:
        if node.inputs and node.outputs:
            attribute = str(list(node.args.values())[-1])
            parts.setdefault(node.inputs[0], {})[attribute] = node
    for id, read in reversed(parts.items()):  # A part may be a subclass too.
        values = [node.outputs[0] for node in read.values()]
        sizes = [size for value in values if (size := size_in_bytes(value)) is not None]
        if id not in nodes or len(nodes[id].outputs) != 1 or len(sizes) < len(values):
            continue
        (whole,), largest = nodes[id].outputs, values[sizes.index(max(sizes))]
        if whole.stored_dtype in (None, "packed"):
            size, dtype = whole.stored_bytes or sum(sizes), largest.stored_dtype or largest.dtype
            nodes[id].outputs = [replace(whole, stored_bytes=size, stored_dtype=dtype)]
