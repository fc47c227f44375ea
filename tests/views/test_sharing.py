"""SVG, DOT, a cell's static output, and what an export leaves out."""

import base64
import re
import subprocess
import zlib
from pathlib import Path
from xml.etree import ElementTree

import models
import networkx
import pytest
import torch
from oracle import corpus
from torch import fx

import fxviz
from fxviz.format.archive import Archive

MARKUP = '</svg>"\\ <b>&amp;\x1b'


@pytest.fixture(scope="module")
def doc():
    return fxviz.load(*models.small())


def texts_of(svg):
    return [text.text for text in ElementTree.fromstring(svg).iterfind(".//{*}text")]


def test_an_svg_needs_no_browser_or_node(doc, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    doc.save(tmp_path / "a.svg")
    assert {"cumsum", "f32 3×8", "weight"} <= set(texts_of((tmp_path / "a.svg").read_text()))
    fxviz.show(doc, depth=0).save(tmp_path / "closed.svg")
    assert "relu" not in texts_of((tmp_path / "closed.svg").read_text())


def test_markup_stays_text_in_svg_and_dot(tmp_path):
    doc = fxviz.load(networkx.DiGraph([(MARKUP, "b"), ("b", "c")], name=MARKUP))
    doc.save(tmp_path / "a.svg")
    doc.save(tmp_path / "a.dot")
    render = """import { instance } from "@viz-js/viz"; import { readFileSync } from "node:fs";
    console.log((await instance()).renderString(readFileSync(0, "utf8"), { format: "svg" }));"""
    command = ["node", "--input-type=module", "--eval", render]
    with (tmp_path / "a.dot").open() as dot:
        drawn = subprocess.check_output(command, stdin=dot, cwd=Path(__file__).parents[2])
    for svg in ((tmp_path / "a.svg").read_text(), drawn):
        assert MARKUP.replace("\x1b", "\ufffd") in texts_of(svg)
    assert drawn.count(b'class="edge"') == 2


def test_a_cell_has_a_picture_and_words_for_hosts_that_run_nothing(doc):
    data, _ = doc._repr_mimebundle_()
    assert "cumsum" in texts_of(data["image/svg+xml"]) and "'forward'" in data["text/plain"]


def all_text(path):
    data = path.read_bytes()
    if path.suffix == ".html":
        chunks = map(base64.b64decode, re.findall(rb'id="chunk-\w+">([^<]*)', data))
        data = b" ".join(re.findall(rb'"application/json"[^>]*>([^<]*)', data))
    else:
        chunks = Archive.from_bytes(data, "").chunks.values()
    return b" ".join([data, *map(zlib.decompress, chunks)]).decode(errors="replace")


@pytest.mark.parametrize("suffix", [".html", ".fxviz"])
def test_source_can_be_left_out(suffix, tmp_path):
    program = torch.export.export(*models.small())
    node = program.graph.find_nodes(op="output")[0].args[0][0]
    node.meta["custom"] = {"from": node.meta["stack_trace"]}
    node.meta["output_stack_traces"] = [node.meta["stack_trace"]]
    trace = fxviz.load(corpus() / "traces" / "inductor_provenance_jit_log.txt")
    for doc in (fxviz.load(program), trace):
        frame = next(node for node in doc.graphs[0].nodes if node.source).source[-1]
        doc.save(full := tmp_path / f"full{suffix}")
        doc.save(bare := tmp_path / f"bare{suffix}", source=False)
        for secret in (Path(frame.file).name, frame.code):
            assert secret in all_text(full) and secret not in all_text(bare)
        assert any(node.source for node in doc.graphs[0].nodes)


def test_no_export_holds_the_home_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/ada")
    gm = fx.symbolic_trace(lambda x: x + 1)
    meta = {"stack_trace": 'File "/home/ada/m.py", line 1, in f', "other": "/data/home/ada/x"}
    list(gm.graph.nodes)[1].meta.update(meta)
    fxviz.load(gm).save(tmp_path / "a.fxviz")
    node = fxviz.load(tmp_path / "a.fxviz").graphs[0]["add"]
    assert (node.source[0].file, node.meta["other"]) == ("~/m.py", "/data/home/ada/x")


def test_a_networkx_graph_is_a_source(doc):
    graph, again = doc.graphs[0], fxviz.load(doc.graphs[0].to_networkx()).graphs[0]
    for member in ("id", "target", "inputs", "outputs", "module"):
        assert [getattr(n, member) for n in again] == [getattr(n, member) for n in graph]
    with pytest.raises(fxviz.FxvizError, match="undirected"):
        fxviz.load(networkx.path_graph(3))
