"""What `create` refuses, as a C program sees it."""

import platform
import subprocess
from pathlib import Path

import numpy as np
import pytest

import tuner
from tuner.base.abi import Status
from tuner.targets.cpu.architectures import ARCHITECTURES
from tuner.targets.cpu.codegen import toolchain
from tuner.targets.target import host_target

DENSE = {"op": "dense", "m": 2, "k": 1001, "n": 601}
MAIN = """#include "dense.h"
int main(int count, char **words) {
  dense_module *module;
  return dense_create(words[1], 1, &module);
}
"""
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="it is for x86-64")


def save_dense(folder, sign=1, **options):
    weight = sign * np.random.default_rng(0).standard_normal((601, 1001), np.float32)
    tuner.compile(DENSE, constants={"weight": weight}, threads=1, **options).save(folder)


def build_program(arch, *flags):
    Path("main.c").write_text(MAIN)
    command = [*toolchain.compiler_command(arch), *toolchain.CODE_FLAGS, "-static", "-Imodule"]
    subprocess.run([*command, "-c", "main.c"], check=True)
    sources = "main.o", "module/dense.c", "-lm", "-o", "main"
    subprocess.run([*command, *arch.compiler_flags, *flags, *sources], check=True)


def created(weights="module/weights.bin", emulator=()):
    return subprocess.run([*emulator, "./main", weights], stderr=subprocess.DEVNULL).returncode


def test_it_takes_only_its_own_weights():
    save_dense("module")
    save_dense("other", sign=-1)
    build_program(host_target().arch)
    data = Path("module/weights.bin").read_bytes()
    Path("zeroed").write_bytes(data[:4096] + bytes(1 << 20) + data[4096 + (1 << 20) :])
    Path("flipped").write_bytes(data[:-1] + bytes([data[-1] ^ 0x80]))
    assert created() == Status.OK
    for weights in ("zeroed", "flipped", "other/weights.bin"):
        assert created(weights) == Status.BAD_WEIGHTS, weights


@on_x86
def test_it_looks_for_each_instruction_set_on_x86(needs):
    needs("qemu-x86_64")
    save_dense("module", target="cpu:x86-64-v3")
    build_program(ARCHITECTURES["x86-64-v3"])
    assert created(emulator=["qemu-x86_64", "-cpu", "max"]) == Status.OK
    for lacking in ("avx2", "f16c", "movbe", "abm"):
        status = created(emulator=["qemu-x86_64", "-cpu", f"max,-{lacking}"])
        assert status == Status.UNSUPPORTED_PROCESSOR, lacking


@on_x86
def test_it_looks_for_vnni():
    """No emulator has AVX-512, so the compiler's answer is replaced: all but VNNI are there."""
    save_dense("module", target="cpu:x86-64-v4-vnni")
    answer = '-D__builtin_cpu_supports(name)=__builtin_strcmp(name, "avx512vnni")'
    build_program(ARCHITECTURES["x86-64-v4-vnni"], answer, "-w")
    assert created() == Status.UNSUPPORTED_PROCESSOR


@on_x86
def test_it_looks_for_avx_vnni(needs):
    needs("qemu-x86_64")
    save_dense("module", target="cpu:x86-64-v3-vnni")
    build_program(ARCHITECTURES["x86-64-v3-vnni"])
    assert created(emulator=["qemu-x86_64", "-cpu", "Haswell"]) == Status.UNSUPPORTED_PROCESSOR


@on_x86
def test_it_looks_for_dot_products_on_arm(needs):
    needs("qemu-aarch64")
    save_dense("module", target="cpu:aarch64-dotprod")
    build_program(ARCHITECTURES["aarch64-dotprod"])
    assert created(emulator=["qemu-aarch64", "-cpu", "max"]) == Status.OK
    assert created(emulator=["qemu-aarch64", "-cpu", "cortex-a57"]) == Status.UNSUPPORTED_PROCESSOR
