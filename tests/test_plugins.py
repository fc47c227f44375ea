"""Plug-ins: the manual's example as a package of its own, faulty ones, and the builder."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
from example_plugin import blocks, install

import fxviz
from fxviz import FxvizError, registry
from fxviz.model.parts import Ref
from fxviz.plugins import File, GraphBuilder, Reader, register

PRINTED = "class GraphModule(torch.nn.Module):\n  def forward(self, x):\n    return (x,)\n"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    install(folder := tmp_path_factory.mktemp("plugin"))
    return folder


def python(folder, *arguments, also=()):
    path = os.pathsep.join(map(str, [folder / "site", *also]))
    command, environment = [sys.executable, *arguments], os.environ | {"PYTHONPATH": path}
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


@pytest.fixture
def own_registry(monkeypatch):
    registry._discover()
    monkeypatch.setattr(registry, "_readers", registry._readers[:])


def test_the_example_is_short_and_opens_through_load_without_torch(folder):
    assert len(blocks("python")[0].splitlines()) < 60
    done = python(
        folder,
        "-c",
        "import fxviz, json, sys; graph = fxviz.load('net.json').graphs[0];"
        "assert 'torch' not in sys.modules;"
        "print(json.dumps({n.id: [n.inputs, n.values.get('flops')] for n in graph}))",
    )
    assert done.stderr == ""
    assert json.loads(done.stdout) == {
        "x": [[], None],
        "hidden.weight": [[], None],
        "hidden": [["x", "hidden.weight"], 2 * 8 * 4],
        "act": [["hidden"], None],
        "head.weight": [[], None],
        "head": [["act", "head.weight"], 2 * 2 * 8],
        "output": [["head"], None],
    }


def test_the_example_opens_through_the_command_and_only_once_installed(folder):
    done = python(folder, "-m", "fxviz", "summary", "--json", "net.json")
    assert [graph["nodes"] for graph in json.loads(done.stdout)["graphs"]] == [7]
    assert python(folder, "-m", "fxviz", "net.json", "-o", "net.fxviz").returncode == 0
    assert fxviz.load(folder / "net.fxviz").graphs[0]["act"].users == ["head"]
    with pytest.raises(FxvizError, match=r"net\.json"):
        fxviz.load(folder / "net.json")


def test_a_plugin_that_fails_to_load_costs_only_a_warning(folder, tmp_path):
    (info := tmp_path / "broken-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: broken\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[fxviz.readers]\nabsent = no_such_module:R\nquits = quits:R\nodd = json:loads\n"
    )
    (tmp_path / "quits.py").write_text("raise SystemExit('no licence')")
    (folder / "graph.txt").write_text(PRINTED)
    code = "import fxviz; print([fxviz.load(f).graphs[0].kind for f in ('net.json', 'graph.txt')])"
    done = python(folder, "-c", code, also=[tmp_path])
    assert done.stdout.strip() == "['tinynet', 'print_readable']"
    for name in ("absent", "quits", "odd"):
        assert done.stderr.count(f"plug-in {name!r} could not be loaded") == 1


def test_a_registered_reader_takes_an_object_and_can_be_compared(own_registry):
    class Chain(list):
        pass

    @register
    class ChainReader(Reader):
        def takes(self, source):
            return isinstance(source, Chain)

        def read(self, source, request):
            builder = GraphBuilder("chain")
            value = builder.input("x")
            for op in source:
                value = builder.call(op, [value])
            builder.output(value)
            return builder.finish()

    graph = fxviz.load(Chain(["relu"] * 3)).graphs[0]
    assert [node.id for node in graph] == ["x", "relu", "relu (2)", "relu (3)", "output"]
    (change,) = fxviz.compare(Chain(["sin", "cos"]), Chain(["sin", "abs", "cos"])).changes
    assert [link.after for link in change.links if link.kind == "added"] == [("abs",)]
    with pytest.raises(FxvizError, match="is not a reader"):
        register(Chain)


def test_a_reader_whose_takes_raises_is_passed_over(own_registry, tmp_path):
    @register
    class Nosy(Reader):
        def takes(self, source):
            raise KeyError("oops")

    (tmp_path / "graph.txt").write_text(PRINTED)
    with pytest.warns(UserWarning, match="Nosy failed: KeyError"):
        assert fxviz.load(tmp_path / "graph.txt").graphs[0].kind == "print_readable"


def test_a_reader_whose_read_raises_is_named(own_registry, tmp_path):
    @register
    class Clumsy(Reader):
        def takes(self, source):
            return isinstance(source, File)

        def read(self, source, request):
            return 1 / 0

    (tmp_path / "a.net").write_text("a")
    with pytest.raises(FxvizError, match=r"Clumsy could not read .*a\.net: ZeroDivisionError"):
        fxviz.load(tmp_path / "a.net")


def test_the_manuals_subgraph_is_wired_and_survives_saving(own_registry, tmp_path):
    exec(blocks("python")[1], made := {})

    @register
    class Given(Reader):
        def takes(self, source):
            return source is made

        def read(self, source, request):
            return source["graph"]

    fxviz.load(made).save(tmp_path / "a.fxviz")
    for graph in (made["graph"], fxviz.load(tmp_path / "a.fxviz").graphs[0]):
        assert graph["chunk"].users == ["repeat", "output"]
        assert graph["repeat"].args == {"input": Ref("chunk", 0), "times": 3}
        assert graph["repeat"].module == "decoder.steps"
        assert graph["repeat/body/state"].outer == Ref("chunk", 0)
        assert graph["repeat"].subgraphs[0].results == [Ref("repeat/body/tanh")]
        assert graph["output"].args == {"result": (Ref("repeat"), Ref("chunk", 1))}


def test_arguments_become_plain_and_keep_their_edges():
    builder = GraphBuilder("g")
    x = builder.input("x", shape=[np.int64(2), "3"])
    builder.call("f", {"n": np.int64(2), "eps": np.float32(0.5), "deep": {1: [x]}, "set": {1}})
    graph = builder.finish()
    assert repr(graph["f"].args) == f"{{'n': 2, 'eps': 0.5, 'deep': {{'1': [{x}]}}, 'set': {{1}}}}"
    assert (graph["f"].inputs, repr(graph["x"].outputs[0].shape)) == (["x"], "(2, 3)")


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda b, x: b.input(""), "name is ''"),
        (lambda b, x: b.input("y", shape=3), "shape of 'y'"),
        (lambda b, x: b.input("y", shape="23"), "shape of 'y'"),
        (lambda b, x: b.input("y", shape=(-1, 2)), "shape of 'y'"),
        (lambda b, x: b.input("y", dtype=float), "dtype of 'y'"),
        (lambda b, x: b.input("y", outer=x), "enclosing"),
        (lambda b, x: b.weight("w", role="input"), "role"),
        (lambda b, x: b.call(print), "target"),
        (lambda b, x: b.call("f", x), "dict or list"),
        (lambda b, x: b.call("f", module=3), "module of 'f'"),
        (lambda b, x: b.call("f", shape=(1,), shapes=[(1,)]), "either"),
        (lambda b, x: b.call("f", [GraphBuilder("other").input("y")]), "no value of the graph"),
        (lambda b, x: b.call("f", [GraphBuilder("other").input("x")]), "no value of the graph"),
        (lambda b, x: b.subgraph(b.call("f"), "body").call("g", [x]), "outer="),
        (lambda b, x: b.subgraph(x, "body"), "not a call"),
        (lambda b, x: b.pick(x, 1), "no result 1"),
        (lambda b, x: b.output("x"), "no value of the graph"),
        (lambda b, x: (b.output(x), b.output(x)), "output already"),
        (lambda b, x: (b.finish(), b.call("f")), "finished"),
    ],
)
def test_misuse_of_the_builder_is_explained(misuse, message):
    builder = GraphBuilder("g")
    with pytest.raises(FxvizError, match=message):
        misuse(builder, builder.input("x"))


def test_the_builder_keeps_the_limits_across_subgraphs(monkeypatch):
    monkeypatch.setenv("FXVIZ_MAX_NODES", "2")
    monkeypatch.setenv("FXVIZ_MAX_NESTING", "1")
    builder = GraphBuilder("g")
    body = builder.subgraph(builder.call("f"), "body")
    with pytest.raises(FxvizError, match=r"'g' has more than 1 levels.*FXVIZ_MAX_NESTING"):
        body.subgraph(body.call("f"), "body")
    with pytest.raises(FxvizError, match=r"'g' has more than 2 nodes.*FXVIZ_MAX_NODES"):
        builder.call("f")


def test_every_graph_that_a_user_can_reach_has_the_public_methods(tmp_path):
    builder = fxviz.plugins.GraphBuilder("loop")
    x = builder.input("x")
    body = builder.subgraph(loop := builder.call("repeat", [x]), "body")
    body.output(body.call("relu", [body.input("x", outer=x)]))
    builder.output(loop)
    built = builder.finish()
    compared = fxviz.compare(built, built)
    compared.save(tmp_path / "loop.fxviz")
    reached = [built, built["repeat"].subgraphs[0]]
    for doc in (compared, fxviz.load(tmp_path / "loop.fxviz")):
        (relu,) = doc[1].search("op:relu")
        reached += [relu.graph, doc.changes[0].before, *(step.graph for step in relu.history())]
    assert all(isinstance(graph, fxviz.Graph) for graph in reached)
    assert all("relu" in [node.name for node in graph.search("op:relu")] for graph in reached)
