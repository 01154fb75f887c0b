"""Streams, which carry outputs back to inputs, against ONNX Runtime fed by hand."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tuner
from tests.support.models import assert_matches, model, onnx_runtime
from tests.support.stateful import CACHE, WORDS, by_hand, decoder, empty_cache, steps
from tuner.compiling.given import Given
from tuner.compiling.workloads import read_compilable
from tuner.ir.sizes import product, symbols_in
from tuner.ir.value import Load

STATE = {"present*": "past*"}


@pytest.fixture(scope="module")
def module():
    return tuner.compile(decoder(), carry=CACHE, threads=2)


def assert_follows(stream, proto, state, runs):
    for feeds, wanted in zip(runs, by_hand(proto, state, runs), strict=True):
        assert_matches(stream.run(feeds), wanted)


def rows(*shapes):
    rng = np.random.default_rng(1)
    return [{"x": rng.normal(size=shape).astype("float32")} for shape in shapes]


def test_a_cache_grows_and_starts_again_at_another_batch(module):
    assert module.unchecked is None
    stream = module.stream()
    assert isinstance(stream, tuner.Stream)
    assert (list(stream.inputs), list(stream.outputs)) == (["ids", "mask"], ["y"])
    assert_follows(stream, decoder(), empty_cache(), steps([5, 1, 1, 40, 1, 3, 100, 1]))
    stream.reset()
    assert_follows(stream, decoder(), empty_cache(3), steps([1, 1, 7], batch=3))


def test_a_plain_run_passes_the_state_in_the_models_layout(module):
    state = empty_cache()
    for feeds in steps([3, 1, 9]):
        got = module.run(feeds | state)
        assert_matches(got, onnx_runtime(decoder(), feeds | state))
        state = {name: got[name.replace("past", "present")] for name in state}


def test_a_failed_or_empty_run_leaves_the_state(module):
    stream, runs = module.stream(), steps([4, 30, 2])
    for feeds, wanted in zip(runs, by_hand(decoder(), empty_cache(), runs), strict=True):
        ids, mask = feeds.values()
        faults = {
            r"total is \d+ \(axis 1 of 'mask'\).*the stream holds": {"mask": mask[:, 1:]},
            f"ids holds the index {WORDS}": {"ids": np.full_like(ids, WORDS)},
            "past.0.key is carried": empty_cache(),
        }
        for message, change in faults.items():
            with pytest.raises(tuner.InputError, match=message):
                stream.run(feeds | change)
        with pytest.raises(tuner.InputError, match="'y' is given 1 along axis 1"):
            stream.run(feeds, out={"y": np.empty((2, 1, 16), "float32")})
        assert not stream.run({"ids": ids[:, :0], "mask": mask[:, ids.shape[1] :]})["y"].size
        out = {"y": np.empty_like(wanted["y"])}
        stream.run(feeds, out=out)
        assert_matches(out, wanted)
    with pytest.raises(tuner.InputError, match=r"'past\.0\.key' has 2 along axis 0"):
        stream.run(steps([36, 1], batch=1)[1])


def test_streams_run_at_the_same_time(module):
    def results(seed):
        stream = module.stream()
        return [stream.run(feeds)["y"] for feeds in steps([3] + [1] * 60, seed=seed)]

    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(results, range(4)))
    for seed, got in enumerate(together):
        np.testing.assert_array_equal(np.hstack(got), np.hstack(results(seed)))


def test_threads_that_share_a_stream_take_turns():
    proto = model(
        """(float[n, 64] x, float[m, 64] past) => (float[?, 64] y, float[?, 64] present) {
            present = Concat<axis=0>(past, x)
            y = Neg(present)
        }"""
    )
    stream, ones = tuner.compile(proto, carry=STATE).stream(), np.ones((1, 64), "float32")
    with ThreadPoolExecutor(4) as pool:
        sums = pool.map(lambda _: -stream.run({"x": ones})["y"].sum(), range(400))
    assert sorted(sums) == [64 * count for count in range(1, 401)]


def test_saving_pickling_and_copying_keep_the_pairs(module):
    module.save("saved")
    for twin in (tuner.load("saved"), pickle.loads(pickle.dumps(module)), copy.copy(module)):
        assert_follows(twin.stream(), decoder(), empty_cache(), steps([2, 1]))
    with pytest.raises(TypeError, match="cannot be copied"):
        copy.copy(module.stream())


def test_no_kernel_copies_the_past():
    def copies_of_the_past(carry):
        graph = read_compilable(Given(decoder(), carry=carry)).graph
        return [
            call.task.label
            for call in graph.calls
            for statement in call.task.program.statements
            if "past" in {own.name for own in symbols_in([call.size(product(statement.shape))])}
            and statement.shape[-1] == 8
            and (isinstance(statement.body, Load) or statement.label == "concat")
        ]

    assert len(copies_of_the_past(None)) >= 4
    assert not copies_of_the_past(CACHE)


@pytest.mark.parametrize(
    "nodes",
    [
        """new = MatMul(x, w)
           present = Concat<axis=1>(past, new)
           mean = ReduceMean(present, one)
           y = Add(new, mean)""",
        """new = Tanh(x)
           same = Identity(past)
           joined = Concat<axis=1>(same, new, x, x)
           present = Identity(joined)
           before = ReduceSum(past, one)
           y = Add(joined, before)""",
        # How much is added depends on data, and a branch reads the whole.
        """sums = ReduceSum<keepdims=0>(x, outer)
           keep = Greater(sums, zero)
           new = Compress<axis=1>(x, keep)
           present = Concat<axis=1>(past, new)
           total = ReduceSum<keepdims=0>(x)
           test = Greater(total, zero)
           y = If(test) <then_branch = a () => (float[] p) { p = Neg(present) },
                         else_branch = b () => (float[] q) { q = Abs(past) }>""",
        # These cannot grow in place.
        """present = Concat<axis=1>(x, past)
           y = Neg(present)""",
        """y = Concat<axis=1>(past, x)
           present = Slice(y, last, far, one)""",
    ],
)
def test_states_of_other_forms(nodes):
    proto = model(
        f"""(float[b, n, 4] x, float[b, m, 4] past) => (float[] y, float[] present)
            <int64[1] one = {{1}}, int64[2] outer = {{0, 2}}, int64[1] last = {{-5}},
             int64[1] far = {{1000}}, float zero = {{0}},
             float[4, 4] w = {{1, 2, 3, 4, 0, 1, 0, 2, 3, 1, 1, 0, 2, 2, 0, 1}}> {{ {nodes} }}"""
    )
    stream = tuner.compile(proto, carry=STATE, threads=2).stream()
    runs = rows(*((2, n, 4) for n in (3, 3, 1, 9, 1, 1, 20)))
    assert_follows(stream, proto, {"past": np.zeros((2, 0, 4), "float32")}, runs)


def test_the_new_part_is_written_before_the_whole_is_read():
    """All of these have the shape of the product, whose kernel could otherwise take them."""
    proto = model(
        """(float[n, 32] x, float[m, 32] past) => (float[] new, float[] y, float[] present) {
            new = MatMul(x, w)
            present = Concat<axis=0>(past, new)
            total = ReduceSum(present, axes)
            y = Add(new, total)
        }""",
        w=(32, 32),
        axes=np.array([0]),
    )
    stream, runs = tuner.compile(proto, carry=STATE).stream(), rows((3, 32), (1, 32), (9, 32))
    assert_follows(stream, proto, {"past": np.zeros((0, 32), "float32")}, runs)


def test_a_fixed_state_starts_from_zeros_and_is_part_of_the_caches_key():
    proto = model(
        """(float[3] x, float[3] past) => (float[3] y, float[3] present) {
            present = Add(past, x)
            y = Mul(past, x)
        }"""
    )
    with pytest.raises(tuner.InputError, match="carries no state"):
        tuner.compile(proto).stream()
    stream = tuner.compile(proto, carry={"present": "past"}).stream()
    for _ in range(2):
        assert_follows(stream, proto, {"past": np.zeros(3, "float32")}, rows(3, 3, 3))
        stream.reset()


def test_a_size_comes_from_the_input_that_a_branch_equates_with_it():
    proto = model(
        """(float[b, 4] x, float[other, 4] past) => (float[] y, float[] present)
            <float zero = {0}> {
            y = Neg(past)
            total = ReduceSum<keepdims=0>(x)
            test = Greater(total, zero)
            present = If(test) <then_branch = a () => (float[] p) { p = Add(past, x) },
                                else_branch = b () => (float[] q) { q = Sub(past, x) }>
        }"""
    )
    stream = tuner.compile(proto, carry=STATE).stream()
    assert_follows(stream, proto, {"past": np.zeros((3, 4), "float32")}, rows(*[(3, 4)] * 5))


def test_a_state_that_would_not_fit_its_input_is_refused_and_the_old_one_kept():
    proto = model(
        """(float[n] x, float[2] past) => (float[2] y, float[n] present) {
            present = Neg(x)
            y = Neg(past)
        }"""
    )
    stream, [first, second, long] = tuner.compile(proto, carry=STATE).stream(), rows(2, 2, 3)
    stream.run(first)
    with pytest.raises(tuner.InputError, match="'past' would have 3 along axis 0"):
        stream.run(long)
    np.testing.assert_array_equal(stream.run(second)["y"], first["x"])
