"""Computes the values of a graph that has none, on fake tensors and away from the graph."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import fx
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._pytree import tree_map_only

from ...schema.errors import one_line
from ..request import Request
from .bodies import has_graph
from .inputs import Signature
from .roles import fetch
from .untouched import same_random_state
from .values import MISSING
from .weights import map_module


def infer_values(
    graph: fx.Graph, owner: torch.nn.Module | None, request: Request
) -> tuple[dict[fx.Node, Any], list[str]]:
    """A value for each node that could be run, and warnings about the rest."""
    inputs = Signature(graph).bind(request.args, request.kwargs)
    run = _FakeRun()
    with same_random_state(), _quiet(), run.mode:
        run.graph(graph, owner, {node: run.fake(value) for node, value in inputs.items()})
    return run.values, run.warnings


@contextmanager
def _quiet() -> Iterator[None]:
    """Fake tensors log a traceback before they raise. Our warning says it in a line."""
    logger = logging.getLogger(FakeTensorMode.__module__)
    disabled, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = disabled


class _FakeRun:
    def __init__(self) -> None:
        self.mode = FakeTensorMode(allow_non_fake_inputs=True, shape_env=ShapeEnv())
        self.values: dict[fx.Node, Any] = {}
        self.warnings: list[str] = []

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
                except Exception as error:
                    self.warnings.append(
                        f"Node {node.name!r} failed on example_inputs with {one_line(error)} "
                        "Its shape, and those that depend on it, are unknown."
                    )
            if node in env and not isinstance(env[node], torch.nn.Module):
                # An alias, since a later `t_()` or `unsqueeze_()` changes the tensor's shape.
                self.values[node] = tree_map_only(torch.Tensor, torch.Tensor.detach, env[node])
        return MISSING

    def _call(self, node: fx.Node, owner: torch.nn.Module | None, args: Any, kwargs: Any) -> Any:
        target: Any = node.target
        if node.op == "call_function":
            return target(*args, **kwargs)
        if node.op == "call_method":
            return getattr(args[0], target)(*args[1:], **kwargs)
        found = fetch(owner, target)
        if found is None:
            raise LookupError(f"the graph's module has no {target!r}.")
        if node.op == "get_attr":
            return self.fake(found)
        if target == "_guards_fn":
            return None
        if has_graph(found):
            result = self.graph(found.graph, found, Signature(found.graph).bind(args, kwargs))
            if result is MISSING:
                raise RuntimeError("a node inside it failed.")
            return result
        # `forward`, not `__call__`: the user's hooks should never see a fake tensor.
        return map_module(found, self.fake).forward(*args, **kwargs)
