"""Matrix products."""

from tuner.catalogue.layers import layer
from tuner.catalogue.operator import Activation, NotationOperator, Size
from tuner.ops.notation import Definition


class Matmul(NotationOperator):
    """Multiplies x[m,k] by y[k,n], or a batch of such pairs."""

    example = "m=512 k=256 n=128"

    batch: Size | None = None
    m: Size
    k: Size
    n: Size

    def notation(self) -> Definition:
        b, batch = ("b,", [self.batch]) if self.batch else ("", [])
        return Definition(
            f"out[{b}i,j] += x[{b}i,k] * y[{b}k,j]",
            {"x": [*batch, self.m, self.k], "y": [*batch, self.k, self.n]},
        )


class Dense(NotationOperator):
    """Multiplies x[m,k] by the transpose of weight[n,k]."""

    example = "m=128 k=768 n=3072 bias=true"

    m: Size
    k: Size
    n: Size
    bias: bool = False
    activation: Activation | None = None

    def notation(self) -> Definition:
        shapes = {"x": [self.m, self.k], "weight": [self.n, self.k]}
        source = layer("i,j", "x[i,k] * weight[j,k]", "j" if self.bias else None, self.activation)
        return Definition(source, shapes | ({"bias": [self.n]} if self.bias else {}))


OPERATORS = {"matmul": Matmul, "dense": Dense}
