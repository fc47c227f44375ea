"""Calls a model once, and returns the graph of the ops that ran."""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
import traceback
import types
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import Any, NamedTuple, NoReturn

import torch
from torch import fx
from torch.nn.parameter import is_lazy

from ...fx.compat import tree_map_only
from ...fx.nesting import Convention, Nest, flatten
from ...fx.state import State, restored
from ...fx.targets import short_name
from ...fx.weights import hold
from ...model.bulk import old_objects_frozen
from ...model.errors import FxvizError, check_limit, limit, one_line
from ...model.parts import Note
from ...model.request import Request
from .compat import below_autograd
from .modes import FunctionMode, OpMode
from .places import is_users, stack_text
from .tape import Tape, TooManyNodes

# Maps each kind of lazy result to an example of how to consume it.
_LAZY: dict[type, str] = {
    Iterator: "such as lambda x: list(model(x))",
    Awaitable: "such as lambda x: asyncio.run(model(x))",
    AsyncIterator: "with `async for` inside asyncio.run()",
}


class EagerRun(NamedTuple):
    """The graph of one call, with its weights, calling convention, notes and any failure."""

    graph: fx.Graph
    owner: torch.nn.Module
    convention: Convention
    notes: dict[fx.Node, list[Note]]
    # For each node whose value Python read, the stacks at which it did.
    reads: dict[fx.Node, list[str]]
    # The node at which the model raised, and what it raised.
    failure: tuple[fx.Node, str] | None


def raised(message: str, *inputs: Any) -> NoReturn:
    """Raise again what the model's Python code raised. This is the target of the failing node."""
    raise RuntimeError(message)


def name_of(model: Any) -> str:
    """Return the model's name for use in messages."""
    function = getattr(model, "func", model) if isinstance(model, functools.partial) else model
    return str(getattr(function, "__name__", None) or type(function).__name__)


def run_once(model: Callable[..., Any], request: Request) -> EagerRun:
    """Record one call of a model.

    Raise FxvizError if the inputs do not fit, a result is lazy, or there are too many nodes.
    """
    try:
        run = _attempt(model, request, autograd=False)
        # The first attempt skips autograd to see ops whole. Retry if the model needs gradients.
        if run.failure and "grad" in run.failure[1]:
            again = _attempt(model, request, autograd=True)
            run = (
                again if len(again.graph.nodes) > len(run.graph.nodes) or not again.failure else run
            )
    except TooManyNodes:
        check_limit("NODES", limit("NODES") + 1, f"The run of {name_of(model)} was stopped. It has")
    return run


def _attempt(model: Callable[..., Any], request: Request, autograd: bool) -> EagerRun:
    args, kwargs = _distinct((request.args, request.kwargs))
    with old_objects_frozen(), restored() as state:
        _keep_model(state, model, args, kwargs)
        tape = Tape(state)
        tensors, inputs = flatten((args, kwargs))
        for name, tensor in zip(_input_names(model, args, kwargs), tensors, strict=True):
            tape.add_input(name, tensor)
        ops, nest, failure = OpMode(tape), None, None
        results: list[torch.Tensor] = []
        tape.lines.calls = [(sys._getframe(), "")]
        try:
            with _eagerly(autograd), tape.modules.followed(), FunctionMode(tape), ops:
                returned = model(*args, **kwargs)
        except Exception as error:
            if isinstance(error, TypeError):
                check_fit(model, request)
            failure = _failing_node(tape, ops, error), one_line(error)
        else:
            results, nest = flatten(returned)
            _refuse_lazy(model, nest, inputs)
        finally:
            ops.failure, tape.modules.unwound = None, (None, {})
        ends = failure[:1] if failure else tuple(map(tape.current, results))
        tape.add("output", "output", "output", (ends,))
        tape.lines.calls.clear()
    convention = Convention(inputs, tuple(kwargs), nest)
    return EagerRun(tape.graph, _owner(tape), convention, tape.notes, tape.reads, failure)


def _refuse_lazy(model: Any, results: Nest, inputs: Nest) -> None:
    """Raise FxvizError for a result whose ops would run only once the caller asked for them."""
    given = set(map(id, inputs.leaves))
    for leaf in results.leaves:
        kind = (leaf.record if isinstance(leaf, Nest) else None) or type(leaf)
        ways = (way for lazy, way in _LAZY.items() if issubclass(kind, lazy))
        if id(leaf) not in given and (way := next(ways, None)):
            if inspect.iscoroutine(leaf):
                leaf.close()  # Or Python warns that it was never awaited.
            raise FxvizError(
                f"{name_of(model)} returns a lazy {kind.__name__} object, whose ops do not run "
                f"until it is used. Pass a function that consumes it, {way}."
            )


@contextlib.contextmanager
def _eagerly(autograd: bool) -> Iterator[None]:
    below = contextlib.nullcontext() if autograd else below_autograd()
    with below, torch.set_grad_enabled(autograd), torch.compiler.set_stance("force_eager"):
        yield


def _distinct(inputs: Any) -> Any:
    """Replace a repeated tensor with views, so that `attention(x, x, x)` has three inputs."""
    seen: set[int] = set()

    def once(tensor: torch.Tensor) -> torch.Tensor:
        again = id(tensor) in seen
        seen.add(id(tensor))
        return tensor.view_as(tensor) if again else tensor

    tensors, _ = flatten(inputs)
    repeated = len(set(map(id, tensors))) < len(tensors)
    return tree_map_only(torch.Tensor, once, inputs) if repeated else inputs


def _keep_model(state: State, model: Any, args: Any, kwargs: Any) -> None:
    """Back up the state of the model and its inputs.

    If a function uses only one model, that model's modules keep their own paths.
    """
    if isinstance(model, types.FunctionType | functools.partial):
        probe = State()
        probe.keep((model, args, kwargs))
        if len(probe.models) == 1:
            state.keep(probe.models[0])
    state.keep(model)
    for name, value in _named_arguments(model, args, kwargs):
        state.keep(value, name)


def _signature(model: Any) -> inspect.Signature | None:
    try:
        return inspect.signature(model.forward if isinstance(model, torch.nn.Module) else model)
    except (TypeError, ValueError):  # Built-in functions have none.
        return None


def _named_arguments(model: Any, args: Any, kwargs: Any) -> list[tuple[str, Any]]:
    signature = _signature(model)
    parameters = signature.parameters.values() if signature else ()
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    names += [f"args_{index}" for index in range(len(args) - len(names))]
    return [*zip(names, args, strict=False), *kwargs.items()]


def _input_names(model: Any, args: Any, kwargs: Any) -> list[str]:
    names: list[str] = []
    given: list[Any] = []
    for name, value in _named_arguments(model, args, kwargs):
        # Flatten it with the earlier arguments, since an object that comes twice counts once.
        given.append(value)
        count = len(flatten(given)[0]) - len(names)
        bare = isinstance(value, torch.Tensor)
        names += [name] if bare else [f"{name}_{index}" for index in range(count)]
    return names


def check_fit(model: Any, request: Request) -> None:
    """Raise FxvizError unless the example inputs fit the model's signature."""
    signature, args, kwargs = _signature(model), request.args, request.kwargs
    try:
        if signature:
            signature.bind(*args, **kwargs)
    except TypeError as error:
        method = ".forward" if isinstance(model, torch.nn.Module) else ""
        names = ", ".join(signature.parameters) if signature else ""
        keywords = f" and the keywords {', '.join(map(str, kwargs))}" if kwargs else ""
        raise FxvizError(
            f"{name_of(model)}{method}({names}) cannot be called with {len(args)} positional "
            f"inputs{keywords}: {error}. Pass a tuple as example_inputs, and a dict of keywords as "
            "example_kwargs."
        ) from None


def _failing_node(tape: Tape, ops: OpMode, error: Exception) -> fx.Node:
    failure = ops.failure
    if failure and failure.error in (error, error.__cause__, error.__context__):
        return tape.call(failure.op, short_name(failure.op), *failure[2:])
    steps = list(traceback.walk_tb(error.__traceback__))
    trace = stack_text((frame.f_code, line) for frame, line in steps)
    unwound, stack = tape.modules.unwound
    # No op failed, so the inputs are the tensors that the function which raised was given.
    frame = next((frame for frame, _ in reversed(steps) if is_users(frame.f_code)), steps[-1][0])
    given = (
        frame.f_locals.get(name) for name in frame.f_code.co_varnames[: frame.f_code.co_argcount]
    )
    inputs = [tape.current(value) for value in given if isinstance(value, torch.Tensor)]
    place = trace, stack if unwound is error else {}
    return tape.call(raised, "raised", (str(one_line(error)), *inputs), None, place)


def _owner(tape: Tape) -> torch.nn.Module:
    """Build a module that holds the graph's weights under their names, without copying them."""
    owner = torch.nn.Module()
    for target, (value, alias) in tape.attributes.items():
        is_buffer = id(value) in tape.state.buffers
        if isinstance(value, torch.Tensor) and is_lazy(
            value
        ):  # The lazy weight was reset after the run.
            value = alias if is_buffer else torch.nn.Parameter(alias)
        hold(owner, target, value, is_buffer)
    return owner
