"""A measured figure, and the median of several."""

import gc
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal


class Failed(Exception):
    """A run ended with no figure."""


class Capped(Failed):
    """A process was stopped at its cap."""


@dataclass(frozen=True)
class Limits:
    runs: int = 5
    cap: float = 40
    slow: float = 5


@dataclass(frozen=True)
class Figure:
    value: float
    unit: Literal["s", "B"] = "s"
    capped: bool = False
    """The run was stopped, so `value` is a lower bound."""

    def __str__(self) -> str:
        if self.unit == "s":
            size, unit = (1, "s") if self.value >= 1 else (1e-3, "ms")
        else:
            size, unit = (1e6, "MB") if self.value >= 1e6 else (1e3, "KB")
        return f"{'> ' if self.capped else ''}{digits(self.value / size)} {unit}"


Figures = dict[str, Figure]


def digits(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.5 else f"{value:.3g}"


def progress(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def medians(run: Callable[[], Figures], limits: Limits) -> Figures:
    """The median of each figure, after one warm-up. A slow or capped run is not repeated."""
    first = run()
    if any(f.capped or (f.unit == "s" and f.value > limits.slow) for f in first.values()):
        return first
    runs = []
    for _ in range(limits.runs):
        runs.append(run())
        if any(figure.capped for figure in runs[-1].values()):
            return runs[-1]
    return {
        name: Figure(statistics.median(figures[name].value for figures in runs), figure.unit)
        for name, figure in first.items()
    }


def seconds(work: Callable[[], object]) -> float:
    """The time of one call, which does not pay for the garbage of earlier ones."""
    gc.collect()
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def median_times(works: Sequence[Callable[[], object]], limits: Limits) -> list[Figure]:
    """The times of calls in this process. They take turns, so a slow spell falls on all of them."""
    _, *rounds = ([seconds(work) for work in works] for _ in range(limits.runs + 1))
    return [Figure(statistics.median(times)) for times in zip(*rounds, strict=True)]
