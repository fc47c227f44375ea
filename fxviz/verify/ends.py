"""The two ends of a check: the eager model, and the program that really runs.

Neither is a stage of a Document. Each is an `End`, which calls a function on copies of the inputs,
and keeps what it returns and writes. A compiler or a runtime subclasses it to say how its program
is called and where in it a wrong result comes from, and hands it over in a `Plan`.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ..fx.compat import tree_flatten, version_of
from ..fx.interpreter import RunOutput, Written, literals_of, random_state
from ..fx.isolation import same_modes
from ..fx.nesting import copy_of, flatten
from ..fx.state import State, restored
from ..fx.targets import is_observer
from ..model.contents import Contents
from ..model.errors import FxvizError, one_line, sentence
from ..model.graph import Graph
from ..model.privacy import public
from ..report import listed
from .distance import copied, is_dense
from .results import OutputComparison, compare, has_changed
from .runner import Batch, Failure, FaultStep, Run, Runner, Skipped
from .tolerance import Tolerance, computing_in_float64

EAGER = "the eager model"
# How Python and an exported program's guards refuse a call.
_REFUSALS = re.compile(
    r"\(\) (missing \d+ required|takes .* (was|were) given|got (an unexpected|multiple))"
    r"|^(Guard failed|Expected input at|Trying to flatten user inputs|Ran into a kwarg)"
)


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
        # Whether it draws the very random numbers that the eager model does.
        self.draws_alike = False
        # Whether its results are differentiated. Without it, `gradients` only turns autograd on.
        self.differentiates = True
        # The stages that it recorded to place a fault, which then become the verdict's Document.
        self.contents: Contents | None = None
        # Whether it may lose precision on purpose, though no stage before it does.
        self.is_lossy = False
        # While `blame` is called: the run that it was compared with, and the tolerance.
        self._judged: tuple[Run, Tolerance] | None = None

    def run(self, batch: Batch, expected: Run | None) -> Run:
        return self.accepted(self.call(self.function, batch))

    def accepted(self, run: Run) -> Run:
        """Raise FxvizError if the function did not take the inputs of this run."""
        if run.error and _is_refused_call(run.error):
            raise FxvizError(
                f"The model takes these inputs, and {self.record.name} does not: "
                f"{sentence(one_line(run.error))} Pass what was built from this model, with inputs "
                "like those that it was built for."
            )
        return run

    def compare(self, run: Run, expected: Run, tolerance: Tolerance) -> OutputComparison | None:
        self._judged = expected, tolerance
        if run.output and expected.output:
            run.output = self._with_unseen_state(run.output, expected.output)
        return super().compare(run, expected, tolerance)

    def _with_unseen_state(self, output: RunOutput, expected: RunOutput) -> RunOutput:
        """Take over the reference's state where its own cannot be read, and say so."""
        theirs = (self.lossy[1] if self.lossy else expected).state
        is_renamed = any(has_changed(w) for name, w in output.state.items() if name not in theirs)
        unseen = {} if is_renamed else {k: w for k, w in theirs.items() if k not in output.state}
        if names := [repr(name) for name, each in unseen.items() if has_changed(each)]:
            self.record.unchecked[f"What it writes to {listed(names)} cannot be read."] = None
        return output._replace(state=output.state | unseen)

    def agrees(self, run: Run) -> bool:
        """Judge another run of the batch as this end's own was, to confirm a blame."""
        assert self._judged is not None
        record, kept = self.record, (self.record.against, self.record.loss, self.lossy)
        found = End.compare(self, run, *self._judged)
        record.against, record.loss, self.lossy = kept
        return found is not None and not found.faults

    def finish(self) -> None:
        self._judged = None

    def draws_like(self, output: RunOutput, expected: RunOutput) -> bool:
        return self.draws_alike

    def loses_precision(self, run: Run, expected: Run) -> bool:
        return self.is_lossy and (not self.lossy or self.lossy[0] is self)

    def call(
        self, function: Callable[..., Any], batch: Batch, seed: int = 0, in_float64: bool = False
    ) -> Run:
        """Call a function as this end's own is called, and put back all that it changes."""
        run = Run()
        run.batch = batch
        given, nest = flatten(batch)
        with restored(self.owner, batch) as state, same_modes():
            held = _held(state)
            # Generated code writes to memory with no op that could be seen.
            for tensor in (*held.values(), *state.loose):
                if is_dense(tensor.data):
                    state.backups.save(tensor)
            versions = {name: version_of(tensor) for name, tensor in held.items()}
            copies = copied(given)
            for old, new in zip(given, copies, strict=True):
                new.requires_grad_(self.gradients and old.requires_grad)
            args, kwargs = nest.fill(copies)
            learners = held | {f"input {n}": x for n, x in enumerate(copies, 1)}
            grads = _own_grads(learners)
            torch.set_grad_enabled(self.gradients)
            torch.default_generator.manual_seed(0 if in_float64 else seed)
            seeded = random_state()
            try:
                with computing_in_float64(seed) if in_float64 else contextlib.nullcontext():
                    output = output_of(function(*args, **kwargs))
                    if accumulated := _accumulated(learners, grads):  # It called `backward` itself.
                        output = output._replace(gradients=accumulated)
                    elif self.gradients and self.differentiates:
                        output = self.differentiated(output, learners)
            except FxvizError:
                raise
            except Exception as error:
                run.failure, run.error = Failure.at(None, error), error
                return run
            now = _held(_state_of(self.owner))
            for name, old in held.items():  # Each old one is about to get its old values back.
                # FSDP2 may leave the whole weight in place of its shard, which is no change.
                new = old if hasattr(old, "device_mesh") else now.get(name, old)
                if id(old) in state.buffers or new is not old or version_of(new) != versions[name]:
                    output.state[name] = Written(old.detach(), copy_of(new), None)
            for number, (old, new) in enumerate(zip(given, copies, strict=True), 1):
                output.state[f"input {number}"] = Written(old.detach(), new.detach(), None)
            draws = None if random_state() == seeded else random_state()
            run.output = _detached(output)._replace(draws=draws)
        return run

    def differentiated(self, output: RunOutput, tensors: dict[str, torch.Tensor]) -> RunOutput:
        return _with_gradients(output, tensors)


class EagerEnd(End):
    """The user's model, hooks and all, with nothing in it compiled.

    `then` is its state when a stage was captured from it, which it has during each call. Such a
    model is given up if it refuses the inputs, as the stage may take them or show where they fail.
    """

    def __init__(
        self, model: Callable[..., Any], gradients: bool = False, then: State | None = None
    ) -> None:
        super().__init__(EAGER, model, None, "capture", model, gradients)
        self._then = then

    @contextlib.contextmanager
    def as_captured(self) -> Iterator[None]:
        with restored(self.owner), torch.compiler.set_stance("force_eager"):
            if self._then:
                self._then.restore()
            yield

    def run(self, batch: Batch, expected: Run | None) -> Run:
        with self.as_captured():
            run = self.call(self.function, batch)
        if run.failure and self._then and not self.gradients and "grad" in run.failure.text:
            # The model uses autograd itself, as a training step does.
            self.gradients, self.differentiates = True, False
            return self.run(batch, expected)
        if run.failure and self._then:
            self.record.is_excused = True
            raise Skipped(public("It failed with ") + run.failure.text)
        if run.failure:
            raise FxvizError(
                f"The model itself fails on these inputs, with {run.failure.text} "
                "Pass inputs that it takes."
            ) from run.error
        return run

    def differentiated(self, output: RunOutput, tensors: dict[str, torch.Tensor]) -> RunOutput:
        with contextlib.suppress(RuntimeError):  # Then no step of the user's does so either.
            return super().differentiated(output, tensors)
        return output

    def repeat(self, batch: Batch, seed: int, in_float64: bool) -> RunOutput | None:
        with self.as_captured():
            return self.call(self.function, batch, seed, in_float64).output

    def require_deterministic(self, run: Run, error: float) -> None:
        if not (run.output and (again := self.repeated(run, 0, False))):
            return
        found = compare(again, run.output, Tolerance.of(None, None))
        # Sums on an accelerator vary a little from call to call, which explains no larger error.
        if found.faults and 10 * found.error >= error:
            raise FxvizError(
                "The model is not deterministic, so nothing can be compared with it. A second call "
                f"on the same inputs and from the same seed differs. {found.describe()} Take out "
                "what varies, such as a clock, a counter or a generator of its own."
            )


def _is_refused_call(error: Exception) -> bool:
    """Tell whether an error comes from the signature or the input guards of what was called."""
    return _REFUSALS.search(str(error)) is not None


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
    """Flatten what a function returns into its tensors, numbers and literals."""
    results: list[tuple[str | None, Any]] = []
    parts = tree_flatten(returned)[0]
    for leaf in parts:
        results += [(None, part) for part in ([leaf] if _is_number(leaf) else flatten(leaf)[0])]
    keys = tuple(flatten(returned)[1].keys)
    return RunOutput(results, {}, keys=keys, literals=literals_of(parts))


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float)


def _state_of(owner: Any) -> State:
    state = State()
    state.keep(owner)
    return state


def _held(state: State) -> dict[str, torch.Tensor]:
    """Name the parameters and buffers that a function can reach, apart from a quantiser's own."""
    held = {}
    for number, model in enumerate(state.models):
        observers = tuple(f"{path}." for path, each in model.named_modules() if is_observer(each))
        for name, tensor in (*model.named_parameters(), *model.named_buffers()):
            if not name.startswith(observers) and not torch.nn.parameter.is_lazy(tensor):
                held[(f"{number}." if number else "") + name.replace("_orig_mod.", "")] = tensor
    return held


def _detached(output: RunOutput) -> RunOutput:
    """Copy the results, since one may be a view of a buffer that is about to be put back."""
    results = [(id, x if _is_number(x) else copy_of(x)) for id, x in output.results]
    return output._replace(results=results)


def _own_grads(tensors: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Give each leaf a copy of its `grad` for `backward` to add to, and return the originals."""
    grads = {name: x.grad for name, x in tensors.items() if x.is_leaf and x.grad is not None}
    for name, grad in grads.items():
        tensors[name].grad = copy_of(grad)
    return grads


def _accumulated(
    tensors: dict[str, torch.Tensor], before: dict[str, torch.Tensor]
) -> dict[str, torch.Tensor]:
    """Give each leaf's `grad`, if the call has changed any."""
    grads = {name: x.grad for name, x in tensors.items() if x.is_leaf and x.grad is not None}
    pairs = (Written(before.get(name), grad, None) for name, grad in grads.items())
    return grads if any(each.before is None or has_changed(each) for each in pairs) else {}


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
