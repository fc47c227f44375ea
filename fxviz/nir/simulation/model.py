"""Steps a torch model through time, from a fresh state, and leaves it as it was.

The user's own module is called, since a trace of it loses how it hands its state on. Forward hooks
read each layer's output. A stage that was a graph from the start is interpreted node by node.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, fx, nn

from ...fx.snapshot import snapshot_of
from ...fx.state import traced_safely
from ...model.errors import FxvizError
from ...model.graph import Graph
from ...verify.distance import tensors_in
from ...verify.runner import Failure
from ..libraries import Layout, library_of
from .stage import Signals, Trace, TracedModel, fitted

# Is given a node's id and value, and returns the value that its readers get.
NodeHook = Callable[[str, Any], Any]


class SteppedModel:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.feeds = {node.id: node.inputs for node in graph.nodes}
        self.results = [graph.nodes[-1].id]
        self.spiking: set[str] = set()
        self.feedback: set[str] = set()
        self.unchecked: list[str] = []
        # The nodes whose values a run keeps.
        self.watched: set[str] = set()
        level, traced = snapshot_of(graph).levels[""], graph.extras.get(TracedModel)
        owner = level.owner if level.owner is not None and not level.program else graph.to_fx()
        self.module: nn.Module = traced.module if traced else owner
        self._is_graph = traced is None
        # The ids of each module's calls, in order.
        self.calls: dict[nn.Module, list[str]] = {}
        for node in graph.nodes:
            if node.op == "call_module":
                self.calls.setdefault(owner.get_submodule(node.target), []).append(node.id)
        self.neurons = [m for m in self.module.modules() if _is_stateful(m)]
        self.layout = self._layout()
        # How many steps one call takes, where the model has its own loop over time.
        counts = {len(self.calls[m]) for m in self.neurons if m in self.calls}
        self.loops = counts.pop() if len(counts) == 1 and self.layout == "step" else 1

    def _layout(self) -> Layout:
        layouts = {library.layout(m) for m in self.neurons if (library := library_of(m))}
        if len(layouts) > 1 and layouts != {"squeezed", "batch_time"}:
            raise FxvizError(
                f"The neurons of {self.graph.name!r} do not all take time in the same way, so it "
                "cannot be stepped. Use either layers that take one step or ones that take all."
            )
        return min(layouts, default="step")

    def run(self, inputs: Sequence[Tensor], forced: Signals, guides: Signals) -> Trace:
        steps, batch = inputs[0].shape[:2]
        like = next((p for p in self.module.parameters() if p.is_floating_point()), inputs[0])
        given = [x.to(like, copy=True) for x in inputs]
        outputs = _LayerOutputs(self, steps, batch, forced)
        with torch.no_grad(), traced_safely(self.module), self._called(outputs) as call:
            self.module.eval()
            for module in self.neurons:
                library = library_of(module)
                assert library is not None
                library.reset(module)
                if library.layout(module) == "squeezed":
                    vars(module).update(batch_size=batch, num_timesteps=steps)
            try:
                self._drive(call, given, outputs)
            except FxvizError:
                raise
            except Exception as error:
                return Trace(failure=Failure.at(None, error))
        return outputs.trace()

    def _drive(
        self, call: Callable[..., Any], inputs: list[Tensor], outputs: _LayerOutputs
    ) -> None:
        if self.loops > 1:
            outputs.result(call(*self._for_own_loop(inputs)), whole=True)
        elif self.layout != "step":
            outputs.result(call(*map(outputs.laid_out, inputs), *self._first_state(len(inputs))))
        else:
            state = self._first_state(len(inputs))
            for time in range(len(inputs[0])):
                result = call(*(x[time] for x in inputs), *state)
                outputs.result(result)
                state = self._next_state(result, state)

    def _for_own_loop(self, inputs: list[Tensor]) -> list[Tensor]:
        """Give the inputs of a model with its own loop: all steps, or one that it repeats."""
        name = self.graph.name
        if len(inputs[0]) != self.loops:
            raise FxvizError(
                f"{name!r} calls each of its neurons {self.loops} times, which is taken for its "
                f"own loop over time, but the input has {len(inputs[0])} steps. Pass {self.loops}."
            )
        users = (self.graph[id] for id in self.graph.nodes[0].users)
        if sum(user.look.label == "getitem" for user in users) >= self.loops:
            return inputs
        if not all(x.equal(x[:1].expand_as(x)) for x in inputs):
            raise FxvizError(
                f"{name!r} shows one input to all its {self.loops} steps, but this input changes "
                f"with time. Pass x.expand({self.loops}, *x.shape)."
            )
        return [x[0] for x in inputs]

    def _first_state(self, inputs: int) -> list[Any]:
        """Give None for each argument after the inputs that can hold a state."""
        parameters = list(inspect.signature(self.module.forward).parameters.values())[inputs:]
        state: list[Any] = []
        for each in parameters:
            unset = each.default is None or each.default is each.empty
            if not unset or each.kind not in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD):
                break
            state.append(None)
        return state

    def _next_state(self, result: Any, state: list[Any]) -> list[Any]:
        if not state or self._keeps_own_state or not isinstance(result, tuple | list):
            return state
        # As in `return z, (s1, s2)`. One neuron's own state is a named tuple.
        if (
            len(result) == 2
            and type(result[1]) in (tuple, list)
            and len(result[1]) == len(state) > 1
        ):
            return list(result[1])
        return list(result[-len(state) :]) if len(result) >= len(state) else state

    @functools.cached_property
    def _keeps_own_state(self) -> bool:
        """Whether the state arguments go only to neurons that remember their state anyway."""
        holders = {id for m, ids in self.calls.items() if _remembers(m) for id in ids}
        arguments = [node for node in self.graph.nodes if node.op == "placeholder"][1:]
        return bool(holders) and all(holders.issuperset(node.users) for node in arguments)

    @contextlib.contextmanager
    def _called(self, outputs: _LayerOutputs) -> Iterator[Callable[..., Any]]:
        with contextlib.ExitStack() as hooks:
            for module in self.neurons:
                if self.layout == "step" and not _remembers(module):
                    check = functools.partial(self._check_state, outputs)
                    hooks.enter_context(module.register_forward_pre_hook(check, with_kwargs=True))
            if self._is_graph:
                yield _Interpreter(self.module, outputs.node).run
                return
            for module in self.calls:
                hooks.enter_context(module.register_forward_hook(outputs.module))
            yield self.module

    def _check_state(
        self, outputs: _LayerOutputs, module: nn.Module, args: Any, kwargs: Any
    ) -> None:
        if outputs.time and all(value is None for value in (*args[1:], *kwargs.values())):
            raise FxvizError(
                f"{self.graph.name!r} does not hand its {type(module).__name__} the state of the "
                "step before, so it cannot be stepped. Give it a forward(x, state=None) that "
                "returns (output, state)."
            )


def _is_stateful(module: nn.Module) -> bool:
    library = library_of(module)
    return library is not None and library.step(module) is not None


def _remembers(module: nn.Module) -> bool:
    """Whether a neuron has its state in buffers, and need not be handed it."""
    return _is_stateful(module) and any(True for _ in module.buffers(recurse=False))


class _Interpreter(fx.Interpreter):
    def __init__(self, module: nn.Module, hook: NodeHook) -> None:
        super().__init__(module)
        self.hook, self.extra_traceback = hook, False

    def run_node(self, n: fx.Node) -> Any:
        value = super().run_node(n)
        return self.hook(n.name, value) if n.op.startswith("call") else value


class _LayerOutputs:
    """Collects each layer's outputs with time first, and replaces those that are forced."""

    def __init__(self, model: SteppedModel, steps: int, batch: int, forced: Signals) -> None:
        self.model, self.steps, self.batch, self.forced = model, steps, batch, forced
        self.time = 0
        self.pieces: dict[str, list[Tensor]] = {}
        self.counts = Counter[nn.Module]()
        # In a model's own loop, all the calls of a module are one layer.
        loops = [ids for ids in model.calls.values() if len(ids) == model.loops > 1]
        self.layers = {id: ids[0] for ids in loops for id in ids}

    def laid_out(self, signal: Tensor, layout: Layout | None = None) -> Tensor:
        """Convert a signal with time first to the layout that one call takes."""
        layout = layout or self.model.layout
        if layout == "time_batch":
            return signal
        swapped = signal.transpose(0, 1).contiguous()
        return swapped.flatten(0, 1) if layout == "squeezed" else swapped

    def _time_first(self, value: Tensor) -> tuple[Tensor, Layout]:
        layout = self.model.layout
        if layout == "step":
            return value[None], layout
        if layout != "time_batch":
            if layout == "batch_time" and value.shape[:2] == (self.batch, self.steps):
                return value.transpose(0, 1), layout
            if value.shape[:1] == (self.batch * self.steps,):
                return value.unflatten(0, (self.batch, self.steps)).transpose(0, 1), "squeezed"
        return value, "time_batch"

    def module(self, module: nn.Module, args: Any, value: Any) -> Any:
        ids, count = self.model.calls[module], self.counts[module]
        self.counts[module] += 1
        return self.node(ids[count], value) if count < len(ids) else value

    def node(self, id: str, value: Any) -> Any:
        id = self.layers.get(id, id)
        first = value[0] if isinstance(value, tuple) and value else value
        if id not in self.model.watched or not isinstance(first, Tensor):
            return value
        own, layout = self._time_first(first)
        pieces = self.pieces.setdefault(id, [])
        start = len(pieces)
        pieces.append(own.clone())
        forced = (
            fitted(self.forced[id][start : start + len(own)], own) if id in self.forced else None
        )
        if forced is None:
            return value
        forced = (forced[0] if layout == "step" else self.laid_out(forced, layout)).clone()
        return forced if first is value else (forced, *value[1:])

    def result(self, value: Any, whole: bool = False) -> None:
        """Record a model's result, which is the first tensor that it returns."""
        if whole and isinstance(value, tuple) and value and isinstance(value[0], list):
            value = value[0]
        if found := tensors_in(value):
            is_listed = whole and isinstance(value, list) and len(found) == self.steps
            first = torch.stack(found) if is_listed else found[0]
            own = first if whole else self._time_first(first)[0]
            self.pieces.setdefault(self.model.results[0], []).append(own.clone())
        self.time += 1
        self.counts.clear()

    def trace(self) -> Trace:
        joined = {id: p[0] if len(p) == 1 else torch.cat(p) for id, p in self.pieces.items()}
        return Trace(
            {
                id: value.cpu() if value.dtype == torch.float64 else value.cpu().float()
                for id, value in joined.items()
                if id in self.model.results or value.shape[:2] == (self.steps, self.batch)
            }
        )
