"""The user's frames in a node's stack trace, and the lines of their functions round them."""

from __future__ import annotations

import ast
import linecache
import re
import warnings
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from ...schema.parts import Frame

_FRAME = re.compile(r'File "(.*)", line (\d+), in (.*)(?:\n(?!\s*File ")[ \t]+(.*))?')
_LIBRARY = re.compile(r"(^|[/\\])torch[/\\](nn|fx|_\w+|export|utils|autograd|ao)[/\\]|^<eval_")
_CONTEXT = 4
_LINE_LENGTH = 300
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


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
    """Read the lines near each frame, within its function or else its statement.

    It is for live sources only: a file that names a path must not make us read that path.
    """
    result: dict[str, dict[int, str]] = {}
    trees: dict[str, ast.AST] = {}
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
        if frame.file not in trees:
            trees[frame.file] = _parsed("".join(lines))
        own = _own_lines(trees[frame.file], frame.line, frame.function)
        near = range(frame.line - _CONTEXT, min(frame.line + _CONTEXT, len(lines)) + 1)
        known |= {at: lines[at - 1].rstrip()[:_LINE_LENGTH] for at in near if at in own}
    return result


@lru_cache(maxsize=1024)
def _own_lines(tree: ast.AST, line: int, function: str) -> set[int]:
    """Find the numbers of the lines of the code that was running at `line`."""
    around, holder = [], tree
    while inner := next((part for part in _parts(holder) if line in _span(part)), None):
        around.append(holder := inner)
    if function == "<lambda>":
        spans = (_span(part) for part in ast.walk(holder) if isinstance(part, ast.Lambda))
        return set(min((span for span in spans if line in span), key=len, default=[line]))
    if owner := next((part for part in around[::-1] if isinstance(part, _FUNCTIONS)), None):
        nested = [part for part in ast.walk(owner) if isinstance(part, _FUNCTIONS)][1:]
        return set(_span(owner)).difference(*map(_span, nested))
    # A statement that holds others, such as `with`, is known by this line alone.
    return set(_span(holder)) if around and not _parts(holder) else {line}


@lru_cache(maxsize=32)
def _parsed(source: str) -> ast.AST:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return ast.Module([], [])


def _parts(holder: ast.AST) -> list[ast.AST]:
    kinds = (ast.stmt, ast.excepthandler, ast.match_case)
    return [part for part in ast.iter_child_nodes(holder) if isinstance(part, kinds)]


def _span(part: Any) -> range:
    if isinstance(part, ast.match_case):
        return range(part.pattern.lineno, _span(part.body[-1]).stop)
    return range(part.lineno, part.end_lineno + 1)
