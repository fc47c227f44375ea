"""Saving, opening, and the errors of bad input."""

import os
import random
import subprocess
import sys
from pathlib import Path

import models
import pytest
import torch
from oracle import contents
from torch import fx

import fxviz
from fxviz import FxvizError

SAMPLES = Path(__file__).parent / "samples"


@pytest.fixture(scope="module")
def doc(lower):
    program = torch.export.export(*models.small())
    with fxviz.record(program) as rec:
        program.graph.find_nodes(op="call_function", target=torch.ops.aten.relu.default)[
            0
        ].target = torch.ops.aten.sigmoid.default
        rec.step("sigmoid")
        rec.step("lowered", lower(program))
    result = rec.document
    result.add_overlay("error", {"x": float("nan"), "linear": 2, "mul": -float("inf")}, graph=0)
    result.add_overlay("owner", {"x": "nan"}, graph=1)
    return result


@pytest.mark.parametrize("name", ["a.fxviz", "A.FXVIZ", "größe 1.fxviz"])
def test_a_document_round_trips(doc, tmp_path, name):
    doc.save(tmp_path / name)
    assert contents(fxviz.load(str(tmp_path / name))) == contents(doc)


def test_every_kind_of_argument_round_trips(tmp_path):
    graph = fx.Graph()
    x = graph.placeholder("x")
    odd = (1.0, -0.0, float("inf"), 2**63 - 1, "</script>", torch.int8, None, True, ..., 1j)
    nested = {"ref": [x, (x,)], "slice": slice(None, x, 2), "empty": ()}
    graph.output(graph.call_function(print, odd, {"nested": nested}))
    doc = fxviz.load(graph)
    doc.save(tmp_path / "a.fxviz")
    assert contents(fxviz.load(tmp_path / "a.fxviz")) == contents(doc)
    assert repr(list(doc.graphs[0].nodes[1].args.values())[:10]) == repr(list(odd))


def test_format_1_still_opens():
    doc = fxviz.load(SAMPLES / "format-1.fxviz")
    assert [graph.name for graph in doc.graphs] == ["original", "sigmoid", "lowered"]
    original, _, lowered = doc.graphs
    assert original["linear"].args["input"] == fxviz.Ref("x")
    assert original["linear"].outputs[0].shape == (3, 8)
    assert original["linear"].values["error"] == 2
    assert doc.changes[0].counts()["modified"] == 1
    assert lowered["aten_cumsum_default"].status == "fallback"
    assert any(node.backend == "XnnpackBackend" for node in lowered.walk())


def test_opening_a_file_does_not_import_torch():
    code = "import sys, fxviz; fxviz.load(sys.argv[1]); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code, SAMPLES / "format-1.fxviz"], check=True)


def test_a_newer_format_says_to_upgrade(tmp_path):
    data = (SAMPLES / "format-1.fxviz").read_bytes()
    (tmp_path / "new.fxviz").write_bytes(data.replace(b'"format":1', b'"format":9'))
    with pytest.raises(FxvizError, match=r"new\.fxviz has format version 9.*Upgrade"):
        fxviz.load(tmp_path / "new.fxviz")


def test_a_damaged_file_is_named(tmp_path):
    data, chance = (SAMPLES / "format-1.fxviz").read_bytes(), random.Random(0)
    for _ in range(60):
        (tmp_path / "cut.fxviz").write_bytes(data[: chance.randrange(len(data))])
        with pytest.raises(FxvizError, match=r"cut\.fxviz"):
            fxviz.load(tmp_path / "cut.fxviz")


def test_a_failed_save_leaves_the_old_file_whole(doc, tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    (tmp_path / "a.html").write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(FxvizError, match="No space left"):
        doc.save(tmp_path / "a.html")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a.html": "old"}


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda doc, folder: fxviz.load(42), r"type int\. Pass an ExportedProgram"),
        (lambda doc, folder: fxviz.load(torch.nn.ReLU()), "Pass example_inputs"),
        (lambda doc, folder: fxviz.load(folder / "no.fxviz"), r"no\.fxviz does not exist"),
        (lambda doc, folder: fxviz.load(fx.symbolic_trace(lambda a, b: a), (1,)), "takes 2 inputs"),
        (lambda doc, folder: doc.save(folder / "a.pdf"), r"Use \.html"),
        (lambda doc, folder: doc.save(folder / "no" / "a.html"), "does not exist"),
        (lambda doc, folder: doc.graphs[0]["liner"], "no node 'liner'. Did you mean 'linear'"),
        (lambda doc, folder: doc.add_overlay("t", {"x": 1}), "several graphs"),
        (lambda doc, folder: doc.add_overlay("t", {"y": 1}, graph=0), "no node 'y'"),
        (lambda doc, folder: doc.add_overlay("t", {"x": 1, "mul": "a"}, graph=0), "mixes"),
        (lambda doc, folder: fxviz.show(doc, colour="flops"), "Did you mean 'color'"),
        (lambda doc, folder: fxviz.show(doc, group="layer"), "`group` is 'module'"),
        (lambda doc, folder: fxviz.show(doc, stage="lowerd"), "Did you mean 'lowered'"),
        (lambda doc, folder: fxviz.show(doc, color="heat"), "no colouring 'heat'"),
        (lambda doc, folder: fxviz.compare(doc), "two or more"),
        (lambda doc, folder: fxviz.record().step("a"), "only inside"),
    ],
)
def test_bad_input_names_the_cause_and_the_way_out(doc, tmp_path, mistake, message):
    with pytest.raises(FxvizError, match=message):
        mistake(doc, tmp_path)
    assert list(tmp_path.iterdir()) == []
