"""The operators' examples give right values on OpenCL, and compile for CUDA.

With EVERY_OPERATOR=1 it takes each operator, in its example's type and in one other.
"""

import os
from contextlib import closing

import pytest

from tuner.compiling.workbench import Workbench
from tuner.frontends.catalogue.listing import list_operators
from tuner.frontends.catalogue.workload import operator_tasks
from tuner.measure.device import LocalDevice
from tuner.targets.target import parse_target

OPERATORS = {operator.op: operator for operator in list_operators()}
CASES = [
    *[("matmul", "int8"), ("linear_res", "float16"), ("conv_transpose2d", "bfloat16")],
    *[("embedding", "float32"), ("argmax", "uint8"), ("group_norm", "float64")],
    *[("resize", "uint8"), ("pad", "bool"), ("gru", "float32"), ("reduce", "int64")],
    *[("top_k", "float16"), ("scatter_nd", "int32")],
]
if os.environ.get("EVERY_OPERATOR"):
    CASES = [
        (operator.op, dtype)
        for number, operator in enumerate(OPERATORS.values())
        for dtype in (None, operator.types[-1 - number % max(len(operator.types) - 1, 1)])
        if "opencl" in operator.targets
    ]


@pytest.fixture(scope="module")
def device():
    with closing(LocalDevice("opencl")) as own:
        yield own


@pytest.mark.parametrize(("op", "dtype"), CASES)
def test_an_example_runs_on_opencl_and_compiles_for_cuda(opencl, device, op, dtype):
    spec = OPERATORS[op].example | ({"dtype": dtype} if dtype else {})
    spec.pop("beta", None)  # Integers cannot be scaled by a fraction.
    for call in operator_tasks(spec).as_tuned.distinct.values():
        arches = parse_target("cuda:sm_80").arch, opencl.arch
        for bench in (Workbench(call.task, arch, 1, call.fixed) for arch in arches):
            [binary] = bench.build([bench.default_steps])
            assert isinstance(binary, bytes), binary
        assert device.check(bench.problem, [binary], 600)[0] > 0
