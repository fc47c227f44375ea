"""Converts the function names that FX prints to the targets that the live reader gives."""

from __future__ import annotations

import math
import operator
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
_EDGE = re.compile(r"executorch_exir_dialects_(?:edge|backend)__ops_(\w+)")
_EDGE_NAMESPACE = re.compile(
    r"(aten|prims?|quantized_decomposed|dim_order_ops|torchao|executorch_prim|llama|et_vk|cortex_m"
    r"|cadence|tosa|xnnpack)_(\w+)"
)
# An overload's name has a capital, or starts with one of the words that torch's schemas use.
_OVERLOAD = re.compile(
    r"(\w*(?:_per_tensor(?:_affine)?|_with_indices(?:_backward)?)|scatter_reduce_?|sym_size"
    r"|(?!\w*(?:_per_tensor|_with_indices))\w+?)_((?:[A-Z]|(?:dims?|int|float|self|tensor|out|correction|vec|start|no_stats"
    r"|dtype|stable|memory_format|generator|low|other|src|value|reduce|two|padding|input|data|m"
    r"|size|sizes|indices|sections|step|names|list|bool|grad_input|msg|decimals|using|values|output|periodic"
    r"|device|scalar|indexing|intlist|center|p)(?![^_]))\w*)"
)
_DOTTED_EDGE = re.compile(
    r"executorch\.exir\.dialects\.(?:edge|backend)\._ops\.([\w.]+)|<\w+OpOverload: ([\w.]+)>.*"
)
_REPR = re.compile(r"<(function|built-in function|built-in method|method|class) '?([\w.<>]+)[' >]")

# A table gives a function's name without its module, so torch's own are known by name.
_FUNCTIONAL = re.compile(
    r"(adaptive_|fractional_)?(avg|max|lp)_(un)?pool\dd(_with_indices)?|\w+_loss|\w*cross_entropy"
    r"(_with_logits)?|(\w*alpha_)?dropout(\dd)?|(batch|group|instance|layer|rms|local_response)_norm"
    r"|(leaky_r|r|rr|[cgs])?elu_?|relu6|(hard)?(sigmoid|tanh|swish)_?|(log_|gumbel_)?softmax|glu|mish"
    r"|soft(min|sign|plus|shrink)|silu|log_sigmoid|tanhshrink|_?threshold|embedding(_bag)?|linear"
    r"|(un)?fold|affine_grid|grid_sample|interpolate|upsample(_bilinear|_nearest)?|kl_div|normalize"
    r"|pad|one_hot|multi_head_attention_forward|scaled_dot_product_attention|(scaled_)?grouped_mm"
    r"|scaled_(add)?mm_?|quantize_tensor(_dual)?"
)
_TORCH_FUNCTIONAL = re.compile(
    r"atleast_\dd|block_diag|broadcast_(shapes|tensors)|cartesian_prod|cdist|chain_matmul|einsum|lu"
    r"|meshgrid|norm|split|stft|tensordot|unique(_consecutive)?|unravel_index|align_tensors"
)


@lru_cache(maxsize=4096)
def function_target(printed: str) -> tuple[str, str]:
    """Return the target and its short name, such as `aten.mm.default` and `mm`."""
    if printed.startswith("torch.ops.") and printed.count(".") > 2:
        return printed[10:], printed.split(".")[3]
    if (edge := _EDGE.fullmatch(printed)) and (target := _edge_target(edge[1])):
        return target, target.split(".")[1]
    for start, module in (_MODULES if "." in printed else _FLATTENED).items():
        if printed.startswith(start):
            printed = module + printed[len(start) :]
            break
    return printed, printed.rpartition(".")[2]


def _edge_target(flattened: str) -> str:
    """Convert `aten_squeeze_copy_dims` to `aten.squeeze_copy.dims`, or return "" if unsure."""
    if not (named := _EDGE_NAMESPACE.fullmatch(flattened)):
        return ""
    rest = named[2]
    parts = (rest[:-8], "default") if rest.endswith("_default") else None
    if parts is None and (found := _OVERLOAD.fullmatch(rest)):
        parts = found[1], found[2]
    return ".".join([named[1], *parts]) if parts else ""


def is_operator(printed: str, in_table: bool) -> bool:
    """Whether a row's target is a `torch.ops` operator, and so has a schema."""
    dotted = in_table and not printed.startswith("<")
    return dotted or printed.startswith("torch.ops.") or bool(_DOTTED_EDGE.fullmatch(printed))


def listed_target(printed: str, name: str, in_table: bool) -> tuple[str, str]:
    """Return the target and short name for a row. `name` is the node's name."""
    if "<locals>" in printed:
        # A dispatcher such as max_pool2d's hides the function's name, so take it from the node.
        stem = re.sub(r"_\d+$", "", name)
        if module := _torch_module(stem):
            return module + stem, stem
    # A table prints `aten.add.Tensor`, where `print(graph)` prints `torch.ops.aten.add.Tensor`.
    if in_table and "." in printed and printed[0] != "<":
        return function_target(f"torch.ops.{printed}")
    return _listed_target(printed)


@lru_cache(maxsize=4096)
def _listed_target(printed: str) -> tuple[str, str]:
    if edge := _DOTTED_EDGE.fullmatch(printed):
        return function_target(f"torch.ops.{edge[1] or edge[2]}")
    if shown := _REPR.match(printed):
        name = shown[2] if shown[1] == "class" else shown[2].rpartition(".")[2]
        return function_target(_module_of(shown[1], name) + name)
    if printed.isidentifier():
        return f"higher_order.{printed}", printed
    if printed.startswith(("builtins.", "_operator.")):
        return function_target(printed.removeprefix("builtins.").removeprefix("_"))
    return function_target(printed)


def _module_of(kind: str, name: str) -> str:
    """Guess the module, with a final dot, of a function printed as `<kind name>`, or return ""."""
    if kind == "built-in method":
        return "torch."
    if kind == "built-in function":
        library = name.partition("_")[0]
        if library in ("linalg", "fft", "special"):
            return f"torch._C._{library}."
        for module in (operator, math):
            if hasattr(module, name):
                return f"{module.__name__}."
    if kind == "function" and name in ("alloc", "free", "view"):
        return "executorch.exir.memory."
    if kind == "function" and name.startswith("sym_"):
        return "torch."
    return _torch_module(name) if kind.endswith("function") else ""


def _torch_module(name: str) -> str:
    if _TORCH_FUNCTIONAL.fullmatch(name):
        return "torch.functional."
    return "torch.nn.functional." if _FUNCTIONAL.fullmatch(name) else ""
