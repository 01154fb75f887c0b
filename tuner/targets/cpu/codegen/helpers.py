"""The vector types and inline functions of processors' kernels.

They rest on GNU vector extensions: including `immintrin.h` would triple the time to compile.
"""

import re
from string import Template

from tuner.base.dtypes import DType
from tuner.codegen import c_math
from tuner.codegen.c_helpers import CType, Function, Helpers, dot_parameters
from tuner.ir.value import DOTS
from tuner.targets.cpu.architectures import Architecture
from tuner.targets.cpu.codegen import narrow
from tuner.targets.cpu.codegen.dots import dot_product, intrinsic_text
from tuner.targets.cpu.codegen.gathers import TAKE_EACH, gather_function
from tuner.targets.cpu.codegen.integers import integer_math
from tuner.targets.cpu.codegen.templates import template_text

PRELUDE = "\n".join(map(template_text, ("common.c.in", "prelude.c.in"))).rstrip()
_X86_INSTRUCTIONS = {"above": "vmaxps", "below": "vminps", "scale": "vscalefps"}
_NEON_UNARY = {"sqrt": "fsqrt", "rint": "frintn", "floor": "frintm", "ceil": "frintp"}
_ROUNDING_MODES = {"rint": 8, "floor": 9, "ceil": 10}
# These appear hundreds of times, and inlining them as functions is a third of the compile time.
_MACROS = {
    "splat": "(a) (($S)(a) - ($T){0})",
    "load": "(p) (*(const ${T}u *)(p))",
    "store": "(p, ...) (*(${T}u *)(p) = (__VA_ARGS__))",
}
_MASKED_EXTREME = """\
unsigned short is_number;
__asm__("vcmpordps %1, %1, %0" : "=Yk"(is_number) : "v"(b));
__asm__("v{}ps %1, %0, %0%{{%2%}}" : "+v"(b) : "v"(a), "Yk"(is_number));
return b;"""
_UNALIGNED_WORD = """\
typedef int32_t tt_i32u __attribute__((aligned(1), may_alias));
#if __clang_major__ >= 13 /* The helpers that such pointers go to need no alignment. */
#pragma clang diagnostic ignored "-Walign-mismatch"
#endif"""
_INFIX_COMBINERS = {"add": "a + b", "mul": "a * b"}
_LOAD_EVEN = """\
int span = 2 * n - 1;
$T low = span < $N ? tt_load_first_$T(p, span) : tt_load_$T(p);
$T high = span > $N ? tt_load_first_$T(p + $N, span - $N) : low;
"""


class VectorHelpers(Helpers):
    def __init__(self, arch: Architecture) -> None:
        super().__init__(PRELUDE, "__builtin_", "f")
        self._arch, self._type_names = arch, dict[CType, str]()

    def type(self, ctype: CType) -> str:
        if ctype not in self._type_names:
            self._declare_vectors(f"{ctype.mask} {ctype.name}")
            self._type_names[ctype] = ctype.name
        return self._type_names[ctype]

    def unaligned_word(self) -> str:
        self._define("tt_i32u", _UNALIGNED_WORD)
        return "tt_i32u"

    def _define(self, name: str, definition: str) -> None:
        self._declare_vectors(definition)
        super()._define(name, definition)

    def _declare_vectors(self, text: str) -> None:
        """Each has a twin that ends in `u`, which need not be aligned."""
        for name, kind, bits, lanes in re.findall(r"\b((b?f|i|u)(\d+)x(\d+))u?\b", text):
            size, is_float = int(bits) // 8, kind == "f" and bits != "16"
            scalar = f"f{bits}" if is_float else f"{'u' * (kind != 'i')}int{bits}_t"
            vector = f"vector_size({size * int(lanes)})"
            self._definitions[name] = (
                f"typedef {scalar} {name} __attribute__(({vector}));\n"
                f"typedef {scalar} {name}u __attribute__(({vector}, aligned({size})));"
            )

    def function(self, kind: str, ctype: CType) -> str:
        if kind == "store_some" and ctype.dtype.is_narrow:
            kind = "store_first"
        if ctype.dtype.is_narrow and kind in narrow.KINDS:
            return super().function(kind, ctype)
        ctype = CType(DType.INT32 if ctype.dtype == DType.BOOL else ctype.dtype.wide, ctype.lanes)
        if kind not in _MACROS or ctype.lanes == 1:
            return super().function(kind, ctype)
        name = f"tt_{kind}_{self.type(ctype)}"
        if name not in self._definitions:
            macro = Template(f"#define {name}{_MACROS[kind]}")
            self._definitions[name] = macro.substitute(T=ctype.name, S=CType(ctype.dtype).name)
        return name

    def _template(self, kind: str, ctype: CType) -> Function:
        lanes = ctype.lanes
        if ctype.dtype.is_narrow and (own := narrow.narrow_function(kind, ctype, self._arch)):
            return own
        if kind == "words":
            self._define("tt_take_each", TAKE_EACH)
        if own := gather_function(kind, ctype, self._arch):
            return own
        if text := next((i.text for i in self._arch.intrinsics if i.tile and i.name == kind), None):
            return "void", "$S *sum, const i32 *a, const i32 *b, int64_t steps", text
        match kind:
            case "store_bytes":
                return "void", "char *p, $T a, int n", self._store_bytes(ctype)
            case _ if kind in DOTS and lanes > 1:
                return "$T", dot_parameters(ctype), dot_product(kind, ctype, self._arch)
            case "pair" if lanes > 1:
                return "$T", f"f32x{lanes} a, f32x{lanes} b", "return ($T)(($U)a >> 16 | ($U)b);"
            case "load_part" if ctype.dtype == DType.INT32:
                as_floats = self.function(kind, CType(DType.FLOAT32, lanes))
                body = f"return ($T){as_floats}((const f32 *)p, from, to);"
                return "$T", "const $S *p, int from, int to", body
            case "blend" if lanes > 1:
                return "$T", "$I m, $T a, $T b", "return ($T)((m & ($I)a) | (~m & ($I)b));"
            case "load_first":
                body = "return tt_load_part_$T(p, 0, n);"
                return "$T", "const $S *p, int n", body
            case "load_part":
                return "$T", "const $S *p, int from, int to", self._load_part(ctype)
            case "store_first":
                return "void", "$S *p, $T a, int n", self._store_first(ctype)
            case "store_some":
                return "void", "$S *p, $T a, int n", self._store_some(ctype)
            case "load_even":
                evens = _shuffle("low", "high", list(range(0, 2 * lanes, 2)))
                return "$T", "const $S *p, int n", _LOAD_EVEN + f"return {evens};"
            case "gather":
                reads = ", ".join(f"{lane} < n ? p[{lane}*stride] : 0" for lane in range(lanes))
                return "$T", "const $S *p, int64_t stride, int n", f"return ($T){{{reads}}};"
            case "scatter":
                writes = (f"if ({i} < n) p[{i}*stride] = a[{i}];" for i in range(lanes))
                return "void", "$S *p, $T a, int64_t stride, int n", "\n".join(writes)
            case "transpose":
                return "void", "$T *r", _transpose(lanes)
            case _ if kind.startswith("lanes_"):
                return "$S", "$T a", _across_lanes(kind.removeprefix("lanes_"), ctype)
        return super()._template(kind, ctype)

    def _math(self, kind: str, ctype: CType) -> str:
        if ctype.lanes == 1:
            return super()._math(kind, ctype)
        if body := intrinsic_text(kind, ctype, self._arch) or self._spelled(kind, ctype):
            return body
        if ctype.dtype.is_integer and (body := integer_math(kind, ctype, self._arch)):
            return body
        if instruction := self._unary_instruction(kind, ctype):
            return f"__asm__({instruction}(a));\nreturn a;"
        feature = "avx512vl" if kind == "scale" else "avx"
        if kind in _X86_INSTRUCTIONS and self._is_native(ctype, feature):
            operands = '"=v"(r) : "v"(a), "vm"(b)'
            return (
                f'$T r;\n__asm__("{_X86_INSTRUCTIONS[kind]} %2, %1, %0" : {operands});\nreturn r;'
            )
        if kind in ("max", "min") and self._is_native(ctype, "avx512vl"):
            return _MASKED_EXTREME.format(kind)
        if ctype.dtype == DType.FLOAT32 and kind in c_math.FLOAT32_VECTOR:
            return c_math.FLOAT32_VECTOR[kind]
        if kind in c_math.GENERIC:
            return c_math.GENERIC[kind]
        arguments = "a[i], b[i]" if kind in c_math.BINARY else "a[i]"
        return f"for (int i = 0; i < $N; i++) a[i] = tt_{kind}_$S({arguments});\nreturn a;"

    def _spelled(self, kind: str, ctype: CType) -> str | None:
        own = (s.text for s in self._arch.spellings if (s.function, s.dtype) == (kind, ctype.dtype))
        return next(own, None) if ctype.bytes == self._arch.vector_bytes else None

    def _unary_instruction(self, kind: str, ctype: CType) -> str | None:
        if kind not in _NEON_UNARY:
            return None
        if self._arch.machine == "aarch64" and ctype == CType(DType.FLOAT32, 4):
            return f'"{_NEON_UNARY[kind]} %0.4s, %1.4s" : "=w"(a) : "w"'
        if not self._is_native(ctype, "avx"):
            return None
        rounding = "vrndscaleps" if self._is_native(ctype, "avx512vl") else "vroundps"
        name = "vsqrtps" if kind == "sqrt" else f"{rounding} $${_ROUNDING_MODES[kind]},"
        return f'"{name} %1, %0" : "=v"(a) : "v"'

    def _is_native(self, ctype: CType, feature: str) -> bool:
        fits = 16 <= ctype.bytes <= self._arch.vector_bytes
        return fits and ctype.dtype == DType.FLOAT32 and feature in self._arch.features

    def _load_part(self, ctype: CType) -> str:
        """`p` is the element for lane `from`, and the other lanes' addresses may not exist."""
        copy = "__builtin_memcpy(($S *)&a + from, p, (to - from) * sizeof *p);"
        portable = f"$T a = {{0}};\n{copy}\nreturn a;"
        bits, start = 8 * ctype.bytes, "(const void *)(p - from)"
        if self._is_native(ctype, "avx512vl"):
            builtin = f"__builtin_ia32_loadups{bits}_mask"
            masked = f"return {builtin}({start}, ($T){{0}}, (1 << to) - (1 << from));"
        elif self._is_native(ctype, "avx"):
            lanes = f"$I lane = {{{', '.join(map(str, range(ctype.lanes)))}}};"
            builtin = f"__builtin_ia32_maskloadps{bits if bits > 128 else ''}"
            masked = f"{lanes}\nreturn {builtin}({start}, (lane >= from) & (lane < to));"
        else:
            return portable
        return _unless_sanitized(masked, portable)

    def _store_bytes(self, ctype: CType) -> str:
        portable = "__builtin_memcpy(p, &a, n);"
        if not self._is_native(CType(DType.FLOAT32, ctype.lanes), "avx512vl"):
            return portable
        builtin, chars = f"__builtin_ia32_storedquqi{8 * ctype.bytes}_mask", ctype.bytes
        masked = (
            f"typedef char chars __attribute__((vector_size({chars})));\n"
            f"if (n == {chars}) {portable}\nelse {builtin}((void *)p, (chars)a, (1ull << n) - 1);"
        )
        return _unless_sanitized(masked, portable)

    def _store_first(self, ctype: CType) -> str:
        portable = "__builtin_memcpy(p, &a, n * sizeof *p);"
        # Before AVX-512, masked stores are slower than a few plain ones on AMD processors.
        if not self._is_native(ctype, "avx512vl"):
            return portable
        masked = f"__builtin_ia32_storeups{8 * ctype.bytes}_mask((void *)p, a, (1 << n) - 1);"
        return _unless_sanitized(masked, portable)

    def _store_some(self, ctype: CType) -> str:
        """As `store_first`, for a count known only at run time, where `memcpy` is a call."""
        first = "tt_store_first_$T(p, a, n);"
        if self._is_native(ctype, "avx512vl"):
            return first
        part = "for (int i = 0; i < $N; i++) if (i < n) p[i] = a[i];"
        if self._is_native(ctype, "avx"):
            lanes, bits = ", ".join(map(str, range(ctype.lanes))), 8 * ctype.bytes
            builtin = f"__builtin_ia32_maskstoreps{bits if bits > 128 else ''}"
            part = _unless_sanitized(f"if (n) {builtin}((void *)p, ($I){{{lanes}}} < n, a);", part)
        return f"if (n == $N) {{\n  tt_store_$T(p, a);\n  return;\n}}\n{part}"


def _unless_sanitized(masked: str, portable: str) -> str:
    """AddressSanitizer does not see masked accesses."""
    return f"#ifdef __SANITIZE_ADDRESS__\n{portable}\n#else\n{masked}\n#endif"


def _shuffle(a: str, b: str, picks: list[int]) -> str:
    return f"TT_SHUFFLE($I, {a}, {b}, {', '.join(map(str, picks))})"


def _across_lanes(op: str, ctype: CType) -> str:
    lines, lanes = ["$T b;"], ctype.lanes
    is_infix = ctype.dtype.is_float and op in _INFIX_COMBINERS
    combined = _INFIX_COMBINERS[op] if is_infix else f"tt_{op}_$T(a, b)"
    for distance in (lanes >> shift for shift in range(1, lanes.bit_length())):
        swapped = _shuffle("a", "a", [lane ^ distance for lane in range(lanes)])
        lines += [f"b = {swapped};", f"a = {combined};"]
    return "\n".join([*lines, "return a[0];"])


def _transpose(lanes: int) -> str:
    """Rounds of pairwise exchanges, in patterns that every target does in one instruction."""
    lines = []
    rows = [f"r[{row}]" for row in range(lanes)]
    columns = [list(range(lanes)) for _ in rows]
    for size in (1 << shift for shift in range(lanes.bit_length() - 1)):
        if size == 1 and lanes >= 4:
            low, gap = [(i & ~3) + (i >> 1 & 1) + (i & 1) * lanes for i in range(lanes)], 2
        else:
            low, gap = [i - size + lanes if i & size else i for i in range(lanes)], size
        for a, b in ((row, row + size) for row in range(lanes) if not row & size):
            sources, held = (rows[a], rows[b]), columns[a] + columns[b]
            for row, picks in ((a, low), (b, [pick + gap for pick in low])):
                rows[row], columns[row] = f"t{size}_{row}", [held[pick] for pick in picks]
                lines.append(f"$T {rows[row]} = {_shuffle(*sources, picks)};")
    results = (f"r[{column[0]}] = {row};" for row, column in zip(rows, columns, strict=True))
    return "\n".join([*lines, *results])
