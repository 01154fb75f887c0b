"""Products with a sparse matrix that is stored by rows of blocks, as SciPy stores it."""

from tuner.base.dtypes import DType
from tuner.ir.index import ZERO
from tuner.ir.sizes import ceil_div
from tuner.ir.value import Op
from tuner.nn.builder import Graph
from tuner.nn.movement import reshaped, transpose
from tuner.nn.positions import checked_position, counted, only_if
from tuner.nn.terms import Point, Tensor, Term, apply, fixed, where

_FEWEST_ROWS_IN_A_VECTOR = 8


def sparse_dense(graph: Graph, x: Tensor, data: Tensor, indices: Tensor, indptr: Tensor) -> Tensor:
    """`x` times the matrix's transpose. `data` is `[blocks, rows, columns]`.

    Vectors run along a block's rows. If those are few, they run along the rows of `x`.
    """

    def surplus(at: Point) -> Term:
        start, end = indptr[at[0]], indptr[at[0] + 1]
        is_sound = (start > -1) & apply(Op.LE, start, end) & apply(Op.LE, end, blocks)
        return checked_position(graph, where(is_sound, end - start, most + 1), most + 1) - usual

    def column(given: Term) -> Term:
        return checked_position(graph, where(given < 0, across, given), across)

    def term(at: Point, inner: Point) -> Term:
        sample, row, own = at if is_direct else (at[2], *at[:2])
        block = starts[row] + counted(inner[0])
        place = columns.take((ZERO,), 0, block)
        point = (sample, ZERO, inner[1]) if is_direct else (ZERO, inner[1], sample)
        factor = table.take(point, int(is_direct), place)
        product = factor * weights.take((ZERO, inner[1], own), 0, block)
        return only_if(Op.ADD, counted(inner[0]) < surpluses[row] + usual, product)

    (samples, depth), (blocks, high, wide) = x.shape, data.fixed_shape
    rows, across = indptr.fixed_shape[0] - 1, fixed(depth) // wide
    most, is_direct = min(across, blocks), high >= _FEWEST_ROWS_IN_A_VECTOR
    # A row's length is kept as its difference from the mean, so tuning's small random numbers
    # give rows of a real length.
    usual = min(ceil_div(blocks, 2 * rows) * 2, most, blocks // 2)
    surpluses, columns = graph.define([rows], surplus), graph.map(column, indices)
    starts = graph.define([rows], lambda at: indptr[at].to(DType.INT32))
    weights = transpose(graph, data, perm=(0, 2, 1))
    if is_direct:
        table = reshaped(graph, x, (samples, across, wide))
        sums = graph.reduce(Op.ADD, (samples, rows, high), (most, wide), term)
        return reshaped(graph, sums, (samples, rows * high))
    table = reshaped(graph, transpose(graph, x), (across, wide, samples))
    sums = graph.reduce(Op.ADD, (rows, high, samples), (most, wide), term)
    return transpose(graph, reshaped(graph, sums, (rows * high, samples)))
