"""Shows what a search for a pattern found, as a short report and as graphs to draw side by side.

Reading a graph takes longer than matching it, so nodes are given by their place in `Graph.nodes`,
and the graphs come from functions that are called only once someone wants a Node or a picture.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from typing import Literal, NamedTuple
from urllib.parse import urlencode

from ..model.annotations import Annotations, annotate
from ..model.contents import Contents, copy_graph, unique_name
from ..model.finding import Finding, first_sentence, user_frame
from ..model.graph import Graph
from ..model.parts import Note, Overlay, Table
from ..model.privacy import edited, joined, public
from ..report import Report, counted

Cause = Literal["op", "argument", "operand_order", "extra_user", "overlap", "check"]


class Pattern(NamedTuple):
    name: str
    # How many ops it has.
    size: int
    read: Callable[[], Graph]


class Hit(NamedTuple):
    """A match. `pattern` is an index into `PatternResults.patterns`."""

    pattern: int
    nodes: tuple[int, ...]


class Near(NamedTuple):
    """A near miss, with its first difference at `node`. `pattern` is an index, as for a Hit."""

    pattern: int
    nodes: tuple[int, ...]
    node: int
    cause: Cause
    text: str
    # The names of the pattern's nodes that stand for `nodes` and `node`.
    agreeing: tuple[str, ...]
    differing: str
    # How many differences there are after the first.
    more: int
    # Equal for misses that one change to the pattern would mend.
    kind: Hashable


class PatternResults(NamedTuple):
    read: Callable[[], Graph]
    patterns: list[Pattern]
    hits: list[Hit]
    # Nearest first.
    misses: list[Near]
    warnings: list[str]


_MOST_LINES = 8
_MOST_PATTERNS = 20
_ADVICE = {
    "op": "Write the pattern with the graph's op.",
    "argument": "Write the pattern with the graph's value.",
    "operand_order": "Swap the operands in the pattern, or register both orders.",
    "extra_user": "Return that value from the pattern too.",
}
_COLOURING, _NUMBER = "pattern", "near_miss"
# Categories take their colours in alphabetical order, so the two that both sides have come first.
_AGREES, _DIFFERS, _MATCHES = "agrees", "differs", "matches"


def _groups(found: PatternResults) -> list[list[Near]]:
    """Group the misses that one change to the pattern would mend, nearest first."""
    groups: dict[object, list[Near]] = {}
    for miss in found.misses:
        groups.setdefault(miss.kind, []).append(miss)
    return list(groups.values())


def _is_several(found: PatternResults) -> bool:
    return len({pattern.name for pattern in found.patterns}) > 1


def _line(found: PatternResults, group: list[Near]) -> str:
    first = group[0]
    whose = f" of {found.patterns[first.pattern].name}" if _is_several(found) else ""
    alike = ", all alike" if len(group) > 1 else ""
    subject = "Each" if alike else "It"
    more = f" {subject} has {counted(first.more, 'more difference')}." if first.more else ""
    return f"{counted(len(group), 'near miss')}{whose}{alike}: {first.text}{more}"


def report(found: PatternResults) -> str:
    head = counted(len(found.hits), "match") if found.hits else "No match"
    if found.hits and _is_several(found):
        names = Counter(found.patterns[hit.pattern].name for hit in found.hits)
        head += ": " + ", ".join(f"{count} of {name}" for name, count in names.most_common())
    groups = _groups(found)
    if not groups:
        head += ", and no near miss" if found.hits else ", and nothing in the graph comes near"
    lines = [f"{head}.", *(_line(found, group) for group in groups[:_MOST_LINES])]
    if rest := groups[_MOST_LINES:]:
        count = counted(sum(map(len, rest)), "more near miss")
        lines.append(f"{count}, of {counted(len(rest), 'kind')}, can be read in .misses.")
    return Report("", [*lines, *found.warnings]).text()


def side_by_side(found: PatternResults, searched: Graph) -> tuple[Contents, str, list[str], str]:
    """Mark the matches and misses on the patterns and on a copy of the graph.

    Returns:
        Those graphs, and the stage, the selected ids and the URL fragment to open them with.
    """
    graph, groups = copy_graph(searched), _groups(found)
    ids = [node.id for node in graph.nodes]
    used = [*(group[0].pattern for group in groups), *(hit.pattern for hit in found.hits)] or [0]
    patterns: dict[int, Graph] = {}
    for number in list(dict.fromkeys(used))[:_MOST_PATTERNS]:
        taken = [graph.name, *(each.name for each in patterns.values())]
        drawn = patterns[number] = found.patterns[number].read()
        drawn.name, drawn.kind = unique_name(found.patterns[number].name, taken), "pattern"
        drawn.path = graph.path
    contents = Contents([*patterns.values(), graph], warnings=found.warnings)
    marks = [(drawn, _pattern_marks(found, groups, n, drawn)) for n, drawn in patterns.items()]
    own = _graph_marks(found, groups, ids)
    own.findings += _findings(found, groups, graph)
    annotate(contents, [*marks, (graph, own)])

    view = {"stage": graph.name, "split": patterns[used[0]].name, "color": _COLOURING}
    selected = [ids[hit.nodes[-1]] for hit in found.hits[:1]]
    if groups:
        selected, view["left"] = [ids[groups[0][0].node]], groups[0][0].differing
    return contents, graph.name, selected, urlencode({**view, "select": selected}, doseq=True)


def _findings(found: PatternResults, groups: list[list[Near]], graph: Graph) -> Iterator[Finding]:
    """Give a finding for each kind of miss. The nearest warns, if nothing matches."""
    for place, group in enumerate(groups[:_MOST_PATTERNS]):
        first, nodes = group[0], [graph.nodes[miss.node] for miss in group]
        name = found.patterns[first.pattern].name
        difference, rest = first_sentence(_without_backticks(first.text))
        title = public(f"The pattern {name} nearly matches in {counted(len(group), 'place')}: ")
        more = public(f"It has {counted(first.more, 'more difference')}.") if first.more else ""
        yield Finding(
            "conversion",
            "info" if place or found.hits else "warning",
            title + difference,
            joined(" ", filter(None, [rest, more])),
            public(_ADVICE.get(first.cause, "")),
            graph,
            nodes,
            user_frame(nodes),
        )
    if found.hits:
        nodes = [graph.nodes[hit.nodes[-1]] for hit in found.hits]
        title = public(f"The pattern matches in {counted(len(nodes), 'place')}.")
        yield Finding("conversion", "info", title, "", "", graph, nodes, user_frame(nodes))
    elif not groups:
        title = public("The pattern matches nowhere, and nothing in the graph comes near.")
        yield Finding("conversion", "warning", title, graph=graph)


def _graph_marks(found: PatternResults, groups: list[list[Near]], ids: list[str]) -> Annotations:
    marks = Annotations("explain")
    parts: dict[str, int | float | str] = {ids[n]: _AGREES for m in found.misses for n in m.nodes}
    parts.update((ids[node], _MATCHES) for hit in found.hits for node in hit.nodes)
    parts.update((ids[miss.node], _DIFFERS) for miss in found.misses)
    numbers: dict[str, int | float | str] = {}
    for number, group in enumerate(groups, 1):
        for miss in group:
            numbers.setdefault(ids[miss.node], number)
            whose = f" of {found.patterns[miss.pattern].name}" if _is_several(found) else ""
            marks.notes.append(
                (ids[miss.node], Note(f"Near miss{whose}", _without_backticks(miss.text)))
            )
    marks.overlays = [
        public(Overlay(_COLOURING, parts, combine="count")),
        Overlay(_NUMBER, numbers, combine="min"),
    ]
    rows = [(_without_backticks(group[0].text), str(len(group))) for group in groups]
    queries = [f"{_NUMBER}={numbers[ids[group[0].node]]}" for group in groups]
    if found.hits or not groups:
        rows.append(
            (
                "None: the pattern matches" if found.hits else "Nothing comes near",
                str(len(found.hits)),
            )
        )
        queries.append(f"{_COLOURING}={_MATCHES}" if found.hits else "")
    marks.tables = [Table("Pattern", tuple(rows), ("First difference", "Places"), tuple(queries))]
    return marks


def _pattern_marks(
    found: PatternResults, groups: list[list[Near]], number: int, drawn: Graph
) -> Annotations:
    own = [group for group in groups if group[0].pattern == number]
    parts: dict[str, int | float | str] = {}
    if own:
        parts.update((name, _AGREES) for group in own for name in group[0].agreeing)
        parts.update((group[0].differing, _DIFFERS) for group in own)
    elif any(hit.pattern == number for hit in found.hits):
        parts = {node.id: _MATCHES for node in drawn if node.op not in ("placeholder", "output")}
    notes = [
        (g[0].differing, Note(counted(len(g), "near miss"), _without_backticks(g[0].text)))
        for g in own
    ]
    return Annotations("explain", [public(Overlay(_COLOURING, parts, combine="count"))], notes)


def _without_backticks(text: str) -> str:
    return edited(text, lambda each: each.replace("`", ""))
