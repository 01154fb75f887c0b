"""The instructions that sum several products at once. An architecture lists those that it has.

Each step is one built-in or one statement of assembly: the compiler would otherwise regroup an
unrolled tile's integer sums, and spill the products. None reaches saturation, so those sums are
exact modulo 2**32, as scalar code's are.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple


class MatrixTile(NamedTuple):
    """One step adds the products of a block of `a`, as `[row][word]`, and a block of `b`."""

    rows: int
    columns: int
    words: int
    is_by_word: bool
    """Whether a block of `b` is `[word][column]`, and not `[column][word]`."""


@dataclass(frozen=True, kw_only=True)
class Intrinsic:
    """It takes 32-bit words of terms from `a` and `b`: one in each lane, or a tile's."""

    name: str
    computes: str
    """An operator of `tuner.ir.value`, which says what the words hold and how they are summed."""
    tile: MatrixTile | None = None
    slots: float = 1
    """What a step costs, in multiply-adds of vectors."""
    splitting: float = 0
    """The slots that each operand costs besides, once for all its uses."""
    constants: int = 0
    """How many registers it needs for constants."""
    text: str | None
    """The body of a C function of `sum`, `a` and `b`. None if the portable form is as good.

    With a tile, `a` and `b` point to `steps` blocks each, and it sets `sum[row][column]`.
    """
    around: tuple[str, str] | None = None
    """What a thread runs before it uses it, and afterwards."""
    permission: str = ""
    """A C condition that asks the system to let the process use it."""
    macro: str = ""
    """If some compilers are too old for it: what the others define."""

    @property
    def words(self) -> int:
        return self.tile.words if self.tile else 1

    @property
    def is_one_step(self) -> bool:
        """Then a term joins its sum with no register for the product."""
        return self.slots == 1


def _summing(assembly: str, results: str, operands: str, before: str = "") -> str:
    return f'{before}__asm__("{assembly}" : {results} : {operands});\nreturn sum;'


def _built_in(call: str, otherwise: str, since: int) -> str:
    """Around assembly, gcc often keeps an unrolled tile's sums in memory."""
    return f"#if __GNUC__ >= {since} && !__clang__\n{call}\n#else\n{otherwise}\n#endif"


def _vnni(prefix: str, register: str, macro: str = "") -> tuple[Intrinsic, ...]:
    def declared(name: str, computes: str) -> Intrinsic:
        operands = f'"+{register}"(sum)', f'"{register}"(a), "{register}"(b)'
        assembly = _summing(f"{prefix}{name} %2, %1, %0", *operands)
        text = _built_in(f"return __builtin_ia32_{name}_v${{N}}si(sum, a, b);", assembly, since=12)
        return Intrinsic(name=name, computes=computes, text=text, macro=macro)

    return declared("vpdpwssd", "dot_i16"), declared("vpdpbusd", "dot_u8_i8")


def _multiply_then_add(name: str, assembly: str) -> Intrinsic:
    """The additions run on ports that the multiplications leave free."""
    text = _summing(assembly, '"+v"(sum), "=&v"(products)', '"v"(a), "v"(b)', "$T products;\n")
    return Intrinsic(name=name, computes="dot_i16", slots=1.25, text=text)


_PMADDWD = _multiply_then_add("pmaddwd", "movdqa %2, %1; pmaddwd %3, %1; paddd %1, %0")
_VPMADDWD = _multiply_then_add("vpmaddwd", "vpmaddwd %3, %2, %1; vpaddd %1, %0, %0")
_BYTES_AS_PAIRS = replace(_PMADDWD, computes="dot_u8_i8", slots=2.5, splitting=2.5, text=None)
_VPMADDUBSW = Intrinsic(
    name="vpmaddubsw",
    computes="dot_halves",
    slots=1.25,
    # The one that takes no `sum`: `add_halves` follows it.
    text='__asm__("vpmaddubsw %2, %1, %0" : "=v"(a) : "v"(a), "v"(b));\nreturn a;',
)
_VPMADDUBSW_WIDENED = Intrinsic(
    name="vpmaddubsw_vpmaddwd",
    computes="dot_u8_i7",
    slots=2,
    constants=1,
    text=_summing(
        "vpmaddubsw %3, %2, %1; vpmaddwd %4, %1, %1; vpaddd %1, %0, %0",
        '"+v"(sum), "=&v"(products)',
        '"v"(a), "v"(b), "v"(ones)',
        "$T products, ones = ($T){0} + 0x10001;\n",
    ),
)
_VDPBF16PS = _built_in(
    """\
#if __GNUC__ < 13
typedef short halves __attribute__((vector_size(sizeof a)));
#else
typedef __bf16 halves __attribute__((vector_size(sizeof a)));
#endif
return __builtin_ia32_dpbf16ps_v${N}sf(sum, (halves)a, (halves)b);""",
    _summing("vdpbf16ps %2, %1, %0", '"+v"(sum)', '"v"(a), "v"(b)'),
    since=10,
)

SSE2 = (_PMADDWD, _BYTES_AS_PAIRS)
AVX2 = (_VPMADDWD, _VPMADDUBSW_WIDENED, replace(_BYTES_AS_PAIRS, name="vpmaddwd"), _VPMADDUBSW)
AVX_VNNI = _vnni("%{vex%} ", "x", "__AVXVNNI__")
AVX512_BF16 = (
    Intrinsic(name="vdpbf16ps", computes="dot_bf16", text=_VDPBF16PS, macro="__AVX512BF16__"),
)
AVX512_VNNI = _vnni("", "v")

# Each lane's low half goes to the register's low half, where the widening multiplies read.
_SORTED_HALVES = "".join(
    f"i16x8 {new} = TT_SHUFFLE(i16x8, (i16x8){old}, (i16x8){old}, 0, 2, 4, 6, 1, 3, 5, 7);\n"
    for new, old in ("xa", "yb")
)
NEON = (
    Intrinsic(
        name="smlal",
        computes="dot_i16",
        slots=2,
        splitting=1,
        text=_summing(
            "smlal %0.4s, %1.4h, %2.4h; smlal2 %0.4s, %1.8h, %2.8h",
            '"+&w"(sum)',
            '"w"(x), "w"(y)',
            _SORTED_HALVES,
        ),
    ),
    Intrinsic(
        name="smull",
        computes="dot_i8",
        slots=4,
        splitting=1,
        text=_summing(
            "smull %1.8h, %2.8b, %3.8b; sadalp %0.4s, %1.8h; "
            "smull2 %1.8h, %2.16b, %3.16b; sadalp %0.4s, %1.8h",
            '"+&w"(sum), "=&w"(products)',
            '"w"(x), "w"(y)',
            f"{_SORTED_HALVES}i16x8 products;\n",
        ),
    ),
)
NEON_DOTPROD = (
    Intrinsic(
        name="sdot",
        computes="dot_i8",
        text=_summing("sdot %0.4s, %1.16b, %2.16b", '"+w"(sum)', '"w"(a), "w"(b)'),
    ),
)

# Each register holds two rows by two columns, and pairs of them are sorted into rows at the end.
# Left to itself, the compiler would load all of `b` first, and spill a sum.
_NEON_TILE = """\
$T parts[4][6] = {0};
for (; steps > 0; steps--, a += 16, b += 24) {
  const i32x4u *rows = (const i32x4u *)a;
  #pragma GCC unroll 6
  for (int at = 0; at < 6; at++) {
    i32x4 columns;
    __asm__("ldr %q4, %5; ASSEMBLY"
        : "+&w"(parts[0][at]), "+&w"(parts[1][at]), "+&w"(parts[2][at]), "+&w"(parts[3][at]),
          "=&w"(columns)
        : "m"(((const i32x4u *)b)[at]), "w"(rows[0]), "w"(rows[1]), "w"(rows[2]), "w"(rows[3]));
  }
}
#pragma GCC unroll 12
for (int at = 0; at < 12; at++) {
  $T left = parts[at / 3][at % 3 * 2], right = parts[at / 3][at % 3 * 2 + 1];
  ((${T}u *)sum)[at / 3 * 6 + at % 3] = TT_SHUFFLE($I, left, right, 0, 1, 4, 5);
  ((${T}u *)sum)[at / 3 * 6 + at % 3 + 3] = TT_SHUFFLE($I, left, right, 2, 3, 6, 7);
}"""


def _neon_tile(name: str, computes: str, parts: str) -> Intrinsic:
    steps = (f"{name} %{row}.4s, %{6 + row}.{parts}, %4.{parts}" for row in range(4))
    text = _NEON_TILE.replace("ASSEMBLY", "; ".join(steps))
    tile = MatrixTile(rows=8, columns=12, words=2, is_by_word=False)
    return Intrinsic(name=name, computes=computes, tile=tile, slots=24, text=text)


NEON_I8MM = (_neon_tile("smmla", "dot_i8", "16b"),)
NEON_BF16 = (
    Intrinsic(
        name="bfdot",
        computes="dot_bf16",
        text=_summing("bfdot %0.4s, %1.8h, %2.8h", '"+w"(sum)', '"w"(a), "w"(b)'),
    ),
    _neon_tile("bfmmla", "dot_bf16", "8h"),
)

# Registers 0 to 3 hold the quarters of the sums, 4 and 5 the halves of `a`, 6 and 7 those of `b`.
_AMX_TILE = """\
__asm__ volatile("tilezero %tmm0; tilezero %tmm1; tilezero %tmm2; tilezero %tmm3");
for (; steps > 0; steps--, a += 512, b += 512)
  __asm__ volatile(
      "tileloadd (%0,%2), %%tmm4; tileloadd (%1,%3), %%tmm6; NAME %%tmm6, %%tmm4, %%tmm0;"
      "tileloadd 64(%1,%3), %%tmm7; NAME %%tmm7, %%tmm4, %%tmm1;"
      "tileloadd 1024(%0,%2), %%tmm5; NAME %%tmm6, %%tmm5, %%tmm2; NAME %%tmm7, %%tmm5, %%tmm3"
      : : "r"(a), "r"(b), "r"(64L), "r"(128L) : "memory");
__asm__ volatile(
    "tilestored %%tmm0, (%0,%1); tilestored %%tmm1, 64(%0,%1);"
    "tilestored %%tmm2, 2048(%0,%1); tilestored %%tmm3, 2112(%0,%1)"
    : : "r"(sum), "r"(128L) : "memory");"""
# Other code in the thread may have its own shapes, so each piece of work sets them.
_AMX_SHAPES = """\
static const struct { uint8_t palette, unused[15]; uint16_t bytes[16]; uint8_t rows[16]; }
    tt_shapes = {1, {0}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};
__asm__ volatile("ldtilecfg %0" : : "m"(tt_shapes));"""
AMX = tuple(
    Intrinsic(
        name=name,
        computes=computes,
        tile=MatrixTile(rows=32, columns=32, words=16, is_by_word=True),
        slots=85,  # Four instructions of 16 cycles, by Intel's manual.
        text=_AMX_TILE.replace("NAME", name),
        around=(_AMX_SHAPES, '__asm__ volatile("tilerelease");'),
        permission="syscall(SYS_arch_prctl, 0x1023 /* a request */, 18 /* for tiles */) == 0",
    )
    for name, computes in (
        ("tdpbusd", "dot_u8_i8"),
        ("tdpbssd", "dot_i8"),
        ("tdpbf16ps", "dot_bf16"),
    )
)
