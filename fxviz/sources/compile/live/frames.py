"""What the user calls the frame that Dynamo compiles, which is often only a decorator's."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from types import CodeType
from typing import Any

import torch

from ....recording.calls import defined_at
from ...fx.scopes import class_name
from ..titles import split_resumed

_FORWARDS_ALL = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS


def arguments_of(code: CodeType, variables: Mapping[str, Any]) -> dict[str, Any]:
    """A frame's arguments by name: the positional ones in order, and then the keywords."""
    names, varargs, keywords = inspect.getargs(code)
    found = {name: variables.get(name) for name in names[: code.co_argcount]}
    if varargs:
        found |= {f"{varargs}[{i}]": value for i, value in enumerate(variables.get(varargs, ()))}
    found |= {name: variables.get(name) for name in names[code.co_argcount :]}
    return found | (dict(variables.get(keywords, {})) if keywords else {})


def title_of(code: CodeType, variables: Mapping[str, Any]) -> tuple[str, str]:
    """The function's name, with its module's class if it has one, and where it is defined."""
    owner, name, where = _called(code, variables)
    name += split_resumed(code.co_name)[1]
    return name if owner is None else f"{type(owner).__name__}.{name}", where


def root_class(code: CodeType, variables: Mapping[str, Any]) -> str:
    owner = _called(code, variables)[0]
    return "" if owner is None else class_name(type(owner))


def _called(code: CodeType, variables: Mapping[str, Any]) -> tuple[Any, str, str]:
    """The module whose method the frame is, or None, and that function's name and place."""
    name, where = split_resumed(code.co_name)[0], f"{code.co_filename}:{code.co_firstlineno}"
    owner = variables.get("self", next(iter(arguments_of(code, variables).values()), None))
    if (function := _wrapped(code, variables)) is not None:
        if isinstance(function, torch.nn.Module):
            function = function.forward
        owner = getattr(function, "__self__", owner)
        name, where = getattr(function, "__name__", name), defined_at(function) or where
    is_method = isinstance(owner, torch.nn.Module) and hasattr(type(owner), name)
    return owner if is_method else None, name, where


def _wrapped(code: CodeType, variables: Mapping[str, Any]) -> Any:
    """The one function or module to which a wrapper hands all its arguments, or None."""
    if code.co_flags & _FORWARDS_ALL != _FORWARDS_ALL:
        return None
    closed = (variables.get(name) for name in code.co_freevars)
    called = [
        each for each in closed if inspect.isroutine(each) or isinstance(each, torch.nn.Module)
    ]
    return called[0] if len(called) == 1 else None
