"""Gives a finding for each cause of a failed compile, a recompile or a graph break.

All of it comes from the outline, so no graph is read until a finding's nodes are asked for.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple

from ..model.contents import Contents
from ..model.errors import sentence, shortened
from ..model.finding import Finding, FindingKind, LazyNodes, Severity
from ..model.frames import frame_at
from ..model.graph import Graph
from ..model.outline import CompileSummary, Event, Guard
from ..model.privacy import edited, joined, public, public_part
from ..report import Quantity, counted, listed
from .report import compiles_of, nodes_noting

_LONGEST = 300
_SIZE = re.compile(r"(.+)\.size\(\)\[(\d+)\]")
_RESUMED = re.compile(r", resumed.*")
# Dynamo gives these hints with any break, and they say nothing of the user's code.
_GENERAL_HINT = re.compile("fundamental|report|file an issue|open an issue|GitHub|Dynamo bug", re.I)


class _Case(NamedTuple):
    """One event, with the compile and the rank that had it."""

    event: Event
    compile: CompileSummary
    rank: tuple[str, ...]

    @property
    def function(self) -> str:
        return _RESUMED.sub("", self.compile.title) or "a function"

    @property
    def guard(self) -> Guard:
        return self.event.guards[0] if self.event.guards else Guard("", self.event.text)


def compile_findings(contents: Contents) -> Iterator[Finding]:
    graphs = {graph.name: graph for graph in contents.graphs}
    cases = [
        _Case(event, account, section.path[:-1])
        for section in contents.outline
        for account in section.accounts
        for event in account.events
    ]
    cases.sort(key=lambda case: case.compile.order)

    def by_line(case: _Case) -> Hashable:
        return _first_line(case.event.text), case.event.where

    for group in _grouped(cases, "failure", by_line):
        # At the limit the function runs eagerly, which is a cost of its recompiles.
        event = group[0].event
        falls_back = event.text.startswith(("Unsupported", "RecompileLimitExceeded"))
        if not (_is_at_limit(event) and falls_back):
            yield _failure(group, graphs)
    for group in _by_cause(cases):
        yield _recompile(group, graphs)
    for group in _grouped(cases, "graph break", by_line):
        yield _graph_break(group, graphs)


def compile_headlines(contents: Contents) -> list[str]:
    compiles = compiles_of(contents)
    return [public(compiles.totals())] if compiles else []


def _grouped(cases: list[_Case], kind: str, key: Callable[[_Case], Hashable]) -> list[list[_Case]]:
    groups: dict[Hashable, list[_Case]] = defaultdict(list)
    for case in cases:
        if case.event.kind == kind:
            groups[key(case)].append(case)
    return list(groups.values())


def _by_cause(cases: list[_Case]) -> list[list[_Case]]:
    """Group recompiles. A size that changes also recompiles what follows each graph break."""
    causes: dict[Hashable, Hashable] = {}

    def cause(case: _Case) -> Hashable:
        guard, file = case.guard, case.compile.where.rpartition(":")[0]
        own = case.function, file, guard.subject or guard.text
        if not _SIZE.fullmatch(guard.subject):
            return own
        first = causes.setdefault((case.function, file, guard.old, guard.new), own)
        return first if _RESUMED.search(case.compile.title) else own

    return _grouped(cases, "recompile", cause)


def _on_one_rank(group: list[_Case]) -> list[_Case]:
    """Keep the cases of the rank that has most, so that no figure grows with the job's size."""
    ((rank, _),) = Counter(case.rank for case in group).most_common(1)
    return [case for case in group if case.rank == rank]


def _failure(group: list[_Case], graphs: dict[str, Graph]) -> Finding:
    case = group[0]
    headline, rest, hint = _parts(case.event.text)
    name = case.compile.title or "a function"
    doing = name if name.startswith("torch.") else f"Compiling {name}"
    title = public(f"{doing}{_ranks(group)} went wrong: ") + headline
    return _finding("failure", "error", title, rest, hint, group, graphs)


def _graph_break(group: list[_Case], graphs: dict[str, Graph]) -> Finding:
    own = _on_one_rank(group)
    headline, rest, hint = _parts(own[0].event.text)
    count = counted(len({id(case.compile) for case in own}), "graph break")
    title = public(f"Dynamo made {count} in {own[0].function}{_ranks(group)}: ") + headline
    if skipped := [e for e in own[0].compile.events if e.kind == "no graph"]:
        rest = joined(" ", filter(None, [rest, _parts(skipped[0].text)[0]]))
    return _finding("graph_break", "warning", title, rest, hint, own, graphs)


def _recompile(group: list[_Case], graphs: dict[str, Graph]) -> Finding:
    own = _on_one_rank(group)
    first = own[0].guard
    title = public(f"{own[0].function} had {counted(len(own), 'recompile')}{_ranks(group)}")
    if first.subject and first.old and first.new:
        alike = (case.guard for case in own if case.guard.subject == first.subject)
        values = list(dict.fromkeys(guard_part(guard, "new") for guard in alike if guard.new))
        title += public(", since ") + guard_part(first, "subject") + public(" changed from ")
        title += guard_part(first, "old") + public(" to ") + listed(values) + public(".")
    elif own[0].event.guards:
        title += public(", since this guard failed: ") + _parts(first.text)[0]
    else:
        title += public(", and torch did not find which guard failed.")
    detail = []
    if seconds := sum(time for case in own for _, time in case.compile.phases):
        detail.append(public(f"That took {Quantity(seconds, 's')}."))
    if any(_is_at_limit(event) for case in own for event in case.compile.events):
        detail.append(public("It reached recompile_limit, so other calls run eagerly."))
    return _finding("recompile", "warning", title, joined(" ", detail), _advice(first), own, graphs)


def _is_at_limit(event: Event) -> bool:
    return event.kind != "recompile" and bool(re.search("recompile.limit", event.text, re.I))


def _advice(guard: Guard) -> str:
    if _SIZE.fullmatch(guard.subject):
        if {guard.old, guard.new} & {"0", "1"}:
            return public("Dynamo compiles sizes of 0 and 1 apart. Pad such inputs to 2 or more.")
        return public(
            "Call torch._dynamo.mark_dynamic(tensor, dimension) on the input before the first "
            "call, or pad it to one size."
        )
    if re.fullmatch(r"[\d.e-]+", guard.new) and re.fullmatch(r"[\w.]+(?<!ndim)", guard.subject):
        return public("Hold the number in a tensor, or keep it the same from call to call.")
    if guard.subject:
        return public("Keep it the same from call to call, if one compile should serve them all.")
    return ""


def guard_part(guard: Guard, name: str) -> str:
    """Give a guard's subject or value, which is public where a saved guard would keep it."""
    text: str = getattr(guard, name)
    return public(text) if getattr(public_part(guard), name) == text else text


def _ranks(group: list[_Case]) -> str:
    ranks = list(dict.fromkeys(case.rank[0] for case in group if case.rank))
    return f" on {ranks[0] if len(ranks) == 1 else counted(len(ranks), 'rank')}" if ranks else ""


def _first_line(text: str) -> str:
    return text.strip().partition("\n")[0]


def _parts(message: str) -> tuple[str, str, str]:
    """Split torch's message into its first line, its explanation and its hints."""

    def rest(text: str) -> str:
        opening = re.split(r"\n\s*(?:\n|Hint: )", text.strip())[0].partition("\n")[2]
        return shortened(" ".join(opening.split()).removeprefix("Explanation: "), _LONGEST)

    def hints(text: str) -> str:
        found = re.findall(r"^\s*Hint: (.+)", text, re.MULTILINE)
        return " ".join([hint for hint in found if not _GENERAL_HINT.search(hint)][:2])

    headline = edited(message, lambda text: shortened(_first_line(text).rstrip(":"), _LONGEST))
    return sentence(headline), edited(message, rest), edited(message, hints)


def _finding(
    kind: FindingKind,
    severity: Severity,
    title: str,
    detail: str,
    advice: str,
    group: list[_Case],
    graphs: dict[str, Graph],
) -> Finding:
    case = next((case for case in group if case.event.graph in graphs), group[0])
    event, graph = case.event, graphs.get(case.event.graph)
    source = frame_at(event.where or event.caller or case.compile.where, event.code)
    headline = edited(event.text, lambda text: text.partition("\n")[0])
    return Finding(
        kind,
        severity,
        title,
        detail,
        advice,
        graph,
        LazyNodes(lambda: nodes_noting(graph, headline)),
        source,
        warning=headline if kind == "failure" else "",
        weight=len(group),
    )
