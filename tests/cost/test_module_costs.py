"""`graph.modules()`, against torch's own counts."""

import models
import pytest
import torch
from sweep import Trial
from torch import nn

import fxviz
from fxviz.model.facts import SourceFacts


class Awkward(nn.Module):
    """It has tied weights, a buffer, a module that is called twice and one that is never called."""

    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(10, 4)
        self.body = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4))
        self.spare = nn.Linear(4, 3)
        self.head = nn.Linear(4, 10, bias=False)
        self.head.weight = self.embed.weight

    def forward(self, tokens):
        return self.head(self.body(self.body(self.embed(tokens))))


TOKENS = (torch.tensor([1, 2, 3]),)


def by_path(graph, **options):
    return {row.module: row for row in graph.modules(**options)}


def assert_weights_are_torchs(graph, model):
    rows = by_path(graph)
    for path, module in model.named_modules():
        assert rows[path].parameters == sum(p.numel() for p in module.parameters()), path
        held = (*module.parameters(), *module.buffers())
        assert rows[path].weight_bytes == sum(each.nbytes for each in held), path


@pytest.mark.parametrize("device", ["cpu", "meta"])
@pytest.mark.parametrize("capture", ["run", "export", "symbolic"])
def test_each_module_has_torchs_counts_also_once_saved(capture, device, tmp_path):
    model = Awkward().eval().to(device)
    doc = fxviz.load(model, (TOKENS[0].to(device),), capture=capture)
    assert_weights_are_torchs(doc[0], model)
    rows = by_path(doc[0])
    assert {path: rows[path].flops for path in ("", "body", "head")} == {
        path: Trial(Awkward().eval(), TOKENS).flops[path] for path in ("", "body", "head")
    }
    assert (rows["spare"].flops, rows["head"].activation_bytes) == (0, 3 * 10 * 4)
    doc.save(tmp_path / "a.fxviz", source=False)
    assert fxviz.load(tmp_path / "a.fxviz")[0].modules() == doc[0].modules()


def test_ties_are_known_in_a_program_its_file_and_a_graph_that_lists_none(tmp_path):
    model = Awkward().eval()
    program = torch.export.export(model, TOKENS)
    torch.export.save(program, tmp_path / "a.pt2")
    early = fxviz.load(program)[0]
    del early.extras[SourceFacts]
    for graph in (fxviz.load(program)[0], fxviz.load(tmp_path / "a.pt2")[0], early):
        assert_weights_are_torchs(graph, model)


def test_the_sweep_notices_a_wrong_count():
    trial = Trial(nn.Linear(4, 4), (torch.ones(2, 4),))
    trial.check_modules(fxviz.load(nn.Linear(4, 5), trial.args)[0], "run")
    assert "miscounted 2" in trial.faults[0]


def test_like_layers_are_folded_and_names_stay_text():
    model = nn.Sequential(*(nn.Linear(4, 4) for _ in range(12)), nn.Linear(4, 2))
    model.add_module("<b>", nn.ReLU())
    modules = fxviz.load(model, (torch.ones(1, 4),), capture="run")[0].modules()
    assert [line.split()[0] for line in str(modules).splitlines()[1:5]] == [
        *("(all)", "0–11", "12", "<b>")
    ]
    assert len(modules) == 15 and "&lt;b&gt;" in modules._repr_html_()


def test_symbolic_sizes_are_counted_at_a_stated_value(tmp_path):
    model, batch = nn.Sequential(nn.Linear(4, 8)), {0: torch.export.Dim("batch")}
    program = torch.export.export(model, (torch.ones(3, 4),), dynamic_shapes=(batch,))
    torch.export.save(program, tmp_path / "a.pt2")
    for graph in (fxviz.load(program)[0], fxviz.load(tmp_path / "a.pt2")[0]):
        (symbol,) = graph.ranges
        assert graph.modules()[0].flops == 2 * 3 * 4 * 8
        assert f"{symbol} = 3" in str(graph.modules())
        assert graph.memory(sizes={symbol: 100}).peak_bytes == 100 * (4 + 8) * 4
    printed = fxviz.load(str(program))[0]
    assert printed.modules()[0][2:6] == (40, 160, None, None)
    assert printed.memory().peak_bytes is None and "sizes=" in str(printed.memory())
    assert printed.modules(sizes={symbol: 5})[0].flops == 2 * 5 * 4 * 8
    with pytest.raises(fxviz.FxvizError, match=symbol):
        printed.modules(sizes={"batch": 5})


def test_a_figure_that_leaves_out_an_op_says_so():
    @torch.library.custom_op("costs::opaque", mutates_args=())
    def opaque(x: torch.Tensor) -> torch.Tensor:
        return x + 1

    modules = fxviz.load(lambda x: opaque(x @ x), (torch.ones(2, 2),))[0].modules()
    assert (modules[0].flops, modules[0].at_least) == (16, ("flops",))
    assert "≥ 16" in str(modules) and "leave out 1 op" in str(modules)


@pytest.mark.slow
def test_a_quantised_weight_is_a_parameter_of_its_layer():
    model, inputs = nn.Sequential(nn.Linear(64, 32)), (torch.randn(2, 64),)
    quantised = models.quantise(torch.export.export(model, inputs).module(), inputs)
    for source in (quantised, torch.export.export(quantised, inputs)):
        row = by_path(fxviz.load(source)[0])["0"]
        assert (row.parameters, row.weight_bytes) == (64 * 32 + 32, 64 * 32 + 32 * 4)


def test_times_add_up_to_the_root():
    doc = fxviz.load(Awkward().eval(), TOKENS)
    assert doc[0].modules()[0].time_ms is None
    doc.run(*TOKENS)
    total = sum(node.values.get("eager_ms", 0) for node in doc[0])
    rows = by_path(doc[0])
    assert rows[""].time_ms == pytest.approx(total) and 0 < rows["body"].time_ms < total


def test_a_layer_does_not_hold_a_weight_that_is_its_input():
    class Queries(nn.Module):
        def __init__(self):
            super().__init__()
            self.query, self.norm = nn.Parameter(torch.ones(4)), nn.LayerNorm(4)
            self.fc = nn.utils.parametrizations.weight_norm(nn.Linear(4, 4))

        def forward(self, x):
            return self.fc(x) + self.norm(self.query)

    model = Queries()
    graph = fxviz.load(torch.export.export(model, (torch.ones(4),)))[0]
    assert_weights_are_torchs(graph, model)


def test_a_method_counts_its_whole_model_and_a_lazy_layer_what_it_becomes():
    model = Awkward().eval()
    assert_weights_are_torchs(fxviz.load(model.forward, TOKENS)[0], model)
    lazy, x = nn.Sequential(nn.LazyLinear(3), nn.LazyBatchNorm1d()), torch.ones(2, 4)
    graph = fxviz.load(lazy, (x,))[0]
    lazy(x)
    assert_weights_are_torchs(graph, lazy)
