"""Checks each thing that a script or a cell builds, for `fxviz check` and `%%fxviz --check`.

A `BuildListener` sees each export, lowering and call of a compiled function, and calls
`fxviz.check` there and then, before the script can step its optimiser or drop its inputs. The check
runs in a fork where there can be one, so nothing that it does reaches the script. Each gives a
`Check`, and `with_checks` adds those to the recording.
"""

from __future__ import annotations

import contextlib
import copy
import functools
import io
import re
import sys
import traceback
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from types import FrameType
from typing import Any, NamedTuple

from msgspec import Struct

from .checking import check
from .compile import compat
from .document import Document
from .findings import CHECK
from .format.archive import Archive
from .format.decode import decode_archive
from .format.encode import encode
from .graph import for_users
from .model.contents import Contents, unique_name
from .model.errors import FxvizError, one_line, sentence
from .model.finding import Finding
from .model.frames import frame_of
from .model.outline import Section
from .model.parts import Frame
from .model.privacy import printable, public
from .recording import patched
from .recording.listener import Listener
from .recording.patching import FORWARDER, around_call, muted
from .report import counted

# What these build for their own ends, such as a partitioner's patterns, is not the user's.
_INTERNAL = re.compile(r"(torch|torchao|executorch\.(backends|exir))\.")
# A compiled module is called from these, or from the user's own code.
_CALLS_MODULES = re.compile(r"torch\.(nn\.(modules|parallel)|utils|distributed)\.")
# Dynamo compiles for the first sizes, and then once more for any size.
_SIZES, _STATIC_SIZES = 2, 8


class Check(Struct):
    """The verdict on one thing that was built, in a form that outlasts its process."""

    # Such as "the export of Net". It holds only our own words and a name from the code.
    what: str
    # The line that built it, or called it.
    source: Frame | None
    ok: bool
    # Whether it differs or fails. A check that could not be made is neither ok nor wrong.
    is_wrong: bool
    text: str
    # The verdict's Document, if it shows a fault.
    archive: bytes = b""
    # The rank that built it, in a job of several.
    rank: int | None = None

    def __str__(self) -> str:
        where = f" at {self.source.file}:{self.source.line}" if self.source else ""
        lines = [f"{self.subject}{where}", *(f"  {line}" for line in self.text.splitlines())]
        return "\n".join(map(printable, lines))

    @property
    def subject(self) -> str:
        rank = "" if self.rank is None else f" on rank {self.rank}"
        return self.what[0].upper() + self.what[1:] + rank


def summary_of(checks: Sequence[Check]) -> str:
    """Word the verdicts for a terminal, with the wrong ones last."""
    if not checks:
        return "fxviz: Nothing was checked, since nothing was compiled, exported or lowered."
    wrong, well = sum(each.is_wrong for each in checks), sum(each.ok for each in checks)
    counts = {"wrong": wrong, "ok": well, "not checked": len(checks) - wrong - well}
    total = ", ".join(f"{count} {word}" for word, count in counts.items() if count)
    lines = map(str, sorted(checks, key=lambda each: each.is_wrong))
    return "\n".join([*lines, f"fxviz: {counted(len(checks), 'check')}: {total}."])


def with_checks(document: Document, checks: Sequence[Check]) -> Document:
    """Add a finding for each check, and the stages that show each fault."""
    graphs, changes = list(document.graphs), list(document.changes)
    outline, findings = list(document.outline), []
    for number, each in enumerate(checks, 1):
        name = f"{CHECK} {number}"
        shown = Contents([])
        if each.archive:
            shown = decode_archive(Archive.from_bytes(each.archive, "The verdict"))
        for graph in shown.graphs:
            graph.name = unique_name(f"{name}: {graph.name}", (g.name for g in graphs))
            graph.path = (" ".join([name, *graph.path]),)
            graphs.append(for_users(graph))
            for kept in graph.findings.values() if each.rank is not None else ():
                kept[:] = [replace(f, title=public(f"Rank {each.rank}: ") + f.title) for f in kept]
        changes += shown.changes
        outline += [Section(path, each.subject) for path in {g.path: 0 for g in shown.graphs}]
        if not any(finding.severity == "error" for finding in shown.findings):
            findings.append(_finding(each))
    if graphs:
        graphs[0].findings[CHECK] = findings
    return Document(Contents(graphs, changes, document.warnings, outline))


def _finding(each: Check) -> Finding:
    what = each.subject
    if each.is_wrong:
        kind, severity, title = "numbers", "error", f"{what} differs from the eager model."
    elif each.ok:
        kind, severity, title = "numbers", "info", f"{what} agrees with the eager model."
    else:
        kind, severity, title = "unchecked", "info", f"{what} could not be checked."
    detail = " ".join(each.text.split())
    return Finding(kind, severity, public(title), detail, source=each.source, in_warnings=False)  # type: ignore[arg-type]


class _Origin(NamedTuple):
    """What a program was made from, as it was then."""

    name: str
    model: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    # The checksums of the weights when a lowering began, since a delegate keeps its own copy.
    weights: list[int] | None = None


class BuildListener(Listener):
    """Calls `keep` with a Check for each thing that is built while it listens."""

    provides = "checks"

    def __init__(self, keep: Callable[[Check], None]) -> None:
        super().__init__()
        self._keep = keep
        self._is_busy = False
        self._origins: weakref.WeakKeyDictionary[Any, _Origin] = weakref.WeakKeyDictionary()
        # The graph of each exported program as it was checked. A pass may change it in place.
        self._checked: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()
        # The origin of each method of an edge program.
        self._methods: weakref.WeakKeyDictionary[Any, dict[str, _Origin | None]]
        self._methods = weakref.WeakKeyDictionary()
        # The edge programs that nothing has been made from, with the line that made each.
        self._edges: dict[Any, Frame | None] = {}
        self._sizes: dict[Any, set[Any]] = defaultdict(set)

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        prepare, prepare_qat, convert = patched.PT2E_PHASES
        *to_edge, to_executorch = patched.LOWERING_PHASES
        hooks: dict[patched.Target, Callable[..., None]] = {
            patched.EXPORT: self._export,
            patched.DECOMPOSE: self._decompose,
            patched.SAVE_PROGRAM: self._save,
            patched.UNLIFT: self._pass_on,
            prepare: self._pass_on,
            prepare_qat: self._train,
            convert: self._convert,
            patched.AOT_PACKAGE: self._package,
            **dict.fromkeys([*to_edge, patched.EDGE_TO_BACKEND], self._lower),
            to_executorch: self._emit,
        }
        with contextlib.ExitStack() as stack:
            for target, hook in hooks.items():
                stack.enter_context(around_call(target, self, functools.partial(self._own, hook)))
            stack.enter_context(around_call(patched.COMPILED_CALL, self, self._compiled_call))
            try:
                yield
            except KeyboardInterrupt:
                self._edges.clear()
                raise
            finally:
                # Emitting has settings that matter, so an edge program waits in case it is emitted.
                for edge, source in self._edges.items():
                    self._check_methods("the edge program", edge, edge, source)
                for warning in self.warnings:
                    self._keep(Check("something", None, False, False, warning))

    def _own(self, hook: Callable[..., None], call: Any, /, *args: Any, **kwargs: Any) -> None:
        """Pass on the user's own calls, and not those that they make in turn."""
        if self._is_busy or _INTERNAL.match(_caller().f_globals.get("__name__", "")):
            return
        self._is_busy = True
        try:
            hook(call, *args, **kwargs)
        finally:
            self._is_busy = False

    def _export(self, call: Any, mod: Any, args: Any = (), kwargs: Any = None, **_: Any) -> None:
        from .fx.nesting import cloned

        # A module that was taken out of a program, and rewritten, is still to do what it did.
        known = self._origins.get(mod)
        name, model = known[:2] if known else (type(mod).__name__, _as_it_is(mod))
        origin = _Origin(name, model, *cloned((args, kwargs or {})))
        self._check_program("the export", origin, call())

    def _decompose(self, call: Any, program: Any, /, *_: Any, **__: Any) -> None:
        self._check_program("the decomposition", self._origin_of(program), call())

    def _save(self, call: Any, ep: Any, *_: Any, **__: Any) -> None:
        if self._checked.get(ep) != str(ep.graph):
            self._check_program("the saved program", self._origin_of(ep), ep)

    def _check_program(self, what: str, origin: _Origin | None, program: Any) -> None:
        if origin:
            self._origins[program], self._checked[program] = origin, str(program.graph)
        self._check(what, origin, program, _line())

    def _pass_on(self, call: Any, /, *args: Any, **kwargs: Any) -> None:
        made = call()
        if origin := self._origins.get(_first(args, kwargs)):
            self._origins[made] = origin

    def _train(self, call: Any, /, *_: Any, **__: Any) -> None:
        self._origins.pop(call(), None)  # It is about to get weights of its own.

    def _convert(self, call: Any, /, *args: Any, **kwargs: Any) -> None:
        """Check the quantised module, which is then the reference for all that is made of it."""
        made = call()
        if origin := self._origins.pop(_first(args, kwargs), None):
            self._check("the quantisation", origin, made, _line())

    def _package(self, call: Any, /, *args: Any, **kwargs: Any) -> None:
        origin, path = self._origin_of(_first(args, kwargs)), call()
        self._check("the AOTInductor package", origin, path, _line(), compat.load_package)

    def _lower(self, call: Any, /, *args: Any, **kwargs: Any) -> None:
        given = _first(args, kwargs)
        programs = given if isinstance(given, Mapping) else {"forward": given}
        known = None if programs is given else self._methods.get(given)
        methods = known or {name: self._lowered(each) for name, each in programs.items()}
        made = call()
        if known:
            self._edges.pop(given, None)
        self._methods[made], self._edges[made] = methods, _line()

    def _lowered(self, program: Any) -> _Origin | None:
        origin = self._origin_of(program)
        return origin and origin._replace(weights=_checksums(origin))

    def _emit(self, call: Any, edge: Any, /, *_: Any, **__: Any) -> None:
        self._edges.pop(edge, None)
        self._check_methods("the ExecuTorch program", edge, call(), _line())

    def _check_methods(self, what: str, edge: Any, built: Any, source: Frame | None) -> None:
        for method, origin in self._methods.get(edge, {"forward": None}).items():
            named = what if method == "forward" else f"the method {method!r} in {what}"
            self._check(named, origin, built, source, method=method)

    def _origin_of(self, program: Any) -> _Origin | None:
        """Find a program's model. One that was loaded or copied stands for its model."""
        if program not in self._origins and (inputs := getattr(program, "example_inputs", None)):
            with muted():
                return _Origin("a loaded program", program.module(), *inputs)
        return self._origins.get(program)

    def _compiled_call(self, *_: Any) -> None:
        """Check a compiled function just before a call for which it is likely to compile."""
        import torch

        frame = _caller()
        call = None if self._is_busy else compat.starting_call(frame)
        caller = frame.f_back.f_globals.get("__name__", "") if frame.f_back else ""
        if call is None or (_INTERNAL.match(caller) and not _CALLS_MODULES.match(caller)):
            return
        function = call.function
        # It is a module, a module's `__call__` or other method, or a function that takes one.
        holders = (function, getattr(function, "__self__", None), *call.args[:1])
        owner = next((each for each in holders if isinstance(each, torch.nn.Module)), None)
        kind, sizes = _signature(owner, call.args, call.kwargs)
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            # A check calls the function's collectives, so no rank may check a call on its own.
            kind = sizes = None
        known = self._sizes[call.compile, id(owner), getattr(function, "__code__", None), kind]
        if sizes in known or len(known) >= (_STATIC_SIZES if compat.is_static(call) else _SIZES):
            return
        known.add(sizes)
        name = getattr(function, "__name__", type(function).__name__)
        if owner is not None and name.endswith("_call_impl"):
            function, name = owner, type(owner).__name__
        origin = _Origin(name, function, call.args, call.kwargs)
        # The same settings and the same code share their compiles with the script's call.
        self._check("the compile", origin, call.function, _line(), call.compile)

    def _check(
        self,
        what: str,
        origin: _Origin | None,
        built: Any,
        source: Frame | None,
        load: Callable[[Any], Any] = lambda built: built,
        method: str | None = None,
    ) -> None:
        from .fx.isolation import same_random_state
        from .verify.forked import forked

        def work() -> Check:
            if origin is None:
                raise FxvizError("Its model and inputs are not known.")
            if origin.weights and origin.weights != _checksums(origin):
                raise FxvizError("The model's weights were changed in the middle of its lowering.")
            # What the model prints belongs to the script's own call.
            with (
                contextlib.redirect_stdout(io.StringIO()),
                contextlib.redirect_stderr(io.StringIO()),
            ):
                verdict = check(
                    origin.model, load(built), origin.args, kwargs=origin.kwargs, method=method
                )
            is_wrong = verdict.step is not None and any(
                ruling.state in ("differs", "failed") for _, ruling in verdict.rulings
            )
            shows = is_wrong and verdict.document.graphs
            archive = encode(verdict.document).to_bytes() if shows else b""
            return Check(what, source, verdict.ok, is_wrong, repr(verdict), archive)

        what += f" of {origin.name}" if origin else ""
        print(printable(f"fxviz: Checking {what}."), file=sys.stderr, flush=True)
        was_busy, self._is_busy = self._is_busy, True
        try:
            with muted(), same_random_state():
                found = forked(work)
        except Exception as error:
            why = str(error) if isinstance(error, FxvizError) else sentence(one_line(error))
            found = Check(what, source, False, False, f"not checked: {why}")
        finally:
            self._is_busy = was_busy
        self._keep(found)


def _first(args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    return next(iter((*args, *kwargs.values())))


def _as_it_is(model: Any) -> Any:
    """Copy a model, so that later edits miss it. Like its program, the copy shares its tensors."""
    from .fx.state import State

    state = State()
    state.keep(model)
    tensors = (*model.parameters(), *model.buffers(), *state.loose)
    try:
        return copy.deepcopy(model, {id(each): each for each in tensors})
    except Exception:  # It may hold a lock or a file.
        return model


def _checksums(origin: _Origin) -> list[int]:
    from .fx.weights import checksum_of

    return [checksum_of(each) for each in origin.model.parameters()]


def _signature(owner: Any, args: Any, kwargs: Any) -> tuple[Any, Any]:
    """Describe a call by what always makes Dynamo compile again, and by its sizes and numbers."""
    import torch

    from .fx.nesting import flatten

    tensors, nest = flatten((args, kwargs))
    numbers = tuple(each for each in nest.settings if type(each) in (int, float))
    flags = tuple(each for each in nest.settings if type(each) is bool)
    shapes = tuple(() if each.is_nested else each.shape for each in tensors)
    forms = tuple(
        (each.dtype, each.requires_grad, tuple(min(size, 2) for size in shape))
        for each, shape in zip(tensors, shapes, strict=True)
    )
    modes = (torch.is_grad_enabled(), torch.is_autocast_enabled("cpu"), torch.is_autocast_enabled())
    words = tuple(each for each in nest.settings if type(each) is str)
    return (getattr(owner, "training", None), modes, flags, forms), (shapes, numbers, words)


def _frames() -> Iterator[FrameType]:
    for frame, _ in traceback.walk_stack(sys._getframe()):
        is_ours = frame.f_globals.get("__name__", "").startswith(f"{__package__}.")
        if not is_ours and frame.f_code.co_filename != FORWARDER:
            yield frame


def _caller() -> FrameType:
    """Find the frame that made the patched call."""
    return next(_frames())


def _line() -> Frame | None:
    for frame in _frames():
        if not _INTERNAL.match(frame.f_globals.get("__name__", "")):
            return frame_of(frame.f_code, frame.f_lineno)
    return None
