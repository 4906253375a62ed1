"""The ops that onnxruntime's optimizers and quantizers write, which it calls contrib ops. None is evaluated.

Each is given as `inputs -> outputs | attributes`. A parameter is a type variable or a dtype; `?` makes it optional, and
`*` lets the last one repeat. These ops gain attributes without getting a new version, so a node that has one which
is not listed here counts as unknown.
"""

from onnx import AttributeProto

DOMAIN = "com.microsoft"

_WINDOW = "auto_pad dilations kernel_shape pads strides"
_FUSED_CONV = f"T T T? T? -> T | {_WINDOW} group activation activation_params"
_POOL = f"T -> T | {_WINDOW} ceil_mode count_include_pad storage_order"
_NORMALIZATION = "axis=-1 epsilon=1e-5 stash_type=1"
_ATTENTION = "num_heads scale mask_filter_value unidirectional"
_PROJECTING = f"{_ATTENTION} do_rotary rotary_embedding_dim past_present_share_buffer qkv_hidden_sizes"
_QUANTIZED_UNARY = "T float T? float T? -> T"
_QUANTIZED_BINARY = "T float T? T float T? float T? -> T"

OPS = {
    "": {
        "LayerNormalization": f"T V V? -> V U? U? | {_NORMALIZATION}",  # before ONNX had it
        "SimplifiedLayerNormalization": f"T V -> V U? | {_NORMALIZATION}",
    },
    "com.microsoft": {
        "Gelu": "T -> T",
        "FastGelu": "T T? -> T",
        "BiasGelu": "T T -> T",
        "QuickGelu": "T -> T | alpha",
        "SkipLayerNormalization": "T T T T? T? -> T U? U? T? | epsilon",
        "SkipSimplifiedLayerNormalization": "T T T T? -> T U? U? T? | epsilon",
        "EmbedLayerNormalization": "I I? T T T? T T I? I? -> T I? T? | epsilon mask_index_type",
        "QEmbedLayerNormalization": "I I? Q Q Q? Q Q I? T T T? T T Q Q Q? Q Q -> T I | epsilon",
        "FusedMatMul": "T T -> T | alpha transA transB transBatchA transBatchB",
        "FusedGemm": "T T T? -> T | alpha beta transA transB activation activation_alpha activation_beta"
        " activation_gamma",
        "FusedConv": _FUSED_CONV,
        "Attention": f"T T T? M? T? T? M? -> T T? | {_PROJECTING}",
        "QAttention": f"A B T T T M? A? B? T? -> T T? | {_PROJECTING}",
        "MultiHeadAttention": f"T T? T? T? M? T? T? T? M? M? -> T T? T? S? | {_ATTENTION}",
        "GroupQueryAttention": "T T? T? C? C? M M T? T? int64? T? T? -> T C? C? T? | num_heads kv_num_heads scale"
        " softcap do_rotary rotary_interleaved local_window_size smooth_softmax qk_output",
        "RotaryEmbedding": "T M T T -> T | num_heads rotary_embedding_dim interleaved is_packed_batching scale",
        "MatMulNBits": "T B T Z? G? T? -> T | K N bits block_size accuracy_level",
        "MatMulBnb4": "T B T -> T | K N block_size quant_type training_mode transB",
        "GatherBlockQuantized": "Q I T Q? -> T | bits block_size gather_axis quantize_axis",
        "DynamicQuantizeMatMul": "T B T B? T? -> T",
        "MatMulIntegerToFloat": "A B T T A? B? T? -> T",
        "DynamicQuantizeLSTM": "T W W T? int32? T? T? T? T W T W -> T? T? T? | hidden_size direction input_forget"
        " clip activations",
        "QuantizeLinear": "T T Q? -> Q | axis",
        "DequantizeLinear": "Q T Q? -> T | axis",
        "QGemm": "A T A B T B C? T? Y? -> Y | alpha transA transB",
        "QLinearAdd": _QUANTIZED_BINARY,
        "QLinearMul": _QUANTIZED_BINARY,
        "QLinearSigmoid": _QUANTIZED_UNARY,
        "QLinearLeakyRelu": f"{_QUANTIZED_UNARY} | alpha",
        "QLinearSoftmax": f"{_QUANTIZED_UNARY} | axis opset",
        "QLinearAveragePool": f"{_QUANTIZED_UNARY} | {_WINDOW} ceil_mode count_include_pad channels_last",
        "QLinearGlobalAveragePool": f"{_QUANTIZED_UNARY} | channels_last",
        "QLinearConv": f"A float A W float W float Y B? -> Y | {_WINDOW} group channels_last",
        "QLinearConcat": "S T V* -> T | axis",
        "QLinearWhere": "bool T S T T S T S T -> T",
        "NhwcMaxPool": _POOL,
    },
    "com.microsoft.nchwc": {
        "Conv": _FUSED_CONV,
        "MaxPool": _POOL,
        "AveragePool": _POOL,
        "GlobalMaxPool": "T -> T",
        "GlobalAveragePool": "T -> T",
        "Upsample": "T -> T | scales mode coordinate_transformation_mode",
        "ReorderInput": "T -> T | channels_last",
        "ReorderOutput": "T -> T | channels_last channels",
    },
}

# An attribute has one type in all these ops. Those that are not named here are integers.
ATTRIBUTE_TYPES = {
    name: kind
    for kind, names in (
        (AttributeProto.FLOAT, "alpha beta clip epsilon mask_filter_value scale softcap"),
        (AttributeProto.FLOAT, "activation_alpha activation_beta activation_gamma"),
        (AttributeProto.FLOATS, "activation_params"),
        (AttributeProto.INTS, "dilations kernel_shape pads qkv_hidden_sizes scales strides"),
        (AttributeProto.STRING, "activation auto_pad coordinate_transformation_mode direction mode"),
        (AttributeProto.STRINGS, "activations"),
    )
    for name in names.split()
}


def definition_of(domain: str, op_type: str, opset: int) -> str | None:
    in_force = opset == 1 if domain else op_type != "LayerNormalization" or opset < 17
    return OPS.get(domain, {}).get(op_type) if in_force else None
