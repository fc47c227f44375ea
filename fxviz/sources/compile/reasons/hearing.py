"""Adds each record that explains a compile to that compile's story."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection
from typing import Any

from msgspec.structs import replace

from ....schema.parts import Frame
from .. import records
from ..compiles import Compile, Logged
from ..records import items, number, place, printable, text
from . import costs, failures, guards
from .breaks import read_break
from .marks import input_name
from .nearest import GuardTree, nearest_first
from .sizes import read_specialisation
from .stacks import caller_in, entry_of, traced_in
from .story import Finding, Record, Witness

# A loop can fix the same few sizes, or meet the same op, thousands of times.
_MOST_FINDINGS = 200
_FILE_COMMENT = re.compile(r"# File: (.+?):(\d{1,9}) in (.+?), code: (.*)")


class Hearing:
    """`pack` compresses text, `find` gives a compile of a rank, and `files` are the log's paths."""

    def __init__(
        self,
        pack: Callable[[str], bytes],
        find: Callable[[int | None, str], Compile | None],
        files: Collection[str],
    ) -> None:
        self._pack, self._find, self._files = pack, find, files
        self.witness = Witness()
        # The latest recompile of each rank, until its own guards have been logged.
        self._open: dict[int | None, tuple[Compile, Finding]] = {}

    @property
    def awaits_values(self) -> bool:
        """Whether the records of new symbols are of any use now. They are many and long."""
        return bool(self._open)

    def hear(self, compile: Compile, record: Record) -> None:
        kind, payload = record.kind, printable(record.payload)
        if kind in records.METRICS:
            self._metrics(compile, record)
        elif kind in records.CACHES:
            if lookup := costs.read_lookup(kind, payload):
                compile.story.caches.append(lookup)
        elif kind in records.VALUES:
            self._values(compile, record)
        elif kind == records.SPECIALISATION:
            _add(compile, read_specialisation(record, self.witness, compile.id != "-"))
        elif kind in records.UNSOUND:
            _add(compile, failures.read_unsound(record))
        elif not payload:
            return
        elif kind == "dynamo_graph_break_reason":
            _add(compile, read_break(payload))
        elif kind == "recompile_reasons":
            finding = self._recompile(compile, payload)
            finding.caller = caller_in(self.witness.caller())
            self._open[compile.rank] = compile, finding
        elif kind in records.PARTIAL:
            self._partial(compile, kind, payload)
            tracers = [f for f in record.frames(record.stack) if f.function == "_trace_inner"]
            compile.story.nested = len(tracers) > (kind == "make_fx_fail_partial")
        elif compile.story.first("graph break") and "exc.Unsupported" in payload:
            compile.story.skipped = failures.why_skipped(payload)
        else:
            self.fail(compile, failures.read_error(payload))

    def hear_graph(self, compile: Compile, kind: str, text: str) -> None:
        """Takes from a graph's comments the places that its compile's findings lack."""
        if kind == "exported_program":
            _name_files(compile.story.findings, text)
        finding = _first_attempt(compile).story.first("recompile")
        if kind != "dynamo_output_graph" or not finding:
            return
        subjects = {each.guard.subject for each in finding.guards}
        uses = {subject: _first_use(subject, text) for subject in subjects if subject}
        for each in finding.guards:
            each.first_use = each.first_use or uses.get(each.guard.subject)
        self._locate(compile, finding)

    def _locate(self, compile: Compile, finding: Finding) -> None:
        guards.locate(finding, self._files, compile.where.rpartition(":")[0])

    def fail(self, compile: Compile, finding: Finding) -> None:
        """Takes the place of what a partial graph's record could only hint at."""
        story = compile.story
        hints = [each for each in story.findings if each.kind == "failure" and each.graph]
        story.findings = [each for each in story.findings if each not in hints]
        if hints:
            finding.graph, finding.frames = hints[0].graph, finding.frames or hints[0].frames
        elif not compile.graphs and (partial := self.witness.partial_graph()):
            compile.graphs.append(partial)
            finding.graph = partial
        if "Constraints violated" in finding.text:
            sizes = (each for each in story.findings if each.kind == "specialisation")
            fixed = [each for each in sizes if f"constant ({each.value})" in finding.text]
            if fixed:
                finding.cause, finding.frames = fixed[0], fixed[0].frames
        story.findings.append(finding)
        story.failed = True

    def fail_with_error(self, compile: Compile) -> None:
        """For the exception that is being handled, which no record told of."""
        message, stack = self.witness.error()
        compile.story.entry = compile.story.entry or entry_of([*self.witness.caller(), *stack])
        finding = failures.read_error(message)
        finding.frames = finding.frames or traced_in([*compile.story.entry, *stack])
        self.fail(compile, finding)

    def _recompile(self, compile: Compile, payload: str) -> Finding:
        finding = guards.read_recompile(payload, lambda id: self._find(compile.rank, id))
        compile.story.findings.insert(0, finding)
        self._locate(compile, finding)
        return finding

    def _values(self, compile: Compile, record: Record) -> None:
        if record.kind != "create_symbol":
            compile.story.guard_tree = GuardTree(self._pack(record.payload))
        opener, finding = self._open.get(compile.rank, (None, None))
        if finding is None or opener is not _first_attempt(compile):
            return
        if record.kind == "create_symbol":
            body = record.body
            guards.learn_symbol(finding, text(body, "source"), text(body, "val"))
            finding.caller = finding.caller or caller_in(record.frames(items(body, "stack")))
            return
        if guards.lacks_values(finding):
            guards.learn_guards(finding, printable(record.payload))
        self._rank(compile, finding)

    def _rank(self, compile: Compile, finding: Finding) -> None:
        finding.guards = nearest_first(finding, compile.story.guard_tree)
        self._locate(compile, finding)

    def _partial(self, compile: Compile, kind: str, payload: str) -> None:
        if kind == "fx_interpreter_error":
            message, _, listing = payload.partition("\nGraphModule: ")
            if compile.id != "-" or not listing:  # A compile's own error will name the node.
                return
            finding = failures.read_error(message)
        else:
            listing = payload
            message, stack = self.witness.error()
            finding = failures.read_error(message) if message else failures.without_message(listing)
            finding.frames = finding.frames or traced_in([*compile.story.entry, *stack])
            # The innermost tracer logs first, and is the nearest to the error.
            if any(each.graph for each in compile.story.findings):
                return
        live = self.witness.partial_graph() if kind == "make_fx_fail_partial" else None
        finding.graph = Logged(
            kind, self._pack(listing), "", False, live=live.live if live else None
        )
        if not finding.frames and not finding.name:
            found = _FILE_COMMENT.findall(listing)[-1:]
            finding.frames = [Frame(f, int(n), name, code.strip()) for f, n, name, code in found]
        compile.graphs.append(finding.graph)
        compile.story.findings.append(finding)
        compile.story.failed = compile.id == "-"

    def _metrics(self, compile: Compile, record: Record) -> None:
        """Fills in what no other record told. In an old log, that is all that there is."""
        metrics, story = record.body, compile.story
        if record.kind == "bwd_compilation_metrics":
            if seconds := costs.duration(metrics):
                story.phases["Backward"] = story.phases.get("Backward", 0) + seconds
        else:
            self._open.pop(compile.rank, None)
            story.finished = True
            story.phases = _phases(compile, metrics) | story.phases
            self._title(compile, metrics)
        first = _first_attempt(compile)
        if (reason := text(metrics, "recompile_reason")) and not first.story.first("recompile"):
            self._recompile(first, reason)
        # A compile that failed, or that is over the limit, has logged no guards.
        if (recompile := first.story.first("recompile")) and not story.guard_tree:
            self._rank(compile, recompile)
        if not first.story.first("graph break") and not first.story.first("note"):
            # Dynamo also restarts for reasons that are not graph breaks.
            reasons = (r for r in items(metrics, "restart_reasons") if isinstance(r, str))
            first.story.findings += [
                Finding("note", f"Dynamo restarted: {printable(r)}") for r in reasons
            ]
        error = text(metrics, "fail_type")
        if error and not story.failed and not story.skipped:
            self.fail(compile, _failure(error, metrics))
        elif not story.failed:
            _forget_caught(compile)

    def _title(self, compile: Compile, metrics: Any) -> None:
        # An old log's stack ends in Dynamo, not in the compiled function.
        if text(metrics, "co_name") and (
            not compile.title or "_dynamo/convert_frame" in compile.where
        ):
            compile.title = text(metrics, "co_name")
            compile.where = place(text(metrics, "co_filename"), number(metrics, "co_firstlineno"))
        # At the limit on recompiles, Dynamo gives up before it names the function.
        finding = compile.story.first("recompile")
        for earlier in [each.earlier for each in finding.guards] if finding else ():
            if earlier and not compile.title:
                compile.title, compile.where = earlier.title, earlier.where


def _first_attempt(compile: Compile) -> Compile:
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


def _name_files(findings: list[Finding], listing: str) -> None:
    """A draft has a log of its own, which lacks the file names that an earlier log spelled out."""
    unnamed = [each for each in findings if any(not frame.file for frame in each.frames)]
    comments = _FILE_COMMENT.findall(listing) if unnamed else []
    files = {(int(line), code.strip()): file for file, line, _, code in comments}
    for finding in unnamed:
        finding.frames = [
            replace(frame, file=frame.file or files.get((frame.line, frame.code), ""))
            for frame in finding.frames
        ]


def _add(compile: Compile, finding: Finding) -> None:
    findings = compile.story.findings
    if len(findings) == _MOST_FINDINGS:
        findings.append(Finding("note", f"Only the first {_MOST_FINDINGS} findings are listed."))
    elif len(findings) < _MOST_FINDINGS and finding.event() not in (f.event() for f in findings):
        findings.append(finding)


def _phases(compile: Compile, metrics: Any) -> dict[str, float]:
    kinds = " ".join(graph.kind for graph in compile.graphs)
    if compile.id == "-":
        seconds = costs.duration(metrics) if "post_grad" in kinds else 0
        return {"AOTAutograd and Inductor": seconds} if seconds else {}
    is_inductor = "_grad_graph" in kinds or bool(compile.story.caches)
    return costs.read_phases(metrics, "AOTAutograd" if is_inductor else "Backend")


def _failure(error: str, metrics: Any) -> Finding:
    finding = failures.read_error(f"{error}: {text(metrics, 'fail_reason')}")
    if file := text(metrics, "fail_user_frame_filename"):
        finding.frames = [Frame(file, number(metrics, "fail_user_frame_lineno") or 0, "", "")]
    return finding


def _forget_caught(compile: Compile) -> None:
    """A compiler may try a trace and go on without it, as Inductor does with its patterns."""
    caught = [each for each in compile.story.findings if each.kind == "failure" and each.graph]
    for finding in caught:
        compile.story.findings.remove(finding)
        compile.graphs[:] = [graph for graph in compile.graphs if graph is not finding.graph]
