"""ONNX Runtime's attention operators give what it gives, at any length."""

import numpy as np
import pytest

import tuner
from tests.support.microsoft import (
    assert_agrees,
    assert_close,
    changed,
    floats,
    in_numpy,
    microsoft_node,
    with_free_sizes,
)
from tests.support.models import onnx_runtime
from tuner.base.errors import InputError
from tuner.frontends.onnx.model import open_model

TOKENS, PAST = ("batch", "tokens"), ("batch", None, "past")
GROUPED_SIZES = dict.fromkeys(("in0", "in1", "in2"), TOKENS) | {
    "in3": PAST,
    "in4": PAST,
    "in5": ["batch"],
}


def int32(values):
    return np.array(values, np.int32)


def grouped(batch=1, tokens=3, past=4, dtype=np.float32, pairs=8, swapped=None, **attributes):
    inputs = [
        floats(batch, tokens, 128, dtype=dtype),
        *(floats(batch, tokens, 64, dtype=dtype, seed=seed) for seed in (1, 2)),
        *(floats(batch, 2, past, 32, dtype=dtype, seed=seed) for seed in (3, 4)),
        int32([past + tokens - 1] * batch),
        int32(past + tokens),
    ]
    if attributes.get("do_rotary"):
        inputs += [floats(12, pairs, dtype=dtype, seed=seed) for seed in (5, 6)]
    attributes = {"num_heads": 4, "kv_num_heads": 2} | attributes
    fed = (*range(7), 9, 10)
    return microsoft_node("GroupQueryAttention", changed(inputs, swapped), fed, 3, **attributes)


@pytest.mark.parametrize(
    "case",
    [
        {},
        {"batch": 2, "past": 0, "swapped": {3: None, 4: None}},
        {"batch": 2, "tokens": 1, "scale": 0.3, "smooth_softmax": 0},
        {"swapped": {0: floats(1, 3, 256), 1: None, 2: None}, "do_rotary": 1},
        {"do_rotary": 1, "pairs": 16, "dtype": np.float16},
        {"do_rotary": 1, "rotary_interleaved": 1},
        {"do_rotary": 1, "swapped": {9: np.array([[7, 2, 11]])}},
        {"do_rotary": 1, "past": 0, "swapped": {9: np.array([[7, 2, 11]])}},
        {"local_window_size": 2},
        {"softcap": 0.3, "swapped": {10: floats(1, 4, 3, 7)}},
        {"batch": 2, "tokens": 1, "swapped": {10: floats(1, 1, 1, 5)}},
    ],
)
def test_grouped_query_attention_agrees(case):
    assert_agrees(*grouped(**case))


def test_a_decoder_runs_at_any_length_and_refuses_unused_room():
    how = {"do_rotary": 1, "local_window_size": 5}
    proto = with_free_sizes(grouped(**how)[0], **GROUPED_SIZES)
    module = tuner.compile(proto, threads=1)
    for sizes in ((2, 7, 0), (3, 1, 9), (1, 4, 8), (1, 1, 0)):
        feeds = grouped(*sizes, **how)[1]
        assert_close(module.run(feeds), onnx_runtime(proto, feeds))
    padded = grouped(2, 7, 0, **how)[1] | {"in5": int32([6, 3])}
    got, wanted = module.run(padded), onnx_runtime(proto, padded)
    got["out0"][1, 4:] = wanted["out0"][1, 4:] = 0
    assert_close(got, wanted)
    for sizes, last, total, problem in [
        ((2, 1, 6), [6, 4], 7, "seqlens_k must be"),
        ((2, 1, 6), [6, 7], 7, "seqlens_k must be"),
        ((2, 3, 0), [2, -1], 3, "seqlens_k must be"),
        ((2, 3, 0), [2, 3], 3, "seqlens_k must be"),
        ((1, 1, 8), [3], 4, "unused room"),
        ((1, 3, 8), [2], 3, "unused room"),
        ((1, 1, 12), [12], 13, "end after 12 positions"),
    ]:
        with pytest.raises(InputError, match=problem):
            module.run(grouped(*sizes, **how)[1] | {"in5": int32(last), "in6": int32(total)})


def test_the_layers_of_a_decoder_share_their_checks():
    def pauses(layers):
        proto = with_free_sizes(grouped()[0], **GROUPED_SIZES)
        for layer in range(layers - 1):
            proto.graph.node.append(proto.graph.node[-1])
            earlier, later = proto.graph.node[-2:]
            earlier.output[:] = [later.input[0] + str(layer)]
            later.input[0] = earlier.output[0]
        return len(open_model(proto, None, None).imported().pauses)

    assert pauses(5) == pauses(1)


@pytest.mark.parametrize(
    ("case", "problem"),
    [
        ({"swapped": {11: floats(4)}}, "input head_sink of GroupQueryAttention"),
        ({"swapped": {2: None}}, "both keys and values"),
        ({"swapped": {4: None}}, "both past keys and past values"),
        ({"swapped": {3: floats(4)}}, "past needs four axes"),
        ({"swapped": {5: None}}, "lacks its input seqlens_k"),
        ({"swapped": {5: int32([6, 6])}}, "a number for each sequence"),
        ({"swapped": {6: int32([7, 7])}}, "must be one number"),
        ({"swapped": {7: None}, "do_rotary": 1}, "needs cos_cache"),
        ({"pairs": 24, "do_rotary": 1}, "no 24 pairs"),
        ({"swapped": {10: floats(1, 3, 3, 7)}}, "do not broadcast"),
        ({"kv_num_heads": 0}, "must be positive"),
        ({"num_heads": 3}, "not 3 equal heads"),
        ({"causal": 0}, "causal=0 is not supported"),
        ({"smooth_softmax": 1}, "smooth_softmax=1 is not supported"),
        ({"local_window_size": 0}, "window must be"),
    ],
)
def test_bad_grouped_query_attention_is_refused(case, problem):
    with pytest.raises(InputError, match=problem):
        in_numpy(*grouped(**case))


WITH_STARTS = int32([5, 4, 1, 2])
MASKS = [
    None,
    int32([5, 2]),
    WITH_STARTS,
    int32([[1, 1, 0, 1, 1], [0, 0, 0, 0, 0]]),
    (floats(2, 3, 5) > 0).astype(np.int32),
]


def multi_head(swapped=None, outputs=3, **attributes):
    inputs = [
        *(floats(2, 3, 8, seed=seed) for seed in range(3)),
        *(floats(24), None, None),
        *(floats(2, 2, 2, 4, seed=seed) for seed in range(2)),
    ]
    inputs, attributes = changed(inputs, swapped), {"num_heads": 2} | attributes
    return microsoft_node("MultiHeadAttention", inputs, (0, 1, 2, 4, 6, 7), outputs, **attributes)


def projecting(swapped=None, outputs=2, **attributes):
    inputs = [floats(2, 3, 6), floats(6, 24), floats(24), None, floats(2, 2, 2, 2, 4)]
    inputs, attributes = changed(inputs, swapped), {"num_heads": 2} | attributes
    return microsoft_node("Attention", inputs, (0, 3, 4), outputs, **attributes)


@pytest.mark.parametrize("unidirectional", [0, 1])
@pytest.mark.parametrize("mask", MASKS)
def test_masks_agree(mask, unidirectional):
    how = {"unidirectional": unidirectional, "mask_filter_value": -30.0}
    assert_agrees(*projecting({3: mask}, **how))
    if mask is not WITH_STARTS:
        assert_agrees(*multi_head({4: mask}, **how))


NO_PAST = {6: None, 7: None}


@pytest.mark.parametrize(
    "case",
    [
        multi_head({3: None, 5: floats(1, 2, 3, 5)}, scale=0.7),
        multi_head(NO_PAST | {1: floats(2, 5, 8), 2: floats(2, 5, 12), 3: floats(28)}, 1),
        multi_head(NO_PAST | {1: floats(2, 2, 5, 4), 2: floats(2, 2, 5, 4, seed=1)}, 1),
        projecting({4: None, 5: floats(2, 1, 3, 3)}, scale=0.7),
        projecting({4: None}, 1, qkv_hidden_sizes=[6, 6, 12]),
    ],
)
def test_other_forms_agree(case):
    assert_agrees(*case)


def test_attention_runs_at_any_length():
    sizes = {"in0": TOKENS, "in3": ("batch", "total"), "in4": (None, *PAST)}
    proto = with_free_sizes(projecting({3: MASKS[3]}, unidirectional=1)[0], **sizes)
    module = tuner.compile(proto, threads=1)
    for batch, tokens, past in ((1, 5, 0), (3, 1, 6), (2, 4, 3)):
        mask = np.ones((batch, past + tokens), np.int32)
        mask[-1, -1] = 0
        feeds = {"in0": floats(batch, tokens, 6), "in3": mask, "in4": floats(2, batch, 2, past, 4)}
        assert_close(module.run(feeds), onnx_runtime(proto, feeds))


def test_multi_head_attention_takes_free_sizes():
    sizes = dict.fromkeys(("in0", "in1", "in2"), TOKENS) | {"in6": PAST, "in7": PAST}
    proto, feeds = multi_head({4: MASKS[1]}, unidirectional=1)
    assert_agrees(with_free_sizes(proto, in4=["batch"], **sizes), feeds)


def rotary(x=(2, 3, 16), positions=((4, 0, 8), (1, 2, 3)), pairs=4, **attributes):
    inputs = [floats(*x), np.array(positions), floats(9, pairs), floats(9, pairs, seed=1)]
    return microsoft_node("RotaryEmbedding", inputs, (0, 1), **attributes)


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize(
    "case",
    [
        {},
        {"positions": [6]},
        {"x": (2, 2, 3, 8)},
        {"pairs": 2, "rotary_embedding_dim": 4, "num_heads": 2},
    ],
)
def test_rotary_embeddings_agree(case, interleaved):
    proto, feeds = rotary(**case, interleaved=interleaved)
    assert_agrees(with_free_sizes(proto, in0=["batch"] if "x" in case else TOKENS), feeds)


@pytest.mark.parametrize(
    ("case", "problem"),
    [
        (multi_head({1: None, 2: None}), "packed ones are not supported"),
        (multi_head({8: int32(2)}), "input past_sequence_length of MultiHeadAttention"),
        (multi_head({4: int32([1] * 8)}), r"mask of shape \[8\] is not supported"),
        (multi_head({4: int32([[1] * 4] * 2)}), "does not fit 2 sequences of 5 keys"),
        (multi_head({3: floats(23)}), "cannot be split"),
        (multi_head(outputs=4), "output 4 of .* is not supported"),
        (multi_head(num_heads=None), "lacks its attribute num_heads"),
        (projecting(do_rotary=1), "do_rotary=1 is not supported"),
        (projecting(qkv_hidden_sizes=[8, 8]), "cannot be split"),
        (projecting({4: floats(2, 2, 2, 4)}), "differ in type, or in shape"),
        (projecting({3: floats(2, 5)}), "must hold integers"),
        (rotary(positions=[7]), "out of range"),
        (rotary(positions=[-1]), "out of range"),
        (rotary(positions=[[1, 2]]), "a position for each token"),
        (rotary(rotary_embedding_dim=8), "needs num_heads"),
        (rotary(is_packed_batching=1), "is_packed_batching=1 is not supported"),
    ],
)
def test_other_bad_attention_is_refused(case, problem):
    with pytest.raises(InputError, match=problem):
        in_numpy(*case)
