"""A processor that a release renames keeps its records."""

import pytest

import tuner
from tests.support.records import MATMUL, record_for, write_log
from tuner.base.errors import InputError
from tuner.compiling.given import read_options
from tuner.targets.cpu.architectures import ARCHITECTURES
from tuner.targets.target import measurable_target


@pytest.mark.parametrize(
    ("recorded", "wanted", "status"),
    [
        ("x86-64-v4-vnni:zen", "x86-64-v4-bf16:zen", "tuned"),
        ("x86-64-v3:lake", "x86-64-v3-vnni:lake", "tuned"),
        ("x86-64-v4-vnni:other", "x86-64-v4-bf16:zen", "default"),
        ("x86-64-v3:zen", "x86-64-v4-bf16:zen", "default"),
    ],
)
def test_records_under_a_former_name_apply_to_the_same_model(recorded, wanted, status):
    log = write_log(record_for(target=f"cpu:{recorded}"))
    module = tuner.compile(MATMUL, log=log, target=f"cpu:{wanted}")
    assert [kernel.status for kernel in module.kernels] == [status]


def test_a_log_with_both_names_of_a_device_is_for_that_device():
    names = "cpu:x86-64-v3:lake", "cpu:x86-64-v3-vnni:lake"
    log = write_log(*(record_for(target=name) for name in names))
    assert read_options(log).target.name == names[1]


@pytest.mark.parametrize("arch", ARCHITECTURES.values(), ids=lambda arch: arch.name)
def test_whatever_this_machine_runs_can_be_timed(arch):
    if arch.missing_features():
        with pytest.raises(InputError, match="it lacks"):
            measurable_target(f"cpu:{arch.name}")
    else:
        assert measurable_target(f"cpu:{arch.name}").arch == arch
