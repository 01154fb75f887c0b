import json
from pathlib import Path

import numpy as np
import pytest

import tuner
from tests.support.operators import assert_close, random_inputs
from tests.support.records import MATMUL, record_for, write_log
from tuner.targets.cpu.sources import uses_assembly
from tuner.targets.cpu.x86.vectors import Vectors
from tuner.targets.target import host_target

HOST = host_target()
OTHER = f"cpu:{HOST.arch.name}:another-model"


def compiled(spec=MATMUL, **options):
    """The kernel's status and the folder's records, once its values have been checked."""
    module = tuner.compile(spec, **options)
    inputs = random_inputs(module.inputs.values())
    assert_close(module.run(inputs), {"out": inputs["x"].astype(float) @ inputs["y"]})
    module.save("built")
    applied = [json.loads(line) for line in Path("built/records.jsonl").read_text().splitlines()]
    return module.kernels[0], applied


def test_the_fastest_record_wins_in_any_order():
    slow, fast = record_for(seed=1, ms=2.0), record_for(seed=2, ms=1.0)
    logs = [write_log(slow, name="a"), write_log(fast, name="b")]
    for log in (logs, logs[::-1]):
        kernel, applied = compiled(log=log, strict=True)
        assert (kernel.status, applied) == ("tuned", [fast.model_dump()])


def test_another_processors_record_is_not_used():
    log = write_log(record_for(target=OTHER, ms=0.1), record_for(MATMUL | {"m": 3}, target=OTHER))
    kernel, applied = compiled(log=log, target="cpu")
    assert (kernel.status, applied) == ("default", [])
    assert OTHER in kernel.reason
    with pytest.raises(tuner.InputError, match=r"strict: .* is not tuned"):
        tuner.compile(MATMUL, log=log, target="cpu", strict=True)


def test_the_target_follows_from_the_log():
    theirs, ours = record_for(target=OTHER, ms=0.1), record_for(seed=1)
    assert compiled(log=write_log(theirs))[1] == [theirs.model_dump()]
    assert compiled(log=write_log(theirs, ours))[1] == [ours.model_dump()]
    with pytest.raises(tuner.InputError, match=f"several devices.*{OTHER}"):
        tuner.compile(MATMUL, log="log.jsonl", target=f"cpu:{HOST.arch.name}")


def test_another_shape_or_thread_count_is_similar():
    log = write_log(record_for(threads=3))
    assert compiled(log=log)[0].status == "tuned"
    assert "3 threads, not 1" in compiled(log=log, threads=1)[0].reason
    assert compiled(MATMUL | {"m": 31, "n": 77}, log=log)[0].status == "similar"
    assert (
        tuner.compile({"op": "softmax", "rows": 3, "cols": 4}, log=log).kernels[0].status
        == "default"
    )


def test_steps_that_no_longer_apply_give_way_to_the_next_record():
    good = record_for(ms=2.0)
    log = write_log(good, record_for(steps=[["tile", "s0", "a9", [4]]]))
    with pytest.warns(UserWarning, match="line 2 is skipped: step 1"):
        assert compiled(log=log, strict=True)[1] == [good.model_dump()]


def test_a_log_for_a_target_from_a_later_version_gives_the_default():
    log = write_log(record_for().model_copy(update={"target": "npu:v1:board"}))
    with pytest.warns(UserWarning, match="line 1 is for a target that this version lacks"):
        assert compiled(log=log)[0].status == "default"


def test_only_the_named_logs_count():
    tuner.tune(MATMUL, trials=1)
    assert compiled()[0].status == "default"


@pytest.mark.parametrize(("m", "k", "n"), [(32, 144, 65), (1, 512, 1000), (1, 1, 1)])
def test_a_record_applies_whichever_constants_are_given(m, k, n):
    spec = {"op": "dense", "m": m, "k": k, "n": n, "bias": True}
    log, inputs = write_log(record_for(spec)), random_inputs(tuner.compile(spec).inputs.values())
    expected = {"out": inputs["x"].astype(float) @ inputs["weight"].T + inputs["bias"]}
    for fixed in ((), ("weight",), ("x", "weight", "bias")):
        constants = {name: inputs[name] for name in fixed}
        module = tuner.compile(spec, log=log, constants=constants, strict=True)
        assert_close(module.run({name: inputs[name] for name in inputs.keys() - fixed}), expected)


def miscompile(monkeypatch, operand):
    """Makes the C compiler add where it should multiply by such an operand."""
    change = f'sed -i -E "s/ \\* ({operand})/ + \\1/" $a'
    Path("cc").write_text(
        f'#!/bin/sh\nfor a; do case $a in *.c) {change};; esac; done\nexec cc "$@"'
    )
    Path("cc").chmod(0o755)
    monkeypatch.setenv("CC", "./cc")
    monkeypatch.setenv("TUNER_ONLY_C", "1")


def test_a_compiler_that_miscompiles_is_found_out(monkeypatch):
    miscompile(monkeypatch, "V|y\\[")
    with pytest.raises(tuner.TunerError, match="checked elements differ"):
        tuner.compile(MATMUL)


@pytest.mark.skipif(not uses_assembly(host_target().arch), reason="needs AVX2")
def test_wrong_assembly_is_found_out(monkeypatch):
    def subtracting(unit, name, *operands, right=Vectors.fused):
        return right(unit, "vfnmadd", *operands)

    monkeypatch.setattr(Vectors, "fused", subtracting)
    with pytest.raises(tuner.TunerError, match="checked elements differ"):
        tuner.compile(MATMUL)


def test_one_that_miscompiles_only_vectors_still_gives_a_right_module(monkeypatch):
    miscompile(monkeypatch, "V")
    with pytest.warns(UserWarning, match="checked elements differ.*simpler schedule"):
        module = tuner.compile(MATMUL)
    ones = {name: np.ones(tensor.shape, "float32") for name, tensor in module.inputs.items()}
    assert np.all(module.run(ones)["out"] == MATMUL["k"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": "a-b"}, "cannot start C names"),
        ({"threads": 0}, "threads"),
        ({"log": 5}, "log: give a path"),
        ({"target": "cpu:x86-64-v5"}, "did you mean"),
        ({"constants": {"w": 1}}, "unknown constant 'w'"),
        ({"log": "missing.jsonl"}, "cannot read missing.jsonl"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(tuner.InputError, match=message):
        tuner.compile(MATMUL, **options)
