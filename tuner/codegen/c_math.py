"""The C bodies of mathematical functions. `docs/compiler.md` states their errors.

In a body, `$T` is the value's type, `$S` one lane's type and `$I` a comparison's result.
`${M}exp$F` is the C library's `exp` for the type.
"""

GENERIC = {
    "sigmoid": "return 1 / (1 + tt_exp_$T(-a));",
    "silu": "return a / (1 + tt_exp_$T(-a));",
    "mish": """
        /* tanh(log(1 + e)) is n / (n + 2) with n = e * (e + 2). */
        $T e = tt_exp_$T(tt_below_$T(tt_splat_$T(20), a)), n = e * (e + 2);
        return a * (n / (n + 2));""",
    # Where an operand is NaN, `above` and `below` return their second.
    "max": "return tt_blend_$T(b != b, b, tt_above_$T(b, a));",
    "min": "return tt_blend_$T(b != b, b, tt_below_$T(b, a));",
    "gate": "return tt_blend_$T(b != 0, a, tt_splat_$T(0));",
    "above": "return tt_blend_$T(a > b, a, b);",
    "below": "return tt_blend_$T(a < b, a, b);",
}

SCALAR = {
    **{
        name: f"return ${{M}}{name}$F(a);"
        for name in ("sqrt", "floor", "ceil", "rint", "exp", "log", "sin", "cos", "tanh", "erf")
    },
    "gelu": "return a * ($S)0.5 * ${M}erfc$F(a * ($S)-0.7071067811865476);",
    "atan": "return ${M}atan$F(a);",
    "abs": "return ${M}fabs$F(a);",
    "pow": "return ${M}pow$F(a, b);",
    "floor_div": """
        /* Through the exact remainder: a / b may round up to a whole number. */
        $T rest = ${M}fmod$F(a, b), whole = ${M}round$F((a - rest) / b);
        return b == 0 ? a / b : whole - (rest != 0 && (rest < 0) != (b < 0));""",
    "mod": """
        $T rest = ${M}fmod$F(a, b);
        return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;""",
}

# Unsigned, because signed overflow is undefined in C. A division by 0 or -1 may trap.
INTEGER = {
    "add": "return ($T)((uint64_t)a + (uint64_t)b);",
    "sub": "return ($T)((uint64_t)a - (uint64_t)b);",
    "mul": "return ($T)((uint64_t)a * (uint64_t)b);",
    "neg": "return ($T)-(uint64_t)a;",
    "add_halves": """
        uint32_t low = (uint32_t)a + (uint32_t)b, high = (uint32_t)(a >> 16) + (uint32_t)(b >> 16);
        return ($T)((low & 0xffff) | high << 16);""",
    "dot_halves": """
        uint32_t low = (uint8_t)a * (int8_t)b + (uint8_t)(a >> 8) * (int8_t)(b >> 8);
        uint32_t high = (uint8_t)(a >> 16) * (int8_t)(b >> 16) + (uint8_t)(a >> 24) * (b >> 24);
        return ($T)((low & 0xffff) | high << 16);""",
    "abs": "return a < 0 ? tt_neg_$T(a) : a;",
    "div": "return b == 0 ? 0 : b == -1 ? tt_neg_$T(a) : a / b;",
    "mod": """
        $T rest = b == 0 || b == -1 ? 0 : a % b;
        return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;""",
    "floor_div": "return tt_div_$T(a, b) - (tt_mod_$T(a, b) != 0 && (a < 0) != (b < 0));",
    "pow": """
        uint64_t result = 1, factor = (uint64_t)a;
        for (uint64_t bits = (uint64_t)b; bits; bits >>= 1, factor *= factor)
          if (bits & 1) result *= factor;
        /* A negative power of anything but 1 and -1 rounds to zero. */
        return b >= 0 || a == 1 || a == ($T)-1 ? ($T)result : 0;""",
}

FLOAT32_VECTOR = {
    "max": "return ($T)(($I)tt_above_$T(b, a) | (b != b));",
    "min": "return ($T)(($I)tt_below_$T(b, a) | (b != b));",
    "abs": "return ($T)(($I)a & 0x7fffffff);",
    "exp": """
        a = tt_below_$T(tt_splat_$T(89), tt_above_$T(tt_splat_$T(-104), a));
        /* Adding 1.5 * 2^23 rounds to a whole number. */
        $T n = (a * 1.44269504f + 12582912.0f) - 12582912.0f;
        $T r = (a - n * 0.693145752f) - n * 1.42860677e-6f;
        $T p = ((0.00831250753f * r + 0.041890271f) * r + 0.166671157f) * r + 0.499992311f;
        return tt_scale_$T((p * r + 1) * r + 1, n);""",
    "scale": """
        /* a * 2^b, in two steps so that it overflows and underflows as the true product does. */
        $I n = __builtin_convertvector(b, $I), part = n >> 1;
        return a * ($T)((part + 127) << 23) * ($T)((n - part + 127) << 23);""",
    "erf": """
        $T x = tt_below_$T(tt_splat_$T(3.92f), tt_above_$T(tt_splat_$T(-3.92f), a)), s = x * x;
        $T p = ((2.05009087e-6f * s + 0.00028488299f) * s + 0.00376561726f) * s + 0.0527487248f;
        $T q = ((3.80917663e-5f * s + 0.00116253609f) * s + 0.0149692176f) * s + 0.114109106f;
        $T y = x * ((p * s + 0.190406442f) * s + 1.12837911f) / ((q * s + 0.50207603f) * s + 1);
        return tt_saturate_$T(y, s - 15.36f);""",
    "gelu": """
        /* The normal distribution's tail from its logarithm: 1 + erf would cancel in it. */
        $T t = tt_below_$T(tt_splat_$T(10), tt_abs_$T(a));
        $T p = ((-5.67167413e-7f * t + 9.97558089e-6f) * t - 4.54806751e-5f) * t - 0.000294600989f;
        p = (((p * t + 0.00514549306f) * t - 0.0365457277f) * t - 0.318253915f) * t - 0.797889402f;
        $T tail = ($T)(($I)tt_exp_$T(p * t - 0.693147181f) & (t < 10));
        return a * tt_blend_$T(a < 0, tail, 1 - tail);""",
    "tanh": """
        $T x = tt_below_$T(tt_splat_$T(9), tt_above_$T(tt_splat_$T(-9), a)), s = x * x;
        $T p = ((1.33547502e-8f * s + 2.06091518e-5f) * s + 0.00349559262f) * s + 0.133810297f;
        $T q = ((7.77659636e-7f * s + 0.000328564201f) * s + 0.0258769989f) * s + 0.467143446f;
        return tt_saturate_$T(x * (p * s + 1) / (q * s + 1), s - 80);""",
    "saturate": """
        /* a kept within [-1, 1], and exactly at an end of it where b is positive. */
        a = tt_blend_$T(b > 0, a + a, a);
        return tt_below_$T(tt_splat_$T(1), tt_above_$T(tt_splat_$T(-1), a));""",
    "log": """
        $I tiny = a < 1.17549435e-38f;
        $I bits = ($I)tt_blend_$T(tiny, a * 8388608.0f, a) & 0x7fffffff;
        /* a is m * 2^e with m between the square roots of 1/2 and 2. */
        $I e = (bits - 0x3f3504f3) >> 23;
        $T m = ($T)(bits - e * (1 << 23)), s = (m - 1) / (m + 1), z = s * s;
        $T series = (((0.222222222f * z + 0.285714286f) * z + 0.4f) * z + 0.666666667f) * z;
        $T y = __builtin_convertvector(e - (tiny & 23), $T) * 0.693147181f + (s * series + 2 * s);
        y = tt_blend_$T(a < __builtin_inff(), y, a);
        y = tt_blend_$T(a == 0, tt_splat_$T(-__builtin_inff()), y);
        return tt_blend_$T(a < 0, tt_splat_$T(__builtin_nanf("")), y);""",
    "pow": """
        $T x = tt_abs_$T(a), y = tt_blend_$T(x == 1, b * 0 + 1, tt_positive_pow_$T(x, b));
        $I is_whole = tt_rint_$T(b) == b, is_odd = is_whole & (tt_rint_$T(b * 0.5f) != b * 0.5f);
        y = ($T)(($I)y | (($I)a & is_odd & INT32_MIN));
        y = ($T)(($I)y | ((a < 0) & (x < __builtin_inff()) & ~is_whole));
        $I is_one = (b == 0) | (a == 1) | ((x == 1) & (tt_abs_$T(b) == __builtin_inff()));
        return tt_blend_$T(is_one, tt_splat_$T(1), y);""",
    "positive_pow": """
        /* In float64, so that a power that float32 can hold, such as 10^3, is exact. */
        $I tiny = a < 1.17549435e-38f, bits = ($I)tt_blend_$T(tiny, a * 8388608.0f, a);
        $I e = (bits - 0x3f3504f3) >> 23;
        $T whole = __builtin_convertvector(e - (tiny & 23), $T);
        whole = tt_blend_$T(a < __builtin_inff(), whole, a);
        whole = tt_blend_$T(a == 0, tt_splat_$T(-__builtin_inff()), whole);
        f64x$N m = __builtin_convertvector(($T)(bits - e * (1 << 23)), f64x$N);
        f64x$N s = (m - 1) / (m + 1), z = s * s;
        f64x$N p = ((z * (1. / 11) + 1. / 9) * z + 1. / 7) * z + 1. / 5;
        p = ((p * z + 1. / 3) * z + 1) * s * 2.8853900817779268;
        p = (p + __builtin_convertvector(whole, f64x$N)) * __builtin_convertvector(b, f64x$N);
        $T bounded = __builtin_convertvector(p, $T);
        $T n = tt_rint_$T(tt_below_$T(tt_splat_$T(160), tt_above_$T(tt_splat_$T(-160), bounded)));
        f64x$N r = (p - __builtin_convertvector(n, f64x$N)) * 0.6931471805599453;
        p = (((r * (1. / 40320) + 1. / 5040) * r + 1. / 720) * r + 1. / 120) * r + 1. / 24;
        $T rest = __builtin_convertvector((((p * r + 1. / 6) * r + 0.5) * r + 1) * r + 1, $T);
        return tt_scale_$T(tt_blend_$T(tt_abs_$T(n) == 160, tt_splat_$T(1), rest), n);""",
}

BINARY = frozenset(
    {"add", "sub", "mul", "div", "mod", "floor_div", "pow", "positive_pow", "gate"}
    | {"max", "min", "above", "below", "scale", "saturate", "add_halves", "dot_halves"}
)
