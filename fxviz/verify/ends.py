"""The two ends of a check: the eager model, and the program that really runs.

Neither is a stage of a Document. Each is an `End`, which calls a function on copies of the inputs,
and keeps what it returns and writes. A system such as Inductor subclasses it to say how its program
is called and where in it a wrong result comes from, and hands it over in a `Plan`.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ..fx.compat import tree_flatten
from ..fx.interpreter import RunOutput, Written
from ..fx.nesting import copy_of, flatten
from ..fx.state import State, restored
from ..model.contents import Contents
from ..model.errors import FxvizError
from ..model.graph import Graph
from .runner import Batch, Failure, FaultStep, Run, Runner

EAGER = "the eager model"


class End(Runner[Run]):
    """A function whose results and written state are compared.

    `graph` is the stage that shows its verdict, and whose nodes it blames. `step` is where it goes
    wrong, unless its `Blame` says otherwise. `owner` is the module whose buffers it writes to, if
    that is not the function itself. With `gradients`, the call is differentiated too.
    """

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        graph: Graph | None = None,
        step: FaultStep = "kernel",
        owner: Any = None,
        gradients: bool = False,
    ) -> None:
        super().__init__(name, graph, None)
        self.record.step, self.record.is_end = step, True
        self.function, self.gradients = function, gradients
        self.owner = function if owner is None else owner

    def run(self, batch: Batch, expected: Run | None) -> Run:
        return self.call(self.function, batch)

    def call(self, function: Callable[..., Any], batch: Batch, seed: int = 0) -> Run:
        """Call a function as this end's own is called, and put back all that it changes."""
        run = Run()
        run.batch = batch
        given, nest = flatten(batch)
        with restored(self.owner, batch) as state, torch.set_grad_enabled(self.gradients):
            held = _held(state)
            # Generated code writes to memory with no op that could be seen.
            before = {name: copy_of(each) for name, each in held.items() if not _learns(each)}
            copies = _copies(given, self.gradients)
            args, kwargs = nest.fill(copies)
            torch.default_generator.manual_seed(seed)
            try:
                run.output = output_of(function(*args, **kwargs))
                if self.gradients:
                    learners = held | {f"input {n}": x for n, x in enumerate(copies, 1)}
                    run.output = _with_gradients(run.output, learners)
                run.output = _detached(run.output)
                now = _held(_state_of(self.owner))
                for name, old in before.items():
                    run.output.state[name] = Written(old, copy_of(now.get(name, old)), None)
                for number, (old, new) in enumerate(zip(given, copies, strict=True), 1):
                    run.output.state[f"input {number}"] = Written(old, new.detach(), None)
            except FxvizError:
                raise
            except Exception as error:
                run.output, run.failure, run.error = None, Failure.at(None, error), error
            finally:
                for name, old in before.items():
                    _put_back(held[name], old)
        return run


class EagerEnd(End):
    """The user's model, hooks and all, with nothing in it compiled."""

    def __init__(self, model: Callable[..., Any], gradients: bool = False) -> None:
        super().__init__(EAGER, model, None, "capture", model, gradients)

    def run(self, batch: Batch, expected: Run | None) -> Run:
        with torch.compiler.set_stance("force_eager"):
            run = super().run(batch, expected)
        if run.failure:
            raise FxvizError(
                f"The model itself fails on these inputs, with {run.failure.text} "
                "Pass inputs that it takes."
            ) from run.error
        return run


@dataclass
class Plan:
    """What `fxviz.check` runs for one kind of built program."""

    # The stages that lead to it. They become `Verdict.document`.
    contents: Contents
    # What really runs. Each is compared with the eager model, or with the last lossy stage.
    ends: Sequence[End]
    # Whether the stages take the model's inputs and give its results, so that they can be run
    # between the ends. Those of a compile with graph breaks do not.
    runs_stages: bool = True
    method: str | None = None
    # The stages that were made only to place a fault. They do not count if the ends agree.
    rebuilt: Collection[Graph] = ()
    # Whether the eager model's gradients are computed, for ends that compute theirs.
    gradients: bool = False


def output_of(returned: Any) -> RunOutput:
    """Flatten what a function returns into its tensors and numbers."""
    results: list[tuple[str | None, Any]] = []
    for leaf in tree_flatten(returned)[0]:
        results += [(None, part) for part in ([leaf] if _is_number(leaf) else flatten(leaf)[0])]
    return RunOutput(results, {}, keys=tuple(flatten(returned)[1].keys))


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float)


def _learns(tensor: torch.Tensor) -> bool:
    return isinstance(tensor, torch.nn.Parameter)


def _state_of(owner: Any) -> State:
    state = State()
    state.keep(owner)
    return state


def _held(state: State) -> dict[str, torch.Tensor]:
    """Name the parameters and buffers of the modules that a function can reach."""
    return {
        (f"{number}." if number else "") + name.replace("_orig_mod.", ""): tensor
        for number, model in enumerate(state.models)
        for name, tensor in (*model.named_parameters(), *model.named_buffers())
        if not torch.nn.parameter.is_lazy(tensor)
    }


def _copies(given: list[torch.Tensor], gradients: bool) -> list[torch.Tensor]:
    return [copy_of(each).requires_grad_(gradients and each.requires_grad) for each in given]


def _put_back(tensor: torch.Tensor, old: torch.Tensor) -> None:
    if tensor.shape == old.shape and not tensor.is_meta and not torch.equal(tensor, old):
        tensor.data.copy_(old)


def _detached(output: RunOutput) -> RunOutput:
    """Copy the results, since one may be a view of a buffer that is about to be put back."""
    results = [(id, x if _is_number(x) else copy_of(x)) for id, x in output.results]
    return output._replace(results=results)


def _with_gradients(output: RunOutput, tensors: dict[str, torch.Tensor]) -> RunOutput:
    """Differentiate the results. Random weights show faults that a plain sum would cancel."""
    results = [x for _, x in output.results if isinstance(x, torch.Tensor) and x.requires_grad]
    learners = {name: each for name, each in tensors.items() if each.requires_grad}
    if not results or not learners:
        return output
    generator = torch.Generator().manual_seed(0)
    weights = [torch.randn(each.shape, generator=generator).to(each) for each in results]
    found = torch.autograd.grad(results, list(learners.values()), weights, materialize_grads=True)
    return output._replace(gradients=dict(zip(learners, found, strict=True)))
