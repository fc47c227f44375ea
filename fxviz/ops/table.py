"""The facts about each operator, under its canonical name.

The canonical name is ATen's, without namespace or overload: `aten.addmm.default`, its `.out` form
in a `.pte`, `torch.addmm` and the method `addmm` are all `addmm`. A module's class has the name of
its function, so `Conv2d` is `conv2d`. The tests check these facts against torch's own.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from ..schema.parts import Value
from . import formulas as f


class Operator(NamedTuple):
    # The kind of work, such as "matrix product", or nothing.
    kind: str = ""
    # Whether torch's operator of this name returns an input's memory.
    view: bool = False
    # Its first parameters, as far as a formula or a caption needs them.
    parameters: tuple[str, ...] = ()
    flops: Callable[[f.Call], int] | None = None
    # All of its results, from those that are used, which are all that printed text describes.
    results: Callable[[f.Call], list[Value]] | None = None


# Matched against a name in lower case and without underscores. A backward op is of the same kind.
_KINDS = {
    "attention": r".*attention.*",
    "matrix product": r"(bi)?linear|(add|badd|scaled|int)?b?mm|(add)?mv|matmul|einsum|groupedmm",
    "convolution": r"(cudnn|mkldnn)?conv(olution.*|(transpose)?\dd|tbc)",
    "embedding": r"embedding.*",
    "recurrent": r"(lstm|gru|rnn(tanh|relu)?)(cell)?|mkldnnrnnlayer|cudnnrnn",
    "normalisation": r".*(batch|layer|group|instance|rms)norm.*|(safe|log)?softmax.*",
    "activation": r"(leaky|p|r)?relu6?|[gsc]?elu|silu|mish|glu|softplus"
    r"|(hard)?(sigmoid|tanh|swish)|threshold",
    "reduction": r".*pool.*|sum|mean|a?max|a?min|var(mean)?|std|prod|cumsum|any|all|arg(max|min)",
    "layout": r"((unsafe|et)?view|reshape|permute|transpose|t|expand|(un)?squeeze|(un)?flatten"
    r"|slice|select|split(withsizes)?|chunk|unbind|narrow|alias|detach|cat|stack|contiguous|clone"
    r"|to(dimorder)?|clonedimorder|getitem|repeat)(copy)?",
}

# As torch's schemas say, but for `to`, `reshape`, `flatten` and `contiguous`, which often copy.
_VIEWS = """
    _conj _fw_primal _indices _make_dual _neg_view _nested_get_values _nested_view_from_buffer
    _nested_view_from_jagged _reshape_alias _sparse_broadcast_to _unpack_dual _values adjoint alias
    as_strided broadcast_to ccol_indices chunk col_indices conj crow_indices detach diagonal dsplit
    expand expand_as hsplit imag indices lift_fresh linalg_diagonal mH mT matrix_H moveaxis movedim
    narrow numpy_T permute positive real row_indices select slice slice_inverse split
    split_with_sizes squeeze swapaxes swapdims t tensor_split transpose unbind unflatten unfold
    unsqueeze values view view_as view_as_complex view_as_real vsplit
    _autocast_to_full_precision _autocast_to_reduced_precision coalesce pin_memory ravel reshape_as
    resolve_conj resolve_neg __iand__ __ilshift__ __ior__ __irshift__ __ixor__
    broadcast_in_dim collapse_view split_dim view_of view_of_dtype et_view
"""
_CONVOLUTION = "stride padding dilation transposed output_padding groups"
_FUSED = ("flash_attention", "flash_attention_for_cpu", "efficient_attention", "cudnn_attention")
_ATTENTIONS = [f"_scaled_dot_product_{kind}" for kind in _FUSED]
_QUANTIZED = "quant_min quant_max dtype"

# Each row has names, their parameters, and the formula for their FLOPs.
_CALLS: list[tuple[str, str, Callable[[f.Call], int] | None]] = [
    ("linear mm bmm matmul linalg_matmul mv dot _scaled_mm _int_mm", "input", f.product("input")),
    ("addmm", "self mat1", f.product("mat1")),
    ("addmv", "self mat", f.product("mat")),
    ("baddbmm", "self batch1", f.product("batch1")),
    ("einsum", "", f.einsum),
    ("conv1d conv2d conv3d", "input weight", f.convolution),
    ("convolution _convolution", f"input weight bias {_CONVOLUTION}", f.convolution),
    (
        "conv_transpose1d conv_transpose2d conv_transpose3d",
        "input weight",
        f.transposed_convolution,
    ),
    (
        "convolution_backward",
        f"grad_output input weight bias_sizes {_CONVOLUTION} output_mask",
        f.convolution_backward,
    ),
    (" ".join(["scaled_dot_product_attention", *_ATTENTIONS]), "query key value", f.attention),
    (
        " ".join(f"{name}_backward" for name in _ATTENTIONS),
        "grad_out query key value",
        f.attention_backward,
    ),
    ("lstm gru rnn rnn_tanh rnn_relu", "input", f.recurrent()),
    (
        "lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell",
        "input hx w_ih w_hh",
        f.recurrent("w_ih", "w_hh"),
    ),
    ("lstmcell grucell rnncell", "input", f.recurrent()),
    ("mkldnn_rnn_layer", "input weight0 weight1", f.recurrent("weight0", "weight1")),
    ("_cudnn_rnn", "input weight", f.recurrent("weight")),
    ("quantize_per_tensor dequantize_per_tensor", f"input scale zero_point {_QUANTIZED}", None),
    (
        "quantize_per_channel dequantize_per_channel",
        f"input scales zero_points axis {_QUANTIZED}",
        None,
    ),
]

# Each row has names, their parameters, and the formula for all of their results.
_SEVERAL: list[tuple[str, str, Callable[[f.Call], list[Value]]]] = [
    (
        "max min median mode kthvalue topk sort cummax cummin max_pool1d_with_indices "
        "max_pool2d_with_indices max_pool3d_with_indices adaptive_max_pool1d adaptive_max_pool2d "
        "adaptive_max_pool3d",
        "input",
        f.with_indices,
    ),
    ("native_dropout", "", f.with_mask),
    (
        "native_layer_norm",
        "input normalized_shape",
        f.with_statistics(lambda call: call.result[: -len(call["normalized_shape"])]),
    ),
    (
        "native_group_norm",
        "input weight bias N C HxW group",
        f.with_statistics(lambda call: (call.result[0], call["group"])),
    ),
    ("_native_batch_norm_legit_no_training", "", f.with_statistics(lambda _: (0,))),
    ("_native_batch_norm_legit", "", f.with_statistics(lambda call: call.result[1:2])),
    ("_scaled_dot_product_flash_attention_for_cpu", "query key value", f.with_log_sums),
    (
        "native_batch_norm",
        "input weight bias running_mean running_var training",
        f.with_batch_statistics,
    ),
    ("var_mean std_mean aminmax", "", f.alike),
    ("nll_loss_forward nll_loss2d_forward", "", f.with_weight),
    ("split_copy split_with_sizes_copy unbind_copy", "input", f.pieces),
    (
        "convolution_backward linear_backward native_batch_norm_backward "
        "native_group_norm_backward native_layer_norm_backward",
        "",
        f.masked,
    ),
]

# The operators that return a tuple of more than two. Text shows only the results that are used.
_TUPLES = {
    3: """_cudnn_attention_backward _flash_attention_backward _linalg_det _linalg_svd _lu_with_info
        _native_batch_norm_legit _native_batch_norm_legit_no_training
        _scaled_dot_product_cudnn_attention_backward _scaled_dot_product_flash_attention_backward
        _scaled_dot_product_flash_attention_for_cpu_backward _thnn_fused_lstm_cell
        _thnn_fused_lstm_cell_backward_impl _transform_bias_rescale_qkv _unique2 batch_norm_backward
        convolution_backward cudnn_batch_norm_backward linalg_ldl_factor_ex linalg_lu
        linalg_lu_factor_ex linalg_svd linear_backward lstm lu_unpack miopen_batch_norm
        miopen_batch_norm_backward native_batch_norm native_batch_norm_backward native_group_norm
        native_group_norm_backward native_layer_norm native_layer_norm_backward svd
        unique_consecutive unique_dim unique_dim_consecutive""",
    4: """_batch_norm_no_update _batch_norm_with_update _cudnn_rnn_backward
        _efficient_attention_backward _embedding_bag _embedding_bag_forward_only _linalg_slogdet
        _linalg_solve_ex _scaled_dot_product_efficient_attention
        _scaled_dot_product_efficient_attention_backward
        _scaled_dot_product_fused_attention_overrideable_backward batch_norm_backward_reduce
        cudnn_batch_norm embedding_bag linalg_lstsq miopen_rnn_backward mkldnn_rnn_layer""",
    5: """_batch_norm_impl_index _cudnn_rnn _flash_attention_forward
        _native_batch_norm_legit_functional _thnn_fused_gru_cell_backward miopen_rnn""",
    6: """_batch_norm_with_update_functional _efficient_attention_forward
        _fused_moving_avg_obs_fq_helper_functional""",
    7: "mkldnn_rnn_layer_backward",
    9: """_cudnn_attention_forward _scaled_dot_product_cudnn_attention
        _scaled_dot_product_flash_attention _scaled_dot_product_fused_attention_overrideable""",
}
RESULT_COUNTS = {name: count for count, names in _TUPLES.items() for name in names.split()}


def _listed() -> dict[str, Operator]:
    table = {name: Operator(view=True) for name in _VIEWS.split()}
    for names, parameters, flops in _CALLS:
        row = Operator(parameters=tuple(parameters.split()), flops=flops)
        table |= dict.fromkeys(names.split(), row)
    for names, parameters, results in _SEVERAL:
        for name in names.split():
            known = table.get(name, Operator())
            named = tuple(parameters.split()) or known.parameters
            table[name] = known._replace(parameters=named, results=results)
    return table


LISTED = _listed()


@lru_cache(maxsize=4096)
def operator(name: str) -> Operator:
    """The facts for an operator's short name or a module's class. Any name has an answer."""
    listed = LISTED.get(name)
    if listed is None:
        of_class = LISTED.get(name.lower().replace("convtranspose", "conv_transpose"))
        # An op that works in place returns its first argument.
        in_place = name.endswith("_") and not name.endswith("__")
        listed = (of_class or Operator())._replace(view=in_place)
    bare = name.lower().replace("_", "").removesuffix("backward")
    kinds = (kind for kind, pattern in _KINDS.items() if re.fullmatch(pattern, bare))
    return listed._replace(kind=next(kinds, ""))


def short_name(target: str) -> str:
    """`aten.linear.default` and `torch.nn.functional.linear` as `linear`."""
    parts = target.split(".")
    overloaded = len(parts) == 3 and (parts[0] in ("aten", "prims") or parts[2] == "default")
    return (parts[1] if overloaded else parts[-1]) or target


def is_view(op: str, target: str, name: str) -> bool:
    """Whether a call returns an input's memory. `functional.unfold` only shares a view's name."""
    owner = target.rpartition(f".{name}")[0]
    return operator(name).view and (op == "call_method" or owner in _VIEW_OWNERS)


_VIEW_OWNERS = {
    *("aten", "prims", "torch", "torch.functional", "torch.Tensor"),
    *("executorch_prim", "executorch.exir.memory"),
}
