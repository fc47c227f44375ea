"""Assigns the ops of a lowered graph to the kernel calls of its generated code.

Inductor lists an op under every kernel that computes it, and often under those that only read its
result. An op belongs to the library call that is named for it, or else to the first generated
kernel that lists it.
"""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ...model.graph import Graph, Node
from ...model.parts import Code, Kernel, Note, Overlay, Table
from ...model.privacy import public
from ..compiles import LoggedGraph, unpack
from ..links import kernel_pairs
from ..memory import is_op, is_view
from .buffers import calls_op, infer
from .program import KernelCall, Program, excerpt, read_program, without_constants
from .scheduling import FusionRefusal, Schedule

_Listed = dict[KernelCall, list[Node]]
# The wrapper runs these itself, though the kernels of their bodies list them.
_CONTROL_FLOW = ("cond", "while_loop", "invoke_subgraph")


@dataclass
class Site:
    """A kernel call, and the ids of its ops in graph order."""

    call: KernelCall
    # Its label, with a number if several calls share the label.
    name: str
    ops: list[str] = field(default_factory=list)
    # Whether its ops belong to another kernel, as when it only changes an operand's layout.
    is_auxiliary: bool = False


@dataclass
class Lowered:
    """The kernel calls that a graph keeps in `extras`, so that a profile can be matched to it."""

    sites: list[Site]
    branches: bool
    is_backward: bool
    # The cache key, as a profiler prints it. It is "None" for an uncached graph, and "" if unknown.
    key: str


def add_kernels(graph: Graph, logged: LoggedGraph, is_backward: bool) -> None:
    program = read_program(without_constants("\n".join(map(unpack, logged.code.values())), graph))
    find = _finder(graph)
    schedule = logged.schedule if logged.schedule and logged.schedule.kernels else None
    listed = _from_schedule(program, schedule, find) if schedule else {}
    mapped = _from_maps(graph, program, logged.maps) if logged.maps and not schedule else {}
    if not program.calls:
        return
    listed |= mapped or ({} if schedule else _from_fragments(graph, program))
    known = {
        call: own
        for call, nodes in listed.items()
        if (own := _own_op(call, nodes, bool(schedule)) if call.is_library else nodes)
    }
    is_partial = len(known) < len(program.calls)
    inferred = infer(graph, program, known) if is_partial else {}
    sites = _sites(graph, program, known | inferred, bool(schedule) and program.branches)

    values: dict[str, int | float | str] = {}
    for site in sites:
        call, is_guess = site.call, site.call in inferred
        lines = excerpt(call.code) if call.code and not call.is_library else ()
        kernel = Kernel(site.name, f"≈ {call.kind}" if is_guess else call.kind, lines)
        title = (
            f"{call.label} (its ops are inferred)"
            if is_guess and call not in mapped
            else call.label
        )
        for id in () if site.is_auxiliary else site.ops:
            graph[id].kernel, values[id] = kernel, call.label
        if call.code and not site.ops:
            graph.summary[site.name] = Code(site.name, call.code)
        readers = (node for node in mapped.get(call, ()) if not calls_op(call, node))
        for node in dict.fromkeys([*map(graph.__getitem__, site.ops), *readers]):
            if call.code and Code(title, call.code) not in node.blocks:
                node.blocks += (Code(title, call.code),)
    for call, nodes in listed.items():
        for node in nodes:
            values.setdefault(node.id, call.label)
    _group_views(graph, {site.name: site.call for site in sites})
    if values:
        graph.overlays["kernel"] = public(Overlay("kernel", values, combine="count"))
    graph.summary["Kernels"] = _counts(sites, inferred)
    for refusal in schedule.refusals if schedule else ():
        _add_refusal(graph, refusal, find)
    key = logged.cache_key or ("None" if schedule else "")
    graph.extras[Lowered] = Lowered(sites, program.branches, is_backward, key)


def _finder(graph: Graph) -> Callable[[Iterable[Any]], list[Node]]:
    """Make a function that maps live FX nodes to this graph's nodes, in graph order."""
    by_live = {id(node.live): node for node in graph.walk() if node.live is not None}

    def find(ops: Iterable[Any]) -> list[Node]:
        found = (by_live.get(id(op)) if by_live else graph.by_id.get(op.name) for op in ops)
        calls = (node for node in found if node and node.op.startswith("call"))
        nodes = {node for node in calls if not node.target.endswith(_CONTROL_FLOW)}
        return sorted(nodes, key=lambda node: graph.positions[node.id])

    return find


def _from_schedule(
    program: Program, schedule: Schedule, find: Callable[[Iterable[Any]], list[Node]]
) -> _Listed:
    by_result = {call.result: call for call in program.calls if call.result}
    waiting: dict[str, deque[KernelCall]] = defaultdict(deque)
    for each in program.calls:
        waiting[each.name].extend(() if each.result else (each,))
    listed: _Listed = {}
    for kernel in schedule.kernels:
        call = by_result.get(kernel.result)
        if call is None and waiting[kernel.name]:
            call = waiting[kernel.name].popleft()
        if call:
            exact, nodes = find([kernel.exact] if kernel.exact else []), find(kernel.ops)
            named = [node for node in nodes if call.is_library and calls_op(call, node)]
            listed[call] = [n for n in exact if calls_op(call, n)] or named[-1:] or exact or nodes
    return listed


def _from_maps(graph: Graph, program: Program, maps: bytes) -> _Listed:
    """List each call's ops from the provenance maps.

    A backward graph's maps may still hold forward's kernels, which are skipped.
    """
    by_label: dict[str, list[KernelCall]] = defaultdict(list)
    for call in program.calls:
        by_label[call.label].append(call)
    by_name = {name: call for call in program.calls if not call.handle for name in call.names}
    has_code = bool(program.calls)
    listed: _Listed = defaultdict(list)
    for id, label in kernel_pairs(maps):
        if id not in graph.by_id:
            continue
        name = label.partition(":")[0]
        if label not in by_label and name in by_name:
            by_name[name].handle = by_name[name].handle or label
            by_label[label].append(by_name[name])
        elif label not in by_label and not has_code:
            program.calls.append(KernelCall(name, "kernel", handle=label))
            by_label[label].append(program.calls[-1])
        for call in by_label.get(label, ()):
            listed[call].append(graph.by_id[id])
    return dict(listed)


def _from_fragments(graph: Graph, program: Program) -> _Listed:
    """List each kernel's ops from the comment above it, which describes only its first call."""
    first = {call.name: call for call in reversed(program.calls)}
    listed = {
        call: [
            graph.by_id[id]
            for id, target in program.fragments.get(name, ())
            if id in graph.by_id and graph.by_id[id].target.endswith(target)
        ]
        for name, call in first.items()
    }
    return {call: nodes for call, nodes in listed.items() if nodes}


def _own_op(call: KernelCall, nodes: list[Node], is_exact: bool) -> list[Node]:
    """Pick a library call's own op among `nodes`.

    Old maps have one entry for all calls of an op, and then the op is unknown.
    """
    named = [node for node in nodes if calls_op(call, node)]
    if len(named) > 1:
        return [max(named, key=lambda n: n.graph.root.positions[n.id])] if call.handle else []
    return named or (nodes[-1:] if is_exact or len(nodes) == 1 else [])


def _sites(
    graph: Graph, program: Program, listed: Mapping[KernelCall, list[Node]], as_listed: bool
) -> list[Site]:
    """Make a Site for each call, and give each op to the first call that lists it.

    `as_listed` uses the order of `listed`, since a branch's code is written above its caller.
    """
    counts, seen = Counter(call.label for call in program.calls), Counter[str]()
    sites = []
    for call in program.calls:
        seen[call.label] += 1
        number = f" #{seen[call.label]}" if counts[call.label] > 1 else ""
        sites.append(Site(call, call.label + number))
    taken: set[str] = set()
    order = {call: place for place, call in enumerate(listed)} if as_listed else {}
    for site in sorted(sites, key=lambda s: (not s.call.is_library, order.get(s.call, 0))):
        ids = sorted(
            {node.id for node in listed.get(site.call, ())}, key=graph.positions.__getitem__
        )
        own = [id for id in ids if id not in taken]
        site.ops, site.is_auxiliary = own or ids[-1:], not own
        taken.update(own)
    return sites


def _group_views(graph: Graph, calls: Mapping[str, KernelCall]) -> None:
    """Group each view, which runs no kernel, with the kernel that reads or else writes it."""
    free = [n for n in graph.walk() if not n.kernel and (is_view(n) or n.look.form == "pick")]
    for node in reversed(free):
        kernels = {graph[id].kernel for id in node.users}
        if len(kernels) == 1 and node.look.form != "pick":
            node.kernel = kernels.pop()
    for node in free:
        if not node.kernel and node.inputs:
            node.kernel = graph[node.inputs[0]].kernel
        if node.kernel and (call := calls[node.kernel.name]).code:
            node.blocks += (Code(f"Drawn with {call.label}", call.code),)


def _counts(sites: list[Site], inferred: Mapping[KernelCall, Any]) -> Table:
    kinds = Counter(site.call.kind for site in sites)
    rows = [(kind, f"{count:,}") for kind, count in kinds.most_common()]
    if inferred:
        rows.append(("whose ops are inferred (≈)", f"{len(inferred):,}"))
    if unknown := sum(not site.ops for site in sites):
        rows.append(("whose ops are unknown", f"{unknown:,}"))
    return public(Table("Kernels", tuple(rows), ("Kind", "Calls")))


def _add_refusal(
    graph: Graph, refusal: FusionRefusal, find: Callable[[Iterable[Any]], list[Node]]
) -> None:
    producers, consumers = (list(filter(is_op, find(ops))) for ops in refusal[:2])
    if not producers or not consumers or producers[-1] is consumers[-1]:
        return
    producer, inside = producers[-1], set(consumers)
    reached = ((id, _first_reader(graph[id], inside)) for id in producer.users)
    user, consumer = next(((id, node) for id, node in reached if node), ("", consumers[-1]))
    text = f"Inductor did not fuse {producer.id} with {consumer.id}: {refusal.reason}."
    if producer.kernel and producer.kernel == consumer.kernel:
        text += " They are separate loops of one kernel."
    note = public(Note(f"not fused: {refusal.reason}", text, "info", user))
    if note not in producer.notes:
        producer.notes += (note,)


def _first_reader(node: Node, among: set[Node]) -> Node | None:
    """Return the first node in `among`, starting at `node` and looking through views."""
    if is_view(node) or node.look.form == "pick":
        behind = (_first_reader(node.graph[id], among) for id in node.users)
        if found := next(filter(None, behind), None):
            return found
    return node if node in among else None
