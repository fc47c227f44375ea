"""An extracted script runs with torch alone, and shows what its nodes do."""

import ast
import runpy
import subprocess
import sys

import models
import networkx
import pytest
import torch
from torch import fx, nn
from torch.export import Dim, export
from torch.fx.experimental.optimization import fuse

import fxviz
from fxviz import FxvizError

aten = torch.ops.aten


@pytest.fixture
def script(tmp_path):
    return tmp_path / "repro.py"


def differences(text):
    return [float(line.split()[-1]) for line in text.splitlines() if "max abs difference" in line]


def fused_llama():
    model, inputs = models.llama(1)
    program = export(model, inputs)
    graph = program.graph
    with fxviz.record(program) as rec:
        norms = graph.find_nodes(op="call_function", target=aten.rsqrt.default)
        for epsilon, rsqrt in zip((1e-6, 1e-1), norms, strict=False):
            (mul,) = rsqrt.users
            with graph.inserting_before(mul):
                fused = graph.call_function(
                    aten.rms_norm.default, (mul.args[0], [64], None, epsilon)
                )
            mul.replace_all_uses_with(fused, propagate_meta=True)
        graph.eliminate_dead_code()
    return rec.document, inputs


def test_a_wrong_fusion_shows_its_difference_without_fxviz(script, tmp_path, capsys):
    doc, inputs = fused_llama()
    verdict = doc.run(*inputs)
    verdict.stage.extract([verdict.node], script)
    code = f"import runpy, sys; sys.modules['fxviz'] = None; runpy.run_path({str(script)!r})"
    (gap,) = differences(subprocess.check_output([sys.executable, "-c", code], text=True))
    assert gap > 0.01 and len(script.read_text().splitlines()) < 60

    doc.save(tmp_path / "a.fxviz")
    fxviz.load(tmp_path / "a.fxviz")[1].extract("rms_norm_default", script)
    runpy.run_path(script)
    assert differences(capsys.readouterr().out)[0] < 1e-5

    doc[1].extract(verdict.node.id, script, inputs=inputs)
    runpy.run_path(script)
    assert differences(capsys.readouterr().out) == [
        pytest.approx(verdict.node.values["local_error"])
    ]


def test_a_fold_of_modules_agrees_on_its_real_weights(script, capsys):
    model, x = nn.Sequential(nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3)).eval(), torch.randn(1, 2, 4, 4)
    model[1].running_mean.fill_(2)
    gm = fx.symbolic_trace(model)
    with fxviz.record(gm, (x,)) as rec:
        rec.step("folded", fuse(gm))
    rec.document[1].extract("_0", script, inputs=(x,))
    runpy.run_path(script)
    assert "BatchNorm2d" in script.read_text() and differences(capsys.readouterr().out)[0] < 1e-5


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.norm = nn.Embedding(9, 8), nn.LayerNorm(8)

    def forward(self, ids):
        left, right = self.norm(self.table(ids)).split(4, -1)
        masked = left.masked_fill(right > 0, -torch.inf).max(-1).values.to(torch.float64)
        masked = masked.clamp(min=-9) + torch.arange(3)
        return torch.cond(right.sum() > 0, lambda m: m.sin(), lambda m: m.cos(), (masked,))


@pytest.mark.parametrize("form", ["export", "run", "pt2", "text", "lowered"])
def test_a_whole_graph_from_any_source_runs(form, script, tmp_path, lower):
    model, ids = Mixed().eval(), torch.randint(9, (2, 3))
    source = program = export(model, (ids,), dynamic_shapes=({0: Dim.DYNAMIC},))
    if form == "pt2":
        torch.export.save(program, source := tmp_path / "a.pt2")
    elif form == "text":
        (source := tmp_path / "a.txt").write_text(program.graph_module.print_readable(False))
    elif form == "lowered":
        source = lower(export(model, (ids,)))
    graph = (fxviz.load(model, ids, capture="run") if form == "run" else fxviz.load(source))[0]
    is_live = graph.nodes[0].live is not None
    graph.extract(graph.nodes, script, inputs=(ids,) if is_live else None)
    scope = runpy.run_path(script)
    code = scope["after"].__code__
    result = scope["after"](*(scope[name] for name in code.co_varnames[: code.co_argcount]))[-1]
    assert result.dtype == torch.float64 and result.shape[1] == 3
    if is_live:
        torch.testing.assert_close(result, model(ids))


def test_names_and_strings_from_a_file_stay_data(script, tmp_path):
    evil = "x'\"\n); raise SystemExit(7) #"
    graph = fx.Graph()
    x = graph.placeholder("x")
    x.meta["val"] = torch.ones(2, 2)
    graph.output(called := graph.call_function(aten.einsum.default, (evil, [x]), {evil: 1}))
    x.name, called.name = evil, "import"
    fxviz.load(graph).save(tmp_path / "a.fxviz")
    fxviz.load(tmp_path / "a.fxviz")[0].extract("import", script)
    nodes = list(ast.walk(ast.parse(script.read_text())))
    assert not any(isinstance(node, ast.Raise) for node in nodes)
    assert sum(isinstance(node, ast.Constant) and node.value == evil for node in nodes) == 2


@pytest.mark.parametrize(
    "target",
    [
        "os.system",
        "eval",
        "torch.load",
        "torch.hub.load",
        "aten.save.default",
        "aten.add.Tensor(1)",
        "aten.add.__class__",
        "operator.attrgetter",
        "load_library.a.b",
        "torch.compile",
    ],
)
def test_only_operators_are_called(target, script):
    network = networkx.DiGraph()
    network.add_node("a", op="call_function", target=target)
    with pytest.raises(FxvizError, match="not one of torch's operators"):
        fxviz.load(network)[0].extract(["a"], script)
    assert not script.exists()


def test_bad_input_says_what_to_do(script):
    graph = fxviz.load(fx.symbolic_trace(lambda x: x.sin()))[0]
    for ids, path, message in (
        (["sine"], script, "Did you mean 'sin'"),
        ([], script, "at least one op"),
        (["sin"], script, "shape of 'x' is not known"),
        (["sin"], "a.txt", r"ends in \.py"),
    ):
        with pytest.raises(FxvizError, match=message):
            graph.extract(ids, path)
