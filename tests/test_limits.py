"""Each kind of source opens at a limit, and past it says how to raise that limit."""

import gzip
import hashlib
import json
import sys
import tracemalloc
from pathlib import Path

import h5py
import nir
import numpy as np
import pytest
import torch
from lowering import lowered

import fxviz

SAMPLE = Path(__file__).parent / "samples" / "format-1.fxviz"


def printed(nodes):
    ops = [f"x{i + 1} = torch.ops.aten.sin.default(x{i})" for i in range(nodes - 2)]
    lines = "".join(f"        {line}\n" for line in [*ops, f"return (x{nodes - 2},)"])
    return f"class M(torch.nn.Module):\n    def forward(self, x0):\n{lines}"


def log(text):
    header = {"aot_inference_graph": {}, "has_payload": hashlib.md5(text.encode()).hexdigest()}
    lines = "".join(f"\t{line}\n" for line in text.split("\n"))
    return f"V1206 15:18:15.925000 15 torch/x.py:12] {json.dumps(header)}\n{lines}".encode()


def network(nodes):
    return nir.NIRGraph.from_list(*[nir.Scale(np.ones(2)) for _ in range(nodes - 2)])


def source(kind, nodes, folder):
    path = folder / "model"
    if kind == "live NIR":
        return network(nodes)
    if kind == "NIR file":
        nir.write(path, network(nodes))
    else:
        path.write_text(printed(nodes))
    return path


@pytest.mark.parametrize(("name", "low"), [("NODES", "3"), ("BYTES", "100"), ("NESTING", "0")])
def test_a_saved_document_is_refused(name, low, monkeypatch):
    monkeypatch.setenv(f"FXVIZ_MAX_{name}", low)
    with pytest.raises(fxviz.FxvizError, match=rf"format-1\.fxviz .*FXVIZ_MAX_{name}"):
        fxviz.load(SAMPLE)


@pytest.mark.parametrize("kind", ["live NIR", "NIR file", "printed"])
def test_nodes_are_counted(kind, tmp_path, monkeypatch):
    monkeypatch.setenv("FXVIZ_MAX_NODES", "10")
    assert len(fxviz.load(source(kind, 10, tmp_path)).graphs[0].nodes) == 10
    with pytest.raises(fxviz.FxvizError, match=r"more than 10 nodes\. Set FXVIZ_MAX_NODES"):
        fxviz.load(source(kind, 11, tmp_path))


def test_a_pte_of_too_many_nodes_is_not_called_damaged(lower, tmp_path, monkeypatch):
    (tmp_path / "a.pte").write_bytes(lowered("small").emitted.buffer)
    monkeypatch.setenv("FXVIZ_MAX_NODES", "1")
    with pytest.raises(fxviz.FxvizError, match=r"^\S+a\.pte has a method of more than 1 nodes"):
        fxviz.load(tmp_path / "a.pte")


def test_a_logged_graph_of_too_many_nodes_costs_no_other_graph(tmp_path, monkeypatch):
    (tmp_path / "log").write_bytes(log(printed(11)) + log(printed(10)))
    monkeypatch.setenv("FXVIZ_MAX_NODES", "10")
    large, small = fxviz.load(tmp_path / "log").graphs
    assert (len(large.nodes), len(small.nodes)) == (1, 10)
    assert "FXVIZ_MAX_NODES" in large.warnings[0]


@pytest.mark.parametrize(
    ("data", "part"),
    [
        (printed(4_000).encode(), "has"),
        (gzip.compress(log(printed(3)) + log(printed(4_000))), "a record of"),
        (gzip.compress(log(printed(3)) + b"x" * 2**20), "a line of"),
    ],
    ids=["text", "record", "line"],
)
def test_bytes_are_counted_once_decompressed(data, part, tmp_path, monkeypatch):
    (tmp_path / "big").write_bytes(data)
    assert fxviz.load(tmp_path / "big").graphs
    monkeypatch.setenv("FXVIZ_MAX_BYTES", "100000")
    with pytest.raises(fxviz.FxvizError, match=rf"big .*{part} more than 100,000 bytes"):
        fxviz.load(tmp_path / "big")


def test_a_log_may_be_larger_than_the_limit_on_bytes(tmp_path, monkeypatch):
    (tmp_path / "log").write_bytes(log(printed(200)) * 100)
    monkeypatch.setenv("FXVIZ_MAX_BYTES", "100000")
    assert len(fxviz.load(tmp_path / "log").graphs) == 100


def test_the_limit_on_nesting_can_be_raised_for_nir(tmp_path, monkeypatch):
    with h5py.File(tmp_path / "deep.nir", "w") as file:
        file.create_group("node" + "/nodes/g" * 80 + "/nodes")
    monkeypatch.setenv("FXVIZ_MAX_NESTING", "80")
    assert len(list(fxviz.load(tmp_path / "deep.nir").graphs[0].walk())) == 80


def test_a_graph_that_holds_itself_is_refused_under_any_limit(monkeypatch):
    graph = network(3)
    graph.nodes["again"] = graph
    monkeypatch.setenv("FXVIZ_MAX_NESTING", "100000")
    with pytest.raises(fxviz.FxvizError, match="holds itself"):
        fxviz.load(graph)


class Branch(torch.nn.Module):
    def forward(self, x):
        return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))


@pytest.mark.parametrize(("name", "most"), [("NESTING", 1), ("NODES", 14)])
def test_a_limit_inside_a_subgraph_refuses_a_program_and_its_pt2(name, most, tmp_path, monkeypatch):
    program = torch.export.export(Branch(), (torch.ones(2),))
    torch.export.save(program, tmp_path / "a.pt2")
    for each in (program, tmp_path / "a.pt2"):
        monkeypatch.setenv(f"FXVIZ_MAX_{name}", str(most))
        assert len(list(fxviz.load(each).graphs[0].walk())) == 14
        monkeypatch.setenv(f"FXVIZ_MAX_{name}", str(most - 1))
        with pytest.raises(fxviz.FxvizError, match=f"FXVIZ_MAX_{name}"):
            fxviz.load(each)


def test_a_limit_inside_a_blob_refuses_the_pte(lower, tmp_path, monkeypatch):
    (tmp_path / "a.pte").write_bytes(lowered("small").emitted.buffer)
    monkeypatch.setenv("FXVIZ_MAX_NESTING", "0")
    with pytest.raises(fxviz.FxvizError, match="FXVIZ_MAX_NESTING"):
        fxviz.load(tmp_path / "a.pte")


class Rows(torch.nn.Module):
    def forward(self, x):
        return torch.stack(x.unbind())


def work(source):
    """The lines of fxviz that a load runs, and the bytes that they allocate, even briefly."""
    lines = allocated = held = 0
    package = str(Path(fxviz.__file__).parent)

    def count(frame, event, _):
        nonlocal lines, allocated, held
        now, peak = tracemalloc.get_traced_memory()
        lines, allocated, held = lines + 1, allocated + max(peak - held - 256, 0), now
        tracemalloc.reset_peak()
        return count if frame.f_code.co_filename.startswith(package) else None

    fxviz.load(source)  # Imports are not counted.
    before = sys.gettrace()
    tracemalloc.start()
    sys.settrace(count)
    try:
        fxviz.load(source)
    finally:
        sys.settrace(before)
        tracemalloc.stop()
    return np.array([lines, allocated])


@pytest.mark.parametrize("kind", ["live", "pt2", "printed", "pte"])
@pytest.mark.slow
def test_work_grows_in_step_with_the_outputs_of_one_op(kind, request, tmp_path):
    def saved(outputs):
        program, path = torch.export.export(Rows(), (torch.ones(outputs, 1),)), tmp_path / "a.pt2"
        if kind == "pt2":
            torch.export.save(program, path)
        elif kind == "printed":
            path.write_text(str(program))
        elif kind == "pte":
            request.getfixturevalue("lower")
            from executorch.exir import to_edge

            split = type("Split", (Rows,), {"forward": lambda _, x: torch.cat(x.split(1))})
            program = torch.export.export(split(), (torch.ones(outputs, 1),))
            path.write_bytes(to_edge(program).to_executorch().buffer)
        return program if kind == "live" else path

    few = 25 if kind == "pte" else 100
    assert max(work(saved(4 * few)) / work(saved(few))) < 5
