"""A processor's ways to express a task: also by its intrinsics."""

import math
from contextlib import suppress

from tuner.base.dtypes import DType
from tuner.base.errors import ScheduleError
from tuner.fusion.inlining import simplified
from tuner.ir.layers import LONG_KEYS, DenseLayer, find_dense_layer
from tuner.ir.program import Program, Statement
from tuner.ir.sizes import ceil_div
from tuner.ir.sums import long_sums
from tuner.ir.value import DOTS, Op, loads, variables
from tuner.schedule.access import accesses
from tuner.schedule.codes import find_coded_layer, whole_products
from tuner.schedule.pack_codes import integer_products, pack_codes
from tuner.schedule.pair_products import pair_products
from tuner.schedule.program_steps import inline, stage_read
from tuner.schedule.soft_sums import KEY, SoftSum, soft_sums
from tuner.schedule.soften_in_blocks import soften_in_blocks
from tuner.schedule.soften_in_pairs import soften_in_pairs
from tuner.schedule.split_columns import split_columns
from tuner.schedule.tensorize import multiply_halves, tensorize
from tuner.schedule.trace import Trace
from tuner.search.algorithms import DIRECT, algorithms, inline_into_epilogue
from tuner.targets.cpu.architectures import Adders, Architecture
from tuner.targets.cpu.intrinsics import Intrinsic
from tuner.targets.cpu.rules.matrix_rule import row_axis
from tuner.targets.cpu.rules.pair_rule import tile_rows

_ATTENTION_BLOCKS = ((32, 128), (48, 192))
"""Of queries and of keys."""
_LONG_ATTENTION_BLOCK = 96, 384
"""For keys that outgrow the cache. With a mask it would skip too little."""
_FEWEST_PAIRED_QUERIES = 512
"""They share the cost of copying the keys and the values."""
_SHORT_GROUP = 16
_FEWEST_PAIRED_ROWS = 16
_MOST_COPIES = 4
"""Pairing stores each row's whole window."""
_MOST_SPLIT_VECTORS = 8
_FEWEST_SPLIT_TERMS = 64
"""And rows."""
_RUNS = {2: "pairs", 4: "quads"}
"""The algorithms' names, by the terms in a word."""


def cpu_algorithms(program: Program, arch: Architecture, threads: int) -> dict[str, Trace]:
    if any(statement.stands_alone for statement in program.statements):
        return algorithms(program, threads)
    if coded := _with_packed_codes(program, arch):
        return {DIRECT: coded}
    found = algorithms(program, threads)
    found |= (in_blocks := _in_key_blocks(program, arch))
    main = max(found[DIRECT].program.statements, key=lambda statement: statement.iterations)
    if in_blocks and main.dtype.is_float:
        return found  # With one product in words, all of attention's scores would be stored.
    for own in sorted(arch.intrinsics, key=lambda own: (own.words, _name(own))):
        is_new = own.computes in DOTS and _name(own) not in found
        if is_new and (packed := _by_intrinsic(found[DIRECT], main, own)):
            found[_name(own)] = packed
    if singles := _one_at_a_time(found[DIRECT], main, arch):
        found["singles"] = singles
    if arch.adders != Adders.SHARED and (paired := _in_pairs(found[DIRECT], arch)):
        found["paired"] = paired
    if split := _with_columns_apart(found[DIRECT], main, arch):
        found["split"] = split
    return found


def _name(intrinsic: Intrinsic) -> str:
    """Of its algorithm."""
    parts = DOTS.get(Op(intrinsic.computes))
    return _RUNS[parts.terms] if parts and not intrinsic.tile else intrinsic.name


def _with_packed_codes(program: Program, arch: Architecture) -> Trace | None:
    if not any(t.constant and t.dtype.is_integer for t in program.inputs):
        return None
    trace, constants = simplified(program), program.derived_from(program.constant_inputs)
    for name in [own.name for own in trace.program.statements if own.name in constants]:
        with suppress(ScheduleError):
            trace.apply(inline, name)
    steps = len(trace.steps)
    for statement in trace.program.statements:
        if statement.name not in constants and (layer := find_coded_layer(statement, constants)):
            product = _product_of_codes(layer.bits, arch) if whole_products(layer) else Op.MUL
            trace.apply(pack_codes, statement.name, product.value, f"{statement.name}_codes")
    return trace if len(trace.steps) > steps else None


def _product_of_codes(bits: int, arch: Architecture) -> Op:
    fitting = filter(None, map(arch.intrinsic, integer_products(bits)))
    return Op(min(fitting, key=lambda own: own.slots).computes)


def _in_key_blocks(program: Program, arch: Architecture) -> dict[str, Trace]:
    if not any(statement.combine == Op.MAX for statement in program.statements):
        return {}
    direct, found = simplified(program), {}
    sums = list(soft_sums(direct.program))
    is_long = all(own.keys.extent >= LONG_KEYS and KEY not in variables(own.bias) for own in sums)
    ways = [("blocks", soften_in_blocks, sizes) for sizes in _ATTENTION_BLOCKS]
    if is_long:
        ways.append(("blocks", soften_in_blocks, _LONG_ATTENTION_BLOCK))
    may_pair = is_long and program.may_use_winograd and arch.adders != Adders.SHARED
    if may_pair and all(_attention_may_gain_by_pairs(own) for own in sums):
        ways.append(("paired_blocks", soften_in_pairs, _LONG_ATTENTION_BLOCK))
    for way, step, (queries, keys) in ways if sums else ():
        trace = found[f"{way}{queries}x{keys}"] = Trace(direct.tree, direct.steps)
        for name in (own.statement.name for own in sums):
            trace.apply(step, name, queries, keys, f"{name}_soft", _SHORT_GROUP)
    return found


def _attention_may_gain_by_pairs(found: SoftSum) -> bool:
    return bool(found.slope and found.queries and found.queries.extent >= _FEWEST_PAIRED_QUERIES)


def _in_pairs(direct: Trace, arch: Architecture) -> Trace | None:
    trace, program = Trace(direct.tree, direct.steps), direct.program
    # A long sum is checked on whole numbers, for which only plain products are exact.
    is_allowed = program.may_use_winograd and not long_sums(program)
    for statement in program.statements if is_allowed else ():
        if (found := find_dense_layer(program, statement)) and _may_gain_by_pairs(program, found):
            trace.apply(pair_products, statement.name, tile_rows(arch), f"{statement.name}_p")
            inline_into_epilogue(trace, statement)
    return trace if len(trace.steps) > len(direct.steps) else None


def _may_gain_by_pairs(program: Program, found: DenseLayer) -> bool:
    rows = math.prod(axis.extent for axis in found.rows)
    given = sum(math.prod(program.tensor(own.tensor).extents) for own in loads(found.data))
    return rows >= _FEWEST_PAIRED_ROWS and rows * found.terms <= _MOST_COPIES * given


def _with_columns_apart(direct: Trace, main: Statement, arch: Architecture) -> Trace | None:
    """For a matrix product whose last vector of columns would be almost empty."""
    is_sum = main.combine == Op.ADD and main.dtype == DType.FLOAT32 and not main.takes
    if not is_sum or len(main.axes) < 2 or len(main.reduce_axes) != 1:
        return None
    (*_, row, column), [depth], lanes = main.axes, main.reduce_axes, arch.lanes(main.dtype)
    vectors, left = divmod(column.extent, lanes)
    is_odd = not column.is_free and 0 < left <= lanes // 4 and 0 < vectors <= _MOST_SPLIT_VECTORS
    if not is_odd or min(row.extent, depth.extent) < _FEWEST_SPLIT_TERMS:
        return None
    reads = accesses(direct.program, main)
    weights = [own for own in reads if column.name in own.strides]
    if len(weights) != 1 or row.name in weights[0].strides or weights[0].dtype != main.dtype:
        return None
    along = weights[0].own_dimension(depth.name)
    if along is None or any(a.strides.get(depth.name) != 1 for a in reads if a not in weights):
        return None
    trace, name = Trace(direct.tree, direct.steps), f"{main.name}_c"
    trace.apply(split_columns, main.name, vectors * lanes, name)
    if weights[0].strides[depth.name] != 1:
        layout = tuple((d, 1) for d in sorted(range(len(weights[0].subscripts)), key=along.__eq__))
        trace.apply(stage_read, f"{name}_tail", reads.index(weights[0]), layout, f"{name}_turned")
    inline_into_epilogue(trace, main)
    return trace


def _one_at_a_time(direct: Trace, main: Statement, arch: Architecture) -> Trace | None:
    """For a depthwise layer, which reads its data too seldom to repay a copy in words."""
    dot = arch.intrinsic(Op.DOT_I16)
    if not (dot and dot.is_one_step) or (main.dtype, main.combine) != (DType.INT32, Op.ADD):
        return None
    reads, trace = accesses(direct.program, main), Trace(direct.tree, direct.steps)
    data = [own for own in reads if not own.constant]
    if len(data) != 1 or any(a.extent > 1 and a.name not in data[0].strides for a in main.axes):
        return None
    try:
        trace.apply(multiply_halves, main.name, f"{main.name}_singles")
    except ScheduleError:
        return None
    inline_into_epilogue(trace, main)
    return trace


def _by_intrinsic(direct: Trace, main: Statement, own: Intrinsic) -> Trace | None:
    """Along the axis that fills its words best, of those that allow it."""
    parts, name = DOTS[Op(own.computes)], f"{main.name}_{_name(own)}"
    axes = main.reduce_axes if parts.first.wide == main.dtype else ()
    for axis in sorted(axes, key=lambda a: ceil_div(a.extent, parts.terms) / a.extent):
        trace = Trace(direct.tree, direct.steps)
        with suppress(ScheduleError):
            trace.apply(tensorize, main.name, axis.name, own.computes, own.words, name)
            inline_into_epilogue(trace, main)
            dots = trace.program.statement(f"{name}_dots")
            return trace if not own.tile or row_axis(trace.program, dots, own) else None
    return None
