"""Softmax and the normalisations."""

from tuner.catalogue.operator import Epsilon, NotationOperator, Size
from tuner.ops.notation import Definition


class Softmax(NotationOperator):
    """Takes the softmax of each row of x[rows,cols]."""

    example = "rows=512 cols=1000"

    rows: Size
    cols: Size

    def notation(self) -> Definition:
        source = """
            peak[i] max= x[i,j]
            e[i,j] = exp(x[i,j] - peak[i])
            total[i] += e[i,j]
            scale[i] = 1 / total[i]
            out[i,j] = e[i,j] * scale[i]
        """
        return Definition(source, {"x": [self.rows, self.cols]})


class LayerNorm(NotationOperator):
    """Normalises each row of x[rows,cols], then scales it by gamma and adds beta."""

    example = "rows=512 cols=768"

    rows: Size
    cols: Size
    epsilon: Epsilon = 1e-5

    def notation(self) -> Definition:
        # Two passes: the one-pass variance cancels badly when the mean is large.
        source = f"""
            total[i] += x[i,j]
            mean[i] = total[i] / {self.cols}
            squares[i] += (x[i,j] - mean[i]) ** 2
            scale[i] = rsqrt(squares[i] / {self.cols} + {self.epsilon!r})
            out[i,j] = (x[i,j] - mean[i]) * scale[i] * gamma[j] + beta[j]
        """
        shapes = {"x": [self.rows, self.cols], "gamma": [self.cols], "beta": [self.cols]}
        return Definition(source, shapes)


OPERATORS = {"softmax": Softmax, "layer_norm": LayerNorm}
