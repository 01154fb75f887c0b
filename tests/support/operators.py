"""Random operators on odd shapes, each with its result as plain NumPy computes it."""

import itertools
import math

import numpy as np

erf = np.vectorize(math.erf, otypes=[float])

ACTIVATIONS = {
    None: lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "gelu": lambda x: x * (1 + erf(x / math.sqrt(2))) / 2,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "tanh": np.tanh,
    "silu": lambda x: x / (1 + np.exp(-x)),
    "mish": lambda x: x * np.tanh(np.log1p(np.exp(x))),
}


def size(rng, most=70):
    return rng.choice(
        [n for n in (1, 2, 3, 5, 7, 16, 17, 23, 32, 33, 50, 65, 131, 300) if n <= most]
    )


def softmax(x, axis=-1):
    e = np.exp(x - x.max(axis, keepdims=True))
    return e / e.sum(axis, keepdims=True)


def convolve(x, weight, stride, pad, dilation, groups):
    rank = x.ndim - 2
    x = np.pad(x, [(0, 0), (0, 0), *zip(pad[:rank], pad[rank:], strict=True)])
    spans = [(k - 1) * d + 1 for k, d in zip(weight.shape[2:], dilation, strict=True)]
    out = 0
    for offsets in itertools.product(*map(range, weight.shape[2:])):
        cuts = zip(offsets, dilation, x.shape[2:], spans, stride, strict=True)
        window = x[(..., *(slice(o * d, o * d + n - span + 1, s) for o, d, n, span, s in cuts))]
        window = window.reshape(len(x), groups, -1, *window.shape[2:])
        taps = weight[(..., *offsets)].reshape(groups, -1, weight.shape[1])
        out = out + np.einsum("ngc...,gkc->ngk...", window, taps)
    return out.reshape(len(x), len(weight), *out.shape[3:])


def random_matmul(rng):
    spec = {"op": "matmul", "m": size(rng), "k": size(rng, 300), "n": size(rng, 131)}
    return spec | rng.choice([{}, {"batch": 3}, {"dtype": "float64"}]), lambda x, y: x @ y


def random_dense(rng):
    activation = rng.choice(list(ACTIVATIONS))
    spec = {"op": "dense", "m": size(rng), "k": size(rng, 300), "n": size(rng, 131)}
    spec |= {"bias": rng.random() < 0.7, "activation": activation}
    spec |= rng.choice([{}, {}, {"constant": []}])
    return spec, lambda x, weight, bias=0: ACTIVATIONS[activation](x @ weight.T + bias)


def random_convolution(rng):
    rank, activation = rng.choice([2, 2, 2, 3]), rng.choice([None, "relu", "silu"])
    kernel, stride, dilation = (
        [rng.choice(c) for _ in range(rank)] for c in ((1, 3, 2), (1, 1, 2, 3), (1, 1, 2))
    )
    pad = [rng.choice((0, 1, 2)) for _ in range(2 * rank)]
    if rng.random() < 0.2:
        kernel, stride, pad = [1] * rank, [1] * rank, [0] * 2 * rank
    groups, depth, width = rng.choice(
        [(1, 3, 20), (1, 33, 17), (1, 18, 40), (19, 1, 1), (3, 2, 5), (2, 4, 16), (5, 1, 2)]
    )
    sizes = {axis: 4 + size(rng, 33 if axis == "w" else 7) for axis in "dhw"[-rank:]}
    spec = {"op": f"conv{rank}d", "n": rng.choice([1, 2]), "c": groups * depth, "k": groups * width}
    spec |= sizes | {"kernel": kernel, "stride": stride, "pad": pad, "dilation": dilation}
    spec |= {"groups": groups, "bias": rng.random() < 0.5, "activation": activation}

    def expected(x, weight, bias=None):
        out = convolve(x, weight, stride, pad, dilation, groups)
        return ACTIVATIONS[activation](out if bias is None else out + bias.reshape(-1, *[1] * rank))

    return spec, expected


def random_rows(rng):
    def layer_norm(x, gamma, beta):
        return (x - x.mean(1, keepdims=True)) / np.sqrt(
            x.var(1, keepdims=True) + 1e-5
        ) * gamma + beta

    op, expected = rng.choice([("softmax", softmax), ("layer_norm", layer_norm)])
    return {"op": op, "rows": size(rng, 131), "cols": 2 + size(rng, 300)}, expected


def random_expr(rng):
    a, b, c = size(rng), size(rng), size(rng, 131)
    matrix, pair = {"x": [a, c]}, {"x": [a, c], "y": [b, c]}
    cases = [
        (
            "d[i,j] += (x[i,k] - y[j,k]) * (x[i,k] - y[j,k])\nout[i,j] = exp(-0.05 * d[i,j])",
            pair,
            lambda x, y: np.exp(-0.05 * ((x[:, None] - y) ** 2).sum(-1)),
        ),
        ("out[i,j] min= x[i,k] + y[j,k]", pair, lambda x, y: (x[:, None] + y).min(-1)),
        ("out[j,i] = 2 * x[i,j]", matrix, lambda x: 2 * x.T),
        ("out[j] += x[i,j]", matrix, lambda x: x.sum(0)),
        ("out += x[i,j] * x[i,j]", {"x": [a + 200, c + 200]}, lambda x: (x * x).sum()),
        ("out[j] max= x[i,j]", {"x": [40_000 + a, 3]}, lambda x: x.max(0)),
        (
            f"out[i,j] = x[i,{c - 1}-j] + j",
            matrix | {"out": [a, c]},
            lambda x: x[:, ::-1] + np.arange(c),
        ),
        (
            f"out[i] = x[i // {c}, i % {c}] * (x[i // {c}, i % {c}] > 0)",
            matrix | {"out": [a * c]},
            lambda x: np.maximum(x, 0).ravel(),
        ),
        ("out[i,j] = where(j <= i, x[i,j], -1)", matrix, lambda x: np.where(np.tri(a, c), x, -1)),
        (
            f"out[i,j] = where(j < {c}, x[i,j], y[i,j - {c}])",
            {"x": [a, c], "y": [a, b], "out": [a, b + c]},
            lambda x, y: np.hstack([x, y]),
        ),
        (
            "out[i,j] max= where(1 <= 2*j + r, x[i, 2*j + r - 1], -inf) + 0*w[r]",
            {"x": [a, 2 * c], "w": [3], "out": [a, c]},
            lambda x, w: np.maximum(
                np.maximum(x[:, ::2], x[:, 1::2]), np.c_[x[:, :1], x[:, 1:-1:2]]
            ),
        ),
        (
            "s[i,j] = tanh(x[i,j])\nout[i,j] = s[i,j] + s[i,j+2] - s[i+1,j+1]",
            {"x": [a + 1, c + 2], "out": [a, c]},
            lambda x: np.tanh(x[:-1, :-2]) + np.tanh(x[:-1, 2:]) - np.tanh(x[1:, 1:-1]),
        ),
        (
            "s[i,j] += x[i,k] * y[j,k]\nm[i] max= s[i,j]\ne[i,j] = exp(s[i,j] - m[i])\n"
            "t[i] += e[i,j]\nout[i,d] += e[i,j] / t[i] * y[j,d]",
            pair,
            lambda x, y: softmax(x @ y.T) @ y,
        ),
        (
            "m[j] max= x[i,j]\ne[i,j] = exp(x[i,j] - m[j])\n"
            "t[j] += e[i,j]\nout[i,j] = e[i,j] / t[j]",
            matrix,
            lambda x: softmax(x, 0),
        ),
        (
            "total[i] += x[i,j]\nlow[i] min= x[i,j]\n"
            "out[i,j] = x[i,j] if x[i,j] < 0 or j > 3 else 1",
            matrix,
            lambda x: {
                "total": x.sum(1),
                "low": x.min(1),
                "out": np.where((x < 0) | (np.arange(c) > 3), x, 1),
            },
        ),
        ("out[i,j] += x[i,k] * x[j,k]", matrix, lambda x: x @ x.T),
        ("out[i] += where(k <= i, x[k], 0)", {"x": [c], "out": [c]}, lambda x: x.cumsum()),
        (
            "out[b,j,i] = x[b,i,j] + y[i]",
            {"x": [3, a, c], "y": [a]},
            lambda x, y: x.transpose(0, 2, 1) + y,
        ),
    ]
    source, shapes, expected = rng.choice(cases)
    spec = {"op": "expr", "source": source, "shapes": shapes}
    return spec | rng.choice([{}, {}, {}, {"dtypes": {"x": "float64"}}]), expected


def random_operator(rng):
    """A workload, and a function from its inputs to its outputs by name."""
    kinds = [random_matmul, random_dense, random_rows, *[random_convolution, random_expr] * 3]
    spec, function = rng.choice(kinds)(rng)

    def expected(inputs):
        result = function(**{name: array.astype(float) for name, array in inputs.items()})
        return result if isinstance(result, dict) else {"out": result}

    return spec, expected


def random_inputs(tensors, seed=0):
    rng = np.random.default_rng(seed)
    return {t.name: rng.uniform(-1, 1, t.shape).astype(t.dtype) for t in tensors}


def assert_close(results, expected):
    assert results.keys() == expected.keys()
    for name, wanted in expected.items():
        scale = max(np.abs(wanted).max(), 1)
        np.testing.assert_allclose(results[name], wanted, rtol=0, atol=2e-5 * scale, strict=False)
        assert results[name].shape == np.shape(wanted)
