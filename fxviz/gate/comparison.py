"""Joins the comparisons of two files into one report, and answers each word of `--fail-on`."""

from __future__ import annotations

from collections.abc import Iterable

from msgspec import Struct

from ..model.change import Change
from ..model.contents import Contents
from ..model.errors import FxvizError, suggest
from ..report import Report, Verbatim
from . import lowerings, sizes, traces, verdicts

WORDS = (*lowerings.WORDS, "size", *traces.WORDS, "numbers", "changes")


class Difference(Struct):
    methods: list[lowerings.MethodDifference]
    # For each pair of graphs that differ: what `print(change)` gives.
    changes: list[str]
    # The words of `--fail-on` that got worse.
    failed: list[str]
    # Each is None unless both files have compiles, a verdict or a size.
    trace: traces.TraceDifference | None
    numbers: verdicts.VerdictDifference | None
    size: sizes.SizeDifference | None

    def report(self, failure_first: bool = False) -> Report:
        """Describe it. A terminal shows the end of a long report, and a pull request its start."""
        parts = [each.report() for each in (self.numbers, self.trace) if each]
        parts += filter(None, map(lowerings.method_report, self.methods))
        unchanged = "no change"
        if self.size and self.size.old != self.size.new:
            parts.append(self.size.report())
            unchanged = "no change to any op"
        changes = Verbatim("\n".join(self.changes)) if self.changes else unchanged
        failed = [f"failed on: {', '.join(self.failed)}"] * bool(self.failed)
        body: list[Report | Verbatim | str] = [*parts]
        if self.changes or not (self.trace and self.trace.differs):
            body.append(changes)
        return Report("", [*failed, *body] if failure_first else [*body, *failed])


def checked_words(given: Iterable[str]) -> list[str]:
    words = [word.strip() for each in given for word in each.split(",")]
    for word in words:
        if word not in WORDS:
            raise FxvizError(
                f"--fail-on does not know {word!r}. Use {', '.join(WORDS)}.{suggest(word, WORDS)}"
            )
    return list(dict.fromkeys(words))


def difference(
    old: Contents, new: Contents, changes: list[Change], fail_on: list[str]
) -> Difference:
    """Compare two files, which `changes` link. Refuse a `fail_on` that they cannot answer."""
    methods = lowerings.method_differences(old, new)
    trace, numbers = traces.trace_difference(old, new), verdicts.verdict_difference(old, new)
    size = sizes.size_difference(old, new)
    texts = [str(change) for change in changes if _differs(change)]
    texts += [
        f"{m.name}: only in the {'old' if m.old else 'new'} file"
        for m in methods
        if not (m.old and m.new)
    ]

    def got_worse(word: str) -> bool:
        if word in lowerings.WORDS:
            return lowerings.got_worse(word, methods)
        if word in traces.WORDS:
            return traces.got_worse(word, trace)
        if word == "size":
            return sizes.got_worse(size)
        return verdicts.got_worse(numbers) if word == "numbers" else bool(texts)

    return Difference(methods, texts, list(filter(got_worse, fail_on)), trace, numbers, size)


def _differs(change: Change) -> bool:
    """Return whether an op changed, or the border of a partition moved."""
    for link in change.links:
        if link.kind == "wiring":
            graph, ids = (change.after, link.after) if link.after else (change.before, link.before)
            if graph.by_id[ids[0]].graph.kind == "partition":
                return True
        elif link.kind != "kept":
            return True
    return False
