"""Reads the live FX objects that users pass, and computes shapes for a graph that has none."""

from __future__ import annotations

import re
from collections.abc import Callable
from types import FunctionType
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from ..model.bulk import in_bulk
from ..model.errors import one_line, sentence
from ..model.finding import Finding, user_frame
from ..model.graph import Graph, Node
from ..model.privacy import public
from ..model.request import Request
from ..ops.backends import mark_delegation
from .bodies import fetch, has_graph
from .compat import GUARDS, FakeTensorMode, outside_modes, tree_map_only
from .graph import GraphReader
from .inputs import Signature
from .interpreter import RunnableSnapshot
from .isolation import quiet_failures, same_modes
from .nesting import Convention
from .snapshot import snapshot_of
from .state import State, restored
from .values import MISSING, read_range, traced_value
from .weights import map_module

_SIZE_ADVICE = "Compare the sizes that it expects with those that the op before it gives."


def infer_values(
    graph: fx.Graph, owner: torch.nn.Module | None, request: Request
) -> tuple[dict[fx.Node, Any], dict[fx.Node, str]]:
    """Run a graph on fake tensors, and return each node's value and each failed node's error."""
    inputs = Signature(graph).bind(request.args, request.kwargs)
    with restored(request.args, request.kwargs) as state, quiet_failures():
        run = _FakeRun(state)
        with run.mode, same_modes() as run.note_mode:
            run.graph(graph, owner, {node: run.fake(value) for node, value in inputs.items()})
    return run.values, run.failures


class _FakeRun:
    note_mode: Callable[[Any], None]

    def __init__(self, state: State) -> None:
        self.state = state
        self.mode = FakeTensorMode(allow_non_fake_inputs=True, shape_env=ShapeEnv())
        self.values: dict[fx.Node, Any] = {}
        self.failures: dict[fx.Node, str] = {}

    def fake(self, value: Any) -> Any:
        return tree_map_only(
            torch.Tensor, lambda tensor: self.mode.from_tensor(tensor, static_shapes=True), value
        )

    def graph(self, graph: fx.Graph, owner: torch.nn.Module | None, env: dict[fx.Node, Any]) -> Any:
        for node in graph.nodes:
            if node not in env and all(used in env for used in node.all_input_nodes):
                args, kwargs = fx.map_arg((node.args, node.kwargs), env.__getitem__)
                if node.op == "output":
                    return args[0]
                try:
                    env[node] = self._call(node, owner, args, kwargs)
                    self.note_mode(env[node])
                except Exception as error:
                    self.failures[node] = one_line(error)
            if node in env and not isinstance(env[node], torch.nn.Module):
                # An alias, since a later `t_()` or `unsqueeze_()` changes the tensor's shape.
                self.values[node] = tree_map_only(torch.Tensor, torch.Tensor.detach, env[node])
        return MISSING

    def _keep(self, value: Any) -> None:
        """Save a value's state, since the user's code may store a fake tensor in it."""
        with outside_modes():
            self.state.keep(value)

    def _call(self, node: fx.Node, owner: torch.nn.Module | None, args: Any, kwargs: Any) -> Any:
        target: Any = node.target
        if node.op == "call_function":
            if isinstance(target, FunctionType):
                self._keep(target)
            return target(*args, **kwargs)
        if node.op == "call_method":
            return getattr(args[0], target)(*args[1:], **kwargs)
        found = fetch(owner, target)
        if found is None:
            raise LookupError(f"the graph's module has no {target!r}.")
        if not isinstance(found, torch.Tensor) and not has_graph(found):
            self._keep(found)
        if node.op == "get_attr":
            return self.fake(found)
        if target == GUARDS:
            return None
        if has_graph(found):
            result = self.graph(found.graph, found, Signature(found.graph).bind(args, kwargs))
            if result is MISSING:
                raise RuntimeError("a node inside it failed.")
            return result
        # `forward`, not `__call__`: the user's hooks should never see a fake tensor.
        return map_module(found, self.fake).forward(*args, **kwargs)


def is_fx(source: Any) -> bool:
    return isinstance(source, torch.export.ExportedProgram | fx.Graph) or has_graph(source)


def owning_module(source: Any) -> Any:
    if isinstance(source, torch.export.ExportedProgram):
        return source.graph_module
    return source.owning_module if isinstance(source, fx.Graph) else source


@outside_modes()
def read_fx(
    source: Any,
    request: Request,
    method: str = "forward",
    *,
    owner: torch.nn.Module | None = None,
    convention: Convention | None = None,
) -> Graph:
    """Read a GraphModule, `fx.Graph` or ExportedProgram.

    Pass `owner` and `convention` for a bare graph that was recorded from a call.
    """
    program = source if isinstance(source, torch.export.ExportedProgram) else None
    live = source if isinstance(source, fx.Graph) else source.graph
    owner = owning_module(source) if owner is None else owner
    earlier = request.earlier if request.earlier and request.earlier.snapshot else None
    program = program or _inherited(earlier and snapshot_of(earlier).levels[""].program, live)

    computed: dict[fx.Node, Any] = {}
    failures: dict[fx.Node, str] = {}
    if request.has_examples and not program and _lacks_values(live):
        request.use("example_inputs", "example_kwargs")
        computed, failures = infer_values(live, owner, request)

    graph = Graph(method, "exported_program" if program else "fx_graph", (method,))
    graph.snapshot = RunnableSnapshot(convention)
    with in_bulk():
        GraphReader(graph, live, computed, None if computed else earlier).read(live, owner, program)
    for failed, error in failures.items():
        opening = public(f"Node {failed.name!r} failed on example_inputs with ")
        unknown = public("Its shape, and those that depend on it, are unknown.")
        failure_at(graph.find(failed), error, opening + sentence(error), unknown).add_to(
            graph.warnings
        )
    if program:
        declared = program.range_constraints.items()
        graph.ranges.update((str(symbol), read_range(bounds)) for symbol, bounds in declared)
    mark_delegation(graph)
    return graph


def failure_at(node: Node, error: str, opening: str, outcome: str) -> Finding:
    """Make the finding for a node that raised. `opening` starts its line of the warnings."""
    used = (node.graph[id] for id in node.inputs)
    shapes = [f"{each.name}: {', '.join(map(str, each.outputs))}" for each in used if each.outputs]
    inputs = public("Its inputs were ") + "; ".join(shapes) + public(". ") if shapes else ""
    detail, graph = inputs + outcome, node.graph.root
    where = f" in the module {node.module!r}" if node.module else ""
    title = public(f"Node {node.id!r}{where} fails with ") + sentence(error)
    advice = public(_SIZE_ADVICE) if re.search(r"\b(shapes?|size|dim|channels)\b", error) else ""
    line = opening + public(" ") + detail
    source = user_frame([node])
    return Finding(
        "failure",
        "error",
        title,
        detail,
        advice,
        graph,
        [node],
        source,
        label="Failed",
        warning=line,
    )


def _inherited(program: Any, graph: fx.Graph) -> Any:
    """Return an earlier stage's program if its signature still fits this graph, or else None."""
    if program is None:
        return None
    names = {node.name for node in graph.find_nodes(op="placeholder")}
    return program if names == {s.arg.name for s in program.graph_signature.input_specs} else None


def _lacks_values(graph: fx.Graph) -> bool:
    return any(
        node.op != "get_attr" and node.users and traced_value(node.meta) is MISSING
        for node in graph.nodes
    )
