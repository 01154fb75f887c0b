"""The scalar conversions between narrow types and those that they are computed in.

They are valid C, CUDA and OpenCL C. A dialect's prelude supplies `TT_BITS` and `TT_FLOAT`, which
turn a float32 into its bits and back, and may supply `TT_FROM_F16` and `TT_TO_F16`. Floats round to
the nearest, ties to even; integers wrap around.
"""

from tuner.base.dtypes import DType

WIDEN = {
    DType.BFLOAT16: "return TT_FLOAT((uint32_t)a << 16);",
    DType.FLOAT16: """
        #ifdef TT_FROM_F16
        return TT_FROM_F16(a);
        #else
        uint32_t sign = (uint32_t)(a & 0x8000) << 16, rest = (uint32_t)(a & 0x7fff) << 13;
        uint32_t normal = rest + (rest < 0x0f800000u ? 0x38000000u : 0x70000000u);
        f32 small = TT_FLOAT(rest + 0x38800000u) - 6.103515625e-05f;
        return TT_FLOAT(sign | (rest < 0x00800000u ? TT_BITS(small) : normal));
        #endif""",
}

NARROW = {
    DType.BFLOAT16: """
        uint32_t bits = TT_BITS(a), nearest = bits + 0x7fffu + (bits >> 16 & 1);
        return (uint16_t)((a != a ? bits | 0x400000u : nearest) >> 16);""",
    DType.FLOAT16: """
        #ifdef TT_TO_F16
        return TT_TO_F16(a);
        #else
        uint32_t sign = TT_BITS(a) >> 16 & 0x8000u, rest = TT_BITS(a) & 0x7fffffffu;
        /* Adding a half rounds to a whole number of the least subnormal. */
        uint32_t small = TT_BITS(TT_FLOAT(rest) + 0.5f) - 0x3f000000u;
        uint32_t normal = (rest - 0x38000000u + 0xfffu + (rest >> 13 & 1)) >> 13;
        uint32_t large = rest < 0x47800000u ? normal : rest > 0x7f800000u ? 0x7e00u : 0x7c00u;
        return (uint16_t)(sign | (rest < 0x38800000u ? small : large));
        #endif""",
}
