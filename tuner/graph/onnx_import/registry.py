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
    transposed_conv,
    windows,
)

_FAMILIES = (
    *(activations, arithmetic, constants, indexing, linear),
    *(movement, normalization, reductions, resize, transposed_conv, windows),
)
HANDLERS: tuple[Handler, ...] = tuple(h for family in _FAMILIES for h in family.HANDLERS)
OPERATORS = frozenset(handler.op for handler in HANDLERS)


def find_handler(op: str, opset: int) -> Handler | None:
    """The one for that opset; or if all are for later ones, the first of those."""
    own = sorted((h for h in HANDLERS if h.op == op), key=lambda handler: handler.since)
    return next((h for h in reversed(own) if h.since <= opset), own[0]) if own else None
