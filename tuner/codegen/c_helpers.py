"""The scalar types and inline functions that a kernel uses, each written out on first use.

All of it is valid C, CUDA and OpenCL C, given the dialect's prelude.
"""

import re
import textwrap
from dataclasses import dataclass
from string import Template

from tuner.base.dtypes import DType
from tuner.codegen import c_math

_SHORT_NAMES = {DType.FLOAT32: "f32", DType.FLOAT64: "f64", DType.INT32: "i32", DType.INT64: "i64"}


@dataclass(frozen=True)
class CType:
    dtype: DType
    lanes: int = 1

    @property
    def name(self) -> str:
        if self.dtype == DType.BOOL:
            return f"i32x{self.lanes}" if self.lanes > 1 else "int"
        return _SHORT_NAMES[self.dtype] + (f"x{self.lanes}" if self.lanes > 1 else "")

    @property
    def stored(self) -> str:
        """The type of an element in memory."""
        return "uint8_t" if self.dtype == DType.BOOL else _SHORT_NAMES[self.dtype]

    @property
    def mask(self) -> str:
        """The type of a comparison between two such values."""
        return f"i{8 * self.dtype.size}x{self.lanes}" if self.lanes > 1 else "int"

    @property
    def bytes(self) -> int:
        return self.dtype.size * self.lanes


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
        name = f"tt_{kind}_{self.type(ctype)}"
        if name not in self._definitions:
            result, parameters, body = self._template(kind, ctype)
            scalar = CType(ctype.dtype)
            for needed, suffix in re.findall(r"tt_(\w+)_\$([TS])", body):
                self.function(needed, ctype if suffix == "T" else scalar)
            lines = textwrap.indent(textwrap.dedent(body).strip("\n"), "  ")
            text = Template(f"TT_INLINE {result} {name}({parameters}) {{\n{lines}\n}}")
            suffix = self._float32_suffix if ctype.dtype == DType.FLOAT32 else ""
            self._definitions[name] = text.substitute(
                T=ctype.name,
                S=scalar.name,
                I=ctype.mask,
                N=ctype.lanes,
                M=self._libm_prefix,
                F=suffix,
            )
        return name

    def _template(self, kind: str, ctype: CType) -> tuple[str, str, str]:
        """A function's result type, parameters and body."""
        match kind:
            case "splat":
                return "$T", "$S a", "return a;"
            case "blend":
                return "$T", "$I m, $T a, $T b", "return m ? a : b;"
        return "$T", "$T a, $T b" if kind in c_math.BINARY else "$T a", self._math(kind, ctype)

    def _math(self, kind: str, ctype: CType) -> str:
        if ctype.dtype.is_integer and kind in c_math.INTEGER:
            return c_math.INTEGER[kind]
        return c_math.GENERIC.get(kind) or c_math.SCALAR[kind]
