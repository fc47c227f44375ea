"""Words how each group of ranks first differs from the largest group."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby, zip_longest

from ...model.contents import Contents
from ...model.finding import Finding
from ...model.frames import frame_at
from ...model.graph import Node
from ...model.outline import Event
from ...model.privacy import edited, joined, public
from ...report import listed
from ..findings import guard_part
from .groups import (
    FIRST,
    Difference,
    Group,
    Key,
    RankCompile,
    group_ranks,
    users_line,
)
from .hangs import collective_difference

_MOST_GROUPS = 16
_RECOMPILE, _BREAK = "Recompile", "Graph break"
# By a rank's label, the kind of the compile's own finding that has the same cause.
_SAME_CAUSE = {_RECOMPILE: "recompile", _BREAK: "graph_break"}
_WAITING = "The other ranks wait for it at their next collective."


def rank_findings(contents: Contents) -> Iterator[Finding]:
    groups = group_ranks(contents)
    total = sum(len(group.ranks) for group in groups)
    # Groups that differ from each other may still differ from the largest in one way.
    alike: dict[tuple[object, ...], tuple[Difference, list[int]]] = {}
    for odd in groups[1 : 1 + _MOST_GROUPS]:
        for each in _differences(odd, groups[0]):
            alike.setdefault(each[1:], (each, []))[1].extend(odd.ranks)
    for each, ranks in alike.values():
        own, other = (ranks, groups[0].ranks) if each.is_of_odd else (groups[0].ranks, ranks)
        is_rest = len(other) > 2 and len(own) + len(other) == total
        others = f"the other {len(other):,} ranks" if is_rest else _named(other)
        title = public(f"{_named(own).capitalize()} {_verb(each.verb, own)} ") + each.rest
        title += public(f", while {others} {_verb(each.otherwise, other)}.")
        yield replace(each.finding, title=title, weight=-len(ranks))
    if rest := [rank for group in groups[1 + _MOST_GROUPS :] for rank in group.ranks]:
        title = f"{_named(rest).capitalize()} may differ too, in ways that were not compared."
        yield Finding("ranks", "info", public(title), in_warnings=False)


def with_causes_merged(found: list[Finding]) -> list[Finding]:
    """Fold a recompile or a graph break that only some ranks have into the finding naming them."""

    def place(kind: str | None, finding: Finding) -> tuple[object, ...]:
        # A break's line tells it from others, and its compile may have made no graph.
        path = finding.graph.path[1:] if finding.graph and kind == "recompile" else None
        return kind, finding.source, path

    causes = {place(each.kind, each): each for each in found if each.kind != "ranks"}
    merged, folded = [], set()
    for each in found:
        if each.kind == "ranks" and (own := causes.get(place(_SAME_CAUSE.get(each.label), each))):
            folded.add(id(own))
            more = "" if each.label == _BREAK else each.detail  # A break's is in the other's title.
            detail = joined(" ", filter(None, [own.title, own.detail, more]))
            each = replace(each, detail=detail, advice=each.advice or own.advice)
        merged.append(each)
    return [each for each in merged if id(each) not in folded]


def _named(ranks: Sequence[int]) -> str:
    runs = groupby(enumerate(sorted(ranks)), lambda pair: pair[1] - pair[0])
    parts: list[str] = []
    for run in ([rank for _, rank in pairs] for _, pairs in runs):
        parts += [f"{run[0]} to {run[-1]}"] if len(run) > 2 else map(str, run)
    if len(parts) > 8:
        parts[7:] = ["others"]
    return f"{'ranks' if len(ranks) > 1 else 'rank'} {listed(parts, len(parts))}"


def _verb(phrase: str, ranks: Sequence[int]) -> str:
    """Make a phrase that starts with a plural verb agree with one rank or several."""
    verb, space, rest = phrase.partition(" ")
    singular = {"do": "does", "have": "has"}.get(verb, f"{verb}s")
    return phrase if len(ranks) > 1 else singular + space + rest


def _differences(odd: Group, usual: Group) -> Iterator[Difference]:
    """Give the first difference, and each graver one that a lesser one comes before."""
    hang = collective_difference(odd, usual)
    if hang:
        yield hang
    has_cache = False
    for keys in zip_longest(odd.compiles, usual.compiles):
        if hang and hang.key in keys:
            # What follows may only be its effect, but another function's recompile came first.
            is_before = any(key and key[2] and key[:2] != hang.key[:2] for key in keys)
            if is_before and (found := _compile_difference(odd, usual, keys)):
                yield found
            return
        found = _compile_difference(odd, usual, keys)
        if found:
            yield found
            return
        if not has_cache and (found := _cache_difference(odd, usual, keys[0])):
            has_cache = True
            yield found


def _about(compile: RankCompile, detail: str, advice: str, event: Event | None = None) -> Finding:
    source = frame_at(event.where or event.caller, event.code) if event else None
    return Finding(
        "ranks",
        "warning",
        "",
        public(detail),
        public(advice),
        graph=compile.stages[0].graph if compile.stages else None,
        source=source or frame_at(compile.summary.where),
        in_warnings=False,
    )


def _compile_difference(
    odd: Group, usual: Group, keys: tuple[Key | None, ...]
) -> Difference | None:
    sides = ((odd, usual), (usual, odd))
    extra = [
        (key, own)
        for key, (own, other) in zip(keys, sides, strict=True)
        if key and key not in other.compiles
    ]
    if extra:
        first, own = max(extra, key=lambda pair: pair[0][2] > 0)
        return _extra_compile(own.compiles[first], own is odd, first)
    key = keys[0]
    assert key and keys[1]
    if key != keys[1]:
        compile, other = odd.compiles[key], usual.compiles[keys[1]]
        finding = _about(compile, "They compile the same functions in another order.", "")
        rest = public(f"{compile.name} first")
        return Difference(finding, True, "compile", rest, f"compile {other.name} first", key)
    for own, others in sides:
        compile = own.compiles[key]
        for event, stop in zip(
            compile.events("graph break", "failure"), compile.stops, strict=True
        ):
            if stop not in others.compiles[key].stops:
                detail = edited(event.text, lambda text: text.partition("\n")[0])
                verb = "fail to compile" if event.kind == "failure" else "have a graph break in"
                label = _BREAK if event.kind == "graph break" else ""
                finding = replace(_about(compile, "", "", event), detail=detail, label=label)
                return Difference(finding, own is odd, verb, public(compile.name), "do not", key)
    return _shape_difference(odd.compiles[key], usual.compiles[key], key)


def _extra_compile(compile: RankCompile, is_of_odd: bool, key: Key) -> Difference:
    name = public(compile.name)
    event = next(iter(compile.events("recompile")), None)
    if event is None:
        return Difference(_about(compile, _WAITING, ""), is_of_odd, "compile", name, "do not", key)
    advice, guard = "", next(iter(event.guards), None)
    if guard and guard.subject and guard.old and guard.new:
        subject, old, new = (guard_part(guard, part) for part in ("subject", "old", "new"))
        name += public(" because ") + subject + public(" goes from ") + old + public(" to ") + new
        if ".size()" in guard.subject:
            advice = (
                "Pad every rank's inputs alike, or use torch._dynamo.mark_dynamic on all ranks."
            )
    finding = replace(_about(compile, _WAITING, advice, event), label=_RECOMPILE)
    if guard:
        finding = replace(finding, detail=finding.detail + public(" Failed guard: ") + guard.text)
    return Difference(finding, is_of_odd, "recompile", name, "do not", key)


def _cache_difference(odd: Group, usual: Group, key: Key) -> Difference | None:
    compile, other = odd.compiles[key], usual.compiles[key]
    for cache in ("AOTAutograd", "Inductor"):
        outcomes = ([o for c, o in each.lookups if c == cache] for each in (compile, other))
        for own, theirs in zip(*outcomes, strict=False):
            if own != theirs:
                detail = "Ranks that have a hit wait for those that compile."
                advice = "Warm the cache on every host, or share it between them."
                finding = _about(compile, detail, advice * ("bypass" not in (own, theirs)))
                rest = public(f"a {own} in {cache}'s cache for {compile.name}")
                return Difference(finding, True, "have", rest, f"have a {theirs}", key)
    return None


def _shape_difference(compile: RankCompile, other: RankCompile, key: Key) -> Difference | None:
    for own, theirs in zip(compile.at([FIRST]), other.at([FIRST]), strict=False):
        if own.digest.shapes == theirs.digest.shapes:
            continue
        for node in own.graph.walk():
            twin = theirs.graph.by_id.get(node.id)
            if not twin or twin.look.label != node.look.label:
                continue
            for value, usual in zip(node.outputs, twin.outputs, strict=False):
                are_tensors = value.kind == usual.kind == "tensor"
                if are_tensors and (value.dtype, value.shape) != (usual.dtype, usual.shape):
                    detail = "Each shape is compiled apart, and ranks with less work wait."
                    finding = _about(compile, detail, "")
                    source = users_line([node, *_readers(node)]) or finding.source
                    finding = replace(finding, graph=own.graph, nodes=[node], source=source)
                    rest = public(f"{value} for {node.name} in {compile.name}")
                    return Difference(finding, True, "have", rest, f"have {usual}", key)
    return None


def _readers(node: Node) -> list[Node]:
    """List what reads a node, and what reads those, since Dynamo renames each input first."""
    first = [node.graph.root[id] for id in node.users]
    return first + [node.graph.root[id] for each in first for id in each.users]
