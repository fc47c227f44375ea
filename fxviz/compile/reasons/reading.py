"""Reads each record that explains a compile into that compile's events, times and cache results."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Collection
from typing import Any

from msgspec.structs import replace

from ...model.errors import shortened
from ...model.frames import is_users, place_of
from ...model.outline import Lookup
from ...model.parts import Frame
from ...model.privacy import public
from .. import records
from ..compiles import CompileAttempt, LiveContext, LoggedGraph, NodeEvent, Record
from ..locations import caller_in, entry_of, traced_in
from ..records import items, number, printable, text
from . import failures, guards
from .nearest import nearest_first
from .notes import input_name

# A loop can fix the same few sizes, or meet the same op, thousands of times.
_MOST_EVENTS = 200
_FILE_COMMENT = re.compile(r"# File: (.+?):(\d{1,9}) in (.+?), code: (.*)")


class EventReader:
    """Reads records into their compiles' events.

    `pack` compresses text, `find` looks up a compile by rank and id, and `files` are the paths that
    the log names.
    """

    def __init__(
        self,
        pack: Callable[[str], bytes],
        find: Callable[[int | None, str], CompileAttempt | None],
        files: Collection[str],
    ) -> None:
        self._pack, self._find, self._files = pack, find, files
        self.context = LiveContext()
        # The latest recompile of each rank, until its own guards have been logged.
        self._open: dict[int | None, tuple[CompileAttempt, NodeEvent]] = {}

    @property
    def awaits_values(self) -> bool:
        """Whether a recompile needs the `create_symbol` records, which are otherwise skipped."""
        return bool(self._open)

    def read(self, compile: CompileAttempt, record: Record) -> None:
        kind, payload = record.kind, printable(record.payload)
        if kind in records.METRICS:
            self._metrics(compile, record)
        elif kind in records.CACHES:
            if lookup := read_lookup(kind, payload):
                compile.diagnostics.caches.append(lookup)
        elif kind in records.VALUES:
            self._values(compile, record)
        elif kind == records.SPECIALISATION:
            _add(compile, guards.read_specialisation(record, self.context, compile.id != "-"))
        elif kind in records.UNSOUND:
            _add(compile, failures.read_unsound(record))
        elif not payload:
            return
        elif kind == "dynamo_graph_break_reason":
            _add(compile, failures.read_break(payload))
        elif kind == "recompile_reasons":
            event = self._recompile(compile, payload)
            event.caller = caller_in(self.context.caller())
            self._open[compile.rank] = compile, event
        elif kind in records.PARTIAL:
            self._partial(compile, kind, payload)
            tracers = [f for f in record.frames(record.stack) if f.function == "_trace_inner"]
            compile.diagnostics.nested = len(tracers) > (kind == "make_fx_fail_partial")
        elif compile.diagnostics.first("graph break") and "exc.Unsupported" in payload:
            compile.diagnostics.skipped = failures.why_skipped(payload)
        else:
            self.fail(compile, failures.read_error(payload))

    def read_graph(self, compile: CompileAttempt, kind: str, text: str) -> None:
        """Fill in the missing files and lines of a compile's events from a graph's comments."""
        if kind == "exported_program":
            _name_files(compile.diagnostics.events, text)
        event = _first_attempt(compile).diagnostics.first("recompile")
        if kind != "dynamo_output_graph" or not event:
            return
        subjects = {each.guard.subject for each in event.guards}
        uses = {subject: _first_use(subject, text) for subject in subjects if subject}
        for each in event.guards:
            each.first_use = each.first_use or uses.get(each.guard.subject)
        self._locate(compile, event)

    def _locate(self, compile: CompileAttempt, event: NodeEvent) -> None:
        guards.locate(event, self._files, compile.where.rpartition(":")[0])

    def fail(self, compile: CompileAttempt, event: NodeEvent) -> None:
        """Record a failure, in place of any that was inferred from a partial graph."""
        diagnostics = compile.diagnostics
        hints = [each for each in diagnostics.events if each.kind == "failure" and each.graph]
        diagnostics.events = [each for each in diagnostics.events if each not in hints]
        if hints:
            event.graph, event.frames = hints[0].graph, event.frames or hints[0].frames
        elif not compile.graphs and (partial := self.context.partial_graph()):
            compile.graphs.append(partial)
            event.graph = partial
        if "Constraints violated" in event.text:
            sizes = (each for each in diagnostics.events if each.kind == "specialisation")
            fixed = [each for each in sizes if f"constant ({each.value})" in event.text]
            if fixed:
                event.cause, event.frames = fixed[0], fixed[0].frames
        diagnostics.events.append(event)
        diagnostics.failed = True

    def fail_with_error(self, compile: CompileAttempt) -> None:
        """Record the exception that is being handled as a failure, where torch logged none."""
        message, stack = self.context.error()
        compile.diagnostics.entry = compile.diagnostics.entry or entry_of(
            [*self.context.caller(), *stack]
        )
        event = failures.read_error(message)
        event.frames = event.frames or traced_in([*compile.diagnostics.entry, *stack])
        self.fail(compile, event)

    def _recompile(self, compile: CompileAttempt, payload: str) -> NodeEvent:
        event = guards.read_recompile(payload, lambda id: self._find(compile.rank, id))
        compile.diagnostics.events.insert(0, event)
        self._locate(compile, event)
        return event

    def _values(self, compile: CompileAttempt, record: Record) -> None:
        if record.kind != "create_symbol":
            compile.diagnostics.guard_tree = self._pack(record.payload)
            compile.diagnostics.requirements = None
        opener, event = self._open.get(compile.rank, (None, None))
        if event is None or opener is not _first_attempt(compile):
            return
        if record.kind == "create_symbol":
            body = record.body
            guards.learn_symbol(event, text(body, "source"), text(body, "val"))
            event.caller = event.caller or caller_in(record.frames(items(body, "stack")))
            return
        if guards.lacks_values(event):
            guards.learn_guards(event, printable(record.payload))
        self._rank(compile, event)

    def _rank(self, compile: CompileAttempt, event: NodeEvent) -> None:
        event.guards = nearest_first(event, compile)
        self._locate(compile, event)

    def _partial(self, compile: CompileAttempt, kind: str, payload: str) -> None:
        if kind == "fx_interpreter_error":
            message, _, listing = payload.partition("\nGraphModule: ")
            if compile.id != "-" or not listing:  # A compile's own error will name the node.
                return
            event = failures.read_error(message)
        else:
            listing = payload
            message, stack = self.context.error()
            event = failures.read_error(message) if message else failures.without_message(listing)
            event.frames = event.frames or traced_in([*compile.diagnostics.entry, *stack])
            # The innermost tracer logs first, and is the nearest to the error.
            if any(each.graph for each in compile.diagnostics.events):
                return
        live = self.context.partial_graph() if kind == "make_fx_fail_partial" else None
        event.graph = LoggedGraph(
            kind, self._pack(listing), "", False, live=live.live if live else None
        )
        comments = _FILE_COMMENT.findall(listing)
        traced = [Frame(f, int(n), name, code.strip()) for f, n, name, code in comments]
        if not event.frames and not event.name:
            event.frames = traced[-1:]
        if compile.title and not compile.where:  # No record has the call, so this is the nearest.
            compile.where = place_of(next(filter(is_users, traced), None))
        compile.graphs.append(event.graph)
        compile.diagnostics.events.append(event)
        compile.diagnostics.failed = compile.id == "-"

    def _metrics(self, compile: CompileAttempt, record: Record) -> None:
        """Read a compile's metrics for what no other record gave. An old log has nothing else."""
        metrics, diagnostics = record.body, compile.diagnostics
        if record.kind == "bwd_compilation_metrics":
            if seconds := duration(metrics):
                diagnostics.phases["Backward"] = diagnostics.phases.get("Backward", 0) + seconds
        else:
            self._open.pop(compile.rank, None)
            diagnostics.finished = True
            diagnostics.phases = _phases(compile, metrics) | diagnostics.phases
            self._title(compile, metrics)
        first = _first_attempt(compile)
        if (reason := text(metrics, "recompile_reason")) and not first.diagnostics.first(
            "recompile"
        ):
            self._recompile(first, reason)
        # A compile that failed, or that is over the limit, has logged no guards.
        if (recompile := first.diagnostics.first("recompile")) and not diagnostics.guard_tree:
            self._rank(compile, recompile)
        if not first.diagnostics.first("graph break") and not first.diagnostics.first("note"):
            # Dynamo also restarts for reasons that are not graph breaks.
            reasons = (r for r in items(metrics, "restart_reasons") if isinstance(r, str))
            first.diagnostics.events += [
                NodeEvent("note", public("Dynamo restarted: ") + printable(r)) for r in reasons
            ]
        error = text(metrics, "fail_type")
        if error and not diagnostics.failed and not diagnostics.skipped:
            self.fail(compile, _failure(error, metrics))
        elif not diagnostics.failed:
            _forget_caught(compile)

    def _title(self, compile: CompileAttempt, metrics: Any) -> None:
        # An old log's stack ends in Dynamo, not in the compiled function.
        if text(metrics, "co_name") and (
            not compile.title or "_dynamo/convert_frame" in compile.where
        ):
            compile.title = text(metrics, "co_name")
            file, line = text(metrics, "co_filename"), number(metrics, "co_firstlineno")
            compile.where = place_of(Frame(file, line or 0, "", "")) if file else ""
        # At the limit on recompiles, Dynamo gives up before it names the function.
        event = compile.diagnostics.first("recompile")
        for earlier in [each.earlier for each in event.guards] if event else ():
            if earlier and not compile.title:
                compile.title, compile.where = earlier.title, earlier.where


def _first_attempt(compile: CompileAttempt) -> CompileAttempt:
    while compile.earlier:
        compile = compile.earlier
    return compile


def _first_use(subject: str, listing: str) -> Frame | None:
    """Find the first line that reads a guard's subject. A guard on a tensor has no line itself."""
    name = re.escape(input_name(subject))
    use = re.search(rf"^ +\w+(?:: \"[^\"\n]*\")? = [^;\n]*\b{name}\b", listing, re.MULTILINE)
    comment = listing.rfind("# File: ", 0, use.start()) if use else -1
    found = _FILE_COMMENT.match(listing, comment) if comment >= 0 else None
    return Frame(found[1], int(found[2]), found[3], found[4].strip()) if found else None


def _name_files(events: list[NodeEvent], listing: str) -> None:
    """Fill in the file names that a `draft_export` log omits, from the graph's comments."""
    unnamed = [each for each in events if any(not frame.file for frame in each.frames)]
    comments = _FILE_COMMENT.findall(listing) if unnamed else []
    files = {(int(line), code.strip()): file for file, line, _, code in comments}
    for event in unnamed:
        event.frames = [
            replace(frame, file=frame.file or files.get((frame.line, frame.code), ""))
            for frame in event.frames
        ]


def _add(compile: CompileAttempt, event: NodeEvent) -> None:
    events = compile.diagnostics.events
    if len(events) == _MOST_EVENTS:
        events.append(
            NodeEvent("note", public(f"Only the first {_MOST_EVENTS} events are listed."))
        )
    elif len(events) < _MOST_EVENTS and event.to_record() not in (f.to_record() for f in events):
        events.append(event)


def _phases(compile: CompileAttempt, metrics: Any) -> dict[str, float]:
    kinds = " ".join(graph.kind for graph in compile.graphs)
    if compile.id == "-":
        seconds = duration(metrics) if "post_grad" in kinds else 0
        return {"AOTAutograd and Inductor": seconds} if seconds else {}
    is_inductor = "_grad_graph" in kinds or bool(compile.diagnostics.caches)
    return read_phases(metrics, "AOTAutograd" if is_inductor else "Backend")


def _failure(error: str, metrics: Any) -> NodeEvent:
    event = failures.read_error(f"{error}: {text(metrics, 'fail_reason')}")
    if file := text(metrics, "fail_user_frame_filename"):
        event.frames = [Frame(file, number(metrics, "fail_user_frame_lineno") or 0, "", "")]
    return event


def _forget_caught(compile: CompileAttempt) -> None:
    """Drop the failed traces that the compiler recovered from, as Inductor does with patterns."""
    caught = [each for each in compile.diagnostics.events if each.kind == "failure" and each.graph]
    for event in caught:
        compile.diagnostics.events.remove(event)
        compile.graphs[:] = [graph for graph in compile.graphs if graph is not event.graph]


_OUTCOMES: dict[str, Any] = {name: name for name in ("hit", "miss", "bypass")}
_STATE = re.compile(r'"cache_state": "(\w+)"')
_REASON = re.compile(r'"cache_bypass_reason": ("(?:[^"\\]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*")')
_LONGEST = 300


def read_lookup(kind: str, payload: str) -> Lookup | None:
    """Read a cache hit, miss or bypass.

    Old releases name each `..._cache_hash`, and put the outcome in the payload.
    """
    state = _STATE.search(payload)
    outcome = _OUTCOMES.get(kind.rpartition("_")[2]) or (state and _OUTCOMES.get(state[1]))
    if not outcome:
        return None
    found = _REASON.search(payload)
    reason = printable(json.loads(found[1], strict=False)) if found else ""
    cache = "AOTAutograd" if kind.startswith("aotautograd") else "Inductor"
    return Lookup(cache, outcome, shortened(reason, _LONGEST))


def read_phases(metrics: Any, backend: str) -> dict[str, float]:
    """Return each phase's own seconds, which add up to the whole compile.

    torch times phases that hold one another. Each is given here without those inside it.
    `backend` is the name for what the backend did outside Inductor.
    """

    def seconds(micro: str, whole: str = "") -> float:
        return _number(metrics, micro) / 1e6 or _number(metrics, whole)

    total = seconds("dynamo_cumulative_compile_time_us", "entire_frame_compile_time_s")
    in_backend = seconds("aot_autograd_cumulative_compile_time_us", "backend_compile_time_s")
    inductor = seconds("inductor_cumulative_compile_time_us", "inductor_compile_time_s")
    code = seconds("inductor_code_gen_cumulative_compile_time_us", "code_gen_time_s")
    pre, joint, post = (
        seconds(f"{name}_pass_time_us") for name in ("pre_grad", "joint_graph", "post_grad")
    )
    if post + code > inductor:  # Such figures are not nested as we take them to be.
        post = code = 0
    if pre + joint + inductor > in_backend:
        pre = joint = 0
    if inductor > in_backend:
        inductor = post = code = 0
    if in_backend > total:
        return {"Dynamo and the backend": total} if total else {}
    phases = {
        "Dynamo": total - in_backend,
        "Pre-grad passes": pre,
        backend: in_backend - pre - joint - inductor,
        "Joint passes": joint,
        "Post-grad passes": post,
        "Inductor": inductor - post - code,
        "Code generation": code,
    }
    return {name: round(value, 6) for name, value in phases.items() if value >= 1e-6}


def duration(metrics: Any) -> float:
    """Return the seconds of a backward compile, or of a compile that did not involve Dynamo."""
    start, end = _number(metrics, "start_time_us"), _number(metrics, "end_time_us")
    micro = _number(metrics, "duration_us") or (end - start if 0 < start < end else 0)
    return micro / 1e6 or _number(metrics, "inductor_compile_time_s")


def _number(fields: Any, key: str) -> float:
    value = fields.get(key) if isinstance(fields, dict) else None
    return float(value) if type(value) in (int, float) and 0 < value < 1e18 else 0.0  # type: ignore[arg-type,operator]
