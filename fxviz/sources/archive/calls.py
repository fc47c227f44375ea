"""A saved call's target and arguments, under the names that the live reader gives them."""

from __future__ import annotations

import re

_OPERATOR = re.compile(r"(?:torch\.ops|executorch\.exir\.dialects\.(?:edge|backend)\.ops)\.(.*)")
# The file leaves a higher-order op's arguments unnamed. A last name with * takes the rest.
_PARAMETERS = {
    "cond": "pred true_fn false_fn operands",
    "while_loop": "cond_fn body_fn carried_inputs additional_inputs",
    "scan": "combine_fn init xs additional_inputs",
    "associative_scan": "combine_fn xs additional_inputs",
    "invoke_subgraph": "subgraph identifier *operands",
    "wrap_with_set_grad_enabled": "enable_grad wrapped_func *args",
    "wrap_with_autocast": "device_type dtype enabled cache_enabled wrapped_func *args",
    "flex_attention": "query key value score_mod block_mask scale kernel_options"
    " score_mod_other_buffers mask_mod_other_buffers",
}


def describe(saved: str) -> tuple[str, str]:
    """A saved target as users know it, and its short name."""
    if found := _OPERATOR.fullmatch(saved):
        parts = found[1].split(".")
        return found[1], parts[min(1, len(parts) - 1)]
    if saved.startswith("memory."):
        saved = f"executorch.exir.{saved}"
    return re.sub(r"^_operator\.", "operator.", saved), saved.rpartition(".")[2]


def argument_name(label: str, position: int) -> str:
    names = _PARAMETERS.get(label, "").split()
    if names and names[-1][0] == "*" and position >= len(names) - 1:
        return f"{names[-1][1:]}[{position - len(names) + 1}]"
    return names[position] if position < len(names) else f"arg{position}"
