"""Hashes each rank's graphs without parsing them, and groups the ranks whose hashes agree."""

from __future__ import annotations

import hashlib
import ntpath
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import NamedTuple

from ...model.contents import Contents
from ...model.finding import Finding
from ...model.frames import is_users
from ...model.graph import Graph, Node
from ...model.outline import CompileSummary, Digest, Event
from ...model.parts import Frame
from ..collectives import printed_collectives
from ..compiles import unpack
from ..stages import CompileStage

FIRST = "dynamo_output_graph"
# DTensor's collectives first appear after Dynamo's graph, and Inductor may reorder them.
LEVELS = (
    (FIRST,),
    ("aot_forward_graph", "aot_inference_graph"),
    ("aot_backward_graph",),
    ("inductor_post_grad_graph", "after_post_grad_graph"),
)
_TYPE = re.compile(r': "(\w+\[[^\]\n]*\])')
_RANK = re.compile(r"rank (\d{1,9})")


def _hashed(*parts: str) -> str:
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:12] if parts else ""


WORLD = _hashed("0")


def digests(stages: Sequence[CompileStage], known: dict[tuple[str, bytes], Digest]) -> list[Digest]:
    """Make a digest for each stage of a compile. `known` has those of the texts seen so far."""
    found = []
    for stage in stages:
        key = kind, packed = stage.logged.kind, stage.logged.text
        if stage.step or not any(kind in level for level in LEVELS):
            found.append(Digest())
            continue
        if key not in known:
            calls, groups = printed_collectives(text := unpack(packed))
            shapes = dict.fromkeys(_TYPE.findall(text)) if kind == FIRST else {}
            known[key] = Digest(
                _hashed(*calls), _hashed(*shapes), tuple(map(_hashed, sorted(groups)))
            )
        found.append(known[key])
    return found


class Stage(NamedTuple):
    graph: Graph
    digest: Digest


@dataclass
class RankCompile:
    summary: CompileSummary
    stages: list[Stage]

    def events(self, *kinds: str) -> list[Event]:
        return [each for each in self.summary.events if each.kind in kinds]

    def at(self, level: Sequence[str]) -> list[Stage]:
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
Key = tuple[str, str, int]


@dataclass
class Group:
    """Ranks that agree, and the compiles of the first of them."""

    compiles: dict[Key, RankCompile]
    ranks: list[int] = field(default_factory=list)
    process_groups: set[str] = field(default_factory=set)


class Difference(NamedTuple):
    """A finding, and the parts of its title: "Rank 1 `verb` `rest`, while rank 0 `otherwise`."

    The subject is the odd group, or else the largest. `key` is the compile that it is in.
    """

    finding: Finding
    is_of_odd: bool
    verb: str
    rest: str
    otherwise: str
    key: Key


def group_ranks(contents: Contents) -> list[Group]:
    """Group the ranks, with the largest group first."""
    graphs = {graph.name: graph for graph in contents.graphs}
    ranks: dict[int, list[CompileSummary]] = {}
    for section in contents.outline:
        if section.accounts and (rank := _RANK.fullmatch(section.path[0])):
            ranks.setdefault(int(rank[1]), []).extend(section.accounts)
    groups: dict[str, Group] = {}
    for number, summaries in sorted(ranks.items()) if len(ranks) > 1 else ():
        compiles: dict[Key, RankCompile] = {}
        counts: Counter[tuple[str, str]] = Counter()
        for each in sorted(summaries, key=lambda summary: summary.order):
            # A log names a module's class only once a compile has ended.
            function = each.title.rpartition(".")[2], ntpath.basename(each.where)
            pairs = zip_longest(each.graphs, each.digests[: len(each.graphs)])
            stages = [Stage(graphs[n], digest or Digest()) for n, digest in pairs if n in graphs]
            compiles[(*function, counts[function])] = RankCompile(each, stages)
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
        group = groups.setdefault(repr(signature), Group(compiles))
        group.ranks.append(number)
        group.process_groups.update(g for s in summaries for d in s.digests for g in d.groups)
    return sorted(groups.values(), key=lambda group: -len(group.ranks))


def users_line(nodes: Sequence[Node]) -> Frame | None:
    return next((f for node in nodes for f in reversed(node.source) if is_users(f)), None)
