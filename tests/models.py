"""Real architectures from `transformers` configs, with small hidden sizes.

Each builder returns a model that gives one tensor, and a tuple of example inputs.
"""

import torch
import transformers as hf


def _first_output(model_class):
    """The same module tree as `model_class`, taking and returning plain tensors."""

    class Model(model_class):
        def forward(self, inputs):
            return super().forward(inputs)[0]

    Model.__name__ = Model.__qualname__ = model_class.__name__
    return Model


def llama(layers=2):
    config = hf.LlamaConfig(
        vocab_size=256,
        hidden_size=64,
        intermediate_size=176,
        num_hidden_layers=layers,
        num_attention_heads=4,
        num_key_value_heads=2,
        use_cache=False,
    )
    return _first_output(hf.LlamaForCausalLM)(config).eval(), (torch.randint(256, (2, 12)),)


def bert(layers=2):
    config = hf.BertConfig(
        vocab_size=256,
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=layers,
        num_attention_heads=2,
    )
    return _first_output(hf.BertModel)(config).eval(), (torch.randint(256, (2, 12)),)


def vit(layers=2):
    config = hf.ViTConfig(
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=layers,
        num_attention_heads=2,
        image_size=32,
        patch_size=8,
    )
    return _first_output(hf.ViTModel)(config).eval(), (torch.randn(2, 3, 32, 32),)


def resnet(depths=(1, 2, 1, 1)):
    config = hf.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32, 64, 128], depths=list(depths))
    model = _first_output(hf.ResNetForImageClassification)(config)
    return model.eval(), (torch.randn(2, 3, 64, 64),)


def whisper(layers=4):
    class Whisper(hf.WhisperModel):
        def forward(self, input_features, decoder_input_ids):
            return super().forward(input_features, decoder_input_ids=decoder_input_ids)[0]

    config = hf.WhisperConfig(
        d_model=32,
        encoder_layers=layers,
        decoder_layers=layers,
        encoder_attention_heads=2,
        decoder_attention_heads=2,
        encoder_ffn_dim=64,
        decoder_ffn_dim=64,
        max_source_positions=50,
        use_cache=False,
    )
    return Whisper(config).eval(), (torch.randn(1, 80, 100), torch.randint(256, (1, 6)))


class Calls(torch.nn.Module):
    """A function of one input, as a module."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class Small(torch.nn.Module):
    """Two outputs from one op, a buffer that changes, a constant, and an op XNNPACK lacks."""

    def __init__(self):
        super().__init__()
        self.fc = torch.nn.Linear(4, 8)
        self.head = torch.nn.Sequential(torch.nn.Linear(4, 2), torch.nn.ReLU())
        self.register_buffer("calls", torch.zeros(1))
        self.offset = torch.ones(4)

    def forward(self, x):
        self.calls.add_(1)
        left, right = self.fc(x).split(4, dim=1)
        mixed = left.cumsum(1) * right + self.offset
        return self.head(mixed)


def small():
    return Small().eval(), (torch.randn(3, 4),)


def quantise(gm, inputs, step=lambda name, gm: None):
    """PT2E quantisation for XNNPACK."""
    from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as xnnpack
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    quantizer = xnnpack.XNNPACKQuantizer().set_global(xnnpack.get_symmetric_quantization_config())
    step("prepare", gm := prepare_pt2e(gm, quantizer))
    with torch.no_grad():
        gm(*inputs)
    step("convert", gm := convert_pt2e(gm))
    return gm
