"""The transformer's parts agree with PyTorch."""

from functools import partial

import numpy as np

from tests.support.catalogue import check_operators, with_nan
from tests.support.oracles import F, case, torch

attend = F.scaled_dot_product_attention


def with_a_blind_query(mask):
    mask[0, 0, 1] = False
    return mask


def feed_forward(x, gamma, beta, up, up_bias, down, down_bias):
    inner = F.relu(F.linear(F.layer_norm(x, gamma.shape, gamma, beta, 0.1), up, up_bias))
    return x + F.linear(inner, down, down_bias)


def encoder_layer(x, mask, *weights):
    layer = torch.nn.TransformerEncoderLayer(15, 3, 19, 0, "gelu", batch_first=True).double()
    projections = torch.cat(weights[0:6:2]), torch.cat(weights[1:6:2])
    ordered = (*projections, *weights[6:8], *weights[10:14], *weights[8:10], *weights[14:])
    layer.load_state_dict(dict(zip(layer.state_dict(), ordered, strict=True)))
    return layer(x, src_key_padding_mask=mask.flatten(1)).detach()


def embedding(ids, table, positions, segment_ids, segments, gamma, beta):
    total = F.embedding(ids, table) + positions[:5] + F.embedding(segment_ids, segments)
    return F.layer_norm(total, gamma.shape, gamma, beta)


def test_attention():
    check_operators(
        case(
            "attention batch=2 heads=3 queries=5 keys=19 depth=7 mask=bool",
            attend,
            mask=with_a_blind_query,
            q=with_nan,
        ),
        case(
            "attention heads=4 key_heads=2 queries=9 depth=3 causal=true scale=2 dtype=float16",
            partial(attend, is_causal=True, scale=2, enable_gqa=True),
        ),
    )


def test_blocks():
    check_operators(
        case(
            "feed_forward tokens=7 width=13 hidden=29 norm=pre activation=relu epsilon=0.1",
            feed_forward,
            x=with_nan,
        ),
        case(
            "encoder_layer batch=2 tokens=7 width=15 heads=3 hidden=19 "
            "mask=additive mask_shape=2,1,1,7",
            encoder_layer,
            mask=lambda mask: np.where(mask > 0.5, -np.inf, mask),
        ),
        case("embedding batch=2 tokens=5 vocabulary=9 width=21 positions=6 segments=11", embedding),
    )
