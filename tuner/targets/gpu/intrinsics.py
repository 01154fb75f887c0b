"""The instructions with which a warp sums a tile of products. An architecture lists its own.

One step adds the products of 16 rows by 8 columns, over 8 words of terms. Lane `4*g + t` gives
words `t` and `t + 4` of rows `g` and `g + 8`, and of column `g`. It holds the sums of those rows in
columns `2*t` and `2*t + 1`. None saturates, so integer sums wrap around as scalar code's do.
"""

from dataclasses import dataclass

from tuner.base.dtypes import DType

ROW_LANES, COLUMN_LANES = 8, 4
WORDS = 8
LANE_SUMS = 4


@dataclass(frozen=True)
class WarpIntrinsic:
    name: str
    computes: str
    """An operator of `tuner.ir.value`, which says what the words hold and how they are summed."""
    rows: DType
    """What the rows' words hold."""
    instruction: str
    slots: float = 4
    """What a step costs a lane, in multiply-adds, by the A100's data sheet."""

    @property
    def definition(self) -> str:
        """A function of a lane's sums, its rows' first words, their second, and its column's."""
        kind, register = ("f32", "f") if self.rows.is_float else ("i32", "r")
        sums, words = ("c0", "c1", "c2", "c3"), ("a0", "a1", "a2", "a3", "b0", "b1")
        parameters = [*(f"{kind} &{own}" for own in sums), *(f"i32 {own}" for own in words)]
        results = ", ".join(f'"+{register}"({own})' for own in sums)
        operands = ", ".join(f'"r"({own})' for own in words)
        text = f"{self.instruction} {{%0,%1,%2,%3}}, {{%4,%5,%6,%7}}, {{%8,%9}}, {{%0,%1,%2,%3}};"
        return (
            f"TT_INLINE void tt_{self.name}({', '.join(parameters)}) {{\n"
            f'  asm volatile("{text}" : {results} : {operands});\n}}'
        )


def _mma(computes: str, rows: DType, types: str) -> WarpIntrinsic:
    shape, sums = ("m16n8k16", "f32") if rows.is_float else ("m16n8k32", "s32")
    instruction = f"mma.sync.aligned.{shape}.row.col.{sums}.{types}.{sums}"
    return WarpIntrinsic(f"mma_{types.replace('.', '_')}", computes, rows, instruction)


MMA = (
    _mma("dot_f16", DType.FLOAT16, "f16.f16"),
    _mma("dot_bf16", DType.BFLOAT16, "bf16.bf16"),
    _mma("dot_i8", DType.INT8, "s8.s8"),
    _mma("dot_u8_i8", DType.UINT8, "u8.s8"),
    _mma("dot_u8_i8", DType.INT8, "s8.u8"),
)
