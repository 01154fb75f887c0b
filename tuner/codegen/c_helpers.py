"""The scalar types and inline functions that a kernel uses, each written out on first use.

All of it is valid C, CUDA and OpenCL C, given the dialect's prelude.
"""

import re
import textwrap
from dataclasses import dataclass
from string import Template

from tuner.base.dtypes import DType
from tuner.codegen import c_math, c_narrow
from tuner.ir.value import DOTS, Op, Parts

_SHORT_NAMES = {
    dtype: dtype.replace("float", "f").replace("uint", "u").replace("int", "i") for dtype in DType
}
_UNSIGNED = {"abs": "return a;", "div": "return b ? a / b : 0;", "mod": "return b ? a % b : 0;"}

Function = tuple[str, str, str]
"""A result type, parameters and a body.

For a narrow type, `$T` and `$S` are the wide ones, `$V` ends the names of its own functions, and
`$P` is what a pointer to it points to.
"""


@dataclass(frozen=True)
class CType:
    """Outside memory, a value of a narrow type is held in its wide one."""

    dtype: DType
    lanes: int = 1

    @property
    def name(self) -> str:
        if self.dtype == DType.BOOL:
            return f"i32x{self.lanes}" if self.lanes > 1 else "int"
        return self.wide.suffix

    @property
    def suffix(self) -> str:
        """Ends the names of its functions."""
        if self.dtype == DType.BOOL:
            return self.name
        return _SHORT_NAMES[self.dtype] + (f"x{self.lanes}" if self.lanes > 1 else "")

    @property
    def wide(self) -> "CType":
        return CType(self.dtype.wide, self.lanes)

    @property
    def stored(self) -> str:
        """The type of an element in memory."""
        if self.dtype.is_narrow:
            return "uint16_t" if self.dtype.is_float else f"{self.dtype}_t"
        return "uint8_t" if self.dtype == DType.BOOL else _SHORT_NAMES[self.dtype]

    @property
    def mask(self) -> str:
        """The type of a comparison between two such values."""
        return f"i{8 * self.bytes // self.lanes}x{self.lanes}" if self.lanes > 1 else "int"

    @property
    def bytes(self) -> int:
        return max(self.dtype.wide.size, DType.INT32.size) * self.lanes


class Helpers:
    def __init__(self, prelude: str, libm_prefix: str, float32_suffix: str) -> None:
        """The prefix and the suffix turn `exp` into the dialect's name for that function."""
        self._definitions = {"": prelude}
        self._libm_prefix, self._float32_suffix = libm_prefix, float32_suffix

    def definitions(self) -> dict[str, str]:
        """By name, each after those that it uses."""
        return dict(self._definitions)

    def type(self, ctype: CType) -> str:
        return ctype.name

    def function(self, kind: str, ctype: CType) -> str:
        self.type(ctype)
        name = f"tt_{kind}_{ctype.suffix}"
        if name not in self._definitions:
            result, parameters, body = self._template(kind, ctype)
            scalar = CType(ctype.dtype)
            named = {"T": ctype.wide, "S": scalar.wide, "V": ctype}
            for needed, letter in re.findall(r"tt_(\w+)_\$([TSV])", body):
                self.function(needed, named[letter])
            lines = textwrap.indent(textwrap.dedent(body).strip("\n"), "  ")
            text = Template(f"TT_INLINE {result} {name}({parameters}) {{\n{lines}\n}}")
            suffix = self._float32_suffix if ctype.dtype == DType.FLOAT32 else ""
            definition = text.substitute(
                {letter: named_type.suffix for letter, named_type in named.items()},
                P=ctype.stored,
                I=ctype.mask,
                U=f"u{ctype.mask[1:]}",
                N=ctype.lanes,
                M=self._libm_prefix,
                F=suffix,
            )
            self._define(name, definition)
        return name

    def _define(self, name: str, definition: str) -> None:
        self._definitions[name] = definition

    def _template(self, kind: str, ctype: CType) -> Function:
        match kind:
            case Op.DOT_F16:
                widen = self.function("widen", CType(DType.FLOAT16))
                halves = (
                    f"{widen}((uint16_t)(a >> {n})) * {widen}((uint16_t)(b >> {n}))"
                    for n in (0, 16)
                )
                return "$T", dot_parameters(ctype), f"return sum + {' + '.join(halves)};"
            case _ if kind in DOTS:
                return "$T", dot_parameters(ctype), _dot_product(DOTS[Op(kind)])
            case "word":
                lower = "(a & 255) | (b & 255) << 8 | (c & 255) << 16"
                return "$T", "$T a, $T b, $T c, $T d", f"return {lower} | d * (1 << 24);"
            case "pair":
                return "$T", "f32 a, f32 b", "return ($T)(TT_BITS(a) >> 16 | TT_BITS(b));"
            case "read_word":
                return "$T", "const void *p", "$T a;\n__builtin_memcpy(&a, p, 4);\nreturn a;"
            case "widen":
                return "$T", "$P a", c_narrow.WIDEN.get(ctype.dtype, "return a;")
            case "narrow":
                return "$P", "$T a", c_narrow.NARROW.get(ctype.dtype, "return ($P)a;")
            case "rounded":
                return "$T", "$T a", "return tt_widen_$V(tt_narrow_$V(a));"
            case "splat":
                return "$T", "$S a", "return a;"
            case "blend":
                return "$T", "$I m, $T a, $T b", "return m ? a : b;"
        return "$T", "$T a, $T b" if kind in c_math.BINARY else "$T a", self._math(kind, ctype)

    def _math(self, kind: str, ctype: CType) -> str:
        if ctype.dtype.is_unsigned and kind in _UNSIGNED:
            return _UNSIGNED[kind]
        if ctype.dtype.is_integer and kind in c_math.INTEGER:
            return c_math.INTEGER[kind]
        return c_math.GENERIC.get(kind) or c_math.SCALAR[kind]


def dot_parameters(ctype: CType) -> str:
    words = CType(DType.INT32, ctype.lanes).name
    return f"$T sum, {words} a, {words} b"


def _dot_product(parts: Parts) -> str:
    if parts.first.is_float:
        return (
            "sum += TT_FLOAT(a & 0xffff0000u) * TT_FLOAT(b & 0xffff0000u);\n"
            "return sum + TT_FLOAT((uint32_t)a << 16) * TT_FLOAT((uint32_t)b << 16);"
        )
    first, second = (CType(part).stored for part in parts)
    terms = (
        f"sum = tt_add_$T(sum, ({first})(a >> {at}) * ({second})(b >> {at}));\n"
        for at in range(0, 32, 32 // parts.terms)
    )
    return "".join(terms) + "return sum;"
