"""Saving, opening, and the errors of bad input."""

import io
import os
import random
import re
import runpy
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
from fxviz.cli import main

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


def test_format_2_opens_with_its_findings():
    doc = fxviz.load(SAMPLES / "format-2.fxviz")
    assert [graph.name for graph in doc.graphs] == ["original", "sigmoid"]
    assert doc.changes[0].counts()["modified"] == 1
    found = doc.findings[0]
    assert (found.kind, found.severity, found.source.code) == ("numbers", "error", "y = x.relu()")
    assert [node.target for node in found.nodes] == ["aten.sigmoid.default"]


def test_a_new_file_has_the_version_that_the_viewer_reads_up_to(doc, tmp_path):
    doc.save(tmp_path / "a.fxviz")
    version = re.search(rb'"format":(\d+)', (tmp_path / "a.fxviz").read_bytes())[1].decode()
    assert (SAMPLES / f"format-{version}.fxviz").exists()
    assert f"FORMAT = {version};" in (SAMPLES.parents[1] / "js/schema/archive.ts").read_text()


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


def small_graph():
    return fxviz.load(torch.nn.Sequential(torch.nn.Linear(2, 2)), (torch.ones(2),), capture="run")


@pytest.mark.parametrize("spelling", ["a.fxviz", "sub/../a.fxviz", "soft.html", "hard.svg"])
def test_no_spelling_of_an_input_is_replaced(tmp_path, monkeypatch, spelling):
    monkeypatch.chdir(tmp_path)
    Path("sub").mkdir()
    Path("a.fxviz").write_bytes(old := (SAMPLES / "format-1.fxviz").read_bytes())
    os.symlink("a.fxviz", "soft.html")
    os.link("a.fxviz", "hard.svg")
    read = fxviz.load("a.fxviz")
    monkeypatch.chdir("sub")
    for save in (
        fxviz.compare(read, SAMPLES / "format-1.fxviz").save,
        fxviz.load(read[0]).save,
        lambda path: read.save(path, source=False),
    ):
        with pytest.raises(FxvizError, match="is an input"):
            save(f"../{spelling}")
    for command in (["show"], ["diff", str(SAMPLES / "format-1.fxviz")]):
        monkeypatch.setattr(sys, "argv", ["fxviz", *command, "../a.fxviz", "-o", f"../{spelling}"])
        with pytest.raises(SystemExit, match="is an input"):
            main()
    assert (tmp_path / spelling).read_bytes() == old


def test_a_document_is_saved_back_to_its_file_when_that_loses_nothing(tmp_path):
    (path := tmp_path / "a.fxviz").write_bytes((SAMPLES / "format-1.fxviz").read_bytes())
    read = fxviz.load(path)
    read.add_overlay("heat", {"linear": 3}, graph=0)
    read.save(path)
    assert contents(fxviz.load(path)) == contents(read)


def test_a_page_may_stay_in_an_input_folder_whose_files_are_kept(tmp_path):
    text = fx.symbolic_trace(lambda x: x.relu()).print_readable(print_output=False)
    (printed := tmp_path / "fx_graph_readable.py").write_text(text)
    for _ in range(2):
        (read := fxviz.load(tmp_path)).save(tmp_path / "page.html")
    (tmp_path / "link.html").symlink_to(printed)
    with pytest.raises(FxvizError, match="is an input"):
        read.save(tmp_path / "link.html")
    assert printed.read_text() == text


def test_a_pipe_is_not_replaced_by_a_file(tmp_path):
    os.mkfifo(pipe := tmp_path / "a.html")
    with pytest.raises(FxvizError, match="a pipe"):
        small_graph().save(pipe)
    assert pipe.is_fifo()


def test_extract_replaces_only_the_values_that_it_wrote(tmp_path):
    graph, script, values = small_graph()[0], tmp_path / "net.py", tmp_path / "net.pt"
    for fill in (1.0, 2.0):
        graph.extract("linear", script, inputs=(torch.full((2,), fill),))
        assert [fill, fill] in [each.tolist() for each in torch.load(values).values()]
    torch.save({"trained": torch.ones(1)}, values)
    with pytest.raises(FxvizError, match=r"net\.pt exists"):
        graph.extract("linear", script, inputs=(torch.ones(2),))
    assert list(torch.load(values)) == ["trained"]


def test_a_script_that_cannot_be_written_leaves_its_old_values_too(tmp_path, monkeypatch):
    graph, room = small_graph()[0], [None]
    graph.extract("linear", tmp_path / "a.py", inputs=(torch.ones(2),))
    old = {path: path.read_bytes() for path in tmp_path.iterdir()}

    def has_room_for_one(_):
        if not room:
            raise OSError(28, "No space left on device")
        room.pop()

    monkeypatch.setattr(os, "fsync", has_room_for_one)
    with pytest.raises(FxvizError, match="No space left"):
        graph.extract("linear", tmp_path / "a.py", inputs=(torch.zeros(2),))
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == old


def test_extract_keeps_the_models_own_source_file(tmp_path):
    (path := tmp_path / "net.py").write_text(text := "def net(x):\n    return x.relu()\n")
    graph = fxviz.load(runpy.run_path(str(path))["net"], (torch.ones(2),))[0]
    with pytest.raises(FxvizError, match="is an input"):
        graph.extract("relu", path)
    assert path.read_text() == text


@pytest.mark.parametrize("encoding", ["cp1252", "ascii"])
def test_reports_print_to_a_pipe_that_lacks_their_letters(tmp_path, monkeypatch, encoding):
    stages = {"前": fx.symbolic_trace(lambda x: x + x), "后": fx.symbolic_trace(lambda x: x * 2)}
    pair = fxviz.compare(stages)
    pair.save(tmp_path / "a.fxviz")
    monkeypatch.setattr(sys, "stdout", pipe := io.TextIOWrapper(io.BytesIO(), encoding))
    for report in (pair, pair[0], pair.changes[0], pair.run(torch.ones(2))):
        print(report)
    monkeypatch.setattr(sys, "argv", ["fxviz", "summary", str(tmp_path / "a.fxviz")])
    with pytest.raises(SystemExit) as ending:
        main()
    pipe.flush()
    assert not ending.value.code and rb"\u524d -> \u540e" in pipe.buffer.getvalue()
    pair.save(tmp_path / "a.dot")
    assert "\\u" not in (tmp_path / "a.dot").read_text(encoding="utf-8")
