"""Runs each pass that is being recorded, and keeps a stage if it changed its graph.

Passes run inside others, so the tracker has a stack of them, whose names are a stage's phase. What
a pass does to a graph of its own, such as a pattern that it exports, is not recorded.
"""

from __future__ import annotations

import functools
import inspect
import re
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from ..matching.pipeline import Pipeline
from ..model.contents import Contents
from ..model.errors import guarded, one_line, sentence
from ..model.graph import Graph
from ..model.outline import IdlePass, MadeBy
from ..model.privacy import public
from ..model.released import Released, resolved
from .failures import mark_failure
from .indexes import Seen
from .journal import Running
from .lineage import Lineage
from .patching import FORWARDER, defined_at

if TYPE_CHECKING:
    from .fingerprint import Fingerprint

_PACKAGE = __name__.partition(".")[0]
# The packages whose frames lie between a patched function and its caller.
_PATCHERS = tuple(f"{_PACKAGE}.{name}." for name in ("recording", "executorch", "compile", "fx"))


class Pass(NamedTuple):
    name: str
    # The function or the object that does the work.
    function: Any
    # A "phase" runs other passes on copies of its graphs. So does a "manager", whose name is left
    # out where it is inside something else, and a "partition", which is given a part of a graph.
    # Nothing inside an "opaque" pass is recorded.
    kind: Literal["pass", "opaque", "phase", "manager", "partition"] = "pass"
    # Whether it makes a stage even if it changed no call.
    always: bool = False
    # Whether the user wrapped it, so that it is recorded wherever it runs.
    is_wrapped: bool = False
    # The method that the user wrapped it for, if any.
    method: str | None = None

    @classmethod
    def of(cls, function: Any) -> Pass:
        # Arm puts each pass inside an adapter, whose class says nothing of what it does.
        function = getattr(function, "__dict__", {}).get("graph_pass", function)
        inner = inspect.unwrap(function)
        named = function if inspect.isroutine(inner) else inner
        named = getattr(named, "func", named)
        name = getattr(named, "__name__", None) or getattr(named, "pass_name", None)
        return cls(name if isinstance(name, str) else type(named).__name__, inner)


def graph_after(returned: Any, given: Any, drops: Callable[[], bool] = bool) -> Any:
    """Return the graph that a pass's caller goes on with. An in-place pass may return anything.

    `drops` says whether the caller discards a module that is marked as not modified.
    """
    if not hasattr(returned, "graph") and hasattr(returned, "modified"):
        if not returned.modified and not hasattr(returned, "exported_program") and drops():
            return given
        returned = getattr(returned, "exported_program", None) or returned.graph_module
    return returned if hasattr(returned, "graph") or hasattr(returned, "methods") else given


class Result(NamedTuple):
    """A pass's graph, or its graphs by method, with more for the tracker to know."""

    graphs: Any
    # A source of all the methods, which is read in their place.
    whole: Any = None
    # Adds to a stage what only the pass's listener knows.
    describe: Callable[[Graph], None] | None = None


@dataclass
class _Running:
    what: Pass
    phase: tuple[str, ...]
    # Its graphs as it got them, and the graph that was last seen inside it.
    given: list[Seen] = field(default_factory=list)
    latest: Seen | None = None
    methods: dict[str, Seen] = field(default_factory=dict)
    # The seconds that went to the passes inside it, and to recording those.
    spent: float = 0.0
    has_inner: bool = False
    # Whether the last pass inside it failed, which then has the stage for that.
    inner_failed: bool = False

    @property
    def inside(self) -> tuple[str, ...]:
        is_named = self.what.kind != "manager" or not self.phase
        return (*self.phase, self.what.name) if is_named else self.phase

    def made_by(self, error: str = "") -> MadeBy:
        phase = self.inside if self.has_inner else self.phase
        return MadeBy(self.what.name, phase, defined_at(self.what.function), error=error)


class Tracker:
    def __init__(self, lineage: Lineage, first_name: str) -> None:
        self._lineage, self._first_name = lineage, first_name
        self._thread: int | None = None
        self._stack: list[_Running] = []
        self._muted = False
        # Patterns for the modules whose passes are not the user's. The first list applies anywhere
        # on the call stack, and the second to the direct caller.
        self.ignored_under = [rf"{_PACKAGE}\.(api|checking|readers|registry|verify)\b"]
        self.ignored_callers: list[str] = []
        self._names_run: set[str] = set()
        # What `step` keeps if it is given nothing, and whether the user chose that.
        self.watched: Any = None
        self._is_chosen = False
        # A count that grows with each pass.
        self.runs = 0

    def open(self) -> None:
        self._thread = threading.get_ident()

    def close(self) -> None:
        self._thread = None
        self._lineage.unhook()

    @property
    def holds_models(self) -> bool:
        """Whether stages can be run later. With a journal, the user's models are let go."""
        return self._lineage.journal is None

    @property
    def is_listening(self) -> bool:
        if self._thread is None or self._muted:
            return False
        return self._thread == threading.get_ident() or not self._lineage.every_pass

    def is_inside(self, name: str) -> bool:
        """Return whether the innermost pass or phase that is being recorded has this name."""
        return self.is_listening and [each.what.name for each in self._stack[-1:]] == [name]

    def run(
        self,
        what: Pass,
        call: Callable[[], Any],
        given: Any,
        leaves: Callable[[Any], Any] | None = None,
    ) -> Any:
        """Run a pass by making `call`, and return its result.

        `given` is its graph, or its graphs by method. `leaves` finds those in the result.
        """
        if not self.is_listening or self._is_running(what):
            return call()
        outer = self._stack[-1] if self._stack else None
        running = _Running(what, outer.inside if outer else ())
        entered = time.perf_counter()
        is_recorded = self._guarded(lambda: self._enter(running, given))
        self._stack.append(running)
        if is_recorded:
            self._guarded(self._save)
        self._muted = not is_recorded or what.kind == "opaque"
        start = time.perf_counter()
        try:
            returned = call()
        except BaseException as error:
            if is_recorded:
                self._guarded(functools.partial(self._fail, running, given, error))
            raise
        else:
            seconds = time.perf_counter() - start - running.spent
            find = leaves or (lambda done: graph_after(done, given))
            if is_recorded:
                self._guarded(lambda: self._leave(running, given, find(returned), seconds))
            return returned
        finally:
            self._stack.pop()
            self._muted = False
            if is_recorded:
                self.runs += 1
                if what.kind == "partition":
                    self._lineage.close_partition(running.given[0].root)
                self._guarded(self._save)
                self._muted = False
                if outer:
                    outer.spent += time.perf_counter() - entered

    def _save(self) -> None:
        """Bring the journal up to date. With one, no stage is run, so models need not be held."""
        if not (journal := self._lineage.journal):
            return
        journal.catch_up(self._lineage.pipeline)
        if self._stack:
            # A partition has no stage until a pass changes it, and then its whole stands for it.
            stages = (each.latest.stage for each in reversed(self._stack) if each.latest)
            number = next((journal.numbers[s] for s in stages if s in journal.numbers), None)
            journal.write(Running(self._stack[-1].made_by(), number))
        else:
            journal.write(Running())
            release = self._lineage.release()
            self.watched = None if isinstance(self.watched, Mapping) else release(self.watched)

    def _is_running(self, what: Pass) -> bool:
        """Recognise a pass that is reported again. Its manager, its class and `wrap` all may."""
        last = self._stack[-1] if self._stack else None
        if last is None or last.has_inner or last.what.name != what.name:
            return False
        last.what = last.what._replace(always=last.what.always or what.always)
        return last.what.kind == what.kind

    def _guarded(self, work: Callable[[], Any]) -> Any:
        self._muted = True
        with guarded(self._lineage.pipeline.warnings, "stages"):
            return work()
        return None

    def _is_ignored(self, given: Any) -> bool:
        """Return whether an outermost pass works on a graph of upstream's or of fxviz's own."""
        callers = _callers()
        if any(re.match(each, name) for each in self.ignored_under for name in set(callers)):
            return True
        if not any(re.match(each, name) for each in self.ignored_callers for name in callers[:1]):
            return False
        # The user may hand a backend's own manager a graph.
        found = map(self._lineage.fingerprint, _by_method(given).values())
        return not any(each and self._related(each) for each in found)

    def _related(
        self, fingerprint: Fingerprint, roots: list[Graph] | None = None, path: tuple[str, ...] = ()
    ) -> Seen | None:
        return next(iter(self._lineage.related_stages(fingerprint, roots, path)), None)

    def _enter(self, running: _Running, given: Any) -> bool:
        """Find the stage of each graph that a pass is given, and return whether to record it."""
        outer, what = self._stack[-1] if self._stack else None, running.what
        if not outer and not what.is_wrapped and self._is_ignored(given):
            return False
        if not self._lineage.every_pass:
            found = [self._place_in_line(given, what)]
        elif what.kind == "partition":
            found = [self._partition(running, given, outer)]
        else:
            found = [self._place(each, outer, what) for each in _by_method(given).values()]
        running.given = [seen for seen in found if seen]
        if not running.given:
            return not outer and what.kind == "opaque" and what.always  # It makes the first graph.
        if isinstance(given, Mapping):
            running.methods = {name: seen for name, seen in zip(given, found, strict=True) if seen}
            self._lineage.name_methods(running.methods)
        if outer:
            outer.has_inner, outer.inner_failed = True, False
            if what.kind != "partition":
                outer.latest = running.given[0]
        running.latest = running.given[0]
        self._lineage.hook(running.latest)
        return True

    def _partition(self, running: _Running, given: Any, outer: _Running | None) -> Seen | None:
        lineage = self._lineage
        fingerprint = lineage.fingerprint(given)
        whole = (
            outer
            and fingerprint
            and self._related(fingerprint, [seen.root for seen in outer.given])
        )
        if not whole or not fingerprint:
            return None
        running.what = running.what._replace(
            name=f"{running.what.name} {lineage.count_partition(whole)}"
        )
        made_by = MadeBy(running.what.name, running.inside, defined_at(running.what.function))
        return lineage.open_partition(fingerprint, whole, made_by)

    def _place_in_line(self, source: Any, what: Pass) -> Seen | None:
        """Bring a graph's method up to date before a wrapped pass, without `every_pass`."""
        lineage, name = self._lineage, f"before {what.name}"
        is_new = what.name not in self._names_run
        self._names_run.add(what.name)
        if not (fingerprint := lineage.fingerprint(source)):
            if not lineage.pipeline.graphs:
                self.step(self._first_name, source)
            return None
        if not (end := lineage.end_for(fingerprint, what.method, is_new)):
            return lineage.keep(self._first_name, fingerprint, None, None, method=what.method)
        seen = lineage.seen.of(source)
        if not (seen := seen if seen and seen.stage is end else lineage.seen.at(end)):
            self.step(name, source)  # The last stage was read from a file, or is not FX.
            return lineage.seen.of(source)
        fingerprint = lineage.fingerprint(source, seen) or fingerprint
        return lineage.keep_edits(name, fingerprint, seen, None)

    def _place(self, source: Any, outer: _Running | None, what: Pass) -> Seen | None:
        """Find a graph's stage before a pass. Edits since then become a stage of their own."""
        lineage = self._lineage
        seen = lineage.seen.of(source)
        roots = [each.root for each in outer.given] if outer else None
        if seen and roots is not None and seen.root not in roots:
            return None
        if not seen:
            if not (fingerprint := lineage.fingerprint(source, None)):
                return None
            seen = self._related(fingerprint, roots)
            if outer and not seen and not what.is_wrapped:
                return None
        fingerprint = lineage.fingerprint(source, seen, what.function)
        assert fingerprint is not None
        if not seen:
            return lineage.keep(self._first_name, fingerprint, None, None)
        maker = next((each for each in reversed(self._stack) if each.what.kind != "manager"), outer)
        if maker is None:
            name = f"before {what.name}"
            return lineage.keep_edits(name, fingerprint, seen, MadeBy(name))
        maker.has_inner |= not fingerprint.same(seen.fingerprint)
        return lineage.keep_edits(maker.what.name, fingerprint, seen, maker.made_by())

    def _leave(self, running: _Running, given: Any, left: Any, seconds: float) -> None:
        lineage, what, outer = self._lineage, running.what, self._stack[-2:-1]
        if what.kind == "partition":
            return
        result = left if isinstance(left, Result) else Result(left)
        if not lineage.every_pass and not (running.given and hasattr(left, "graph")):
            count = len(lineage.pipeline.graphs)
            self.step(what.name, left)
            for graph in lineage.pipeline.graphs[count:]:
                graph.seconds = seconds
            return
        sources = _by_method(result.graphs)
        whole = result.whole and lineage.read(result.whole, None)
        found: dict[str, Seen] = {}
        for method, source in sources.items():
            before = self._before(running, source, method if len(sources) > 1 else None)
            fingerprint = lineage.fingerprint(source, before, what.function)
            if fingerprint is None:
                continue
            if before and not what.always and fingerprint.same(before.fingerprint):
                found[method] = lineage.stay(before, fingerprint)
                if not running.has_inner and what.kind != "manager":
                    where = defined_at(what.function)
                    lineage.idle(before, IdlePass(what.name, seconds, running.phase, where))
            else:
                earlier = before.stage if before else None
                stage = _part(whole, method) if whole else lineage.read(fingerprint.source, earlier)
                if result.describe:
                    result.describe(stage.graphs[0])
                stage.graphs[0].seconds = seconds / len(sources)
                maker = outer[0] if outer and what.kind == "manager" else running
                found[method] = lineage.keep(
                    maker.what.name, fingerprint, before, maker.made_by(), stage
                )
        if isinstance(result.graphs, Mapping) and found:
            lineage.name_methods(found)
        for seen in running.given if outer else ():
            if not any(
                seen.fingerprint.graph is s.fingerprint.graph
                for r in self._stack[:-1]
                for s in r.given
            ):
                lineage.forget(seen)
        latest = next(iter(found.values()), None)
        lineage.hook(latest)
        if outer:
            outer[0].latest = latest or outer[0].latest
        elif latest and (not self._is_chosen or _is_graph(self.watched, running.given)):
            self.watched = result.whole or result.graphs

    def _before(self, running: _Running, source: Any, method: str | None) -> Seen | None:
        """Find the graph that a pass made its result from. `method` is for one of several."""
        lineage, is_one_of_several = self._lineage, method is not None
        if running.given and not running.has_inner and not is_one_of_several:
            return running.given[0]
        if seen := lineage.seen.of(source):
            return seen
        if running.given and not is_one_of_several:
            return running.latest
        fingerprint = lineage.fingerprint(source, None)
        roots = [each.root for each in running.given] or None
        if fingerprint and not roots and not fingerprint.has_history:
            return None  # The same model, exported again, starts anew.
        if fingerprint and (own := running.methods.get(method or "")):
            # Two methods may be alike in all but their names.
            return self._related(fingerprint, [own.root], own.stage.path) or own
        related = self._related(fingerprint, roots) if fingerprint else None
        # A graph that was freed before an export began only left its id() to a graph of that.
        return (
            None
            if related and not roots and isinstance(related.fingerprint.graph, Released)
            else related
        )

    def _fail(self, running: _Running, given: Any, error: BaseException) -> None:
        if not self._lineage.every_pass:
            self.step(f"{running.what.name} (failed)", given)
            mark_failure(self._lineage.pipeline.graphs[-1], error)
            return
        outer = self._stack[-2:-1]
        if outer and running.what.kind == "manager" and not running.inner_failed:
            outer[0].latest = running.latest
            return
        for each in outer:
            each.inner_failed = True
        if running.inner_failed:
            return
        text, name = one_line(error), f"{running.what.name} (failed)"
        seen = running.given[0] if running.given and running.what.kind == "pass" else running.latest
        if seen is None:
            self._lineage.pipeline.warnings.append(
                public(f"{running.what.name} made no graph. It failed with ") + sentence(text)
            )
            return
        self.watched, self._is_chosen = None, False
        # The error names nodes as the pass had them, which an idle pass may have renamed.
        now = self._lineage.fingerprint(seen.fingerprint.owner, seen)
        if now and now.same(seen.fingerprint):
            self._lineage.keep(name, now, seen, running.made_by(text))
            self._lineage.stay(seen, now)
        else:
            self._lineage.keep_unchanged(name, seen, running.made_by(text))
        mark_failure(self._lineage.pipeline.graphs[-1], error)

    def step(self, name: str, source: Any) -> None:
        """Keep a source as a stage, and watch it from here on."""
        muted, self._muted = self._muted, True
        try:
            self._lineage.keep_source(name, source)
            # Without `every_pass`, each pass is one that the user chose, so its result is watched.
            self.watched, self._is_chosen = source, self._lineage.every_pass
        finally:
            self._muted = muted

    def with_edits(self, name: str) -> Pipeline:
        """Return the stages so far, and one more if the watched graph has been edited since."""
        if self._stack:
            return self._lineage.pipeline
        return self._lineage.with_edits(name, resolved(self.watched))


def _callers() -> list[str]:
    """List the modules on the call stack, innermost first, without the patches' frames."""
    names, frame = [], inspect.currentframe()
    while frame:
        name = str(frame.f_globals.get("__name__"))
        if not name.startswith(_PATCHERS) and frame.f_code.co_filename != FORWARDER:
            names.append(name)
        frame = frame.f_back
    return names


def _by_method(graphs: Any) -> Mapping[str, Any]:
    return graphs if isinstance(graphs, Mapping) else {"": graphs}


def _part(whole: Contents, method: str) -> Contents:
    graph = next(graph for graph in whole.graphs if graph.name == method and not graph.made_by)
    return Contents([graph], warnings=graph.warnings)


def _is_graph(source: Any, among: list[Seen]) -> bool:
    return any(getattr(source, "graph", source) is seen.fingerprint.graph for seen in among)
