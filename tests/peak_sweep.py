"""Compares `graph.memory()` with the allocator's peak on six models, and prints a table."""

from itertools import accumulate

import torch
import transformers as hf

import fxviz


def measured_peak(work, *inputs):
    """The most bytes that the allocator held, with copies of the inputs made first."""
    with torch.profiler.profile(profile_memory=True) as profile:
        work(*(each.clone() for each in inputs))
    events = sorted(profile.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    return max(accumulate(event.nbytes() for event in events if event.name() == "[memory]"))


def _models():
    two, image = {"num_hidden_layers": 2, "use_cache": False}, torch.randn(1, 3, 224, 224)
    llama = hf.LlamaConfig(hidden_size=512, intermediate_size=1376, num_attention_heads=8, **two)
    yield hf.LlamaForCausalLM(llama), torch.randint(256, (1, 256))
    yield hf.GPT2LMHeadModel(hf.GPT2Config(**two)), torch.randint(256, (1, 128))
    yield hf.BertModel(hf.BertConfig(**two)), torch.randint(256, (2, 128))
    yield hf.ViTModel(hf.ViTConfig(**two)), image
    yield hf.ResNetForImageClassification(hf.ResNetConfig()), image
    yield hf.MobileNetV2Model(hf.MobileNetV2Config()), image


@torch.no_grad()
def main():
    print("| Model | `peak_bytes` | Its graph, run op by op | Eager mode |\n|---|---|---|---|")
    for model, x in _models():
        graph = fxviz.load(model.eval(), (x,), capture="run").graphs[0]
        peak = graph.memory().peak_bytes
        measured = (measured_peak(work, x) for work in (graph.to_fx(), model))
        cells = " | ".join(f"{each / 1e6:.1f} MB, {each / peak:.2f}×" for each in measured)
        print(f"| {type(model).__name__} | {peak / 1e6:.1f} MB | {cells} |", flush=True)


if __name__ == "__main__":
    main()
