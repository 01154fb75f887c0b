"""The accelerator's configurations. A name spells one out, so no other machine needs its file."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cache
from pathlib import Path

from tuner.base.errors import InputError, suggest
from tuner.base.precision import IN_BYTES, Precision
from tuner.system.files import decode_text, parse_json, read_bytes
from tuner.targets.cpu.architectures import ARCHITECTURES, KIB, Architecture
from tuner.targets.cpu.kind import CPU
from tuner.targets.kind import Arch
from tuner.targets.npu.isa import MICRO_OP_WORDS, MICRO_OPS, WORD_BYTES, Scratchpad

_MOST_FILE_BYTES = 1 << 16
_CHOICES = {
    "block": (8, 16, 32, 64),
    # The largest are what the fields of instructions can address.
    "input_kib": range(1, 513),
    "weight_kib": range(4, 4097),
    "accumulator_kib": range(1, 2049),
    "bus_bytes": range(1, 1025),
    "latency_cycles": range(10_001),
    "megahertz": range(1, 10_001),
    "host_operations": range(1, 10_001),
}


@dataclass(frozen=True)
class Config:
    block: int = 16
    """In each cycle the matrix unit multiplies so many bytes by a square of weights."""
    input_kib: int = 32
    weight_kib: int = 256
    accumulator_kib: int = 128
    bus_bytes: int = 8
    """A cycle, in each direction."""
    latency_cycles: int = 64
    """Of each transfer."""
    megahertz: int = 100
    host_operations: int = 16
    """How many of its vector operations the host is taken to do in one of these cycles."""

    @property
    def words(self) -> int:
        """Of the terms that one step sums."""
        return self.block // WORD_BYTES

    def entry_words(self, scratchpad: Scratchpad) -> int:
        """The matrix unit takes one entry of each at a time."""
        return (self.words, self.block * self.words, self.block, MICRO_OP_WORDS)[scratchpad]

    def entries(self, scratchpad: Scratchpad) -> int:
        if scratchpad == Scratchpad.MICRO_OP:
            return MICRO_OPS
        size = (self.input_kib, self.weight_kib, self.accumulator_kib)[scratchpad] * KIB
        return size // WORD_BYTES // self.entry_words(scratchpad)

    def room(self, scratchpad: Scratchpad, parts: int = 1) -> int:
        """The words in each of so many parts."""
        return self.entries(scratchpad) // parts * self.entry_words(scratchpad)


class Npu(Arch):
    kind = "npu"

    def __init__(self, host: Architecture, config: Config) -> None:
        self.host, self.config = host, config
        self.machine, self.features = host.machine, host.features
        values = ((own, getattr(config, own.name)) for own in fields(config))
        changes = (f"{own.name}-{value}" for own, value in values if value != own.default)
        self.name = ".".join([host.name, *changes])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Npu) and other.name == self.name

    def __hash__(self) -> int:
        return hash(self.name)

    @property
    def build_queue(self) -> str:
        return self.host.build_queue

    @property
    def fast_precisions(self) -> frozenset[Precision]:
        return self.host.fast_precisions | IN_BYTES

    def can_run(self, other: Arch) -> bool:
        if not isinstance(other, Npu):
            return False
        return other.config == self.config and self.host.can_run(other.host)

    def missing_features(self) -> list[str]:
        return self.host.missing_features()


NPUS = {name: Npu(host, Config()) for name, host in ARCHITECTURES.items()}
"""The usual configuration, by its host."""


@cache
def by_name(name: str) -> Npu | None:
    host, *changes = name.split(".")
    pairs = [change.partition("-")[::2] for change in changes]
    if host not in NPUS or not all(value.isdecimal() and len(value) < 9 for _, value in pairs):
        return None
    return _configured({"host": host, **{key: int(value) for key, value in pairs}}, "target")


def from_file(path: Path) -> Npu:
    text = decode_text(read_bytes(path, _MOST_FILE_BYTES), path)
    try:
        settings = parse_json(text)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    if not isinstance(settings, dict):
        raise InputError(f'{path}: give an object, such as {{"block": 32}}')
    return _configured(settings, str(path))


def _configured(settings: Mapping[str, object], origin: str) -> Npu:
    host, numbers = settings["host"] if "host" in settings else CPU.device().arch.name, {}
    if not isinstance(host, str) or host not in NPUS:
        raise InputError(f"{origin}: unknown host {host!r:.80}; {suggest(str(host), NPUS)}")
    for key in settings.keys() - {"host"}:
        if not (choices := _CHOICES.get(key)):
            known = suggest(key, [*_CHOICES, "host"])
            raise InputError(f"{origin}: unknown setting {key!r:.80}; {known}")
        if type(value := settings[key]) is not int or value not in choices:
            span = f"a whole number from {choices[0]} to {choices[-1]}"
            wanted = span if isinstance(choices, range) else f"one of {choices}"
            raise InputError(f"{origin}: {key} is {value!r:.40}; give {wanted}")
        numbers[key] = value
    return Npu(ARCHITECTURES[host], Config(**numbers))
