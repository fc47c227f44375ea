"""Reads an `fx.Graph` into a Graph, node for node, reusing the nodes that a pass left alone."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from operator import is_
from typing import Any, cast

import torch
from msgspec.structs import replace
from torch import fx
from torch.ao.nn.quantized.modules.utils import WeightedQuantizedModule

from ..model.errors import guarded
from ..model.facts import facts_of
from ..model.graph import Graph, Node
from ..model.parts import Form, Frame, Look, Ref, Text
from ..model.privacy import public
from ..ops.builder import GraphBuilder
from ..ops.labels import family_of
from . import bodies, targets
from .compat import GUARDS
from .facts import note_weights
from .origins import ScopeReader, class_name, parse_frames, surrounding_lines
from .snapshot import snapshot_of
from .targets import is_observer, observer_look
from .text import bounded_text, constant_text, meta_text
from .values import (
    MISSING,
    ValueReader,
    is_container,
    is_packed,
    is_packed_object,
    output_places,
    traced_value,
)


class Reuse:
    def __init__(self, earlier: Graph | None, source: fx.Graph) -> None:
        same = earlier and snapshot_of(earlier).levels[""].source is source
        self.earlier = earlier if same else None
        self.ranges = self.earlier.ranges if self.earlier else {}
        self.examples = facts_of(self.earlier).sizes if self.earlier else {}

    def with_lines(self, lines: dict[str, dict[int, str]]) -> dict[str, dict[int, str]]:
        known = self.earlier.lines if self.earlier else {}
        return known | {file: known.get(file, {}) | text for file, text in lines.items()}

    def copy(self, live: fx.Node, name: str, graph: Graph, refs: dict[fx.Node, Ref]) -> Node | None:
        """Copy the earlier stage's Node if its live node is unchanged, or return None.

        The copy shares `args` with the original, which tells the matcher that it is kept.
        """
        if self.earlier is None or graph.caller or live.op not in ("call_function", "call_method"):
            return None
        old, call = self.earlier.by_id.get(name), snapshot_of(self.earlier).calls.get(name)
        if not old or not call or old.live is not live or old.subgraphs or old.notes or old.role:
            return None
        meta = live.meta
        same = (
            call.target is live.target
            and call.args is live.args
            and call.kwargs is live.kwargs
            and bool(live.users) == bool(old.users)
            and len(meta) == len(call.meta)
            and all(map(is_, meta.values(), call.meta.values()))
            and [refs.get(used) for used in live.all_input_nodes] == _distinct(old)
        )
        if not same:
            return None
        snapshot_of(graph).calls[name] = call
        # Passes write into `custom` without replacing it.
        text = meta_text(meta) if "custom" in meta else old.meta
        return replace(
            old,
            graph=graph,
            users=[],
            meta=text,
            blocks=(),
            status=None,
            backend=None,
            partition=None,
            reason=None,
        )


def _distinct(node: Node) -> list[Ref]:
    return list({ref.node: ref for _, ref in node.refs}.values())


_PLAIN = frozenset({int, float, bool, type(None)})
_CONSTANTS = frozenset({torch.dtype, torch.device, torch.layout, torch.memory_format})


class GraphReader:
    """Reads one graph with its subgraphs, and holds the caches that they share."""

    def __init__(
        self, root: Graph, source: fx.Graph, computed: Mapping[fx.Node, Any], earlier: Graph | None
    ) -> None:
        self.root = root
        self.builder = GraphBuilder(root)
        self.reuse = Reuse(earlier, source)
        self.computed = computed
        self.values = ValueReader()
        self.scopes = ScopeReader(source, self.builder)
        self.stacks: dict[str, list[Frame]] = {}
        self.calls: dict[Any, tuple[str, str, bool, list[str]]] = {}

    def read(self, source: fx.Graph, owner: torch.nn.Module | None, program: Any) -> None:
        _FxGraphReader(self, self.builder, source, owner, program).fill()
        self.builder.close()
        self.root.ranges = self.reuse.ranges | self.values.ranges
        facts_of(self.root).sizes = self.reuse.examples | self.values.examples
        with guarded(self.root.warnings, "ties between weights"):
            note_weights(self.root, owner, program)
        lines = surrounding_lines(frame for stack in self.stacks.values() for frame in stack)
        self.root.lines = self.reuse.with_lines(lines)

    def call(self, node: fx.Node, callee: Any) -> tuple[str, str, bool, list[str]]:
        """Return a call's target text, short name, custom-view flag and argument names."""
        if node.op == "get_attr" and not node.args:
            return callee, "", False, []
        known = callee if isinstance(callee, str) else id(callee)
        key = (node.op, known, len(node.args), *node.kwargs)
        found = self.calls.get(key)
        if found is None:
            text, label = targets.target_text(callee), targets.short_name(callee)
            names = targets.argument_names(node.op, callee, len(node.args), list(node.kwargs))
            view = targets.is_custom_view(callee)
            found = self.calls[key] = (text, label, view, names)
        return found


class _FxGraphReader:
    """Reads the nodes of one graph or subgraph."""

    def __init__(
        self,
        reader: GraphReader,
        builder: GraphBuilder,
        source: fx.Graph,
        owner: torch.nn.Module | None,
        program: Any,
        path: str = "",
    ) -> None:
        """`path` is the dotted path of `owner` in the model, which prefixes its attributes."""
        self.path, self.graph = path, builder.graph
        self.reader, self.builder, self.source, self.owner = reader, builder, source, owner
        self.prefix = self.graph.prefix
        self.bindings = bodies.signature_bindings(program) if program else {}
        self.mutations = {name for name, (role, _) in self.bindings.items() if role == "mutation"}
        self.read: dict[fx.Node, Node] = {}
        self.whole: dict[fx.Node, Ref] = {}
        self.places: dict[fx.Node, dict[Any, int]] = {}
        self.has_bodies = False
        self.snapshot = snapshot_of(self.graph)
        self.snapshot.add_level(self.graph, source, owner, program)

    def fill(self) -> None:
        builder, reuse = self.builder, self.reader.reuse
        builder.expect(len(self.source.nodes))
        for live in self.source.nodes:
            # A pass that sets `node.name` can leave two nodes with one name.
            reusable = reuse.earlier and builder.is_free(live.name)
            node = reuse.copy(live, live.name, self.graph, self.whole) if reusable else None
            if node is None or live.name in self.mutations:
                node = self._node(live)
            else:
                builder.adopt(node)
            self.read[live] = node
            self.whole[live] = Ref(node.id, 0 if len(node.outputs) <= 1 else None)

    def _node(self, live: fx.Node) -> Node:
        node = self.builder.add(live.name, live.op, "")
        node.live = live
        for step in _STEPS:
            try:
                step(self, node, live)
            except Exception as error:
                self.builder.degrade(node, error)
                if step is _FxGraphReader._call:
                    self._as_text(node, live)
        return node

    def _as_text(self, node: Node, live: fx.Node) -> None:
        node.target, node.look = bounded_text(live.target), Look("op", node.name)
        refs = [self._ref(used) for used in live.all_input_nodes]
        text = Text(bounded_text((live.args, live.kwargs)))
        self.builder.set_arguments(node, {"inputs": refs, "text": text})

    def _value(self, live: fx.Node) -> Any:
        value = traced_value(live.meta)
        return self.reader.computed.get(live, MISSING) if value is MISSING else value

    def _outputs(self, node: Node, live: fx.Node) -> None:
        value = self._value(live)
        if live.op == "get_attr":
            attribute = bodies.fetch(self.owner, live.target)
            if is_packed_object(attribute):
                node.outputs = [self.reader.values.packed_object(attribute)]
                return
            # A tracer's stand-in for a packed weight may be a plain tensor.
            if is_packed(attribute) or (value is MISSING and isinstance(attribute, torch.Tensor)):
                value = attribute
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
        module = bodies.fetch(self.owner, live.target) if op == "call_module" else None
        callee = live.target if module is None else type(module)
        text, label, view, names = reader.call(live, callee)
        node.target = text
        self._arguments(node, live, names)
        if op == "placeholder":
            self._source(node, self.bindings.get(live.name) or bodies.placeholder_binding(live))
        elif op == "get_attr":
            attribute = bodies.fetch(self.owner, live.target)
            if bodies.has_graph(attribute) or bodies.wraps_program(attribute):
                self.has_bodies = True
                node.look = Look("body", text)
            else:
                self._source(node, bodies.attribute_binding(self.owner, text, self.path))
        elif op == "call_module":
            node.target = str(live.target)
            self._module(node, live, module)
        elif op != "output" and not (live.target is operator.getitem and self._pick(node, live)):
            self.builder.set_look(node, label)
            if view:
                node.look = replace(node.look, view=True)
            if self.has_bodies:
                self._subgraphs(node, bodies.passed_modules(live, self.owner))
        if node.role is None and live.name in self.bindings:
            node.role = self.bindings[live.name].role

    def _source(self, node: Node, binding: bodies.Binding) -> None:
        self.builder.set_role(node, binding.role, self.reader.scopes.path(binding.name))
        # The stack also gives the modules' classes, so let `_context` set the scope.
        if node.live.meta.get("nn_module_stack"):
            node.scope = None

    def _module(self, node: Node, live: fx.Node, module: Any) -> None:
        if module is None:
            node.look = Look("op", str(live.target))
            return
        if is_observer(module):  # It belongs with the op that it watches.
            node.scope = self.read[live.args[0]].scope  # type: ignore[index]
            node.look = observer_look(module)
            return
        if not live.meta.get("nn_module_stack"):
            node.scope = self.builder.scope(f"{self.path}{live.target}", class_name(type(module)))
        if called := bodies.called_module(live, module):
            node.look = Look("op", str(live.target))
            self._subgraphs(node, called)
            return
        own = [*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)]
        if isinstance(module, WeightedQuantizedModule):  # It unpacks its weight on demand.
            own.insert(0, ("weight", cast(Any, module).weight()))
        weights = tuple((name, self.reader.values.tensor(tensor)) for name, tensor in own)
        form: Form = "check" if live.target == GUARDS else "op"
        label = type(module).__name__
        node.look = Look(form, label, family=family_of(form, label), weights=weights)

    def _arguments(self, node: Node, live: fx.Node, names: list[str]) -> None:
        args: dict[str, Any] = {}
        for name, value in (*zip(names, live.args, strict=True), *live.kwargs.items()):
            if type(value) is fx.Node and (ref := self.whole.get(value)):
                args[name] = ref
            else:
                args[name] = value if type(value) in _PLAIN else self._argument(value, node)
        self.builder.set_arguments(node, args)

    def _argument(self, value: Any, node: Node) -> Any:
        if isinstance(value, fx.Node):
            if value not in self.whole:
                text = public(f"reads {value.name!r} before it is made")
                self.builder.warn(node, "Used before it is made", text)
            return self._ref(value)
        if type(value) in _PLAIN:
            return value
        if type(value) in _CONSTANTS:
            return constant_text(value)
        if type(value) is str:
            return value if len(value) <= 2000 else Text(bounded_text(value))
        if isinstance(value, list | tuple):
            items = [v if type(v) is int else self._argument(v, node) for v in value]
            return items if isinstance(value, list) else tuple(items)
        if isinstance(value, dict):
            return {str(k): self._argument(v, node) for k, v in value.items()}
        if isinstance(value, slice):
            parts = (value.start, value.stop, value.step)
            return slice(*(self._argument(part, node) for part in parts))
        return Text(bounded_text(value))

    def _ref(self, live: fx.Node) -> Ref:
        return self.whole.get(live) or Ref(self.prefix + live.name)

    def _pick(self, node: Node, live: fx.Node) -> bool:
        """Point a `getitem` at the one output that it takes. Return False for any other use."""
        source, key = live.args
        if not isinstance(source, fx.Node) or source not in self.read:
            return False
        value = self._value(source)
        if is_container(value):
            if source not in self.places:
                self.places[source] = output_places(value)
            output = self.places[source].get(key) if type(key) in (int, str) else None
        elif value is MISSING and type(key) is int and key >= 0:
            bundled = any(len(body.results) > 1 for body in self.read[source].subgraphs)
            output = key if bundled or targets.returns_several(source.target) else None
        else:
            output = None
        if output is not None:
            self.builder.set_pick(node, Ref(self.read[source].id, output), key)
        return output is not None

    def _subgraphs(self, node: Node, found: list[bodies.FxBody]) -> None:
        for body in found:
            lowered = bodies.wraps_program(body.module)
            program = body.module.original_module if lowered else None
            module = program.graph_module if program else body.module
            kind = "partition" if lowered else "module" if node.op == "call_module" else "subgraph"
            builder = self.builder.nest(node, body.name, kind)
            # `unflatten` gives back the model's own modules. A partition is none of them.
            own = type(module).__name__ == "InterpreterModule"
            path = f"{self.path}{body.name.partition('@')[0]}." if own else ""
            _FxGraphReader(self.reader, builder, module.graph, module, program, path).fill()
            if body.operands is not None:
                builder.bind_inputs(
                    [self._ref(v) if isinstance(v, fx.Node) else None for v in body.operands]
                )
            if body.returns:
                builder.bind_results()
            builder.close()


# Each step may fail alone, and the node keeps what the other steps found.
_STEPS = (_FxGraphReader._outputs, _FxGraphReader._call, _FxGraphReader._context)
