"""Runs each pass that a listener hears, and keeps a stage if it changed its graph.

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
from typing import Any, Literal, NamedTuple

from ..matching.pipeline import Pipeline
from ..model.contents import Contents
from ..model.errors import guarded, one_line, sentence
from ..model.graph import Graph
from ..model.outline import IdlePass, MadeBy
from ..model.privacy import public
from ..model.released import Released, resolved
from .indexes import Seen
from .journal import Running
from .lineage import Lineage
from .patching import FORWARDER, defined_at
from .wrapping import name_of, result_of

_PACKAGE = __name__.partition(".")[0]
_HEARERS = tuple(f"{_PACKAGE}.{name}." for name in ("recording", "executorch", "compile", "fx"))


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
    asked: bool = False

    @classmethod
    def of(cls, function: Any) -> Pass:
        inner = inspect.unwrap(function)
        return cls(name_of(function if inspect.isroutine(inner) else inner), inner)


class Result(NamedTuple):
    """What a pass leaves, where there is more to say than its graph, or its graphs by method."""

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
        # Patterns for the modules whose passes are not the user's: those anywhere on the stack,
        # and those that make the call themselves.
        self.quiet_under = [re.escape(f"{_PACKAGE}.registry")]
        self.quiet_from: list[str] = []
        # What `step` keeps if it is given nothing, and whether the user chose that.
        self.watched: Any = None
        self._is_chosen = False
        # A count that grows with each pass.
        self.runs = 0

    def open(self) -> None:
        self._thread = threading.get_ident()

    def close(self) -> None:
        self._thread = None
        self._lineage.follow(None)

    @property
    def is_listening(self) -> bool:
        return self._thread == threading.get_ident() and not self._muted

    def is_inside(self, name: str) -> bool:
        """Whether this is the pass or the phase that was last begun, and is being recorded."""
        return self.is_listening and [each.what.name for each in self._stack[-1:]] == [name]

    def run(
        self,
        what: Pass,
        call: Callable[[], Any],
        given: Any,
        leaves: Callable[[Any], Any] | None = None,
    ) -> Any:
        """`given` is a graph, or graphs by method. `leaves` finds the same in the call's result."""
        if not self.is_listening or self._is_running(what):
            return call()
        outer = self._stack[-1] if self._stack else None
        running = _Running(what, outer.inside if outer else ())
        entered = time.perf_counter()
        is_heard = self._guarded(lambda: self._enter(running, given))
        self._stack.append(running)
        if is_heard:
            self._guarded(self._save)
        self._muted = not is_heard or what.kind == "opaque"
        start = time.perf_counter()
        try:
            returned = call()
        except BaseException as error:
            if is_heard:
                self._guarded(functools.partial(self._fail, running, error))
            raise
        else:
            seconds = time.perf_counter() - start - running.spent
            find = leaves or (lambda done: result_of(done, given))
            if is_heard:
                self._guarded(lambda: self._leave(running, given, find(returned), seconds))
            return returned
        finally:
            self._stack.pop()
            self._muted = False
            if is_heard:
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
        """One pass may be heard several times over: by its manager, by its class and by `wrap`."""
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

    def _is_quiet(self, given: Any) -> bool:
        """Whether a call that no recorded pass made is upstream's own business."""
        callers = _callers()
        if any(re.match(each, name) for each in self.quiet_under for name in set(callers)):
            return True
        if not any(re.match(each, name) for each in self.quiet_from for name in callers[:1]):
            return False
        # The user may hand a backend's own manager a graph.
        prints = [self._lineage.print_of(each, None) for each in _by_method(given).values()]
        return not any(print and self._lineage.kin_of(print) for print in prints)

    def _enter(self, running: _Running, given: Any) -> bool:
        """Finds the stage of each graph that a pass is given. False if they are not the user's."""
        outer, what = self._stack[-1] if self._stack else None, running.what
        if not outer and not what.asked and self._is_quiet(given):
            return False
        if what.kind == "partition":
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
        self._lineage.follow(running.latest)
        return True

    def _partition(self, running: _Running, given: Any, outer: _Running | None) -> Seen | None:
        lineage = self._lineage
        print = lineage.print_of(given, None)
        whole = outer and print and lineage.kin_of(print, [seen.root for seen in outer.given])
        if not whole or not print:
            return None
        running.what = running.what._replace(
            name=f"{running.what.name} {lineage.count_partition(whole)}"
        )
        made_by = MadeBy(running.what.name, running.inside, defined_at(running.what.function))
        return lineage.open_partition(running.what.name, print, whole, made_by)

    def _place(self, source: Any, outer: _Running | None, what: Pass) -> Seen | None:
        """What has changed since a graph's last stage is not this pass's work, so it is a stage."""
        lineage = self._lineage
        seen = lineage.known(source)
        roots = [each.root for each in outer.given] if outer else None
        if seen and roots is not None and seen.root not in roots:
            return None
        if not seen:
            if not (print := lineage.print_of(source, None)):
                return None
            seen = lineage.kin_of(print, roots)
            if outer and not seen and not what.asked:
                return None
        print = lineage.print_of(source, seen, what.function)
        assert print is not None
        if not seen:
            return lineage.keep(self._first_name, print, None, None)
        if print.same(seen.print):
            return lineage.stay(seen, print)
        doer = next((each for each in reversed(self._stack) if each.what.kind != "manager"), outer)
        if doer is None:
            name = f"before {what.name}"
            return lineage.keep(name, print, seen, MadeBy(name))
        doer.has_inner = True
        return lineage.keep(doer.what.name, print, seen, doer.made_by())

    def _leave(self, running: _Running, given: Any, left: Any, seconds: float) -> None:
        lineage, what, outer = self._lineage, running.what, self._stack[-2:-1]
        if what.kind == "partition":
            return
        result = left if isinstance(left, Result) else Result(left)
        sources = _by_method(result.graphs)
        whole = result.whole and lineage.read(result.whole, None)
        found: dict[str, Seen] = {}
        for method, source in sources.items():
            before = self._before(running, source, method if len(sources) > 1 else None)
            print = lineage.print_of(source, before, what.function)
            if print is None:
                continue
            if before and not what.always and print.same(before.print):
                found[method] = lineage.stay(before, print)
                if not running.has_inner and what.kind != "manager":
                    where = defined_at(what.function)
                    lineage.idle(before, IdlePass(what.name, seconds, running.phase, where))
            else:
                stage = _part(whole, method) if whole else lineage.read(print.source, before)
                if result.describe:
                    result.describe(stage.graphs[0])
                stage.graphs[0].seconds = seconds / len(sources)
                doer = outer[0] if outer and what.kind == "manager" else running
                found[method] = lineage.keep(doer.what.name, print, before, doer.made_by(), stage)
        if isinstance(result.graphs, Mapping) and found:
            lineage.name_methods(found)
        for seen in running.given if outer else ():
            if not any(
                seen.print.graph is s.print.graph for r in self._stack[:-1] for s in r.given
            ):
                lineage.forget(seen)
        latest = next(iter(found.values()), None)
        lineage.follow(latest)
        if outer:
            outer[0].latest = latest or outer[0].latest
        elif latest and (not self._is_chosen or _is_graph(self.watched, running.given)):
            self.watched = result.whole or result.graphs

    def _before(self, running: _Running, source: Any, method: str | None) -> Seen | None:
        """`method` is given for one graph of several."""
        lineage, is_one_of_several = self._lineage, method is not None
        if running.given and not running.has_inner and not is_one_of_several:
            return running.given[0]
        if seen := lineage.known(source):
            return seen
        if running.given and not is_one_of_several:
            return running.latest
        print = lineage.print_of(source, None)
        roots = [each.root for each in running.given] or None
        if print and not roots and not print.has_history:
            return None  # The same model, exported again, starts anew.
        if print and (own := running.methods.get(method or "")):
            # Two methods may be alike in all but their names.
            return lineage.kin_of(print, [own.root], own.stage.path) or own
        kin = lineage.kin_of(print, roots) if print else None
        # A graph that was freed before an export began only left its id() to a graph of that.
        return None if kin and not roots and isinstance(kin.print.graph, Released) else kin

    def _fail(self, running: _Running, error: BaseException) -> None:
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
        now = self._lineage.print_of(seen.print.owner, seen)
        if now and now.same(seen.print):
            self._lineage.keep(name, now, seen, running.made_by(text))
            self._lineage.stay(seen, now)
        else:
            self._lineage.repeat(name, seen, running.made_by(text))

    def step(self, name: str, source: Any) -> None:
        """A stage that the user asks for follows its own graph's last stage, or else the last."""
        lineage, muted = self._lineage, self._muted
        self._muted = True
        try:
            last = lineage.last()
            stage = lineage.read(source, lineage.known(source) or last)
            lives = [lineage.live_of(graph) for graph in stage.graphs]
            if stage.changes or any(live is None for live in lives):
                lineage.pipeline.add(name, stage)
                return
            for graph, live in zip(stage.graphs, lives, strict=True):
                print = lineage.print_of(live, lineage.known(live))
                assert print is not None
                before = lineage.known(live) or lineage.kin_of(print)
                before = before or (last if len(lives) == 1 else None)
                own = name if len(lives) == 1 else f"{name}: {graph.name}"
                part = Contents([graph], warnings=graph.warnings if lives[1:] else stage.warnings)
                lineage.follow(lineage.keep(own, print, before, None, part))
            self.watched, self._is_chosen = source, True
        finally:
            self._muted = muted

    def with_unsaved(self, name: str) -> Pipeline:
        """The stages so far, and one more if the watched graph has been edited since its last."""
        if self._stack or isinstance(self.watched, Mapping):
            return self._lineage.pipeline
        return self._lineage.with_edits(name, resolved(self.watched))


def _callers() -> list[str]:
    """The modules on the stack, innermost first, without ours and the function that is heard."""
    names, frame = [], inspect.currentframe()
    while frame:
        name = str(frame.f_globals.get("__name__"))
        if not name.startswith(_HEARERS) and frame.f_code.co_filename != FORWARDER:
            names.append(name)
        frame = frame.f_back
    return names


def _by_method(graphs: Any) -> Mapping[str, Any]:
    return graphs if isinstance(graphs, Mapping) else {"": graphs}


def _part(whole: Contents, method: str) -> Contents:
    graph = next(graph for graph in whole.graphs if graph.name == method and not graph.made_by)
    return Contents([graph], warnings=graph.warnings)


def _is_graph(source: Any, among: list[Seen]) -> bool:
    return any(getattr(source, "graph", source) is seen.print.graph for seen in among)
