"""Looking changes nothing."""

import copy
import logging
import pickle
import random

import models
import numpy
import pytest
import torch
from torch import fx, nn
from torch.export import Dim, export
from torch.fx.experimental.proxy_tensor import make_fx

import fxviz


def state_of(module):
    modules = list(module.modules())
    graphs = [m.graph for m in modules if isinstance(m, fx.GraphModule)]
    return {
        "text": [str(graph) for graph in graphs],
        "meta": [[{k: id(v) for k, v in n.meta.items()} for n in graph.nodes] for graph in graphs],
        "weights": {name: tensor.tolist() for name, tensor in module.state_dict().items()},
        "attributes": [{name: id(value) for name, value in vars(m).items()} for m in modules],
        "hooks": [{k: len(v) for k, v in vars(m).items() if k.endswith("_hooks")} for m in modules],
        "modes": [m.training for m in modules] + [torch.is_grad_enabled()],
        "random": (
            torch.get_rng_state().tolist(),
            random.getstate(),
            str(numpy.random.get_state()),
        ),
        "handlers": [list(logging.getLogger(name).handlers) for name in (None, "torch.__trace")],
    }


def look(source, inputs, tmp_path):
    view = fxviz.show(source, inputs)
    view.save(tmp_path / "a.html")
    view.document.graphs[0].to_networkx()
    fxviz.compare(source, source, example_inputs=inputs)
    with fxviz.record(source, inputs) as rec:
        rec.step("nothing")
    view.close()


def test_no_guard_is_added(tmp_path):
    model, inputs = models.llama()
    program = export(model, inputs, dynamic_shapes=({0: Dim.DYNAMIC, 1: Dim.DYNAMIC},))
    value = program.graph.find_nodes(op="placeholder")[-1].meta["val"]
    environment = value.shape[0].node.shape_env

    def state():
        guards = (list(environment.guards), dict(environment.replacements))
        return state_of(program.graph_module), str(program), guards, dict(environment.var_to_range)

    before = state()
    look(program, None, tmp_path)
    assert state() == before


class Restless(nn.Module):
    """Every way in which a forward pass can leave a trace."""

    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout())
        self.register_buffer("steps", torch.zeros(1))
        self.total = torch.zeros(1)
        self.calls, self.seen = 0, []

    def forward(self, x):
        self.calls += 1
        self.seen.append(random.random() + numpy.random.rand())
        self.steps.add_(1)
        self.total.add_(1)
        return self.body(x.relu_()) + torch.rand(4)


@pytest.mark.parametrize("width", [4, 5], ids=["exported", "after export fails"])
def test_a_module_in_training_is_left_as_it_was(width, tmp_path):
    model, x = Restless(), -torch.ones(3, width)
    before = state_of(model)
    look(model, (x,), tmp_path)
    assert state_of(model) == before
    assert (model.calls, model.seen, model.total.item(), x.max().item()) == (0, [], 0, -1)


def test_computing_values_leaves_a_graph_module_as_it_was(tmp_path):
    gm, x = fx.symbolic_trace(Restless()), -torch.ones(3, 4)
    fired = []
    gm.body.get_submodule("0").register_forward_hook(lambda *args: fired.append(args))
    before = state_of(gm)
    look(gm, (x,), tmp_path)
    assert state_of(gm) == before
    assert fired == [] and x.max().item() == -1


@pytest.mark.parametrize("tracing_mode", ["real", "fake"])
def test_looking_from_inside_a_compiler_neither_fails_nor_joins_its_trace(tracing_mode):
    gm = fx.symbolic_trace(nn.Sequential(nn.Linear(2, 2)))
    gm.get_submodule("0").weight.data = torch.tensor([[1.0, 2.0], [3.0, 4.0]]).t()
    x, seen = torch.ones(2), []
    expected = gm(x).max().item()

    def traced(y):
        with fxviz.record(gm, example_inputs=(x,)) as rec:
            rec.step("idle")
        seen.append(rec.document)
        seen[0].run(x)
        return y.sin()

    trace = make_fx(traced, tracing_mode=tracing_mode)(x)
    assert [node.name for node in trace.graph.nodes] == ["y_1", "sin", "output"]
    assert seen[0].warnings == []
    assert seen[0].graphs[-1]["_0"].values["max"] == expected


def test_our_hooks_are_in_no_copy_and_do_not_stay():
    gm = fx.symbolic_trace(nn.Sequential(nn.ReLU()))
    gm._register_replace_node_hook(print)
    hooks = gm._replace_hooks
    with fxviz.record(gm):
        assert len(gm._replace_hooks) == 2
        copies = [copy.deepcopy(gm), pickle.loads(pickle.dumps(gm))]
    assert copies[0]._replace_hooks == [print]
    assert all(hook is print for twin in copies for hook in twin._replace_hooks)
    assert gm._replace_hooks is hooks and hooks == [print] and gm._create_node_hooks == []
