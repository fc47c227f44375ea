"""Reads where a node came from: the user's lines in its stack trace, and its module's path."""

from __future__ import annotations

import ast
import linecache
import re
import warnings
from collections.abc import Iterable, Mapping
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

from ..model.assembler import Assembler
from ..model.frames import OWN_FOLDER
from ..model.parts import Frame, Scope

if TYPE_CHECKING:  # The reader of .pt2 files uses this module, and must not import torch.
    from torch import fx

_FRAME = re.compile(r'File "(.*)", line (\d+), in (.*)(?:\n(?!\s*File ")[ \t]+(.*))?')
_TORCH = re.compile(r"(^|[/\\])torch[/\\](nn|fx|_\w+|export|utils|autograd|ao)[/\\]|^<eval_")
_CONTEXT = 4
_LINE_LENGTH = 300
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


def parse_frames(stack_trace: str) -> list[Frame]:
    """Parse a stack trace, outermost first. Keep torch's frames only if there are no others."""
    return list(_frames(stack_trace))


@lru_cache(maxsize=1024)  # Every stage of a pipeline has the same traces.
def _frames(stack_trace: str) -> list[Frame]:
    frames = [
        Frame(file, int(line), function.strip(), code.strip()[:_LINE_LENGTH])
        for file, line, function, code in _FRAME.findall(stack_trace)
        if not file.startswith(OWN_FOLDER)  # Our tracer is on the stack of each node that it makes.
    ]
    return [frame for frame in frames if not _TORCH.search(frame.file)] or frames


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


# In a decorator's frame, the module is one of `*args`.
_VARIABLE = re.compile(r"\b[LG]\['(\w+)'\](?:(?<='args'\])\[(\d+)\])?")
_GETATTR = re.compile(r"getattr\(([^()]*), '([^']*)'\)")
_ITEM = re.compile(r"(?:\._(?:modules|parameters|buffers))?\[(?:'([^']*)'|(-?\d+))\]")


def module_stack(meta: Mapping[str, Any]) -> Any:
    # A backward node names the module of the forward node that it differentiates.
    return meta.get("nn_module_stack") or meta.get("fwd_nn_module_stack")


def class_name(kind: Any) -> str:
    return kind if isinstance(kind, str) else f"{kind.__module__}.{kind.__qualname__}"


def _name(variable: re.Match[str]) -> str:
    return variable[1] + (variable[2] or "")


class ScopeReader:
    def __init__(self, graph: fx.Graph, builder: Assembler) -> None:
        self._graph, self._builder = graph, builder
        self._last: tuple[Any, Scope | None] = None, None
        self._by_stack: dict[Any, Scope | None] = {}

    def read(self, meta: Mapping[str, Any]) -> Scope | None:
        stack = module_stack(meta)
        if stack is not self._last[0]:  # The ops of a recorded run share their module's stack.
            self._last = stack, self._scope(tuple(stack.items())) if stack else None
        return self._last[1]

    def _scope(self, entries: tuple[Any, ...]) -> Scope | None:
        if not entries:
            return None
        scope = self._by_stack.get(entries)
        if scope is None:
            parent = self._scope(entries[:-1])
            key, (raw, kind) = entries[-1]
            # A module that is reached through a global or a closure has no path in the model.
            outside = raw.startswith("G[") or ".__closure__" in raw
            if parent is not None and outside:
                scope = parent
            else:
                path = self.path(raw)
                scope = self._builder.called_scope(parent, path, class_name(kind), str(key))
            self._by_stack[entries] = scope
        return scope

    def path(self, raw: str) -> str:
        """Turn Dynamo's `L['self']._modules['layers'][0]` into `layers.0`."""
        variable = _VARIABLE.search(raw) if "[" in raw else None
        if variable is None:
            return raw
        path, count = raw.replace(variable[0], _name(variable), 1), 1
        while count:
            path, count = _GETATTR.subn(r"\1.\2", path)
        path = _ITEM.sub(lambda item: f".{item[1] or item[2]}", path)
        # A function that calls several modules has no root, so each keeps its variable's name.
        rooted = variable[1] == "self" or len(self._variables) <= 1
        return path.partition(".")[2] if rooted else path

    @cached_property
    def _variables(self) -> set[str]:
        stacks = filter(None, (module_stack(node.meta) for node in self._graph.nodes))
        found = (_VARIABLE.search(next(iter(stack.values()))[0]) for stack in stacks)
        return {_name(variable) for variable in found if variable}
