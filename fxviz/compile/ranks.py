"""Groups the ranks of a trace that agree, and finds where each other group first differs.

Each compile stores a digest of its graphs' collectives and shapes, which is made from their text.
A digest leaves out what differs in a healthy job: devices, constants, addresses and times. Ranks
are grouped by their digests, and a graph is parsed only to explain two that differ.
"""

from __future__ import annotations

import hashlib
import ntpath
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby, zip_longest
from typing import Literal, NamedTuple

from ..model.contents import Contents
from ..model.finding import Finding
from ..model.graph import Graph, Node
from ..model.outline import CompileSummary, Digest, Event
from ..model.parts import Frame
from ..model.privacy import edited, private, public, public_part
from .collectives import collectives, group_of, op_of, operands, operation, printed_collectives
from .compiles import unpack
from .locations import is_users
from .stages import CompileStage

_FIRST = "dynamo_output_graph"
# DTensor's collectives first appear after Dynamo's graph, and Inductor may reorder them.
_LEVELS = (
    (_FIRST,),
    ("aot_forward_graph", "aot_inference_graph"),
    ("aot_backward_graph",),
    ("inductor_post_grad_graph", "after_post_grad_graph"),
)
_TYPE = re.compile(r': "(\w+\[[^\]\n]*\])')
_RANK = re.compile(r"rank (\d{1,9})")
_MOST_GROUPS = 16
_HANGS = "The job hangs or gives wrong results unless all ranks call the same collectives in order."
_SAME_CALLS = "Call the collective on every rank, outside any branch on the rank or on its data."
_WAITING = "The other ranks wait for it at their next collective."


def _hashed(*parts: str) -> str:
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:12] if parts else ""


_WORLD = _hashed("0")


def digests(stages: Sequence[CompileStage], known: dict[tuple[str, bytes], Digest]) -> list[Digest]:
    """Make a digest for each stage of a compile. `known` has those of the texts seen so far."""
    found = []
    for stage in stages:
        key = kind, packed = stage.logged.kind, stage.logged.text
        if stage.step or not any(kind in level for level in _LEVELS):
            found.append(Digest())
            continue
        if key not in known:
            calls, groups = printed_collectives(text := unpack(packed))
            shapes = dict.fromkeys(_TYPE.findall(text)) if kind == _FIRST else {}
            known[key] = Digest(
                _hashed(*calls), _hashed(*shapes), tuple(map(_hashed, sorted(groups)))
            )
        found.append(known[key])
    return found


class _Stage(NamedTuple):
    graph: Graph
    digest: Digest


@dataclass
class _Compile:
    summary: CompileSummary
    stages: list[_Stage]

    def events(self, *kinds: str) -> list[Event]:
        return [each for each in self.summary.events if each.kind in kinds]

    def at(self, level: Sequence[str]) -> list[_Stage]:
        return [each for each in self.stages if each.graph.kind in level]

    @property
    def name(self) -> str:
        return self.summary.title.partition(",")[0] or f"compile {self.summary.id}"

    @property
    def stops(self) -> list[tuple[str, str]]:
        """Its graph breaks and failures. Ranks on other hosts may keep the code elsewhere."""
        return [(e.kind, ntpath.basename(e.where)) for e in self.events("graph break", "failure")]

    @property
    def lookups(self) -> list[tuple[str, str]]:
        return [(each.cache, each.outcome) for each in self.summary.caches]


# A function's name and place, and how often the rank had compiled it before.
_Key = tuple[str, str, int]


@dataclass
class _Group:
    """Ranks that agree, and the compiles of the first of them."""

    compiles: dict[_Key, _Compile]
    ranks: list[int] = field(default_factory=list)
    process_groups: set[str] = field(default_factory=set)


class _Difference(NamedTuple):
    """A finding, and the parts of its title: "Rank 1 `verb` `rest`, while rank 0 `otherwise`."

    The subject is the odd group, or else the largest. `key` is the compile that it is in.
    """

    finding: Finding
    is_of_odd: bool
    verb: str
    rest: str
    otherwise: str
    key: _Key


def rank_findings(contents: Contents) -> Iterator[Finding]:
    groups = _groups(contents)
    total = sum(len(group.ranks) for group in groups)
    # Groups that differ from each other may still differ from the largest in one way.
    alike: dict[tuple[object, ...], tuple[_Difference, list[int]]] = {}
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


def _named(ranks: Sequence[int]) -> str:
    runs = groupby(enumerate(sorted(ranks)), lambda pair: pair[1] - pair[0])
    parts: list[str] = []
    for run in ([rank for _, rank in pairs] for _, pairs in runs):
        parts += [f"{run[0]} to {run[-1]}"] if len(run) > 2 else map(str, run)
    if len(parts) > 8:
        parts[7:] = ["others"]
    listed = " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))
    return f"ranks {listed}" if len(ranks) > 1 else f"rank {listed}"


def _verb(phrase: str, ranks: Sequence[int]) -> str:
    """Make a phrase that starts with a plural verb agree with one rank or several."""
    verb, space, rest = phrase.partition(" ")
    singular = {"do": "does", "have": "has"}.get(verb, f"{verb}s")
    return phrase if len(ranks) > 1 else singular + space + rest


def _groups(contents: Contents) -> list[_Group]:
    """Group the ranks, with the largest group first."""
    graphs = {graph.name: graph for graph in contents.graphs}
    ranks: dict[int, list[CompileSummary]] = {}
    for section in contents.outline:
        if section.accounts and (rank := _RANK.fullmatch(section.path[0])):
            ranks.setdefault(int(rank[1]), []).extend(section.accounts)
    groups: dict[str, _Group] = {}
    for number, summaries in sorted(ranks.items()) if len(ranks) > 1 else ():
        compiles: dict[_Key, _Compile] = {}
        counts: Counter[tuple[str, str]] = Counter()
        for each in sorted(summaries, key=lambda summary: summary.order):
            # A log names a module's class only once a compile has ended.
            function = each.title.rpartition(".")[2], ntpath.basename(each.where)
            pairs = zip_longest(each.graphs, each.digests[: len(each.graphs)])
            stages = [_Stage(graphs[n], digest or Digest()) for n, digest in pairs if n in graphs]
            compiles[(*function, counts[function])] = _Compile(each, stages)
            counts[function] += 1
        signature = [
            (
                key,
                c.stops,
                c.lookups,
                [(d.collectives, d.shapes) for _, d in c.stages if d != Digest()],
            )
            for key, c in compiles.items()
        ]
        group = groups.setdefault(repr(signature), _Group(compiles))
        group.ranks.append(number)
        group.process_groups.update(g for s in summaries for d in s.digests for g in d.groups)
    return sorted(groups.values(), key=lambda group: -len(group.ranks))


def _differences(odd: _Group, usual: _Group) -> Iterator[_Difference]:
    """Give the first difference, and each graver one that a lesser one comes before."""
    hang = _collective_difference(odd, usual)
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


def _place(where: str, code: str = "") -> Frame | None:
    file, _, line = where.rpartition(":")
    return Frame(file, int(line), "", code) if line.isdecimal() else None


def _about(compile: _Compile, detail: str, advice: str, event: Event | None = None) -> Finding:
    source = _place(event.where or event.caller, event.code) if event else None
    return Finding(
        "ranks",
        "warning",
        "",
        public(detail),
        public(advice),
        graph=compile.stages[0].graph if compile.stages else None,
        source=source or _place(compile.summary.where),
        in_warnings=False,
    )


def _compile_difference(
    odd: _Group, usual: _Group, keys: tuple[_Key | None, ...]
) -> _Difference | None:
    sides = ((odd, usual), (usual, odd))
    extra = [
        (key, own)
        for key, (own, other) in zip(keys, sides, strict=True)
        if key and key not in other.compiles
    ]
    if extra:
        key, own = max(extra, key=lambda pair: pair[0][2] > 0)
        return _extra_compile(own.compiles[key], own is odd, key)
    key = keys[0]
    assert key and keys[1]
    if key != keys[1]:
        compile, other = odd.compiles[key], usual.compiles[keys[1]]
        finding = _about(compile, "They compile the same functions in another order.", "")
        rest = public(f"{compile.name} first")
        return _Difference(finding, True, "compile", rest, f"compile {other.name} first", key)
    for own, others in sides:
        compile = own.compiles[key]
        for event, stop in zip(
            compile.events("graph break", "failure"), compile.stops, strict=True
        ):
            if stop not in others.compiles[key].stops:
                detail = edited(event.text, lambda text: text.partition("\n")[0])
                verb = "fail to compile" if event.kind == "failure" else "have a graph break in"
                finding = replace(_about(compile, "", "", event), detail=detail)
                return _Difference(finding, own is odd, verb, public(compile.name), "do not", key)
    return _shape_difference(odd.compiles[key], usual.compiles[key], key)


def _extra_compile(compile: _Compile, is_of_odd: bool, key: _Key) -> _Difference:
    name = public(compile.name)
    event = next(iter(compile.events("recompile")), None)
    if event is None:
        return _Difference(_about(compile, _WAITING, ""), is_of_odd, "compile", name, "do not", key)
    advice, guard = "", next(iter(event.guards), None)
    if guard and guard.subject and guard.old and guard.new:
        kept = public_part(guard)
        subject, old, new = (
            public(text) if text == getattr(kept, part) else private(text)
            for part in ("subject", "old", "new")
            for text in [getattr(guard, part)]
        )
        name += public(" because ") + subject + public(" goes from ") + old + public(" to ") + new
        if ".size()" in guard.subject:
            advice = (
                "Pad every rank's inputs alike, or use torch._dynamo.mark_dynamic on all ranks."
            )
    finding = _about(compile, _WAITING, advice, event)
    if guard:
        finding = replace(finding, detail=finding.detail + public(" Failed guard: ") + guard.text)
    return _Difference(finding, is_of_odd, "recompile", name, "do not", key)


def _cache_difference(odd: _Group, usual: _Group, key: _Key) -> _Difference | None:
    compile, other = odd.compiles[key], usual.compiles[key]
    for cache in ("AOTAutograd", "Inductor"):
        outcomes = ([o for c, o in each.lookups if c == cache] for each in (compile, other))
        for own, theirs in zip(*outcomes, strict=False):
            if own != theirs:
                detail = "Ranks that have a hit wait for those that compile."
                advice = "Warm the cache on every host, or share it between them."
                finding = _about(compile, detail, advice * ("bypass" not in (own, theirs)))
                rest = public(f"a {own} in {cache}'s cache for {compile.name}")
                return _Difference(finding, True, "have", rest, f"have a {theirs}", key)
    return None


def _shape_difference(compile: _Compile, other: _Compile, key: _Key) -> _Difference | None:
    for own, theirs in zip(compile.at([_FIRST]), other.at([_FIRST]), strict=False):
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
                    source = _users_line([node, *_readers(node)]) or finding.source
                    finding = replace(finding, graph=own.graph, nodes=[node], source=source)
                    rest = public(f"{value} for {node.name} in {compile.name}")
                    return _Difference(finding, True, "have", rest, f"have {usual}", key)
    return None


def _readers(node: Node) -> list[Node]:
    """List what reads a node, and what reads those, since Dynamo renames each input first."""
    first = [node.graph.root[id] for id in node.users]
    return first + [node.graph.root[id] for each in first for id in each.users]


def _users_line(nodes: Sequence[Node]) -> Frame | None:
    return next((f for node in nodes for f in reversed(node.source) if is_users(f)), None)


_Stages = list[tuple[_Key, _Stage]]


def _collective_difference(odd: _Group, usual: _Group) -> _Difference | None:
    # A graph break on one rank only splits the same collectives between more graphs.
    overall = _compare(odd, usual, *_first_compiles(odd, usual))
    pairs = _paired_compiles(odd, usual, has_firsts=overall is not None)
    return next(filter(None, (_compare(odd, usual, *pair) for pair in pairs)), overall)


def _compare(odd: _Group, usual: _Group, own: _Stages, theirs: _Stages) -> _Difference | None:
    own, theirs = ([each for each in side if each[1].digest.collectives] for side in (own, theirs))
    for end in (0, -1):  # Graphs that hash alike are not parsed.
        while (
            own and theirs and own[end][1].digest.collectives == theirs[end][1].digest.collectives
        ):
            del own[end], theirs[end]
    calls = (
        [(key, node) for key, stage in side for node in collectives(stage.graph)]
        for side in (own, theirs)
    )
    return _first_mismatch(odd, usual, *calls)


def _stages(group: _Group, keys: Sequence[_Key], level: Sequence[str]) -> _Stages:
    return [(key, stage) for key in keys for stage in group.compiles[key].at(level)]


def _first_compiles(odd: _Group, usual: _Group) -> tuple[_Stages, _Stages]:
    """List Dynamo's graph of each function's first compile, for both groups."""
    for own, other in ((odd, usual), (usual, odd)):
        for key, compile in own.compiles.items():
            twin = other.compiles.get(key)
            # A function that only one side gave up runs eagerly there, where no log sees it.
            if not compile.stages and (twin.stages if twin else compile.stops):
                return [], []
    firsts = ([key for key in group.compiles if not key[2]] for group in (odd, usual))
    return _stages(odd, next(firsts), [_FIRST]), _stages(usual, next(firsts), [_FIRST])


def _paired_compiles(
    odd: _Group, usual: _Group, has_firsts: bool
) -> Iterator[tuple[_Stages, _Stages]]:
    """Pair each compile with the other side's, unless one that it may run beside agrees with it."""
    for level in _LEVELS:
        for own, other in ((odd, usual), (usual, odd)):
            for key, compile in own.compiles.items():
                if not key[2] and _FIRST in level and not has_firsts:
                    continue
                # A recompile may run beside any of the other side's compiles of its function.
                twins = [
                    k
                    for k, each in other.compiles.items()
                    if (k[:2] == key[:2] if key[2] else k == key)
                    and each.stops == compile.stops
                    and len(each.at(level)) == len(compile.at(level))
                ]
                mine = _stages(own, [key], level)
                if twins and not any(_agree(mine, _stages(other, [k], level)) for k in twins):
                    theirs = _stages(other, [key if key in twins else twins[-1]], level)
                    yield (mine, theirs) if own is odd else (theirs, mine)


def _agree(first: _Stages, second: _Stages) -> bool:
    if [s.digest.collectives for _, s in first] == [s.digest.collectives for _, s in second]:
        return True
    nodes = ([n for _, stage in side for n in collectives(stage.graph)] for side in (first, second))
    return all(_is_same(*pair) for pair in zip_longest(*nodes))


def _is_same(first: Node | None, second: Node | None) -> bool:
    if not first or not second or operation(first) != operation(second):
        return False
    types = {operands(first), operands(second)}
    return len(types) == 1 or "" in types


def _call(node: Node) -> str:
    return operation(node) + (f" of {operands(node)}" if operands(node) else "")


def _first_mismatch(
    odd: _Group, usual: _Group, own: list[tuple[_Key, Node]], theirs: list[tuple[_Key, Node]]
) -> _Difference | None:
    def line(node: Node) -> tuple[str, int] | None:
        frame = _users_line([node])
        return frame and (ntpath.basename(frame.file), frame.line)

    # Of several calls that look alike, only their lines say which one was skipped.
    for end, by_line in ((0, True), (-1, True), (0, False)):
        while own and theirs and _is_same(mine := own[end][1], other := theirs[end][1]):
            if by_line and line(mine) != line(other):
                break
            del own[end], theirs[end]
    if not own and not theirs:
        return None
    is_skipped = len(own) != len(theirs)
    has_more = len(own) >= len(theirs)
    key, node = (own if has_more else theirs)[0]
    name = (odd if has_more else usual).compiles[key].name
    subgroups = [side.process_groups - {_WORLD} for side in (odd, usual)]
    # The stages of a pipeline each have collectives of their own, in groups of their own.
    is_apart = all(subgroups) and subgroups[0].isdisjoint(subgroups[1]) and group_of(node) != "0"
    severity: Literal["error", "info"] = "info" if is_apart else "error"
    detail = (
        "They share no process group but the default one, so this may be meant."
        if is_apart
        else _HANGS
    )
    source = _users_line([node])
    if not source:
        order = list(node.graph.root.walk())
        source = _users_line(order[order.index(node) :: -1])
        detail += " The log does not give the call's own line, so the nearest before it is shown."
    finding = Finding(
        "ranks",
        severity,
        "",
        public(detail),
        public(_SAME_CALLS * (not is_apart)),
        graph=node.graph.root,
        nodes=[node],
        source=source or _place((odd if has_more else usual).compiles[key].summary.where),
        in_warnings=False,
    )
    rest = public(f"{_call(node)} in {name}")
    if is_skipped:
        rest = public(f"the collective {_call(node)} in {name}")
        return _Difference(finding, not has_more, "skip", rest, "call it", key)
    is_reordered = (
        sorted(op_of(n) + operands(n) for _, n in own)
        == sorted(op_of(n) + operands(n) for _, n in theirs)
        and len(own) > 1
    )
    if is_reordered:
        rest = public(f"collectives in another order in {name}, with {_call(node)} first")
    instead = f"call {_call(theirs[0][1])}{' first' * is_reordered}"
    return _Difference(finding, True, "call", rest, instead, key)
