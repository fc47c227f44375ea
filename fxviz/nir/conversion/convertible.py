"""Predicts what `nirtorch.torch_to_nir` would do with each node of an FX graph."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from ...model.errors import FxvizError
from ...model.finding import Finding, first_sentence, user_frame
from ...model.graph import Graph, Node
from ...model.parts import Status
from ...model.privacy import public
from ...report import counted
from .losses import Flow, Loss, flag, getitem_of, is_add
from .meaning import inexpressible_settings

_AUTHOR = "nir_module_map"
_ADDITIONS = (("call_function", "operator.add"), ("call_method", "add"))
_ARITHMETIC = {
    "sub": "subtraction",
    "neg": "negation",
    "mul": "multiplication",
    "truediv": "division",
    "div": "division",
}


def mark_unconvertible(graph: Graph, module_map: Mapping[Any, Any]) -> None:
    """Give each op a `status`, and flag those that would convert but compute something else."""
    from ...fx.snapshot import snapshot_of

    owner = snapshot_of(graph).levels[""].owner if graph.snapshot else None
    if owner is None:
        raise FxvizError(
            "nir_module_map= needs the live model. Pass an nn.Module or a GraphModule."
        )
    classes = {*module_map, *_default_classes()}
    calls = {n.id: type(owner.get_submodule(n.target)) for n in graph if n.op == "call_module"}
    for node in graph.nodes:
        if node.op.startswith("call") and node.look.label != "_assert_is_none":
            node.status, node.reason = _predict(node, calls, classes)
            node.backend = "NIR" if node.status == "delegated" else None
    inputs = [node for node in graph.nodes if node.op == "placeholder"]
    units = {node.id for node in inputs if node is inputs[0] or node.target == "input"}
    units |= {node.id for node in graph.nodes if node.op == "output"} | set(calls)
    losses = list(_silent_losses(Flow(graph, units)))
    modules = {node.target: node for node in reversed(graph.nodes) if node.id in calls}
    for path, node in reversed(modules.items()):
        losses += [(node, text) for text in inexpressible_settings(owner.get_submodule(path))]
    graph.warnings += flag(loss for loss in losses if loss[0].status != "fallback")
    graph.findings[_AUTHOR] = list(_refusals(graph))


def _refusals(graph: Graph) -> Iterator[Finding]:
    by_reason: dict[str, list[Node]] = {}
    for node in graph.nodes:
        if node.status == "fallback" and node.reason:
            by_reason.setdefault(node.reason, []).append(node)
    for reason, nodes in by_reason.items():
        cause, advice = first_sentence(public(reason))
        title = public(f"{counted(len(nodes), 'op')} cannot be converted to NIR: ") + cause
        yield Finding("conversion", "error", title, "", advice, graph, nodes, user_frame(nodes))


def _default_classes() -> Collection[type]:
    try:
        from nirtorch.torch_tracer import DEFAULT_MAP
    except ImportError as error:
        raise FxvizError(
            'nir_module_map= needs nirtorch. Install it with pip install "fxviz[nir]".'
        ) from error
    return list(DEFAULT_MAP)


def _predict(
    node: Node, calls: Mapping[str, type], classes: Collection[type]
) -> tuple[Status, str | None]:
    if kind := calls.get(node.id):
        if kind in classes:
            return "delegated", None
        base = next((base for base in kind.__mro__ if base in classes), None)
        hint = f" Its base class {base.__name__} is, but a subclass needs its own." if base else ""
        return "fallback", f"{kind.__name__} is not in the module map.{hint}"
    if (node.op, node.target) in _ADDITIONS:
        return "delegated", None
    pick = getitem_of(node) if node.op == "call_function" else None
    if pick and type(pick[1]) is int and pick[0] in calls:
        return "unknown", f"It converts only with {calls[pick[0]].__name__} in stateful_modules."
    if is_add(node):
        return "fallback", f"nirtorch takes a + b and a.add(b), but not {node.target}."
    what = _ARITHMETIC.get(node.look.label, node.look.label)
    return "fallback", f"nirtorch has no NIR form for {what}. Move it into a module, and map that."


def _silent_losses(flow: Flow) -> Iterator[Loss]:
    yield from flow.losses()
    for node in flow.nodes.values():
        if node.id in flow.live and is_add(node):
            for id, term in flow.signals[node.id].items():
                if term.times > 1 and term.through is node:
                    yield node, f"counts {id!r} {term.times} times, and NIR allows one edge for it"
