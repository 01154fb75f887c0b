"""Tiny models that carry state, and ONNX Runtime fed by hand to compare with."""

import numpy as np

from tests.support.models import model, onnx_runtime

CACHE = {"present.*": "past.*"}
HEADS, DEPTH, WORDS = 2, 8, 50


def decoder(layers=2):
    """Attention over a cache of keys and values, with a mask that covers the past."""
    width = HEADS * DEPTH
    names = [f"{layer}.{kind}" for layer in range(layers) for kind in ("key", "value")]
    cached = "".join(f", float[batch, {HEADS}, past, {DEPTH}] past_{n}" for n in range(len(names)))
    given = "".join(f", float[batch, {HEADS}, ?, {DEPTH}] present_{n}" for n in range(len(names)))
    weights, nodes = {"table": (WORDS, width)}, []
    for n in range(layers):
        for kind in "qkv":
            weights[f"w{kind}{n}"] = width, width
            nodes += [
                f"{kind}a{n} = MatMul(x{n}, w{kind}{n})",
                f"{kind}b{n} = Reshape({kind}a{n}, split)",
                f"{kind}{n} = Transpose<perm=[0, 2, 1, 3]>({kind}b{n})",
            ]
        nodes += [
            f"present_{2 * n} = Concat<axis=2>(past_{2 * n}, k{n})",
            f"present_{2 * n + 1} = Concat<axis=-2>(past_{2 * n + 1}, v{n})",
            f"turned{n} = Transpose<perm=[0, 1, 3, 2]>(present_{2 * n})",
            f"scores{n} = MatMul(q{n}, turned{n})",
            f"masked{n} = Add(scores{n}, bias)",
            f"shares{n} = Softmax(masked{n})",
            f"mixed{n} = MatMul(shares{n}, present_{2 * n + 1})",
            f"back{n} = Transpose<perm=[0, 2, 1, 3]>(mixed{n})",
            f"flat{n} = Reshape(back{n}, joined)",
            f"x{n + 1} = Add(x{n}, flat{n})",
        ]
    body = "\n".join(nodes)
    proto = model(
        f"""(int64[batch, new] ids, float[batch, total] mask{cached})
            => (float[batch, new, {width}] y{given})
            <int64[4] split = {{0, 0, {HEADS}, {DEPTH}}}, int64[3] joined = {{0, 0, {width}}},
             int64[2] middle = {{1, 2}}> {{
            x0 = Gather(table, ids)
            bias = Unsqueeze(mask, middle)
            {body}
            y = Identity(x{layers})
        }}""",
        **weights,
    )
    dotted = {f"{s}_{n}": f"{s}.{own}" for s in ("past", "present") for n, own in enumerate(names)}
    for value in (*proto.graph.input, *proto.graph.output):
        value.name = dotted.get(value.name, value.name)
    for side in (side for node in proto.graph.node for side in (node.input, node.output)):
        side[:] = [dotted.get(name, name) for name in side]
    return proto


def steps(lengths, batch=2, seed=0):
    """The decoder's inputs for one run after another."""
    rng = np.random.default_rng(seed)
    return [
        {
            "ids": rng.integers(0, WORDS, (batch, new)),
            "mask": rng.normal(size=(batch, total)).astype("float32"),
        }
        for new, total in zip(lengths, np.cumsum(lengths), strict=True)
    ]


def empty_cache(batch=2, layers=2):
    names = (f"past.{layer}.{kind}" for layer in range(layers) for kind in ("key", "value"))
    return {name: np.zeros((batch, HEADS, 0, DEPTH), "float32") for name in names}


def by_hand(proto, state, runs):
    """What a stream should return. `state` starts it, and `present*` feeds `past*`."""
    for feeds in runs:
        results = onnx_runtime(proto, feeds | state)
        state = {name: results.pop(name.replace("past", "present")) for name in state}
        yield results
