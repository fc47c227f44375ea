"""Compares the compiles of two traces: their graph breaks, recompiles, kernels and time.

Lines move whenever a file is edited, so a reason is matched by its function, its code and its
words, and never by a line's number.
"""

from __future__ import annotations

import ntpath
import re
from collections import Counter
from collections.abc import Callable, Iterator

from msgspec import Struct

from ..compile.report import Compile, compiles_of
from ..model.contents import Contents
from ..model.errors import FxvizError
from ..model.privacy import LEFT_OUT
from ..report import Cell, Name, Quantity, Report, Rows

WORDS = ("breaks", "recompiles")
_NUMBER = re.compile(r"0x[0-9a-f]+|\d+")
# Inductor numbers its kernels, and fxviz the calls of one kernel.
_KERNEL_NUMBER = re.compile(r"(_\d+)?( #\d+)?$")
_MOST_LINES = 20


class Occurrence(Struct, frozen=True):
    """One graph break, or one recompile."""

    function: str
    # The break's first line, or what the failed guard tests.
    cause: str
    text: str
    where: str
    code: str


class TraceFigures(Struct):
    """The figures of one trace. Of several ranks, each is the worst rank's."""

    compiles: int
    breaks: int
    recompiles: int
    kernels: int
    seconds: float | None


class KernelChange(Struct):
    """A kernel that is called more often than it was, or less."""

    name: str
    old: int
    new: int


class TraceDifference(Struct):
    old: TraceFigures
    new: TraceFigures
    new_breaks: list[Occurrence]
    mended_breaks: list[Occurrence]
    new_recompiles: list[Occurrence]
    mended_recompiles: list[Occurrence]
    kernels: list[KernelChange]

    @property
    def differs(self) -> bool:
        breaks = self.new_breaks or self.mended_breaks
        return bool(breaks or self.new_recompiles or self.mended_recompiles or self.kernels)

    def report(self) -> Report:
        def line(what: str, each: Occurrence) -> Cell:
            where = (" at ", Name(ntpath.basename(each.where))) if each.where else ()
            code = (" [", Name(each.code), "]") if each.code else ()
            return f"{what} in ", Name(each.function), where, ": ", each.text, code

        def cells(side: TraceFigures) -> list[Cell]:
            time = None if side.seconds is None else Quantity(side.seconds, "s")
            return [side.breaks, side.recompiles, side.compiles, side.kernels, time]

        lists: list[list[Cell]] = [
            [line("new graph break", each) for each in self.new_breaks],
            [line("new recompile", each) for each in self.new_recompiles],
            [line("mended graph break", each) for each in self.mended_breaks],
            [line("mended recompile", each) for each in self.mended_recompiles],
            [("kernel ", Name(k.name), ": ", k.old, " -> ", k.new) for k in self.kernels],
        ]
        lines: list[Cell] = []
        for each in lists:
            more = len(each) - _MOST_LINES
            lines += [*each[:_MOST_LINES], *[f"and {more:,} more"] * (more > 0)]
        labels = ("graph breaks", "recompiles", "compiles", "kernel calls", "compile time")
        rows = list(zip(labels, cells(self.old), cells(self.new), strict=True))
        return Report("", [*lines, Rows(rows, ("", "old", "new"), line="{}: {} -> {}")])


def trace_difference(old: Contents, new: Contents) -> TraceDifference | None:
    before, after = _by_rank(old), _by_rank(new)
    if not before or not after:
        return None
    breaks = [_of_any_rank(side, _breaks) for side in (before, after)]
    recompiles = [_of_any_rank(side, _recompiles) for side in (before, after)]
    kernels = was, now = _kernels(before[0]), _kernels(after[0])

    def figures(index: int, ranks: list[list[Compile]]) -> TraceFigures:
        seconds = max(sum(each.seconds or 0 for each in rank) for rank in ranks)
        counts = len(breaks[index]), len(recompiles[index]), kernels[index].total()
        return TraceFigures(max(map(len, ranks)), *counts, round(seconds, 6) or None)

    return TraceDifference(
        figures(0, before),
        figures(1, after),
        *_new_and_mended(*breaks),
        *_new_and_mended(*recompiles),
        [KernelChange(name, was[name], now[name]) for name in (now - was) + (was - now)],
    )


def _by_rank(contents: Contents) -> list[list[Compile]]:
    ranks: dict[int | None, list[Compile]] = {}
    for each in compiles_of(contents):
        ranks.setdefault(each.rank, []).append(each)
    return list(ranks.values())


def _function(compile: Compile) -> str:
    return compile.function.partition(",")[0] or compile.id


def _breaks(compile: Compile) -> Iterator[Occurrence]:
    for each in compile.breaks:
        headline = each.text.partition("\n")[0]
        cause = _NUMBER.sub("", headline)
        yield Occurrence(_function(compile), cause, headline, each.where, each.code)


def _recompiles(compile: Compile) -> Iterator[Occurrence]:
    for each in compile.recompile_reasons[:1]:
        text = each.text.partition("\n")[0]
        cause = each.subject or _NUMBER.sub("", text)
        if each.old and each.new:
            text = f"{each.subject}: {each.old} -> {each.new}"
        yield Occurrence(_function(compile), cause, text, each.where, each.code)


def _of_any_rank(
    ranks: list[list[Compile]], find: Callable[[Compile], Iterator[Occurrence]]
) -> list[Occurrence]:
    """List what happened on any rank, and once if it happened on several."""
    found: list[Occurrence] = []
    for rank in ranks:
        own = [each for compile in rank for each in find(compile)]
        if find is _breaks:  # A recompile meets its function's breaks again.
            own = list({(each.where or each.function, each.cause): each for each in own}.values())
        found += _new_and_mended(found, own)[0]
    return found


def _new_and_mended(
    old: list[Occurrence], new: list[Occurrence]
) -> tuple[list[Occurrence], list[Occurrence]]:
    """Pair off what both have, by the surest signs first, and return the rest of each."""
    signs: list[Callable[[Occurrence], object]] = [
        lambda each: (each.function, each.cause, each.code),
        lambda each: (each.cause, each.code or each.function),  # The function was renamed.
        lambda each: (each.function, each.cause),  # The line was edited.
    ]
    if any(LEFT_OUT in each.cause for each in (*old, *new)):
        signs.append(lambda each: each.function)
    for sign in signs:
        shared = Counter(map(sign, old)) & Counter(map(sign, new))
        old, new = (_without(side, sign, shared.copy()) for side in (old, new))
    return new, old


def _without(
    found: list[Occurrence], sign: Callable[[Occurrence], object], counts: Counter[object]
) -> list[Occurrence]:
    rest = []
    for each in found:
        counts[sign(each)] -= 1
        if counts[sign(each)] < 0:
            rest.append(each)
    return rest


def _kernels(compiles: list[Compile]) -> Counter[str]:
    calls = {
        (graph, node.kernel.name): None
        for compile in compiles
        for graph in compile.graphs
        # After a cache hit, an old log has no post-grad graph for its code.
        if "post_grad_graph" in graph.kind or (graph is compile.graphs[-1] and compile.caches)
        for node in graph.walk()
        if node.kernel
    }
    return Counter(_KERNEL_NUMBER.sub("", name, 1) for _, name in calls)


def got_worse(word: str, found: TraceDifference | None) -> bool:
    if found is None:
        raise FxvizError(
            f"--fail-on {word} needs compiles in both files, as a TORCH_TRACE log has, "
            "or a recording of torch.compile."
        )
    return bool(found.new_breaks if word == "breaks" else found.new_recompiles)
