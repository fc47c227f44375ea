"""The layouts of ExecuTorch's FlatBuffers as of release 1.6, in the notation of `Schema`.

Fields have ExecuTorch's own names, so that a decoded program can stand for a live one. The tests
compare what is decoded with what ExecuTorch's own readers give.
"""

from __future__ import annotations

from .flatbuffer import Schema

PROGRAM = Schema(
    b"ET12",
    Program="version:I execution_plan:[ExecutionPlan] constant_buffer:[Buffer] "
    "backend_delegate_data:[BackendDelegateInlineData] segments:[DataSegment] "
    "constant_segment:SubsegmentOffsets mutable_data_segments:[SubsegmentOffsets] "
    "named_data:[NamedData]",
    Buffer="storage:blob",
    BackendDelegateInlineData="data:blob",
    DataSegment="offset:Q size:Q",
    SubsegmentOffsets="segment_index:I offsets:[Q]",
    NamedData="key:str segment_index:I",
    ExecutionPlan="name:str container_meta_type:ContainerMetadata values:[EValue] inputs:[i] "
    "outputs:[i] chains:[Chain] operators:[Operator] delegates:[BackendDelegate] "
    "non_const_buffer_sizes:[q] _",
    ContainerMetadata="encoded_inp_str:str encoded_out_str:str",
    EValue="val:KernelTypes",
    KernelTypes="| Null Int Bool Double Tensor String IntList DoubleList BoolList TensorList "
    "OptionalTensorList",
    Null="",
    Int="int_val:q",
    Bool="bool_val:?",
    Double="double_val:d",
    Tensor="scalar_type:b _ sizes:[i] dim_order:[B] _ data_buffer_idx:I "
    "allocation_info:AllocationDetails _ shape_dynamism:b extra_tensor_info:ExtraTensorInfo",
    String="string_val:str",
    IntList="items:[q]",
    DoubleList="items:[d]",
    BoolList="items:[?]",
    TensorList="items:[i]",
    OptionalTensorList="items:[i]",
    AllocationDetails="memory_id:I memory_offset_low:I memory_offset_high:I",
    ExtraTensorInfo="mutable_data_segments_idx:Q fully_qualified_name:str location:b _ _",
    Chain="_ _ instructions:[Instruction] stacktrace_bytes:#[FrameList]",
    FrameList="items:[Frame]",
    Frame="filename:str lineno:i name:str context:str",
    Instruction="instr_args:InstructionArguments",
    InstructionArguments="| KernelCall DelegateCall MoveCall JumpFalseCall FreeCall",
    KernelCall="op_index:i args:[i]",
    DelegateCall="delegate_index:i args:[i] scratch:[DelegateScratch]",
    DelegateScratch="allocation:AllocationDetails size:Q",
    MoveCall="move_from:i move_to:i",
    JumpFalseCall="cond_value_index:i destination_instruction:i",
    FreeCall="value_index:i",
    Operator="name:str overload:str",
    BackendDelegate="id:str processed:BackendDelegateDataReference compile_specs:[CompileSpec]",
    BackendDelegateDataReference="location:b index:I",
    CompileSpec="key:str value:[B]",
)

FLAT_TENSOR = Schema(
    b"FT01",
    FlatTensor="version:I segments:[DataSegment] named_data:[NamedData]",
    DataSegment="offset:Q size:Q",
    NamedData="key:str segment_index:I tensor_layout:TensorLayout",
    TensorLayout="scalar_type:b sizes:[i] dim_order:[B]",
)

_END = "input_id:I output_id:I flags:I"
_PADDING = "padding_top:I padding_right:I padding_bottom:I padding_left:I"
XNNPACK_GRAPH = Schema(
    b"XN01",
    XNNGraph="_ xnodes:[XNode] xvalues:[XValue] _ _ _ _ _ constant_data:[ConstantDataOffset]",
    ConstantDataOffset="offset:Q size:Q named_key:str",
    XValue="xvalue_union:XValueUnion",
    XValueUnion="| TensorValue QuantizedTensorValue",
    TensorValue="datatype:h _ dims:[I] constant_buffer_idx:I external_id:I flags:I id_out:I",
    QuantizedTensorValue="tensor_value:TensorValue quant_params:QuantParams",
    QuantParams="| PerChannelQuant PerTensorQuant PerTokenDynamicQuant PerChannelGroupQuant",
    PerChannelQuant="scale:[f] channel_dim:i scale_buffer_idx:I num_scales:I",
    PerTensorQuant="scale:f zero_point:i",
    PerTokenDynamicQuant="num_nonbatch_dims:i",
    PerChannelGroupQuant="scale:[f] channel_dim:i group_size:i _ scale_buffer_idx:I num_scales:I",
    XNode="xnode_union:XNodeUnion debug_handle:I output_min_max:OutputMinMax",
    OutputMinMax="output_min:f output_max:f",
    XNodeUnion="| Add=Binary FullyConnected Softmax=Unary Sigmoid=Unary StaticTranspose "
    "Clamp=Unary Conv2d=Conv Div=Binary StaticResizeBilinear2D StaticConstantPad "
    "AvgPooling2d=Pooling Minimum=Binary DepthwiseConv2d=Conv MaxPooling2d=Pooling Multiply=Binary "
    "Subtract=Binary Floor=Unary Convert=Unary GlobalAvgPooling2d=Unary StaticReshape "
    "ArgMaxPooling2d SquareRoot=Unary Ceiling=Unary Hardswish=Unary LeakyReLU Maximum=Binary "
    "Negate=Unary Square=Unary ELU Abs=Unary PReLU=Binary Concatenate2=Cat Concatenate3=Cat "
    "Concatenate4=Cat StaticSlice ScaledDotProductAttention BatchMatrixMultiply=Binary "
    "Concatenate5=Cat ConvTranspose2d=Conv ReciprocalSquareRoot=Unary Log=Unary Gelu=Unary "
    "Tanh=Unary Exp=Unary Sin=Unary Copy=Unary Cos=Unary ApproxGelu=Unary",
    Unary=_END,
    Binary="input1_id:I input2_id:I output_id:I flags:I",
    FullyConnected="input1_id:I filter_id:I bias_id:I output_id:I flags:I",
    StaticTranspose=f"num_dims:I perm:[I] {_END}",
    StaticResizeBilinear2D=f"new_height:I new_width:I {_END}",
    StaticConstantPad=f"pre_paddings:[I] post_paddings:[I] padding_value:f {_END}",
    StaticReshape=f"num_dims:I new_shape:[I] {_END}",
    StaticSlice=f"num_dims:I offsets:[I] sizes:[I] {_END}",
    LeakyReLU=f"negative_slope:f {_END}",
    ELU=f"alpha:f {_END}",
    Cat="axis:I input1_id:I input2_id:I input3_id:I input4_id:I output_id:I flags:I input5_id:I",
    Conv=f"{_PADDING} kernel_height:I kernel_width:I subsampling_height:I subsampling_width:I "
    "dilation_height:I dilation_width:I group_input_channels:I group_output_channels:I groups:I "
    "adjustment_height:I adjustment_width:I input1_id:I filter_id:I bias_id:I output_id:I flags:I",
    Pooling=f"{_PADDING} pooling_height:I pooling_width:I stride_height:I stride_width:I "
    f"dilation_height:I dilation_width:I {_END}",
    ArgMaxPooling2d=f"{_PADDING} pooling_height:I pooling_width:I input_id:I output_value_id:I "
    "output_index_id:I flags:I",
    ScaledDotProductAttention="query_id:I key_id:I value_id:I scale_id:I mask_id:I output_id:I "
    "flags:I",
)

# Only what locates its weights.
VULKAN_GRAPH = Schema(
    b"VK00",
    VkGraph="_ _ values:[VkValue] _ _ constants:[VkBytes]",
    VkValue="value:GraphTypes",
    GraphTypes="| Null Int=Null Double=Null Bool=Null VkTensor",
    Null="",
    VkTensor="datatype:b dims:[I] constant_id:i",
    VkBytes="offset:Q size:Q named_key:str",
)

NATIVE_PROGRAM = Schema(
    b"NPTG",
    Program="_ methods:[Method]",
    Method="name:str graph:Graph constants:[NamedTensorRef] _ mutable_buffers:[MutableBufferSpec]",
    NamedTensorRef="name:str data_key:str meta:TensorMeta kind:b _",
    MutableBufferSpec="name:str fqn:str",
    Graph="nodes:[Node] _ _ tensor_values:[TensorValue]",
    TensorValue="name:str meta:TensorMeta",
    TensorMeta="dtype:b sizes:[Dim] _ _",
    Dim="min:q max:q=-1",
    Node="name:str op_kind:b target:str inputs:[NamedArgument] outputs:[Output] _",
    Output="name:str _ kind:b names:[str]",
    NamedArgument="name:str arg:Argument _",
    Argument="value:ArgumentValue",
    ArgumentValue="| TensorArg NoneArg IntArg FloatArg BoolArg StringArg ScalarTypeArg IntListArg "
    "FloatListArg BoolListArg TensorListArg OptionalTensorListArg GraphArg",
    TensorArg="ref:str",
    NoneArg="",
    IntArg="value:q ref:str",
    FloatArg="value:d ref:str",
    BoolArg="value:? ref:str",
    StringArg="value:str",
    ScalarTypeArg="dtype:b",
    IntListArg="values:[q] refs:[str]",
    FloatListArg="values:[d]",
    BoolListArg="values:[?]",
    TensorListArg="refs:[str]",
    OptionalTensorListArg="refs:[str] _",
    GraphArg="name:str graph:Graph",
)
