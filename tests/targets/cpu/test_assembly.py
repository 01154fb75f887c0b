"""Kernels that are written as x86 assembly. The tests of schedules and operators run them too."""

import ctypes
import random
import subprocess
from dataclasses import replace

import numpy as np
import pytest

import tuner
from tests.support.kernels import fenced
from tests.support.schedules import RUNNABLE
from tuner.base.addresses import address_of, pointer_array
from tuner.base.dtypes import DType
from tuner.compiling.workbench import Workbench
from tuner.frontends.catalogue.workload import operator_task
from tuner.ir import value as v
from tuner.ir.index import Div, Mod, atom_index, constant, variable
from tuner.ir.loops import Assign, Block, Buffer, Declare, For, If, Kernel, Scope, Stage, Store
from tuner.ir.sizes import symbol
from tuner.ir.value import Op
from tuner.measure.device import LocalDevice
from tuner.targets.cpu.codegen.toolchain import Assembly, build_library, compiler_command
from tuner.targets.cpu.runtime.loader import map_library
from tuner.targets.cpu.sources import Sources, translation_unit, uses_assembly
from tuner.targets.target import host_target

ARCHES = [arch for arch in RUNNABLE if uses_assembly(arch)]
on_each = pytest.mark.parametrize("arch", ARCHES, ids=lambda arch: arch.name)
pytestmark = pytest.mark.skipif(not ARCHES, reason="needs AVX2")
F32, I64 = DType.FLOAT32, DType.INT64
DENSE = {"op": "dense", "m": 37, "k": 130, "n": 70, "bias": True, "activation": "gelu"}
CONV = {"op": "conv2d", "n": 1, "c": 19, "h": 13, "w": 15, "k": 21, "kernel": 3, "pad": 1}


def run_stage(arch, body, given, result, sizes=()):
    """`body` reads the buffer `x` and writes `y`, which starts as `result`."""
    x, y = (
        Buffer(name, DType(array.dtype.name), array.size, scope)
        for name, array, scope in (("x", given, Scope.INPUT), ("y", result, Scope.OUTPUT))
    )
    kernel = Kernel((x,), (y,), (Stage("y", y, (x,), body),), ("n0",) * len(sizes))
    source = translation_unit([Sources(arch).print_kernel(kernel, "k")])
    assert isinstance(source, Assembly)
    library = map_library(build_library(Assembly(source.replace("; .hidden k_run", "")), arch))
    arrays = fenced(given, True), fenced(result, True), np.array([*sizes, 0])
    piece = (ctypes.c_int64 * 4)(0, 1, 0, 0)
    library.k_run(pointer_array(list(map(address_of, arrays))), None, 0, piece)
    return arrays[1]


@on_each
@pytest.mark.parametrize("by", [1, 2, 3, 7, 64, 1000, 2**31 - 1, 2**32 + 5])
@pytest.mark.parametrize("is_free", [False, True])
def test_division_rounds_down(arch, by, is_free):
    steps = [1, 2**29 + 1, 2**31 - 1, 2**52 + 7]
    places = [(step, kind) for step in steps for kind in (Div, Mod)]
    i, divisor = variable("i"), symbol("n0") if is_free else by
    stores = (
        Store(
            "y", i * len(places) + n, v.FromIndex(atom_index(kind((i - 20) * step, divisor)), I64)
        )
        for n, (step, kind) in enumerate(places)
    )
    result = np.zeros((41, len(steps), 2), np.int64)
    got = run_stage(arch, For("i", 41, (), Block(tuple(stores))), result, result, [by] * is_free)
    assert got.tolist() == [[list(divmod(i * step, by)) for step in steps] for i in range(-20, 21)]


@on_each
def test_division_by_a_free_size_of_zero_is_zero(arch):
    quotient = v.FromIndex(atom_index(Div(variable("i") - 3, symbol("n0"))), I64)
    ones = np.ones(9, np.int64)
    assert not run_stage(
        arch, For("i", 9, (), Store("y", variable("i"), quotient)), ones, ones, [0]
    ).any()


class RandomProgram:
    """Of loops and branches that permute and mix more vectors than there are registers."""

    def __init__(self, seed, arch):
        self.rng, self.lanes, self.loops = random.Random(seed), arch.lanes(F32), 0
        count = self.rng.choice([3, arch.vector_registers - 3, 2 * arch.vector_registers])
        self.names = [v.Local(f"r{n}", F32, self.lanes) for n in range(count)]
        self.changing = self.names[: arch.vector_registers - 3]
        starts = [Assign(own, self.load(constant(n))) for n, own in enumerate(self.names)]
        ends = [
            Store("y", constant(n * self.lanes), own, active=self.lanes)
            for n, own in enumerate(self.names)
        ]
        self.body = Declare(tuple(self.names), Block((*starts, self.block([]), *ends)))

    def load(self, offset):
        return v.VectorLoad("x", offset, 1, self.lanes, F32, self.lanes)

    def index(self, scope):
        return sum((variable(name) * self.rng.randrange(4) for name in scope), constant(0))

    def block(self, scope):
        return Block(tuple(self.statement(scope) for _ in range(self.rng.randint(3, 9))))

    def statement(self, scope):
        rng, kind = self.rng, self.rng.random()
        if kind < 0.2 and len(scope) < 3:
            name, self.loops = f"i{self.loops}", self.loops + 1
            limits = (self.index(scope) - 1,) * (rng.random() < 0.3)
            return For(name, rng.randint(2, 5), limits, self.block([*scope, name]))
        if kind < 0.28 and 0 < len(scope) < 3:
            sides = (self.block([*scope, scope[0]]) for _ in range(2))
            return If(v.Holds(self.index(scope) - 3), *sides)
        return Assign(rng.choice(self.changing), self.value(scope, 2))

    def value(self, scope, depth):
        rng = self.rng
        if not depth or rng.random() < 0.3:
            return rng.choice(self.names) if rng.random() < 0.8 else self.load(self.index(scope))
        a, b = (self.value(scope, depth - 1) for _ in range(2))
        if rng.random() < 0.3:
            return v.call(Op.SELECT, v.call(Op.LE, a, b), self.value(scope, 0), b)
        return v.call(rng.choice([Op.ADD, Op.SUB, Op.SUB, Op.MAX, Op.MIN]), a, b)


def interpreted(statement, x, y, names, counters):
    def number(index):
        return index.const + sum(c * counters[name] for name, c in index.terms)

    def value(node):
        match node:
            case v.Local(name):
                return names[name]
            case v.VectorLoad(_, offset, _, active):
                return x[number(offset) :][:active]
        functions = {Op.ADD: np.add, Op.SUB: np.subtract, Op.MAX: np.maximum, Op.MIN: np.minimum}
        return (functions | {Op.LE: np.less_equal, Op.SELECT: np.where})[node.op](
            *map(value, node.args)
        )

    match statement:
        case Block(body) | Declare(_, Block(body)):
            for inner in body:
                interpreted(inner, x, y, names, counters)
        case For(name, extent, limits, body):
            for n in range(min([extent, *map(number, limits)])):
                interpreted(body, x, y, names, counters | {name: n})
        case If(condition, then, otherwise):
            interpreted(then if number(condition.index) >= 0 else otherwise, x, y, names, counters)
        case Assign(target, source):
            names[target.name] = value(source)
        case Store(_, offset, source, active=active):
            y[number(offset) :][:active] = value(source)


@on_each
def test_values_survive_when_registers_run_out(arch):
    x = np.random.default_rng(0).normal(size=200).astype(np.float32)
    for seed in range(30):
        program = RandomProgram(seed, arch)
        wanted = np.zeros(len(program.names) * program.lanes, np.float32)
        got = run_stage(arch, program.body, x, wanted)
        with np.errstate(all="ignore"):
            interpreted(program.body, x, wanted, {}, {})
        np.testing.assert_array_equal(got, wanted, err_msg=f"seed {seed}")


@on_each
@pytest.mark.parametrize("stride", [1, 2, 3])
def test_lanes_beyond_a_free_length_touch_no_memory(arch, stride):
    lanes, left = arch.lanes(F32), (constant(symbol("n0")),)
    load = v.VectorLoad("x", constant(0), stride, lanes, F32, lanes, left=left)
    store = Store("y", constant(0), load, None, stride, lanes, left)
    for count in (0, 1, 3, lanes - 1, lanes):
        x = np.arange(1, max(count - 1, 0) * stride + 1 + bool(count), dtype=np.float32)
        wanted = np.where(np.arange(x.size) % stride, 0, x)
        assert run_stage(arch, store, x, x * 0, [count]).tolist() == wanted.tolist()
        whole = replace(store, value=replace(load, active=count, left=()), active=count, left=())
        assert not count or run_stage(arch, whole, x, x * 0).tolist() == wanted.tolist()


@on_each
@pytest.mark.parametrize("spec", [DENSE, CONV, {"op": "softmax", "rows": 5, "cols": 77}])
def test_float32_layers_need_no_c(arch, spec):
    task, rng = operator_task(spec), random.Random(0)
    bench, device = Workbench(task, arch, 2, task.program.constant_inputs), LocalDevice()
    candidates = [*bench.space.defaults, *(bench.space.candidate({}, rng) for _ in range(4))]
    schedules = list(map(bench.steps_of, candidates))
    assert not any("tt_work" in bench.source(steps) for steps in schedules)
    try:
        device.check(bench.problem, bench.build(schedules), 60)
    finally:
        device.close()


def test_a_setting_leaves_all_to_the_c_compiler(monkeypatch, tmp_path):
    def compiled_and_assembled():
        (log := tmp_path / "sources").write_text("")
        tuner.compile({"op": "softmax", "rows": 5, "cols": 77})
        return ["_stage_" in line and "(" in line for line in log.read_text().splitlines()]

    wrapper = tmp_path / "cc"
    sources = f'for word; do case $word in *.c) cat "$word" >> {tmp_path}/sources;; esac; done'
    wrapper.write_text(f'#!/bin/sh\n{sources}\nexec {compiler_command(ARCHES[0])[0]} "$@"\n')
    wrapper.chmod(0o755)
    monkeypatch.setenv("CC", str(wrapper))
    assert not any(compiled_and_assembled())
    monkeypatch.setenv("TUNER_ONLY_C", "1")
    assert any(compiled_and_assembled())


def test_the_library_needs_no_executable_stack(tmp_path):
    tuner.compile(DENSE, target=host_target("cpu").name).save(tmp_path / "dense")
    headers = subprocess.check_output(["readelf", "-lW", tmp_path / "dense/libdense.so"], text=True)
    [stack] = (line.split() for line in headers.splitlines() if "GNU_STACK" in line)
    assert stack[-2] == "RW"
