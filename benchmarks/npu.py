"""A quantised ResNet-18 on the simulated accelerator, tuned through a service and its runner.

python benchmarks/npu.py [--trials N]
"""

import argparse
import secrets
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
import numpy as np
import onnx
from commands import print_header, print_row
from servers import TUNER, Process, free_port, is_listening
from tolerance import quantized_by_peer
from zoo import MODELS

import tuner
from tuner.runtime.module import manifest_of, profile
from tuner.targets.npu.architectures import Config

_CALIBRATING, _COMPARED = range(4), range(100, 108)
"""The images' seeds."""


@contextmanager
def service(folder: Path) -> Iterator[str]:
    port, settings = free_port(), {"TUNER_HOME": folder, "TUNER_FLEET_TOKEN": secrets.token_hex()}
    url = f"http://127.0.0.1:{port}"
    with ExitStack() as started:
        server = Process([*TUNER, "serve", "--port", port], folder / "serve.log", **settings)
        started.callback(server.stop)
        server.wait_for(lambda: is_listening(port))
        command = [*TUNER, "runner", "--server", url, "--key", "npu", "--target", "npu"]
        runner = Process(command, folder / "runner.log", **settings)
        started.callback(runner.stop)
        runner.wait_for(lambda: "simulated" in httpx.get(f"{url}/v1/devices", trust_env=False).text)
        yield url


def three_by_three(model: onnx.ModelProto) -> dict[str, tuple[str, int]]:
    """By node: its result and its weights, in words, and how many products it needs."""
    graph = onnx.shape_inference.infer_shapes(model).graph
    shapes = {t.name: list(t.dims) for t in graph.initializer}
    shapes |= {
        v.name: [d.dim_value for d in v.type.tensor_type.shape.dim] for v in graph.value_info
    }
    layers = {}
    for node in (node for node in graph.node if node.op_type == "Conv"):
        (filters, channels, *window), (*_, h, w) = shapes[node.input[1]], shapes[node.output[0]]
        if window == [3, 3]:
            layers[node.name] = f"{channels} to {filters}, {h}x{w}", filters * channels * 9 * h * w
    return layers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=400)
    trials, case, config = parser.parse_args().trials, MODELS["torch-resnet18"](), Config()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        onnx.save(case.model, folder / "float.onnx")
        samples = list(map(case.inputs, _CALIBRATING))
        path = quantized_by_peer(folder / "float.onnx", samples, folder / "int8.onnx")
        with service(folder) as url:
            job = tuner.tune(path, target="npu", server=url, trials=trials, log=folder / "log")
        modules = [tuner.compile(path, target="npu", log=log) for log in (None, folder / "log")]
        processor = tuner.compile(path)

    for feeds in map(case.inputs, _COMPARED):
        [wanted] = processor.run(feeds).values()
        for module in modules:
            if next(iter(module.run(feeds).values())).tobytes() != wanted.tobytes():
                sys.exit("the accelerator's result differs from the processor's")
    print(f"{job.trials_done} trials in {job.elapsed_s:.0f} s on {job.target}")
    print(f"{len(_COMPARED)} images give the processor's results, bit for bit\n")

    # A kernel's whole time counts, the host's share of it included.
    times = [np.array(profile(module, samples[0], 1)[0]) for module in modules]
    layers, peak = three_by_three(case.model), config.block**2 * config.megahertz * 1e3
    calls = {call.node: at for at, call in enumerate(manifest_of(modules[0]).calls)}
    groups = {
        label: [node for node in layers if layers[node][0] == label] for label, _ in layers.values()
    }
    print_header("3x3 layers", "Count", "Untuned", "Busy", "Tuned", "Busy")
    for label, nodes in (*groups.items(), ("All", list(layers))):
        least = sum(layers[node][1] for node in nodes) / peak
        spent = (own[[calls[node] for node in nodes]].sum() for own in times)
        print_row(
            label, len(nodes), *(c for ms in spent for c in (f"{ms:.2f}", f"{least / ms:.1%}"))
        )
    print_row("The whole model", "", *(cell for own in times for cell in (f"{own.sum():.2f}", "")))


if __name__ == "__main__":
    main()
