"""Gives a finding for each op that the user wrote and that fell back."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from ..format.wire import backend_reason
from ..matching.outcome import is_lowered
from ..model.contents import Contents
from ..model.finding import Finding, user_frame
from ..model.graph import Graph, Node
from ..model.outline import PARTITION
from ..model.privacy import joined, public
from ..ops.backends import backend_name
from ..report import Quantity, counted, listed, shown
from .fixes import call_of, origin_of
from .report import Delegation, Fix, delegation_of
from .summary import shares_of

# A fallback that splits no partition is a cost if it has this share of the time or the FLOPs.
_COSTLY_SHARE = 0.1
_MOST_REASONS = 2


def fallback_findings(contents: Contents) -> Iterator[Finding]:
    for graph in _last_lowered(contents):
        report = delegation_of(graph)
        if report.partitions or any(fix.reasons for fix in report.fixes):
            yield from _findings(report)
        elif count := report.total.fallback:
            title = f"None of the {counted(count, 'op')} of {graph.name!r} is delegated."
            advice = "To run them in a backend, lower the program with that backend's partitioner."
            yield Finding("fallback", "info", public(title), "", public(advice), graph)


def delegation_headlines(contents: Contents) -> Iterator[str]:
    graphs = sorted(_last_lowered(contents), key=lambda graph: graph.path == ("forward",))
    for report in map(delegation_of, graphs[-1:]):
        for label, share in shares_of(report):
            if share is not None:
                yield public(f"Delegated {label}: {shown(share)}")
        yield public(counted(report.partitions, "partition"))


def _last_lowered(contents: Contents) -> list[Graph]:
    """List the lowered stages that no lowered stage follows, without NIR's predictions."""
    lowered = [g for g in contents.graphs if g.loaded and g.kind != PARTITION and is_lowered(g)]
    earlier = set()
    for graph in lowered:
        while graph.incoming and (graph := graph.incoming.before) not in earlier:
            earlier.add(graph)
    return [graph for graph in lowered if graph not in earlier and not _is_for_nir(graph)]


def _is_for_nir(graph: Graph) -> bool:
    refused = (f.kind == "conversion" for kept in graph.findings.values() for f in kept if f.nodes)
    return "NIR" in _backends(graph) or (not _backends(graph) and any(refused))


def _backends(graph: Graph) -> Counter[str]:
    return Counter(node.backend for node in graph.by_id.values() if node.backend)


def _findings(report: Delegation) -> Iterator[Finding]:
    """Give each op one finding: alone if fixing it alone pays, or else with those that it needs."""
    said: set[str] = set()
    for fix in sorted(report.fixes, key=lambda fix: len(fix.ops) > 1):
        if said.isdisjoint(fix.ops):
            said.update(fix.ops)
            yield _finding(report, fix)
    for fix in report.fixes:
        for op in fix.ops:
            if op not in said:
                said.add(op)
                nodes = [node for node in fix.nodes if origin_of(node) == op]
                reasons = list(dict.fromkeys(node.reason for node in nodes if node.reason))
                yield _finding(report, Fix((op,), None, nodes, None, reasons, []), fix)


def _finding(report: Delegation, fix: Fix, joint: Fix | None = None) -> Finding:
    graph, saved = report.graph, max(fix.partitions_saved or 0, 0)
    calls = Counter(op for op, _ in {(origin_of(node), call_of(node)) for node in fix.nodes})
    subject = listed([f"{counted(calls[op], 'call')} of {op}" for op in fix.ops])
    moved = graph.overlays.get("delegation_change")
    is_new = moved is not None and any(moved.values.get(n.id) == "lost" for n in fix.nodes)
    verb = "now " * is_new + ("falls back" if calls.total() == 1 else "fall back")

    costs = [f"{saved:,} of {counted(report.partitions, 'partition')}"] * bool(saved)
    share, of_what = _share(graph, fix)
    if share >= _COSTLY_SHARE:
        costs.append(f"{Quantity(share, 'share')} of the {of_what}")
    title = f"{subject} {verb}" + (f", which costs {listed(costs)}." if costs else ".")

    detail = [public(_where(fix.nodes))]
    if joint:
        others = listed([op for op in joint.ops if op not in fix.ops])
        gain = counted(joint.partitions_saved or 0, "partition")
        detail.append(public(f"Fixing it together with {others} would save {gain}."))
    elif fix.partitions_saved is not None and not saved:
        detail.append(public("Fixing this alone would save no partition."))
    detail.append(public(_pieces(fix)))
    detail += map(backend_reason, fix.reasons[:_MOST_REASONS])
    if len(fix.reasons) > _MOST_REASONS:
        detail.append(public("Its nodes have more reasons."))
    is_cost = bool(costs) or is_new
    return Finding(
        "fallback",
        "warning" if is_cost else "info",
        public(title),
        joined(" ", filter(None, detail)),
        public(_advice(graph, fix)) if is_cost else "",
        graph,
        fix.nodes,
        user_frame(fix.nodes),
        # As `Delegation.fixes` ranks them, after any that an earlier lowering did not have.
        weight=is_new + 1 / (2 + report.fixes.index(joint or fix)),
    )


def _share(graph: Graph, fix: Fix) -> tuple[float, str]:
    """Give a fix's share of the time once that is measured, and until then of the FLOPs."""
    name, words = ("time_ms", "measured time") if fix.time_ms else ("flops", "counted FLOPs")
    values = graph.overlays[name].values if name in graph.overlays else {}
    # The ops of a closed delegate are not counted, so the others' share would seem too large.
    if name == "flops" and any(node.status == "unknown" for node in graph.nodes):
        return 0, words
    total = sum(value for value in values.values() if not isinstance(value, str))
    own = fix.time_ms or sum(float(values.get(node.id, 0)) for node in fix.nodes)
    return own / total if total else 0, words


def _pieces(fix: Fix) -> str:
    """Name what the user's op was decomposed into, since the backend's reasons are about those."""
    labels = list(dict.fromkeys(node.look.label for node in fix.nodes))
    if all(any(op.strip("_") in label for op in fix.ops) for label in labels):
        return ""
    return f"It was decomposed, and what falls back is {listed(labels, most=5)}."


def _where(nodes: list[Node]) -> str:
    modules = [repr(module) for module in dict.fromkeys(node.module for node in nodes) if module]
    return f"It is in {listed(modules, most=2)}." if modules else ""


def _advice(graph: Graph, fix: Fix) -> str:
    backends = [backend_name(name) for name, _ in _backends(graph).most_common(1)]
    backend = backends[0] if backends else "the backend"
    advice = f"Write {listed(fix.ops)} with ops that {backend} takes."
    if not fix.reasons:
        advice += " Lower inside fxviz.record(), or with fxviz run, to get the backend's reasons."
    return advice
