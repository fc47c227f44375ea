"""Rows of figures, judged against their targets, as a Markdown table."""

import os
import platform
from collections.abc import Iterable
from dataclasses import dataclass

from .figures import Figure, Limits, digits
from .places import peer_versions


@dataclass(frozen=True)
class Row:
    """`other` is a peer's figure, an earlier one of ours, or a budget. Less is always better."""

    work: str
    ours: Figure
    other: Figure | None = None
    whose: str = ""
    better: float | None = None
    """The target: `other` is at least this many times `ours`."""
    within: float | None = None
    """Or: `ours` is at most this many times `other`."""


def _judge(row: Row) -> tuple[str, str, str]:
    """The ratio, the target and the verdict."""
    target = f"≤ {row.within:g}×" if row.within else f"{row.better:g}× better" if row.better else ""
    if row.other is None or min(row.ours.value, row.other.value) <= 0:
        return "", target, "unknown" if target else ""
    if row.ours.capped:
        return "", target, "**missed**" if target else ""
    if row.within:
        ratio = row.ours.value / row.other.value
        text, met = f"{'< ' if row.other.capped else ''}{digits(ratio)}×", ratio <= row.within
    else:
        ratio = row.other.value / row.ours.value
        text = f"{'> ' if row.other.capped else ''}{digits(ratio)}× better"
        if ratio < 1 and not row.other.capped:
            text = f"{digits(1 / ratio)}× worse"
        met = ratio >= (row.better or 0)
    # A lower bound can show that a target is met, but never that it is missed.
    verdict = "met" if met else "unknown" if row.other.capped else "**missed**"
    return text, target, verdict if target else ""


def table(rows: Iterable[Row]) -> str:
    lines = [["Work", "fxviz", "Against", "Ratio", "Target", "Result"], ["---"] * 6]
    for row in rows:
        against = ", ".join(str(part) for part in (row.other, row.whose) if part)
        lines.append([row.work, str(row.ours), " ".join(against.split()), *_judge(row)])
    return "\n".join(f"| {' | '.join(c.replace('|', '/') for c in line)} |" for line in lines)


def setting(chromium: str, limits: Limits) -> str:
    names = ("ai-edge-model-explorer", "netron", "torchlens", "torchvista", "torch")
    versions = ", ".join(f"{name} {peer_versions().get(name, 'missing')}" for name in names)
    return (
        f"Medians of {limits.runs} runs after a warm-up; a page or process over"
        f" {limits.slow:g} s is run once. Pages are stopped at {limits.cap:g} s,"
        " and > marks the lower bound that results.\n"
        f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores,"
        f" Python {platform.python_version()}, Chromium {chromium}, {versions}."
    )
