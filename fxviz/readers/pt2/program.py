"""Builds a Graph from a saved ExportedProgram, and restores the nodes that saving dropped."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from ...model.assembler import leaves
from ...model.contents import unique_name
from ...model.errors import FxvizError
from ...model.facts import facts_of
from ...model.graph import Graph, Node
from ...model.parts import Look, Ref, Role
from ...ops.backends import border_table, mark_call, mark_fallbacks
from ...ops.builder import GraphBuilder
from .metadata import ContextReader
from .values import Json, Name, argument, example_sizes, value_of, variant

_OPERATOR = re.compile(r"(?:torch\.ops|executorch\.exir\.dialects\.(?:edge|backend)\.ops)\.(.*)")
# The file does not name a higher-order op's arguments. A last name with * takes the rest.
_PARAMETERS = {
    "cond": "pred true_fn false_fn operands",
    "while_loop": "cond_fn body_fn carried_inputs additional_inputs",
    "scan": "combine_fn init xs additional_inputs",
    "associative_scan": "combine_fn xs additional_inputs",
    "invoke_subgraph": "subgraph identifier *operands",
    "wrap_with_set_grad_enabled": "enable_grad wrapped_func *args",
    "wrap_with_autocast": "device_type dtype enabled cache_enabled wrapped_func *args",
    "flex_attention": "query key value score_mod block_mask scale kernel_options"
    " score_mod_other_buffers mask_mod_other_buffers",
}


def describe(saved: str) -> tuple[str, str]:
    """Convert a saved target to its usual name and its short name."""
    if found := _OPERATOR.fullmatch(saved):
        parts = found[1].split(".")
        return found[1], parts[min(1, len(parts) - 1)]
    if saved.startswith("memory."):
        saved = f"executorch.exir.{saved}"
    return re.sub(r"^_operator\.", "operator.", saved), saved.rpartition(".")[2]


def argument_name(label: str, position: int) -> str:
    names = _PARAMETERS.get(label, "").split()
    if names and names[-1][0] == "*" and position >= len(names) - 1:
        return f"{names[-1][1:]}[{position - len(names) + 1}]"
    return names[position] if position < len(names) else f"arg{position}"


class Lowered(NamedTuple):
    name: str
    backend: str
    graph: Json
    signature: Json


def lowered_module(label: str, inputs: Sequence[Json]) -> Lowered | None:
    """Parse the module that a delegate call runs, without its weights.

    Return None for other calls.
    """
    if label != "executorch_call_delegate":
        return None
    kind, text = variant(inputs[0]["arg"])
    if kind != "as_string":
        return None
    saved = json.loads(text)
    module = saved["original_module"]["graph_module"]
    return Lowered(
        str(inputs[0]["name"]), str(saved["backend_id"]), module["graph"], module["signature"]
    )


def mark_partitions(graph: Graph) -> None:
    """Mark each op as delegated or fallback, if the graph calls any delegate."""
    calls = [node for node in graph.walk() if node.backend and node.subgraphs]
    # Outer calls come first, so the innermost backend wins.
    for call, backend in [(call, call.backend) for call in calls]:
        mark_call(call, call.subgraphs[0], backend, True)
        call.blocks += (border_table(call),)
    if calls:
        mark_fallbacks(graph.walk())


_UNUSED = re.compile(r".*_unused_\d+(_\d+)?")
_WEIGHTS: dict[str, Role] = {
    "parameter": "parameter",
    "buffer": "buffer",
    "tensor_constant": "constant",
    "custom_obj": "constant",
}


def read_program(
    program: Json, name: str, path: tuple[str, ...], context: ContextReader | None = None
) -> Graph:
    graph = Graph(name, "exported_program", path)
    module = program["graph_module"]
    builder = GraphBuilder(graph, "a graph has")
    _SavedGraphReader(builder, module["graph"], context or ContextReader()).fill(
        module["signature"]
    )
    builder.close()
    mark_partitions(graph)
    facts_of(graph).sizes = example_sizes(module["graph"])
    for symbol, bounds in program.get("range_constraints", {}).items():
        if symbol.isidentifier():
            least, most = (bounds.get(end) for end in ("min_val", "max_val"))
            graph.ranges[symbol] = (_finite_bound(least), _finite_bound(most))
    return graph


def _finite_bound(bound: Any) -> int | None:
    return bound if type(bound) is int and abs(bound) < 2**63 - 2 else None


class _SavedGraphReader:
    """Reads the nodes of one graph or subgraph."""

    def __init__(self, builder: GraphBuilder, saved: Json, context: ContextReader) -> None:
        self.builder, self.saved, self.context = builder, saved, context
        self.unnamed: dict[str, int] = {}
        self.nodes: dict[str, Node] = {}
        self.refs: dict[str, Ref] = {}

    def fill(self, signature: Json) -> None:
        specs = signature.get("input_specs", [])
        for index, saved in enumerate(self.saved["inputs"]):
            self._input(index, saved, specs[index] if index < len(specs) else None)
        self.builder.expect(len(self.saved["nodes"]))
        for saved in self.saved["nodes"]:
            self._call(saved)
        self._output()
        for kind, spec in map(variant, signature.get("output_specs", [])):
            node = self.nodes.get(spec["arg"]["name"]) if kind.endswith("mutation") else None
            if node is not None and node.role is None:
                node.role = "mutation"

    def _add(self, name: str, op: str, target: str) -> Node:
        node = self.builder.add(str(name), op, str(target))
        self.nodes[node.name] = node
        return node

    def _degrade(self, node: Node, error: Exception) -> None:
        """Warn that a node was not fully read, at most once.

        A limit's error is always passed on.
        """
        if not node.notes or isinstance(error, FxvizError):
            self.builder.degrade(node, error)

    def _describe_outputs(self, node: Node, outputs: Any) -> None:
        try:
            node.outputs = [value_of(self.saved, leaf) for leaf in leaves(outputs)]
        except Exception as error:
            self._degrade(node, error)

    def _input(self, index: int, saved: Json, spec: Json | None) -> None:
        kind, details = variant(spec) if spec else ("user_input", {})
        value = argument(saved)
        name = str(value if isinstance(value, Name) else details.get("name", f"arg{index}"))
        node = self._add(name, "placeholder", name)
        path = details[f"{kind}_name"] if kind in _WEIGHTS else ""
        self.builder.set_role(node, _WEIGHTS.get(kind, "input"), path)
        self.refs[name] = Ref(node.id)
        self._describe_outputs(node, value)

    def _call(self, saved: Json) -> None:
        errors: list[Exception] = []
        bodies: list[tuple[Name, Json]] = []

        def on_graph(body: Json) -> Name:
            name = Name(body["name"])
            if name not in self.refs:
                holder = self._add(name, "get_attr", name)
                holder.look = Look("body", str(name))
                self.refs[name] = Ref(holder.id)
            bodies.append((name, body["graph"]))
            return name

        def attempt(step: Any, *arguments: Any) -> Any:
            try:
                return step(*arguments)
            except Exception as error:
                errors.append(error)
                return None

        target, label = describe(str(saved.get("target")))
        args: Json = {}
        inputs = saved.get("inputs", ())
        if lowered := attempt(lowered_module, label, inputs):
            args["lowered_module"] = on_graph({"name": lowered.name, "graph": lowered.graph})
            inputs = [{**item, "name": f"args[{i}]"} for i, item in enumerate(inputs[1:])]
        for position, item in enumerate(inputs):
            key = str(item.get("name") or argument_name(label, position))
            key = unique_name(key, args) if key in args else key
            args[key] = attempt(argument, item.get("arg"), on_graph)
        outputs = [attempt(argument, output) for output in saved.get("outputs", ())]
        name = saved.get("name") or self._missing_name(target, label, outputs)
        node = self._add(name, "call_function", target)
        resolved = {key: attempt(self._resolve, node, value) for key, value in args.items()}
        self.builder.set_arguments(node, resolved)
        self.builder.set_look(node, label)
        attempt(self.context.read, node, saved.get("metadata", {}), self.builder)
        self._describe_outputs(node, outputs or [None])
        self._restore_getitems(node, name, outputs)
        for body_name, _ in bodies:
            holder = self.nodes[body_name]
            holder.scope = holder.scope or node.scope
        if lowered:
            attempt(self._partition, node, lowered)
        else:
            attempt(self._subgraphs, node, args, bodies)
        for error in errors:
            self._degrade(node, error)

    def _missing_name(self, target: str, label: str, outputs: list[Any]) -> str:
        """Name a node in a file from an older release, which names only values."""
        single = len(outputs) == 1 and isinstance(outputs[0], Name)
        if single and not target.startswith("higher_order."):
            return str(outputs[0])
        name, count = label, self.unnamed.get(label, 0)
        while name in self.nodes or name in self.saved["tensor_values"]:
            count += 1
            name = f"{label}_{count}"
        self.unnamed[label] = count
        return name

    def _resolve(self, node: Node, value: Any) -> Any:
        if isinstance(value, Name):
            if value not in self.refs:
                self._degrade(node, LookupError(f"no earlier node makes {str(value)!r}"))
                return None
            return self.refs[value]
        if isinstance(value, dict):
            return {k: self._resolve(node, item) for k, item in value.items()}
        if isinstance(value, list):
            return [self._resolve(node, item) for item in value]
        return value

    def _restore_getitems(self, node: Node, name: str, outputs: list[Any]) -> None:
        for index, leaf in enumerate(leaves(outputs)):
            if not isinstance(leaf, Name):
                continue
            self.refs[leaf] = ref = Ref(node.id, index)
            if leaf == name or _UNUSED.fullmatch(leaf):
                continue
            pick = self._add(leaf, "call_function", "operator.getitem")
            self.builder.set_pick(pick, ref, index)
            pick.outputs = node.outputs[index : index + 1]
            pick.scope, pick.source = node.scope, node.source
            self.refs[leaf] = Ref(pick.id)

    def _subgraphs(self, node: Node, args: Json, bodies: list[tuple[Name, Json]]) -> None:
        if not bodies:
            return
        label, flat = node.look.label, leaves(args)
        after = next(i for i, leaf in enumerate(flat) if leaf is bodies[-1][0]) + 1
        passed = flat[after + (label == "invoke_subgraph") :]
        operands = [self.refs.get(leaf) if isinstance(leaf, Name) else None for leaf in passed]
        # These take scores and indexes that no outer value stands for.
        scoring = label.startswith("flex_attention")
        for index, (name, saved) in enumerate(bodies):
            builder = self.builder.nest(node, str(name))
            _SavedGraphReader(builder, saved, self.context).fill({})
            if not scoring:
                builder.bind_inputs(operands)
            if not scoring and not (label.startswith("while_loop") and index == 0):
                builder.bind_results()
            builder.close()

    def _partition(self, node: Node, lowered: Lowered) -> None:
        builder = self.builder.nest(node, lowered.name, "partition")
        _SavedGraphReader(builder, lowered.graph, self.context).fill(lowered.signature)
        builder.bind_inputs(list(node.args.values())[1:])
        builder.bind_results()
        builder.close()
        node.backend = lowered.backend

    def _output(self) -> None:
        node = self._add("output", "output", "output")
        results = self._resolve(node, [argument(value) for value in self.saved["outputs"]])
        single = self.saved.get("is_single_tensor_return") and len(results) == 1
        self.builder.set_arguments(node, {"result": results[0] if single else tuple(results)})
