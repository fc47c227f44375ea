"""Compares the verdicts that two files store."""

from __future__ import annotations

from msgspec import Struct

from ..model.contents import Contents
from ..model.errors import FxvizError
from ..model.finding import RUN
from ..report import Report, counted

# An error that was there before moves with the inputs, so it must grow this much to count.
_GROWTH = 2


class StoredVerdict(Struct):
    # The title of each error that its runs found.
    errors: list[str]
    # How many stages could not be checked, and whether any could.
    skipped: int
    is_checked: bool
    # The largest error of a stage that differs.
    off_by: float | None

    def __str__(self) -> str:
        if self.errors:
            return counted(len(self.errors), "error")
        skipped = f", with {counted(self.skipped, 'stage')} not checked" * bool(self.skipped)
        return f"ok{skipped}" if self.is_checked else "not checked"


class VerdictDifference(Struct):
    old: StoredVerdict
    new: StoredVerdict

    def report(self) -> Report:
        new = [title for title in self.new.errors if title not in self.old.errors]
        return Report(f"verdict: {self.old} -> {self.new}", new)


def verdict_difference(old: Contents, new: Contents) -> VerdictDifference | None:
    before, after = _verdict(old), _verdict(new)
    return VerdictDifference(before, after) if before and after else None


def _verdict(contents: Contents) -> StoredVerdict | None:
    rulings = [graph.ruling for graph in contents.graphs if graph.ruling]
    states = [each.state for each in rulings]
    # `fxviz check` keeps a finding for each check, and the stages of only those that are wrong.
    checks = [each for graph in contents.graphs for each in graph.findings.get("check", ())]
    runs = [each for graph in contents.graphs for each in graph.findings.get(RUN, ())]
    if not (states or checks or runs):
        return None
    return StoredVerdict(
        [each.title for each in (*runs, *checks) if each.severity == "error"],
        states.count("skipped") + sum(each.kind == "unchecked" for each in checks),
        bool(set(states) - {"skipped"}) or any(each.kind == "numbers" for each in checks),
        max(
            filter(None, (each.error for each in rulings if each.state == "differs")), default=None
        ),
    )


def got_worse(found: VerdictDifference | None) -> bool:
    if found is None:
        raise FxvizError(
            "--fail-on numbers needs a verdict in both files. Save each after doc.run(), "
            "save the document of fxviz.check(), or write each with `fxviz check -o`."
        )
    old, new = found.old, found.new
    if old.errors and new.errors and old.off_by and (new.off_by or 0) > _GROWTH * old.off_by:
        return True
    is_less_checked = new.skipped > old.skipped or old.is_checked > new.is_checked
    return len(new.errors) > len(old.errors) or (is_less_checked and not old.errors)
