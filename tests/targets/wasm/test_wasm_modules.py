"""Each module runs from Python and, through its loader, under Node."""

import re
from pathlib import Path

import numpy as np
import pytest

import tuner
from tests.support.models import NETWORK_SHAPES, assert_matches, model, network, onnx_runtime
from tests.support.sized import assert_runs, feeds_at
from tests.support.stateful import CACHE, WORDS, by_hand, decoder, empty_cache, steps

WASM = {"target": "wasm", "name": "model"}


def assert_answers(answer, wanted):
    got = {n: np.array(t["data"], wanted[n].dtype).reshape(t["shape"]) for n, t in answer.items()}
    assert_matches(got, wanted)


def test_a_static_model_and_what_its_loader_refuses(in_node):
    tuner.compile(network(), input_shapes=NETWORK_SHAPES, threads=2, **WASM).save("out")
    module = tuner.load("out", threads=2)
    feeds = feeds_at(module)
    assert module.unchecked is None
    assert_matches(module.run(feeds), wanted := onnx_runtime(network(), feeds))
    assert '"x": Tensor<Float32Array, [2, 3, 12, 12]> | Float32Array;' in types()

    damaged = bytearray(Path("out/weights.bin").read_bytes())
    damaged[-100] ^= 1
    Path("damaged").write_bytes(damaged)
    result, *faults = in_node(
        """
        const model = await load(), [{ x }] = feeds;
        answer([
          plain(model.run({ x: x.data })),
          await failure(() => model.run({})),
          await failure(() => model.run({ x, z: x })),
          await failure(() => model.run({ x: [...x.data] })),
          await failure(() => model.run({ x: x.data.subarray(1) })),
          await failure(() => model.run({ x: { ...x, shape: [3, 2, 12, 12] } })),
          await failure(() => model.stream()),
          await failure(() => load({ threads: 0 })),
          await failure(() => load({ weights: "damaged" })),
          await failure(() => load({ weights: new Uint8Array(64) })),
          await failure(() => (model.close(), model.run({ x }))),
        ]);""",
        feeds,
    )
    assert_answers(result, wanted)
    expected = ["x is missing", "no input z", "as a Float32Array", "has 863 elements"]
    expected += ["cannot be [3,2,12,12]", "--carry", "threads:", "damaged", "damaged", "closed"]
    for fault, words in zip(faults, expected, strict=True):
        assert words in fault


def types():
    return Path("out/model.d.mts").read_text()


def test_branches_loops_and_sizes_from_data(in_node):
    proto = model(
        """(float[n,4] x, bool c, int64 turns) => (float[] y, int64[] at) {
            b = If(c) <
                then_branch = t () => (float[] p) { p = MatMul(x, w) },
                else_branch = e () => (float[] q) { q = Concat<axis=0>(x, x) }>
            y = Loop(turns, , b) <body = l (int64 i, bool go, float[] a) => (bool on, float[] z) {
                on = Identity(go)
                z = Sin(a)
            }>
            positive = Relu(x)
            at = NonZero(positive)
        }""",
        w=(4, 6),
    )
    cases = [
        {"n": n, "c": c, "turns": t} for n, c, t in ((3, True, 2), (5, False, 0), (0, True, 1))
    ]
    module = assert_runs(proto, *cases, **WASM)
    module.save("out")
    runs = [
        feeds_at(module, n=case.pop("n")) | {name: np.array(v) for name, v in case.items()}
        for case in cases
    ]
    answers = in_node("const m = await load(); answer(feeds.map(f => plain(m.run(f))))", *runs)
    for answer, feeds in zip(answers, runs, strict=True):
        assert_answers(answer, onnx_runtime(proto, feeds))


def test_a_stream_outlives_a_failed_run(in_node):
    module = tuner.compile(decoder(1), carry=CACHE, **WASM)
    module.save("out")
    runs = steps([5, 1, 20])
    wanted = list(by_hand(decoder(1), empty_cache(layers=1), runs))
    bad = runs[1] | {"ids": np.full_like(runs[1]["ids"], WORDS)}
    stream = module.stream()
    assert_matches(stream.run(runs[0]), wanted[0])
    with pytest.raises(tuner.InputError, match=f"ids holds the index {WORDS}"):
        stream.run(bad)
    with pytest.raises(tuner.InputError, match="'y' is given 2 along axis 1"):
        stream.run(runs[1], out={"y": np.empty((2, 2, 16), "float32")})
    assert_matches(stream.run(runs[1]), wanted[1])

    assert "stream(): Stream" in types()
    first, fault, *others = in_node(
        """
        const stream = (await load()).stream(), run = (n) => plain(stream.run(feeds[n]));
        answer([run(0), await failure(() => run(3)), run(1), run(2), (stream.reset(), run(0))]);""",
        *runs,
        bad,
    )
    assert "out of range" in fault
    for answer, own in zip([first, *others], [*wanted, wanted[0]], strict=True):
        assert_answers(answer, own)


def test_threads_give_the_bits_that_one_gives(in_node):
    spec = {"op": "dense", "m": "rows", "k": 256, "n": 256}
    weight = np.random.default_rng(0).normal(size=(256, 256)).astype("f4")
    tuner.compile(spec, constants={"weight": weight}, threads=3, **WASM).save("out")
    x = np.random.default_rng(1).normal(size=(200, 256)).astype("f4")
    one, three = (tuner.load("out", threads).run({"x": x})["out"] for threads in (1, 3))
    assert np.array_equal(one, three)
    assert one == pytest.approx(x @ weight.T, abs=1e-3)
    assert in_node(
        """
        const [one, three] = [await load({ threads: 1 }), await load({ threads: 3 })];
        let differences = 0;
        for (let rows = 0; rows < 300; rows += 3) {
          const x = { data: new Float32Array(rows * 256).map(Math.random), shape: [rows, 256] };
          const [a, b] = [one, three].map((model) => model.run({ x }).out.data);
          differences += a.filter((value, at) => value !== b[at]).length;
        }
        answer([one.threads, three.threads, differences]);"""
    ) == [1, 3, 0]


def test_sizes_beyond_32_bits_are_refused_and_not_cut(in_node):
    outer = model("(float[n,1] a, float[1,m] b) => (float[n,m] y) { y = Add(a, b) }")
    tuner.compile(outer, **WASM).save("out")
    fault, after = in_node(
        """
        const model = await load();
        const run = (n, m) => model.run({
          a: { data: new Float32Array(n).fill(1), shape: [n, 1] },
          b: { data: new Float32Array(m).fill(2), shape: [1, m] },
        });
        answer([await failure(() => run(2 ** 15, 2 ** 15 + 1)), plain(run(1, 1))]);"""
    )
    assert re.search(r"need 4096 MiB|too large|more than the limit", fault)
    assert after["y"]["data"] == [3]


def test_a_name_stays_text_in_the_types(in_node):
    proto, name = model("(float[2] x) => (float[2] y) { y = Neg(x) }"), 'a"; */ </script>\u2028$x'
    proto.graph.input[0].name = proto.graph.node[0].input[0] = name
    tuner.compile(proto, **WASM).save("out")
    assert '  "a\\"; */ </script>\\u2028$x": Tensor<' in types()
    answer = in_node("answer(plain((await load()).run(feeds[0])))", {name: np.ones(2, "f4")})
    assert answer == {"y": {"data": [-1, -1], "shape": [2]}}
