"""`Graph.to_fx` gives a module that computes what its stage computed."""

import copy
from typing import NamedTuple

import pytest
import torch
from awkward import fingerprint
from torch import fx, nn
from torch.export import export
from torch.fx.experimental.proxy_tensor import make_fx

import fxviz


class Pair(NamedTuple):
    total: torch.Tensor
    scaled: torch.Tensor


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc, self.norm = nn.Linear(4, 4), nn.BatchNorm1d(4)
        self.register_buffer("seen", torch.zeros(4))

    def forward(self, pair, scale, *, shift):
        self.seen.add_(pair[1].sum(0))
        y = self.norm(self.fc(pair[0])) * scale
        return {"y": y + shift, "rest": (y.relu() + self.seen, None)}


def inputs():
    return [torch.randn(3, 4), torch.randn(3, 4), torch.randn(4)]


STAGES = {
    "auto": lambda model, args, kwargs: fxviz.load(model, args, example_kwargs=kwargs),
    "export": lambda model, args, kwargs: fxviz.load(torch.export.export(model, args, kwargs)),
    "run": lambda m, args, kwargs: fxviz.load(m, args, example_kwargs=kwargs, capture="run"),
    "symbolic": lambda m, a, kwargs: fxviz.load(m, a, example_kwargs=kwargs, capture="symbolic"),
    "functional": lambda *call: fxviz.load(export(*call).run_decompositions()),
    "unlifted": lambda *call: fxviz.load(export(*call).module()),
}


@pytest.mark.parametrize("stage", STAGES)
def test_it_takes_flat_tensors_keeps_its_own_state_and_returns_the_users_results(stage):
    model, (a, b, shift) = Stateful(), inputs()
    module = STAGES[stage](model, ([a, b], 2), {"shift": shift}).graphs[0].to_fx()
    assert isinstance(module, fx.GraphModule)
    twin, before = copy.deepcopy(model), fingerprint(model)
    for a, b, shift in (inputs(), inputs()):
        torch.testing.assert_close(module(a, b, shift), twin([a, b], 2, shift=shift))
    assert fingerprint(model) == before
    torch.testing.assert_close(module.state_dict(), twin.state_dict())


def test_an_earlier_stage_is_as_it_was_before_a_pass():
    gm, x = make_fx(lambda x: Pair(x.sin().sum(), x * 2))(torch.ones(2)), torch.randn(2)
    with fxviz.record(gm) as rec:
        gm.graph.find_nodes(op="call_function", target=torch.ops.aten.sin.default)[
            0
        ].target = torch.cos
    first, last = (graph.to_fx()(x) for graph in rec.document.graphs)
    assert (first.total, last.total) == (x.sin().sum(), x.cos().sum())


def test_control_flow_keeps_both_branches():
    class Either(nn.Linear):
        def forward(self, x):
            with torch.no_grad():
                x = x * 2
            return torch.cond(x.sum() > 0, lambda x: x @ self.weight, lambda x: x.cos(), (x,))

    model, x = Either(2, 2), torch.ones(2)
    module = fxviz.load(model, (x,)).graphs[0].to_fx()
    torch.testing.assert_close([module(x), module(-x)], [2 * x @ model.weight, (-2 * x).cos()])


def test_a_stage_from_a_file_is_refused(tmp_path):
    fxviz.load(nn.ReLU(), (torch.ones(1),), capture="run").save(tmp_path / "a.fxviz")
    with pytest.raises(fxviz.FxvizError, match="from a file"):
        fxviz.load(tmp_path / "a.fxviz").graphs[0].to_fx()
