"""Functions as FX prints them, into targets as the live reader spells them."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Any

from ...ops.looks import caption_of, family_of, form_of, quantization_caption
from ...schema.parts import Form, Look

_MODULES = {
    "torch._C._nn.": "torch.nn.functional.",
    "torch._C._linalg.linalg_": "torch.linalg.",
    "torch._C._fft.fft_": "torch.fft.",
    "torch._C._special.special_": "torch.special.",
}
# FX writes a function from these modules as one identifier, with underscores for its dots.
_FLATTENED = {
    module.replace(".", "_") + "_": module.lstrip("_") + "."
    for module in (
        "_operator",
        "operator",
        "math",
        "torch._dynamo.compiled_autograd.ops",
        "torch._dynamo.external_utils",
        "torch._dynamo.utils",
        "torch._inductor.inductor_prims",
        "executorch.exir.memory",
    )
}
_EDGE = re.compile(
    r"executorch_exir_dialects_(?:edge|backend)__ops_"
    r"(aten|quantized_decomposed|dim_order_ops|torchao|executorch_prim)_(\w+?)"
    r"_(default|(?:Tensor|Scalar|dim|int|self|tensor|out|correction|vec)(?:_(?!default)\w+)?)"
)
_PER_TENSOR = ("input", "scale", "zero_point", "quant_min", "quant_max", "dtype")
_PER_CHANNEL = ("input", "scales", "zero_points", "axis", "quant_min", "quant_max", "dtype")


@lru_cache(maxsize=4096)
def function_target(printed: str) -> tuple[str, str]:
    """The target and its short name: `torch.ops.aten.mm.default` is `aten.mm.default`, `mm`."""
    if printed.startswith("torch.ops.") and printed.count(".") > 2:
        return printed[10:], printed.split(".")[3]
    if edge := _EDGE.fullmatch(printed):
        return ".".join(edge.groups()), edge[2]
    for start, module in (_MODULES if "." in printed else _FLATTENED).items():
        if printed.startswith(start):
            printed = module + printed[len(start) :]
            break
    return printed, printed.rpartition(".")[2]


def call_look(target: str, label: str, args: dict[str, Any]) -> Look:
    form = form_of(target, label)
    if form in ("quantize", "dequantize"):
        names = {"per_tensor": _PER_TENSOR, "per_channel": _PER_CHANNEL}
        caption = quantization_caption(_named(args, names.get(label.partition("_")[2], ())))
    elif target.startswith("operator.") and label != "getitem":
        caption = caption_of(_named(args, ("a", "b")))
    else:
        caption = caption_of(_named(args, ("self", "name")) if target == "getattr" else args)
    return look(form, label, caption)


@lru_cache(maxsize=4096)
def look(form: Form, label: str, caption: str = "") -> Look:
    return Look(form, label, caption, family_of(form, label))


def _named(args: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    known = {f"arg{index}": name for index, name in enumerate(names)}
    return {known.get(name, name): value for name, value in args.items()}
