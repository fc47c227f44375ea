"""Gives a finding for each kind of problem that is noted on a NIR graph's nodes."""

from __future__ import annotations

from collections.abc import Iterator

from ..model.contents import Contents
from ..model.finding import Finding, FindingKind, Severity, noted
from ..model.privacy import public
from ..report import counted

# By a note's title: the finding's kind and severity, and what is so of the nodes.
_NOTES: dict[str, tuple[FindingKind, Severity, str]] = {
    "Shape mismatch": ("failure", "error", "Shapes do not fit at"),
    "Missing node": ("failure", "error", "An edge names a missing node at"),
    "Missing parameter": ("failure", "error", "A parameter is missing at"),
    "NaN parameter": ("failure", "error", "A parameter is NaN at"),
    "Scalar parameters": ("conversion", "warning", "The parameters are scalars at"),
    "Step too long": ("numbers", "warning", "The step is longer than a time constant at"),
    "Silent": ("numbers", "info", "No neuron spiked at"),
    "Saturated": ("numbers", "info", "The neurons spike at nearly every step at"),
}


def nir_findings(contents: Contents) -> Iterator[Finding]:
    for graph in contents.graphs:
        for label, (nodes, note) in noted(graph, _NOTES).items() if graph.kind == "nir" else ():
            kind, severity, opening = _NOTES[label]
            more = f" and {counted(len(nodes) - 1, 'more node')}" if nodes[1:] else ""
            title = public(f"{opening} {nodes[0].id!r}{more}.")
            yield Finding(kind, severity, title, note.text, "", graph, nodes, warning=note.text)
