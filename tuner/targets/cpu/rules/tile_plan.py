"""The plan for a reduction that is held in a register tile.

    parallel for each block:
      for each block of the reduction:
        for each tile of columns, for each tile of rows:      (or rows outside)
          for each term: rows x vectors of accumulators

Vectors run along the column axis, or in the dot form along a reduction axis.
"""

import math
from collections.abc import Mapping
from enum import StrEnum

from tuner.base.dtypes import DType
from tuner.base.immutable import immutable
from tuner.ir.program import Axis
from tuner.ir.sizes import ceil_div
from tuner.schedule.access import Access
from tuner.targets.cpu.intrinsics import MatrixTile


class Packing(StrEnum):
    NONE = "none"
    PLAIN = "plain"
    """The same order, padded, and with a strided axis split into its phases."""
    PANEL = "panel"
    """A tile's elements side by side: for a convolution, blocked channels."""
    INNER = "inner"
    """The reduction axis innermost: channels last."""


class When(StrEnum):
    ONCE = "once"
    BLOCK = "block"
    TILE = "tile"


@immutable
class Tile:
    vector: Axis
    lanes: int
    vectors: int
    column: Axis
    row: Axis | None
    sizes: Mapping[str, int]
    """For every spatial axis."""
    extents: Mapping[str, int]
    matrix: MatrixTile | None = None
    """If an intrinsic sums it whole."""

    @property
    def is_dot(self) -> bool:
        return self.vector.name != self.column.name

    @property
    def written_out(self) -> int:
        """How many accumulators the source has, over the full tile and its tails."""
        rows = self.sizes[self.row.name] if self.row else 1
        width = min(self.sizes[self.column.name], self.column.extent)
        columns = ceil_div(width, self.lanes) + ceil_div(self.column.extent % width, self.lanes)
        if self.column.is_free:
            columns = ceil_div(self.sizes[self.column.name], self.lanes)
        if self.row and self.row.is_free:
            return columns * rows  # These tails are many, but none is unrolled further.
        return columns * (rows + (self.row.extent % rows if self.row else 0))


@immutable
class TilePlan:
    tile: Tile
    others: tuple[Axis, ...]
    """The spatial axes besides the column, outermost first."""
    blocks: Mapping[str, int]
    columns_outside: bool
    """Among blocks. It decides along which axis threads get their shares."""
    columns_inside: bool
    """Among a block's tiles."""
    copies: tuple[tuple[Packing, When], ...]
    stored: tuple[DType, ...]
    """The type that the tile reads each operand in. A copy may widen it."""
    reduce_order: tuple[Axis, ...]
    reduce_block: int | None
    """Along the first axis of `reduce_order`."""
    unroll: int
    dynamic: bool


@immutable
class Frame:
    """What a chain of layers fixes for each of them."""

    blocks: Mapping[str, int]
    """Along other axes a block is whole."""
    local: frozenset[str]
    """Tensors that exist only for one block."""
    is_host: bool
    """Whether the threads share out this layer's blocks, with the others inside."""


def panel_axis(access: Access, tile: Tile) -> Axis | None:
    """The tile axis along which the operand can be packed into panels."""
    for axis in filter(None, (tile.column, tile.row)):
        if access.varies(axis.name, tile.sizes[axis.name]):
            return axis if access.own_dimension(axis.name) is not None else None
    return None


def phases(access: Access, tile: Tile) -> int:
    """The stride at which vectors walk the last dimension, where no other holds them."""
    stride = access.strides.get(tile.vector.name) or 1
    return stride if stride > 1 and access.subscripts[-1].stride(tile.vector.name) == stride else 1


def border_versions(access: Access, packing: Packing, tile: Tile) -> int:
    """How often a tile is written out if it reads a padded operand in place.

    Along each padded axis, the first tile, the last and those between differ.
    """
    if packing != Packing.NONE or access.operand.fill is None:
        return 1
    return math.prod(
        min(ceil_div(extent, tile.sizes[name]), 3)
        for name, extent in tile.extents.items()
        if name in access.strides and access.own_dimension(name) is None
    )
