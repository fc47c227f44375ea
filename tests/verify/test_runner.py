"""The loop that all runners share, tried on runners that have no graph."""

import pytest
import torch

from fxviz import Verdict
from fxviz.fx.interpreter import RunOutput
from fxviz.model.contents import Contents
from fxviz.verify.results import Tolerance
from fxviz.verify.runner import Failure, Run, Runner, Skipped, conclude, run_batch


class Function(Runner):
    def __init__(self, name, function, reference=None):
        super().__init__(name, None, reference)
        self.function, self.calls = function, 0

    def run(self, batch, expected):
        self.calls += 1
        run = Run()
        try:
            run.output = RunOutput([(None, self.function(*batch[0]))], {})
        except RuntimeError as error:
            run.failure = Failure.at(None, error)
        return run


def verdict_of(*runners, inputs=(1.0, 3.0, 2.0)):
    tolerance = Tolerance(1e-4, 0)
    for number in inputs:
        run_batch(runners, ((torch.full((2,), number),), {}), tolerance)
    return Verdict(conclude(Contents([]), runners, tolerance, [], []))


def test_a_runner_that_only_gives_results_is_compared_on_its_worst_batch():
    square = Function("square", torch.square)
    product = Function("product", lambda x: x * x, square)
    verdict = verdict_of(square, product, Function("double", lambda x: 2 * x, square))
    assert (verdict.ok, verdict.max_abs_error) == (False, 3)
    assert (
        str(verdict)
        == "not ok: first in 'double'.\n  double: Its result is off by 3.\n  step: pass"
    )


def give_up(x):
    raise Skipped("This host cannot run it.")


@pytest.mark.parametrize(
    ("function", "text"),
    [(lambda x: x.view(3), "It failed with RuntimeError"), (give_up, "This host cannot run it.")],
)
def test_a_runner_that_stops_is_not_called_again_and_the_others_go_on(function, text):
    first = Function("first", torch.sin)
    stops, last = Function("stops", function, first), Function("last", torch.sin, first)
    verdict = verdict_of(first, stops, last)
    assert (stops.calls, last.calls) == (1, 3)
    assert not verdict.ok and text in verdict.unchecked[0]
    assert verdict.rulings[-1][1].state == "agrees"
