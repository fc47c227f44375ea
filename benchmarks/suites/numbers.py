"""`Document.run` on a pipeline of many small passes: its time, and its memory."""

import functools
import resource
import sys
from collections.abc import Callable, Iterator
from typing import Any

from ..browser import Browser
from ..figures import Failed, Figure, Limits, median_times, seconds
from ..processes import call
from ..report import Row
from ..workloads import LLAMA_32, model
from .passes import replace

PASSES, FEW = 50, 10


def copy_a_norm(graph: Any, rsqrt: Any) -> None:
    """Every bit stays the same."""
    replace(graph, *rsqrt.users)


def round_a_norm(graph: Any, rsqrt: Any) -> None:
    """A division rounds differently from a product, so every value after it changes a little."""
    import torch

    aten, (mul,) = torch.ops.aten, rsqrt.users
    with graph.inserting_before(mul):
        root = graph.call_function(aten.sqrt.default, rsqrt.args)
        quotient = graph.call_function(aten.div.Tensor, (mul.args[0], root))
    mul.replace_all_uses_with(quotient, propagate_meta=True)
    graph.erase_node(mul)
    graph.erase_node(rsqrt)


def recorded(program: Any, rewrite: Callable[[Any, Any], None], passes: int) -> Any:
    """Each pass rewrites the next RMSNorm."""
    import torch

    import fxviz

    module = program.module()
    norms = module.graph.find_nodes(op="call_function", target=torch.ops.aten.rsqrt.default)
    with fxviz.record(module) as rec:
        for index, rsqrt in enumerate(norms[:passes]):
            rewrite(module.graph, rsqrt)
            rec.step(f"pass {index}")
    return rec.document


def peak_bytes() -> int:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak * (1 if sys.platform == "darwin" else 1024)


def measure(runs: int) -> dict[str, float]:
    """Seconds, and this process's peak bytes, by name."""
    import torch

    # Threads that wait for each other would slow the tiny ops of one stage, and flatter the ratio.
    torch.set_num_threads(1)
    llama, inputs = model(LLAMA_32)
    program = torch.export.export(llama, inputs)
    pipelines = {
        "one": (copy_a_norm, 0),
        "two": (round_a_norm, 1),
        "same": (copy_a_norm, PASSES),
        "rounded": (round_a_norm, PASSES),
        "few": (round_a_norm, FEW),
    }
    work = {}
    for name, (rewrite, passes) in pipelines.items():
        work[name] = functools.partial(_run, recorded(program, rewrite, passes), inputs)
    # The peak only rises, so the shorter pipeline goes first. Both are slow, and are run once.
    found: dict[str, float] = {"start bytes": peak_bytes()}
    for name in ("few", "rounded"):
        found[name] = seconds(work[name])
        found[f"{name} bytes"] = peak_bytes()
    quick = ("one", "two", "same")
    times = median_times([work[name] for name in quick], Limits(runs=runs))
    return found | {name: time.value for name, time in zip(quick, times, strict=True)}


def _run(document: Any, inputs: tuple[Any, ...]) -> None:
    # One stage is compared with nothing, so its verdict is never ok.
    if not (verdict := document.run(*inputs)) and len(document.graphs) > 1:
        raise Failed(f"A sound pipeline was judged {verdict!r}")


def rows(browser: Browser) -> Iterator[Row]:
    found = call(measure, min(browser.limits.runs, 3))
    one, two, same, rounded = (Figure(found[name]) for name in ("one", "two", "same", "rounded"))
    yield Row(
        f"Run {PASSES} passes that keep every bit, {LLAMA_32}", same, one, "one stage", within=15
    )
    yield Row(f"Run {PASSES} passes that change rounding", rounded, one, "one stage", within=25)
    yield Row("″", rounded, two, "one such pass and its reference")
    start, few, many = (Figure(found[f"{n} bytes"], "B") for n in ("start", "few", "rounded"))
    yield Row(f"″: peak memory, from {start}", many, few, f"{FEW} passes", within=1.1)
