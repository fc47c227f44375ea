"""Completes the stages of a live compile with their inputs, weights' names and modules."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ...fx.snapshot import snapshot_of
from ...fx.values import traced_value
from ...model.graph import Graph, Node
from ..compat import is_lowering
from ..stages import CompileStage
from .inputs import CompiledCall, Given
from .modules import inherit_modules, place_in_root, place_shared, place_sums, tie_gradients
from .patterns import name_patterns
from .running import CompiledSnapshot, Wiring, placeholders, result_name

_TRACED = ("aot_joint_graph", "aot_inference_graph")
_HALVES = ("aot_forward_graph", "aot_backward_graph")
_PIECE = "It is only a piece of the compiled graph, and its inputs are not known."
_RANDOM = (
    "Inductor draws other random numbers than eager mode does. To compare it, compile with "
    "torch._inductor.config.fallback_random = True, or in eval mode."
)
_LOWERING = "Its node {!r} stands for a kernel that only Inductor can make."


def finish(stages: Sequence[CompileStage], graphs: Mapping[CompileStage, Graph]) -> None:
    """Complete one compile's live stages in place. `graphs` has the Document's copy of each."""
    live = [stage for stage in stages if graphs[stage].snapshot]
    wirings: dict[CompileStage, Wiring] = {}
    latest: Wiring | None = None
    for stage in live:
        wirings[stage] = latest = _wire(stage, graphs, wirings, latest)
        _name_weights(graphs[stage], latest, graphs[_first(stage)])
        if stage.step and stage.step.firings and stage.parent:
            name_patterns(graphs[stage.parent], graphs[stage], stage.step.firings)
    inductor_rng = {_first(stage) for stage in live if _uses_inductor_rng(graphs[stage])}
    for stage in live:
        graph, wiring = graphs[stage], wirings[stage]
        if _first(stage) in inductor_rng and _is_aten(graph):
            wiring.obstacle = _RANDOM
        is_joint = stage.logged.kind == "aot_joint_graph" and not stage.step
        # One of Dynamo's ops may become many, and a fault among those needs a finer reference.
        is_reference = stage.logged.kind in _TRACED and not stage.step
        graph.snapshot = CompiledSnapshot(graph, wiring, is_reference)
        for record in () if stage.step else (stage.logged.backend_call, stage.logged.schedule):
            if record:
                graph.extras[type(record)] = record
        if is_joint:
            later = [s for s in live if s is not stage and s.ancestor("aot_joint_graph") is stage]
            forward = (graphs[s] for s in later if s.logged.kind == "aot_forward_graph")
            tie_gradients(graph, [graphs[s] for s in later], next(forward, None))
            if halves := [s for s in later if s.logged.kind in _HALVES]:
                assert halves[0].parent is not None
                parted = [graphs[s] for s in later if s.logged is not stage.logged]
                place_shared(graphs[halves[0].parent], [graphs[s] for s in halves], parted)
    for stage in live:
        graph = graphs[stage]
        if stage.parent in wirings:
            inherit_modules(graph, graphs[stage.parent], stage.step.moves if stage.step else ())
        place_sums(graph)
        if root_class := wirings[stage].call.root_class:
            place_in_root(graph, root_class)


def _first(stage: CompileStage) -> CompileStage:
    """Return the earliest live stage that this one came from."""
    while stage.parent and stage.parent.logged.live:
        stage = stage.parent
    return stage


def _meta(node: Node) -> dict[str, Any]:
    return snapshot_of(node.graph).calls[node.id].meta


def _is_aten(graph: Graph) -> bool:
    """Return whether AOTAutograd made this graph or one of the stages before it."""
    return any("desc" in _meta(node) for node in (*placeholders(graph)[:1], graph.nodes[-1]))


def _uses_inductor_rng(graph: Graph) -> bool:
    return any(node.target.startswith("prims.inductor_seed") for node in graph.walk())


def _wire(
    stage: CompileStage,
    graphs: Mapping[CompileStage, Graph],
    known: Mapping[CompileStage, Wiring],
    latest: Wiring | None,
) -> Wiring:
    graph = graphs[stage]
    if stage.parent not in known:
        wiring = _start(stage, graph, latest)
    else:
        assert stage.parent is not None
        before, earlier = graphs[stage.parent], known[stage.parent]
        wiring = replace(earlier, obstacle=_PIECE if earlier.obstacle == _PIECE else "")
        if _is_aten(graph) and not _is_aten(before):
            wiring.origins, wiring.traced_from = _lifted(graph, before, earlier), before
            wiring.obstacle = wiring.obstacle if _is_traced_from(graph, before) else _PIECE
        else:
            wiring.origins = {k: v for k, v in earlier.origins.items() if k in graph.by_id}
            if not _is_aten(graph) and any(
                n.id not in earlier.origins for n in placeholders(graph)
            ):
                wiring.obstacle = _PIECE
            elif stage.logged.kind == "before_pre_grad_graph" and not stage.step:
                whole = snapshot_of(graph).shares_source(snapshot_of(before))
                is_copy = whole or graph.by_id.keys() == before.by_id.keys()
                wiring.obstacle = wiring.obstacle if is_copy else _PIECE
    if stage.logged.piece:
        wiring.obstacle = _PIECE
    if stage.logged.kind == "aot_backward_graph":
        halves = (s for s in known if s.backward is stage.logged)
        wiring.forward = next((graphs[each] for each in halves), None)
    if "desc" in (meta := _meta(graph.nodes[-1])):
        _describe_results(wiring, graph, meta["desc"], graphs[_first(stage)])
    elif stage.logged.kind == "aot_forward_graph":
        # Saving a generator's state loses the descriptions. Saved values follow the user's results.
        wiring.results = [n if n and n.startswith("Result") else None for n in wiring.results]
    calls = snapshot_of(graph).calls
    if lowering := next((id for id, call in calls.items() if is_lowering(call.target)), None):
        wiring.obstacle = wiring.obstacle or _LOWERING.format(lowering)
    return wiring


def _start(stage: CompileStage, graph: Graph, latest: Wiring | None) -> Wiring:
    """Make the wiring of a stage that has no live parent."""
    inputs = [n for n in placeholders(graph) if not n.id.startswith("tangents_")]
    call, obstacle = stage.logged.call, ""
    if (
        call is None
        and latest
        and stage.logged.kind != "dynamo_output_graph"
        and _by_dynamo(latest)
    ):
        call, inputs, obstacle = latest.call, [], _PIECE
    call = call or CompiledCall.of_placeholders(
        {node.id: traced_value(_meta(node)) for node in inputs}
    )
    attributes = snapshot_of(graph).attributes
    held = [node for node in graph.nodes if node.op == "get_attr" and node.id in attributes]
    given = call.given | {node.target: Given(None, None, attributes[node.id]) for node in held}
    results: list[str | None] = [result_name(n) for n in range(len(_returned(graph)))]
    return Wiring(
        call, {node.id: node.id for node in inputs}, given, results=results, obstacle=obstacle
    )


def _by_dynamo(wiring: Wiring) -> bool:
    return any(each.value is not None for each in wiring.call.given.values())


def _returned(graph: Graph) -> Sequence[Any]:
    args = snapshot_of(graph).calls[graph.nodes[-1].id].args
    return args[0] if isinstance(args[0], list | tuple) else args  # type: ignore[no-any-return]


def _kind(description: Any) -> str:
    return type(description).__name__


def _is_traced_from(graph: Graph, before: Graph) -> bool:
    """Return whether AOTAutograd traced all of `before`. It traces a DDP model piece by piece."""
    traced = {
        source.graph_id for call in snapshot_of(graph).calls.values() for source in call.from_node
    }
    return not traced or id(snapshot_of(before).levels[""].source) in traced


def _lifted(graph: Graph, before: Graph, earlier: Wiring) -> dict[str, str]:
    """Map each input of AOTAutograd's first graph to the input or weight that it came from."""
    olds, origins = placeholders(before), {}
    for node in placeholders(graph) if _is_traced_from(graph, before) else ():
        description = _meta(node).get("desc")
        if _kind(description) == "PlainAOTInput":
            old = olds[description.idx].id if description.idx < len(olds) else ""  # type: ignore[union-attr]
            origin = earlier.origins.get(old)
        else:
            origin = getattr(description, "target", None)
        if origin in earlier.given:
            origins[node.id] = origin
    return origins


def _describe_results(
    wiring: Wiring, graph: Graph, descriptions: Sequence[Any], first: Graph
) -> None:
    if wiring.forward is None:  # A backward graph has only some of the inputs.
        described = (node for node in placeholders(graph) if node.id in wiring.origins)
        wiring.names = {_meta(node).get("desc"): wiring.origins[node.id] for node in described}
    wiring.results, wiring.writes = [], {}
    for place, each in enumerate(descriptions):
        name = None
        if _kind(each) == "PlainAOTOutput":
            name = result_name(each.idx)
        elif _kind(each) == "GradAOTOutput":
            origin = first.by_id.get(wiring.names.get(each.grad_of, ""))
            name = f"The gradient of {_users_name(origin) if origin else each.grad_of.expr()}"
            name += f" ({origin.id})" if origin and name in wiring.results else ""
        elif _kind(each) == "InputMutationAOTOutput" and each.mutated_input in wiring.names:
            wiring.writes[place] = wiring.names[each.mutated_input]
        wiring.results.append(name)


def _users_name(node: Node) -> str:
    if node.look.form == "weight":
        return ".".join(filter(None, (node.module, node.look.label)))
    return node.id.removeprefix("l_").removesuffix("_")


def _name_weights(graph: Graph, wiring: Wiring, first: Graph) -> None:
    """Copy weight names from Dynamo's graph to AOTAutograd's `primals_n` and `argn` inputs."""
    named = {node.target: node for node in first.nodes if node.op == "get_attr"} | first.by_id
    for node in placeholders(graph):
        origin = named.get(wiring.origins.get(node.id, ""))
        if origin and origin.look.form == "weight":
            node.role, node.look, node.scope = origin.role, origin.look, origin.scope
        elif node.look.form == "input" and node.id in wiring.origins:
            node.scope = None  # Dynamo gives an input the module that reads it first.
