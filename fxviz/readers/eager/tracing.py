"""Calls `torch.export` and `symbolic_trace`, and explains why and where they fail."""

from __future__ import annotations

import contextlib
import io
import os
import sys
import threading
import traceback
from collections.abc import Iterable, Iterator, Mapping
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch import fx

from ...fx.compat import BUFFERS, import_compiler, table
from ...fx.isolation import quiet_failures
from ...fx.origins import parse_frames
from ...fx.state import restored, traced_safely
from ...model.errors import one_line, sentence
from ...model.finding import READER, Finding, first_sentence
from ...model.graph import Graph, Node
from ...model.parts import Frame
from ...model.privacy import joined, public
from ...model.progress import progress
from ...model.request import Request
from .places import is_users_code, stack_text

_PROGRESS_AFTER_SECONDS = 3.0
# torch's tracers patch `nn.Module` for the whole process, and stderr is redirected for all of it
# too.
_TRACING = threading.RLock()


class AssignsBuffer(Exception):
    """The model assigns to a buffer, which `symbolic_trace` cannot record."""


def export(
    model: torch.nn.Module, request: Request, strict: bool = False
) -> torch.export.ExportedProgram:
    """Export a model and leave it unchanged. Errors from `torch.export` pass through."""
    import_compiler()  # Keep the import time out of the progress line.

    args, kwargs = request.args, request.kwargs
    line = f'exporting {type(model).__name__}, {{:.0f}} s. capture="run" needs no export.'
    waiting = progress(line.format, _PROGRESS_AFTER_SECONDS)
    with _TRACING, waiting, _held_stderr(), quiet_failures(), restored(model) as state:
        # Export fakes parameters and buffers, but writes to other tensors for real.
        for tensor in state.loose:
            state.backups.save(tensor)
        state.keep((args, kwargs))
        return torch.export.export(
            model, args, kwargs, dynamic_shapes=request.dynamic_shapes, strict=strict
        )


def trace_symbolically(model: Any) -> fx.GraphModule:
    """Trace a model and leave it unchanged. Errors from `fx.Tracer` pass through."""
    tracer = fx.Tracer()
    tracer.proxy_buffer_attributes = True
    tracer.record_stack_traces = True
    with _TRACING, traced_safely(model):
        graph = tracer.trace(model)
        for path, module in tracer.root.named_modules():
            for name, buffer in table(module, BUFFERS).items():
                if isinstance(buffer, fx.Proxy):
                    dotted = f"{path}.{name}".lstrip(".")
                    raise AssignsBuffer(f"it assigns to the buffer {dotted!r}.")
        return fx.GraphModule(tracer.root, graph, getattr(model, "__name__", type(model).__name__))


@contextlib.contextmanager
def _held_stderr() -> Iterator[None]:
    """Print stderr only on success, since a failing export prints its whole graph there."""
    with contextlib.redirect_stderr(held := io.StringIO()):
        yield
    print(held.getvalue(), end="", file=sys.stderr)


# Maps a phrase in export's most common errors to a plain explanation.
_MEANINGS = {
    "DataDependent": "The code needs the value of a tensor, as a branch or a loop on data does.",
    ".numpy()": "The code hands a tensor to NumPy.",
    "in output, which is not a known type": "It returns an object that is not a pytree.",
}


class Cause(NamedTuple):
    """The reason that export refuses a model."""

    text: str
    # The user's frames at the failure, outermost first.
    frames: list[Frame] = []
    # Whether export refuses what the model returns.
    in_results: bool = False
    # The path of the innermost module that was running.
    module: str = ""

    @property
    def where(self) -> str:
        """A sentence that gives the user's line, or "" if that is unknown."""
        if not self.frames:
            return ""
        frame = self.frames[-1]
        code = f", `{frame.code}`" if frame.code else ""
        return f" It stopped at {os.path.basename(frame.file)}:{frame.line}{code}."


def cause_of(error: BaseException, model: torch.nn.Module | None = None) -> Cause:
    paths = {} if model is None else {id(each): path for path, each in model.named_modules()}
    module = ""
    frames: list[Frame] = []
    current: BaseException | None = error
    for _ in range(8):  # Export wraps some errors in its own.
        if current is None or frames:
            break
        steps = list(traceback.walk_tb(current.__traceback__))
        frames = parse_frames(stack_text((f.f_code, line) for f, line in steps if _is_written(f)))
        for frame, _ in steps:
            if frame.f_code.co_name == "forward":
                module = paths.get(id(frame.f_locals.get("self")), module)
        current = current.__cause__ or current.__context__
    text = sentence(one_line(error))
    meaning = next((f" {words}" for phrase, words in _MEANINGS.items() if phrase in text), "")
    return Cause(text + public(meaning), frames, "in output" in text, module)


def _is_written(frame: FrameType) -> bool:
    """Whether the user wrote a frame's code. torch calls a model through a lambda from `eval`."""
    is_generated = frame.f_code.co_filename == "<string>" and "__name__" not in frame.f_globals
    return is_users_code(frame.f_code) and not is_generated


def stopped_export(
    graph: Graph, cause: Cause, reads: Mapping[Any, list[str]], instead: str
) -> Finding:
    """Make the finding for a failed export, on the node at its line or the nearest one before."""
    node = _node_at(graph, cause, reads) if cause.frames else None
    if node is None and cause.in_results:
        node = graph.nodes[-1]
    # If the model itself fails, that is why export did, and the failing op has its own finding.
    fails = any(each.severity == "error" for each in graph.findings.get(READER, ()))
    title, why = first_sentence(cause.text)
    return Finding(
        "unchecked",
        "info",
        title,
        joined(" ", filter(None, [why + cause.where if why else cause.where.strip(), instead])),
        graph=graph,
        nodes=[node] if node and not fails else [],
        source=cause.frames[-1] if cause.frames else None,
        label="Export stopped here",
    )


def _node_at(graph: Graph, cause: Cause, reads: Mapping[Any, list[str]]) -> Node | None:
    def at(frame: Frame, stack: Iterable[Frame]) -> bool:
        return any((each.file, each.line) == (frame.file, frame.line) for each in stack)

    def is_inside(node: Node) -> bool:
        return not cause.module or f"{node.module}.".startswith(f"{cause.module}.")

    # Several layers may share a line, so only the module that was running counts.
    frames = cause.frames
    calls = [node for node in graph.nodes if node.op.startswith("call_") and is_inside(node)]
    for frame in reversed(frames):
        # `if flag:` runs no op, so look for the node whose value that line read.
        for live, traces in reads.items():
            if any(at(frame, parse_frames(trace)) for trace in traces) and is_inside(
                graph.find(live)
            ):
                return graph.find(live)
        if found := next((node for node in calls if at(frame, node.source)), None):
            return found
    last = frames[-1]
    earlier = [
        (each.line, position)
        for position, node in enumerate(calls)
        for each in node.source
        if (each.file, each.function) == (last.file, last.function) and each.line < last.line
    ]
    return calls[max(earlier)[1]] if earlier else None
