"""Finds the values of tensors: now where they depend on constants or sizes alone, else later."""

from collections.abc import Mapping

import numpy as np

from tuner.base.dtypes import DType
from tuner.base.errors import InputError
from tuner.ir.evaluate import evaluate
from tuner.ir.functions import Array
from tuner.ir.index import flatten
from tuner.ir.limits import check_memory
from tuner.ir.order import sources_first
from tuner.ir.program import Statement, byte_size
from tuner.ir.size_bounds import greatest, is_positive
from tuner.ir.sizes import Excess, Size, factors_in, symbols_in, value_of
from tuner.ir.value import Load
from tuner.nn.builder import Graph, Pause, variable_of
from tuner.nn.checks import require
from tuner.nn.size_values import size_values
from tuner.nn.terms import Numbers, Sizes, Tensor, chosen, number
from tuner.system import mapped_arrays
from tuner.tasks.flow import Assign, ReadSizes

_USUAL_FOUND = 101
_MOST_FACTORS = 24
_STRIP = 128
"""So many rows of a transposed matrix stay in the cache while they are copied."""
LARGE_BYTES = 1 << 26
_MAX_TERMS = 1 << 28
"""A longer reduction is left to a kernel, which is far quicker than NumPy's broadcasting."""


def constant_value(graph: Graph, name: str) -> Array | None:
    """Folds one tensor now. None if it depends on an input or a free size."""
    for needed in sources_first([name], graph.sources):
        is_known = needed in graph.constants
        if not (is_known or (needed in graph.statements and fold(graph, graph.statements[needed]))):
            return None if graph.is_static else _picked_from_sizes(graph, name)
    return graph.constants[name]


def _picked_from_sizes(graph: Graph, name: str) -> Array | None:
    """Such as a fixed size, gathered from a shape that also has free ones."""
    tensor, values = graph.tensors[name], size_values(graph, name)
    if values is None or name in graph.ends or not all(isinstance(v, int) for v in values):
        return None
    array = np.array(values, tensor.dtype.value).reshape(tensor.fixed_shape)
    if graph.statements.pop(name, None):
        graph.constants[name] = array
    return array


def sizes_of(graph: Graph, tensor: Tensor, typical: int = _USUAL_FOUND) -> list[Size]:
    """Its elements. For those that depend on data, the module will pause to read them."""
    require(not tensor.dtype.is_float, f"integers are needed, not {tensor.dtype}")
    if (known := constant_value(graph, tensor.name)) is not None:
        return list(map(int, known.reshape(-1)))
    if (values := size_values(graph, tensor.name)) is None:
        raise InputError(f"a short list of sizes is needed, not a tensor of {list(tensor.shape)}")
    if None in values:
        names, found = zip(*(_found(graph, typical) for _ in values), strict=True)
        end = graph.add_end(graph.map(lambda element: element.to(DType.INT64), tensor))
        graph.add_pause(Pause((ReadSizes(variable_of(end), names),), (end,)))
        is_truth = tensor.dtype == DType.BOOL
        read = [is_positive(above) if is_truth else above - below for above, below in found]
        values = [
            theirs if ours is None else ours for ours, theirs in zip(values, read, strict=True)
        ]
        graph.ratios[tensor.name] = [(size, 1) for size in values if size is not None]
        for above, below in found:
            graph.assumptions.pair(above, below)
    return [size for size in values if size is not None]


def _found(graph: Graph, typical: int) -> tuple[tuple[str, str], tuple[Size, Size]]:
    above, below = graph.new_symbol("found", typical, True), graph.new_symbol("short", 0, True)
    return (repr(above), repr(below)), (above, below)


def named_size(graph: Graph, size: Size, most_factors: int = _MOST_FACTORS) -> Size:
    """For a size that is not negative: a symbol in place of an unwieldy expression.

    That is a long one, which would grow, or one that clamps data, whose terms may overflow.
    """
    size = graph.resolve(size)
    factors = list(factors_in(size))
    clamped = symbols_in(factor.of for factor in factors if isinstance(factor, Excess))
    if len(factors) <= most_factors and not any(map(graph.assumptions.may_be_huge, clamped)):
        return size
    named = graph.new_symbol("found", max(value_of(size), 0), True)
    graph.add_pause(Pause((Assign((repr(named),), (greatest(size, 0),)),), ()))
    return named


def size_tensor(graph: Graph, sizes: Sizes, shape: Numbers) -> Tensor:
    """The reverse of `sizes_of`, in int64."""
    if all(isinstance(size, int) for size in sizes):
        return graph.constant(np.array(sizes, np.int64).reshape(shape))
    terms = [number(size, DType.INT64) for size in sizes]
    return graph.define(shape, lambda at: chosen(flatten(at, shape), terms))


def fold(graph: Graph, statement: Statement) -> bool:
    is_long = bool(statement.combine) and statement.iterations > _MAX_TERMS
    is_known = all(source in graph.constants for source in statement.sources)
    if is_long or not is_known or statement.name in graph.ends or statement.symbols:
        return False
    graph.constants[statement.name] = _folded(graph, statement)
    del graph.statements[statement.name]
    return True


def _folded(graph: Graph, statement: Statement) -> Array:
    """What comes from mapped weights stays out of memory too. It need not be contiguous."""
    sources = {name: graph.constants[name] for name in statement.sources}
    size, is_mapped = byte_size(statement), mapped_arrays.is_mapped
    stays_out = size >= mapped_arrays.LEAST_BYTES and any(map(is_mapped, sources.values()))
    if stays_out and (view := _transposed(statement, sources)) is not None:
        return view
    if size > LARGE_BYTES:
        check_memory(size + sum(a.nbytes for a in graph.constants.values() if not is_mapped(a)))
    result = evaluate(statement, {name: contiguous(array) for name, array in sources.items()})
    mapped_arrays.release(*sources.values())
    return mapped_arrays.moved_to_a_file(result) if stays_out and not is_mapped(result) else result


def _transposed(statement: Statement, sources: Mapping[str, Array]) -> Array | None:
    """A view, if all that the statement does is to reorder axes."""
    if statement.combine or not isinstance(body := statement.body, Load):
        return None
    read, names = (
        [index.as_variable() for index in body.subscripts],
        [a.name for a in statement.axes],
    )
    if len(read) != len(names) or set(read) != set(names):
        return None
    view = sources[body.tensor].transpose([read.index(name) for name in names])
    return view if view.shape == tuple(statement.extents) else None


def contiguous(constant: Array) -> Array:
    """As `evaluate` needs it."""
    if constant.flags.c_contiguous:
        return constant
    copy = np.empty(constant.shape, constant.dtype)
    for start in range(0, constant.shape[-1], _STRIP):
        copy[..., start : start + _STRIP] = constant[..., start : start + _STRIP]
    return copy
