"""Every ONNX operator that can be imported, and the function that defines it."""

from functools import partial

from onnx import TensorProto

from tuner.frontends.onnx import adapters
from tuner.frontends.onnx.handler import Handler
from tuner.nn import (
    activations,
    arithmetic,
    attention,
    bits,
    deformable,
    determinant,
    elementary,
    fourier,
    generators,
    indexing,
    linear,
    masks,
    movement,
    ngrams,
    noise,
    normalization,
    packed,
    padding,
    quantized,
    reductions,
    regions,
    resize,
    scatter,
    selection,
    sequences,
    signal_tables,
    transposed_conv,
    unique,
    unpooling,
    warps,
    windows,
)

_UNARY = (
    *("Abs", "Neg", "Sign", "Floor", "Ceil", "Round", "Reciprocal", "Sqrt", "Not", "Erf"),
    *("Exp", "Expm1", "Log", "Log1p", "Sin", "Cos", "Tan", "Asin", "Acos", "Atan"),
    *("Sinh", "Cosh", "Tanh", "Asinh", "Acosh", "Atanh"),
    *("Relu", "Sigmoid", "Mish", "Softplus", "Softsign"),
)
_BINARY = ("Add", "Sub", "Mul", "Div", "And", "Or", "Xor", "Equal", "Less", "Greater")
_REDUCTIONS = ("Sum", "Mean", "Max", "Min", "Prod", "L1", "L2")
_IN_FLOAT32 = {"stash_type": TensorProto.FLOAT}
_OF_8_BIT_FLOATS = ("saturate", "round_mode")
_COORDINATES = {"coordinate_transformation_mode": "coordinates"}
_LAST = {"select_last_index": "last"}

HANDLERS = (
    # Element by element
    *(Handler(op, activations.UNARY[op.lower()]) for op in _UNARY),
    Handler("HardSwish", activations.UNARY["hard_swish"]),
    Handler("IsNaN", activations.UNARY["is_nan"]),
    Handler("IsInf", elementary.is_infinite, since=10),
    Handler("LeakyRelu", activations.leaky_relu),
    Handler("PRelu", activations.prelu),
    Handler("Elu", activations.elu),
    Handler("Celu", activations.celu, since=12),
    Handler("Shrink", activations.shrink),
    Handler("Selu", activations.selu),
    Handler("HardSigmoid", activations.hard_sigmoid),
    Handler("Swish", activations.swish),
    Handler("Gelu", activations.gelu),
    Handler("Clip", adapters.clip_by_attributes),
    Handler("Clip", activations.clip, since=11),
    *(Handler(op, arithmetic.BINARY[op.lower()]) for op in _BINARY),
    Handler("LessOrEqual", arithmetic.BINARY["less_equal"]),
    Handler("GreaterOrEqual", arithmetic.BINARY["greater_equal"]),
    Handler("Sum", partial(arithmetic.combined, "add")),
    Handler("Min", partial(arithmetic.combined, "min")),
    Handler("Max", partial(arithmetic.combined, "max")),
    Handler("Mean", arithmetic.mean),
    Handler("Pow", arithmetic.power),
    Handler("Mod", arithmetic.modulo),
    *(Handler(f"Bitwise{op}", bits.BINARY[op.lower()], since=18) for op in ("And", "Or", "Xor")),
    Handler("BitwiseNot", bits.inverted, since=18),
    Handler("BitShift", bits.shift, since=11),
    Handler("BitCast", bits.reinterpreted, since=26),
    Handler("Where", arithmetic.select),
    Handler("Cast", adapters.cast, ignored=_OF_8_BIT_FLOATS),
    Handler("CastLike", adapters.cast_like, ignored=_OF_8_BIT_FLOATS),
    # Layers
    Handler("MatMul", linear.matmul),
    Handler("Gemm", linear.gemm, renamed={"transA": "transpose_a", "transB": "transpose_b"}),
    Handler("Einsum", linear.einsum),
    Handler("Det", determinant.determinant, since=11),
    Handler("Attention", attention.attention, since=23),
    Handler("Conv", windows.conv),
    Handler("DeformConv", deformable.deform_conv, since=19),
    Handler("ConvTranspose", transposed_conv.conv_transpose),
    *(Handler(op, partial(adapters.recurrent, op)) for op in ("RNN", "GRU", "LSTM")),
    Handler("QuantizeLinear", quantized.quantize, since=10, ignored=_OF_8_BIT_FLOATS),
    Handler("DequantizeLinear", packed.dequantize, since=10),
    Handler("DynamicQuantizeLinear", quantized.dynamic_quantize, since=11),
    Handler("MatMulInteger", quantized.matmul_integer, since=10),
    Handler("ConvInteger", quantized.conv_integer, since=10),
    Handler("QLinearMatMul", quantized.qlinear_matmul, since=10),
    Handler("QLinearConv", quantized.qlinear_conv, since=10),
    # Reductions and normalisations
    *(Handler(f"Reduce{op}", partial(reductions.reduced, op.lower())) for op in _REDUCTIONS),
    Handler("ReduceSumSquare", partial(reductions.reduced, "sum_square")),
    Handler("ReduceLogSum", partial(reductions.reduced, "log_sum")),
    Handler("ReduceLogSumExp", partial(reductions.reduced, "log_sum_exp")),
    Handler("ArgMax", partial(reductions.position_of, "max"), renamed=_LAST),
    Handler("ArgMin", partial(reductions.position_of, "min"), renamed=_LAST),
    Handler("CumSum", reductions.cumulative_sum),
    Handler("CumProd", reductions.cumulative_product, since=26),
    Handler("MaxPool", windows.max_pool_with_indices),
    Handler("MaxUnpool", unpooling.max_unpool),
    Handler("Col2Im", unpooling.columns_to_image, since=18),
    Handler("AveragePool", windows.average_pool),
    Handler("LpPool", windows.lp_pool),
    Handler("GlobalLpPool", windows.global_lp_pool),
    Handler("GlobalAveragePool", windows.global_average_pool),
    Handler("GlobalMaxPool", windows.global_max_pool),
    Handler("Softmax", partial(adapters.over_trailing_axes, normalization.softmax)),
    Handler("Softmax", partial(adapters.over_one_axis, normalization.softmax), since=13),
    Handler("LogSoftmax", partial(adapters.over_trailing_axes, normalization.log_softmax)),
    Handler("LogSoftmax", partial(adapters.over_one_axis, normalization.log_softmax), since=13),
    Handler("BatchNormalization", adapters.batch_norm, ignored=["momentum"]),
    Handler("LayerNormalization", normalization.layer_norm, only=_IN_FLOAT32),
    Handler("RMSNormalization", normalization.rms_norm, only=_IN_FLOAT32),
    Handler("InstanceNormalization", normalization.instance_norm),
    Handler("GroupNormalization", partial(normalization.group_norm, per_group=True), since=18),
    Handler("GroupNormalization", normalization.group_norm, since=21, only=_IN_FLOAT32),
    Handler("MeanVarianceNormalization", normalization.mean_variance_norm),
    Handler("LpNormalization", normalization.lp_norm),
    Handler("LRN", normalization.local_response_norm),
    # Constants and movement
    Handler("Constant", adapters.constant),
    Handler("ConstantOfShape", adapters.constant_of_shape),
    Handler("Shape", adapters.shape_of),
    Handler("Size", adapters.size_of),
    Handler("Range", generators.count_up, only=_IN_FLOAT32),
    Handler("EyeLike", generators.eye_like),
    Handler("Identity", adapters.identity),
    Handler("Dropout", adapters.dropout_with_float_mask, ignored=["ratio"]),
    Handler("Dropout", adapters.dropout, since=10, ignored=["ratio", "seed"]),
    Handler("Reshape", movement.reshape),
    Handler("Flatten", movement.flatten_to_matrix),
    Handler("Squeeze", movement.squeeze),
    Handler("Unsqueeze", movement.unsqueeze),
    Handler("Transpose", movement.transpose),
    Handler("Slice", movement.slice_along),
    Handler("Split", movement.split_along),
    Handler("Concat", movement.concat),
    Handler("Expand", movement.expand),
    Handler("Tile", movement.tile),
    Handler("Trilu", movement.triangle),
    Handler("DepthToSpace", movement.depth_to_space),
    Handler("SpaceToDepth", movement.space_to_depth),
    Handler("Pad", adapters.pad_by_attributes),
    Handler("Pad", padding.pad, since=11),
    # At positions that are data
    Handler("Gather", indexing.gather),
    Handler("GatherElements", indexing.gather_elements),
    Handler("GatherND", indexing.gather_nd),
    Handler("OneHot", indexing.one_hot),
    Handler("ReverseSequence", indexing.reverse_sequences, since=10),
    Handler("TensorScatter", scatter.overwrite_steps, since=24),
    Handler("Scatter", scatter.scatter_elements),
    Handler("ScatterElements", scatter.scatter_elements),
    Handler("ScatterND", scatter.scatter_nd),
    Handler("TopK", selection.top_k, ignored=["sorted"]),
    Handler("Hardmax", adapters.hardmax_of_rows),
    Handler("Hardmax", selection.hardmax, since=13),
    Handler("NonMaxSuppression", selection.non_max_suppression),
    Handler("NonZero", masks.nonzero),
    Handler("Compress", masks.compress),
    Handler("Unique", unique.unique, since=11, renamed={"sorted": "is_sorted"}),
    Handler("TfIdfVectorizer", ngrams.count_ngrams),
    # Signals
    Handler("DFT", adapters.dft_by_attribute, since=17),
    Handler("DFT", fourier.dft, since=20),
    Handler("STFT", fourier.stft, since=17),
    *(
        Handler(f"{kind}Window", partial(signal_tables.cosine_window, weights), since=17)
        for kind, weights in signal_tables.WINDOWS.items()
    ),
    Handler("HammingWindow", signal_tables.hamming_window, since=29),
    Handler("MelWeightMatrix", signal_tables.mel_weights, since=17),
    # Random
    Handler("RandomUniform", noise.uniform),
    Handler("RandomUniformLike", noise.uniform_like),
    Handler("RandomNormal", noise.normal),
    Handler("RandomNormalLike", noise.normal_like),
    Handler("Bernoulli", noise.bernoulli, since=15),
    Handler("Multinomial", noise.multinomial),
    # Sequences
    Handler("SequenceEmpty", sequences.empty, since=11),
    Handler("SequenceConstruct", sequences.construct, since=11),
    Handler("SequenceLength", sequences.length_of, since=11),
    Handler("SequenceAt", sequences.item_at, since=11),
    Handler("SequenceInsert", sequences.insert, since=11),
    Handler("SequenceErase", sequences.erase, since=11),
    Handler("SplitToSequence", sequences.split, since=11),
    Handler("ConcatFromSequence", sequences.joined, since=11),
    # Images
    Handler("Upsample", adapters.resize_by_scales),
    Handler("Resize", adapters.resize_by_scales),
    Handler("Resize", resize.resize, since=11, renamed=_COORDINATES),
    Handler("AffineGrid", warps.affine_grid, since=20),
    Handler("GridSample", warps.grid_sample),
    Handler("RoiAlign", partial(regions.roi_align, coordinates="output_half_pixel")),
    Handler("RoiAlign", regions.roi_align, since=16, renamed=_COORDINATES),
    Handler("MaxRoiPool", regions.max_roi_pool),
)
BY_FUNCTION = frozenset(
    {"GeGLU", "SwiGLU", "ThresholdedRelu", "CenterCropPad", "RotaryEmbedding"}
    | {"NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"}
    | {"LinearAttention", "CausalConvWithState", "GroupedMatMul", "LogCumSumExp"}
)
"""These have no handler: ONNX defines them by other operators."""
WITH_GRAPHS = frozenset({"If", "Loop", "Scan", "SequenceMap"})
COMPOUND = BY_FUNCTION | WITH_GRAPHS
OPERATORS = COMPOUND | {handler.op for handler in HANDLERS}


def find_handler(op: str, opset: int) -> Handler | None:
    """The one for that opset; or if all are for later ones, the first of those."""
    own = sorted((h for h in HANDLERS if h.op == op), key=lambda handler: handler.since)
    return next((h for h in reversed(own) if h.since <= opset), own[0]) if own else None
