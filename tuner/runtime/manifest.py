"""A compiled folder's manifest: what it holds, and what its library needs in order to load."""

import json
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from tuner.base.abi import ABI_VERSION, SIZED_ABI_VERSION, TensorInfo, TensorSpec
from tuner.base.errors import InputError
from tuner.system.file_sets import open_current
from tuner.system.files import check_writable, decode_text, parse_json, reason
from tuner.targets.kind import Kind
from tuner.targets.registry import kind_of

MANIFEST_FORMAT = 1
MANIFEST_FILE = "manifest.json"
WEIGHTS_FILE = "weights.bin"
RECORDS_FILE = "records.jsonl"
MAX_MANIFEST_BYTES = 16 << 20


@dataclass(frozen=True)
class KernelInfo:
    name: str
    status: Literal["tuned", "similar", "default"]
    reason: str


@dataclass(frozen=True)
class CallInfo:
    kernel: int
    node: str


@dataclass(frozen=True)
class PrecisionInfo:
    tolerance: float
    error: float
    """The greatest relative L2 error of a float output on the samples."""
    layers: tuple[tuple[str, str], ...]
    """Each one's operator and weight's shape, and its precision."""


@dataclass(frozen=True)
class Manifest:
    version: str
    name: str
    target: str
    threads: int
    machine: str
    """A processor's instruction set, or a kind of GPU."""
    cpu_features: tuple[str, ...]
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    constants: tuple[TensorInfo, ...]
    kernels: tuple[KernelInfo, ...]
    calls: tuple[CallInfo, ...]
    index_limits: dict[str, int]
    """For each input that selects from tables, the length of the shortest."""
    library_sha256: str
    weights_sha256: str
    lengths: dict[str, str]
    """For each output whose length depends on data, the output that counts its rows."""
    unchecked: str | None
    """Why the module's results were not compared with its workload's, if they were not."""
    examples: tuple[TensorInfo, ...] | None = None
    """Only for a module with free sizes or control flow: inputs with shapes that it accepts."""
    carry: dict[str, str] = field(default_factory=dict)
    """For each output that a stream keeps, the input that it feeds."""

    precision: PrecisionInfo | None = None
    """Only for a module that was compiled with a tolerance."""

    @property
    def usual_inputs(self) -> tuple[TensorInfo, ...]:
        return self.examples or tuple(spec.with_shape(spec.shape) for spec in self.inputs)

    @property
    def kind(self) -> Kind:
        return kind_of(self.target)

    @property
    def library_file(self) -> str:
        return self.kind.library_file.format(self.name)

    @property
    def files(self) -> list[str]:
        sources = (self.name + suffix for suffix in self.kind.source_suffixes)
        return [self.library_file, *sources, WEIGHTS_FILE, RECORDS_FILE]

    def to_json(self) -> str:
        derived = {"files": self.files, "needs": self.kind.needs}
        fixed = {
            "format": MANIFEST_FORMAT,
            "abi": ABI_VERSION if self.examples is None else SIZED_ABI_VERSION,
        }
        return json.dumps({**fixed, **asdict(self), **derived}, indent=2)


def read_manifest(folder: Path) -> Manifest:
    try:
        with open_current(folder, MANIFEST_FILE) as file:
            return parse_manifest(file.read(MAX_MANIFEST_BYTES), folder)
    except OSError as error:
        raise unreadable_manifest(folder, error) from None


def unreadable_manifest(folder: Path, error: OSError) -> InputError:
    if isinstance(error, FileNotFoundError | NotADirectoryError | IsADirectoryError):
        return InputError(f"{folder} is not a compiled folder: it has no {MANIFEST_FILE}")
    return InputError(f"cannot read {folder / MANIFEST_FILE}: {reason(error)}")


def parse_manifest(content: bytes, folder: Path) -> Manifest:
    path = folder / MANIFEST_FILE
    try:
        data = parse_json(decode_text(content, "it"))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    try:
        if data["format"] > MANIFEST_FORMAT or data["abi"] > SIZED_ABI_VERSION:
            raise InputError(f"{folder} was compiled by a newer Tensor Tuner; upgrade to load it")
        is_sized = data["abi"] == SIZED_ABI_VERSION
        tensor = TensorSpec.from_json if is_sized else TensorInfo.from_json
        return Manifest(
            str(data["version"]),
            re.fullmatch(r"\w+", data["name"])[0],  # type: ignore[index]
            str(data["target"]),
            int(data["threads"]),
            str(data["machine"]),
            tuple(map(str, data["cpu_features"])),
            tuple(map(tensor, data["inputs"])),
            tuple(map(tensor, data["outputs"])),
            tuple(map(TensorInfo.from_json, data["constants"])),
            tuple(KernelInfo(k["name"], k["status"], k["reason"]) for k in data["kernels"]),
            tuple(_call(call, len(data["kernels"])) for call in data["calls"]),
            {name: max(int(limit), 1) for name, limit in dict(data["index_limits"]).items()},
            str(data["library_sha256"]),
            str(data["weights_sha256"]),
            _lengths(data),
            data.get("unchecked", "the version that compiled it checked only single kernels"),
            tuple(map(TensorInfo.from_json, data["examples"])) if is_sized else None,
            _carry(data) if is_sized else {},
            _precision(data["precision"]) if data.get("precision") else None,
        )
    except InputError:
        raise
    except (LookupError, TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{path} is not a valid manifest ({error!r:.80})") from None


def replaceable_files(folder: Path) -> list[str]:
    """Those of the module that the folder holds, if any. All others there are someone's own."""
    check_writable(folder / MANIFEST_FILE)
    if not (folder / MANIFEST_FILE).exists():
        return []
    try:
        return [MANIFEST_FILE, *read_manifest(folder).files]
    except InputError as error:
        raise InputError(f"{folder} would be overwritten, but {error}") from None


def _lengths(data: Any) -> dict[str, str]:
    outputs = {str(tensor["name"]): str(tensor["name"]) for tensor in data["outputs"]}
    return {outputs[name]: outputs[count] for name, count in dict(data.get("lengths", {})).items()}


def _carry(data: Any) -> dict[str, str]:
    inputs, outputs = (
        {str(t["name"]): str(t["name"]) for t in data[side]} for side in ("inputs", "outputs")
    )
    return {outputs[name]: inputs[own] for name, own in dict(data.get("carry", {})).items()}


def _precision(data: Any) -> PrecisionInfo:
    layers = tuple((str(layer), str(precision)) for layer, precision in data["layers"])
    return PrecisionInfo(float(data["tolerance"]), float(data["error"]), layers)


def _call(data: Any, kernels: int) -> CallInfo:
    return CallInfo(range(kernels)[data["kernel"]], str(data["node"]))
