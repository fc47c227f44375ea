"""Ranks a quantised stage's layers by the noise that a run found in each."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from statistics import median_high
from typing import NamedTuple

from ..model.contents import Contents
from ..model.errors import FxvizError
from ..model.finding import RUN, Finding, Severity, ranked, user_frame
from ..model.graph import Graph, Node
from ..model.privacy import joined, public
from ..report import Cell, Quantity, Report, Reported, Rows, counted

_MOST_LINES = 12
# A layer magnifies noise if its total SQNR is this many decibels below its inputs' and its own.
_MAGNIFIED = 15
# In decibels. A well calibrated layer has over 30 with 8 bits, and about 20 with 4-bit weights.
_CALIBRATED, _GOOD, _POOR, _RUINED, _STANDS_OUT = 30, 25, 20, 10, 12
# Shares of a layer's values. A histogram observer clips a few on purpose.
_FEW_CLIPPED, _MANY_CLIPPED = 0.01, 0.03
# The width of a layer's values, as a share of its quantised range.
_TOO_WIDE, _FITS, _TOO_NARROW = 0.25, 1.1, 1.5
_HEADER = ("node", "module", "own SQNR", "total SQNR", "clipped")


class Layer(NamedTuple):
    """One quantised layer, as `Document.quantization` lists it.

    Attributes:
        node: The op that makes its output.
        module: That op's module.
        local_sqnr_db: Its signal to noise in decibels, when it is given the reference's inputs.
        total_sqnr_db: The same with its real inputs, and so with the noise of earlier layers.
        clipped: The share, from 0 to 1, of its output values outside their quantised range.
        scale: Its output's scale, or the largest if each channel has one. It is None where the
            output is not quantised.
        zero_point: Its output's zero point, or None likewise.
        range_used: The width of the float range, as a share of the quantised one. Over 1, values
            are clipped.
    """

    node: Node
    module: str
    local_sqnr_db: float
    total_sqnr_db: float
    clipped: float
    scale: float | None
    zero_point: int | None
    range_used: float | None


class Layers(Reported, list[Layer]):
    """The quantised layers, worst first. It prints as a table."""

    def report(self) -> Report:
        rows: list[list[Cell]] = []
        for layer in self[:_MOST_LINES]:
            own, total = Quantity(layer.local_sqnr_db, "dB"), Quantity(layer.total_sqnr_db, "dB")
            rows.append([layer.node.id, layer.module, own, total, Quantity(layer.clipped, "share")])
        more = [f"and {counted(len(self) - len(rows), 'more layer')}"] * (len(self) > len(rows))
        return Report("", [Rows(rows, _HEADER), *more, *_magnified(self)])


def _magnified(layers: Layers) -> list[str]:
    return [_growth(*pair) for pair in _magnifier(layers)]


def _growth(source: Layer, layer: Layer) -> str:
    return (
        f"The noise of {source.node.id} grows from {source.total_sqnr_db:.1f} dB to "
        f"{layer.total_sqnr_db:.1f} dB at {layer.node.id}. Its large values may hide the "
        "noise in its small ones."
    )


def _magnifier(layers: Layers) -> list[tuple[Layer, Layer]]:
    """Find the layer whose small noise grows most, and where. The ranking cannot show that.

    One huge channel gives its layer a good SQNR, while it ruins the channels that matter later.
    """
    by_id = {layer.node.id: layer for layer in layers}
    # For each node, the noisiest of the nearest layers before it.
    nearest: dict[str, Layer] = {}
    most, found = float(_MAGNIFIED), []
    for node in layers[0].node.graph.walk() if layers else ():
        earlier = (nearest[id] for id in node.inputs if id in nearest)
        source = min(earlier, key=lambda layer: layer.total_sqnr_db, default=None)
        layer = by_id.get(node.id)
        if own := layer or source:
            nearest[node.id] = own
        if layer and source:
            fall = min(source.total_sqnr_db, layer.local_sqnr_db) - layer.total_sqnr_db
            if fall > most:
                most, found = fall, [(source, layer)]
    return found


def measured_layers(contents: Contents) -> Layers:
    """Rank the layers as `layers_of` does, or give none where no run has measured any."""
    needed = {"local_sqnr_db", "total_sqnr_db"}
    graphs = [g for g in contents.graphs if g.loaded and needed <= g.overlays.keys()]
    return layers_of(contents, max(graphs, key=_modules_ranked)) if graphs else Layers()


def quantization_findings(contents: Contents) -> list[Finding]:
    """Give a warning for each spoiled layer, or else name the noisiest layer as a fact."""
    layers = measured_layers(contents)
    found = ranked(spoiled(layers))
    kept = (f for graph in contents.graphs for f in graph.findings.get(RUN, ()))
    # Where a run found the result ruined, the worst layer is the cause, and comes before that.
    if found and (ruins := [f for f in kept if (f.kind, f.severity) == ("quantization", "error")]):
        found[0] = _as_cause(found[0], ruins)
    if layers and not found:
        worst = layers[0]
        title = f"The noisiest of {counted(len(layers), 'quantised layer')} is {_name(worst)}, "
        found.append(_finding(worst, "info", title + f"with {_figures(worst)}."))
    return found


def _as_cause(layer: Finding, ruins: list[Finding]) -> Finding:
    """Make a layer's finding an error, which takes the place of a run's error on the same node."""
    same = next((each for each in ruins if list(each.nodes) == list(layer.nodes)), None)
    detail = same.detail if same else ""
    if layer.detail not in detail:  # One that was read from a file has both already.
        detail = joined(" ", filter(None, [layer.detail, detail]))
    return replace(layer, severity="error", detail=detail, weight=1, replaces=same)


def quantization_headlines(contents: Contents) -> list[str]:
    layers = measured_layers(contents)
    last = max(layers, key=lambda each: each.node.graph.root.positions[each.node.id], default=None)
    if last is None:
        return []
    return [public(f"{Quantity(last.total_sqnr_db, 'dB')} SQNR at the last quantised layer")]


def spoiled(layers: Layers) -> Iterator[Finding]:
    """Find the layers that clip, that are far noisier than the rest, or whose noise grows."""
    usual = median_high(layer.local_sqnr_db for layer in layers) if layers else 0
    grown = {source.node: later for source, later in _magnifier(layers)}
    for layer in layers:
        own, used = layer.local_sqnr_db, layer.range_used
        title = f"Quantisation spoils {_name(layer)}, which has {_figures(layer)}"
        later = grown.get(layer.node)
        later = later if later and later.total_sqnr_db < _POOR else None
        # A sound layer clips too, once an earlier one has ruined its input.
        is_narrow = layer.clipped > 0 and (own < _GOOD or layer.total_sqnr_db >= _POOR)
        clips = is_narrow and layer.clipped >= (_FEW_CLIPPED if own < _GOOD else _MANY_CLIPPED)
        # Among few values, the extremes are a large share, and may lie just outside the range.
        clips &= not (own >= _CALIBRATED and used is not None and used <= _FITS)
        is_noisy = own < _RUINED or own < min(_POOR, usual - _STANDS_OUT)
        if not (clips or is_noisy or later):
            continue
        detail = "" if used is None else f"Its values span {used:.2g} times its quantised range."
        if clips or (is_narrow and is_noisy and used is not None and used > _TOO_NARROW):
            advice = "Calibrate with data that is like these inputs, or leave this layer in float."
        elif used is not None and used < _TOO_WIDE:
            advice = "Calibrate without outliers, or leave this layer in float."
        else:
            advice = "Give this layer more bits or a scale for each channel, or leave it in float."
        if later:
            title += f", and its noise grows to {later.total_sqnr_db:.1f} dB at {later.node.id!r}"
            detail += " Its large values may hide the noise in its small ones."
        # Where a few large values flatter the SQNR, the clipped share or the later noise is worse.
        worst = min(own, later.total_sqnr_db if later else own)
        worst = min(worst, -10 * math.log10(layer.clipped)) if clips else worst
        yield _finding(layer, "warning", f"{title}.", detail.strip(), advice, weight=-worst)


def _name(layer: Layer) -> str:
    node = layer.node
    return f"{node.id!r} in the module {layer.module!r}" if layer.module else repr(node.id)


def _figures(layer: Layer) -> str:
    sqnr, share = Quantity(layer.local_sqnr_db, "dB"), Quantity(layer.clipped or 0, "share")
    return f"an SQNR of {sqnr} and {share} of its values clipped"


def _finding(layer: Layer, severity: Severity, *texts: str, weight: float = 0) -> Finding:
    title, detail, advice = map(public, (*texts, "", "")[:3])
    graph, nodes, source = layer.node.graph.root, [layer.node], user_frame([layer.node])
    return Finding(
        "quantization", severity, title, detail, advice, graph, nodes, source, weight=weight
    )


def layers_of(contents: Contents, which: Graph | str | int | None) -> Layers:
    """Rank the layers of one stage, which by default is the one with the most measured modules."""
    graphs = contents.graphs if which is None else [contents.find_graph(which)]
    # The first is nearest to the user's own ops, unless it is only half converted.
    measured = (each for each in graphs if each.loaded and "local_sqnr_db" in each.overlays)
    graph = max(measured, key=_modules_ranked, default=None)
    if graph is None:
        raise FxvizError(_why_none(graphs))
    found = ((graph[id], graph[id].values) for id in graph.overlays["local_sqnr_db"].values)
    layers = (Layer(node, node.module, *map(v.get, Layer._fields[2:])) for node, v in found)  # type: ignore[arg-type]
    return Layers(sorted(layers, key=lambda layer: layer.local_sqnr_db))


def _modules_ranked(graph: Graph) -> int:
    return len({graph[id].module for id in graph.overlays["local_sqnr_db"].values})


def _why_none(graphs: list[Graph]) -> str:
    quantised = [graph for graph in graphs if graph.loaded and "quantization" in graph.overlays]
    advice = "doc = fxviz.compare(float_model, quantised_model), and then doc.run(x)."
    if not quantised:
        return f"Nothing here is quantised, so there are no layers to rank. Use {advice}"
    ruling = quantised[0].ruling
    if ruling is None:
        return "quantization() needs the values of a run. Call doc.run(x) first."
    if ruling.state in ("failed", "skipped"):
        return f"{quantised[0].name!r} has no values to rank, since its run failed. {ruling.text}"
    return f"The last run had no float stage before {quantised[0].name!r}. Use {advice}"
