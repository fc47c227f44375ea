"""Tells the user's frames from those of torch and fxviz, and reads and writes a frame's place."""

from __future__ import annotations

import linecache
import os
import re
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from types import CodeType

from .parts import Frame

_PACKAGE = Path(__file__).parents[1]
# The path of each of fxviz's own files starts with this.
OWN_FOLDER = f"{_PACKAGE}{os.sep}"
# A log may be read on another machine, so library files are recognised by their paths alone.
_LIBRARY = re.compile(
    r"-packages/(torch|functorch|fxviz|sympy|typing_extensions\.py)\b(?![-_])"
    r"|(^|/)torch/((nn|fx|export|utils|autograd|ao|amp|distributed|_\w+)/|(_\w+|functional)\.py)"
    rf"|^{re.escape(_PACKAGE.as_posix())}/"
    r"|/lib/python[\d.]*/\w+\.py|^<(eval_with_key|frozen |fxviz>)"
)


@lru_cache(maxsize=1024)
def is_library(file: str) -> bool:
    return bool(_LIBRARY.search(file.replace("\\", "/")))


def is_users(frame: Frame) -> bool:
    return not is_library(frame.file)


def innermost_frame(frames: Sequence[Frame]) -> Frame | None:
    """Return the innermost frame that is not torch's, or else the innermost frame."""
    return next(filter(is_users, reversed(frames)), frames[-1] if frames else None)


def frame_of(code: CodeType, line: int) -> Frame:
    """Describe a line of code that is running, with its text."""
    file = code.co_filename
    return Frame(file, line, code.co_name, linecache.getline(file, line).strip())


def frame_at(where: str, code: str = "", function: str = "") -> Frame | None:
    """Read a place such as "net.py:12". Give None if it names no line of a file."""
    file, _, line = where.rpartition(":")
    return Frame(file, int(line), function, code) if file and line.isdecimal() else None


def place_of(frame: Frame | None) -> str:
    if frame is None:
        return ""
    if not frame.line:
        return frame.file
    return f"{frame.file}:{frame.line}" if frame.file else f"line {frame.line}"
