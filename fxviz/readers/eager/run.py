"""Calls a model once, and returns the graph of the ops that ran."""

from __future__ import annotations

import contextlib
import functools
import inspect
import re
import sys
import traceback
import types
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import Any, NamedTuple, NoReturn

import torch
from torch import fx
from torch.nn.modules.module import register_module_buffer_registration_hook
from torch.nn.parameter import is_lazy

from ...fx.compat import BUFFERS, table, tree_map_only
from ...fx.nesting import Convention, Nest, flatten
from ...fx.state import State, restored
from ...fx.targets import short_name
from ...fx.weights import hold
from ...model.bulk import old_objects_frozen
from ...model.errors import FxvizError, check_limit, limit, one_line
from ...model.parts import Note
from ...model.request import Request
from .compat import below_autograd, leaves_by_path
from .modes import FunctionMode, NeedsExport, OpMode
from .places import ModuleStack, is_users_code, stack_text
from .skipping import NeedsValues, Skipper, compute_kept
from .tape import Tape, TooManyNodes
from .wrappers import put_on_one_device

# Maps each kind of lazy result to an example of how to consume it.
_LAZY: dict[type, str] = {
    Iterator: "such as lambda x: list(model(x))",
    Awaitable: "such as lambda x: asyncio.run(model(x))",
    AsyncIterator: "with `async for` inside asyncio.run()",
}


class RunOptions(NamedTuple):
    """How a call is recorded."""

    # Whether nodes are named and ordered as export's, with all weights and every cast.
    like_export: bool = False
    # Whether costly ops are skipped. The run raises NeedsValues if it cannot do without one.
    skips: bool = False
    # Whether the run raises NeedsExport at control flow or autocast.
    may_export: bool = False
    # The state of the model, if it is a module that has been walked already.
    kept: State | None = None


_PLAIN = RunOptions()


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
    has_skipped: bool
    # The value of each of the `reads` that is one bool, in a run that is like export.
    flags: dict[fx.Node, bool]


def raised(message: str, *inputs: Any) -> NoReturn:
    """Raise again what the model's Python code raised. This is the target of the failing node."""
    raise RuntimeError(message)


def name_of(model: Any) -> str:
    """Return the model's name for use in messages."""
    function = getattr(model, "func", model) if isinstance(model, functools.partial) else model
    return str(getattr(function, "__name__", None) or type(function).__name__)


def run_once(model: Callable[..., Any], request: Request, options: RunOptions = _PLAIN) -> EagerRun:
    """Record one call of a model.

    Raise FxvizError if the inputs do not fit, a result is lazy, or there are too many nodes.
    """
    try:
        run = _attempt(model, request, options, autograd=False)
        # The first attempt skips autograd to see ops whole. Retry if the model needs gradients.
        if run.failure and "grad" in run.failure[1]:
            again = _attempt(model, request, options, autograd=True)
            run = (
                again if len(again.graph.nodes) > len(run.graph.nodes) or not again.failure else run
            )
    except TooManyNodes:
        check_limit("NODES", limit("NODES") + 1, f"The run of {name_of(model)} was stopped. It has")
    if run.failure and run.has_skipped:
        raise NeedsValues  # A fake tensor may be the cause.
    return run


@old_objects_frozen()
def _attempt(
    model: Callable[..., Any], request: Request, options: RunOptions, autograd: bool
) -> EagerRun:
    args, kwargs = _distinct((request.args, request.kwargs))
    _, inputs = flatten((args, kwargs))
    skipper, stop = Skipper() if options.skips else None, None
    with restored(kept=options.kept) as state:
        _keep_model(state, model, args, kwargs)
        tape = Tape(state, options.like_export)
        if isinstance(model, torch.nn.Module) and options.like_export:
            put_on_one_device(model, gather=not options.skips)
            tape.add_weights(model)
        named = _named_inputs(model, args, kwargs, options)
        for name, value in named:
            tape.add_input(name, value)
        try:
            ops = OpMode(tape, skipper, options.may_export)
            nest, failure = _record(model, Request(args, kwargs), inputs, ops, autograd)
        except (NeedsValues, NeedsExport, TooManyNodes) as error:
            stop = type(error)(*error.args)  # Without its traceback, which holds fake tensors.
        tape.lines.calls.clear()
    owner, has_skipped = _owner(tape), bool(skipper and skipper.has_skipped)
    if has_skipped:
        compute_kept(tape.memory, tape.graph, owner, [value for _, value in named])
    if stop or (skipper and skipper.has_given_up):
        raise stop or NeedsValues
    is_differentiable = options.like_export and not autograd
    convention = Convention(inputs, tuple(kwargs), nest, is_differentiable, tape.fixed)
    facts = tape.notes, tape.reads, failure, has_skipped, tape.flags
    return EagerRun(tape.graph, owner, convention, *facts)


def _record(
    model: Callable[..., Any], call: Request, inputs: Nest, ops: OpMode, autograd: bool
) -> tuple[Nest | None, tuple[fx.Node, str] | None]:
    """Call the model and end its tape. Return how its results are nested, or else its failure."""
    tape, nest, failure = ops.tape, None, None
    results: list[torch.Tensor] = []
    tape.lines.calls = [(sys._getframe(), "")]
    tape.modules.differentiated = {} if autograd else None
    has_grad = autograd or (tape.like_export and torch.is_grad_enabled())
    try:
        with (
            _eagerly(autograd, has_grad),
            _assignments(tape) as assigned,
            tape.modules.followed(),
            FunctionMode(ops),
            ops,
        ):
            returned = model(*call.args, **call.kwargs)
    except Exception as error:
        if isinstance(error, TypeError):
            check_fit(model, call)
        failure = _failing_node(tape, ops, error), one_line(error)
    else:
        results, nest = flatten(returned)
        _refuse_lazy(model, nest, inputs)
        tape.mark_kept(results)
    finally:
        ops.failure, tape.modules.unwound = None, (None, {})
    ends = failure[:1] if failure else tuple(map(tape.current, results))
    if tape.like_export and not failure:
        _add_assignments(tape, list(assigned.values()), results)
    tape.add("output", "output", "output", (ends,))
    return nest, failure


class _Assignment(NamedTuple):
    """A buffer, the last tensor that the model assigned in its place, and where it did."""

    old: Any
    new: Any
    place: tuple[str, ModuleStack]


@contextlib.contextmanager
def _assignments(tape: Tape) -> Iterator[dict[tuple[int, str], _Assignment]]:
    found: dict[tuple[int, str], _Assignment] = {}

    def note(module: torch.nn.Module, name: str, value: Any) -> None:
        key = id(module), name
        old = found[key].old if key in found else table(module, BUFFERS).get(name)
        if old is not None and value is not None:
            found[key] = _Assignment(old, value, (tape.lines.now(), tape.modules.stack))

    with register_module_buffer_registration_hook(note):
        yield found


def _add_assignments(tape: Tape, assigned: list[_Assignment], results: list[torch.Tensor]) -> None:
    """Record each assignment to a buffer as a copy into it, as export does.

    One is left out if the new tensor does not fit, or if the old one's memory is still needed.
    """
    assigned = [each for each in assigned if tape.memory.origin(each.old)]
    needed = [*results, *(each.new for each in assigned if each.new is not each.old)]
    blocks = {tape.origin(tensor).block for tensor in needed}
    for old, new, place in assigned:
        block, value = tape.origin(old).block, tape.value(old)
        if not block.is_new and block not in blocks and value is tape.value(new):
            holder = tape.holders.get(id(old))
            args = holder or tape.current(old), tape.current(new)
            node = tape.call(torch.ops.aten.copy_.default, "copy__default", args, None, place)
            node.meta["val"] = value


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
def _eagerly(autograd: bool, has_grad: bool) -> Iterator[None]:
    below = contextlib.nullcontext() if autograd else below_autograd()
    with below, torch.set_grad_enabled(has_grad), torch.compiler.set_stance("force_eager"):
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
    rest = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), "args")
    names += [f"{rest}_{index}" for index in range(len(args) - len(names))]
    return [*zip(names, args, strict=False), *kwargs.items()]


def _named_inputs(model: Any, args: Any, kwargs: Any, options: RunOptions) -> list[tuple[str, Any]]:
    """Name each input tensor. Export also has a node for a number, a string or None."""
    named = _named_arguments(model, args, kwargs)
    if options.like_export:
        with contextlib.suppress(ValueError):  # A class may be a pytree whose parts have no keys.
            named = [
                ("_".join(re.findall(r"\w+", name + path)).lower(), leaf)
                for name, value in named
                for path, leaf in leaves_by_path(value)
            ]
    found: list[tuple[str, Any]] = []
    given: list[Any] = []
    count = 0
    for name, value in named:
        given.append(value)
        if isinstance(value, torch.Tensor):
            found.append((name, value))
            count += 1
        elif options.like_export and type(value) in (bool, int, float, str, type(None)):
            found.append((name, value))
        else:
            # Flatten it with the earlier arguments, since an object that comes twice counts once.
            tensors = flatten(given)[0][count:]
            found += [(f"{name}_{index}", tensor) for index, tensor in enumerate(tensors)]
            count += len(tensors)
    return found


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
    frame = next(
        (frame for frame, _ in reversed(steps) if is_users_code(frame.f_code)), steps[-1][0]
    )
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
