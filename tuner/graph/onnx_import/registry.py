"""Every operator that can be imported."""

from tuner.graph.onnx_import.handler import Handler
from tuner.graph.onnx_import.operators import (
    activations,
    arithmetic,
    constants,
    indexing,
    linear,
    movement,
    normalization,
    reductions,
    resize,
    windows,
)

_FAMILIES = (
    *(activations, arithmetic, constants, indexing, linear),
    *(movement, normalization, reductions, resize, windows),
)
HANDLERS: tuple[Handler, ...] = tuple(h for family in _FAMILIES for h in family.HANDLERS)
OPERATORS = frozenset(handler.op for handler in HANDLERS)


def find_handler(op: str, opset: int) -> Handler | None:
    usable = (handler for handler in HANDLERS if handler.op == op and handler.since <= opset)
    return max(usable, key=lambda handler: handler.since, default=None)
