"""A dozen unlike architectures with upstream's defaults. `make zoo` tries many more."""

import architectures
import pytest
import torch
from sweep import Trial

import fxviz

pytestmark = pytest.mark.slow
DOZEN = [
    "llama",
    "t5",
    "bert",
    "mixtral",
    "gemma3_text",
    "mamba",
    "fnet",
    "xlnet",
    "whisper",
    "wav2vec2",
    "mobilenet_v2",
    "dinov2",
]


@pytest.mark.parametrize("name", DOZEN)
def test_a_stock_model_draws_replays_and_is_left_as_it_was(name):
    model = architectures.build(name)
    trial = Trial(model, kwargs=architectures.inputs_for(model))
    assert trial.draw("auto").graphs[0].nodes
    document = trial.draw("run")
    assert trial.replay(document) == ""
    trial.replay(document, architectures.inputs_for(model, seed=1))
    assert trial.faults == []


def test_the_sweep_notices_a_wrong_result():
    one, other = torch.nn.Linear(4, 4), torch.nn.Linear(4, 4)
    inputs = (torch.randn(2, 4),)
    trial = Trial(one, inputs)
    assert "not close" in trial.replay(fxviz.load(other, inputs, capture="run"))
    assert len(trial.faults) == 1


def test_the_sweep_notices_a_changed_model(monkeypatch):
    def careless_load(model, inputs, load=fxviz.load, **options):
        model(*inputs)
        return load(model, inputs, **options)

    monkeypatch.setattr(fxviz, "load", careless_load)
    trial = Trial(torch.nn.BatchNorm1d(4), (torch.randn(2, 4),))
    trial.draw("run")
    assert "running_mean" in trial.faults[0]
