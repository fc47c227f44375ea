"""`explain` beside the matcher that it asks, where a pattern matches and where it nearly does."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from ..browser import Browser
from ..figures import Failed, Limits, median_times
from ..report import Row
from ..workloads import LLAMA_32, program

NORMS = 65


def norm(epsilon: float) -> Any:
    """An RMSNorm, as a pattern. The model's epsilon is 1e-6."""
    import torch

    aten = torch.ops.aten

    def rms_norm(x: Any) -> Any:
        variance = aten.mean.dim(aten.pow.Tensor_Scalar(x, 2), [-1], True)
        return aten.mul.Tensor(x, aten.rsqrt.default(aten.add.Tensor(variance, epsilon)))

    return torch.fx.symbolic_trace(rms_norm)


def rewriters(pattern: Any, module: Any) -> tuple[Any, Callable[[], object]]:
    from torch.fx.passes.utils.matcher_utils import SubgraphMatcher

    return pattern, lambda: SubgraphMatcher(pattern.graph).match(module.graph)


def inductors(pattern: Any, module: Any) -> tuple[Any, Callable[[], object]]:
    """A pass whose handler does nothing, so that all of its time is matching."""
    from torch._inductor import pattern_matcher

    rules = pattern_matcher.PatternMatcherPass()
    expression = pattern_matcher.fx_to_pattern(pattern, argnames=["x"])
    pattern_matcher.register_graph_pattern(expression, pass_dict=rules)(lambda match, x: None)
    return rules, partial(rules.apply, module)


def measure(limits: Limits) -> Iterator[Row]:
    import fxviz

    def report(pattern: Any) -> str:
        return str(fxviz.explain(pattern, module))

    def nodes(pattern: Any) -> object:
        return fxviz.explain(pattern, module).misses

    module = program(LLAMA_32).graph_module
    for whose, prepare in (("SubgraphMatcher", rewriters), ("Inductor's pass", inductors)):
        for epsilon, found in ((1e-6, f"{NORMS} matches"), (1e-5, f"{NORMS} near misses")):
            pattern, matcher = prepare(norm(epsilon), module)
            if found not in (said := report(pattern)):
                raise Failed(f"The report should have {found}, and is: {said}")
            ours, theirs = median_times([partial(report, pattern), matcher], limits)
            yield Row(f"Explain {found} in {LLAMA_32}", ours, theirs, whose, within=3)
    pattern, matcher = rewriters(norm(1e-5), module)
    ours, theirs = median_times([partial(nodes, pattern), matcher], limits)
    yield Row("″, and read the graph for their Nodes", ours, theirs, "SubgraphMatcher")


def rows(browser: Browser) -> Iterator[Row]:
    return measure(browser.limits)
