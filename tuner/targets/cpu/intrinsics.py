"""The instructions that sum several products at once. An architecture lists those that it has.

Each text is one assembly statement: the compiler would otherwise regroup an unrolled tile's
integer sums, and spill the products. None reaches saturation, so integer sums are exact modulo
2**32, as scalar code's are.
"""

from dataclasses import dataclass, replace


@dataclass(frozen=True, kw_only=True)
class Intrinsic:
    """Lane by lane, it takes a 32-bit word of terms from each of the vectors `a` and `b`."""

    name: str
    computes: str
    """An operator of `tuner.ir.value`, which says what the words hold and how they are summed."""
    slots: float = 1
    """What it costs, in multiply-adds of vectors."""
    splitting: float = 0
    """The slots that each operand costs besides, once for all its uses."""
    text: str | None
    """The body of a C function of `sum`, `a` and `b`. None if the portable form is as good."""
    macro: str = ""
    """If some compilers are too old for it: what the others define."""

    @property
    def is_one_step(self) -> bool:
        """Then a term joins its sum with no register for the product."""
        return self.slots == 1


def _summing(assembly: str, results: str, operands: str, before: str = "") -> str:
    return f'{before}__asm__("{assembly}" : {results} : {operands});\nreturn sum;'


def _avx512(name: str, computes: str) -> Intrinsic:
    text = _summing(f"{name} %2, %1, %0", '"+v"(sum)', '"v"(a), "v"(b)')
    return Intrinsic(name=name, computes=computes, text=text)


def _avx_vnni(name: str, computes: str) -> Intrinsic:
    text = _summing(f"%{{vex%}} {name} %2, %1, %0", '"+x"(sum)', '"x"(a), "x"(b)')
    return Intrinsic(name=name, computes=computes, text=text, macro="__AVXVNNI__")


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

SSE2 = (_PMADDWD, _BYTES_AS_PAIRS)
AVX2 = (_VPMADDWD, replace(_BYTES_AS_PAIRS, name="vpmaddwd"), _VPMADDUBSW)
AVX_VNNI = (_avx_vnni("vpdpwssd", "dot_i16"), _avx_vnni("vpdpbusd", "dot_u8_i8"))
AVX512_BF16 = (replace(_avx512("vdpbf16ps", "dot_bf16"), macro="__AVX512BF16__"),)
AVX512_VNNI = (_avx512("vpdpwssd", "dot_i16"), _avx512("vpdpbusd", "dot_u8_i8"))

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
