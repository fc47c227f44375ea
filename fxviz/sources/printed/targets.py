"""Functions as FX prints them, into targets as the live reader spells them."""

from __future__ import annotations

import re
from functools import lru_cache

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
