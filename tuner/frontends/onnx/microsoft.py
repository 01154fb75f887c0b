"""ONNX Runtime's own operators, which its optimiser, quantiser and model builder write."""

from functools import partial

from onnx import NodeProto, TensorProto

from tuner.frontends.onnx import adapters
from tuner.frontends.onnx.extension import Extension
from tuner.nn import (
    activations,
    embedding,
    fused,
    grouped_query,
    low_bit,
    multi_head,
    normalization,
    packed,
    qlinear,
    quantized,
    rotary,
)

_DOMAIN = "com.microsoft"
_IN_FLOAT32 = {"stash_type": TensorProto.FLOAT}
_TRANSPOSED = {"transA": "transpose_a", "transB": "transpose_b"}
_LAYER_NORM_SINCE = 17
_BEYOND_GROUPED_QUERY = (
    *("head_sink", "k_scale", "v_scale", "q_norm_weight", "k_norm_weight", "query_seqlens"),
)

_HANDLERS = (
    # Attention
    Extension(
        "Attention",
        multi_head.self_attention,
        only={"do_rotary": 0, "past_present_share_buffer": 0},
        ignored=["rotary_embedding_dim"],
        refused={6: "past_sequence_length"},
    ),
    Extension(
        "MultiHeadAttention",
        multi_head.multi_head_attention,
        refused={8: "past_sequence_length", 9: "cache_indirection"},
    ),
    Extension(
        "GroupQueryAttention",
        grouped_query.grouped_query_attention,
        only={"causal": 1, "qk_output": 0, "sliding_window_cache": 0, "kv_cache_bit_width": 0}
        | {"k_quant_type": "NONE", "v_quant_type": "NONE"},
        ignored=["q_norm_epsilon", "k_norm_epsilon", "qk_norm_epsilon"],
        refused=dict(enumerate(_BEYOND_GROUPED_QUERY, 11)),
    ),
    Extension(
        "RotaryEmbedding", rotary.rotary_embedding, only={"is_packed_batching": 0, "scale": 1.0}
    ),
    # Fused steps
    Extension(
        "EmbedLayerNormalization",
        embedding.embed_and_normalize,
        ignored=["mask_index_type"],
        typed_as=2,
    ),
    Extension("SkipLayerNormalization", fused.skip_layer_norm),
    Extension("SkipSimplifiedLayerNormalization", fused.skip_rms_norm),
    Extension("Gelu", activations.UNARY["gelu"]),
    Extension("BiasGelu", partial(fused.biased_gelu, "none")),
    Extension("FastGelu", partial(fused.biased_gelu, "tanh")),
    Extension("QuickGelu", adapters.quick_gelu),
    Extension(
        "FusedMatMul",
        fused.transposed_matmul,
        renamed=_TRANSPOSED | {"transBatchA": "rows_first_a", "transBatchB": "rows_first_b"},
    ),
    # Weights of a few bits
    Extension(
        "MatMulNBits",
        low_bit.matmul_low_bit,
        renamed={"K": "depth", "N": "columns"},
        only={"weight_prepacked": 0},
        refused={4: "g_idx"},
    ),
    Extension("GatherBlockQuantized", packed.gather_blocks, typed_as=2),
    # Bytes
    Extension("QuantizeLinear", quantized.quantize),
    Extension("DequantizeLinear", packed.dequantize, typed_as=1),
    Extension("QLinearAdd", partial(qlinear.binary, "add")),
    Extension("QLinearMul", partial(qlinear.binary, "mul")),
    Extension("QLinearSigmoid", partial(qlinear.unary, activations.UNARY["sigmoid"])),
    Extension("QLinearLeakyRelu", qlinear.leaky_relu),
    Extension("QLinearSoftmax", qlinear.softmax),
    Extension("QLinearAveragePool", qlinear.average_pool),
    Extension("QLinearGlobalAveragePool", qlinear.global_average_pool),
    Extension("QLinearConcat", qlinear.concat),
    Extension("QLinearWhere", qlinear.select),
    Extension("QGemm", qlinear.gemm, renamed=_TRANSPOSED),
    Extension("MatMulIntegerToFloat", qlinear.matmul_to_float, typed_as=2),
    Extension("DynamicQuantizeMatMul", qlinear.dynamic_matmul),
)
_AMONG_STANDARD = (
    Extension("SimplifiedLayerNormalization", normalization.rms_norm, only=_IN_FLOAT32, typed_as=1),
    Extension("LayerNormalization", adapters.layer_norm_alone, only=_IN_FLOAT32, typed_as=1),
)
"""ONNX Runtime puts these in ONNX's own domain."""
EXTENSIONS = {(_DOMAIN, handler.op): handler for handler in _HANDLERS} | {
    (domain, handler.op): handler for handler in _AMONG_STANDARD for domain in ("", "ai.onnx")
}


def find_extension(node: NodeProto, opset: int) -> Extension | None:
    if node.op_type == "LayerNormalization" and opset >= _LAYER_NORM_SINCE:
        return None
    return EXTENSIONS.get((node.domain, node.op_type))
