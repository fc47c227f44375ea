"""fxviz's side. Its pages are made anew in each run, so that none holds a stale bundle."""

import functools
import gc
import resource
import sys
import tracemalloc
from pathlib import Path
from typing import Any

from . import synthetic, workloads
from .figures import Limits, median_times, seconds
from .places import CACHE
from .processes import call
from .sites import Site

# No groups, and no folded repeats either.
FLAT = "#group=none&expand=all"


def site(page: Path, fragment: str = "", then: str | None = None) -> Site:
    """A saved page. `then` names a probe that goes on from the first picture."""
    probes = ("fxviz", then) if then else ("fxviz",)
    return Site(f"fxviz, {page.stem}", probes, (("/", page),), address=f"/{fragment}")


@functools.cache
def page(workload: str) -> Path:
    return _save(workloads.program(workload), workload)


@functools.cache
def synthetic_page(size: int, repeats: bool) -> Path:
    # In a process of its own, so that this one, which serves the pages, keeps a small heap.
    return Path(call(save_synthetic, size, repeats))


def save_synthetic(size: int, repeats: bool) -> str:
    return str(_save(synthetic.graph(size, repeats), f"{size}-{'layers' if repeats else 'random'}"))


def _save(program: Any, name: str) -> Path:
    import fxviz

    path = CACHE / "fxviz" / f"{name}.html"
    path.parent.mkdir(parents=True, exist_ok=True)
    fxviz.load(program).save(path)
    return path


def page_seconds(workload: str, path: str) -> float:
    """The time from the call to a saved page, for a module that fxviz has not seen."""
    import fxviz

    model, inputs = workloads.model(workload)
    return seconds(lambda: fxviz.load(model, inputs).save(path))


def forward_seconds(workload: str) -> float:
    """The time of a module's first plain call, without gradients."""
    import torch

    model, inputs = workloads.model(workload)
    with torch.no_grad():
        return seconds(lambda: model(*inputs))


def export_seconds(workload: str) -> float:
    import torch

    model, inputs = workloads.model(workload)
    return seconds(lambda: torch.export.export(model, inputs))


def added_memory(capture: bool) -> int:
    """The bytes by which a capture, or else a plain call, raises this process's peak."""
    import torch

    import fxviz

    model, inputs = workloads.large_activations()
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    if capture:
        fxviz.load(model, inputs, capture="run")
    else:
        with torch.no_grad():
            model(*inputs)
    added = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    return added * (1 if sys.platform == "darwin" else 1024)


def _to_bytes(program: Any) -> bytes:
    import fxviz
    from fxviz.format.encode import encode

    return encode(fxviz.load(program)).to_bytes()


def conversion_seconds(workload: str, runs: int) -> float:
    program = workloads.program(workload)
    return median_times([lambda: _to_bytes(program)], Limits(runs))[0].value


def modules_seconds(workload: str, runs: int) -> list[float]:
    """The time of `graph.modules()`, and that of reading the graph from a live program."""
    import fxviz

    program = workloads.program(workload)
    graph = fxviz.load(program).graphs[0]
    works = [graph.modules, lambda: fxviz.load(program)]
    return [time.value for time in median_times(works, Limits(runs))]


def conversion_costs(repeats: bool, runs: int) -> list[tuple[float, int]]:
    """For each synthetic size, the seconds and the most bytes allocated at once."""
    costs = []
    works = [functools.partial(_to_bytes, synthetic.graph(n, repeats)) for n in synthetic.SIZES]
    for work, time in zip(works, median_times(works, Limits(runs)), strict=True):
        gc.collect()
        tracemalloc.start()
        work()
        costs.append((time.value, tracemalloc.get_traced_memory()[1]))
        tracemalloc.stop()
    return costs
