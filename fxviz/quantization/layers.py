"""Ranks a quantised stage's layers by the noise that a run found in each."""

from __future__ import annotations

from typing import NamedTuple

from ..model.contents import Contents
from ..model.errors import FxvizError
from ..model.graph import Graph, Node
from ..report import Cell, Quantity, Report, Rows, counted

_MOST_LINES = 12
# A layer magnifies noise if its total SQNR is this many decibels below its inputs' and its own.
_MAGNIFIED = 15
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


class Layers(list[Layer]):
    """The quantised layers, worst first. It prints as a table."""

    def _report(self) -> Report:
        rows: list[list[Cell]] = []
        for layer in self[:_MOST_LINES]:
            own, total = Quantity(layer.local_sqnr_db, "dB"), Quantity(layer.total_sqnr_db, "dB")
            rows.append([layer.node.id, layer.module, own, total, Quantity(layer.clipped, "share")])
        more = [f"and {counted(len(self) - len(rows), 'more layer')}"] * (len(self) > len(rows))
        return Report("", [Rows(rows, _HEADER), *more, *_magnified(self)])

    def __repr__(self) -> str:
        return self._report().text()

    def _repr_html_(self) -> str:
        return self._report().html()


def _magnified(layers: Layers) -> list[str]:
    """Name the layer where small noise grows most, which the ranking cannot show.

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
                most = fall
                found = [
                    f"The noise of {source.node.id} grows from {source.total_sqnr_db:.1f} dB to "
                    f"{layer.total_sqnr_db:.1f} dB at {node.id}. Its large values may hide the "
                    "noise in its small ones."
                ]
    return found


def layers_of(contents: Contents, which: Graph | str | int | None) -> Layers:
    """Rank the layers of one stage, which by default is the one with the most measured modules."""
    graphs = contents.graphs if which is None else [contents.find_graph(which)]
    # The first is nearest to the user's own ops, unless it is only half converted.
    ranked = (each for each in graphs if "local_sqnr_db" in each.overlays)
    graph = max(ranked, key=_modules_ranked, default=None)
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
