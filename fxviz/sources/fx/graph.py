"""An `fx.Graph` into a Graph, one node for one."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from typing import Any

import torch
from torch import fx

from ...ops.looks import caption_of, family_of, form_of, quantization_caption
from ...schema.contents import unique_name
from ...schema.errors import FxvizError, one_line
from ...schema.graph import Graph, Node
from ...schema.limits import check_limit
from ...schema.parts import Form, Frame, Look, Note, Ref, Text
from . import bodies, roles, targets
from .frames import parse_frames, surrounding_lines
from .reuse import Reuse
from .scopes import ScopeReader, class_name
from .snapshot import snapshot_of
from .text import bounded_text, constant_text, meta_text
from .values import MISSING, ValueReader, is_container, leaves, picked_output, traced_value

_PLAIN = frozenset({int, float, bool, type(None)})
_CONSTANTS = frozenset({torch.dtype, torch.device, torch.layout, torch.memory_format})
_OUTPUT = Look("output", "output")


class GraphReader:
    """Reads one graph with its subgraphs. It holds what they share."""

    def __init__(
        self, root: Graph, source: fx.Graph, computed: Mapping[fx.Node, Any], earlier: Graph | None
    ) -> None:
        self.root = root
        self.reuse = Reuse(earlier, source)
        self.computed = computed
        self.values = ValueReader()
        self.scopes = ScopeReader(source)
        self.stacks: dict[str, list[Frame]] = {}
        self.calls: dict[Any, tuple[str, str, Form, bool, list[str]]] = {}
        self.looks: dict[Any, Look] = {}
        self.depth = 0

    def read(self, source: fx.Graph, owner: torch.nn.Module | None, program: Any) -> None:
        check_limit("NODES", len(source.nodes), "This graph has")
        _Level(self, self.root, source, owner, program).fill()
        self.root.ranges = self.reuse.ranges | self.values.ranges
        lines = surrounding_lines(frame for stack in self.stacks.values() for frame in stack)
        self.root.lines = self.reuse.with_lines(lines)

    def look(self, form: Form, label: str, caption: str = "", view: bool = False) -> Look:
        key = (form, label, caption, view)
        if key not in self.looks:
            self.looks[key] = Look(form, label, caption, family_of(form, label), view=view)
        return self.looks[key]

    def call(self, node: fx.Node, callee: Any) -> tuple[str, str, Form, bool, list[str]]:
        """A call's target as text, its short name, form, aliasing and arguments' names."""
        known = callee if isinstance(callee, str) else id(callee)
        key = (node.op, known, len(node.args), *node.kwargs)
        found = self.calls.get(key)
        if found is None:
            text, label = targets.target_text(callee), targets.short_name(callee)
            names = targets.argument_names(node.op, callee, len(node.args), list(node.kwargs))
            view = targets.returns_view(node.op, callee)
            found = self.calls[key] = (text, label, form_of(text, label), view, names)
        return found


class _Level:
    """Reads the nodes of one graph or subgraph."""

    def __init__(
        self,
        reader: GraphReader,
        graph: Graph,
        source: fx.Graph,
        owner: torch.nn.Module | None,
        program: Any,
        path: str = "",
    ) -> None:
        """`path` is that of `owner` in the model, where its attributes are named from there."""
        self.path = path
        self.reader, self.graph, self.source, self.owner = reader, graph, source, owner
        self.prefix = graph.prefix
        self.bindings = roles.signature_bindings(program) if program else {}
        self.mutations = {name for name, (role, _) in self.bindings.items() if role == "mutation"}
        self.read: dict[fx.Node, Node] = {}
        self.whole: dict[fx.Node, Ref] = {}
        self.has_bodies = False
        self.snapshot = snapshot_of(graph)
        self.snapshot.add_level(graph, source, owner, program)

    def fill(self) -> None:
        taken: set[str] = set()
        for live in self.source.nodes:
            # A pass that sets `node.name` can leave two nodes with one name.
            name = unique_name(live.name, taken) if live.name in taken else live.name
            taken.add(name)
            node = self.reader.reuse.copy(live, name, self.graph, self.whole)
            if node is None or live.name in self.mutations:
                node = self._node(live, name)
            self.read[live] = node
            self.whole[live] = Ref(node.id, 0 if len(node.outputs) <= 1 else None)
            self.graph.nodes.append(node)
        self.graph.link_users()

    def _node(self, live: fx.Node, name: str) -> Node:
        node = Node(self.prefix + name, name, self.graph, live.op, "", _OUTPUT, live=live)
        for step in _STEPS:
            try:
                step(self, node, live)
            except FxvizError:
                raise
            except Exception as error:
                self._degrade(node, live, error)
        return node

    def _degrade(self, node: Node, live: fx.Node, error: Exception) -> None:
        if not node.target:
            node.target = bounded_text(live.target)
            node.look = Look("op", node.name)
            refs = [self._ref(used) for used in live.all_input_nodes]
            node.args = {"inputs": refs, "text": Text(bounded_text((live.args, live.kwargs)))}
            node.refs = [("inputs", ref) for ref in refs]
        self._warn(node, "Not fully read", f"could not be fully described ({one_line(error)})")

    def _warn(self, node: Node, title: str, text: str) -> None:
        node.notes += (Note(title, f"This node {text}."),)
        self.reader.root.warnings.append(f"Node {node.id!r} {text}.")

    def _value(self, live: fx.Node) -> Any:
        value = traced_value(live.meta)
        return self.reader.computed.get(live, MISSING) if value is MISSING else value

    def _outputs(self, node: Node, live: fx.Node) -> None:
        value = self._value(live)
        if value is MISSING and live.op == "get_attr":
            attribute = roles.fetch(self.owner, live.target)
            value = attribute if isinstance(attribute, torch.Tensor) else MISSING
        node.outputs = self.reader.values.outputs(value)

    def _context(self, node: Node, live: fx.Node) -> None:
        meta, reader = live.meta, self.reader
        node.meta = meta_text(meta)
        if trace := meta.get("stack_trace"):
            stack = reader.stacks.get(trace)
            if stack is None:
                stack = reader.stacks[trace] = parse_frames(trace)
            node.source = stack
        node.scope = node.scope or reader.scopes.read(meta)
        self.snapshot.add_node(node, live, self.prefix)

    def _call(self, node: Node, live: fx.Node) -> None:
        op, reader = live.op, self.reader
        module = roles.fetch(self.owner, live.target) if op == "call_module" else None
        callee = live.target if module is None else type(module)
        text, label, form, view, names = reader.call(live, callee)
        self._arguments(node, live, names)
        if op == "placeholder":
            self._source(node, self.bindings.get(live.name) or roles.placeholder_binding(live))
        elif op == "get_attr":
            attribute = roles.fetch(self.owner, live.target)
            if bodies.has_graph(attribute) or bodies.wraps_program(attribute):
                self.has_bodies = True
                node.look = reader.look("body", text)
            else:
                self._source(node, roles.attribute_binding(self.owner, text, self.path))
        elif op == "output":
            node.role = "output"
        elif op == "call_module":
            text = str(live.target)
            self._module(node, live, module)
        elif live.target is operator.getitem and self._pick(node, live):
            node.look = reader.look("pick", label, str(live.args[1]))
        else:
            quantizes = form in ("quantize", "dequantize")
            caption = quantization_caption(node.args) if quantizes else caption_of(node.args)
            node.look = reader.look(form, label, caption, view)
            if self.has_bodies:
                self._subgraphs(node, bodies.passed_modules(live, self.owner))
        if node.role is None and live.name in self.bindings:
            node.role = self.bindings[live.name].role
        node.target = text

    def _source(self, node: Node, binding: roles.Binding) -> None:
        node.role = binding.role
        if binding.role == "input":
            node.look = Look("input", node.name)
            return
        path, _, name = self.reader.scopes.path(binding.name).rpartition(".")
        node.look = self.reader.look("weight", name or node.name)
        if path and not node.live.meta.get("nn_module_stack"):
            node.scope = self.reader.scopes.named(path)

    def _module(self, node: Node, live: fx.Node, module: Any) -> None:
        if module is None:
            node.look = self.reader.look("op", str(live.target))
            return
        if not live.meta.get("nn_module_stack"):
            node.scope = self.reader.scopes.named(
                f"{self.path}{live.target}", class_name(type(module))
            )
        if called := bodies.called_module(live, module):
            node.look = self.reader.look("op", str(live.target))
            self._subgraphs(node, called)
            return
        own = [*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)]
        weights = tuple((name, self.reader.values.tensor(tensor)) for name, tensor in own)
        form: Form = "check" if live.target == "_guards_fn" else "op"
        label = type(module).__name__
        node.look = Look(form, label, family=family_of(form, label), weights=weights)

    def _arguments(self, node: Node, live: fx.Node, names: list[str]) -> None:
        args: dict[str, Any] = {}
        refs: list[tuple[str, Ref]] = []
        for name, value in (*zip(names, live.args, strict=True), *live.kwargs.items()):
            if type(value) is fx.Node and (ref := self.whole.get(value)):
                args[name] = ref
                refs.append((name, ref))
            else:
                plain = type(value) in _PLAIN
                args[name] = value if plain else self._argument(value, name, refs, node)
        node.args, node.refs = args, refs

    def _argument(self, value: Any, name: str, refs: list[tuple[str, Ref]], node: Node) -> Any:
        if isinstance(value, fx.Node):
            ref = self.whole.get(value)
            if ref is None:
                ref = self._ref(value)
                self._warn(
                    node, "Used before it is made", f"reads {value.name!r} before it is made"
                )
            refs.append((name, ref))
            return ref
        if type(value) in _PLAIN:
            return value
        if type(value) in _CONSTANTS:
            return constant_text(value)
        if type(value) is str:
            return value if len(value) <= 2000 else Text(bounded_text(value))
        if isinstance(value, list | tuple):
            items = [v if type(v) is int else self._argument(v, name, refs, node) for v in value]
            return items if isinstance(value, list) else tuple(items)
        if isinstance(value, dict):
            return {str(k): self._argument(v, name, refs, node) for k, v in value.items()}
        if isinstance(value, slice):
            parts = (value.start, value.stop, value.step)
            return slice(*(self._argument(part, name, refs, node) for part in parts))
        return Text(bounded_text(value))

    def _ref(self, live: fx.Node) -> Ref:
        return self.whole.get(live) or Ref(self.prefix + live.name)

    def _pick(self, node: Node, live: fx.Node) -> bool:
        """Point a `getitem` at the one output that it takes. False if it does anything else."""
        source, key = live.args
        if not isinstance(source, fx.Node) or source not in self.read:
            return False
        value = self._value(source)
        if is_container(value):
            output = picked_output(value, key)
        elif value is MISSING and type(key) is int and key >= 0:
            bundled = any(len(body.results) > 1 for body in self.read[source].subgraphs)
            output = key if bundled or targets.returns_several(source.target) else None
        else:
            output = None
        if output is not None:
            node.args["self"] = ref = Ref(self.read[source].id, output)
            node.refs = [("self", ref)]
        return output is not None

    def _subgraphs(self, node: Node, found: list[bodies.Body]) -> None:
        reader = self.reader
        if found:
            check_limit("NESTING", reader.depth + 1, "This graph has")
        for body in found:
            lowered = bodies.wraps_program(body.module)
            program = body.module.original_module if lowered else None
            module = program.graph_module if program else body.module
            name = unique_name(body.name, [other.name for other in node.subgraphs])
            kind = "partition" if lowered else "module" if node.op == "call_module" else "subgraph"
            graph = Graph(name, kind, self.graph.path, node)
            # `unflatten` gives back the model's own modules. A partition is none of them.
            own = type(module).__name__ == "InterpreterModule"
            path = f"{self.path}{body.name.partition('@')[0]}." if own else ""
            inner = _Level(reader, graph, module.graph, module, program, path)
            reader.depth += 1
            try:
                inner.fill()
            finally:
                reader.depth -= 1
            inputs = [n for n in graph.nodes if n.op == "placeholder" and n.role == "input"]
            if body.operands is not None and len(body.operands) == len(inputs):
                for input, operand in zip(inputs, body.operands, strict=True):
                    input.outer = self._ref(operand) if isinstance(operand, fx.Node) else None
            if body.returns:
                returned = [n.args for n in module.graph.find_nodes(op="output")]
                graph.results = [
                    inner._ref(value) if isinstance(value, fx.Node) else None
                    for value in leaves(returned)
                ]
            node.subgraphs.append(graph)


# Each may fail alone, and the node keeps what the others found.
_STEPS = (_Level._outputs, _Level._call, _Level._context)
