"""Tells apart the exports of a log. They have no compile id, and no record opens one."""

from __future__ import annotations

from ....schema.parts import Frame
from .. import records
from ..compiles import Compile
from .stacks import entry_of

_FINDINGS = records.UNSOUND | records.PARTIAL | records.METRICS | {records.SPECIALISATION}
_OF_DRAFTS = records.UNSOUND | {"exported_program"}


def is_another_call(compile: Compile, kind: str, entry: list[Frame]) -> bool:
    """Whether a record is of a later call than `compile`. `entry` is where it was made from."""
    story = compile.story
    if not story.findings and kind not in _FINDINGS:
        return False
    if any(graph.kind == "exported_program" for graph in compile.graphs):
        return True
    if story.failed:
        # A tracer inside another logs its partial graph, and then the outer one does.
        return kind not in records.PARTIAL or entry != story.entry or not story.nested
    if entry and story.entry:
        return entry != story.entry
    # A draft's records have no whole stack.
    return kind in _OF_DRAFTS and bool(story.entry) and "draft" not in story.entry[-1].function


def is_a_trial(stack: list[Frame]) -> bool:
    """Whether a library ran an interpreter or a tracer, as passes do that go on from its error."""
    entry = [frame.file.replace("\\", "/") for frame in entry_of(stack)[-2:]]
    return len(entry) == 2 and "-packages/" in entry[0] and "torch/fx/" in entry[1]
