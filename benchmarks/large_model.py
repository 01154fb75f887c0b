"""Measures the memory and the time that it takes to compile and to load a model of gigabytes.

The model is a decoder with random float32 weights in external data. Some are behind Transpose
nodes, and its embedding is tied to its last layer. It needs three times its size of disk.

Memory is summed over the compiler's whole process tree, from /proc, every 20 ms, so a shorter peak
may be missed. "Resident" counts each mapped page of a file while a process has it mapped, once for
each such process. "Private" is the part that no file backs. Neither counts the system's cache of
files that no process has mapped, nor temporary files, which are memory if TMPDIR is a tmpfs.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO

import numpy as np
import onnx
from onnx import TensorProto, helper

WIDTH, HIDDEN, WORDS, TOKENS = 2048, 5632, 32000, 8
LAYER_BYTES = 4 * (4 * WIDTH * WIDTH + 3 * WIDTH * HIDDEN)
SAMPLE_S = 0.02
LOADING = """
import sys, time, numpy as np, tuner
start = time.perf_counter()
module = tuner.load(sys.argv[1])
seconds = time.perf_counter() - start
module.run({"ids": np.zeros(module.inputs["ids"].shape, np.int64)})
print(seconds, module.unchecked or "checked", flush=True)
sys.stdin.read()
"""


class Decoder:
    def __init__(self, data: IO[bytes]) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[TensorProto] = []
        self._data, self._rng = data, np.random.default_rng(0)

    def weight(self, rows: int, columns: int) -> str:
        values = (self._rng.random((rows, columns), np.float32) - 0.5) * (4 / WIDTH) ** 0.5
        tensor = TensorProto(name=f"w{len(self.weights)}", dims=values.shape)
        tensor.data_type, tensor.data_location = TensorProto.FLOAT, TensorProto.EXTERNAL
        place = {"location": "model.data", "offset": self._data.tell(), "length": values.nbytes}
        for key, value in place.items():
            tensor.external_data.add(key=key, value=str(value))
        self._data.write(values.data)
        self.weights.append(tensor)
        return tensor.name

    def node(self, op: str, *inputs: str) -> str:
        self.nodes.append(helper.make_node(op, inputs, [name := f"t{len(self.nodes)}"]))
        return name

    def normalized(self, x: str) -> str:
        return self.node("LayerNormalization", x, "ones")

    def linear(self, x: str, inputs: int, outputs: int) -> str:
        return self.node("MatMul", x, self.node("Transpose", self.weight(outputs, inputs)))

    def layer(self, x: str) -> str:
        node, normal = self.node, self.normalized(x)
        q, k, v = (node("MatMul", normal, self.weight(WIDTH, WIDTH)) for _ in range(3))
        mixed = node("MatMul", node("Softmax", node("MatMul", q, node("Transpose", k))), v)
        x = node("Add", x, self.linear(mixed, WIDTH, WIDTH))
        normal = self.normalized(x)
        gate, up = (self.linear(normal, WIDTH, HIDDEN) for _ in range(2))
        hidden = node("Mul", node("Mul", gate, node("Sigmoid", gate)), up)
        return node("Add", x, node("MatMul", hidden, self.weight(HIDDEN, WIDTH)))


def write_model(folder: Path, size: float) -> int:
    """Returns the bytes of its weights."""
    with (folder / "model.data").open("wb") as data:
        decoder = Decoder(data)
        x = decoder.node("Gather", embedding := decoder.weight(WORDS, WIDTH), "ids")
        while data.tell() + LAYER_BYTES / 2 < size:
            x = decoder.layer(x)
        logits = decoder.node("MatMul", decoder.normalized(x), decoder.node("Transpose", embedding))
        written = data.tell()
    graph = helper.make_graph(
        decoder.nodes,
        "decoder",
        [helper.make_tensor_value_info("ids", TensorProto.INT64, [TOKENS])],
        [helper.make_tensor_value_info(logits, TensorProto.FLOAT, [TOKENS, WORDS])],
        [*decoder.weights, onnx.numpy_helper.from_array(np.ones(WIDTH, np.float32), "ones")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)])
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return written


def tree_of(process: int) -> Iterator[int]:
    yield process
    with suppress(OSError):
        for thread in Path(f"/proc/{process}/task").iterdir():
            for child in (thread / "children").read_text().split():
                yield from tree_of(int(child))


def memory_of(process: int) -> Counter[str]:
    """In bytes, with all its descendants."""
    total: Counter[str] = Counter()
    for member in tree_of(process):
        with suppress(OSError):
            for line in Path(f"/proc/{member}/status").read_text().splitlines():
                field, _, value = line.partition(":")
                size = int(value.split()[0]) << 10 if field.startswith("Rss") else 0
                total.update(resident=size, private=size * (field != "RssFile"))
    return total


def watched(command: list[str], home: Path) -> tuple[float, Counter[str]]:
    """The seconds that it takes with empty caches, and the peaks of its memory."""
    start, peaks = time.perf_counter(), Counter[str]()
    environment = os.environ | {"TUNER_HOME": str(home)}
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as child:
        while child.poll() is None:
            peaks |= memory_of(child.pid)
            time.sleep(SAMPLE_S)
    if child.returncode:
        sys.exit(f"compiling failed with status {child.returncode}")
    return time.perf_counter() - start, peaks


def described(memory: Counter[str], size: int) -> str:
    kinds = "resident", "private"
    return ", ".join(f"{k} {memory[k] / 1e9:.2f} GB ({memory[k] / size:.2f}x)" for k in kinds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=4)
    gigabytes = parser.parse_args().gigabytes
    with tempfile.TemporaryDirectory() as name:
        folder, built = Path(name), f"{name}/built"
        size = write_model(folder, gigabytes * 1e9)
        print(f"weights  {size / 1e9:.2f} GB", flush=True)
        command = [sys.executable, "-m", "tuner", "compile", f"{name}/model.onnx", "-o", built]
        seconds, peaks = watched(command, folder / "home")
        print(f"compile  {seconds:.1f} s; at the peak, {described(peaks, size)}", flush=True)
        command = [sys.executable, "-c", LOADING, built]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
            assert child.stdout
            loading, verdict = child.stdout.readline().decode().strip().split(maxsplit=1)
            memory = described(memory_of(child.pid), size)
        print(f"load     {float(loading):.1f} s from the system's cache; after a run, {memory}")
        print(f"module   {verdict}")


if __name__ == "__main__":
    main()
