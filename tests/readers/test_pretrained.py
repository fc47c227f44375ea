"""Published models, loaded by name and given what their tokenizer or processor returns."""

import pytest
import torch
import transformers as hf
from sweep import Trial

pytestmark = pytest.mark.slow


def fetch(auto_class, name):
    try:
        return auto_class.from_pretrained(name)
    except OSError as error:
        pytest.skip(f"{name} could not be downloaded: {error}")


def distilgpt2():
    name = "distilbert/distilgpt2"
    inputs = fetch(hf.AutoTokenizer, name)("A graph is worth drawing", return_tensors="pt")
    return fetch(hf.AutoModelForCausalLM, name), inputs


def whisper_tiny():
    name = "openai/whisper-tiny"
    tone = torch.sin(torch.arange(16_000) * 0.17).numpy()
    inputs = fetch(hf.AutoProcessor, name)(tone, sampling_rate=16_000, return_tensors="pt")
    model = fetch(hf.AutoModelForSpeechSeq2Seq, name)
    inputs["decoder_input_ids"] = torch.tensor([[model.config.decoder_start_token_id]])
    return model, inputs


@pytest.mark.parametrize("load", [distilgpt2, whisper_tiny])
def test_a_published_model_draws_whole_by_default_and_replays(load):
    model, inputs = load()
    trial = Trial(model, kwargs=inputs)
    drawn = {node.module for node in trial.draw("auto").graphs[0].nodes}
    layers = (torch.nn.Linear, torch.nn.Conv1d, torch.nn.LayerNorm, hf.Conv1D)
    assert drawn >= {path for path, module in model.named_modules() if isinstance(module, layers)}
    assert trial.replay(trial.draw("run")) == ""
    assert trial.faults == []
