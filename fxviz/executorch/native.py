"""Reads a `.ptn` package: a zip of a program for ExecuTorch's native runtime, and its weights.

The program is a FlatBuffer of FX graphs, in which values go by name. The weights are safetensors,
of which only the index is read.
"""

from __future__ import annotations

import json
import zipfile
from typing import Any

from ..cost.size import keep_size
from ..model.contents import Contents, unique_name
from ..model.file_size import FileSize, Part, with_rest
from ..model.graph import Graph, Node
from ..model.parts import Ref, Role, Text, Value
from ..model.privacy import public
from ..ops.builder import GraphBuilder
from ..readers.pt2.archive import method_order
from ..readers.reader import File
from .containers import stored_member
from .flatbuffer import Blob
from .pte.file import newer_warning, reading
from .pte.slots import SCALAR_TYPES
from .schemas import NATIVE_PROGRAM

_GRAPHS, _WEIGHTS = "program.ptg", "program.safetensors"
_OPS = ("call_function", "placeholder", "output")
_ROLES: tuple[Role, ...] = ("input", "parameter", "buffer", "constant")
_RESULTS = {2: "int", 3: "bool", 4: "float"}


def read_ptn(file: File) -> Contents:
    graphs: list[Graph] = []
    unknown: set[str] = set()
    with reading(file.name, "a native ExecuTorch package"), zipfile.ZipFile(file.path) as archive:
        flatbuffer = stored_member(file, archive.getinfo(_GRAPHS))
        methods = NATIVE_PROGRAM.decode(flatbuffer, unknown).methods
        for method in sorted(methods, key=lambda each: method_order(each.name)):
            graph = Graph(unique_name(method.name, (g.name for g in graphs)), "ptn", (method.name,))
            weights = {each.name: (_ROLES[each.kind], each.data_key) for each in method.constants}
            weights |= {each.name: ("buffer", each.fqn) for each in method.mutable_buffers}
            metas = {each.name: each.meta for each in method.constants}
            _fill(GraphBuilder(graph, f"{file.name} has a method of"), method.graph, weights, metas)
            graphs.append(graph)
        name = file.path.name
        parts = [Part("instructions", public("graphs"), None, len(flatbuffer), name)]
        if _WEIGHTS in file.members:
            parts += _weight_parts(stored_member(file, archive.getinfo(_WEIGHTS)), name)
        total = file.path.stat().st_size
        keep_size(graphs[0], FileSize(with_rest(parts, total, "other", "indexes", name)))
    return Contents(graphs, warnings=newer_warning(file.name, unknown))


def _weight_parts(safetensors: Blob, file: str) -> list[Part]:
    index = json.loads(safetensors.read(8, int.from_bytes(safetensors.read(0, 8), "little")))
    spans = {key: each["data_offsets"] for key, each in index.items() if key != "__metadata__"}
    return [
        Part("weight", public(key), key.rpartition(".")[0], end - start, file)
        for key, (start, end) in spans.items()
    ]


def _fill(
    builder: GraphBuilder, saved: Any, weights: dict[str, tuple[Role, str]], metas: dict[str, Any]
) -> None:
    metas = metas | {each.name: each.meta for each in saved.tensor_values}
    made: dict[str, Ref] = {}

    def argument(node: Node, value: Any) -> Any:
        if hasattr(value, "graph"):
            _fill(builder.nest(node, value.name), value.graph, {}, {})
            return Text(value.name)
        if hasattr(value, "dtype"):
            return Text(f"torch.{_dtype(value)}")
        if getattr(value, "ref", ""):
            return made[value.ref]
        if refs := getattr(value, "refs", None):
            literals = getattr(value, "values", [None] * len(refs))
            return [made[ref] if ref else each for ref, each in zip(refs, literals, strict=True)]
        return getattr(value, "values", getattr(value, "value", None))

    def result(name: str, kind: int) -> Value:
        if name not in metas:
            return Value(_RESULTS.get(kind, "unknown"))
        return Value("tensor", _dtype(metas[name]), tuple(map(size, metas[name].sizes)))

    def size(dim: Any) -> int | str:
        """Give a dynamic size a symbol for its range. Equal ranges may be different sizes."""
        if dim.min == dim.max:
            return int(dim.min)
        symbol: str = f"from_{dim.min}" + f"_to_{dim.max}" * (dim.max >= 0)
        builder.graph.root.ranges[symbol] = (dim.min, dim.max if dim.max >= 0 else None)
        return symbol

    builder.expect(len(saved.nodes))
    for each in saved.nodes:
        target = each.target.removeprefix("torch.ops.") or each.name
        node = builder.add(each.name, _OPS[each.op_kind], target)
        values = [(arg.name, argument(node, arg.arg.value)) for arg in each.inputs]
        args = {name or f"arg{index}": value for index, (name, value) in enumerate(values)}
        builder.set_arguments(node, {"result": (*args.values(),)} if node.op == "output" else args)
        results = [(name, out.kind) for out in each.outputs for name in out.names or [out.name]]
        if node.op == "placeholder":
            results = [(each.name, 0)]
            builder.set_role(node, *weights.get(each.name, ("input", "")))
        elif node.op == "call_function":
            builder.set_look(node)
        node.outputs = [result(*pair) for pair in results]
        made |= {name: Ref(node.id, index) for index, (name, _) in enumerate(results)}
    builder.close()


def _dtype(saved: Any) -> str:
    return SCALAR_TYPES.get(saved.dtype, (f"dtype {saved.dtype}", 1))[0]
