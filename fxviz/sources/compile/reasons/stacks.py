"""Finds the user's line in a stack, be it a traceback's text or a record's list of frames."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import lru_cache

from ....schema.parts import Frame

_FRAME = re.compile(
    r'^ *File "(.+)", line (\d{1,9}), in (.*)(?:\n {4,}(?!File ")(\S.*))?', re.MULTILINE
)
# A log is read far from where it was written, so a file is known by its path alone.
_LIBRARY = re.compile(
    r"-packages/(torch|functorch|sympy|typing_extensions\.py)\b(?![-_])"
    r"|(^|/)torch/((nn|fx|export|utils|autograd|ao|amp|distributed|_\w+)/|(_\w+|functional)\.py)"
    r"|/fxviz/(recording|sources)/|/lib/python[\d.]*/\w+\.py|^<(eval_with_key|frozen |fxviz>)"
)
_CODE_LENGTH = 300


def frames_in(text: str) -> list[Frame]:
    return [
        Frame(file, int(line), function.strip(), code.strip()[:_CODE_LENGTH])
        for file, line, function, code in _FRAME.findall(text)
    ]


def is_users(frame: Frame) -> bool:
    return not _is_library(frame.file)


@lru_cache(maxsize=1024)
def _is_library(file: str) -> bool:
    return bool(_LIBRARY.search(file.replace("\\", "/")))


def users_frame(frames: Sequence[Frame]) -> Frame | None:
    """The innermost frame that is not torch's, or else the innermost."""
    return next(filter(is_users, reversed(frames)), frames[-1] if frames else None)


def place_of(frame: Frame | None) -> str:
    if frame is None:
        return ""
    if not frame.line:
        return frame.file
    return f"{frame.file}:{frame.line}" if frame.file else f"line {frame.line}"


def entry_of(stack: Sequence[Frame]) -> list[Frame]:
    """A stack up to the first function of `torch.export` or `make_fx`, or nothing."""
    for index, frame in enumerate(stack):
        if re.search(r"torch[/\\](_?export[/\\]|fx[/\\])", frame.file):
            return [*stack[:index], Frame(frame.file, 0, frame.function, "")]
    return []


def traced_in(stack: Sequence[Frame]) -> list[Frame]:
    """The user's frames that a tracer was running, and not those that called the tracer."""
    entry = entry_of(stack)
    return list(filter(is_users, stack[len(entry) :])) if entry else []


def caller_in(stack: Sequence[Frame]) -> str:
    """The user's line that made the call which Dynamo is compiling."""
    for index, frame in enumerate(stack):
        if frame.file.endswith("convert_frame.py"):
            return place_of(next(filter(is_users, reversed(stack[:index])), None))
    return ""
