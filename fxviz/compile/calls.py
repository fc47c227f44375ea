"""Reads a call of a compiled function from the stack, just before Dynamo gets it.

`torch.compile` has no hook for calls. Its wrapper does ask for the compiler's stance each time,
while Dynamo is still off, and `patched.COMPILED_CALL` is that question.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from types import FrameType
from typing import Any, NamedTuple

import torch

from ..fx.compat import MODULES, table


class CompiledCall(NamedTuple):
    name: str
    model: Any
    # Gives the compiled function, which shares its compiles with the one that is being called.
    built: Callable[[], Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    caller: FrameType
    # The same for all calls of one compiled function.
    key: Any
    # The module that it runs, if that is known.
    owner: Any
    # Whether it is compiled for each size anew.
    is_static: bool


def compiled_call(frame: FrameType) -> CompiledCall | None:
    """Read the wrapper's frame. Give None if it compiles nothing, or is inside another compile."""
    if frame.f_code.co_name != "compile_wrapper" or torch.compiler.is_compiling():
        return None
    found, caller = frame.f_locals, frame.f_back
    context, function = found["self"], found["fn"]
    if found["prior"] is not None or not found["callback"] or context.export or caller is None:
        return None
    module = caller.f_locals.get("self") if caller.f_code.co_name == "_call_impl" else None
    is_wrapped = isinstance(module, torch.nn.Module) and "_orig_mod" in table(module, MODULES)
    model = table(module, MODULES)["_orig_mod"] if is_wrapped else function
    owner = getattr(model, "__self__", model)
    is_module = isinstance(owner, torch.nn.Module)
    if not is_module and found["args"]:  # It may be a method that was decorated.
        owner = found["args"][0]
    named = type(owner) if is_module else inspect.unwrap(function)
    return CompiledCall(
        getattr(named, "__qualname__", "a function").rpartition("<locals>.")[2],
        model,
        lambda: module if is_wrapped else context(function),
        found["args"],
        found["kwargs"],
        caller,
        (context, id(function), id(owner) if isinstance(owner, torch.nn.Module) else None),
        owner,
        context._dynamic is False,
    )


def load_package(path: Any) -> Any:
    return torch._inductor.aoti_load_package(path)
