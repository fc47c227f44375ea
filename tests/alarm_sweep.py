"""Checks healthy models, and prints each verdict on a line of its own. This is `make alarms`.

Stock architectures are compiled by Inductor and lowered to XNNPACK, and two pretrained models are
quantised. A verdict that is not ok is a false alarm, unless the program really is wrong. Its line
therefore has the error of a plain call too, where one can be made.
"""

import argparse
import logging
import time
import warnings
from collections import Counter

import architectures
import torch
import transformers as hf
from torch.utils._pytree import tree_leaves

import fxviz

PRETRAINED = {"minilm": "sentence-transformers/all-MiniLM-L6-v2", "resnet": "microsoft/resnet-50"}
SENTENCES = ["The ferry leaves at noon.", "Prices rose for a third month, the bank said.", "Why?"]


def compiled(name, dtype=torch.float32):
    model = architectures.build(name).to(dtype).requires_grad_(False)
    inputs = architectures.inputs_for(model)
    inputs = {key: x.to(dtype) if x.is_floating_point() else x for key, x in inputs.items()}
    return model, torch.compile(model), inputs


def training(name):
    """A step with the architecture's own dropout, and with checkpointing where it has that."""
    model = architectures.build(name).train()
    model.config.use_cache = False
    if model.supports_gradient_checkpointing:
        model.gradient_checkpointing_enable({"use_reentrant": False})
    return model, torch.compile(model), architectures.inputs_for(model)


def lowered(module, inputs):
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.exir import to_edge_transform_and_lower

    program = torch.export.export(module, (), inputs)
    return to_edge_transform_and_lower(program, partitioner=[XnnpackPartitioner()]).to_executorch()


def xnnpack(name):
    model = architectures.build(name)
    model.config.use_cache = False
    inputs = architectures.inputs_for(model)
    return model, lowered(model, inputs), inputs


def int8(name):
    """Quantise as each kind of model usually is: text dynamically, and pictures statically."""
    from executorch.backends.xnnpack.quantizer import xnnpack_quantizer
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    path, is_text = PRETRAINED[name], name == "minilm"
    torch.manual_seed(0)
    if is_text:
        model = hf.AutoModel.from_pretrained(path).eval()
        tokenizer = hf.AutoTokenizer.from_pretrained(path)
        inputs = dict(tokenizer(SENTENCES, padding=True, return_tensors="pt"))
    else:
        model = hf.AutoModelForImageClassification.from_pretrained(path).eval()
        blots = torch.nn.functional.interpolate(torch.randn(2, 3, 14, 14), 224, mode="bicubic")
        inputs = {"pixel_values": blots}
    config = xnnpack_quantizer.get_symmetric_quantization_config(True, is_dynamic=is_text)
    quantiser = xnnpack_quantizer.XNNPACKQuantizer().set_global(config)
    # This step turns the whole numbers of an attention mask's indices into floats.
    quantiser.transform_for_annotation = lambda module: module
    prepared = prepare_pt2e(torch.export.export(model, (), inputs).module(), quantiser)
    prepared(**inputs)
    return model, lowered(convert_pt2e(prepared), inputs), inputs


TARGETS = {
    "float32": compiled,
    "bfloat16": lambda name: compiled(name, torch.bfloat16),
    "xnnpack": xnnpack,
    "training": training,
    "int8": int8,
}


def plain_error(model, built, inputs):
    """Measure the first result's largest error as a share of its largest value, without fxviz."""
    with torch.no_grad():
        if callable(built):
            results = built(**inputs)
        else:
            from executorch.runtime import Runtime

            program = Runtime.get().load_program(built.buffer)
            results = program.load_method("forward").execute(list(inputs.values()))
        actual, expected = (tree_leaves(each)[0].double() for each in (results, model(**inputs)))
    return float((actual - expected).abs().max() / expected.abs().max())


def outcome(name, target):
    """Give a word for the result, and its details. What upstream cannot build is not checked."""
    torch.compiler.reset()
    try:
        model, built, inputs = TARGETS[target](name)
    except Exception as error:
        return "unbuilt", f"{type(error).__name__}: {error}"[:160]
    try:
        verdict = fxviz.check(model, built, kwargs=inputs)
    except Exception as error:
        return "RAISED", f"{type(error).__name__}: {error}"
    if verdict.ok:
        return "ok", str(verdict)
    # A second try at a program that crashed would end the sweep.
    can_call = verdict.step != "load" and target != "training"
    try:
        plain = f"{plain_error(model, built, inputs):.2g}" if can_call else "not made"
    except Exception as error:
        plain = type(error).__name__
    return "ALARM", f"{verdict} Relative error of a plain call: {plain}."


def part(text):
    """Turn `2/3` into the slice that takes the second of every three."""
    number, count = map(int, text.split("/"))
    if not 1 <= number <= count:
        raise ValueError(text)
    return slice(number - 1, None, count)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("list", type=argparse.FileType(), help="a file of model types, as `llama`")
    parser.add_argument("--only", nargs="+", help=f"model types, or any of {list(PRETRAINED)}")
    parser.add_argument("--targets", nargs="+", choices=TARGETS, default=list(TARGETS))
    parser.add_argument("--every", type=int, default=4, help="take every nth type of the list")
    parser.add_argument("--part", type=part, default="1/1", help="do one share of N, as `1/2`")
    options = parser.parse_args()
    names = options.only or [*PRETRAINED, *options.list.read().split()[:: options.every]]
    # Training takes longest to compile, so by default one architecture stands for all.
    trained = options.only or ["bert"]
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    if set(options.targets) - {"xnnpack", "int8"}:
        # Each check compiles in a fork, which would repeat the setup of a process's first compile.
        torch.compile(lambda x: (x @ x).softmax(-1))(torch.ones(2, 2))
    counts = Counter()
    for name in list(dict.fromkeys([*trained, *names]))[options.part]:
        for target in options.targets:
            if (name in PRETRAINED) != (target == "int8") or (
                target == "training" and name not in trained
            ):
                continue
            start = time.perf_counter()
            word, details = outcome(name, target)
            counts[word] += 1
            seconds, details = time.perf_counter() - start, " ".join(details.split())
            print(f"{word:8}{name:24}{target:9}{seconds:4.0f} s  {details}", flush=True)
    print(", ".join(f"{count} {word}" for word, count in counts.items()))
    return bool(counts["ALARM"] or counts["RAISED"] or not counts["ok"])


if __name__ == "__main__":
    raise SystemExit(main())
