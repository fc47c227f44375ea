"""Which ops of a quantised graph compute in integers, and which were left in float.

A quantised graph is written in float ops, between dequantise and quantise nodes that a backend
fuses with them. The dtypes of an op's outputs therefore say nothing about what it computes in.
"""

from __future__ import annotations

from ..schema.annotations import Annotations
from ..schema.graph import Graph, Node
from ..schema.overlay import Overlay
from ..schema.parts import Table
from .delegation import is_operator

# The key of `Node.meta` that says what a quantiser decided about a node.
ANNOTATED = "quantization_annotation"
_WHY = {
    True: "It annotated this op.",
    False: "It did not annotate this op.",
    None: "Unknown, since this graph does not keep its annotations.",
}


def is_narrow(dtype: str | None) -> bool:
    """Whether a dtype is one that quantised values are stored in."""
    return bool(
        dtype and dtype.lstrip("qu").startswith(("int8", "int4", "int2", "float8", "float4"))
    )


def precision_of(graph: Graph) -> Annotations | None:
    """The overlays `quantization` and `compute_dtype`, or None if the graph is not quantised."""
    nodes = graph.by_id
    if not any(_unpacks(node) for node in nodes.values()):
        return None
    dtypes: dict[str, str] = {}
    annotated = _annotations(graph)
    for id, node in nodes.items():
        if node.look.form == "op" and (dtype := _integers(node, dtypes, annotated.get(id))):
            dtypes[id] = dtype
    kinds = Overlay("quantization", {}, combine="count")
    found = Annotations(
        "precision", [kinds, Overlay("compute_dtype", dict(dtypes), combine="count")]
    )
    for id, node in nodes.items():
        dtype = node.outputs[0].dtype or "" if node.outputs else ""
        is_work = is_operator(node) and node.look.form == "op" and not node.subgraphs
        if id in dtypes:
            kinds.values[id] = "quantized"
        elif is_work and ("float" in dtype or not node.outputs):
            kinds.values[id] = "float"
            rows = (("computes in", dtype or "float"), ("quantiser", _WHY[annotated.get(id)]))
            found.blocks.append((id, Table("Left in float", rows)))
    return found


def _unpacks(node: Node) -> bool:
    """Whether a node turns quantised numbers into floats, as a weight-only layer's cast does."""
    if node.look.form == "dequantize":
        return True
    return node.look.family == "matrix product" and any(map(_narrow_source, _sources(node)))


def _narrow_source(node: Node | None) -> str | None:
    """The dtype of the quantised tensor that a value is a cast or a view of."""
    for _ in range(4):
        if node is None:
            break
        if node.outputs and is_narrow(node.outputs[0].dtype):
            return node.outputs[0].dtype
        node = next(iter(_sources(node)), None) if node.look.family == "layout" else None
    return None


def _sources(node: Node) -> list[Node]:
    """What a node reads, looking out through the borders of partitions."""
    nodes = node.graph.root.by_id
    found = (nodes[id] for id in node.inputs if id in nodes)
    return [nodes[each.outer.node] if each.outer else each for each in found]


def _annotations(graph: Graph) -> dict[str, bool]:
    """From the graph's own metadata or, where a retrace dropped that, from the stage before."""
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


def _integers(node: Node, known: dict[str, str], annotated: bool | None) -> str | None:
    """The dtype that an op computes in, if it is quantised."""
    sources = _sources(node)
    if node.look.family == "matrix product" and (
        narrow := [*filter(None, map(_narrow_source, sources))]
    ):
        return narrow[-1]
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
    return (
        str(given).removeprefix("torch.")
        if given
        else _narrow_source(next(iter(_sources(dequantize)), None)) or "int8"
    )
