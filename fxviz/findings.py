"""Gathers a Document's findings and headline figures, and words them for a cell or a terminal.

A graph keeps the findings of its reader and of each analysis that was run on it. The others follow
from what a Document stores, so they are worked out when asked for, and older files have them too.
"""

from __future__ import annotations

import ntpath
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from .compile.findings import compile_findings, compile_headlines
from .compile.ranks.findings import rank_findings, with_causes_merged
from .cost.size import size_findings, size_headlines
from .cost.times import time_findings
from .delegation.findings import delegation_headlines, fallback_findings
from .executorch.needs import KERNELS
from .executorch.vela import vela_findings
from .matching.checks import pass_findings
from .model.contents import Contents
from .model.errors import guarded, shortened
from .model.finding import RUN, Finding, first_sentence, ranked
from .model.privacy import public
from .nir.findings import nir_findings
from .quantization.layers import quantization_findings, quantization_headlines
from .report import Cell, Report, Rows, counted

# The author of the findings of `fxviz check`, and the first word in the path of its own stages.
CHECK = "check"


def _not_checked(contents: Contents) -> Iterator[Finding]:
    """Say how to check the numbers, if something was built and nothing has compared it."""
    graphs = contents.graphs
    is_built = contents.changes or any(graph.made_by for graph in graphs)
    if is_built and not any(graph.ruling or graph.findings.get(CHECK) for graph in graphs):
        advice = (
            "Run the script with `fxviz check`, start the cell with `%%fxviz --check`, or call "
            "fxviz.check(model, built, inputs)."
        )
        title = "The numbers were not checked against the eager model."
        yield Finding("unchecked", "info", public(title), "", public(advice), in_warnings=False)


# Each is given the whole Document, and must leave its unread graphs unread.
_ANALYSES: list[Callable[[Contents], Iterable[Finding]]] = [
    pass_findings,
    compile_findings,
    rank_findings,
    nir_findings,
    quantization_findings,
    fallback_findings,
    time_findings,
    size_findings,
    vela_findings,
    _not_checked,
]
_HEADLINES: list[Callable[[Contents], Iterable[str]]] = [
    delegation_headlines,
    quantization_headlines,
    compile_headlines,
    size_headlines,
]

_MOST_PRINTED, _MOST_HARMLESS = 20, 2
# In a brief report only the first few have their detail and advice, and no line is longer.
_MOST_EXPLAINED, _LONGEST = 3, 300


class Findings(list[Finding]):
    """Findings, worst first. They print as a report, and display as a table."""

    def first(self, most: int) -> list[Finding]:
        """Choose the findings of a brief report. Harmless fallbacks must not crowd out the rest."""
        harmless = [each for each in self if (each.kind, each.severity) == ("fallback", "info")]
        left_out = set(map(id, harmless[_MOST_HARMLESS:] if len(self) > most else ()))
        return [each for each in self if id(each) not in left_out][:most]

    def report(self, most: int | None = None) -> Report:
        """Describe all the findings in full, or the first `most` in brief."""
        parts: list[Cell | Report] = []
        for place, each in enumerate(self if most is None else self.first(most)):
            where = f" [{_where(each)}]" if each.source else ""
            lines = [text for text in (each.detail, each.advice and f"Try: {each.advice}") if text]
            if most is not None:
                is_explained = place < (1 if each.severity == "info" else _MOST_EXPLAINED)
                lines = [shortened(line, _LONGEST) for line in lines if is_explained]
            lines = [" ".join(line.split()) for line in lines]
            parts.append(Report(f"{each.severity}: {each.title}{where}", lines))
        if rest := len(self) - len(parts):
            parts.append(f"and {counted(rest, 'more finding')}")
        return Report("", parts)

    def table(self) -> Report:
        rows: list[Sequence[Cell]] = [
            (f.severity, f.title, _where(f), " ".join(f.detail.split()), f.advice) for f in self
        ]
        header = ("severity", "finding", "where", "detail", "what to try")
        return Report("Findings", [Rows(rows, header) if rows else "No findings."])

    def __repr__(self) -> str:
        most = _MOST_PRINTED if len(self) > _MOST_PRINTED else None
        return self.report(most).text() or "No findings."

    def _repr_html_(self) -> str:
        return self.table().html()


def _where(finding: Finding) -> str:
    frame = finding.source
    return f"{ntpath.basename(frame.file)}:{frame.line}" if frame else ""


def plain_finding(finding: Finding) -> dict[str, Any]:
    """Convert a finding for JSON, with its graph by name and its nodes by id."""
    texts = ("kind", "severity", "title", "detail", "advice")
    return {name: getattr(finding, name) for name in texts} | {
        "graph": finding.graph.root.name if finding.graph else None,
        "nodes": [node.id for node in finding.nodes],
        "source": finding.source,
    }


def findings_of(contents: Contents, kept: list[Finding]) -> Findings:
    found = kept[:]
    for analysis in _ANALYSES:
        with guarded(contents.warnings, "findings"):
            # The stages of a check repeat those of the script, and so would their findings.
            found += (each for each in analysis(contents) if not _is_of_check(each))
    found += list(_other_warnings(contents.warnings, found))
    # One cause is one finding.
    replaced = {id(each.replaces) for each in found} | set(map(id, _refused_in_a_run(contents)))
    return Findings(ranked(with_causes_merged([f for f in found if id(f) not in replaced])))


def _refused_in_a_run(contents: Contents) -> Iterator[Finding]:
    """Find the missing kernels that a run has met too, and has its own finding for."""
    failures = [f for g in contents.graphs for f in g.findings.get(RUN, ()) if f.kind == "failure"]
    for graph in contents.graphs:
        for each in graph.findings.get(KERNELS, ()):
            if any(
                {*f.nodes} & {*each.nodes} or f.source == each.source is not None for f in failures
            ):
                yield each


def _is_of_check(finding: Finding) -> bool:
    return finding.graph is not None and "".join(finding.graph.path).startswith(f"{CHECK} ")


def headlines_of(contents: Contents) -> list[str]:
    found: list[str] = []
    for analysis in _HEADLINES:
        with guarded(contents.warnings, "figures"):
            found += analysis(contents)
    return found


def _other_warnings(warnings: list[str], found: list[Finding]) -> Iterator[Finding]:
    """Make a fact of each warning that no finding stands for."""
    # A line may have gained its stage's name in front.
    said = {finding.warning or finding.text for finding in found}
    endings = tuple(said)
    for line in dict.fromkeys(warnings):
        if line not in said and not line.endswith(endings):
            yield Finding("unchecked", "info", *first_sentence(line), warning=line)
