"""The processor architectures that code can be generated for."""

from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import NamedTuple

from tuner.base.dtypes import DType
from tuner.base.precision import IN_BYTES, Precision
from tuner.system import host
from tuner.targets.cpu import intrinsics as sets
from tuner.targets.cpu.intrinsics import Intrinsic
from tuner.targets.kind import Arch

KIB = 1024
LINE_BYTES = 64


class Adders(Enum):
    """Whether float vectors are added by units of their own, beside those that multiply."""

    SHARED = auto()
    UNKNOWN = auto()
    """On some of its processors. Only timing tells."""
    OWN = auto()


class Spelling(NamedTuple):
    """The body of a function of whole vectors, where its portable C compiles badly."""

    function: str
    dtype: DType
    text: str


@dataclass(frozen=True)
class Architecture(Arch):
    """Cache sizes are typical ones, not detected, so that a name alone fixes the default."""

    name: str
    machine: str
    vector_bytes: int
    vector_registers: int
    fused_multiply_add: bool
    features: frozenset[str]
    compiler_flags: tuple[str, ...]
    intrinsics: tuple[Intrinsic, ...]
    """Of those that compute the same, the best comes first."""
    l1_bytes: int = 32 * KIB
    l2_bytes: int = 512 * KIB
    kind: str = "cpu"
    former_names: tuple[str, ...] = ()
    is_by_name_only: bool = False
    """No processor has run its intrinsics yet, so `cpu` never stands for it."""
    marks: frozenset[str] = frozenset()
    """Features that its code does not use, but that tell the processors which it suits."""
    adders: Adders = Adders.SHARED
    spellings: tuple[Spelling, ...] = ()
    loads_first: bool = False
    """Its compiler puts all loads of a loop's body before the arithmetic, each in a register."""

    @property
    def build_queue(self) -> str:
        return f"{self.kind}-{self.machine}"

    def lanes(self, dtype: DType) -> int:
        """A condition or a narrow type in a vector takes as much room as a float32."""
        return self.vector_bytes // max(dtype.wide.size, DType.FLOAT32.size)

    def most_rows(self, vectors: int, spare: int) -> int:
        """Of a tile of sums, beside its vectors and `spare` registers for a row's value."""
        if self.loads_first:
            return (self.vector_registers - 1 - vectors) // (vectors + 1)
        return (self.vector_registers - spare - vectors) // vectors

    @property
    def fast_precisions(self) -> frozenset[Precision]:
        def rate(terms: int, *products: str) -> float:
            """Against float32's multiply-adds."""
            fitting = filter(None, map(self.intrinsic, products))
            return max((terms / own.slots for own in fitting), default=0)

        if self.intrinsic("dot_bf16"):
            return IN_BYTES | {Precision.BFLOAT16}
        if (in_pairs := rate(2, "dot_i16")) <= 1:
            return IN_BYTES
        if rate(4, "dot_u8_i8", "dot_i8") > in_pairs:
            return IN_BYTES | {Precision.INT16}
        if rate(4, "dot_u8_i7") > in_pairs:
            return frozenset({Precision.INT16, Precision.INT7})
        return frozenset({Precision.INT16})

    @property
    def has_own_adders(self) -> bool:
        return self.adders == Adders.OWN

    def intrinsic(self, computes: str, words: int = 1) -> Intrinsic | None:
        fitting = (own for own in self.intrinsics if (own.computes, own.words) == (computes, words))
        return next(fitting, None)

    def can_run(self, other: Arch) -> bool:
        is_related = (other.kind, other.machine) == (self.kind, self.machine)
        return is_related and other.features <= self.features

    def missing_features(self) -> list[str]:
        return host.missing_features(self.machine, self.features)


_V2 = frozenset({"ssse3", "sse4_1", "sse4_2", "popcnt"})
_V3 = _V2 | {"avx", "avx2", "fma", "f16c", "bmi1", "bmi2", "movbe", "abm"}
_V4 = _V3 | {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"}

# Most capable first. The Intel tunings keep GCC from splitting vector loads or
# un-fusing multiply-adds, which is right for these kernels on AMD processors too.
_V3_FLAGS = ("-march=x86-64-v3", "-mtune=skylake")
_V4_FLAGS = ("-march=x86-64-v4", "-mtune=skylake-avx512", "-mprefer-vector-width=512")
_AVX512 = Architecture(
    "x86-64-v4", "x86_64", 64, 32, True, _V4, _V4_FLAGS, sets.AVX2, l2_bytes=1024 * KIB
)
_AVX2 = Architecture(
    "x86-64-v3", "x86_64", 32, 16, True, _V3, _V3_FLAGS, sets.AVX2, adders=Adders.UNKNOWN
)
_SSE2 = Architecture("x86-64", "x86_64", 16, 16, False, frozenset(), ("-march=x86-64",), sets.SSE2)
_NEON = Architecture(
    "aarch64", "aarch64", 16, 32, True, frozenset(), ("-march=armv8-a",), sets.NEON
)
_VNNI = replace(
    _AVX512,
    name="x86-64-v4-vnni",
    features=_V4 | {"avx512_vnni"},
    compiler_flags=(*_V4_FLAGS, "-mavx512vnni"),
    intrinsics=sets.AVX512_VNNI + sets.AVX2,
)
_BF16 = replace(
    _VNNI,
    name="x86-64-v4-bf16",
    features=_VNNI.features | {"avx512_bf16"},
    compiler_flags=(*_VNNI.compiler_flags, "-mavx512bf16"),
    intrinsics=sets.AVX512_BF16 + _VNNI.intrinsics,
    former_names=(_VNNI.name,),
)
_ZEN = replace(
    _BF16,
    former_names=(_BF16.name, _VNNI.name),
    name="x86-64-v4-zen",
    marks=frozenset({"sse4a"}),
    adders=Adders.OWN,
)
_AVX_VNNI = replace(
    _AVX2,
    name="x86-64-v3-vnni",
    features=_V3 | {"avx_vnni"},
    compiler_flags=(*_V3_FLAGS, "-mavxvnni"),
    intrinsics=sets.AVX_VNNI + sets.AVX2,
    former_names=(_AVX2.name,),
)
_DOTPROD = replace(
    _NEON,
    name="aarch64-dotprod",
    features=frozenset({"asimddp"}),
    compiler_flags=("-march=armv8.2-a+dotprod",),
    intrinsics=sets.NEON_DOTPROD + sets.NEON,
)
_AMX = replace(
    _BF16,
    name="x86-64-v4-amx",
    features=_BF16.features | {"amx_tile", "amx_int8", "amx_bf16"},
    compiler_flags=(*_BF16.compiler_flags, "-mamx-tile", "-mamx-int8", "-mamx-bf16"),
    intrinsics=_BF16.intrinsics + sets.AMX,
    l1_bytes=48 * KIB,
    l2_bytes=2048 * KIB,
    former_names=(),
    is_by_name_only=True,
)
_I8MM = replace(
    _DOTPROD,
    name="aarch64-i8mm",
    features=_DOTPROD.features | {"i8mm", "bf16"},
    compiler_flags=("-march=armv8.2-a+dotprod+i8mm+bf16",),
    intrinsics=_DOTPROD.intrinsics + sets.NEON_I8MM + sets.NEON_BF16,
    is_by_name_only=True,
)
ARCHITECTURES = {
    arch.name: arch
    for arch in (
        _AMX,
        _ZEN,
        _BF16,
        _VNNI,
        _AVX512,
        _AVX_VNNI,
        _AVX2,
        replace(_SSE2, name="x86-64-v2", features=_V2, compiler_flags=("-march=x86-64-v2",)),
        _SSE2,
        _I8MM,
        _DOTPROD,
        _NEON,
    )
}
