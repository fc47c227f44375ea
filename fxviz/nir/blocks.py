"""What the inspector and the Summary tab say."""

from __future__ import annotations

import math
from collections.abc import Iterator

from ..model.parts import Block, Code, Histogram, Table
from ..model.privacy import public
from .arrays import Summary
from .fields import PRIMITIVES, TIME_CONSTANTS, Fields
from .shapes import Shapes, connections


def node_blocks(fields: Fields, shapes: Shapes, dt: float | None) -> Iterator[Block]:
    if fields.type in PRIMITIVES:
        yield public(Code("Equation", PRIMITIVES[fields.type].equation))
    takes, gives = ("unknown" if shape is None else str(list(shape)) for shape in shapes)
    yield public(Table("Shapes", (("input", takes), ("output", gives))))
    parameters = fields.parameters
    if parameters:
        rows = tuple((name, _values(p), _extent(name, p)) for name, p in parameters.items())
        yield public(Table("Parameters", rows))
    taus = [name for name in TIME_CONSTANTS if name in parameters]
    if dt is not None and taus:
        rows = tuple(row for name in taus for row in _decays(name, parameters[name], dt))
        yield public(Table("Decay per step", rows))
    for name, summary in parameters.items():
        if summary.counts:
            yield Histogram(name, summary.low, summary.high, summary.counts)
    if fields.metadata:
        yield Table("Metadata", fields.metadata)


def range_text(low: float, high: float) -> str:
    if low == high:
        return f"{low:.6g}"
    digits = next(n for n in range(4, 18) if f"{low:.{n}g}" != f"{high:.{n}g}")
    return f"{low:.{digits}g} to {high:.{digits}g}"


def _values(summary: Summary) -> str:
    parts = [range_text(summary.low, summary.high)] if summary.low <= summary.high else []
    odd = ((summary.nans, "NaN"), (summary.infinities, "infinite"))
    return ", ".join(parts + [f"{count:,} {word}" for count, word in odd if count]) or "empty"


def _extent(name: str, summary: Summary) -> str:
    shape = str(list(summary.shape))
    if name != "weight" or not summary.size:
        return shape
    share = summary.zeros / summary.size
    if 0 < share < 0.001 or 0.999 < share < 1:
        return f"{shape}, {summary.zeros:,} of {summary.size:,} zeros"
    return f"{shape}, {100 * share:.3g}% zeros"


def _decays(name: str, tau: Summary, dt: float) -> Iterator[tuple[str, str, str]]:
    """Forward Euler's factor, which snnTorch and Norse start from, and the exact one of Sinabs."""
    euler = exact = "undefined"
    if not (tau.nans or tau.infinities) and 0 < tau.low <= tau.high:
        # Rounding drops what float32 adds to a decay of zero.
        low, high = (round(1 - dt / each, 7) + 0.0 for each in (tau.low, tau.high))
        euler = range_text(low, high) + (f", as dt is longer than {name}" if low < 0 else "")
        exact = range_text(math.exp(-dt / tau.low), math.exp(-dt / tau.high))
    yield name, euler, f"1 − dt/{name}, dt = {dt:g} s"
    yield "if exact", exact, f"exp(−dt/{name})"


def network_table(fields: dict[str, Fields], shapes: dict[str, Shapes]) -> Table:
    """A synapse is a connection, so a convolution's weight counts wherever it is used."""
    neurons, unsized, synapses, nonzero, unplaced, parameters = 0, 0, 0, 0, 0, 0
    for id, own in fields.items():
        known, shape = PRIMITIVES.get(own.type), shapes[id][1]
        # A Threshold has no state: it is the firing half of the integrator before it.
        if known and known.family == "neuron" and own.type != "Threshold":
            neurons += math.prod(shape) if shape else 0
            unsized += not shape
        if known and "weight" in own.parameters:
            counted = connections(own, shapes[id])
            weight = own.parameters["weight"]
            every, used = counted or (weight.size, weight.size - weight.zeros)
            synapses, nonzero, unplaced = synapses + every, nonzero + used, unplaced + (not counted)
        parameters += sum(summary.size for summary in own.parameters.values())
    rows = (
        ("Neurons", f"at least {neurons:,}" if unsized else f"{neurons:,}"),
        ("Synapses", f"{'at least ' * bool(unplaced)}{synapses:,}"),
        ("Non-zero synapses", f"{'at least ' * bool(unplaced)}{nonzero:,}"),
        ("Parameters", f"{parameters:,}"),
    )
    return public(Table("Network", rows))
