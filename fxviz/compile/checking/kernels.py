"""Finds the kernel of Inductor's that gives a wrong value, and then the op in it.

The generated wrapper is Python, with a variable for each buffer. It is traced line by line as it
runs, which shows every buffer with no new compile. The post-grad graph then runs as eager ops on
those buffers, so each buffer is held against what its kernel should have made of its real inputs.

Values inside a kernel are never stored. So each op's lowering is run alone as eager ops, which is
quick. If none explains the buffer, the ops are compiled once more, each apart from the others, and
if all are right, each together with the ops that lead to it.
"""

from __future__ import annotations

import bisect
import contextlib
import linecache
import math
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch import fx

from ...model.parts import Block
from ...model.privacy import public
from ...verify.blame import evidence
from ...verify.distance import copied, tensors_in
from ...verify.forked import Crash, forked, note_place
from ..kernels.scheduling import GeneratedCode, Schedule
from . import compat
from .graphs import (
    ancestors,
    gap,
    interpret,
    is_op,
    largest_gap,
    made_by,
    side_by_side,
    snapshot,
)
from .loops import lowered_results

# A line of the wrapper that only makes room for a value.
_ALLOCATES = re.compile(r"empty_strided|# (reuse|alias)|^\s*(del |assert_)")
# How many of the earliest wrong buffers are tried as the cause, and how many of the worst.
_MOST_SUSPECTS = 4
# How many ops that lead to an op are compiled with it.
_MOST_FUSED = 16


class KernelFault(NamedTuple):
    # The place of its schedule among those that were searched, and the name of its node.
    schedule: int
    node: str
    text: str
    blocks: Sequence[Block] = ()


class _Reading:
    """One call of a wrapper, beside an eager run of its graph."""

    def __init__(self, schedule: Schedule, code: GeneratedCode, inputs: list[Any]) -> None:
        self.schedule, self.code, self.inputs = schedule, code, copied(inputs)
        self.random_state = torch.get_rng_state()
        # The values of the nodes as eager ops give them, and as the kernels did.
        self.eager: dict[fx.Node, Any] = {}
        self.real: dict[fx.Node, torch.Tensor] = {}
        self._gaps: dict[fx.Node, float] = {}
        self.results = self.run(self._keep)

    def run(self, override: Callable[[fx.Node, Callable[[], Any]], Any]) -> list[Any]:
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            torch.set_rng_state(self.random_state)
            return interpret(self.code.module, self.inputs, override)

    def _keep(self, node: fx.Node, compute: Callable[[], Any]) -> Any:
        self.eager[node] = snapshot(value := compute())
        return value

    def see(self, node: Any, value: Any, is_final: bool = False) -> None:
        """Keep the closest value, since a buffer may be filled in steps or be written to later."""
        expected, best = self.eager.get(node), math.inf if is_final else self._gaps.get(node)
        are_tensors = isinstance(value, torch.Tensor) and isinstance(expected, torch.Tensor)
        if best != 0 and are_tensors and node.op == "call_function":
            found = gap(value, expected)
            if best is None or found <= best:
                self.real[node], self._gaps[node] = snapshot(value), found

    def own_errors(self) -> dict[fx.Node, float]:
        """Compute each buffer from the real buffers before it, and measure those that differ."""
        errors = {}

        def draws(node: fx.Node) -> bool:
            return any(compat.is_random(each.target) for each in self.fused_into(node))

        def compare(node: fx.Node, compute: Callable[[], Any]) -> Any:
            value = self._keep(node, compute)
            if node in self.real and (error := gap(self.real[node], value)) and not draws(node):
                errors[node] = error
            is_alike = node in self.real and self.real[node].shape == value.shape
            return _in_place_of(value, self.real[node].to(value.dtype)) if is_alike else value

        self.run(compare)
        return errors

    def fused_into(self, buffer: fx.Node) -> list[fx.Node]:
        """List the nodes that make a buffer from the buffers before it."""
        return ancestors([buffer], lambda n: n.op == "call_function" and n not in self.real)

    def effect(self, node: fx.Node, wrong: Any) -> float:
        """Measure how far the graph's results move when one node gives a wrong value."""

        def replace(each: fx.Node, compute: Callable[[], Any]) -> Any:
            return _in_place_of(compute(), wrong) if each is node else compute()

        try:
            return largest_gap(self.run(replace), self.results)
        except Exception:  # An op after it refuses that value.
            return math.inf

    def reproduces(self, buffer: fx.Node, op: fx.Node, wrong: torch.Tensor) -> bool:
        """Tell whether one op's wrong value, among eager ops, makes a buffer what it really was."""
        made = []

        def replace(node: fx.Node, compute: Callable[[], Any]) -> Any:
            value = _in_place_of(compute(), wrong) if node is op else compute()
            if node is buffer:
                made.append(snapshot(value))
            return _in_place_of(value, self.real[node]) if node in self.real else value

        with contextlib.suppress(Exception):  # An op after it may refuse that value.
            self.run(replace)
        real = self.real[buffer]
        return bool(made) and gap(made[0], real) <= 0.1 * min(1, gap(self.eager[buffer], real))

    def kernel_of(self, node: fx.Node) -> str:
        op = made_by(node)
        # A library call also lists the ops that made its operands.
        own = (k for k in self.schedule.kernels if k.exact is None or made_by(k.exact) is op)
        return next((each.name for each in own if op in each.ops), "")


def _in_place_of(value: Any, other: Any) -> Any:
    """Give `other` the layout of `value`, on which a later view may depend."""
    if not isinstance(value, torch.Tensor):
        return other
    return torch.empty_like(value, dtype=other.dtype).copy_(other)


@contextlib.contextmanager
def _tracing(
    schedules: Sequence[Schedule], readings: dict[int, _Reading], stop: int | None
) -> Iterator[None]:
    """Read the buffers of each wrapper that this block calls, up to the one at `stop`."""
    places = {id(each.code.namespace): n for n, each in enumerate(schedules) if each.code}

    def on_call(frame: FrameType, event: str, _: Any) -> Any:
        if (place := places.get(id(frame.f_globals))) is None:
            return None
        schedule, is_outer = schedules[place], frame.f_code.co_name == "call"
        assert schedule.code
        if is_outer:
            readings[place] = _Reading(schedule, schedule.code, frame.f_locals["args"])
        if place == stop:
            raise _Stop
        reading, line = readings[place], ""

        def on_line(frame: FrameType, event: str, returned: Any) -> Any:
            nonlocal line
            variables = frame.f_locals
            for name in () if _ALLOCATES.search(line) else re.findall(r"\bbuf\d+", line):
                reading.see(reading.code.buffers.get(name), variables.get(name))
            if event == "return" and is_outer and returned:
                results = reading.code.module.graph.output_node().args[0]
                for node, value in zip(results, returned, strict=False):
                    reading.see(node, value, is_final=True)
            line = linecache.getline(frame.f_code.co_filename, frame.f_lineno)
            note_place((place, line))
            return on_line

        return on_line

    old = sys.gettrace()
    sys.settrace(on_call)
    try:
        with torch.autograd.set_multithreading_enabled(False):
            yield
    finally:
        sys.settrace(old)


def find_fault(
    call: Callable[[], object], schedules: Sequence[Schedule], options: dict[str, Any], least: float
) -> KernelFault | None:
    """Find the op whose kernel moves the results of `call` by at least the share `least`."""

    def read(stop: int | None = None) -> dict[int, _Reading]:
        readings: dict[int, _Reading] = {}
        with _tracing(schedules, readings, stop), contextlib.suppress(_Stop):
            call()
        return readings

    try:
        return forked(lambda: _wrong_value(read(), options, least))
    except Crash as crash:
        if crash.place is None:
            return None
        place, line = crash.place
        return forked(lambda: _crashing_op(place, read(place)[place], line, options))


class _Stop(BaseException):
    """Ends a call just before the wrapper that would crash."""


def _wrong_value(
    readings: dict[int, _Reading], options: dict[str, Any], least: float
) -> KernelFault | None:
    effects = {}
    for place, reading in readings.items():
        errors = reading.own_errors()
        worst = sorted(errors, key=errors.__getitem__)[-_MOST_SUSPECTS:]
        for number, node in enumerate(errors):
            if number < _MOST_SUSPECTS or node in worst:
                effects[place, node] = min(1.0, reading.effect(node, reading.real[node]))
    largest = max(effects.values(), default=0.0)
    if not largest or largest < least:
        return None
    place, buffer = next(key for key, effect in effects.items() if effect >= 0.1 * largest)
    reading = readings[place]
    fused = reading.fused_into(buffer)
    ops = [node for node in fused if is_op(node) and tensors_in(reading.eager[node])]
    values = reading.eager | {node: reading.real[node] for node in reading.real.keys() - {buffer}}
    kernel = reading.kernel_of(buffer)
    text = public(f"The kernel {kernel} is wrong" if kernel else "The generated code is wrong")
    blocks = evidence(reading.real[buffer], reading.eager[buffer])
    if len(ops) == 1:
        text += public(
            f" at its one op, {ops[0].target}. That value alone makes the results wrong."
        )
        return KernelFault(place, ops[0].name, text, blocks)
    alone = [[op] for op in ops]
    for op, wrong in _lowered_wrongly(reading, ops, values):
        if reading.reproduces(buffer, op, wrong):
            text += public(f" at {op.target}. Its lowering alone gives the same wrong values.")
            return KernelFault(place, op.name, text, evidence(wrong, reading.eager[op]))
    led_to = [ancestors([op], fused.__contains__)[-_MOST_FUSED:] for op in ops]
    for parts, how in ((alone, "alone"), (led_to, "with the ops that lead to it")):
        with contextlib.suppress(Crash):
            for number, wrong, right in forked(lambda: _probe(reading, parts, values, options)):  # noqa: B023
                op = ops[number]
                is_one = isinstance(reading.eager[op], torch.Tensor)
                if not is_one or reading.effect(op, wrong) >= 0.1 * effects[place, buffer]:
                    text += public(f" at {op.target}. Compiled again {how}, that op is wrong too.")
                    return KernelFault(place, op.name, text, evidence(wrong, right))
    op = made_by(buffer)
    text += public(f" by the time of {op.target}. Compiled again, none of its ops is wrong.")
    return KernelFault(place, op.name, text, blocks)


def _lowered_wrongly(
    reading: _Reading, ops: Sequence[fx.Node], values: dict[fx.Node, Any]
) -> list[tuple[fx.Node, torch.Tensor]]:
    """List the ops whose loops give a wrong value when they run as eager ops."""
    module, inputs, places = side_by_side(reading.code.module, [[op] for op in ops], values)
    try:
        results = lowered_results(module, inputs, reading.code.lowerings)
    except Exception:  # The real compiler is asked next.
        return []
    found = ((op, results[place.start]) for op, place in zip(ops, places, strict=True))
    single = ((op, x) for op, x in found if isinstance(reading.eager[op], torch.Tensor))
    return [(op, x) for op, x in single if x is not None and gap(x, reading.eager[op])]


def _probe(
    reading: _Reading,
    parts: Sequence[Sequence[fx.Node]],
    values: dict[fx.Node, Any],
    options: dict[str, Any],
) -> list[tuple[int, torch.Tensor, torch.Tensor]]:
    """Compile parts of a graph at once. List those that are wrong, each with both values."""
    module, inputs, places = side_by_side(reading.code.module, parts, values)
    with torch.no_grad(), compat.compiling_whole(False):
        expected = interpret(module, inputs, lambda _, compute: compute())
        actual = compat.compile_graph(module, inputs, options, reading.code.lowerings)(*inputs)
    return [
        (number, wrong, right)
        for number, place in enumerate(places)
        for wrong, right in zip(actual[place], expected[place], strict=True)
        if gap(wrong, right) or _has_other_zeros(wrong, right)
    ]


def _has_other_zeros(actual: torch.Tensor, expected: torch.Tensor) -> bool:
    """Tell whether a zero has the other sign, which a later division or `copysign` would show."""
    if not expected.is_floating_point():
        return False
    return bool(((expected == 0) & (actual.signbit() != expected.signbit())).any())


def _crashing_op(
    place: int, reading: _Reading, line: str, options: dict[str, Any]
) -> KernelFault | None:
    """Find the first op with which the kernel on this line of the wrapper crashes."""
    kernels = [each for each in reading.schedule.kernels if each.name and each.name in line]
    named = {reading.code.buffers.get(name) for name in re.findall(r"\bbuf\d+", line)}
    kernels.sort(key=lambda kernel: named.isdisjoint(kernel.ops))
    ops = sorted(filter(is_op, kernels[0].ops)) if kernels else []
    if not ops:
        return None

    def crashes(last: int) -> bool:
        try:
            forked(
                lambda: _probe(reading, [[op] for op in ops[: last + 1]], reading.eager, options)
            )
        except Crash:
            return True
        return False

    first = bisect.bisect_left(range(len(ops)), True, key=crashes) if ops[1:] else 0
    text = public(f"The kernel {kernels[0].name} crashes")
    if first == len(ops):
        text += public(", though none of its ops does so alone.")
        return KernelFault(place, ops[-1].name, text)
    return KernelFault(place, ops[first].name, text + public(f" at {ops[first].target}."))
