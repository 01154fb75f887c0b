"""The step that keeps a layer's weights as codes in words, which its sums unpack as they go."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce

from tuner.base.dtypes import DType
from tuner.base.errors import ScheduleError
from tuner.ir.index import Index
from tuner.ir.narrow import converted
from tuner.ir.program import Axis, Statement
from tuner.ir.ranges import value_range
from tuner.ir.sizes import ceil_div
from tuner.ir.value import (
    Call,
    Const,
    Holds,
    Load,
    Op,
    Value,
    call,
    cast,
    rewrite,
    substitute,
    variables,
)
from tuner.schedule.codes import (
    WORD_BITS,
    CodedLayer,
    WholeProducts,
    find_coded_layer,
    period,
    whole_products,
)
from tuner.schedule.program_steps import check_prefix, editable, finish
from tuner.schedule.tree import Domain

_WORD = DType.INT32
_BYTES = 4
_MOST_BITS_FOR_HALVES = 4
"""Then 16 bits hold half of a run's products."""


def integer_products(bits: int) -> tuple[Op, ...]:
    """Those that can multiply bytes by codes of so many bits."""
    return Op.DOT_U8_I8, Op.DOT_I8, *[Op.DOT_HALVES] * (bits <= _MOST_BITS_FOR_HALVES)


def pack_codes(tree: Domain, statement: str, product: str, name: str) -> Domain:
    """Sums a layer run by run, from words of codes and from each block's parameters.

    With `mul`, each weight is decoded to a float. With a dot product, a run of bytes times codes
    is summed exactly as `name_dots`, and scaled once:
    `s[i,j] += float(name_dots[b,i,j] - zero[j,b] * name_sums[i,b]) * (step[i,b] * scale[j,b])`.
    """
    program, old = editable(tree, statement, name)
    check_prefix(program, name)
    layer = find_coded_layer(old, program.derived_from(program.constant_inputs))
    if not layer:
        raise ScheduleError(f"{statement} has no coded weights to take by {product!s:.40}")
    packing, whole = _Packing(old, layer, name), whole_products(layer)
    if product == Op.MUL:
        total = packing.in_floats()
    elif whole and product in integer_products(layer.bits):
        total = packing.in_integers(whole, Op(product))
    else:
        raise ScheduleError(f"{statement} is no sum of products that {product!s:.40} can take")
    return finish(program.replacing(statement, *packing.added, total))


class _Packing:
    def __init__(self, old: Statement, layer: CodedLayer, name: str) -> None:
        self._old, self._layer, self._name = old, layer, name
        self.added: list[Statement] = []
        self._per_word = WORD_BITS // layer.bits
        self._runs = Axis("r0", ceil_div(layer.depth.size, layer.run), "run")
        self._words = Axis("r1", layer.run // self._per_word, "word")
        self._first = self._runs.index * layer.run + self._words.index * self._per_word
        """The position of a word's first code along the sum."""

    def in_floats(self) -> Statement:
        layer, bits, least = self._layer, self._layer.bits, value_range(self._layer.code)[0]
        part = Axis("r2", self._per_word, "part")
        is_signed = least == -(1 << bits - 1)
        word = self._packed(range(self._per_word), 0 if is_signed else least)

        def field(at: int) -> Value:
            if is_signed:
                top = _op(Op.MUL, word, 1 << WORD_BITS - bits - at * bits)
                return _op(Op.FLOOR_DIV, top, 1 << WORD_BITS - bits)
            return _op(Op.ADD, _op(Op.BIT_AND, _shifted(word, at * bits), (1 << bits) - 1), least)

        code = _chosen(part.index, [field(at) for at in range(self._per_word)])
        stored = {own: self._stored(own, n) for n, own in enumerate(layer.parameters)}
        weight = rewrite(layer.weight, {**stored, layer.code: code}.get)
        term = call(Op.MUL, self._at(self._data(layer.data), self._first + part.index), weight)
        return replace(self._old, body=term, reduce_axes=(self._runs, self._words, part))

    def in_integers(self, whole: WholeProducts, product: Op) -> Statement:
        layer, parts = self._layer, Axis("r2", self._per_word // _BYTES, "part")
        lowered = value_range(layer.code)[0] + 128 * (product == Op.DOT_I8 and layer.bits == 8)
        # One mask then brings four neighbouring codes into a word's four bytes.
        order = [part * _BYTES + byte for byte in range(_BYTES) for part in range(parts.extent)]
        word, data = self._packed(order, lowered), self._data(whole.byte)
        codes = word
        if parts.extent > 1:
            shifted = [_shifted(word, part * layer.bits) for part in range(parts.extent)]
            mask = 0x01010101 * ((1 << layer.bits) - 1)
            codes = _op(Op.BIT_AND, _chosen(parts.index, shifted), mask)
        start = self._first + parts.index * _BYTES
        four = Call(Op.WORD, tuple(self._at(data, start + byte) for byte in range(_BYTES)), _WORD)

        runs = replace(self._runs, name=f"b{len(self._old.axes)}")
        term = substitute(call(product, codes, four), {self._runs.name: runs.index})
        combine = Op.ADD_HALVES if product == Op.DOT_HALVES else Op.ADD
        dots = self._add("dots", (runs, *self._old.axes), term, combine, (self._words, parts))
        dots = substitute(dots, {runs.name: self._runs.index})
        if product == Op.DOT_HALVES:
            dots = call(Op.DOT_I16, dots, Const(0x00010001, _WORD))

        if isinstance(whole.zero, Const):
            if zero := int(whole.zero.value) - lowered:
                dots = call(Op.SUB, dots, self._run_sums(data, zero))
        else:
            zeros = _op(Op.ADD, self._stored(whole.zero, 1), -lowered)
            dots = call(Op.SUB, dots, call(Op.MUL, zeros, self._run_sums(data, 1)))
        step = self._at(whole.step, self._runs.index * layer.run)
        scale = call(Op.MUL, step, self._stored(whole.scale, 0))
        term = call(Op.MUL, cast(dots, scale.dtype), scale)
        return replace(self._old, body=term, reduce_axes=(self._runs,))

    def _packed(self, order: Sequence[int], lowered: int) -> Value:
        """Words whose fields, from the lowest up, hold the codes at these positions."""
        layer, fields = self._layer, []
        column, runs = replace(layer.column, name="a0"), replace(self._runs, name="a1")
        words = replace(self._words, name="a2")
        first = runs.index * layer.run + words.index * self._per_word
        code = _op(Op.ADD, converted(layer.code, _WORD), -lowered)
        if value_range(code)[0] < 0:
            code = _op(Op.BIT_AND, code, (1 << layer.bits) - 1)
        for field, position in enumerate(order):
            point = {layer.column.name: column.index, layer.depth.name: first + position}
            fields.append(
                _op(Op.MUL, substitute(self._or_zero(code), point), 1 << field * layer.bits)
            )
        self._add("words", (column, runs, words), reduce(partial(call, Op.ADD), fields))
        subscripts = layer.column.index, self._runs.index, self._words.index
        return Load(self.added[-1].name, subscripts, _WORD)

    def _stored(self, parameter: Value, number: int) -> Value:
        """From a tensor of its own with one element a block, in as narrow a type as holds it."""
        layer = self._layer
        length = period(parameter, layer.depth.name) or self._runs.extent * layer.run
        blocks = Axis("r0", ceil_div(layer.depth.size, length), "block")
        value = substitute(parameter, {layer.depth.name: blocks.index * length})
        match value:
            case Call(Op.CAST, (inner,)) if inner.dtype.wide == value.dtype:
                value = inner
        for dtype in (DType.UINT8, DType.INT8) if value.dtype == _WORD else ():
            if all(map(dtype.holds, value_range(value))):
                value = converted(value, dtype)
                break
        read = self._add(f"block{number}", (layer.column, blocks), value)
        read = substitute(read, {blocks.name: self._runs.index * layer.run // length})
        return cast(read, parameter.dtype)

    def _data(self, value: Value) -> Value:
        """As a plain read, with zeros to the end of the last run."""
        depth = replace(self._layer.depth, size=self._runs.extent * self._layer.run)
        if isinstance(value, Load) and depth == self._layer.depth:
            return value
        return self._add("data", (*self._rows(value), depth), self._or_zero(value))

    def _run_sums(self, data: Value, factor: int) -> Value:
        terms = Axis("r1", self._layer.run, "term")
        term = cast(self._at(data, self._runs.index * self._layer.run + terms.index), _WORD)
        axes = (*self._rows(data), self._runs)
        return self._add("sums", axes, _op(Op.MUL, term, factor), Op.ADD, (terms,))

    def _rows(self, value: Value) -> list[Axis]:
        return [axis for axis in self._old.axes if axis.name in variables(value)]

    def _or_zero(self, value: Value) -> Value:
        depth = self._layer.depth
        inside = Holds(depth.index * -1 + (depth.size - 1))
        return call(Op.SELECT, inside, value, Const(0, value.dtype))

    def _at(self, value: Value, position: Index) -> Value:
        return substitute(value, {self._layer.depth.name: position})

    def _add(
        self,
        suffix: str,
        axes: tuple[Axis, ...],
        body: Value,
        combine: Op | None = None,
        reduced: tuple[Axis, ...] = (),
    ) -> Value:
        label = f"{self._old.label}_{suffix}"
        self.added.append(Statement(f"{self._name}_{suffix}", axes, body, combine, reduced, label))
        return self.added[-1].element()


def _op(op: Op, value: Value, number: int) -> Value:
    is_idle = (op, number) in ((Op.ADD, 0), (Op.MUL, 1), (Op.FLOOR_DIV, 1))
    return value if is_idle else call(op, value, Const(number, _WORD))


def _shifted(word: Value, bits: int) -> Value:
    return _op(Op.FLOOR_DIV, word, 1 << bits)


def _chosen(index: Index, values: Sequence[Value]) -> Value:
    """`values[index]`, which unrolling leaves no trace of."""
    first, *rest = values
    return call(Op.SELECT, Holds(index * -1), first, _chosen(index - 1, rest)) if rest else first
