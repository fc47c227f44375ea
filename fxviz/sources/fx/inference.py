"""Computes the values of a graph that has none, on fake tensors and away from the graph."""

from __future__ import annotations

from collections.abc import Callable
from types import FunctionType
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from ...schema.errors import one_line
from ...schema.request import Request
from .bodies import has_graph
from .compat import GUARDS, FakeTensorMode, outside_modes, tree_map_only
from .inputs import Signature
from .isolation import quiet_failures
from .modes import same_modes
from .roles import fetch
from .state import State, restored
from .values import MISSING
from .weights import map_module


def infer_values(
    graph: fx.Graph, owner: torch.nn.Module | None, request: Request
) -> tuple[dict[fx.Node, Any], dict[fx.Node, str]]:
    """A value for each node that could be run, and the error of each that failed."""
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
        """The user's code may store a fake tensor in anything that it can reach."""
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
