"""Reads why a symbolic size became a fixed number."""

from __future__ import annotations

import re

from ....schema.parts import Frame
from ....schema.privacy import public
from ..records import items, printable, text
from .guards import as_written
from .stacks import traced_in
from .story import Finding, Record, Witness

_LOCAL = re.compile(r"\bL\['(\w+)'\]")
# An op is being run on fake tensors under one of these.
_RUNS_AN_OP = ("run_node", "__torch_dispatch__")


def read_specialisation(record: Record, witness: Witness, is_compile: bool) -> Finding:
    body = record.body
    stack = record.frames(items(body, "stack"))
    frames = record.frames(items(body, "user_stack")) or ([] if is_compile else traced_in(stack))
    sources = [printable(each) for each in items(body, "sources") if isinstance(each, str)]
    sources = [_LOCAL.sub(r"\1", source) for source in sources]
    symbol, value = text(body, "symbol"), text(body, "value")
    subject = f"{as_written(' and '.join(sources[:3]))} ({symbol})" if sources else symbol
    functions = [frame.function for frame in stack]
    start = next((i for i, name in enumerate(functions) if name in _RUNS_AN_OP), None)
    if phase := _later_phase(stack):
        cause = f"{phase} needed its value."
    elif start is not None:
        cause = "An op on this line needs that size."
    elif frames:
        cause = "Python code on this line tests it, or uses it as a plain number."
    else:
        cause = "torch did not log the line that needed it."
    said = subject + public(f" was fixed at {value}.\n{cause}")
    finding = Finding("specialisation", said, frames, source=(sources or [""])[0], value=value)
    if start is not None:
        finding.inside = tuple(functions[start:])
        finding.name = "" if phase else witness.running()
    return finding


def _later_phase(stack: list[Frame]) -> str:
    """The compiler that was at work, if Dynamo had handed the graph on."""
    if not any(frame.function.endswith("call_user_compiler") for frame in stack):
        return ""
    for frame in reversed(stack):
        file = frame.file.replace("\\", "/")
        if "/_inductor/" in file:
            return "Inductor"
        if "/_functorch/" in file:
            return "AOTAutograd"
    return "The backend"
