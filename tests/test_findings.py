"""A Document opens on its answer: one ranked list, the same in Python, a file and the terminal."""

import json
import re
import sys
from pathlib import Path

import models
import networkx
import nir
import numpy as np
import pytest
import snntorch
import torch
from snntorch.export_nir import export_to_nir
from torch import fx, nn
from torch.export import export
from trace_logs import logged_to

import fxviz
from fxviz import Finding, FxvizError
from fxviz.cli import main
from fxviz.plugins import GraphBuilder

SAMPLES = Path(__file__).parent / "samples" / "0.1"
aten = torch.ops.aten


@pytest.fixture
def command(monkeypatch, capsys):
    def printed(*arguments):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["fxviz", *map(str, arguments)])
        with pytest.raises(SystemExit) as ending:
            main()
        return ending.value.code or capsys.readouterr().out

    return printed


@pytest.fixture
def first(command, tmp_path):
    """Gives a Document's first finding, having checked that every output leads with it."""

    def checked(doc):
        found, path = doc.findings[0], tmp_path / "doc.fxviz"
        doc.save(path)
        assert [f.title for f in fxviz.load(path).findings] == [f.title for f in doc.findings]
        assert found.title in repr(doc).splitlines()[0]
        assert found.title in command("summary", path).splitlines()[0]
        told = json.loads(command("summary", path, "--json"))["findings"][0]
        assert (told["title"], told["nodes"]) == (found.title, [node.id for node in found.nodes])
        return found

    return checked


def alarms(doc):
    return [finding for finding in doc.findings if finding.severity != "info"]


class Block(nn.Module):
    def __init__(self, width=4, branches=False):
        super().__init__()
        self.fc, self.branches = nn.Linear(width, 4), branches

    def forward(self, x):
        y = self.fc(x)
        if self.branches and y.sum() > 0:
            y = -y
        return y.relu()


class Stack(nn.Module):
    def __init__(self, **odd):
        super().__init__()
        self.blocks = nn.ModuleList([Block(), Block(), Block(**odd), Block()])

    def forward(self, x):
        for block in self.blocks:
            x = block(x)
        return x


@pytest.mark.parametrize("capture", ["auto", "run"])
def test_a_model_that_raises_deep_inside_is_blamed_on_the_failing_op(first, capture):
    doc = fxviz.load(Stack(width=5), (torch.ones(1, 4),), capture=capture)
    found = first(doc)
    assert alarms(doc) == [found] and (found.kind, found.severity) == ("failure", "error")
    assert [node.module for node in found.nodes] == ["blocks.2.fc"] and "blocks.2.fc" in found.title
    assert found.source.code == "y = self.fc(x)" and found.advice
    assert [node for node in doc[0].walk() if node.notes] == found.nodes


def test_a_model_with_no_line_of_the_users_is_given_none_when_it_raises():
    doc = fxviz.load(nn.Sequential(nn.Linear(5, 4)), (torch.ones(1, 4),))
    assert [(f.severity, f.source) for f in doc.findings] == [("error", None)]
    assert "<string>" not in repr(doc.findings)


def test_how_a_sound_model_was_captured_is_a_fact_on_the_layer_that_stopped_export():
    doc = fxviz.load(Stack(branches=True), (torch.ones(1, 4),), dynamic_shapes=(None,))
    (found,) = (finding for finding in doc.findings if finding.nodes)
    assert found.severity == "info" and [node.module for node in found.nodes] == ["blocks.2"]
    assert "torch.export failed" in found.title and "torch.export failed" in doc.warnings[0]


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv = nn.Linear(8, 8)

    def forward(self, x):
        x = self.qkv(x)
        return nn.functional.scaled_dot_product_attention(x, x, x)


@pytest.fixture(scope="module")
def lowered(lower):
    model = nn.Sequential(*(Attention() for _ in range(4)), nn.Linear(8, 8), nn.LayerNorm(8))
    program = export(model.eval(), (torch.randn(1, 2, 4, 8),))
    with fxviz.record(program) as rec:
        rec.step("lowered", edge := lower(program))
    return rec.document, edge


def test_an_op_that_falls_back_in_four_layers_is_one_finding_of_four_calls(lowered, first):
    recorded, edge = lowered
    for doc in (recorded, fxviz.load(edge)):
        found, report = first(doc), doc.delegation()
        assert alarms(doc) == [found] and len(found.nodes) > 8
        assert found.title.startswith("4 calls of scaled_dot_product_attention fall back")
        assert f"{report.partitions - 1} of {report.partitions} partitions" in found.title
        assert "scaled_dot_product_attention" in found.source.code
        # The norm stands at the end, and so splits nothing.
        assert doc.findings[1].title == "1 call of layer_norm falls back."


def test_search_gives_a_script_each_nodes_reason_line_and_history(lowered, command, tmp_path):
    doc = lowered[0]
    doc.save(path := tmp_path / "a.fxviz")
    told = json.loads(command("search", path, "is:fallback", "--json"))
    assert [each["id"] for each in told] == [n.id for n in doc["lowered"].search("is:fallback")]
    assert "XNNPACK" in told[0]["reason"] and "scaled_dot" in told[0]["line"]["code"]
    assert told[0]["history"][0]["nodes"] == ["scaled_dot_product_attention"]
    assert command("search", path, "op:linear", "--stage", "0").startswith("5 matches in")
    assert "match" in command("search", path, "-is:fallback")
    assert "no graph 'lowerd'" in command("search", path, "x", "--stage", "lowerd")


def test_recompiles_say_what_changed_and_come_once_for_each_cause(first):
    @torch.compile(backend="eager", dynamic=False)
    def step(x):
        y = x.sin()
        if y.sum() > 100:
            y = -y
        return y.cos()

    with fxviz.record() as rec:
        for size in (4, 8, 16):
            step(torch.ones(size))
    recompile, graph_break = alarms(rec.document)
    assert first(rec.document).title == recompile.title
    assert recompile.title == "step had 4 recompiles, since x.size()[0] changed from 4 to 8 and 16."
    assert "mark_dynamic" in recompile.advice and [n.role for n in recompile.nodes] == ["input"]
    assert graph_break.kind == "graph_break" and graph_break.source.code == "if y.sum() > 100:"


def test_reaching_the_limit_on_recompiles_is_a_cost_and_no_error():
    padded = torch.compile(lambda x, text: x + len(text), backend="eager")
    with fxviz.record() as rec, torch._dynamo.config.patch(recompile_limit=2):
        for text in ("a", "bb", "ccc"):
            padded(torch.ones(2), text)
    (found,) = alarms(rec.document)
    assert found.severity == "warning" and "recompile_limit" in found.detail


def test_a_failed_compile_is_one_error_and_a_sound_one_is_no_finding(first):
    with fxviz.record() as rec:
        torch.compile(lambda x: x.sin(), backend="eager")(torch.ones(2))
    assert not alarms(rec.document)
    with fxviz.record() as rec, pytest.raises(RuntimeError):
        torch.compile(lambda x: x.sin() @ x.cos(), backend="eager")(torch.ones(2, 3))
    assert first(rec.document).severity == "error" and len(alarms(rec.document)) == 1


def test_a_traces_findings_read_no_graph_and_its_summary_fits_a_screen(tmp_path, command):
    with fxviz.record(), logged_to(log := tmp_path / "log"):
        for number in range(12):
            code = compile(f"def f{number}(x): return x.sin()", f"f{number}.py", "exec")
            exec(code, names := {"__name__": __name__})
            compiled = torch.compile(names[f"f{number}"], backend="eager")
            compiled(torch.ones(4)), compiled(torch.ones(8))
    doc = fxviz.load(log)
    assert len(alarms(doc)) == 12 and "from 4 to 8" in repr(doc)
    assert not any(each.loaded for each in doc.graphs)
    assert len(command("summary", log).splitlines()) <= 60
    assert command("summary", log, "--markdown").count("from 4 to 8") == 12


def test_a_pass_that_changes_a_shape_warns(first):
    program = export(models.Calls(lambda x: x.sum(0).relu()), (torch.ones(2, 3),))
    with fxviz.record(program) as rec:
        (total,) = program.graph.find_nodes(op="call_function", target=aten.sum.dim_IntList)
        total.args, total.meta["val"] = (total.args[0], [1]), total.meta["val"][:2]
        rec.step("transpose")
    found = first(rec.document)
    assert found.title == "The stage 'transpose' changed the shape of 1 node."
    assert found.severity == "warning" and [node.id for node in found.nodes] == [total.name]


def test_a_near_miss_says_where_and_by_what(tmp_path):
    program = export(models.Calls(lambda x: ((x + 2).relu() + 2).relu()), (torch.ones(2),))
    why = fxviz.explain(lambda x: aten.relu.default(aten.add.Tensor(x, 3)), program)
    (found,) = why.findings
    assert "2 places" in found.title and {node.id for node in found.nodes} == {"add", "add_1"}
    why.save(tmp_path / "a.fxviz")
    assert fxviz.load(tmp_path / "a.fxviz").findings[0].title == found.title
    assert not alarms(fxviz.explain(lambda x: aten.relu.default(aten.add.Tensor(x, 2)), program))


def test_a_nir_export_that_resets_differently_says_so_with_the_setting_to_use(first):
    def compared(**settings):
        neurons = snntorch.Leaky(torch.full((3,), 0.9), torch.ones(3), init_hidden=True, **settings)
        model = nn.Sequential(nn.Linear(2, 3), neurons)
        return fxviz.compare(
            model, export_to_nir(model, torch.ones(1, 2), ignore_dims=[0]), dt=1e-4
        )

    found = first(doc := compared())
    assert found.kind == "conversion" and "subtracts" in found.title and alarms(doc) == [found]
    assert 'reset_mechanism="zero"' in found.advice
    assert not alarms(compared(reset_mechanism="zero", reset_delay=False))


def test_a_nir_graph_that_cannot_run_and_an_op_that_cannot_convert_are_errors(first):
    layers = {"a": nir.Linear(np.ones((3, 2))), "b": nir.Linear(np.ones((2, 4)))}
    found = first(fxviz.load(nir.NIRGraph(layers, [("a", "b")], type_check=False)))
    assert (found.severity, found.title) == ("error", "Shapes do not fit at 'b'.")
    doc = fxviz.load(fx.symbolic_trace(Block()), nir_module_map={})
    assert [(f.kind, [n.id for n in f.nodes]) for f in doc.findings] == [("conversion", ["relu"])]


@pytest.mark.parametrize(
    ("name", "kind", "words"),
    [
        ("passes", "numbers", "addcmul"),
        ("lowering", "fallback", "softplus"),
        ("compiles", "recompile", "from 'soft' to 'hard'"),
    ],
)
def test_an_older_file_gives_findings_from_what_it_stored(first, name, kind, words):
    found = first(fxviz.load(SAMPLES / f"{name}.fxviz"))
    assert found.kind == kind and words in found.title and found.severity != "info"


def test_the_summary_has_the_verdict_and_the_tables_when_asked(command):
    told = json.loads(command("summary", SAMPLES / "passes.fxviz", "--json"))
    assert told["verdict"]["ok"] is False and told["verdict"]["node"] == "addcmul_default"
    lowering = SAMPLES / "lowering.fxviz"
    counts = [
        command("summary", lowering, *options).count("Fallbacks to fix first")
        for options in ([], ["--stage", "lowered"], ["--all"])
    ]
    assert counts[:2] == [0, 1] and counts[2] > 1


def test_without_source_a_finding_keeps_its_figures_and_none_of_the_users_text(tmp_path):
    doc = fxviz.load(SAMPLES / "compiles.fxviz")
    doc.add_finding(Finding("size", "error", "Project Heron is too large."))
    for name in ("a.fxviz", "a.html"):
        doc.save(tmp_path / name, source=False)
        assert not re.search(
            rb"Heron|'hard'|y\.sum\(\) > 0|650107669", (tmp_path / name).read_bytes()
        )
    own, recompile, *_ = fxviz.load(tmp_path / "a.fxviz").findings
    assert own.title == "<left out>" and "1 recompile, since mode changed" in recompile.title


def test_a_plugins_finding_is_ranked_saved_and_kept_through_a_comparison(first):
    builder = GraphBuilder("net")
    y = builder.call("softmax", [builder.input("x")])
    builder.finding("size", "info", "It has 1 op.")
    builder.finding("fallback", "warning", "The chip lacks 1 softmax.", nodes=[y])
    doc = fxviz.compare({"a": networkx.DiGraph([(1, 2)]), "b": builder.finish()})
    assert first(doc).nodes == [doc["b"]["softmax"]]
    view = fxviz.show(doc)
    before = view._update
    doc.add_finding(Finding("memory", "error", "x needs 9 GB.", graph=doc["b"], nodes=["x"]))
    assert first(doc).kind == "memory" and b"9 GB" in view._update and b"9 GB" not in before
    with pytest.raises(FxvizError, match="no severity 'fatal'"):
        Finding("size", "fatal", "It is large.")
    with pytest.raises(FxvizError, match="no node 'y'"):
        doc.add_finding(Finding("size", "info", "It is large.", graph=doc["b"], nodes=["y"]))


def test_a_new_run_replaces_the_findings_of_the_last():
    doc = fxviz.compare(fx.symbolic_trace(lambda x: x.relu()), fx.symbolic_trace(lambda x: x.abs()))
    for _ in range(2):
        doc.run(-torch.ones(2))
    assert [finding.kind for finding in alarms(doc)] == ["numbers"]
    doc.run(torch.ones(2))
    assert not alarms(doc)


def test_harmless_fallbacks_do_not_crowd_a_brief_report():
    doc = fxviz.load(torch.nn.ReLU(), (torch.ones(2),))
    for number in range(12):
        doc.add_finding(fxviz.Finding("fallback", "info", f"Op {number} falls back."))
    doc.add_finding(fxviz.Finding("memory", "info", "The peak is 8 B."))
    brief = doc.findings.report(10).text()
    assert brief.count("falls back") == 2 and "The peak" in brief and "10 more findings" in brief
    assert doc.findings.report().text().count("falls back") == 12
