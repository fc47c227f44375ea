"""Builds a new, runnable GraphModule from a stage's snapshot."""

from __future__ import annotations

import functools
import itertools
from typing import Any

import torch
from torch import fx

from ..model.graph import Graph, Node
from .bodies import wraps_program
from .compat import ASSERT, GUARDS
from .isolation import written_arguments
from .nesting import Nest, copy_of
from .snapshot import ASSUMED_KEY, NO_GRAD_KEY, snapshot_of
from .targets import schema_of
from .values import MISSING, traced_value
from .weights import free_target, hold, map_module

_PLAIN = (bool, int, float, str, type(None))
# Ops whose result may be their input itself, though they are not always views.
_MAY_ALIAS = {"to", "reshape", "flatten", "contiguous", "getattr", "getitem", "after_write"}


@functools.cache
def _functional_twin(target: Any) -> tuple[Any, tuple[str, ...]]:
    """Find an out variant's functional overload, and the out arguments that it does not take."""
    schema = schema_of(target)
    outs = (
        tuple(argument.name for argument in schema.arguments if argument.is_out) if schema else ()
    )
    if outs:
        wanted = [(a.name, str(a.type)) for a in schema.arguments if not a.is_out]
        namespace, _, name = schema.name.partition("::")
        packet = getattr(getattr(torch.ops, namespace), name)
        twins = (getattr(packet, overload) for overload in packet.overloads())
        for twin in sorted(twins, key=lambda twin: len(schema_of(twin).arguments)):
            found = [(a.name, str(a.type)) for a in schema_of(twin).arguments if not a.is_out]
            if len(found) == len(schema_of(twin).arguments) and set(wanted) <= set(found):
                return twin, outs
    return target, ()


def without_out(node: Node, target: Any, kwargs: Any) -> tuple[Any, dict[str, Any]]:
    """Turn a call that writes into planned memory into one that returns its results."""
    functional, outs = _functional_twin(target)
    rest = {name: value for name, value in kwargs.items() if name not in outs}
    if outs and any(a.name == "dtype" for a in schema_of(functional).arguments if a.kwarg_only):
        # An out variant takes its dtype from the tensor that it writes into.
        rest.setdefault("dtype", getattr(torch, node.outputs[0].dtype or ""))
    return functional, rest


def rebuild(graph: Graph) -> fx.GraphModule:
    """Build a GraphModule from a stage.

    Weights become attributes, writes to state become `copy_` nodes, and partitions become
    submodules.
    """
    return _Rebuilder(graph, outermost=True).build()


class _Rebuilder:
    def __init__(self, graph: Graph, outermost: bool = False) -> None:
        self.source, self.outermost = graph, outermost and graph.caller is None
        self.snapshot = snapshot_of(graph)
        self.level = self.snapshot.levels[graph.prefix]
        self.graph, self.root = fx.Graph(), torch.nn.Module()
        self.made: dict[fx.Node, Any] = {}
        signature = self.level.program.graph_signature if self.level.program else None
        self.inputs = {spec.arg.name: spec for spec in signature.input_specs} if signature else {}
        self.outputs = signature.output_specs if signature else []
        self.written = self._written_weights()

    def build(self) -> fx.GraphModule:
        self._add_inputs()
        for node in self.source.nodes:
            if node.op == "output":
                self._add_output(self._mapped(self.snapshot.calls[node.id].args[0]))
            elif node.live not in self.made:
                self._add(node)
        return fx.GraphModule(self.root, self.graph)

    def _mapped(self, arguments: Any) -> Any:
        return fx.map_arg(arguments, self.made.__getitem__)

    def _add_inputs(self) -> None:
        examples = self.snapshot.examples if self.outermost else None
        if examples:  # `symbolic_trace` has a placeholder for each parameter, however it is nested.
            inputs = (self.graph.placeholder(f"arg{index}") for index in itertools.count())
            args, kwargs = examples.inputs.fill(inputs)
            self.made.update(self.level.signature.bind(args, kwargs))
            return
        for node in self.source.nodes:
            if node.op != "placeholder" or node.id in self.snapshot.attributes:
                continue
            call, spec = self.snapshot.calls[node.id], self.inputs.get(node.live.name)
            value = getattr(spec.arg, "value", MISSING) if spec else traced_value(call.meta)
            is_flat = self.level.signature.flat or node.live in self.level.signature.fixed
            if self.outermost and is_flat and isinstance(value, _PLAIN):
                self.made[node.live] = value  # The tracer has fixed it.
            elif self.outermost and spec and spec.kind.name == "TOKEN":
                self.made[node.live] = None
            else:
                self._create(node, "placeholder", call.target, call.args)

    def _create(self, node: Node, op: str, target: Any, args: Any = (), kwargs: Any = None) -> None:
        new = self.made[node.live] = self.graph.create_node(op, target, args, kwargs, node.name)
        new.meta = dict(self.snapshot.calls[node.id].meta)

    def _add(self, node: Node) -> None:
        call = self.snapshot.calls[node.id]
        unneeded = node.look.form == "scratch" or wraps_program(
            self.snapshot.attributes.get(node.id)
        )
        if unneeded or call.target == GUARDS:
            self.made[node.live] = None
        elif node.op in ("placeholder", "get_attr"):
            target = self.inputs[node.live.name].target if node.op == "placeholder" else call.target
            target = free_target(target, for_code=True)
            hold(self.root, target, self._attribute(node), is_buffer=node.role == "buffer")
            self._create(node, "get_attr", target)
        elif NO_GRAD_KEY in call.meta:
            arguments = fx.map_arg(self._mapped((call.args, call.kwargs)), self._detached)
            self._add_call(node, call.target, *arguments)
        else:
            self._add_call(node, call.target, *self._mapped((call.args, call.kwargs)))
        if ASSUMED_KEY in call.meta:
            self._assert(node, call.meta[ASSUMED_KEY])

    def _assert(self, flag: Node, assumed: bool) -> None:
        holds = self.graph.call_method("eq", (self.made[flag.live], assumed))
        message = (
            f"This graph is the path of one call, in which {flag.id!r} was {assumed}. These inputs "
            'take another. Load the model with inputs like them, or with capture="export".'
        )
        self.graph.call_function(ASSERT, (holds, message))

    def _detached(self, used: fx.Node) -> fx.Node:
        if NO_GRAD_KEY in used.meta or not isinstance(used.meta.get("val"), torch.Tensor):
            return used
        return self.graph.call_method("detach", (used,))

    def _add_call(self, node: Node, target: Any, args: Any, kwargs: Any) -> None:
        op, body = node.op, node.subgraphs[0] if node.subgraphs else None
        if body and body.kind in ("module", "partition"):
            op, target, args = "call_module", body.name, args[body.kind == "partition" :]
            hold(self.root, target, _Rebuilder(body).build())
        elif op == "call_module":
            hold(self.root, target, _copied(self.snapshot.attributes[node.id]))
        elif body:
            names = (arg.target for arg in _nodes_in((args, kwargs)) if arg.op == "get_attr")
            for name in map(str, names):
                if called := next((b for b in node.subgraphs if b.name == name), None):
                    hold(self.root, name, _Rebuilder(called).build())
        elif self.snapshot.is_planned:
            target, kwargs = without_out(node, target, kwargs)
        self._create(node, op, target, args, kwargs)
        for _, ref in node.refs if node.look.form != "pick" else ():
            # Where memory is planned, a getitem reads what an op wrote into.
            if (used := self.source.by_id.get(ref.node)) and used.look.form == "scratch":
                self.made[used.live] = self.made[node.live]

    def _attribute(self, node: Node) -> Any:
        """Return a weight for the new module.

        It is a copy if running the module may write to it.
        """
        value = self.snapshot.attributes.get(node.id)
        if isinstance(value, torch.Generator):
            return value.clone_state()
        if not isinstance(value, torch.Tensor):
            return value
        value = copy_of(value) if node.role != "parameter" or node.id in self.written else value
        if node.role != "parameter":
            return value
        # A recorded run may write to tensors as autograd would forbid.
        run = self.snapshot.convention
        return _parameter(value, not run or (run.is_differentiable and node.id not in self.written))

    def _written_weights(self) -> set[str]:
        """Find the nodes that an in-place op writes to, directly or through views."""
        by_live = {node.live: node for node in self.source.nodes}
        written = {spec.target for spec in self.outputs if spec.kind.name.endswith("MUTATION")}
        found = {name for name, spec in self.inputs.items() if spec.target in written}
        for node in reversed(self.source.nodes):
            call = self.snapshot.calls[node.id]
            targets = written_arguments(call.target, call.args, call.kwargs)
            found.update(by_live[live].id for live in targets if isinstance(live, fx.Node))
            aliases = node.id in found and (node.look.view or node.look.label in _MAY_ALIAS)
            if node.refs and (aliases or node.look.label.endswith("_")):
                found.add(node.refs[0][1].node)
        return found

    def _add_output(self, results: Any) -> None:
        if self.outputs:
            pairs, results = list(zip(self.outputs, results, strict=False)), []
            for spec, value in pairs:
                if spec.kind.name.endswith("MUTATION"):
                    self._write_back(spec.target, value)
                elif spec.kind.name != "TOKEN":
                    results.append(value)
        nest = self.level.signature.results if self.outermost else None
        self.graph.output(self._nested(nest, results) if nest else results)

    def _write_back(self, target: str, value: Any) -> None:
        name = next(n for n, spec in self.inputs.items() if target in (spec.target, n))
        state = next(self.made[n.live] for n in self.source.nodes if n.live.name == name)
        if value is not state:
            self.graph.call_function(torch.ops.aten.copy_.default, (state, value))

    def _nested(self, nest: Nest, results: Any) -> Any:
        results = list(results) if isinstance(results, list | tuple) else [results]
        if nest.is_plain:
            return nest.fill(results)
        hold(self.root, "_results", nest)
        return self.graph.call_method(
            "fill", (self.graph.create_node("get_attr", "_results"), results)
        )


def _parameter(tensor: torch.Tensor, differentiable: bool = True) -> torch.nn.Parameter:
    differentiable &= tensor.is_floating_point() or tensor.is_complex()
    return torch.nn.Parameter(tensor, requires_grad=differentiable and not tensor.is_inference())


def _copied(module: torch.nn.Module) -> Any:
    """Copy a called module with all its tensors, since the graph does not show what it writes."""
    parameters = {id(tensor) for tensor in module.parameters()}
    copies: dict[int, torch.Tensor] = {}

    def copy(tensor: torch.Tensor) -> torch.Tensor:
        if id(tensor) not in copies:
            clone = copy_of(tensor)
            copies[id(tensor)] = _parameter(clone) if id(tensor) in parameters else clone
        return copies[id(tensor)]

    return map_module(module, copy)


def _nodes_in(arguments: Any) -> list[fx.Node]:
    found: list[fx.Node] = []
    fx.map_arg(arguments, found.append)  # type: ignore[arg-type]
    return found
