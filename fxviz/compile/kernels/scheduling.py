"""Records which ops Inductor's scheduler puts in each kernel, and why it leaves some apart.

This needs no setting of Inductor's, so it changes neither the generated code nor a cache's key, and
it also works for a backward graph that is lowered late.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ...recording import patched
from ...recording.listener import Listener
from ...recording.patching import after_call
from .. import compat


class Scheduled(NamedTuple):
    """One call of a kernel. Its ops are FX nodes."""

    name: str
    # Inductor's list. It may also hold ops whose results the kernel only reads.
    ops: list[Any]
    # For a library call: the variable that it fills, and the op whose very result that is.
    result: str = ""
    exact: Any = None


class FusionRefusal(NamedTuple):
    """Two loops that were not fused, though one reads what the other writes."""

    producer: list[Any]
    consumer: list[Any]
    reason: str


class GeneratedCode(NamedTuple):
    """What Inductor made of a post-grad graph."""

    module: Any
    # The globals of the Python wrapper that calls the kernels.
    namespace: dict[str, Any]
    # By the name of a variable of that wrapper: the FX node whose value it holds.
    buffers: dict[str, Any]
    lowerings: dict[Any, Any]


@dataclass
class Schedule:
    kernels: list[Scheduled] = field(default_factory=list)
    refusals: list[FusionRefusal] = field(default_factory=list)
    code: GeneratedCode | None = None


class SchedulerWatcher:
    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._schedule = Schedule()
        # By the names of two nodes of the scheduler that is at work: its latest reason.
        self._reasons: dict[tuple[str, str], tuple[str, tuple[Any, ...]]] = {}

    def begin(self) -> Schedule:
        """Start a new schedule, for the post-grad graph that was just logged."""
        self._schedule = Schedule()
        return self._schedule

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        with (
            after_call(patched.NOT_FUSED, self._listener, self._refused),
            after_call(patched.SCHEDULER, self._listener, self._fused),
            after_call(patched.GENERATED_CALL, self._listener, self._generated),
            after_call(patched.LIBRARY_CALL, self._listener, self._library),
            after_call(patched.GENERATE, self._listener, self._loaded),
        ):
            yield

    def _loaded(self, wrapper: Any, lowering: Any) -> None:
        buffers, table = compat.buffer_origins(lowering), dict(compat.lowerings())
        self._schedule.code = GeneratedCode(lowering.module, vars(wrapper), buffers, table)

    def _refused(self, _: None, why: Any, reason: str, *args: Any) -> None:
        self._reasons[compat.refused_pair(why)] = reason, args

    def _fused(self, _: None, scheduler: Any, /, *args: Any, **kwargs: Any) -> None:
        """Keep the reasons of the last round of fusing, which judged the final nodes."""
        reasons, self._reasons = self._reasons, {}
        for pair, producer, consumer in compat.edges_between_fusions(scheduler) if reasons else ():
            if found := reasons.get(pair) or reasons.get((pair[1], pair[0])):
                text = found[0] % found[1] if found[1] else found[0]
                self._schedule.refusals.append(FusionRefusal(producer, consumer, text))

    def _generated(
        self, _: Any, node_schedule: Any, kernel_name: str, is_extern: bool = False
    ) -> None:
        if ops := compat.generated_ops(node_schedule, is_extern):
            self._schedule.kernels.append(Scheduled(kernel_name, ops))

    def _library(self, _: None, scheduler: Any, scheduler_node: Any) -> None:
        self._schedule.kernels.append(Scheduled(*compat.library_call(scheduler_node)))
