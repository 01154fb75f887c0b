"""ONNX Runtime's own operators, which its optimiser, quantiser and model builder write."""

from onnx import NodeProto

from tuner.frontends.onnx.extension import Extension
from tuner.nn import low_bit

DOMAIN = "com.microsoft"

_HANDLERS = (
    Extension(
        "MatMulNBits",
        low_bit.matmul_low_bit,
        renamed={"K": "depth", "N": "columns"},
        only={"weight_prepacked": 0},
        refused={4: "g_idx"},
    ),
)
EXTENSIONS = {(DOMAIN, handler.op): handler for handler in _HANDLERS}


def find_extension(node: NodeProto) -> Extension | None:
    return EXTENSIONS.get((node.domain, node.op_type))
