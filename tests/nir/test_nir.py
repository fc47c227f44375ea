"""NIR graphs and files, checked against `nir`, h5py and numpy."""

import dataclasses
import inspect
import json
import math
import subprocess
import sys
import zlib

import h5py
import nir
import numpy as np
import oracle
import pytest
from networks import (
    SPIKES,
    block,
    gridded,
    lif,
    marks,
    nested,
    network,
    ramp,
    recording,
    recurrent,
    saved,
)

import fxviz
from fxviz.model.parts import Ref


def read(source, **options):
    return fxviz.load(source, **options).graphs[0]


def assert_same_everywhere(tmp_path, graph):
    live = fxviz.load(graph, dt=1e-3)
    live.save(tmp_path / "model.fxviz")
    for other in fxviz.load(saved(tmp_path, graph), dt=1e-3), fxviz.load(tmp_path / "model.fxviz"):
        assert oracle.contents(other) == oracle.contents(live)
        assert other.graphs[0].summary == live.graphs[0].summary


def test_the_corpus_has_its_known_nodes_and_edges():
    def check(graph, expected, warnings):
        assert {node.name: node.target for node in graph} == expected["nodes"]
        whole = [edge for edge in expected["edges"] if set(edge) <= set(expected["nodes"])]
        edges = [[graph[ref.node].name, node.name] for node in graph for _, ref in node.refs]
        assert sorted(edges) == sorted(whole)
        for missing in {end for edge in expected["edges"] for end in edge} - set(expected["nodes"]):
            assert any(f"{missing!r}, which does not exist" in warning for warning in warnings)
        assert {node.name for node in graph if node.subgraphs} == set(expected["subgraphs"])
        for name, inner in expected["subgraphs"].items():
            check(graph[name].subgraphs[0], inner, warnings)

    known = json.loads((oracle.corpus() / "expected-nir.json").read_text())
    assert set(known) == {path.name for path in (oracle.corpus() / "nir").iterdir()}
    for name, expected in known.items():
        doc = fxviz.load(oracle.corpus() / "nir" / name)
        check(doc.graphs[0], expected, doc.warnings)


@pytest.mark.parametrize("name", ["cnn_sinabs.nir", "braille_noDelay_bias_zero.nir"])
def test_an_old_file_equals_what_nir_reads_from_it(name):
    path = oracle.corpus() / "nir" / name
    doc, live = fxviz.load(path), nir.read(path)
    assert doc.warnings == []
    assert oracle.contents(doc) == oracle.contents(fxviz.load(live))
    for node in doc.graphs[0]:
        assert node.outputs[0].shape == tuple(live.nodes[node.name].output_type["output"])


PRIMITIVES = {
    name: kind
    for name, kind in inspect.getmembers(nir.ir, inspect.isclass)
    if issubclass(kind, nir.NIRNode) and kind is not nir.NIRNode
}
PAIR = np.array([2, 2])
EXAMPLES = {
    "Input": nir.Input(np.array([3])),
    "Output": nir.Output(np.array([3])),
    "NIRGraph": recurrent(),
    "Affine": nir.Affine(ramp(2, 3), ramp(2)),
    "Linear": nir.Linear(ramp(2, 3)),
    "Conv1d": nir.Conv1d(9, ramp(4, 2, 3), 2, 1, 1, 1, ramp(4)),
    "Conv2d": nir.Conv2d((9, 8), ramp(4, 2, 3, 3), 1, "same", 2, 1, ramp(4)),
    "Flatten": nir.Flatten(np.array([2, 3, 4]), 1),
    "SumPool2d": nir.SumPool2d(PAIR, PAIR, PAIR * 0),
    "AvgPool2d": nir.AvgPool2d(PAIR, PAIR, PAIR * 0),
}


@pytest.mark.parametrize("name", PRIMITIVES)
def test_each_primitive_is_described_as_nir_has_it(tmp_path, name):
    fields = [field.name for field in dataclasses.fields(PRIMITIVES[name]) if not field.kw_only]
    live = EXAMPLES.get(name) or PRIMITIVES[name](*(ramp(2, 3) for _ in fields))
    source = network("input>cell cell>output", cell=live) if name == "NIRGraph" else live
    doc = fxviz.load(source)
    node = doc.graphs[0].nodes[0]
    assert (node.op, node.target, node.live, doc.warnings) == ("nir", name, live, [])
    assert "=" in block(node, "Equation").text
    assert bool(node.look.family) == (name not in ("Input", "Output", "NIRGraph"))
    assert set(fields) - {"input_type", "output_type", "nodes", "edges"} <= {*node.meta, *node.args}
    shape = live.output_type["output"]
    assert node.outputs[0].shape == (None if shape is None else tuple(shape))
    for parameter in node.meta:
        assert sum(block(node, parameter).counts) == getattr(live, parameter).size
    assert_same_everywhere(tmp_path, source)


def test_fields_that_older_files_lack_are_filled_in_as_nir_does(tmp_path):
    graph = network("input>n n>output", n=nir.CubaLIF(*[ramp(3)] * 5))
    with h5py.File(path := saved(tmp_path, graph), "a") as file:
        del file["node/nodes/n/v_reset"], file["node/nodes/n/w_in"]
    assert oracle.contents(fxviz.load(path)) == oracle.contents(fxviz.load(graph))


def test_feedback_duplicates_and_self_loops_are_kept(tmp_path):
    live = network("input>n input>n n>n n>output", n=lif())
    graph = read(live)
    assert graph["n"].args == {"input": [Ref("input"), Ref("input"), Ref("n")]}
    assert [node.id for node in graph if node.look.sums] == ["n"]
    assert graph["n"].users == ["n", "output"]
    assert_same_everywhere(tmp_path, live)


def test_a_nested_graph_says_what_its_ports_stand_for(tmp_path):
    graph = read(nested())
    assert graph["cell/cell/input"].outer == Ref("fc")
    assert graph["cell"].subgraphs[0].results == [Ref("cell/cell/output")]
    assert graph["cell/cell/lif"].inputs == ["cell/cell/input", "cell/cell/back"]
    counts = {"Neurons": "3", "Synapses": "18", "Non-zero synapses": "12", "Parameters": "33"}
    assert dict(graph.summary["Network"].rows) == counts
    assert_same_everywhere(tmp_path, nested())


def test_a_dotted_name_is_literal_first_and_then_a_path(tmp_path):
    edges = "input>cell.input cell.output>cell.lif cell.lif>a/b a/b>output"
    live = network(edges, cell=recurrent(), **{"cell.lif": lif(), "a/b": lif()})
    graph = read(live)
    assert graph["cell/cell/input"].inputs == ["input"]
    assert graph["cell.lif"].inputs == ["cell/cell/output"]
    assert marks(graph) == {}
    assert_same_everywhere(tmp_path, live)


def test_shapes_are_inferred_as_torch_computes_them():
    import torch

    conv = nir.Conv2d(None, ramp(6, 2, 3, 5), (2, 1), 1, 1, 2, ramp(6))
    nodes = {"z": conv, "y": EXAMPLES["AvgPool2d"], "x": nir.Flatten(None, 0)}
    graph = read(network("input>z z>y y>x", input=nir.Input(np.array([4, 13, 17])), **nodes))
    value = torch.nn.Conv2d(4, 6, (3, 5), (2, 1), 1, groups=2)(torch.zeros(4, 13, 17))
    pooled = torch.nn.AvgPool2d(2)(value)
    shapes = [graph[id].outputs[0].shape for id in "zyx"]
    assert shapes == [value.shape, pooled.shape, (pooled.numel(),)]


def test_parameters_are_one_value_or_a_range_and_decay_needs_a_step():
    node = read(lif(), dt=1e-3)["lif"]
    rows = {row[0]: row[1] for row in block(node, "Parameters").rows}
    assert (rows["tau"], rows["v_threshold"]) == ("0.01", "0.1 to 0.9")
    decays = [float(row[1]) for row in block(node, "Decay per step").rows]
    assert decays == pytest.approx([1 - 0.1, math.exp(-0.1)])
    titles = [each.title for each in read(lif())["lif"].blocks]
    assert titles == ["Equation", "Shapes", "Parameters", "v_threshold"]
    with pytest.raises(fxviz.FxvizError, match="dt is 0"):
        fxviz.load(lif(), dt=0)


def test_a_large_weight_is_summarised_exactly_and_not_embedded(tmp_path):
    weight = np.random.default_rng(0).integers(0, 33, (2, 1_200_000)).astype(np.float32)
    weight[0] = 0
    nir.write(tmp_path / "large.nir", nir.Linear(weight), compression=None)
    doc = fxviz.load(tmp_path / "large.nir")
    node = doc.graphs[0]["linear"]
    assert node.meta == {"weight": f"[2, 1200000] crc {zlib.crc32(weight.tobytes()):08x}"}
    assert block(node, "weight").counts == tuple(np.histogram(weight, 32)[0])
    assert f"{np.mean(weight == 0):.1%} zeros" in block(node, "Parameters").rows[0][2]
    doc.save(tmp_path / "large.fxviz")
    assert (tmp_path / "large.fxviz").stat().st_size < 10_000


@dataclasses.dataclass(eq=False)
class Izhikevich(nir.NIRNode):
    a: np.ndarray
    mode: str = "fast"

    def __post_init__(self):
        self.input_type = self.output_type = {}


THROUGH = "input>n n>output"
BROKEN = {
    "Missing node": (network(f"{THROUGH} ghost>n", n=lif()), "'ghost'"),
    "Shape mismatch": (network(THROUGH, n=nir.Linear(ramp(3, 5))), "takes [5]"),
    "Unreachable": (network("input>output n>output", n=lif()), "No path"),
    "NaN parameter": (network(THROUGH, n=nir.Scale(np.array([1, np.nan, np.inf]))), "1 of 3"),
    "Unknown type": (network(THROUGH, n=Izhikevich(ramp(3))), "Izhikevich"),
}


@pytest.mark.parametrize("title", BROKEN)
def test_a_problem_is_marked_where_it_is_and_named(tmp_path, title):
    live, words = BROKEN[title]
    doc = fxviz.load(live)
    assert marks(doc.graphs[0]) == {"n": [title]}
    assert [node.id for node in doc.graphs[0]] == sorted(live.nodes)
    (warning,) = doc.warnings
    assert "'n'" in warning and words in warning
    assert_same_everywhere(tmp_path, live)


def test_an_unknown_type_shows_its_fields():
    node = read(Izhikevich(ramp(3), metadata={"by": "me"}))["izhikevich"]
    assert node.args == {"mode": "fast"}
    assert block(node, "Parameters").rows == (("a", "0.1 to 0.9", "[3]"),)
    assert block(node, "Metadata").rows == (("by", "me"),)


def test_odd_nodes_and_edges_do_not_cost_the_graph():
    live = network("input>a a>b b>output x>y", a=nir.Linear(ramp(3, 3)), b=lif())
    live.nodes["a"].weight, live.nodes["b"].tau = "gone", ramp(7)
    live.edges.append(("a",))
    doc = fxviz.load(live)
    assert marks(doc.graphs[0]) == {"a": ["Missing parameter"], "b": ["Shape mismatch"]}
    assert "neither node exists" in doc.warnings[0] and "not a pair" in doc.warnings[1]


def test_files_of_other_kinds_are_told_apart(tmp_path):
    (tmp_path / "text.nir").write_text("hello")
    with h5py.File(tmp_path / "other.h5", "w") as file:
        file["node"] = [1, 2]
    nir.write_data(tmp_path / "spikes.nir", recording(fc={"spikes": gridded(SPIKES)}))
    said = {"text.nir": "not an HDF5", "other.h5": "but not NIR", "spikes.nir": "a NIR recording"}
    for name, words in said.items():
        with pytest.raises(fxviz.FxvizError, match=f"{name} is .*{words}"):
            fxviz.load(tmp_path / name)
    with pytest.raises(fxviz.FxvizError, match="not a recording"):
        fxviz.load(nested()).add_recording(saved(tmp_path, nested()))


@pytest.mark.parametrize("recorded", [False, True])
@pytest.mark.parametrize(
    "way", ["external link", "soft link", "external storage", "virtual", "cycle", "many", "claims"]
)
def test_nothing_leads_out_of_a_file_or_round_in_it(tmp_path, way, recorded):
    other, raw, path = str(tmp_path / "other.h5"), tmp_path / "raw", saved(tmp_path, nested())
    with h5py.File(other, "w") as file:
        file["x"] = np.ones(3)
    raw.write_bytes(np.ones(3).tobytes())
    if recorded:
        nir.write_data(path, recording(fc={"spikes": gridded(SPIKES)}))
    with h5py.File(path, "a") as file:
        group = file["nodes/fc" if recorded else "node/nodes/fc"]
        if way == "external link":
            group["x"] = h5py.ExternalLink(other, "/x")
        elif way == "soft link":
            file["out"], group["x"] = h5py.ExternalLink(other, "/"), h5py.SoftLink("/out/x")
        elif way == "external storage":
            group.create_dataset("x", (3,), "f8", external=[(str(raw), 0, 24)])
        elif way == "virtual":
            layout = h5py.VirtualLayout((3,), "f8")
            layout[:] = h5py.VirtualSource(other, "x", (3,))
            group.create_virtual_dataset("x", layout)
        elif way == "cycle":
            group["x"] = group.parent
        elif way == "claims":
            group.create_dataset("x", (10**6, 10**6), "f4", chunks=(10, 10))
        else:
            for _ in range(40):
                group["b"] = group.create_group("a")
                group = group["a"]
    with pytest.raises(fxviz.FxvizError, match=rf"model\.nir .*{way}"):
        fxviz.load(nested()).add_recording(path) if recorded else fxviz.load(path)


def test_nesting_ends_at_64(tmp_path):
    def deep(levels):
        path = tmp_path / "deep.nir"
        with h5py.File(path, "w") as file:
            file.create_group("node" + "/nodes/g" * levels + "/nodes")
        return path

    assert len(list(read(deep(64)).walk())) == 64
    for levels in 65, 400:
        with pytest.raises(fxviz.FxvizError, match=r"deep\.nir .*more than 64"):
            fxviz.load(deep(levels))
    live = recurrent()
    live.nodes["again"] = live
    with pytest.raises(fxviz.FxvizError, match="holds itself"):
        fxviz.load(live)


def test_a_file_needs_h5py_but_neither_nir_nor_torch(tmp_path, monkeypatch):
    path = saved(tmp_path, nested())
    script = (
        "import sys, fxviz; fxviz.load(sys.argv[1]); assert not {'nir', 'torch'} & {*sys.modules}"
    )
    subprocess.run([sys.executable, "-c", script, path], check=True)
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(fxviz.FxvizError, match=r'pip install "fxviz\[nir\]"'):
        fxviz.load(path)


_OPEN_ALL = """
import pathlib, sys, fxviz
folder = pathlib.Path(sys.argv[1])
for path in sorted(folder.glob("damaged-*")):
    try:
        doc = fxviz.load(folder / "model.nir" if "recording" in path.name else path)
        if "recording" in path.name:
            doc.add_recording(path)
        doc.save(folder / "out.fxviz")
        print("opened")
    except fxviz.FxvizError as error:
        assert path.name in str(error), error
        print("refused")
"""


def test_damage_gives_a_document_or_an_error_that_names_the_file(tmp_path):
    both = {"spikes": gridded(SPIKES).to_event(400), "v": gridded(ramp(1, 50, 3))}
    nir.write_data(tmp_path / "recording", recording(fc=both))
    random = np.random.default_rng(0)
    for path in saved(tmp_path, nested()), tmp_path / "recording":
        for i in range(80):
            data = np.frombuffer(path.read_bytes(), np.uint8).copy()
            if i % 8:
                data[random.integers(0, len(data), 12)] = random.integers(0, 256, 12)
            end = len(data) if i % 8 else random.integers(1, len(data))
            (tmp_path / f"damaged-{path.stem}-{i}.nir").write_bytes(data[:end].tobytes())
    data = bytearray((tmp_path / "model.nir").read_bytes())
    # An object of no size in the heap of strings, on which HDF5 itself never returns.
    heap = data.index(b"GCOL")
    data[heap + 16 : heap + 32] = bytes(16)
    (tmp_path / "damaged-heap.nir").write_bytes(data)
    # In a process of its own, so that a crash or a hang in HDF5 fails only this test.
    command = [sys.executable, "-c", _OPEN_ALL, tmp_path]
    outcomes = subprocess.check_output(command, text=True, timeout=60).split()
    assert len(outcomes) == 161 and set(outcomes) == {"opened", "refused"}


@pytest.mark.parametrize(("shape", "is_batch"), [([1, 5], True), ([5, 1], False)])
def test_a_batch_dimension_left_in_the_input_is_named_as_the_cause(shape, is_batch):
    nodes = {"in": nir.Input(shape), "n": nir.Linear(ramp(3, 5)), "out": nir.Output([3])}
    graph = nir.NIRGraph(nodes, [("in", "n"), ("n", "out")], type_check=False)
    (warning,) = fxviz.load(graph).warnings
    assert ("no batch or time dimension" in warning) == is_batch


@pytest.mark.parametrize(
    "kind", ["I", "IF", "LI", "LIF", "CubaLI", "CubaLIF", "Threshold", "Delay", "Scale"]
)
def test_scalar_parameters_get_a_warning_just_where_nir_refuses_them(kind, tmp_path):
    fields = dataclasses.fields(getattr(nir, kind))
    names = [f.name for f in fields if f.name not in ("input_type", "output_type", "metadata")]
    for scalars in ([], names, *([name] for name in names)):
        cells = getattr(nir, kind)(**{name: np.ones(3) for name in names})
        vars(cells).update({name: np.array(1.0) for name in scalars})
        nodes = {"in": nir.Input(np.array([3])), "cells": cells, "out": nir.Output(np.array([3]))}
        graph = nir.NIRGraph(nodes, [("in", "cells"), ("cells", "out")], type_check=False)
        nir.write(path := tmp_path / "a.nir", graph, compression=None)
        try:
            is_refused = not nir.read(path)
        except (AssertionError, ValueError):
            is_refused = True
        for source in (path, graph):
            said = [text for text in fxviz.load(source).warnings if "nir.read" in text]
            assert ["'cells'" in text for text in said] == [True] * is_refused, scalars
