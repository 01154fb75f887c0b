"""Kernels with planted faults get the right status, and never a time."""

import random
import threading
from contextlib import closing

import numpy as np
import pytest

import tuner
from tests.support.faulty_kernels import DOUBLING, bench_for, kernel
from tests.support.kernels import input_infos
from tests.support.models import model, tasks_of
from tests.support.operators import random_inputs, random_operator
from tuner.frontends.catalogue.workload import operator_task
from tuner.measure import host_lock, reference
from tuner.measure.device import CandidateError, LocalDevice
from tuner.measure.guarded import POISON
from tuner.measure.harness import WrongResultError, compare


@pytest.mark.parametrize(
    ("count", "fault", "status", "message"),
    [
        (50, "", "wrong_result", "leaves 50 elements of out unwritten"),
        (100, "out[99] *= 1.0001f", "wrong_result", r"1 of 100 checked elements differ: out\[99\]"),
        (100, 'out[3] = __builtin_nanf("")', "wrong_result", r"out\[3\] is nan"),
        (100, "out[100] = 0", "wrong_result", "writes outside out"),
        (100, "out[-1] = 0", "wrong_result", "writes outside out"),
        (100, "workspace[16] = 0", "wrong_result", "writes outside its workspace"),
        (100, "out[0] += 0 * workspace[0]", "wrong_result", "is nan"),
        (100, "out[0] += 0 * x[100]", "wrong_result", r"out\b"),
        (100, "*(volatile int *)0 = 1", "crash", "Segmentation fault"),
        (100, "for (;;) {}", "timeout", "no result within"),
    ],
)
def test_a_fault_is_caught_after_a_right_kernel_and_spoils_nothing(count, fault, status, message):
    with closing(LocalDevice()) as device:
        device.check(DOUBLING.problem, [kernel()], 60)
        with pytest.raises(CandidateError, match=message) as error:
            device.time(
                DOUBLING.problem, [kernel(count, fault)], 1 if "for" in fault else 60, 3, 60
            )
        assert error.value.status == status
        [samples] = device.time(DOUBLING.problem, [kernel()], 60, 3, 60)
        assert len(samples) == 3


@pytest.mark.parametrize("seed", range(40))
def test_the_reference_agrees_with_numpy(seed, monkeypatch):
    monkeypatch.setattr(reference, "MAX_CHECKED_ELEMENTS", 512 if seed % 2 else 10**6)
    spec, function = random_operator(random.Random(seed))
    task = operator_task(spec)
    inputs = random_inputs(input_infos(task))
    by_name = {tensor.name: inputs[tensor.label] for tensor in task.program.inputs}
    found = reference.expected_outputs(task.program, by_name)
    for expected, wanted in zip(found, function(inputs).values(), strict=True):
        assert {0, np.size(wanted) - 1} <= set(expected.positions)
        np.testing.assert_allclose(expected.values, np.take(wanted, expected.positions), 1e-6, 1e-6)
        assert np.median(expected.tolerances) < 1e-3 * max(np.abs(wanted).max(), 1)


def test_one_missing_term_of_a_long_sum_is_noticed_in_a_sample():
    problem = bench_for({"op": "matmul", "m": 300, "k": 2043, "n": 301}).problem
    x, y = map(problem.launch.input_values, range(2))
    assert 256 <= len(problem.expected[0].positions) < 300 * 301
    compare("out", x @ y, problem.expected[0])
    wrong = x @ y
    wrong[:, -1] -= x[:, -1] * y[-1, -1]
    with pytest.raises(WrongResultError):
        compare("out", wrong, problem.expected[0])


def test_an_integer_that_equals_the_poison_does_not_count_as_unwritten():
    source = f"out[i] = x[i] * 0 + {POISON - 2**32}"
    module = tuner.compile({"op": "expr", "source": source, "shapes": {"x": [3]}, "dtype": "int32"})
    assert module.run({"x": np.ones(3, np.int32)})["out"].view(np.uint32).tolist() == [POISON] * 3


def test_a_product_is_checked_to_within_its_rounding():
    proto = model("(float[40,23] x) => (float[40] y) { y = ReduceProd<keepdims=0>(x, a) }", a=[1])
    [call] = tasks_of(proto).calls
    x = np.random.default_rng(0).uniform(0.5, 2, (40, 23)).astype("float32")
    [expected] = reference.expected_outputs(
        call.task.program, {call.task.program.inputs[0].name: x}
    )
    compare("y", tuner.compile(proto).run({"x": x})["y"], expected)
    with pytest.raises(WrongResultError):
        compare("y", x.prod(1) * np.float32(1.0001), expected)


def test_a_logarithm_is_checked_on_inputs_where_it_is_finite():
    problem = bench_for({"op": "expr", "source": "out += log(x[i])", "shapes": {"x": [50]}}).problem
    assert np.isfinite(problem.expected[0].values).all()


def test_work_on_the_host_waits_for_a_timing():
    events = []

    def work():
        with host_lock.working():
            events.append("worked")

    with host_lock.timing():
        (thread := threading.Thread(target=work)).start()
        thread.join(0.3)
        events.append("timed")
    thread.join()
    assert events == ["timed", "worked"]
