"""Layers that pass a large intermediate on run block by block, and give the same results."""

import os
import random

import numpy as np
import pytest

from tests.support.kernels import input_infos, run_library, run_program
from tests.support.models import model, onnx_runtime, random_feeds, tasks_of
from tests.support.operators import random_inputs
from tests.support.schedules import RUNNABLE
from tuner.frontends.catalogue.workload import operator_task
from tuner.fusion import chains
from tuner.search.algorithms import DIRECT
from tuner.search.space import ALGORITHM, Space
from tuner.targets.backend import backend_for
from tuner.targets.cpu.architectures import ARCHITECTURES
from tuner.targets.cpu.lower.pipeline import lower

torch = pytest.importorskip("torch")
SEEDS = range(*map(int, os.environ.get("FUZZ_SEEDS", "0:3").split(":")))
SPELLED_OUT = """
(float[1,{n},2,8] q, float[1,2,8,{n}] k, float[1,2,{n},8] v) => (float[1,{n},2,8] y{more}) {{
    heads = Transpose<perm=[0,2,1,3]>(q)
    scores = MatMul(heads, k)
    weights = Softmax(scores)
    sums = MatMul(weights, v)
    y = Transpose<perm=[0,2,1,3]>(sums)
}}"""


@pytest.fixture
def any_size(monkeypatch):
    monkeypatch.setattr(chains, "LARGE_BYTES", 0)
    monkeypatch.setattr(chains, "LARGE_SCORES_BYTES", 0)


def test_attention_never_holds_all_its_scores():
    task = operator_task({"op": "attention", "heads": 12, "queries": 512, "depth": 64})
    space = Space(task.program, backend_for(ARCHITECTURES["x86-64-v3"]), 2)
    stages = lower(space.trace(space.default).tree, frozenset()).stages
    assert max(stage.writes.bytes for stage in stages) < 2 * 12 * 512 * 64 * 4


def test_only_a_large_and_private_intermediate_joins_tasks():
    def count(n, more=""):
        return len(tasks_of(model(SPELLED_OUT.format(n=n, more=more))).calls)

    assert count(600) == 1
    assert count(100) == 3
    assert count(600, ", float[1,2,600,600] weights") == 3


@pytest.mark.parametrize("seed", SEEDS)
def test_random_chained_schedules_agree_with_pytorch(seed, any_size):
    rng = random.Random(seed)
    spec = {"op": "attention", "batch": rng.choice([1, 2]), "heads": 4, "depth": rng.randint(2, 9)}
    spec |= {"queries": rng.randint(64, 130), "keys": rng.randint(70, 110)}
    spec |= {"key_heads": rng.choice([2, 4]), "mask": "additive" if seed % 2 else None}
    task, arch = operator_task(spec), rng.choice(RUNNABLE[:3])
    space = Space(task.program, backend_for(arch), rng.choice([1, 2]))
    candidate = space.candidate({ALGORITHM: DIRECT}, rng)
    print(spec, arch.name, candidate.decisions)
    assert any(name.endswith("chained_rows") for name in candidate.decisions)
    inputs = random_inputs(input_infos(task), seed)
    run = run_library if seed % 6 < 5 else run_program
    [result] = run(task, space.trace(candidate).tree, arch, inputs).values()
    q, k, *mask, v = map(torch.from_numpy, inputs.values())
    attend = torch.nn.functional.scaled_dot_product_attention
    wanted = attend(q, k, v, *(m.unsqueeze(-3) for m in mask), enable_gqa=True)
    np.testing.assert_allclose(result.reshape(wanted.shape), wanted, 1e-4, 1e-5)


def test_a_chain_follows_its_axes_through_transpositions(any_size):
    proto = model(SPELLED_OUT.format(n=101, more=""))
    graph = tasks_of(proto)
    [call], feeds = graph.calls, random_feeds(graph.inputs)
    space = Space(call.task.program, backend_for(RUNNABLE[0]), 2)
    tree = space.trace(space.candidate({ALGORITHM: DIRECT}, random.Random(0))).tree
    pairs = zip(input_infos(call.task), feeds.values(), strict=True)
    inputs = {tensor.name: array.reshape(tensor.shape) for tensor, array in pairs}
    [result] = run_library(call.task, tree, RUNNABLE[0], inputs).values()
    np.testing.assert_allclose(result, onnx_runtime(proto, feeds)["y"][0], 1e-4, 1e-5)
