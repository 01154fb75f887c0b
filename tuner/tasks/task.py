"""A task, the unit of tuning: a program in a versioned form that holds none of its labels."""

import hashlib
import json
import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from tuner.base.dtypes import DType
from tuner.base.errors import InputError
from tuner.ir.index import Atom, Div, Index, Mod, atom_index, linear, variable
from tuner.ir.layers import may_have_dense_layer
from tuner.ir.program import Axis, Input, Program, Statement, byte_size
from tuner.ir.sized import at_sizes
from tuner.ir.sizes import Size, Values, decode_size, encode_size, value_of
from tuner.ir.subscripts import find_stray_read
from tuner.ir.value import (
    CANDIDATE,
    EARLIER,
    Call,
    Const,
    FromIndex,
    Holds,
    Load,
    Local,
    Op,
    Pick,
    Take,
    Value,
    loads,
    walk,
)

TASK_FORMAT = 1
SIZED_TASK_FORMAT = 2
"""Of a task with free sizes. The others keep their format, and so their keys."""

Json = Any
Case = tuple[int, ...]
"""A value for each of a task's free sizes."""
_ReadSize = Callable[[Json], Size]
_MOST_SIZE_PARTS = 4000
_MOST_FACTORS = 16
_POSITIONS = {"candidate": CANDIDATE, "earlier": EARLIER}
_FREE_OPS = frozenset({Op.SELECT, Op.AND, Op.OR, Op.NOT, Op.CAST})


@dataclass(frozen=True)
class Task:
    program: Program
    op: str
    label: str
    """How a person would name it, such as `matmul m=512 k=512 n=512`. Not part of the key."""
    other_cases: tuple[Case, ...] = ()
    """Smaller sizes at which it is timed too, before the typical ones. Not part of the key."""
    is_in_model: bool = False
    """Then it is one of many, and less time goes into its default. Not part of the key."""

    @cached_property
    def canonical(self) -> dict[str, Json]:
        cases = {"cases": list(map(list, self.other_cases))} if self.other_cases else {}
        return encode_program(self.program) | cases

    @cached_property
    def key(self) -> str:
        return key_of(self.canonical)

    @cached_property
    def as_timed(self) -> Program:
        """With its free sizes at their typical values."""
        return at_sizes(self.program)

    @property
    def typical(self) -> Case:
        return tuple(own.typical for own in self.program.symbols)

    def values(self, case: Case) -> Values:
        return dict(zip((own.name for own in self.program.symbols), case, strict=True))

    @cached_property
    def can_be_timed(self) -> bool:
        return self.can_be_timed_at(self.typical)

    def can_be_timed_at(self, case: Case) -> bool:
        """Sizes may leave it no work, or be such that its model would refuse them."""
        if not case:
            return True
        values, program = self.values(case), self.program
        sizes = [size for tensor in program.tensors() for size in tensor.shape]
        sizes += [axis.size for s in program.statements for axis in s.reduce_axes]
        sizes += [take.extent for s in program.statements for take in s.takes]
        sizes += [s.pick.extent for s in program.statements if s.pick]
        if min(case) < 0 or any(value_of(size, values) < 1 for size in sizes):
            return False
        fixed = at_sizes(program, values)
        tensors = {tensor.name: tensor for tensor in fixed.tensors()}
        return not any(find_stray_read(own, tensors) for own in fixed.statements)

    def fits_typical_tensors(self, case: Case) -> bool:
        """Then it can run in their memory."""
        fixed = at_sizes(self.program, self.values(case))
        pairs = zip(fixed.tensors(), self.program.tensors(), strict=True)
        return all(byte_size(ours) <= byte_size(typical) for ours, typical in pairs)

    @cached_property
    def main(self) -> Statement:
        """The statement that does the most work."""
        return max(self.program.statements, key=lambda s: (s.work, bool(s.combine)))

    @cached_property
    def family(self) -> str:
        """Equal for tasks whose main statement differs only in sizes, strides and padding."""
        main = self.main
        ops = [n.op for n in walk(main.body) if isinstance(n, Call) and n.op not in _FREE_OPS]
        ranks = [len(load.subscripts) for load in loads(main.body)]
        return digest([main.name, len(main.axes), main.combine, ops, ranks, main.dtype])

    @cached_property
    def kin(self) -> str:
        """Wider than `family`: also equal if one has leading axes that the other lacks."""
        main, fixed = self.main, self.program.constant_inputs
        ops = [n.op for n in walk(main.body) if isinstance(n, Call) and n.op not in _FREE_OPS]
        weights = [load.tensor in fixed for load in loads(main.body)]
        return digest([main.name, len(main.reduce_axes), main.combine, ops, weights, main.dtype])

    @cached_property
    def flops(self) -> int:
        """Of a timed call, in all its cases. Every arithmetic operator and function is one."""
        others = (at_sizes(self.program, self.values(case)) for case in self.other_cases)
        return sum(
            s.work
            * sum(
                [
                    bool(s.combine),
                    *(isinstance(n, Call) and n.op not in _FREE_OPS for n in walk(s.body)),
                ]
            )
            for program in (self.program, *others)
            for s in program.statements
        )

    def distance(self, other: "Task") -> float:
        """How unlike two tasks of one kin are: their sizes' differences, in doublings."""
        rank = min(len(task.main.axes) for task in (self, other))
        ours, theirs = (_extents(task.main, rank) for task in (self, other))
        names = sorted({*ours, *theirs})
        return sum(abs(math.log2(ours.get(name, 1) / theirs.get(name, 1))) for name in names)

    def with_constants(self, names: Collection[str]) -> "Task":
        inputs = tuple(
            replace(t, constant=t.constant or t.name in names) for t in self.program.inputs
        )
        return replace(self, program=replace(self.program, inputs=inputs))


def _extents(statement: Statement, rank: int) -> dict[str, int]:
    """By its axes' names, with the leading ones merged until it has that rank."""
    merged = len(statement.axes) - rank + 1
    own = math.prod(statement.extents[:merged]), *statement.extents[merged:]
    reduced = {axis.name: axis.extent for axis in statement.reduce_axes}
    return {f"a{number}": extent for number, extent in enumerate(own)} | reduced


def without_winograd(program: Program) -> Program:
    """One that has no use for his algorithms stays as it is, so its records apply either way."""
    has_use = has_window(program) or may_have_dense_layer(program)
    return replace(program, may_use_winograd=not has_use)


def has_window(program: Program) -> bool:
    return any([axis.size for axis in s.reduce_axes].count(3) >= 2 for s in program.statements)


def key_of(canonical: Mapping[str, Json]) -> str:
    """The sizes at which a task is timed are no part of what it is."""
    return digest(
        {name: part for name, part in canonical.items() if name not in ("typical", "cases")}
    )


def digest(data: Json) -> str:
    text = json.dumps(data, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def encode_program(program: Program) -> dict[str, Json]:
    typical = {own.name: own.typical for own in program.symbols}
    sized = {"format": SIZED_TASK_FORMAT, "typical": typical} if typical else {}
    return {
        "format": TASK_FORMAT,
        "inputs": [
            {
                "name": t.name,
                "shape": list(map(encode_size, t.shape)),
                "dtype": t.dtype.value,
                "constant": t.constant,
            }
            for t in program.inputs
        ],
        "statements": [
            {
                "name": s.name,
                "axes": [[axis.name, encode_size(axis.size)] for axis in s.axes],
                "combine": s.combine and s.combine.value,
                "reduce_axes": [[axis.name, encode_size(axis.size)] for axis in s.reduce_axes],
                "body": _encode_value(s.body),
            }
            for s in program.statements
        ],
        "outputs": list(program.outputs),
        **sized,
    } | ({} if program.may_use_winograd else {"winograd": False})


def decode_program(data: Json) -> Program:
    """The program, labelled with its canonical names."""
    try:
        if data["format"] not in (TASK_FORMAT, SIZED_TASK_FORMAT):
            raise InputError(f"task format {data['format']!r} needs a newer Tensor Tuner")
        size = partial(_decode_size, typical=data.get("typical", {}))
        inputs = tuple(
            Input(
                t["name"], tuple(map(size, t["shape"])), DType(t["dtype"]), t["constant"], t["name"]
            )
            for t in data["inputs"]
        )
        statements = tuple(_decode_statement(own, size) for own in data["statements"])
        if not statements:
            raise ValueError("no statements")
        return Program(inputs, statements, tuple(data["outputs"]), bool(data.get("winograd", True)))
    except InputError:
        raise
    except (LookupError, TypeError, ValueError, OverflowError, RecursionError) as error:
        raise InputError(f"the task is malformed ({error!r:.80})") from None


def _decode_size(data: Json, typical: Values) -> Size:
    if _parts(data) > _MOST_SIZE_PARTS:
        raise ValueError("a size's formula is too long")
    return decode_size(data, typical)


def _parts(size: Json) -> int:
    """Of a stored size: counted first, since multiplying a huge one out would take long."""
    if not isinstance(size, list):
        return 1
    if any(len(term) > 1 + _MOST_FACTORS for term in size):
        raise ValueError("a size has too many factors")
    compound = (factor for term in size for factor in term if isinstance(factor, list))
    return sum(map(len, size)) + sum(_parts(own) for factor in compound for own in factor[1:])


def _decode_statement(data: Json, size: _ReadSize) -> Statement:
    axes, reduce_axes = (
        tuple(Axis(str(name), size(extent), str(name)) for name, extent in data[part])
        for part in ("axes", "reduce_axes")
    )
    if any(axis.extent < 1 for axis in axes + reduce_axes):
        raise ValueError("an empty axis")
    combine = Op(data["combine"]) if data["combine"] else None
    body = _decode_value(data["body"], size)
    return Statement(data["name"], axes, body, combine, reduce_axes, data["name"])


def _encode_value(value: Value) -> Json:
    dtype = value.dtype.value
    match value:
        case Const(number):
            # As text, because JSON has no infinity.
            return ["const", dtype, repr(int(number) if value.dtype.is_integer else float(number))]
        case Load(tensor, subscripts):
            return ["load", dtype, tensor, *map(_encode_index, subscripts)]
        case Take(tensor, subscripts, dimension, extent, (position,)):
            place = [
                dimension,
                encode_size(extent),
                _encode_value(position),
                *map(_encode_index, subscripts),
            ]
            return ["take", dtype, tensor, *place]
        case Holds(index) | FromIndex(index):
            return ["index", dtype, _encode_index(index)]
        case Pick():
            sizes = [encode_size(value.count), encode_size(value.extent), value.descending]
            return ["pick", dtype, *sizes, *map(_encode_value, value.args)]
        case Local():
            return [next(kind for kind, position in _POSITIONS.items() if position == value), dtype]
        case Call(op, args):
            return [op.value, dtype, *map(_encode_value, args)]
    raise TypeError(f"{type(value).__name__} is not part of a tensor expression")


def _decode_value(data: Json, size: _ReadSize) -> Value:
    as_value, as_index = partial(_decode_value, size=size), partial(_decode_index, size=size)
    kind, dtype, rest = data[0], DType(data[1]), data[2:]
    match kind, rest:
        case "const", [number]:
            return Const(int(number) if dtype.is_integer else float(number), dtype)
        case "load", [tensor, *subscripts]:
            return Load(tensor, tuple(map(as_index, subscripts)), dtype)
        case "take", [tensor, dimension, extent, position, *subscripts]:
            places = tuple(map(as_index, subscripts))
            return Take(tensor, places, dimension, size(extent), (as_value(position),), dtype)
        case "pick", [count, extent, descending, *args]:
            parts = tuple(map(as_value, args))
            return Pick(size(count), size(extent), bool(descending), parts, dtype)
        case _, [] if kind in _POSITIONS:
            return _POSITIONS[kind]
        case "index", [index]:
            return (Holds if dtype == DType.BOOL else FromIndex)(as_index(index), dtype)
    return Call(Op(kind), tuple(map(as_value, rest)), dtype)


def _encode_index(index: Index) -> Json:
    """A variable's name, or the constant followed by `[coefficient, atom]` pairs."""

    def encode(atom: Atom) -> Json:
        if isinstance(atom, str):
            return atom
        kind = "div" if isinstance(atom, Div) else "mod" if isinstance(atom, Mod) else "times"
        return [kind, _encode_index(atom.arg), encode_size(atom.by)]

    return index.as_variable() or [index.const, *([c, encode(atom)] for atom, c in index.terms)]


def _decode_index(data: Json, size: _ReadSize) -> Index:
    def decode(atom: Json) -> Index:
        if isinstance(atom, str):
            return variable(atom)
        kind, arg, by = atom[0], _decode_index(atom[1], size), size(atom[2])
        return arg * by if kind == "times" else atom_index((Div if kind == "div" else Mod)(arg, by))

    if isinstance(data, str):
        return variable(data)
    const, *terms = data
    return linear((t for c, atom in terms for t in (decode(atom) * int(c)).terms), int(const))
