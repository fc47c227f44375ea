"""Reads annotations such as `f32[s77, 16]cpu` as Values, and infers those of multi-output ops."""

from __future__ import annotations

import re
from functools import lru_cache

from ...model.arguments import map_refs
from ...model.assembler import Assembler
from ...model.graph import Node
from ...model.parts import Ref, Value
from ...ops.table import RESULT_COUNTS

# An output that no `getitem` selects, or that has no annotation.
UNKNOWN = Value("unknown", text="?")

# A tensor subclass wraps the annotation in its name: `DTensor(f32[4], S(0))`.
_TENSOR = re.compile(
    r"(?:(\w+)\()?(b[fc]|[fiucb])(\d\w*)\[([^\]]*)\](?:\[([^\]]*)\])?([a-z]\w*(?::\d+)?)?"
)
# Matches the tensor subclasses that hold quantised numbers but print with a float dtype.
_PACKED = re.compile(r"[iI]nt[x1-8]|Float8|^MX|NF4|FP4|Quantized")
_DTYPES = {
    "bf": "bfloat",
    "bc": "bcomplex",
    "f": "float",
    "i": "int",
    "u": "uint",
    "c": "complex",
    "b": "bits",
}
_BOOLEAN = re.compile(r"[<>]|^\(*~?\(*(Eq|Ne|And|Or|Not|True|False)\b")
_REAL = re.compile(r"\bzu?f\d|\d\.\d|Float|TrueDiv|OpaqueUnaryFn|RoundDecimal")
_CALL = re.compile(r"(\w*)\(([^()]*)\)")
_RANGE = re.compile(r"(\w{1,40}): (?:VR\[|ValueRanges\(lower=)([^,]{1,40}), (?:upper=)?([^,\])]*)")
_INTEGER = re.compile(r"-?[0-9]{1,30}")


@lru_cache(maxsize=4096)
def read_value(annotation: str) -> Value | None:
    """Parse an annotation. Return None for a Python type, which gives no shape or dtype."""
    if annotation.startswith("Sym(") and annotation.endswith(")"):
        text = annotation[4:-1]
        return Value(_kind(text), text=text)
    match = _TENSOR.match(annotation)
    if match is None:
        return None
    subclass, letters, bits, shape, stride, device = match.groups()
    steps = None if stride is None else _sizes(stride)
    stored = "packed" if _PACKED.search(subclass or "") else None
    return Value("tensor", _dtype(letters, bits), _sizes(shape), steps, device, stored_dtype=stored)


def read_ranges(lines: list[str]) -> dict[str, tuple[int | None, int | None]]:
    """Parse the `Range constraints:` line under an ExportedProgram."""
    line = next((line for line in lines if line.startswith("Range constraints:")), "")
    return {
        name: (_integer(lower), _integer(upper))
        for name, lower, upper in _RANGE.findall(line)
        # `s0 + 1: VR[...]` bounds an expression, not a symbol.
        if f"{{{name}:" in line or f", {name}:" in line
    }


def _integer(text: str) -> int | None:
    return int(text) if _INTEGER.fullmatch(text) else None


def _dtype(letters: str, bits: str) -> str:
    if letters + bits == "b8":
        return "bool"
    return _DTYPES[letters] + re.sub(r"(?<=\d)(?=e\d)|(?<=n)(?=x\d)", "_", bits)


def _sizes(text: str) -> tuple[int | str, ...]:
    sizes: list[str] = []
    depth = 0
    for part in text.split(",") if text.strip() else ():
        if depth > 0:  # The comma was inside `Max(1, s0)`.
            sizes[-1] += f",{part}"
        else:
            sizes.append(part.strip())
        depth += part.count("(") - part.count(")")
    return tuple(int(size) if _INTEGER.fullmatch(size) else size for size in sizes)


def _kind(expression: str) -> str:
    """Infer from its form whether a symbolic expression is an int, a float or a bool."""
    if _BOOLEAN.search(expression) and not expression.startswith("Piecewise"):
        return "bool"
    count = 1
    while count and "ToInt(" in expression and len(expression) < 2000:
        expression, count = _CALL.subn(
            lambda call: "1" if call[1].endswith("ToInt") else f"{call[1]} {call[2]} ", expression
        )
    return "float" if _REAL.search(expression) else "int"


_MAX_OUTPUTS = 100_000
# These ops, and those that split, return a list that may have only one item.
_LISTS = {
    *("atleast_1d", "atleast_2d", "atleast_3d", "broadcast_tensors", "chunk", "unsafe_chunk"),
    *("dequantize", "quantize_per_tensor", "gradient", "meshgrid", "nonzero_numpy", "where"),
    *("unbind", "unbind_copy", "unflatten_dense_tensors", "_to_cpu", "_histogramdd_bin_edges"),
}


def resolve_picks(builder: Assembler, operators: set[str]) -> None:
    """Find the `getitem` nodes that select one of an op's outputs, and infer those outputs.

    `operators` holds the ids of the calls to `torch.ops`, for which a `getitem` can mean nothing
    else.
    """
    nodes = builder.graph.nodes
    getitems = [node for node in nodes if node.target == "operator.getitem"]
    by_id = {node.id: node for node in nodes} if getitems else {}
    items: dict[str, list[tuple[int, Node]]] = {}
    for node in getitems:
        source, index = node.args.get("self"), node.args.get("index")
        whole = isinstance(source, Ref) and not by_id[source.node].outputs
        if whole and type(index) is int and 0 <= index < _MAX_OUTPUTS:
            items.setdefault(node.refs[0][1].node, []).append((index, node))
    several = set()
    for id, found in items.items():
        source = by_id[id]
        # If the item has an annotation and the source has none, the source is a tuple or list.
        tensors = any(value.kind == "tensor" for _, node in found for value in node.outputs)
        if not tensors and id not in operators and not source.subgraphs:
            continue
        # Outputs are flattened, so those after a nested container have no known index.
        nested = min((index for index, node in found if node.id in items), default=_MAX_OUTPUTS)
        picks = [(index, node) for index, node in found if index < nested]
        for index, node in picks:
            builder.set_pick(node, Ref(id, index), index)
        if known := {index: node.outputs[0] for index, node in picks if node.outputs}:
            count = max(index for index, _ in found) + 1
            count = max(
                [count, _least_outputs(source), *(len(body.results) for body in source.subgraphs)]
            )
            source.outputs = [known.get(index, UNKNOWN) for index in range(count)]
        if len(source.outputs) > 1 or (tensors and nested < _MAX_OUTPUTS):
            several.add(id)

    def all_outputs(ref: Ref) -> Ref:
        return Ref(ref.node, None) if ref.node in several else ref

    for node in nodes if several else ():
        if node.look.form != "pick" and any(ref.node in several for _, ref in node.refs):
            node.args = map_refs(node.args, all_outputs)
            node.refs = [(name, all_outputs(ref)) for name, ref in node.refs]


def _least_outputs(node: Node) -> int:
    """Return the least number of outputs that an op has, given that a `getitem` reads it."""
    label = node.look.label
    if not node.target.startswith("aten."):
        return 1
    if label in _LISTS or label.startswith("_foreach") or "split" in label:
        return 1
    return RESULT_COUNTS.get(label, 2)
