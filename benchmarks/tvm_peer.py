"""An operator as TVM's MetaSchedule tunes and runs it. Needs `requirements-tvm.txt`."""

import json
import os
import time
from pathlib import Path
from typing import Any

import numpy as np
import tvm
from peers import Arrays, Call, Spec
from tvm import te, topi
from tvm.ir.utils import derived_object
from tvm.s_tir import Schedule
from tvm.s_tir import meta_schedule as ms
from tvm.s_tir.transform import RemoveWeightLayoutRewriteBlock
from tvm.target import Target, codegen

_WEIGHT = 1
_STAGES = (1 / 32, 1 / 8, 1 / 4, 1 / 2, 1)
"""The shares of the trials after which the leader is kept."""


def define(spec: Spec, shapes: dict[str, tuple[int, ...]]) -> Any:
    inputs = {name: te.placeholder(shape, name=name) for name, shape in shapes.items()}
    x, window = inputs["x"], (spec.get("stride", 1), spec.get("pad", 0), spec.get("dilation", 1))
    match spec["op"]:
        case "matmul" if "batch" not in spec:
            out = topi.nn.matmul(x, inputs["y"])
            # Its definition frees the layout of `y`, which is no constant here.
            free = []
        case "dense":
            out, free = topi.nn.dense(x, inputs["weight"]), [_WEIGHT]
        case "conv2d" if spec.get("groups", 1) == 1:
            out, free = topi.nn.conv2d_nchw(x, inputs["weight"], *window), [_WEIGHT]
        case "conv2d" if spec["groups"] == spec["c"] == spec["k"]:
            out, free = topi.nn.depthwise_conv2d_nchw(x, inputs["weight"], *window), [_WEIGHT]
        case "softmax":
            out, free = topi.nn.fast_softmax(x), []
        case _:
            raise SystemExit(f"no TVM definition for {spec}")
    if "bias" in inputs:
        out = _biased(out, inputs["bias"])
    if name := spec.get("activation"):
        out = {"relu": topi.nn.relu, "gelu": _gelu}[name](out)
    function = te.create_prim_func([*inputs.values(), out])
    if free:
        return function.with_attr("layout_free_buffers", free)
    return function.without_attr("layout_free_buffers")


def _biased(x: Any, bias: Any) -> Any:
    return te.compute(x.shape, lambda *at: x[at] + bias[at[1]], "biased")


def _gelu(x: Any) -> Any:
    """With TVM's polynomial for `erf`. Its usual one calls libm for each element."""
    erf = topi.fast_erf(te.compute(x.shape, lambda *at: x[at] * 0.5**0.5, "scaled"))
    return te.compute(x.shape, lambda *at: x[at] * 0.5 * (1 + erf[at]), "gelu")


def tune(
    spec: Spec, shapes: dict[str, tuple[int, ...]], threads: int, trials: int, folder: Path
) -> None:
    """Writes its leaders' libraries, and `stages.json`, which says when each was the best."""
    # The search needs this slow import once, and it is not charged for it.
    import tvm.s_tir.tensor_intrin

    def build(module: Any, target: Target, _: Any = None) -> Any:
        """The default builder repeats that import in each worker, and runs out of time."""
        return tvm.compile(RemoveWeightLayoutRewriteBlock(True)(module), target).mod

    @derived_object
    class Stopwatch(ms.runner.PyRunner):
        def run(self, inputs: list[Any]) -> list[Any]:
            futures = []
            for candidate in inputs:
                futures += runner.run([candidate])
                if seconds := futures[-1].result().run_secs:
                    timed.append((float(seconds[0]), time.perf_counter() - start))
            return futures

    os.environ["TVM_NUM_THREADS"] = str(threads)
    target = Target({"kind": "llvm", "mcpu": codegen.llvm_get_system_cpu(), "num-cores": threads})
    folder.mkdir(parents=True, exist_ok=True)
    function, timed, start = define(spec, shapes), [], time.perf_counter()
    runner = ms.runner.LocalRunner()
    database = ms.tune_tir(
        function,
        target,
        str(folder / "work"),
        trials,
        builder=ms.builder.LocalBuilder(max_workers=threads, f_build=build),
        runner=Stopwatch(),
        num_tuning_cores=threads,
        seed=0,
    )
    total_s, stages = time.perf_counter() - start, []
    for share in _STAGES:
        so_far = timed[: max(round(share * len(timed)), 1)]
        best_s, _ = min(so_far)
        records = database.get_all_tuning_records()
        record = min(records, key=lambda record: abs(float(record.run_secs[0]) - best_s))
        schedule = Schedule(record.workload.mod)
        record.trace.apply_to_schedule(schedule, remove_postproc=False)
        name = f"after-{len(so_far)}"
        build(schedule.mod, target).export_library(str(folder / f"{name}.so"))
        if "weight" in shapes:
            np.save(folder / f"{name}.npy", _weight_order(record.trace, shapes["weight"]))
        seconds = total_s if share == 1 else so_far[-1][1]
        stages.append({"name": name, "seconds": seconds, "own_ms": best_s * 1e3})
    (folder / "stages.json").write_text(json.dumps(stages))


def _weight_order(trace: Any, shape: tuple[int, ...]) -> Any:
    """Where each element of the kernel's own layout comes from."""
    places = tvm.runtime.tensor(np.arange(np.prod(shape), dtype=np.int32).reshape(shape))
    for instruction in trace.insts:
        if instruction.kind.name == "TransformLayout":
            places = instruction.inputs[1].map_tensor(places)
    return places.numpy()


def leader(stem: Path, out_shape: tuple[int, ...], _: Spec, arrays: Arrays, threads: int) -> Call:
    """In its favour, its arguments are converted and its result is allocated only once."""
    os.environ["TVM_NUM_THREADS"] = str(threads)
    if "weight" in arrays:
        arrays = arrays | {"weight": arrays["weight"].ravel()[np.load(stem.with_suffix(".npy"))]}
    kernel = tvm.runtime.load_module(str(stem.with_suffix(".so")))["main"]
    arguments = [*map(tvm.runtime.tensor, arrays.values()), tvm.runtime.empty(out_shape)]
    result = np.from_dlpack(arguments[-1])

    def call() -> Any:
        kernel(*arguments)
        return result

    return call
