"""Attention in blocks of keys gives the plain formula's results, however it is spelled and masked.

FUZZ_SEEDS=100:400 runs other seeds.
"""

import json
import os
import random

import numpy as np
import pytest

import tuner
from tests.support.kernels import SANITIZERS, run_sized_program
from tests.support.models import model, onnx_runtime, tasks_of
from tests.support.schedules import RUNNABLE
from tuner.base.errors import InputError, ScheduleError
from tuner.frontends.catalogue.workload import operator_task, operator_tasks
from tuner.ir.evaluate import evaluate
from tuner.ir.sized import at_sizes
from tuner.ir.sizes import value_of
from tuner.schedule.trace import replay
from tuner.search.space import ALGORITHM, Space
from tuner.targets.backend import backend_for

SEEDS = range(*map(int, os.environ.get("FUZZ_SEEDS", "0:8").split(":")))
EXPORTED = """
(float[1,6,new,16] q, float[1,2,all,16] k, float[1,2,all,16] v, int64[1,known] mask) =>
        (float[1,6,new,16] y) {{
    queries = Shape<start=2, end=3>(q)
    keys = Shape<start=2, end=3>(k)
    count = Squeeze(keys)
    fresh = Squeeze(queries)
    first = Sub(count, fresh)
    rows = Range(first, count, one)
    columns = Range(zero, count, one)
    upright = Unsqueeze(rows, last)
    causal = LessOrEqual(columns, upright)
    places = Unsqueeze(columns, last)
    truths = Cast<to=9>(mask)
    row = Squeeze(truths, front)
    given = GatherND(row, places)
    seen = And(causal, given)
    bias = Where(seen, nothing, barred)
    {repeated_k}
    {repeated_v}
    turned = Transpose<perm=[0,1,3,2]>(k_all)
    scaled = Mul(turned, root)
    scores = MatMul(q, scaled)
    biased = Add(scores, bias)
    soft = Softmax(biased)
    lost = IsNaN(soft)
    weights = Where(lost, nothing, soft)
    y = MatMul(weights, v_all)
}}"""
REPEATED = (
    "{0}_5 = Unsqueeze({0}, third) {0}_3 = Expand({0}_5, thrice) {0}_all = Reshape({0}_3, six)"
)
BY_HAND = """\
score[i,j] += q[i,d] * k[j,d]
biased[i,j] = where(j <= i, score[i,j] / 4, -inf)
peak[i] max= biased[i,j]
e[i,j] = exp(biased[i,j] - peak[i])
total[i] += e[i,j]
p[i,j] = e[i,j] / total[i]
out[i,c] += p[i,j] * v[j,c]"""
HAND_WRITTEN = {"op": "expr", "source": BY_HAND, "shapes": {name: [300, 16] for name in "qkv"}}


def exported(barred):
    numbers = {"zero": 0, "one": 1, "last": [-1], "front": [0], "third": [2]}
    numbers |= {"thrice": [1, 1, 3, 1, 1], "six": [1, 6, -1, 16]}
    reals = {"nothing": 0, "barred": barred, "root": 0.25}
    return model(
        EXPORTED.format(repeated_k=REPEATED.format("k"), repeated_v=REPEATED.format("v")),
        **{name: np.array(value) for name, value in numbers.items()},
        **{name: np.array(value, np.float32) for name, value in reals.items()},
    )


def feeds(new, keys, padding=0):
    rng = np.random.default_rng(0)
    shapes = {"q": (1, 6, new, 16), "k": (1, 2, keys, 16), "v": (1, 2, keys, 16)}
    arrays = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    return arrays | {"mask": (np.arange(keys) >= padding).astype(np.int64)[None]}


@pytest.mark.parametrize("barred", [np.finfo(np.float32).min, -np.inf, -20])
def test_an_export_agrees_with_onnx_runtime(barred):
    module = tuner.compile(proto := exported(barred))
    # With padding, the first queries see no key. What they get depends on the mask's number.
    for case in [(1, 1), (1, 700), (33, 33), (70, 420), (450, 450), (450, 450, 260), (5, 300, 300)]:
        got, wanted = module.run(feeds(*case))["y"], onnx_runtime(proto, feeds(*case))["y"]
        np.testing.assert_allclose(got, wanted, 1e-4, 1e-5, err_msg=str(case))
    with pytest.raises(InputError, match="known is 8"):
        module.run(feeds(3, 9) | {"mask": np.ones((1, 8), np.int64)})


def test_masked_blocks_are_not_read():
    module, given = tuner.compile(exported(-np.inf)), feeds(500, 500)
    wanted = module.run(given)["y"]
    given["v"][:, :, 400:] = np.nan
    got = module.run(given)["y"]
    np.testing.assert_array_equal(got[:, :, :384], wanted[:, :, :384])
    assert np.isnan(got[:, :, 400:]).all()


def test_nothing_is_copied_or_grows_with_the_square():
    def held(call, length):
        space = Space(call.task.program, backend := backend_for(RUNNABLE[0]), 2)
        kernel = backend.generate(call.task, space.trace(space.default).tree, frozenset())
        sizes = (kernel.shared_bytes, kernel.thread_bytes)
        values = dict.fromkeys(("new", "all", "known"), length)
        return sum(value_of(call.size(size), values) for size in sizes)

    *masks, attention = tasks_of(exported(-np.inf)).calls
    assert all(len(tensor.shape) == 1 for call in masks for _, tensor in call.tensors)
    assert held(attention, 64_000) < 8.2 * held(attention, 8_000)


def test_an_expr_is_summed_in_blocks_too():
    program = operator_task(HAND_WRITTEN).program
    space = Space(program, backend_for(RUNNABLE[0]), 2)
    assert space.default.algorithm.startswith("blocks")
    q, k, v = np.random.default_rng(0).standard_normal((3, 300, 16), np.float32)
    powers = np.tril(np.exp(q.astype(float) @ k.T / 4))
    got = tuner.compile(HAND_WRITTEN).run({"q": q, "k": k, "v": v})["out"]
    np.testing.assert_allclose(got, powers / powers.sum(1, keepdims=True) @ v, 1e-4, 1e-5)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("max= biased[i,j]", "max= score[i,j]"),
        ("+= e[i,j]\n", "+= 2 * e[i,j]\n"),
        ("/ total[i]", "/ total[j]"),
    ],
)
def test_what_is_no_softmax_is_refused(old, new):
    step = ["soften_in_blocks", "s6", 32, 128, "s6_soft"]
    replay(operator_task(HAND_WRITTEN).program, [step])
    other = operator_task(HAND_WRITTEN | {"source": BY_HAND.replace(old, new)})
    with pytest.raises(ScheduleError, match="no softmax"):
        replay(other.program, [step])


@pytest.mark.parametrize("seed", SEEDS)
def test_random_schedules_agree_with_the_formula(seed):
    def drawn(tensor):
        values = numbers.uniform(-3, 3, tensor.shape)
        return values.astype(tensor.dtype.value) if tensor.dtype.is_float else values > -2

    rng, numbers = random.Random(seed), np.random.default_rng(seed)
    spec = {"op": "attention", "batch": rng.choice([1, 2, "b"]), "depth": rng.choice([5, 16, 40])}
    spec |= {"heads": rng.choice([2, 6]), "key_heads": rng.choice([1, 2]), "keys": "t"}
    spec |= {"queries": rng.choice([1, 64, 77, "s", "s"]), "causal": rng.random() < 0.5}
    spec |= {"mask": rng.choice([None, "bool", "additive"])}
    program = operator_tasks(spec).as_tuned.calls[-1].task.program
    space = Space(program, backend_for(arch := rng.choice(RUNNABLE[:4])), rng.choice([1, 2]))
    algorithms = [name for name in space.default.options[ALGORITHM] if name.startswith("blocks")]
    steps = space.trace(space.candidate({ALGORITHM: rng.choice(algorithms)}, rng)).steps
    print(spec, arch.name, json.dumps(steps))
    cases, wanted = [], []
    for _ in range(3):
        sizes = {
            own.name: rng.choice([1, 2, 97, 200] if own.typical > 9 else [1, 2])
            for own in program.symbols
        }
        fixed = at_sizes(program, sizes)
        arrays = {tensor.name: drawn(tensor) for tensor in fixed.inputs}
        cases.append((sizes, list(arrays.values())))
        for statement in fixed.statements:
            arrays[statement.name] = evaluate(statement, arrays)
        wanted.append(arrays[fixed.outputs[0]].reshape(-1))
    tree = replay(program, json.loads(json.dumps(steps)))
    results = run_sized_program(tree, arch, cases, SANITIZERS if seed % 4 == 0 else [])
    for [got], expected in zip(results, wanted, strict=True):
        np.testing.assert_allclose(got, expected, 1e-4, 2e-5)
