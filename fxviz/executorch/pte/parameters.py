"""Names the arguments of a kernel, which a `.pte` only lists in order. It does not import torch."""

from __future__ import annotations

import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path

_RANGE = "quant_min quant_max"
_ATTENTION = "attn_mask drpout_p is_causal scale"
# The inputs of the operators that ExecuTorch defines. An overload may have only the first few.
OWN_OPERATORS = {
    "dim_order_ops": {
        "_clone_dim_order _to_dim_order_copy": "self non_blocking dim_order",
        "_empty_dim_order": "size dim_order",
    },
    "executorch_prim": {
        "add sub mul floordiv truediv mod eq le ge lt gt sym_min sym_max": "a b",
        "neg ceil round trunc sym_not sym_int sym_float": "a",
    },
    "llama": {
        "custom_sdpa": f"query key value start_pos {_ATTENTION}",
        "custom_quantized_sdpa": f"query key value start_pos {_ATTENTION} q_zero_points q_scales "
        "k_zero_points k_scales v_zero_points v_scales is_seq_at_dim_2",
        "sdpa_with_kv_cache": "query key value key_cache value_cache start_pos seq_len "
        + _ATTENTION,
        "update_cache update_cache_with_indices": "value cache start_pos indices",
    },
    "quantized_decomposed": {
        "quantize_per_tensor dequantize_per_tensor": f"input scale zero_point {_RANGE} dtype "
        "out_dtype",
        "quantize_per_channel dequantize_per_channel": f"input scales zero_points axis {_RANGE} "
        "dtype out_dtype",
        "quantize_per_token dequantize_per_token": f"input scales zero_points {_RANGE} dtype "
        "output_dtype",
        "choose_qparams": f"input {_RANGE} eps dtype",
        "choose_qparams_per_token_asymmetric": "input dtype",
        "embedding_byte embedding_4bit embedding_2bit": "weight weight_scales weight_zero_points "
        "weight_quant_min weight_quant_max indices dtype",
        "mixed_linear mixed_mm": "input weight weight_scales weight_zero_points dtype",
    },
}


@cache
def input_names(namespace: str, name: str, overload: str) -> list[str]:
    """Name an operator's arguments that are not `out` arguments. An unknown operator has none."""
    if namespace != "aten":
        rows = OWN_OPERATORS.get(namespace, {}).items()
        return next((inputs.split() for names, inputs in rows if name in names.split()), [])
    signature = _aten_signatures().get(f"{name}.{overload}".removesuffix(".default"), "")
    positional, _, keywords = signature.partition("*, ")
    inputs = [*positional.split(", "), *(each for each in keywords.split(", ") if "!" not in each)]
    return [each.partition("=")[0].split()[-1] for each in inputs if each]


@cache
def _aten_signatures() -> dict[str, str]:
    """Map each ATen overload to the text of its parameters, from the list that torch ships."""
    spec = find_spec("torchgen")
    if spec is None or spec.origin is None:
        return {}
    listing = Path(spec.origin).parent / "packaged" / "ATen" / "native" / "native_functions.yaml"
    signatures = {}
    for entry in listing.read_text("utf-8").split("\n- func: ")[1:]:
        name, _, rest = entry.partition("(")
        signatures[name] = signature = rest.partition(") -> ")[0]
        # A generated overload has the inputs of this one, less those that its `out` decides.
        for made in re.findall(r"\n  autogen: (.*)", rest):
            inputs = re.sub(r"ScalarType\? dtype\S*, Layout.*pin_memory[^,]*(, )?", "", signature)
            signatures |= dict.fromkeys(made.split(", "), inputs)
    return signatures
