"""Cuts statements out of the user's function, for a fault that no graph of ops can show.

A tracer that misreads Python makes a graph that runs correctly, and computes the wrong thing. Only
the Python itself shows that. `excerpts` calls the model once, and notes the function's variables
before each statement. It then gives ever longer runs of statements round the blamed line, each as
a module's `forward` that starts from those variables.
"""

from __future__ import annotations

import ast
import contextlib
import inspect
import sys
import textwrap
from collections.abc import Callable, Iterator, Sequence
from types import FrameType, FunctionType, MethodType, ModuleType
from typing import Any

import torch

from ..fx.compat import outside_modes, tree_leaves, tree_map_only
from ..fx.nesting import cloned, flatten
from ..fx.state import traced_safely
from ..model.errors import FxvizError
from ..model.parts import Frame
from . import spelling
from .fault_script import Build, Candidate, held, module_script
from .reproducer import Script, trimmed
from .runner import Batch

_LIBRARIES = {"torch", "numpy", *sys.stdlib_module_names}
# Stands for the line after a function's last.
_RETURN = sys.maxsize


def excerpts(model: Any, batch: Batch, source: Frame, build: Build) -> Iterator[Candidate]:
    call = _watch(model, batch, source)
    if call is None:
        return
    body = [each for each in call.body if each.lineno in call.variables]
    blamed = max((i for i, each in enumerate(body) if each.lineno <= source.line), default=0)
    starts = sorted({max(blamed - back, 0) for back in (0, 1, 2, 3, 4, 8, blamed)}, reverse=True)
    for start, stop in dict.fromkeys([*((each, blamed + 1) for each in starts), (0, len(body))]):
        later = call.variables[body[stop].lineno if stop < len(body) else _RETURN]
        # A variable such as an iterator cannot be written, but its statement may be the next one.
        with contextlib.suppress(FxvizError):
            yield _Excerpt(call.scope).write(body[start:stop], call.variables, later, build)


class _Call:
    """One call of a function, with its variables before each statement of its body."""

    def __init__(self, frame: FrameType, line: int) -> None:
        self.scope, self.line, self.is_reached = frame.f_globals, line, False
        self.body = _definition(frame.f_code).body
        self.variables: dict[int, dict[str, Any]] = {}

    def trace(self, frame: FrameType, event: str, _: Any) -> Callable[..., Any]:
        self.is_reached |= frame.f_lineno == self.line
        begun = (each.lineno for each in self.body if each.lineno <= frame.f_lineno)
        start = _RETURN if event == "return" else max(begun, default=0)
        if start not in self.variables:
            with outside_modes():  # Or the copies would be undone with the model's writes.
                self.variables[start] = {
                    name: tree_map_only(torch.Tensor, trimmed, value)
                    for name, value in frame.f_locals.items()
                }
        return self.trace


def _watch(model: Any, batch: Batch, source: Frame) -> _Call | None:
    """Find the first call that reaches the line. There is none if its source is not at hand."""
    calls: list[_Call] = []

    def enter(frame: FrameType, *_: Any) -> Callable[..., Any] | None:
        code = frame.f_code
        is_blamed = (code.co_filename, code.co_name) == (source.file, source.function)
        if is_blamed and not any(call.is_reached for call in calls):
            with contextlib.suppress(FxvizError):
                calls.append(_Call(frame, source.line))
                return calls[-1].trace
        return None

    args, kwargs = cloned(batch)
    theirs = sys.gettrace()
    with traced_safely(model), torch.no_grad(), torch.compiler.set_stance("force_eager"):
        sys.settrace(enter)
        try:
            model(*args, **kwargs)
        finally:
            sys.settrace(theirs)
    return next((call for call in calls if call.is_reached), None)


def _definition(function: Any) -> ast.FunctionDef:
    with contextlib.suppress(OSError, SyntaxError):
        lines, first = inspect.getsourcelines(function)
        found = ast.parse(textwrap.dedent("".join(lines))).body[0]
        if isinstance(found, ast.FunctionDef):
            # An annotation or a decorator would need imports of its own.
            for argument in (each for each in ast.walk(found) if isinstance(each, ast.arg)):
                argument.annotation = None
            found.returns, found.decorator_list = None, []
            return ast.increment_lineno(found, first - 1)
    raise FxvizError("The function's source is not at hand.")


def _names(statements: Sequence[ast.stmt], use: type[ast.expr_context]) -> list[str]:
    nodes = (node for statement in statements for node in ast.walk(statement))
    return list(
        dict.fromkeys(n.id for n in nodes if isinstance(n, ast.Name) and type(n.ctx) is use)
    )


def _read_first(statements: Sequence[ast.stmt]) -> list[str]:
    """List the variables that may be read before they are assigned."""
    read: dict[str, None] = {}
    assigned: set[str] = set()
    for each in statements:
        updated = [n.target for n in ast.walk(each) if isinstance(n, ast.AugAssign)]
        names = [*_names([each], ast.Load), *(n.id for n in updated if isinstance(n, ast.Name))]
        read |= dict.fromkeys(name for name in names if name not in assigned)
        assigned.update(_names([each], ast.Store) if isinstance(each, ast.Assign) else ())
    return list(read)


class _Excerpt:
    """Writes statements as a module, with the attributes, methods and globals that they use."""

    def __init__(self, scope: dict[str, Any]) -> None:
        self.scope, self.script, self.owner = scope, Script(None), None
        self.attributes: list[str] = []
        self.methods: list[str] = []
        self.done: set[str] = {"torch"}

    def write(
        self,
        statements: list[ast.stmt],
        variables: dict[int, dict[str, Any]],
        later: dict[str, Any],
        build: Build,
    ) -> Candidate:
        if not statements:
            raise FxvizError("No statement ran.")
        known = variables[statements[0].lineno]
        self.owner, inputs, lines = known.get("self"), {}, []
        for name in _read_first(statements):
            if name in known and name != "self":
                if torch.is_tensor(known[name]) or _is_tensors(known[name]):
                    inputs[name] = self._value(name, known[name])
                else:
                    lines.append(f"{name} = {self._value(name, known[name])}")
        self._add_used(statements, self.scope, {*known, *later})
        lines += map(ast.unparse, statements)
        if not isinstance(statements[-1], ast.Return):
            touched = dict.fromkeys([*_names(statements, ast.Store), *inputs])
            results = [name for name in touched if _is_tensors(later.get(name))]
            lines.append(f"return [{', '.join(results)}]")
        body = textwrap.indent("\n".join(lines), "    ")
        forward = f"def forward({', '.join(['self', *inputs])}):\n{body}"
        methods = [forward, *self.methods]
        return module_script(self.script, self.attributes, methods, inputs.values(), build)

    def _add_used(self, code: Sequence[ast.stmt], scope: dict[str, Any], own: set[str]) -> None:
        for node in (node for statement in code for node in ast.walk(statement)):
            if isinstance(node, ast.Attribute) and ast.unparse(node.value) == "self":
                if f"self.{node.attr}" not in self.done and hasattr(self.owner, node.attr):
                    self.done.add(f"self.{node.attr}")
                    self._add_attribute(node.attr, getattr(self.owner, node.attr))
            elif isinstance(node, ast.Name) and node.id in scope.keys() - own - self.done:
                self.done.add(node.id)
                self._add_global(node.id, scope[node.id])

    def _add_attribute(self, name: str, value: Any) -> None:
        if isinstance(value, MethodType):
            self.methods.append(self._function(name, value.__func__))
        elif torch.is_tensor(value):
            is_parameter = isinstance(value, torch.nn.Parameter)
            self.attributes.append(held(name, self._value(name, value), is_parameter))
        else:
            self.attributes.append(f"self.{name} = {self._value(name, value)}")

    def _add_global(self, name: str, value: Any) -> None:
        module = value.__name__ if isinstance(value, ModuleType) else None
        home = getattr(value, "__module__", None) or ""
        if module and module.partition(".")[0] in _LIBRARIES:
            self.script.imports.add(module if module == name else f"{module} as {name}")
        elif home.partition(".")[0] in _LIBRARIES and hasattr(value, "__name__"):
            self.script.imports.add(home)
            self.script.setup.append(f"{name} = {home}.{value.__name__}")
        elif isinstance(value, FunctionType):
            self.script.definitions.append(self._function(name, value))
        else:
            self.script.setup.append(f"{name} = {self._value(name, value)}")

    def _function(self, name: str, function: Any) -> str:
        definition = _definition(function := inspect.unwrap(function))
        definition.name = name
        self._add_used([definition], function.__globals__, set(function.__code__.co_varnames))
        return ast.unparse(definition)

    def _value(self, name: str, value: Any) -> str:
        """Write an expression for a layer, a literal or some tensors."""
        key = self.script.name(name, self.script.taken)
        if isinstance(value, torch.nn.Module) and (code := spelling.constructor(value)):
            self.script.saved[key] = dict(value.state_dict())
            self.script.setup += [f"{key} = {code}", f'{key}.load_state_dict(real["{key}"])']
            return key
        if _is_tensors(value):
            self.script.saved[key] = tree_map_only(torch.Tensor, trimmed, value)
            return f'real["{key}"]'
        if flatten(value)[1].is_plain or isinstance(value, torch.dtype):
            return repr(value)
        raise FxvizError(f"A script cannot make {name}.")


def _is_tensors(value: Any) -> bool:
    """Tell whether a value is a tensor, or lists, tuples and dicts that hold one."""
    return any(map(torch.is_tensor, tree_leaves(value))) and flatten(value)[1].is_plain
