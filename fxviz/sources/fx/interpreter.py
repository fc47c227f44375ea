"""Runs a stage as it was when it was captured, on copies of its inputs and weights."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx

from ...schema.graph import Graph, Node
from ...schema.snapshot import NodeFailure, Observer
from .isolation import same_random_state
from .nesting import cloned
from .rebuild import without_out
from .snapshot import FxSnapshot, snapshot_of
from .weights import map_module

# The bodies of other control flow run many times or under vmap, so a node has no one value.
_RUN_ONCE = ("cond", "wrap", "invoke_subgraph", "hints_wrapper", "tag_activation_checkpoint")
# What these leave in memory would show as NaNs, and as errors between stages.
_UNSET = re.compile(r"_?(new_)?empty(_like|_strided|_permuted|_dim_order)?")


def run_stage(
    graph: Graph, args: Sequence[Any], kwargs: Mapping[str, Any], observe: Observer
) -> None:
    """Raises NodeFailure, or FxvizError if the inputs do not fit. Every stage gets one seed."""
    inputs = snapshot_of(graph).levels[""].signature.bind(*cloned((tuple(args), dict(kwargs))))
    with same_random_state(), torch.no_grad():
        torch.default_generator.manual_seed(0)
        _Run(snapshot_of(graph)).graph(graph, inputs, observe)


class _Run:
    def __init__(self, snapshot: FxSnapshot) -> None:
        self.snapshot = snapshot
        # A module that is called twice sees what its first call did to its buffers.
        self.modules: dict[str, Any] = {}

    def graph(self, graph: Graph, inputs: dict[Any, Any], observe: Observer | None) -> Any:
        env = dict(inputs)
        by_live = {node.live: node for node in graph.nodes}
        last_user = {ref.node: node for node in graph.nodes for _, ref in node.refs}

        def value_of(live: fx.Node) -> Any:
            # A weight is copied when it is first wanted, so few copies are alive at once.
            if live not in env:
                env[live] = cloned(self.snapshot.attributes[by_live[live].id])
            return env[live]

        for node in graph.nodes:
            call: Any = self.snapshot.calls.get(node.id)
            try:
                if node.op == "output":
                    return fx.map_arg(call.args[0], value_of)
                if node.op not in ("placeholder", "get_attr"):
                    args, kwargs = fx.map_arg((call.args, call.kwargs), value_of)
                    made = env[node.live] = self._call(node, call, args, kwargs, observe)
                    if _UNSET.fullmatch(node.look.label) and isinstance(made, torch.Tensor):
                        made.zero_()
                    for _, ref in node.refs if node.look.form != "pick" else ():
                        # Where memory is planned, a getitem reads what an op wrote into.
                        if (used := graph.by_id.get(ref.node)) and used.look.form == "scratch":
                            env[used.live] = env[node.live]
            except NodeFailure:
                raise
            except Exception as error:
                # Control flow wraps what its bodies raise.
                inner = error.__cause__ or error.__context__
                raise (
                    inner if isinstance(inner, NodeFailure) else NodeFailure(node, error)
                ) from None
            if observe and node.live in env and node.look.form not in ("scratch", "check"):
                observe(node, env[node.live])
            for _, ref in node.refs:
                if last_user[ref.node] is node and ref.node in graph.by_id:
                    env.pop(graph.by_id[ref.node].live, None)
        return None

    def _call(self, node: Node, call: Any, args: Any, kwargs: Any, observe: Observer | None) -> Any:
        if node.subgraphs:
            return self._with_bodies(node, call, args, kwargs, observe)
        if node.op == "call_method":
            return getattr(args[0], call.target)(*args[1:], **kwargs)
        if node.op == "call_module":
            key = node.graph.prefix + node.target
            if key not in self.modules:
                self.modules[key] = map_module(self.snapshot.attributes[node.id], torch.clone)
            module = self.modules[key]
            if not any(True for _ in module.buffers()):
                del self.modules[key]
            return module.forward(*args, **kwargs)
        if node.look.form == "scratch":
            return None
        if not self.snapshot.is_planned:
            return call.target(*args, **kwargs)
        functional, kwargs = without_out(node, call.target, kwargs)
        return functional(*args, **kwargs)

    def _with_bodies(
        self, node: Node, call: Any, args: Any, kwargs: Any, observe: Observer | None
    ) -> Any:
        def runner(body: Graph, watch: Observer | None) -> Callable[..., Any]:
            signature = self.snapshot.levels[body.prefix].signature
            return lambda *a, **k: self.graph(body, signature.bind(a, k), watch)

        first = node.subgraphs[0]
        if first.kind == "module":
            return runner(first, observe)(*args, **kwargs)
        if first.kind == "partition":
            return runner(first, observe)(*args[1:])
        watch = observe if node.look.label.startswith(_RUN_ONCE) else None
        bodies = iter(node.subgraphs)
        args, kwargs = fx.node.map_aggregate(
            (args, kwargs),
            lambda a: runner(next(bodies), watch) if isinstance(a, fx.GraphModule) else a,
        )
        if node.look.label == "cond":
            return args[1 if args[0] else 2](*args[3])
        return call.target(*args, **kwargs)
