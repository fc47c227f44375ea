"""How a call is to be drawn: its form, and the few words beside its name."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Any

from ..schema.parts import Form, Ref, Text, short_dtype

_CHECKS = ("_assert", "_functional_assert", "sym_constrain_range", "_functional_sym_constrain")
_CHECK_TARGETS = {"torch._check", "torch._check_is_size", "executorch.exir.memory.free"}
_QUANTIZED = ("quantized_decomposed.", "torchao.")

# Arguments that tell a reader most about a call. Sizes are left to the shapes on its edges.
_TELLING = {"dim", "dims", "dim0", "dim1", "other", "exponent", "index", "dtype", "start_dim"}
_TELLING |= {"a", "b", "min", "max", "min_val", "max_val", "kernel_size", "name", "diagonal"}
_BARE = {"other", "exponent", "dtype", "a", "b", "name"}
_CAPTION_LENGTH = 18

# Matched against an op's or a module class's name, in lower case and without underscores.
_FAMILIES = {
    "attention": r".*attention.*",
    "matrix product": r"(bi)?linear|(add|badd|scaled|int)?b?mm|(add)?mv|matmul|einsum|groupedmm",
    "convolution": r"(cudnn|mkldnn)?conv(olution.*|(transpose)?\dd|tbc)",
    "embedding": r"embedding.*",
    "recurrent": r"(lstm|gru|rnn(tanh|relu)?)(cell)?",
    "normalisation": r".*(batch|layer|group|instance|rms)norm.*|(safe|log)?softmax.*",
    "activation": r"(leaky|p|r)?relu6?|[gsc]?elu|silu|mish|glu|softplus"
    r"|(hard)?(sigmoid|tanh|swish)|threshold",
    "reduction": r".*pool.*|sum|mean|a?max|a?min|var(mean)?|std|prod|cumsum|any|all|arg(max|min)",
    "layout": r"((unsafe)?view|reshape|permute|transpose|t|expand|(un)?squeeze|(un)?flatten|slice"
    r"|select|split(withsizes)?|chunk|unbind|narrow|alias|detach|cat|stack|contiguous|clone"
    r"|to(dimorder)?|clonedimorder|getitem|repeat)(copy)?",
}


@lru_cache(maxsize=4096)
def family_of(form: Form, label: str) -> str:
    name = label.lower().replace("_", "").removesuffix("backward")
    found = (family for family, pattern in _FAMILIES.items() if re.fullmatch(pattern, name))
    return next(found, "") if form == "op" else ""


def form_of(target: str, label: str) -> Form:
    if label.startswith(_CHECKS) or target in _CHECK_TARGETS:
        return "check"
    if target == "executorch.exir.memory.alloc":
        return "scratch"
    if target.startswith(_QUANTIZED) and label.startswith("quantize_"):
        return "quantize"
    if target.startswith(_QUANTIZED) and label.startswith("dequantize_"):
        return "dequantize"
    return "op"


def caption_of(args: dict[str, Any]) -> str:
    caption = ""
    if _TELLING.isdisjoint(args):
        return caption
    for name, value in args.items():
        if name not in _TELLING or not (text := _literal(value)):
            continue
        if name == "dim1" and caption.startswith("dim0="):
            caption = f"{caption[5:]} ↔ {text}"
            continue
        longer = f"{caption} {text if name in _BARE else f'{name}={text}'}".lstrip()
        if len(longer) <= _CAPTION_LENGTH:
            caption = longer
    return caption


def quantization_caption(args: dict[str, Any]) -> str:
    """Such as `i8 scale 0.0213 zp -3`."""
    dtype = _literal(args.get("dtype", args.get("output_dtype", args.get("input_dtype"))))
    scale, zero = args.get("scale"), args.get("zero_point")
    if isinstance(scale, int | float) and isinstance(zero, int):
        return f"{dtype} scale {scale:.3g} zp {zero}"
    if "axis" in args:
        return f"{dtype} per channel"
    return f"{dtype} dynamic scale" if isinstance(scale, Ref) else dtype


def _literal(value: Any) -> str:
    kind = type(value)
    if kind is int or kind is str:
        return str(value)
    if kind is float:
        return f"{value:.4g}"
    if kind is Text and value.startswith("torch."):
        return short_dtype(value[6:])
    if kind in (list, tuple) and all(type(item) is int for item in value):
        return ",".join(map(str, value))
    return ""
