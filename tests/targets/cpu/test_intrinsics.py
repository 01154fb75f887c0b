"""Every intrinsic of every architecture does what it declares."""

import subprocess
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from tests.support.processors import running_on
from tuner.base.dtypes import DType
from tuner.codegen.c_helpers import CType
from tuner.ir.value import DOTS, Op
from tuner.targets.cpu.architectures import ARCHITECTURES
from tuner.targets.cpu.codegen.helpers import VectorHelpers
from tuner.targets.cpu.codegen.toolchain import CODE_FLAGS, architecture_flags, compiler_command

WORDS = 1024
DECLARED = {own: arch for arch in ARCHITECTURES.values() for own in arch.intrinsics}
"""Each with the simplest architecture that has it."""
MAIN = """
#include <stdio.h>
static struct {{ _Alignas(64) int32_t sums[{sums}], a[{a}], b[{b}]; }} all;
int main(void) {{
  if (fread(&all, 4, {sums} + {a} + {b}, stdin) < {sums} + {a} + {b}) return 9;
  {code}
  fwrite(all.sums, 4, {sums}, stdout);
}}"""


def drawn(rng, dtype, *shape):
    """Words' parts, often extreme. The floats' products and sums are exact."""
    if dtype.is_float:
        return (rng.integers(-255, 256, (*shape, 2)) / 4).astype(ml_dtypes.bfloat16)
    least, greatest = map(int, dtype.extremes)
    beyond = (greatest - least) // 2
    values = rng.integers(least - beyond, greatest + beyond, (*shape, 4 // dtype.size))
    return values.clip(least, greatest).astype(dtype.value)


def run(arch, needs, helpers, code, sums, a, b):
    counts = {"sums": sums.size, "a": a.nbytes // 4, "b": b.nbytes // 4}
    source = "\n".join([*helpers.definitions().values(), MAIN.format(code=code, **counts)])
    Path("main.c").write_text(source)
    way = running_on(arch, needs)
    flags = *CODE_FLAGS, *architecture_flags(arch), "-fno-strict-aliasing", *way["flags"]
    subprocess.run([*compiler_command(arch), *flags, "main.c", "-o", "main"], check=True)
    data = b"".join(array.tobytes() for array in (sums, a, b))
    output = subprocess.check_output([*way["emulator"], "./main"], input=data)
    return np.frombuffer(output, sums.dtype).reshape(sums.shape)


def by_lanes(own, arch, lanes, needs, sums, a, b):
    helpers, words = VectorHelpers(arch), CType(DType.INT32, lanes)
    total = CType(DType(sums.dtype.name), lanes)
    s, x, y = (
        f"*({helpers.type(ctype)} *)&all.{name}[i]"
        for ctype, name in ((total, "sums"), (words, "a"), (words, "b"))
    )
    function = helpers.function(own.computes, total)
    if own.computes in DOTS:
        result = f"{function}({s}, {x}, {y})"
    else:
        result = f"{helpers.function(Op.ADD_HALVES, total)}({s}, {function}({x}, {y}))"
    code = f"for (int i = 0; i < {WORDS}; i += {lanes}) {s} = {result};"
    return run(arch, needs, helpers, code, sums, a, b)


def check_lanes(own, arch, lanes, needs):
    rng, parts = np.random.default_rng(0), DOTS.get(own.computes, DOTS[Op.DOT_U8_I8])
    a, b = (drawn(rng, part, WORDS) for part in parts)
    sums = rng.integers(-9999, 9999, WORDS).astype(parts.first.wide.value)
    if own.computes == Op.DOT_U8_I7:
        b //= 2
    if own.computes == Op.DOT_HALVES:
        a //= 2
        products = (a.astype(np.int16) * b).reshape(-1, 2).sum(-1, np.int16)
        wanted = (sums.view(np.int16) + products).view(np.int32)
    else:
        wanted = sums + (a.astype(sums.dtype) * b.astype(sums.dtype)).sum(-1, sums.dtype)
    np.testing.assert_array_equal(by_lanes(own, arch, lanes, needs, sums, a, b), wanted)


def check_tile(own, arch, needs, steps=3):
    rng, parts, tile = np.random.default_rng(0), DOTS[own.computes], own.tile
    a = drawn(rng, parts.first, steps, tile.rows, tile.words)
    b = drawn(rng, parts.second, steps, tile.columns, tile.words)
    helpers, total = VectorHelpers(arch), parts.first.wide
    wanted = np.einsum("srwt,scwt->rc", a.astype(total.value), b.astype(total.value))
    function = helpers.function(own.name, CType(total, arch.lanes(total)))
    before, after = own.around or ("", "")
    code = f"{before} {function}((void *)all.sums, all.a, all.b, {steps}); {after}"
    stored = b.swapaxes(1, 2) if tile.is_by_word else b
    got = run(arch, needs, helpers, code, np.ones_like(wanted), a, stored)
    np.testing.assert_array_equal(got, wanted)


@pytest.mark.parametrize("own", DECLARED, ids=lambda own: f"{DECLARED[own].name}-{own.name}")
def test_it_computes_what_it_declares(own, needs):
    arch = DECLARED[own]
    if own.tile:
        check_tile(own, arch, needs)
    for lanes in () if own.tile else {4, arch.lanes(DType.INT32)}:
        check_lanes(own, arch, lanes, needs)


@pytest.mark.parametrize("lanes", [1, 2, 4])
def test_pairs_of_bfloat16_need_no_intrinsic(lanes, needs):
    check_lanes(
        ARCHITECTURES["x86-64-v4-bf16"].intrinsics[0], ARCHITECTURES["x86-64"], lanes, needs
    )


def test_the_instruction_for_bfloat16_takes_subnormals_as_zero(needs):
    arch = ARCHITECTURES["x86-64-v4-bf16"]
    a, b = (np.full((WORDS, 2), value, ml_dtypes.bfloat16) for value in (2.0**-127, 2.0**126))
    a[::2] *= 2
    got = by_lanes(arch.intrinsics[0], arch, 16, needs, np.zeros(WORDS, np.float32), a, b)
    assert got.tolist() == [2, 0] * (WORDS // 2)
