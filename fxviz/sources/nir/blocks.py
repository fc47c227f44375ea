"""What the inspector and the Summary tab say."""

from __future__ import annotations

import math
from collections.abc import Iterator

from ...schema.parts import Block, Code, Histogram, Table
from .arrays import Summary
from .fields import Fields
from .primitives import PRIMITIVES, TIME_CONSTANTS
from .shapes import Shapes


def node_blocks(fields: Fields, shapes: Shapes, dt: float | None) -> Iterator[Block]:
    if fields.type in PRIMITIVES:
        yield Code("Equation", PRIMITIVES[fields.type].equation)
    takes, gives = ("unknown" if shape is None else str(list(shape)) for shape in shapes)
    yield Table("Shapes", (("input", takes), ("output", gives)))
    parameters = fields.parameters
    if parameters:
        rows = tuple((name, _values(p), _extent(name, p)) for name, p in parameters.items())
        yield Table("Parameters", rows)
    taus = [name for name in TIME_CONSTANTS if name in parameters]
    if dt is not None and taus:
        rows = tuple((n, _decay(parameters[n], dt), f"exp(-dt/{n}), dt = {dt:g} s") for n in taus)
        yield Table("Decay per step", rows)
    for name, summary in parameters.items():
        if summary.counts:
            yield Histogram(name, summary.low, summary.high, summary.counts)
    if fields.metadata:
        yield Table("Metadata", fields.metadata)


def _range(low: float, high: float) -> str:
    if low == high:
        return f"{low:.6g}"
    digits = next(n for n in range(4, 18) if f"{low:.{n}g}" != f"{high:.{n}g}")
    return f"{low:.{digits}g} to {high:.{digits}g}"


def _values(summary: Summary) -> str:
    parts = [_range(summary.low, summary.high)] if summary.low <= summary.high else []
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


def _decay(tau: Summary, dt: float) -> str:
    if tau.nans or tau.infinities or not 0 <= tau.low <= tau.high:
        return "undefined"
    return _range(*(math.exp(-dt / t) if t else 0.0 for t in (tau.low, tau.high)))


def network_table(fields: dict[str, Fields], shapes: dict[str, Shapes]) -> Table:
    """A synapse is an entry of a weight, so a convolution's kernel is counted once."""
    neurons, unsized, synapses, zeros, parameters = 0, 0, 0, 0, 0
    for id, own in fields.items():
        known, shape = PRIMITIVES.get(own.type), shapes[id][1]
        # A Threshold has no state: it is the firing half of the integrator before it.
        if known and known.family == "neuron" and own.type != "Threshold":
            neurons += math.prod(shape) if shape else 0
            unsized += not shape
        if known and "weight" in own.parameters:
            synapses += own.parameters["weight"].size
            zeros += own.parameters["weight"].zeros
        parameters += sum(summary.size for summary in own.parameters.values())
    rows = (
        ("Neurons", f"at least {neurons:,}" if unsized else f"{neurons:,}"),
        ("Synapses", f"{synapses:,}"),
        ("Non-zero synapses", f"{synapses - zeros:,}"),
        ("Parameters", f"{parameters:,}"),
    )
    return Table("Network", rows)
