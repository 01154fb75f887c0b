"""Convolutions, and what is fused after them, agree with PyTorch."""

from functools import partial

import numpy as np
import pytest

from tests.support.catalogue import check_operators, run_graphs, with_nan
from tests.support.nodes import node_model, run_node
from tests.support.oracles import F, case, positive
from tuner.frontends.onnx.model import open_model

FUSED = "bias=true batch_norm=true epsilon=0.01 scale=true"


def fused(convolve, activate):
    def oracle(x, weight, bias, gamma, beta, mean, variance, scale, shift):
        normalized = F.batch_norm(convolve(x, weight, bias), mean, variance, gamma, beta, eps=0.01)
        return activate((normalized.transpose(1, -1) * scale + shift).transpose(1, -1))

    return oracle


def test_transposed():
    check_operators(
        case(
            "conv_transpose1d n=2 c=3 w=11 k=3 groups=3 kernel=3 stride=2 dilation=3 output_pad=1",
            partial(F.conv_transpose1d, stride=2, dilation=3, groups=3, output_padding=1),
        ),
        case(
            f"conv_transpose2d n=1 c=4 h=3 w=5 k=6 groups=2 kernel=2,3 pad=0,1 {FUSED} "
            "activation=mish",
            fused(partial(F.conv_transpose2d, groups=2, padding=(0, 1)), F.mish),
            variance=positive,
        ),
        case(
            "conv_transpose3d n=1 c=3 d=2 h=3 w=5 k=5 kernel=4 stride=2 pad=1 activation=relu",
            lambda x, weight: F.conv_transpose3d(x, weight, stride=2, padding=1).relu(),
            x=with_nan,
        ),
        # With this many filters, phases of the height and width start at steps of their own.
        case(
            "conv_transpose3d n=2 c=4 d=2 h=3 w=5 k=34 groups=2 kernel=2,4,7 stride=2,2,3 "
            "pad=0,1,2",
            partial(F.conv_transpose3d, stride=(2, 2, 3), padding=(0, 1, 2), groups=2),
        ),
        # With this many channels, each tap's products are computed apart and then added.
        case(
            "conv_transpose2d n=1 c=66 h=3 w=5 k=6 groups=2 kernel=3 stride=2 pad=1 output_pad=1,0",
            partial(F.conv_transpose2d, stride=2, padding=1, output_padding=(1, 0), groups=2),
            x=with_nan,
        ),
    )


def test_plain():
    check_operators(
        # Along its height, the only window lies wholly in the padding.
        case(
            "conv2d n=1 c=3 h=1 w=5 k=4 kernel=1 stride=3,1 pad=1",
            partial(F.conv2d, stride=(3, 1), padding=1),
        ),
        case(
            f"conv1d n=2 c=6 w=37 k=4 groups=2 kernel=3 stride=2 dilation=2 pad=1 {FUSED} "
            "activation=silu",
            fused(partial(F.conv1d, groups=2, stride=2, dilation=2, padding=1), F.silu),
            variance=positive,
        ),
        case(
            "conv2d n=1 c=5 h=7 w=19 k=5 groups=5 kernel=3 pad=1 scale=true dtype=float16",
            lambda x, w, scale, shift: F.conv2d(x, w * scale.view(5, 1, 1, 1), shift, 1, 1, 1, 5),
            x=with_nan,
        ),
        case(
            "conv3d n=1 c=3 d=3 h=5 w=7 k=5 kernel=1,3,2 batch_norm=true",
            lambda x, weight, gamma, beta, mean, variance: F.batch_norm(
                F.conv3d(x, weight), mean, variance, gamma, beta
            ),
            variance=positive,
        ),
    )


@pytest.mark.parametrize("sides", [(7,), (3, 4, 5)])
def test_whole_offsets_shift_a_deformed_convolution_of_any_rank(sides):
    rng, rank = np.random.default_rng(0), len(sides)
    x, weight = (rng.random(s, np.float32) for s in ((2, 3, *sides), (4, 3, *[2] * rank)))
    offset = np.zeros((2, 2**rank, rank, *np.subtract(sides, 1)), np.float32)
    offset[:, :, -1] = 1
    model, feeds = node_model("DeformConv", [x, weight, offset.reshape(2, -1, *offset.shape[3:])])
    [results] = run_graphs([(*open_model(model, None, {}).extract(), feeds)])
    shifted = np.concatenate([x[..., 1:], 0 * x[..., :1]], -1)
    np.testing.assert_allclose(results["out0"], run_node("Conv", shifted, weight), 1e-5)
