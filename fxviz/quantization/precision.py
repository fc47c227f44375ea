"""Finds which ops of a quantised graph compute in integers, and which were left in float.

A quantised graph is written in float ops, between dequantise and quantise nodes that a backend
fuses with them. The dtypes of an op's outputs therefore say nothing about what it computes in.
Once decomposed, a weight's dequantise node is only casts and arithmetic, so a quantised weight is
followed through whatever is computed from weights alone, up to the layer that reads it.
"""

from __future__ import annotations

import re
from functools import lru_cache
from math import prod
from typing import NamedTuple

from ..model.annotations import Annotations
from ..model.graph import Graph, Node
from ..model.parts import Overlay, Table, Value
from ..model.privacy import public
from ..ops.backends import is_operator
from ..ops.formulas import static_shape

# The key of `Node.meta` that says what a quantiser decided about a node.
ANNOTATED = "quantization_annotation"
_NARROW = re.compile(r"(int[1-8]|float[48])(?!\d)")
_FOUR_BITS = re.compile("int4|4bit")
_LAYERS = ("matrix product", "convolution", "embedding", "recurrent")
_WHY = {
    True: "It annotated this op.",
    False: "It did not annotate this op.",
    None: "Unknown, since this graph does not keep its annotations.",
}


class _WeightSize(NamedTuple):
    elements: int
    # What it is or was quantised to, if anything.
    dtype: str | None


def is_narrow(dtype: str | None) -> bool:
    """Whether a dtype is one that quantised values are stored in."""
    return bool(dtype and _NARROW.search(dtype))


def precision_of(graph: Graph) -> Annotations | None:
    """Make the overlays `quantization` and `compute_dtype`, or None for a float graph."""
    nodes = graph.by_id
    unpacks = any(node.look.form == "dequantize" for node in nodes.values())
    labels = {node.look.label for node in nodes.values()}
    distinct = {(*node.outputs[:1], node.look.weights): node for node in nodes.values()}.values()
    has_integers = any(map(_integer_dtype, distinct)) or any(map(_FOUR_BITS.search, labels))
    if not (unpacks or has_integers):
        return None
    weights = _weights(graph)
    dtypes: dict[str, str] = {}
    annotated = _annotations(graph)
    for id, node in nodes.items():
        if node.look.form == "op" and id not in weights:
            dtype = _dtype_read_by_layer(node, weights) or _fused_dtype(
                node, dtypes, annotated.get(id)
            )
            dtypes.update({id: dtype} if dtype else {})
    if not (unpacks or dtypes):
        return None
    kinds = Overlay("quantization", {}, combine="count")
    found = Annotations(
        "precision", [kinds, Overlay("compute_dtype", dict(dtypes), combine="count")]
    )
    for id, node in nodes.items():
        dtype = node.outputs[0].dtype or "" if node.outputs else ""
        is_work = is_operator(node) and node.look.form == "op" and not node.subgraphs
        prepares = id in weights or node.look.label.startswith("choose_qparams")
        if id in dtypes:
            kinds.values[id] = "quantized"
        elif is_work and not prepares and ("float" in dtype or not node.outputs):
            kinds.values[id] = "float"
            rows = (("computes in", dtype or "float"), ("quantiser", _WHY[annotated.get(id)]))
            found.blocks.append((id, public(Table("Left in float", rows))))
    found.overlays = public(found.overlays)
    return found


@lru_cache(maxsize=4096)
def _quantised_dtype(value: Value) -> str | None:
    """Find the dtype that a tensor's quantised numbers are stored in, if it has any."""
    stored = value.stored_dtype
    if stored and stored != value.dtype and (is_narrow(stored) or "float" not in stored):
        return stored
    return value.dtype if is_narrow(value.dtype) else None


def _integer_dtype(node: Node) -> str | None:
    """Find the quantised dtype of a node's first output, or of the weights of its module."""
    values = (*node.outputs[:1], *(value for _, value in node.look.weights))
    return next(filter(None, map(_quantised_dtype, values)), None)


def _weights(graph: Graph) -> dict[str, _WeightSize]:
    """Map each node that is made from weights and constants alone to its largest weight."""
    found: dict[str, _WeightSize] = {}
    # Some graphs take their weights as plain inputs. A uint8 input is more likely an image.
    has_roles = any(node.look.form == "weight" for node in graph.by_id.values())
    for id, node in graph.by_id.items():
        form, dtype = node.look.form, _integer_dtype(node)
        if node.outer:
            found.update({id: found[node.outer.node]} if node.outer.node in found else {})
        elif form == "weight" or (
            form == "input" and not has_roles and dtype not in (None, "uint8")
        ):
            found[id] = _WeightSize(_elements(node) or 1, dtype)
        elif is_operator(node) or form == "pick":
            made_from = [found.get(each.id) for each in _sources(node)]
            if None in made_from or node.subgraphs or node.look.family in _LAYERS:
                continue
            # A scale is smaller than what it scales, but a float weight is as large as its mask.
            size, earlier = max(
                filter(None, made_from), key=lambda w: (w.elements, not w.dtype), default=(0, None)
            )
            own = _stored_as(node) if form == "dequantize" else dtype
            found[id] = _WeightSize(size, (own or earlier) if size else None)
    return found


def _elements(node: Node) -> int:
    shape = static_shape(node.outputs[0]) if node.outputs else None
    return prod(shape) if shape is not None else 0


def _dtype_read_by_layer(node: Node, weights: dict[str, _WeightSize]) -> str | None:
    """Find the dtype of the quantised weights or activations that a layer reads, if it does."""
    sources, family = _sources(node), node.look.family
    if family not in _LAYERS:
        # XNNPACK's and torch's quantised tensors need no dequantise node. Their dtypes say it.
        own = node.outputs[0].dtype or "" if node.outputs and sources else ""
        if own.startswith("q") and is_narrow(own):
            return own
        return _integer_dtype(sources[0]) if family == "attention" and sources else None
    if _FOUR_BITS.search(node.look.label):
        return "int4"
    # The largest weight decides, since a bias or a zero point may have another dtype.
    stored = sorted((each for each in sources if each.id in weights), key=_elements, reverse=True)
    found = (
        *(_quantised_dtype(value) for _, value in node.look.weights),
        *(weights[each.id].dtype for each in stored),
        *map(_integer_dtype, sources),
    )
    return next(filter(None, found), None)


def _sources(node: Node) -> list[Node]:
    """List the nodes that a node reads, also across the border of its partition."""
    nodes = node.graph.root.by_id
    found = (nodes[id] for id in node.inputs if id in nodes)
    return [nodes[each.outer.node] if each.outer else each for each in found]


def _annotations(graph: Graph) -> dict[str, bool]:
    """Say which nodes the quantiser annotated. If a retrace dropped that, ask the stage before."""
    if any(ANNOTATED in node.meta for node in graph.by_id.values()):
        return {id: "_annotated=True" in n.meta.get(ANNOTATED, "") for id, n in graph.by_id.items()}
    change = graph.incoming
    earlier = _annotations(change.before) if change and change.linked else {}
    links = change.links if change and earlier else ()
    return {
        id: any(earlier.get(old) for old in link.before)
        for link in links
        if link.before
        for id in link.after
    }


def _fused_dtype(node: Node, known: dict[str, str], annotated: bool | None) -> str | None:
    """Find the dtype of an op that a backend would fuse with the dequantise nodes before it."""
    sources = _sources(node)
    unpacked = [each for each in sources if each.look.form == "dequantize"]
    if annotated is False:
        return None
    users = [node.graph.by_id[id] for id in node.users if id in node.graph.by_id]
    is_packed = bool(users) and all(user.look.form == "quantize" for user in users)
    if not unpacked:  # An activation is fused with the op before it.
        fused = len(sources) == 1 and is_packed and (annotated or node.look.family == "activation")
        return known.get(sources[0].id) if fused else None
    has_weight = any(_sources(each)[0].look.form == "weight" for each in unpacked if each.inputs)
    whole = all(each.look.form in ("dequantize", "weight") for each in sources)
    feeds_activation = len(users) == 1 and users[0].look.family == "activation"
    if annotated or has_weight or (whole and (is_packed or feeds_activation)):
        return _stored_as(unpacked[0])
    return None


def _stored_as(dequantize: Node) -> str:
    given = dequantize.args.get("dtype", dequantize.args.get("input_dtype"))
    stored = next(filter(None, map(_integer_dtype, _sources(dequantize)[:1])), "int8")
    return str(given).removeprefix("torch.") if given else stored
