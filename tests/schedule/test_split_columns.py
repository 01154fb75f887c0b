"""A product's last few columns are summed apart, with the same results."""

import random

import numpy as np
import pytest

import tuner
from tests.support.kernels import input_infos, run_library, run_program
from tests.support.operators import random_inputs
from tests.support.schedules import RUNNABLE
from tuner.base.dtypes import DType
from tuner.base.errors import ScheduleError
from tuner.frontends.catalogue.workload import operator_task
from tuner.schedule.trace import replay
from tuner.search.space import ALGORITHM, Space
from tuner.targets.backend import backend_for
from tuner.targets.cpu.architectures import ARCHITECTURES

MATMUL = {"op": "matmul", "m": 500, "k": 200, "n": 34}


@pytest.mark.parametrize("seed", range(6))
def test_any_shape_and_schedule_gives_the_product(seed):
    rng, arch = random.Random(seed), RUNNABLE[seed % len(RUNNABLE)]
    lanes = arch.lanes(DType.FLOAT32)
    sizes = {"m": rng.randint(64, 130), "k": rng.randint(64, 300)}
    sizes["n"] = rng.randint(1, 4) * lanes + rng.randint(1, lanes // 4)
    dense = {"op": "dense", "bias": True, "activation": "relu"}
    task = operator_task(sizes | (dense, {"op": "matmul"}, {"op": "matmul", "batch": 3})[seed % 3])
    space = Space(task.program, backend_for(arch), 2)
    candidate = space.candidate({ALGORITHM: "split"}, rng)
    assert candidate.algorithm == "split"
    tree, inputs = space.trace(candidate).tree, random_inputs(input_infos(task), seed)
    if seed < 3:
        got = run_library(task, tree, arch, inputs, fixed=task.program.constant_inputs)["out"]
    else:
        got = run_program(task, tree, arch, inputs)["out"]
    x, y, *bias = (own.astype(float) for own in inputs.values())
    wanted = np.maximum(x @ y.T + bias[0], 0) if bias else x @ y
    np.testing.assert_allclose(got, wanted, 1e-5, 1e-4)


def test_free_rows_run_at_every_size():
    rng, spec = np.random.default_rng(0), MATMUL | {"m": "rows", "n": 17}
    module = tuner.compile(
        spec, samples=[{"x": np.ones((500, 200), "f4"), "y": np.ones((200, 17), "f4")}]
    )
    for rows in (1, 7, 49, 301):
        x, y = (rng.standard_normal(shape, np.float32) for shape in ((rows, 200), (200, 17)))
        np.testing.assert_allclose(module.run({"x": x, "y": y})["out"], x @ y, 1e-4, 1e-4)


@pytest.mark.parametrize(("columns", "algorithm"), [(34, "split"), (32, "direct"), (43, "direct")])
def test_it_is_the_default_where_a_vector_would_be_almost_empty(columns, algorithm):
    program = operator_task(MATMUL | {"n": columns}).program
    assert Space(program, backend_for(ARCHITECTURES["x86-64-v4"]), 2).default.algorithm == algorithm


@pytest.mark.parametrize("first", [0, 34])
def test_both_parts_need_a_column(first):
    with pytest.raises(ScheduleError, match="no columns to split"):
        replay(operator_task(MATMUL).program, [["split_columns", "s0", first, "s0_c"]])
