"""Reads the arguments of a frame that Dynamo compiles, without importing Dynamo."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from types import CodeType
from typing import Any


def arguments_of(code: CodeType, variables: Mapping[str, Any]) -> dict[str, Any]:
    """Return a frame's arguments by name: the positional ones in order, and then the keywords."""
    names, varargs, keywords = inspect.getargs(code)
    found = {name: variables.get(name) for name in names[: code.co_argcount]}
    if varargs:
        found |= {f"{varargs}[{i}]": value for i, value in enumerate(variables.get(varargs, ()))}
    found |= {name: variables.get(name) for name in names[code.co_argcount :]}
    return found | (dict(variables.get(keywords, {})) if keywords else {})
