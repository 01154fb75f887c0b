"""A user's own operator."""

from typing import Annotated

from pydantic import Field

from tuner.base.dtypes import DType
from tuner.catalogue.operator import FloatType, NotationOperator, Size
from tuner.ops.limits import MAX_RANK
from tuner.ops.notation import Definition


class Expr(NotationOperator):
    """Your own operator, in index notation."""

    example = '{"source": "out[i] += x[i,j] * y[j]", "shapes": {"x": [256, 64], "y": [64]}}'

    source: str
    shapes: dict[str, Annotated[list[Size], Field(max_length=MAX_RANK)]]
    ranges: dict[str, Size] = Field(default={})
    dtypes: dict[str, FloatType] = Field(default={})
    outputs: Annotated[list[str], Field(min_length=1)] | None = None

    def notation(self) -> Definition:
        dtypes = {name: DType(dtype) for name, dtype in self.dtypes.items()}
        return Definition(self.source, self.shapes, self.ranges, dtypes, self.outputs)

    def label_words(self) -> list[str]:
        words = [f"{name}={'x'.join(map(str, shape))}" for name, shape in self.shapes.items()]
        lines = (line.partition("#")[0].split() for line in self.source.splitlines())
        return [*words, "; ".join(" ".join(line) for line in lines if line)]


OPERATORS = {"expr": Expr}
