"""Whole models against ONNX Runtime. `benchmarks/models.py` runs the rest, which take minutes."""

import pytest
import zoo

import tuner
from tests.support.models import assert_matches, onnx_runtime, relative_error, tasks_of


def shapes_of(case):
    return {name: array.shape for name, array in case.inputs(0).items()}


def assert_right_on_two_inputs(module, case):
    first, second = (onnx_runtime(case.model, case.inputs(seed)) for seed in (0, 1))
    assert all(relative_error(second[name], first[name]) > 0.01 for name in first)
    assert_matches(module.run(case.inputs(0)), first)
    assert_matches(module.run(case.inputs(1)), second)


@pytest.mark.parametrize(
    "name",
    [
        "shufflenet",
        "minilm-3x37",
        *(pytest.param(n, marks=pytest.mark.slow) for n in ("resnet50", "torch-mobilenet_v2")),
    ],
)
def test_an_untuned_network_matches_onnx_runtime(name):
    if name.startswith("torch"):
        pytest.importorskip("torch")
    case = zoo.MODELS[name]()
    assert_right_on_two_inputs(tuner.compile(case.model, input_shapes=shapes_of(case)), case)


@pytest.mark.slow
def test_a_tuned_transformer_compiles_strictly_and_matches_onnx_runtime():
    case = zoo.MODELS["minilm-3x37"]()
    job = tuner.tune(case.model, input_shapes=shapes_of(case), trials=12, log="log.jsonl")
    assert max(task.count for task in job.tasks) == 18, "three projections in each of six layers"
    module = tuner.compile(case.model, input_shapes=shapes_of(case), log="log.jsonl", strict=True)
    assert_right_on_two_inputs(module, case)


def test_resnet_has_a_kernel_for_each_layer_and_no_other():
    ops = [call.task.op for call in tasks_of(zoo.light("resnet50").model).calls]
    assert ops == ["conv", "maxpool", *["conv"] * 52, "averagepool", "gemm"]
