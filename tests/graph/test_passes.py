"""What the passes achieve. Each graph's values are also held against ONNX Runtime's."""

import numpy as np
import pytest

from tests.support.models import assert_tasks_match, model
from tuner.ir.value import Call, Op, walk

POSITIVE = np.linspace(0.5, 2, 8, dtype=np.float32)
DECOMPOSED_NORM = """(float[5,8] x) => (float[5,8] y) <float two = {2}, float tiny = {1e-5}> {
    m = ReduceMean<axes=[-1]>(x)
    d = Sub(x, m)
    s = Pow(d, two)
    v = ReduceMean<axes=[AXIS]>(s)
    e = Add(v, tiny)
    r = Sqrt(e)
    n = Div(d, r)
    g = Mul(n, gamma)
    y = Add(g, beta)
}"""


def labels(graph):
    return [call.task.label for call in graph.calls]


def ops_of(call):
    bodies = (statement.body for statement in call.task.program.statements)
    return [node.op for body in bodies for node in walk(body) if isinstance(node, Call)]


def test_shape_arithmetic_and_constant_subgraphs_are_folded():
    text = """(float[1,2,4,6] x) => (float[1,2,8,12] y) <int64[4] factors = {1,1,2,2}> {
        shape = Shape(x)
        sizes = Mul(shape, factors)
        big = Resize<mode="nearest">(x, , , sizes)
        square = MatMul(w, w)
        shift = ReduceSum<keepdims=0>(square)
        y = Add(big, shift)
    }"""
    graph = assert_tasks_match(model(text, w=(3, 3)))
    assert (labels(graph), graph.constants) == (["Resize+Add 2x4x6 -> 2x8x12"], ())


def test_dead_nodes_go_even_if_unsupported_and_equal_ones_run_once():
    text = """(float[4,8] x) => (float[4,8] y) {
        unused = NonZero(x)
        a = MatMul(x, w)
        b = MatMul(x, w)
        y = Mul(a, b)
    }"""
    assert labels(assert_tasks_match(model(text, w=(8, 8)))) == ["MatMul+Mul 4x8, 8x8 -> 4x8"]


def test_batch_norm_and_the_scaling_after_it_go_into_the_weights():
    text = """(float[1,3,6,6] x) => (float[1,8,6,6] y) {
        c = Conv<pads=[1,1,1,1]>(x, w, bias)
        n = BatchNormalization(c, gamma, beta, mean, var)
        s = Mul(n, scale)
        y = Relu(s)
    }"""
    vectors = dict.fromkeys(("bias", "gamma", "beta", "mean"), (8,))
    graph = assert_tasks_match(
        model(text, w=(8, 3, 3, 3), var=POSITIVE, scale=(8, 1, 1), **vectors)
    )
    [call] = graph.calls
    assert (ops_of(call).count(Op.MUL), len(graph.constants)) == (1, 2)


def test_a_layer_that_is_also_read_unscaled_keeps_its_weights():
    text = """(float[4,8] x) => (float[4,8] y, float[4,8] plain) {
        plain = MatMul(x, w)
        y = Mul(plain, scale)
    }"""
    [call] = assert_tasks_match(model(text, w=(8, 8), scale=(8,))).calls
    assert len(call.outputs) == 2


def test_decomposed_layer_norm_is_the_same_task_as_the_operator():
    whole = "(float[5,8] x) => (float[5,8] y) { y = LayerNormalization(x, gamma, beta) }"
    texts = whole, DECOMPOSED_NORM.replace("AXIS", "-1"), DECOMPOSED_NORM.replace("AXIS", "0")
    graphs = (assert_tasks_match(model(text, 17, gamma=(8,), beta=(8,))) for text in texts)
    operator, decomposed, lookalike = (list(graph.distinct) for graph in graphs)
    assert operator == decomposed != lookalike


@pytest.mark.parametrize(
    ("scaling", "product", "is_gelu"),
    [
        ("Div(x, root)", "p = Mul(x, t) y = Mul(p, half)", True),
        ("Mul(inverse, x)", "p = Mul(half, x) y = Mul(t, p)", True),
        ("Div(x, root)", "p = Mul(t, half) y = Mul(x, p)", True),
        ("Mul(x, root)", "p = Mul(x, t) y = Mul(p, half)", False),
        ("Div(x, root)", "p = Mul(z, t) y = Mul(p, half)", False),
    ],
)
def test_gelu_is_recognised_in_any_order_and_nothing_else_is(scaling, product, is_gelu):
    text = f"""(float[20] x, float[20] z) => (float[20] y)
    <float root = {{1.4142135}}, float inverse = {{0.70710678}},
     float one = {{1}}, float half = {{0.5}}>
    {{ s = {scaling} e = Erf(s) t = Add(e, one) {product} }}"""
    [call] = assert_tasks_match(model(text)).calls
    assert (ops_of(call) == [Op.GELU]) == is_gelu


def test_channels_stay_innermost_from_the_first_convolution_to_the_last():
    text = """(float[1,3,10,12] x) => (float[1,7,5,6] y) {
        a = Conv<pads=[1,1,1,1]>(x, w1)
        b = MaxPool<kernel_shape=[2,2], strides=[2,2]>(a)
        c = Conv(b, w2)
        d = Add(c, b)
        e = Concat<axis=1>(b, d)
        f = Conv(e, w3)
        y = Sigmoid(f)
    }"""
    graph = assert_tasks_match(model(text, w1=(8, 3, 3, 3), w2=(8, 8, 1, 1), w3=(7, 16, 1, 1)))
    assert labels(graph) == [
        "Conv 3x10x12, 8x3x3x3 -> 10x12x8",
        "MaxPool 10x12x8 -> 5x6x8",
        "Conv+Add 5x6x8, 8x8 -> 5x6x8",
        "Concat 5x6x8, 5x6x8 -> 5x6x16",
        "Conv+Sigmoid 5x6x16, 7x16 -> 7x5x6",
    ]


def test_attention_needs_no_kernel_for_its_reshapes_and_transpositions():
    text = """(float[2,5,12] x) => (float[2,5,12] y)
    <int64[4] heads = {2,5,3,4}, int64[3] merged = {2,5,12}> {
        p = MatMul(x, w)
        h = Reshape(p, heads)
        q = Transpose<perm=[0,2,1,3]>(h)
        k = Transpose<perm=[0,2,3,1]>(h)
        s = MatMul(q, k)
        a = Softmax(s)
        c = MatMul(a, q)
        t = Transpose<perm=[0,2,1,3]>(c)
        y = Reshape(t, merged)
    }"""
    graph = assert_tasks_match(model(text, w=(12, 12)))
    assert [call.task.op for call in graph.calls] == ["matmul", "matmul", "softmax", "matmul"]


def test_padding_and_a_gated_activation_fuse_into_the_convolution():
    text = """(float[1,4,7,7] x) => (float[1,8,3,3] y) <int64[8] pads = {0,0,0,0,0,0,1,1}> {
        p = Pad(x, pads)
        c = Conv<strides=[2,2]>(p, w)
        s = Sigmoid(c)
        y = Mul(c, s)
    }"""
    assert len(assert_tasks_match(model(text, w=(8, 4, 3, 3))).calls) == 1


def test_outputs_may_be_inputs_constants_or_one_tensor_twice():
    text = """(float[2,3] x) => (float[2,3] x, float[3] w, float[6] a, float[3,2] b) {
        r = Relu(x)
        a = Reshape(r, flat)
        b = Reshape(r, tall)
    }"""
    assert len(assert_tasks_match(model(text, w=(3,), flat=[6], tall=[3, 2])).calls) == 4


def test_a_very_deep_graph_needs_no_recursion():
    steps = "\n".join(f"t{n + 1} = Neg(t{n})" for n in range(3000))
    graph = assert_tasks_match(model(f"(float[4] t0) => (float[4] t3000) {{ {steps} }}"))
    assert len(graph.distinct) <= 2
