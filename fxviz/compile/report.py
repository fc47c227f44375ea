"""Says what happened to each compile of a trace: the records and report of `doc.compiles`.

All of it comes from the outline, so no graph is read until a node or a difference is asked for.
"""

from __future__ import annotations

import ntpath
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ..matching.linking import match
from ..model.change import Change
from ..model.contents import Contents
from ..model.errors import shortened
from ..model.graph import Graph, Node
from ..model.outline import CompileSummary, Event, Guard, Lookup, Section
from ..report import Cell, Quantity, Report, Rows, counted

_MOST_COMPILES = 40
_MOST_REASONS = 6
_LONGEST = 240
_LONGEST_GUARD = 100


class _Differences(dict[str, Change]):
    """Caches a graph's differences from earlier graphs, by their names."""


def difference(before: Graph, after: Graph) -> Change:
    """Match the graphs of two compiles. The Change is not part of any node's history."""
    known = after.extras.setdefault(_Differences, _Differences())
    change: Change | None = known.get(before.name)
    if change is None or change.before is not before or change.after is not after:
        change = known[before.name] = match(before, after)
    return change


class Reason(str):
    """One thing that happened to a compile. It is a sentence, and has its parts as attributes.

    Attributes:
        kind: Such as `"graph break"`, `"specialisation"` or `"failure"`.
        text: torch's whole message, with its hints.
        where: The user's file and line, such as `"model.py:42"`. It is empty if torch gave none.
        code: That line's text.
        graph: The Graph that it is about, or None.
    """

    kind: str
    text: str
    where: str
    code: str
    graph: Graph | None = None

    @property
    def node(self) -> Node | None:
        """The node that it is about, which has it as a note, or None."""
        return next(nodes_noting(self.graph, self.text), None)


def nodes_noting(graph: Graph | None, text: str) -> Iterator[Node]:
    """Find the nodes that have a note with the same first line as `text`."""
    headline = text.partition("\n")[0]
    for node in graph.walk() if graph else ():
        if any(note.text.partition("\n")[0] == headline for note in node.notes):
            yield node


class RecompileReason(Reason):
    """A guard that failed. `text` is the guard as torch put it.

    Attributes:
        against: The id of the earlier compile that has the guard.
        subject: What it tests, such as `"x.size()[0]"`.
        old: The value or the condition that it was compiled for, as text. None is unknown.
        new: The value in the call that failed it, likewise.
        caller: The line that made that call, where it is known.
        earlier: The first Graph of the earlier compile, or None.
    """

    against: str
    subject: str
    old: str | None
    new: str | None
    caller: str
    earlier: Graph | None = None
    _of: Reason

    @property
    def node(self) -> Node | None:
        return self._of.node

    @property
    def change(self) -> Change | None:
        """The difference between the two compiles' first graphs, or None if either made none."""
        return difference(self.earlier, self.graph) if self.earlier and self.graph else None


@dataclass(frozen=True, repr=False)
class Compile:
    """One compile of one function, with all its attempts.

    Attributes:
        id: Such as `"0/1"`, for the second compile of the first frame. An export's is `"-"`.
        rank: The process's rank, or None.
        function: The function's name.
        where: Its file and line.
        graphs: Its stages.
        breaks: Its graph breaks.
        recompile_reasons: A failed guard for each earlier compile of the function.
        specialisations: The symbolic sizes that were fixed to a number.
        failures: Its error, or what makes an export unsound.
        notes: The rest, such as why it made no graph.
        caches: Each lookup, with its `cache`, `outcome` and `reason`.
        phases: The seconds that each phase took, without those of the others.
        seconds: Their sum, or None if torch logged no time.
    """

    id: str
    rank: int | None
    function: str
    where: str
    graphs: list[Graph]
    breaks: list[Reason]
    recompile_reasons: list[RecompileReason]
    specialisations: list[Reason]
    failures: list[Reason]
    notes: list[Reason]
    caches: list[Lookup]
    phases: dict[str, float]
    seconds: float | None

    def _report(self) -> Report:
        named = " ".join(filter(None, [_label(self), self.function, _bracketed(self.where)]))
        time = () if self.seconds is None else (", ", Quantity(self.seconds, "s"))
        return Report((named, ": ", counted(len(self.graphs), "graph"), time), _details(self))

    def __repr__(self) -> str:
        return self._report().text()

    def _repr_html_(self) -> str:
        return Report("", [_table([self])]).html()


class Compiles(list[Compile]):
    """The compiles, in the order of the log. It prints as a report, and displays as a table."""

    def report(self, most: int | None = None, as_table: bool = False) -> Report:
        """Describe the compiles. Past `most`, those with failures or reasons are kept first."""
        if not self:
            advice = "Load a TORCH_TRACE log, or use record() round torch.compile."
            return Report(f"No compiles. {advice}")

        def rank(index: int) -> tuple[bool, bool]:
            each = self[index]
            explained = each.breaks or each.recompile_reasons or each.specialisations
            return not each.failures, not explained

        kept = [self[index] for index in sorted(sorted(range(len(self)), key=rank)[:most])]
        body: Sequence[Rows | Report] = [_table(kept)] if as_table else [c._report() for c in kept]
        more = [f"and {counted(len(self) - len(kept), 'more compile')}"] * (len(kept) < len(self))
        return Report("", [self.totals(), *body, *more])

    def __repr__(self) -> str:
        return self.report(_MOST_COMPILES).text()

    def _repr_html_(self) -> str:
        return self.report(_MOST_COMPILES, as_table=True).html()

    def totals(self) -> str:
        counts = {
            "graph break": sum(len(each.breaks) for each in self),
            "recompile": sum(bool(each.recompile_reasons) for each in self),
            "specialisation": sum(len(each.specialisations) for each in self),
            "failure": sum(len(each.failures) for each in self),
        }
        seconds = sum(each.seconds or 0 for each in self)
        found = ", ".join(counted(count, noun) for noun, count in counts.items() if count)
        total = counted(len(self), "compile") + f" in {Quantity(seconds, 's')}" * bool(seconds)
        return f"{total}: {found}" if found else total


def compiles_of(contents: Contents) -> Compiles:
    graphs = {graph.name: graph for graph in contents.graphs}
    pairs = ((section, each) for section in contents.outline for each in section.accounts)
    ordered = sorted(pairs, key=lambda pair: pair[1].order)
    return Compiles(_compile(section, account, graphs) for section, account in ordered)


def plain_data(compile: Compile) -> dict[str, Any]:
    """Convert a compile for `fxviz summary --json`, with its graphs by name."""

    def plain(reason: Reason) -> dict[str, Any]:
        fields = {name: value for name, value in vars(reason).items() if name[0] != "_"}
        named = {name: value.name for name, value in fields.items() if isinstance(value, Graph)}
        return fields | named

    lists = ("breaks", "recompile_reasons", "specialisations", "failures", "notes")
    return {
        **vars(compile),
        **{name: list(map(plain, getattr(compile, name))) for name in lists},
        "graphs": [graph.name for graph in compile.graphs],
    }


def _compile(section: Section, account: CompileSummary, graphs: dict[str, Graph]) -> Compile:
    rank = re.fullmatch(r"rank (\d{1,9})", section.path[0])
    reasons = [(event, _reason(event, graphs)) for event in account.events]

    def of(*kinds: str) -> list[Reason]:
        return [reason for event, reason in reasons if event.kind in kinds]

    recompiles = [
        _recompile(guard, event, reason, graphs, first=not index)
        for event, reason in reasons
        if event.kind == "recompile"
        for index, guard in enumerate(event.guards or [Guard("", event.text)])
    ]
    phases = dict(account.phases)
    return Compile(
        account.id,
        int(rank[1]) if rank else None,
        account.title,
        account.where,
        [graphs[name] for name in account.graphs if name in graphs],
        of("graph break"),
        recompiles,
        of("specialisation"),
        of("failure"),
        of("no graph", "abandoned", "cache hit", "note"),
        account.caches[:],
        phases,
        round(sum(phases.values()), 6) if phases else None,
    )


def _reason(event: Event, graphs: dict[str, Graph]) -> Reason:
    headline, _, rest = event.text.partition("\n")
    second = rest.partition("\n")[0].strip().removeprefix("Explanation: ")
    said = f"{headline.rstrip('.:')}. {shortened(second, _LONGEST)}" if second else headline
    reason = Reason(said + _at(event.where, event.code))
    reason.kind, reason.text = event.kind, event.text
    reason.where, reason.code, reason.graph = event.where, event.code, graphs.get(event.graph)
    return reason


def _recompile(
    guard: Guard, event: Event, whole: Reason, graphs: dict[str, Graph], first: bool
) -> RecompileReason:
    where, code = (event.where, event.code) if first else (guard.where, guard.code)
    said = guard.text
    if guard.old or guard.new:
        spelled = f" ({said})" if len(said) <= _LONGEST_GUARD else ""
        said = f"{guard.subject}: {guard.old or 'unknown'} -> {guard.new or 'unknown'}{spelled}"
    said += f", against {guard.against}" if guard.against else ""
    called = f", called from {_short(event.caller)}" if event.caller and first else ""
    reason = RecompileReason(said + called + _at(where, code))
    reason.kind, reason.text, reason.where, reason.code = event.kind, guard.text, where, code
    reason.where = where or event.caller
    reason.against, reason.subject, reason.caller = guard.against, guard.subject, event.caller
    reason.old, reason.new = guard.old or None, guard.new or None
    reason.graph, reason.earlier = whole.graph, graphs.get(guard.graph)
    reason._of = whole if first else _reason(Event("recompile", ""), {})
    return reason


def _details(compile: Compile) -> list[Cell]:
    """Give a line for each reason. Only the first failed guard is spelled out."""
    guards = compile.recompile_reasons
    details = [("recompile", str(each)) for each in guards[:1]]
    if len(guards) > 1:
        details.append(("also failed", f"the guards of {', '.join(g.against for g in guards[1:])}"))
    implied = ("cache hit", "no graph") if compile.failures else ("cache hit",)
    notes = [each for each in compile.notes if each.kind not in implied]
    for reasons in (compile.breaks, compile.specialisations, compile.failures, notes):
        details += [(each.kind, str(each)) for each in reasons[:_MOST_REASONS]]
        if len(reasons) > _MOST_REASONS:
            details.append((reasons[-1].kind, f"and {len(reasons) - _MOST_REASONS:,} more"))
    if compile.caches:
        lookups = Counter(
            f"{each.cache} {each.outcome}{f' ({each.reason})' if each.reason else ''}"
            for each in compile.caches
        )
        said = (text + (f" ×{count}" if count > 1 else "") for text, count in lookups.items())
        details.append(("caches", ", ".join(said)))
    if len(compile.phases) > 1:
        times = (f"{name} {Quantity(seconds, 's')}" for name, seconds in compile.phases.items())
        details.append(("time", ", ".join(times)))
    return [f"{title}: {text}" for title, text in details]


def _table(compiles: Sequence[Compile]) -> Rows:
    rows: list[list[Cell]] = []
    for each in compiles:
        time = "" if each.seconds is None else Quantity(each.seconds, "s")
        function: Cell = [each.function, _short(each.where)]
        rows.append([_label(each), function, len(each.graphs), time, _details(each)])
    return Rows(rows, ("compile", "function", "graphs", "time", "why"))


def _label(compile: Compile) -> str:
    return compile.id if compile.rank is None else f"rank {compile.rank} {compile.id}"


def _short(where: str) -> str:
    return ntpath.basename(where)


def _bracketed(where: str) -> str:
    return f"({_short(where)})" if where else ""


def _at(where: str, code: str) -> str:
    return f" [{_short(where)}{f': {code}' if code else ''}]" if where else ""
