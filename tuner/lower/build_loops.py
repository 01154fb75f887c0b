"""Builds scalar loops over flat buffers from a schedule tree. Marks stay on the loops."""

from collections.abc import Callable, Mapping
from dataclasses import field, replace

from tuner.base.dtypes import DType
from tuner.base.errors import ScheduleError
from tuner.base.immutable import immutable
from tuner.ir import loops
from tuner.ir.guards import guarded_term
from tuner.ir.index import ZERO, Index, flatten
from tuner.ir.loops import (
    Allocate,
    Buffer,
    For,
    If,
    Kernel,
    LoopMark,
    Scope,
    Stage,
    Stmt,
    Store,
    Threads,
    Vectorize,
)
from tuner.ir.names import fresh_name
from tuner.ir.program import Program, Statement
from tuner.ir.size_bounds import greatest, is_endless
from tuner.ir.sizes import Shape, Size, ceil_div, product
from tuner.ir.subscripts import in_range
from tuner.ir.value import (
    Call,
    Holds,
    Load,
    Op,
    Read,
    Take,
    Value,
    all_of,
    call,
    identity,
    map_reads,
    reads,
    substitute,
    variables,
)
from tuner.lower.round_minuends import round_minuends
from tuner.schedule.regions import Place
from tuner.schedule.tree import Domain, Level, Nest

REGISTER_FILE_BYTES = 2048
"""The largest target's vector registers together. Anything larger goes in the workspace."""


@immutable
class Conventions:
    """What a target's later passes expect of the loops."""

    foreign_marks: tuple[type[LoopMark], ...]
    whole_boxes: bool = False
    """As in `Place`."""
    stored_shape: Callable[[Shape], Shape] = tuple
    """Of a producer that is computed inside a loop."""
    granules: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    """For some such producers, the sizes to whose multiples their last axes are stored."""


@immutable
class _Storage:
    """Where a tensor's elements are: a row-major box that starts at `origin`."""

    origin: tuple[Index, ...]
    shape: Shape


@immutable
class _Context:
    place: Place
    names: Mapping[str, str]
    storage: Mapping[str, _Storage]
    conventions: Conventions

    def flat(self, read: Read) -> Read:
        box, name = self.storage[read.tensor], self.names[read.tensor]
        relative = (s - start for s, start in zip(read.subscripts, box.origin, strict=True))
        offset = flatten(relative, box.shape)
        if isinstance(read, Take):
            stride = product(box.shape[read.dimension + 1 :])
            return replace(read, tensor=name, subscripts=(offset,), dimension=0, stride=stride)
        return Load(name, (offset,), read.dtype, read.guarded)

    def value(self, statement: Statement, value: Value) -> Value:
        return map_reads(substitute(value, self.place.point(statement)), self.flat)

    def store(self, statement: Statement, value: Value, combine: Op | None = None) -> Store:
        point = self.place.point(statement)
        subscripts = tuple(point[axis.name] for axis in statement.axes)
        target = self.flat(Load(statement.name, subscripts, statement.dtype))
        return Store(target.tensor, target.subscripts[0], self.value(statement, value), combine)


_Leaf = Callable[[_Context], Stmt]


def build_loops(
    tree: Domain, fixed: frozenset[str], conventions: Conventions, with_prepare: bool = True
) -> Kernel:
    """Unless `with_prepare`, the stages that read only constants stay empty."""
    constants = tree.program.derived_from(fixed)
    is_needed = with_prepare or not constants.isdisjoint(tree.program.outputs)
    skipped = frozenset(() if is_needed else constants)
    program = _flag_guarded_reads(round_minuends(tree.program), skipped)
    names: dict[str, str] = {}
    for tensor in program.tensors():
        names[tensor.name] = fresh_name(tensor.label, names.values())
    scopes = dict.fromkeys(constants, Scope.PREPARED)
    scopes |= {tensor.name: Scope.INPUT for tensor in program.inputs}
    scopes |= dict.fromkeys(program.outputs, Scope.OUTPUT)
    buffers = {
        t.name: Buffer(names[t.name], t.dtype, _elements(t.shape), scopes.get(t.name, Scope.SHARED))
        for t in program.tensors()
    }
    buffers |= {
        t.name: replace(buffers[t.name], is_regrouped=True)
        for t in program.inputs
        if t.is_regrouped
    }
    storage = {t.name: _Storage((ZERO,) * len(t.shape), t.shape) for t in program.tensors()}
    place = Place.root(program, names.values(), conventions.whole_boxes)
    context = _Context(place, names, storage, conventions)
    stages = []
    for root in tree.nests:
        inside = [program.statement(nest.statement) for nest in root.walk()]
        read = {name for s in inside for name in s.sources} - {s.name for s in inside}
        sources = tuple(buffer for name, buffer in buffers.items() if name in read)
        also = tuple(buffers[s.name] for s in inside[1:] if s.name in program.outputs)
        body = loops.NOTHING if root.statement in skipped else _nest(root, context)
        stages.append(Stage(root.statement, buffers[root.statement], sources, body, also))
    inputs = tuple(buffers[tensor.name] for tensor in program.inputs)
    outputs = tuple(buffers[name] for name in program.outputs)
    return Kernel(inputs, outputs, tuple(stages), tuple(own.name for own in tree.program.symbols))


def _elements(shape: Shape) -> Size:
    """The size of a step's copy may be negative where its reader is empty."""
    return product(greatest(size, 0) for size in shape)


def _rounded_up(shape: Shape, granules: tuple[int, ...]) -> Shape:
    kept = len(shape) - len(granules)
    last = zip(shape[kept:], granules, strict=False)
    return (*shape[:kept], *(ceil_div(size, granule) * granule for size, granule in last))


def _flag_guarded_reads(program: Program, skipped: frozenset[str]) -> Program:
    def flag(statement: Statement) -> Statement:
        if statement.name in skipped:
            return statement
        facts = statement.facts()

        def flagged(read: Read) -> Read:
            pairs = zip(read.subscripts, program.tensor(read.tensor).shape, strict=True)
            return replace(read, guarded=not all(in_range(s, size, facts) for s, size in pairs))

        return replace(statement, body=map_reads(statement.body, flagged))

    return replace(program, statements=tuple(map(flag, program.statements)))


def _nest(nest: Nest, context: _Context) -> Stmt:
    statement = context.place.program.statement(nest.statement)
    combine, levels = statement.combine, nest.levels
    if any(isinstance(level.mark, context.conventions.foreign_marks) for level in levels):
        raise ScheduleError(f"{statement.name} is scheduled for another kind of target")
    if combine is None:
        return _loops(statement, levels, context, _storing(statement, statement.body))
    given = statement.start
    initial = given.value if given else identity(combine, statement.dtype)
    reduced = {axis.name for axis in statement.reduce_axes}
    first = next(at for at, level in enumerate(levels) if level.loop.axis in reduced)
    across_threads = any(isinstance(lv.mark, Threads) and lv.mark.reduces for lv in levels)
    if given and across_threads:
        raise ScheduleError(f"threads cannot share the updates of {statement.name}")
    bound = [at for at, level in enumerate(levels) if isinstance(level.mark, Threads)]
    if across_threads:
        first = min(first, *bound)
    spatial = tuple(Level(lv.loop, lv.mark) for lv in levels[first:] if lv.loop.axis not in reduced)
    across_lanes = any(isinstance(lv.mark, Vectorize) and lv.loop.axis in reduced for lv in levels)

    def accumulate(inner: _Context) -> Stmt:
        if given and given.overwrites:
            conditions, term = guarded_term(combine, statement.body)
            return If(inner.value(statement, all_of(conditions)), inner.store(statement, term))
        return _bounded(statement, inner, inner.store(statement, statement.body, combine))

    def start_then_accumulate(inner: _Context) -> Stmt:
        start = _loops(statement, spatial, inner, _storing(statement, initial))
        return loops.block([start, _loops(statement, levels[first:], inner, accumulate)])

    def start_or_accumulate(inner: _Context) -> Stmt:
        is_first = all_of([Holds(axis.index * -1) for axis in statement.reduce_axes])
        so_far = call(Op.SELECT, is_first, initial, statement.element())
        store = inner.store(statement, call(combine, so_far, statement.body))
        return _bounded(statement, inner, store)

    spans = context.place.spans[statement.name]
    is_in_registers = all(lv.mark or spans[lv.loop.axis].extent == 1 for lv in spatial)
    may_be_empty = any(axis.is_free for axis in statement.reduce_axes)
    if given or across_lanes or across_threads or is_in_registers or may_be_empty:
        return _loops(statement, levels[:first], context, start_then_accumulate, levels[first:])
    # The reduction runs over a block in memory, which a pass of its own to clear would cost.
    return _loops(statement, levels, context, start_or_accumulate)


def _storing(statement: Statement, value: Value) -> _Leaf:
    return lambda context: context.store(statement, value)


def _choice_without_producers(statement: Statement, level: Level, place: Place) -> Call | None:
    """A `where` that is decided at this loop, and whose other side needs none of its producers."""
    body, spans = statement.body, place.spans[statement.name]
    if statement.combine or not (
        isinstance(body, Call) and body.op == Op.SELECT and level.producers
    ):
        return None
    (condition, _, otherwise), program = body.args, place.program
    inner = {nest.statement for producer in level.producers for nest in producer.walk()}
    is_decided = all(spans[name].extent == 1 for name in variables(condition))
    unread = inner.isdisjoint(
        read.tensor for side in (condition, otherwise) for read in reads(side)
    )
    return body if is_decided and unread and inner.isdisjoint(program.outputs) else None


def _bounded(statement: Statement, context: _Context, store: Store) -> Stmt:
    """Skips what a split reduction's last block lacks, where no loop limit does."""
    inside = [Holds(a.bound - a.index - 1) for a in statement.reduce_axes if a.bound]
    return If(context.value(statement, all_of([*inside])), store) if inside else store


def _loops(
    statement: Statement,
    levels: tuple[Level, ...],
    context: _Context,
    leaf: _Leaf,
    leaf_levels: tuple[Level, ...] = (),
) -> Stmt:
    """The loops of `levels` around `leaf`, which itself builds those of `leaf_levels`."""
    if not levels:
        return leaf(context)
    level, rest = levels[0], levels[1:]
    counter, place = context.place.enter(statement, level.loop)
    storage, buffers = dict(context.storage), {}
    if level.producers:
        _, *below = Nest(statement.name, levels + leaf_levels).walk()
        place = place.narrow(statement.name, [nest.statement for nest in below])
    for nest in level.producers:
        producer = place.program.statement(nest.statement)
        if producer.name in place.program.outputs:
            continue
        spans = [place.spans[producer.name][axis.name] for axis in producer.axes]
        pairs = zip(spans, producer.axes, strict=True)
        shape = tuple(axis.size if is_endless(span.extent) else span.extent for span, axis in pairs)
        shape = _rounded_up(shape, context.conventions.granules.get(producer.name, ()))
        box = _Storage(tuple(s.start for s in spans), context.conventions.stored_shape(shape))
        size = _elements(box.shape)
        small = isinstance(size, int) and size * producer.dtype.size <= REGISTER_FILE_BYTES
        scope = Scope.REGISTER if small else Scope.THREAD
        buffers[producer.name] = Buffer(context.names[producer.name], producer.dtype, size, scope)
        storage[producer.name] = box
    context = replace(context, place=place, storage=storage)
    is_last = not place.whole_boxes and not any(inner.producers for inner in rest)
    choice = _choice_without_producers(statement, level, place) if is_last else None
    if choice:
        leaf = _storing(statement, choice.args[1])
    body = _loops(statement, rest, context, leaf, leaf_levels)
    for nest in reversed(level.producers):
        body = loops.block([_nest(nest, context), body])
        if nest.statement in buffers:
            body = Allocate(buffers[nest.statement], body)
    if choice:
        other = _loops(statement, rest, context, _storing(statement, choice.args[2]))
        body = If(context.value(statement, choice.args[0]), body, other)
    if statement.only_if and level.loop.axis == statement.axes[0].name and level.loop.step == 1:
        flag = Load(statement.only_if, (statement.axes[0].index,), DType.BOOL)
        body = If(context.value(statement, flag), body)
    # A thread loop of one iteration still decides which threads take the others.
    if counter.name is None and not isinstance(level.mark, Threads):
        return body
    return For(counter.name or "tt_once", counter.extent, counter.limits, body, level.mark)
