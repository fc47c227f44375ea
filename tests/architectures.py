"""Builds a small model of any `transformers` architecture, with inputs for one call.

Only sizes are changed. All else is upstream's default, so a decoder returns its cache, experts are
routed to, and the mask has padding: these are what a new user brings.
"""

import inspect
import re

import torch
import transformers as hf

TOKENS = 160

# Each config has its own words for the same few sizes, so a field is recognised by its name.
_CEILINGS = {
    r"vocab_size": TOKENS,
    r"(hidden|embedding)_size|d_model|n_embd|(word_)?(emb|embed)(_proj)?_dim|dim": 64,
    r"(\w+_)?(intermediate_size|ffn_dim)|ffn_hidden_size|hidden_dim|d_ff|d_inner|n_inner": 96,
    r"(n|num)_(hidden_|decoder_)?layers?|(en|de)coder_layers": 2,
    r"(n|num|encoder|decoder)_(attention_|key_value_)?heads?": 4,
    r"head_dim|d_head|d_kv|rotary_dim": 16,
    r"(n|num)_(local_|routed_)?experts": 8,
    r"num_experts_per_tok": 2,
    r"(pad|bos|eos|decoder_start)_token_id": 2,
}


def _shrunk(name: str) -> hf.PretrainedConfig:
    config_class = hf.CONFIG_MAPPING[name]
    smaller = {
        field: ceiling
        for field, value in config_class().to_dict().items()
        for pattern, ceiling in _CEILINGS.items()
        if re.fullmatch(pattern, field) and type(value) is int
    }
    return config_class(**smaller)


def build(name: str) -> torch.nn.Module:
    """The architecture that `AutoConfig` knows by this name. A decoder has its language head."""
    config = _shrunk(name)
    kind = type(config)
    decoder = kind in hf.MODEL_FOR_CAUSAL_LM_MAPPING and not (
        config.is_encoder_decoder or kind in hf.MODEL_FOR_MASKED_LM_MAPPING
    )
    torch.manual_seed(0)
    return (hf.AutoModelForCausalLM if decoder else hf.AutoModel).from_config(config).eval()


def inputs_for(model: torch.nn.Module, seed: int = 0) -> dict[str, torch.Tensor]:
    """What a tokenizer or a processor would give. Another seed gives other values, same shapes."""
    torch.manual_seed(seed)
    config, takes = model.config, inspect.signature(model.forward).parameters
    batch = 2
    match model.main_input_name:
        case "input_ids":
            inputs = {"input_ids": torch.randint(3, TOKENS, (batch, 10))}
            if "attention_mask" in takes:
                inputs["attention_mask"] = (torch.arange(10) < torch.tensor([[10], [7]])).long()
        case "pixel_values":
            size = getattr(config, "image_size", 96)
            sides = (size, size) if isinstance(size, int) else size
            inputs = {"pixel_values": torch.rand(1, getattr(config, "num_channels", 3), *sides)}
        case "input_values":
            inputs = {"input_values": torch.randn(batch, 3200)}
        case "input_features":
            # Whisper takes clips of one length only, which its stem halves.
            frames = getattr(config, "max_source_positions", 12) * 2
            inputs = {"input_features": torch.randn(1, config.num_mel_bins, frames)}
        case other:
            raise ValueError(f"{config.model_type} takes {other}. Add that kind to inputs_for().")
    if config.is_encoder_decoder:
        rows = len(inputs[model.main_input_name])
        inputs["decoder_input_ids"] = torch.randint(3, TOKENS, (rows, 4))
    return inputs
