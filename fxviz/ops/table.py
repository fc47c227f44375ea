"""Lists the facts about each operator, under its canonical name.

The canonical name is ATen's, without namespace or overload: `aten.addmm.default`, its `.out` form
in a `.pte`, `torch.addmm` and the method `addmm` are all `addmm`. A module's class has the name of
its function, so `Conv2d` is `conv2d`. The tests check these facts against torch's own.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from ..model.parts import Value
from . import formulas as f


class Operator(NamedTuple):
    # The kind of work, such as "matrix product", or nothing.
    kind: str = ""
    # Whether torch's operator of this name returns an input's memory.
    view: bool = False
    # Its first parameters, as far as a formula or a caption needs them.
    parameters: tuple[str, ...] = ()
    flops: Callable[[f.OpCall], int] | None = None
    # Infers all of its results from the used ones, which are all that printed text describes.
    results: Callable[[f.OpCall], list[Value]] | None = None


# Matched against a name in lower case and without underscores. A backward op is of the same kind.
# `_WORKS` rules out the ops that only prepare a weight, or that interpolate.
_WORKS = r"(?!.*(upsampl|reorder|prepack(?!ed)|unpack|quantizeweight|combination))"
_KINDS = {
    "attention": r".*(attention|sdpa|scaleddotproduct).*|transformer((en|de)coder(layer(fwd)?)?)?",
    "matrix product": _WORKS + r"(.*(linear|matmul|int4mm|packmm).*|.*mm(v2|activation)?|(add)?mv"
    r"|(v|tensor|linalgvec|vec|(linalg)?multi)?dot|inner|einsum|(linalg)?matrixpower)",
    "convolution": _WORKS + r".*conv(olution|[a-z]*\dd|tbc|pointwise).*",
    "embedding": r"embedding.*",
    "recurrent": r"(quantized)?(lstm|gru|rnn(tanh|relu)?)(cell)?(dynamic|mps)?"
    r"|mkldnnrnnlayer|(cudnn|miopen)rnn",
    "normalisation": r".*(batch|layer|group|instance|rms)norm.*|(safe|log)?softmax.*",
    "activation": r"(leaky|p|r)?relu6?|[gsc]?elu|silu|mish|glu|softplus"
    r"|(hard)?(sigmoid|tanh|swish)|threshold",
    "reduction": r".*pool.*|sum|mean|a?max|a?min|var(mean)?|std|prod|cumsum|any|all|arg(max|min)",
    "layout": r"((unsafe|et)?view|reshape|permute|transpose|t|expand|(un)?squeeze|(un)?flatten"
    r"|slice|select|split(withsizes)?|chunk|unbind|narrow|alias|detach|cat|stack|contiguous|clone"
    r"|to(dimorder)?|clonedimorder|getitem|repeat|accesssubclassinnertensor)(copy)?",
}

# The kinds of work that have FLOPs.
HEAVY = frozenset({"attention", "matrix product", "convolution", "recurrent"})

# As torch's schemas say, but for `to`, `reshape`, `flatten` and `contiguous`, which often copy.
_VIEWS = """
    _conj _fw_primal _indices _make_dual _neg_view _nested_get_values _nested_view_from_buffer
    _nested_view_from_jagged _reshape_alias _sparse_broadcast_to _unpack_dual _values adjoint alias
    as_strided broadcast_to ccol_indices chunk col_indices conj crow_indices detach diagonal dsplit
    expand expand_as hsplit imag indices lift_fresh linalg_diagonal mH mT matrix_H moveaxis movedim
    narrow numpy_T permute positive real row_indices select slice slice_inverse split
    split_with_sizes squeeze swapaxes swapdims t tensor_split transpose unbind unflatten unfold
    unsqueeze values view view_as view_as_complex view_as_real vsplit align_to refine_names rename
    _autocast_to_full_precision _autocast_to_reduced_precision coalesce pin_memory ravel reshape_as
    resolve_conj resolve_neg __iand__ __ilshift__ __ior__ __irshift__ __ixor__
    broadcast_in_dim collapse_view split_dim view_of view_of_dtype et_view
    access_subclass_inner_tensor
"""
_CONVOLUTION = "stride padding dilation transposed output_padding groups"
_FUSED = """flash_attention flash_attention_for_cpu efficient_attention cudnn_attention
    fused_attention_overrideable"""
_ATTENTIONS = [f"_scaled_dot_product_{kind}" for kind in _FUSED.split()]
# Products whose first argument is the left operand, however the right one is packed.
_PRODUCTS = """
    vdot imatmul __matmul__ scaled_mm _scaled_mm_v2 _weight_int8pack_mm _weight_int4pack_mm
    _weight_int4pack_mm_for_cpu _weight_int4pack_mm_with_scales_and_zeros _dyn_quant_matmul_4bit
    _mixed_dtypes_linear _sparse_semi_structured_linear mkldnn_linear _linear_pointwise _mkl_linear
    fbgemm_linear_fp16_weight fbgemm_linear_fp16_weight_fp32_activation fbgemm_linear_int8_weight
    fbgemm_linear_int8_weight_fp32_activation qlinear_pointwise linear_dynamic linear_dynamic_fp16
    linear_relu linear_relu_dynamic linear_relu_dynamic_fp16 linear_leaky_relu linear_tanh
    linearrelu int4mm_packed_weight_cpu mixed_linear mixed_mm da8w4_linear_cpu float8_linear_cpu
    wrapped_quantized_linear wrapped_fbgemm_linear_fp16_weight _wrapped_quantized_linear_prepacked
    linear_with_input_q_dq_qweight_dq_output_fp32 swizzle_mm swizzle_scaled_mm
    linear_with_input_q_dq_qweight_dq_relu_output_fp32
"""
_CONVOLUTIONS = """
    conv1d conv2d conv3d convrelu1d convrelu2d convrelu3d _convolution_mode mkldnn_convolution
    cudnn_convolution cudnn_convolution_relu cudnn_convolution_add_relu miopen_convolution
    miopen_convolution_relu miopen_convolution_add_relu miopen_depthwise_convolution
    _mps_convolution _nnpack_spatial_convolution _conv_depthwise2d conv_depthwise3d thnn_conv2d
    _slow_conv2d_forward slow_conv3d slow_conv3d_forward slow_conv_dilated2d slow_conv_dilated3d
"""
_TRANSPOSED = """
    conv_transpose1d conv_transpose2d conv_transpose3d slow_conv_transpose2d slow_conv_transpose3d
    cudnn_convolution_transpose miopen_convolution_transpose _mps_convolution_transpose
    conv_transpose1d_dynamic conv_transpose2d_dynamic conv_transpose3d_dynamic
"""
_PACKED_CONVOLUTIONS = """
    _convolution_pointwise qconv_pointwise qconv1d_pointwise qconv2d_pointwise qconv3d_pointwise
    conv1d_relu conv2d_relu conv3d_relu conv2d_add conv2d_add_relu conv1d_dynamic conv2d_dynamic
    conv3d_dynamic
"""
_QUANTIZED = "quant_min quant_max dtype"

# Each row has names, their parameters, and the formula for their FLOPs.
_CALLS: list[tuple[str, str, Callable[[f.OpCall], int] | None]] = [
    ("linear mm bmm matmul linalg_matmul mv dot _scaled_mm _int_mm", "input", f.product("input")),
    (_PRODUCTS, "", f.product(0)),
    ("addmm _addmm_activation", "self mat1", f.product("mat1")),
    ("addmv", "self mat", f.product("mat")),
    ("baddbmm", "self batch1", f.product("batch1")),
    ("addbmm", "self batch1", f.summed_batches),
    ("grouped_mm _grouped_mm", "", f.grouped_product),
    ("scaled_grouped_mm _scaled_grouped_mm _scaled_grouped_mm_v2", "", f.grouped_product),
    ("_mm_plus_mm", "", f.two_products),
    ("vecdot linalg_vecdot", "x y", f.vector_products),
    ("tensordot", "self other dims_self dims_other", f.tensordot),
    ("inner", "", f.tensordot),
    ("multi_dot linalg_multi_dot chain_matmul", "", f.chain),
    ("matrix_power linalg_matrix_power", "input n", f.matrix_power),
    ("bilinear", "input1 input2", f.bilinear),
    ("_trilinear", "", f.trilinear),
    ("linear_backward mkldnn_linear_backward", "", f.product_backward(gradient=1, left=0)),
    ("matmul_backward", "", f.product_backward(gradient=0, left=1)),
    ("einsum", "", f.einsum),
    (_CONVOLUTIONS, "input weight", f.convolution),
    (
        "convolution _convolution convolution_overrideable",
        f"input weight bias {_CONVOLUTION}",
        f.convolution,
    ),
    (_TRANSPOSED, "input weight", f.transposed_convolution),
    (_PACKED_CONVOLUTIONS, "", f.packed_convolution(transposed=False)),
    ("_convolution_transpose_pointwise", "", f.packed_convolution(transposed=True)),
    ("conv_tbc", "input weight", f.time_first_convolution),
    (
        "convolution_backward_overrideable",
        f"grad_output input weight {_CONVOLUTION} output_mask",
        f.convolution_backward,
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
    (
        "_scaled_dot_product_attention_math _scaled_dot_product_attention_math_for_mps "
        "flex_attention qscaled_dot_product",
        "query key value",
        f.attention,
    ),
    ("flex_attention_backward", "query key value", f.attention_backward),
    ("_cudnn_attention_forward", "query key value", f.unpacked(f.attention, 2)),
    ("_cudnn_attention_backward", "grad_out query key value", f.unpacked(f.attention_backward, 2)),
    ("_flash_attention_forward", "query key value", f.unpacked(f.attention, 1)),
    ("_flash_attention_backward", "grad_out query key value", f.unpacked(f.attention_backward, 1)),
    (
        "_efficient_attention_forward",
        "query key value bias cu_seqlens_q",
        f.unpacked(f.attention, 1),
    ),
    (
        "_efficient_attention_backward",
        "grad_out query key value bias out cu_seqlens_q",
        f.unpacked(f.attention_backward, 1),
    ),
    ("custom_sdpa", "query key value", f.cached_attention),
    ("sdpa_with_kv_cache", "query key value key_cache", f.cached_attention),
    (
        "custom_quantized_sdpa",
        "query key value start_pos attn_mask drpout_p is_causal scale q_zero_points q_scales "
        "k_zero_points k_scales v_zero_points v_scales is_seq_at_dim_2",
        f.cached_attention,
    ),
    (
        "_native_multi_head_attention",
        "query key value",
        f.projected_attention(lambda call: call.shape("key")[-2]),
    ),
    (
        "multi_head_attention_forward",
        "query key value",
        f.projected_attention(lambda call: call.shape("key")[0]),
    ),
    ("multiheadattention", "query key value", f.projected_attention(f.attended_keys)),
    ("_transformer_encoder_layer_fwd", "", f.encoder_layer),
    ("lstm gru rnn rnn_tanh rnn_relu _lstm_mps", "input", f.recurrent()),
    (
        "lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell",
        "input hx w_ih w_hh",
        f.recurrent("w_ih", "w_hh"),
    ),
    ("lstmcell grucell rnncell", "input", f.recurrent()),
    ("mkldnn_rnn_layer", "input weight0 weight1", f.recurrent("weight0", "weight1")),
    (
        "mkldnn_rnn_layer_backward",
        "input weight1 weight2",
        f.twice(f.recurrent("weight1", "weight2")),
    ),
    ("_cudnn_rnn miopen_rnn", "input weight", f.recurrent("weight")),
    ("_cudnn_rnn_backward miopen_rnn_backward", "input weight", f.twice(f.recurrent("weight"))),
    ("quantize_per_tensor dequantize_per_tensor", f"input scale zero_point {_QUANTIZED}", None),
    (
        "quantize_per_channel dequantize_per_channel",
        f"input scales zero_points axis {_QUANTIZED}",
        None,
    ),
    (
        "quantize_per_token dequantize_per_token quantize_per_channel_group "
        "dequantize_per_channel_group",
        f"input scales zero_points {_QUANTIZED}",
        None,
    ),
    ("quantize_affine dequantize_affine", "input block_size scale zero_point dtype", None),
]

# Each row has names, their parameters, and the formula for all of their results.
_SEVERAL: list[tuple[str, str, Callable[[f.OpCall], list[Value]]]] = [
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
    ("var_mean std_mean aminmax", "", f.equal_pair),
    ("nll_loss_forward nll_loss2d_forward", "", f.with_weight),
    ("split_copy split_with_sizes_copy unbind_copy", "input", f.pieces),
    (
        "convolution_backward linear_backward native_batch_norm_backward "
        "native_group_norm_backward native_layer_norm_backward",
        "",
        f.masked_gradients,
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
    """Look up an operator's short name or a module's class. An unknown name gets defaults."""
    listed = LISTED.get(name)
    if listed is None:
        # An op that works in place returns its first argument.
        in_place = name.endswith("_") and not name.endswith("__")
        plain = name.lower().replace("convtranspose", "conv_transpose").removesuffix("_")
        listed = LISTED.get(plain, Operator())._replace(view=in_place)
    bare = name.lower().replace("_", "").removesuffix("backward")
    kinds = (kind for kind, pattern in _KINDS.items() if re.fullmatch(pattern, bare))
    return listed._replace(kind=next(kinds, ""))


def short_name(target: str) -> str:
    """Shorten `aten.linear.default` or `torch.nn.functional.linear` to `linear`."""
    parts = target.split(".")
    overloaded = len(parts) == 3 and (parts[0] in ("aten", "prims") or parts[2] == "default")
    return (parts[1] if overloaded else parts[-1]) or target


def is_view(op: str, target: str, name: str) -> bool:
    """Return whether a call is a view. Its owner matters: `functional.unfold` is not one."""
    owner = target.rpartition(f".{name}")[0]
    return operator(name).view and (op == "call_method" or owner in _VIEW_OWNERS)


_VIEW_OWNERS = {
    *("aten", "prims", "torch", "torch.functional", "torch.Tensor"),
    *("export", "executorch_prim", "executorch.exir.memory"),
}
