"""A compile's title: the user's function, where Dynamo names a decorator's or one of its own."""

from __future__ import annotations

import re
from collections.abc import Sequence

_RESUMED = re.compile(r"(?:torch_dynamo_)?resume_in_(\w+?)(?:_at_(\d+))?")
# What lies between a call of a module and its compiled `forward`, with any decorators on that.
_CALLS_FORWARD = (("_call_impl", "compile_wrapper"), ("_call_impl", "_fn"))
_WRAPPER = re.compile(r"_?(inner|wrap|decorat)\w*")
# The guard on the class of a frame's module, whose argument a wrapper names in its own way.
_OWNER = re.compile(
    r"source=L\[(?:'self'|'fn'|'args'\]\[0)\], [^\n]{0,200}?type=<class '([^'\n]+)'"
)


def split_resumed(name: str) -> tuple[str, str]:
    """The user's name for a function, and for the rest of one after a graph break, a suffix."""
    if found := _RESUMED.fullmatch(name):
        return found[1], f", resumed at line {found[2]}" if found[2] else ", resumed"
    return name, ""


def wraps_forward(names: Sequence[str]) -> bool:
    """Whether a stack, given by its functions' names, ends in a wrapper of a module's `forward`."""
    return tuple(names[-3:-1]) in _CALLS_FORWARD and bool(_WRAPPER.fullmatch(names[-1]))


def is_resumed(title: str) -> bool:
    return ", resumed" in title or "resume_in_" in title


def lacks_class(title: str) -> bool:
    return title.partition(",")[0] == "forward"


def with_class(title: str, guards: str) -> str:
    """A log names the class of a module only in its guards."""
    found = _OWNER.search(guards) if lacks_class(title) else None
    return f"{found[1].rpartition('.')[2]}.{title}" if found else title
