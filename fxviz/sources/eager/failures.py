"""Says in words why a tracer failed, and marks the node at which it did."""

from __future__ import annotations

import os
import traceback
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from ...schema.errors import one_line, sentence
from ...schema.graph import Graph, Node
from ...schema.parts import Frame, Note
from ...schema.privacy import public
from ..fx.frames import parse_frames
from .places import is_users, stack_text

# What export's commonest errors mean, by a phrase of their class or message.
_MEANINGS = {
    "DataDependent": "The code needs the value of a tensor, as a branch or a loop on data does.",
    ".numpy()": "The code hands a tensor to NumPy.",
    "in output, which is not a known type": "It returns an object that is not a pytree.",
}


class Cause(NamedTuple):
    """Why export refuses a model."""

    text: str
    # The user's frames at the failure, outermost first.
    frames: list[Frame] = []
    # Whether it is what the model returns that export refuses.
    in_results: bool = False

    @property
    def where(self) -> str:
        """A sentence that gives the user's line, or nothing."""
        if not self.frames:
            return ""
        frame = self.frames[-1]
        code = f", `{frame.code}`" if frame.code else ""
        return f" It stopped at {os.path.basename(frame.file)}:{frame.line}{code}."


def cause_of(error: BaseException) -> Cause:
    frames: list[Frame] = []
    current: BaseException | None = error
    for _ in range(8):  # Export wraps some errors in its own.
        if current is None or frames:
            break
        steps = ((frame.f_code, line) for frame, line in traceback.walk_tb(current.__traceback__))
        frames = parse_frames(stack_text(step for step in steps if is_users(step[0])))
        current = current.__cause__ or current.__context__
    text = sentence(one_line(error))
    meaning = next((f" {words}" for phrase, words in _MEANINGS.items() if phrase in text), "")
    return Cause(text + public(meaning), frames, "in output" in text)


def mark_cause(graph: Graph, cause: Cause, reads: Mapping[Any, list[str]]) -> None:
    """Puts a note on the node at the line where export stopped, or on the nearest before it."""
    node = _node_at(graph, cause.frames, reads) if cause.frames else None
    if node is None and cause.in_results:
        node = graph.nodes[-1]
    if node and all(note.severity != "error" for note in node.notes):
        severity: Any = "info" if cause.in_results else "error"
        node.notes += (Note("Export stopped here", cause.text + cause.where, severity),)


def _node_at(graph: Graph, frames: list[Frame], reads: Mapping[Any, list[str]]) -> Node | None:
    def at(frame: Frame, stack: Iterable[Frame]) -> bool:
        return any((each.file, each.line) == (frame.file, frame.line) for each in stack)

    calls = [node for node in graph.nodes if node.op.startswith("call_")]
    for frame in reversed(frames):
        # `if flag:` runs no op. It reads one that an earlier line made.
        for live, traces in reads.items():
            if any(at(frame, parse_frames(trace)) for trace in traces):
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
