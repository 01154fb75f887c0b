"""The workloads of `catalogue.py`, each with the libraries' ways to compute it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from catalogue_peers import Onnx, OpenCv, Peer, Torch
from peers import Spec

from tuner.cli.arguments import parse_workload


@dataclass(frozen=True)
class Row:
    words: str
    peers: Sequence[Peer]
    goal: float = 0.7
    against: str | None = None
    """The row whose kernel the goal is held against, instead of the fastest library."""
    output: str = "out"
    """The one that is compared with the peers' results."""
    inputs: Mapping[str, Callable[[Any], Any]] = field(default_factory=dict)
    """They change the random ones: floats in (-1, 1), and integers over their whole range."""
    tolerance: float = 1e-4
    """As a share of the largest result."""

    @property
    def spec(self) -> Spec:
        return parse_workload(self.words.split())


def _positive(array: Any) -> Any:
    return np.abs(array) + 0.1


def _small(weight: Any) -> Any:
    """Scaled as trained weights are, so that activations do not saturate."""
    return weight / np.sqrt(weight.shape[-1])


def _feed_forward(torch, x, up_weight, up_bias, down_weight, down_bias, gamma, beta):
    layers = torch.nn.functional
    inner = layers.gelu(layers.linear(x, up_weight, up_bias))
    total = layers.linear(inner, down_weight, down_bias).add_(x)
    return layers.layer_norm(total, gamma.shape, gamma, beta)


def _folded_depthwise(torch, x, weight, gamma, beta, mean, variance):
    weight, bias = torch.nn.utils.fuse_conv_bn_weights(
        weight, None, mean, variance, 1e-5, gamma, beta
    )
    return lambda: torch.conv2d(x, weight, bias, 1, 1, 1, len(weight)).relu_()


def _stacked_lstm(torch, x, **weights):
    def by_gates(tensor):
        admit, emit, forget, cell = tensor.chunk(4)
        return torch.cat([admit, forget, cell, emit])

    layers = torch.nn.LSTM(x.shape[2], weights["r0"].shape[2], num_layers=2)
    for number, own in enumerate(layers.all_weights):
        w, r, biases = (weights[f"{letter}{number}"][0] for letter in "wrb")
        for parameter, given in zip(own, (w, r, *biases.chunk(2)), strict=True):
            parameter.copy_(by_gates(given))
    return lambda: layers(x)[0]


_LINEAR_RES = "linear_res m=512 k=768 n=768"
_LINEAR_RES_PEERS = (
    Onnx("linear = MatMul(x, weight) out = Add(linear, res)", "out, linear"),
    Torch(lambda torch, x, weight, res: x @ weight + res),
)
_DECODE, _DENSE = "dense m=1 k=2048 n=2048", "dense m=128 k=768 n=3072"
_DENSE_PEERS = (
    Onnx("out = Gemm<transB=1>(x, weight)"),
    Torch(lambda torch, x, weight: torch.nn.functional.linear(x, weight)),
)
_BY_TOKEN = "Transpose<perm=[0,2,1,3]>"

ROWS = {
    "linear_res": Row(_LINEAR_RES, _LINEAR_RES_PEERS, 1.1),
    "linear_res-float16": Row(
        f"{_LINEAR_RES} dtype=float16", _LINEAR_RES_PEERS[:1], 0.95, "linear_res", tolerance=2e-3
    ),
    "linear_res-bfloat16": Row(
        f"{_LINEAR_RES} dtype=bfloat16", _LINEAR_RES_PEERS[1:], 0.95, "linear_res", tolerance=2e-2
    ),
    "dense-decode": Row(_DECODE, _DENSE_PEERS),
    "dense-decode-float16": Row(
        f"{_DECODE} dtype=float16", _DENSE_PEERS, 1.5, "dense-decode", tolerance=2e-3
    ),
    "dense": Row(_DENSE, _DENSE_PEERS),
    "dense-int8": Row(
        f"{_DENSE} dtype=int8",
        [
            Onnx("out = MatMulInteger(x, w)", weights=lambda x, weight: {"w": weight.T}),
            Torch(lambda torch, x, weight: torch._int_mm(x, weight.T)),
        ],
        1.3,
        "dense",
    ),
    "attention": Row(
        "attention heads=12 queries=512 depth=64",
        [
            Onnx("out = Attention(q, k, v)"),
            Onnx(
                f"""turned = {_BY_TOKEN}(q) packed = Reshape(turned, merged)
                mixed = com.microsoft.MultiHeadAttention<num_heads=12>(packed, k, v)
                heads = Reshape(mixed, split) out = {_BY_TOKEN}(heads)""",
                weights=lambda **_: {"merged": [1, 512, 768], "split": [1, 512, 12, 64]},
            ),
            Torch(lambda torch, q, k, v: torch.nn.functional.scaled_dot_product_attention(q, k, v)),
        ],
        1.0,
    ),
    "feed_forward": Row(
        "feed_forward tokens=128 width=768 hidden=3072",
        [
            Onnx(
                """up = Gemm<transB=1>(x, up_weight, up_bias) inner = Gelu(up)
                down = Gemm<transB=1>(inner, down_weight, down_bias) total = Add(down, x)
                out = LayerNormalization(total, gamma, beta)"""
            ),
            Torch(_feed_forward),
        ],
        1.0,
        inputs={"up_weight": _small, "down_weight": _small},
    ),
    "conv_transpose3d": Row(
        "conv_transpose3d n=1 c=64 d=8 h=16 w=16 k=32 kernel=4 stride=2 pad=1",
        [
            Onnx("out = ConvTranspose<strides=[2,2,2], pads=[1,1,1,1,1,1]>(x, weight)"),
            Torch(lambda torch, x, weight: torch.conv_transpose3d(x, weight, None, 2, 1)),
        ],
        1.0,
    ),
    "lstm": Row(
        "lstm steps=64 batch=8 width=256 hidden=256 layers=2",
        [
            Onnx(
                """first = LSTM<hidden_size=256>(x, w0, r0, b0) inner = Squeeze(first, ways)
                second = LSTM<hidden_size=256>(inner, w1, r1, b1) out = Squeeze(second, ways)""",
                weights=lambda **_: {"ways": [1]},
            ),
            Torch(_stacked_lstm, prepares=True),
        ],
        1.0,
        inputs=dict.fromkeys(("w0", "r0", "w1", "r1"), _small),
    ),
    "convolution": Row(
        "conv2d n=1 c=144 h=56 w=56 k=144 groups=144 kernel=3 pad=1 batch_norm=true "
        "activation=relu",
        [
            Onnx(
                """sums = Conv<group=144, pads=[1,1,1,1]>(x, weight)
                normal = BatchNormalization(sums, gamma, beta, mean, variance) out = Relu(normal)"""
            ),
            Torch(_folded_depthwise, prepares=True),
        ],
        inputs={"variance": _positive},
    ),
    "normalisation": Row(
        "group_norm shape=2,320,32,32 groups=32",
        [
            Onnx("out = GroupNormalization<num_groups=32>(x, gamma, beta)"),
            Torch(lambda torch, x, gamma, beta: torch.group_norm(x, 32, gamma, beta)),
        ],
    ),
    "element-wise": Row(
        "activation kind=mish shape=1,64,104,104",
        [Onnx("out = Mish(x)"), Torch(lambda torch, x: torch.nn.functional.mish(x))],
    ),
    "reduction": Row(
        "pool kind=max shape=1,64,112,112 kernel=3 stride=2 pad=1",
        [
            Onnx("out = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(x)"),
            Torch(lambda torch, x: torch.max_pool2d(x, 3, 2, 1)),
        ],
    ),
    "movement": Row(
        "transpose shape=1,64,112,112 perm=0,2,3,1",
        [
            Onnx("out = Transpose<perm=[0,2,3,1]>(x)"),
            Torch(lambda torch, x: x.permute(0, 2, 3, 1).contiguous()),
        ],
    ),
    "image": Row(
        "resize h=1080 w=1920 size=640",
        [OpenCv(lambda cv2, x: cv2.resize(x[0], (640, 640))[None])],
        # OpenCV rounds its weights, so a pixel may differ by one.
        tolerance=4e-3,
    ),
    "selection": Row(
        "top_k shape=64,32000 k=50",
        [
            Onnx("out, indices = TopK(x, k)", "out, indices", lambda x: {"k": [50]}),
            Torch(lambda torch, x: x.topk(50).values),
        ],
    ),
}
