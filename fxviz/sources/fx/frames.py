"""The user's frames in a node's stack trace, and the lines round them."""

from __future__ import annotations

import linecache
import re
from collections.abc import Iterable
from functools import lru_cache

from ...schema.parts import Frame

_FRAME = re.compile(r'File "(.*)", line (\d+), in (.*)(?:\n(?!\s*File ")[ \t]+(.*))?')
_LIBRARY = re.compile(r"(^|[/\\])torch[/\\](nn|fx|_\w+|export|utils|autograd|ao)[/\\]|^<eval_")
_CONTEXT = 4
_LINE_LENGTH = 300


def parse_frames(stack_trace: str) -> list[Frame]:
    """Outermost first. torch's own frames stay only where there are no others."""
    return list(_frames(stack_trace))


@lru_cache(maxsize=1024)  # Every stage of a pipeline has the same traces.
def _frames(stack_trace: str) -> list[Frame]:
    frames = [
        Frame(file, int(line), function.strip(), code.strip()[:_LINE_LENGTH])
        for file, line, function, code in _FRAME.findall(stack_trace)
    ]
    return [frame for frame in frames if not _LIBRARY.search(frame.file)] or frames


def surrounding_lines(frames: Iterable[Frame]) -> dict[str, dict[int, str]]:
    """For live sources only: a file that names a path must not make us read that path."""
    result: dict[str, dict[int, str]] = {}
    for frame in sorted(set(frames), key=lambda frame: (frame.file, frame.line)):
        # Notebook cells are in the cache, and on no disk.
        if not frame.file.endswith(".py") and frame.file not in linecache.cache:
            continue
        lines = linecache.getlines(frame.file)
        if not 0 < frame.line <= len(lines):
            continue
        if lines[frame.line - 1].strip()[:_LINE_LENGTH] != frame.code:
            continue  # The file has been edited since the graph was traced.
        known = result.setdefault(frame.file, {})
        for index in range(
            max(frame.line - 1 - _CONTEXT, 0), min(frame.line + _CONTEXT, len(lines))
        ):
            known[index + 1] = lines[index].rstrip()[:_LINE_LENGTH]
    return result
