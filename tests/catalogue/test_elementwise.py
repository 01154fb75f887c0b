"""The element-wise operators agree with PyTorch."""

from functools import partial

import numpy as np

from tests.support.catalogue import check_operators, with_nan
from tests.support.oracles import F, case, positive, torch, with_ties

ARITHMETIC = {"sub": torch.sub, "mod": torch.remainder, "min": torch.minimum, "max": torch.maximum}
COMPARISONS = {"equal": "eq", "not_equal": "ne", "less": "lt", "less_equal": "le"}
COMPARISONS |= {"greater": "gt", "greater_equal": "ge"}
ACTIVATIONS = {
    **{k: getattr(F, k) for k in ("relu", "gelu", "sigmoid", "tanh", "silu", "mish", "selu")},
    **{k: getattr(F, k.replace("_", "")) for k in ("softplus", "softsign", "hard_swish")},
    "gelu_tanh": partial(F.gelu, approximate="tanh"),
    "leaky_relu": F.leaky_relu,
    "elu alpha=2": partial(F.elu, alpha=2),
    f"hard_sigmoid alpha={1 / 6}": F.hardsigmoid,
}


def tied_with_nan(array):
    return with_nan(with_ties(array))


def test_arithmetic_and_choices():
    both = "shape=3,1,19 y_shape=5,1"
    check_operators(
        *(case(f"arithmetic kind={kind} {both}", f, y=with_nan) for kind, f in ARITHMETIC.items()),
        case(f"arithmetic kind=add {both} alpha=2 beta=-0.5", lambda x, y: 2 * x - y / 2),
        case("arithmetic kind=pow shape=21", torch.pow, x=positive),
        case("arithmetic kind=mul shape=35 alpha=9 dtype=int8", lambda x, y: 9 * x * y),
        case(
            "arithmetic kind=div shape=7 dtype=int64",
            partial(torch.div, rounding_mode="trunc"),
            x=lambda x: -x,
            y=lambda y: y // 3 + 1,
        ),
        *(
            case(f"compare kind={kind} {both}", getattr(torch, f), x=tied_with_nan, y=with_ties)
            for kind, f in COMPARISONS.items()
        ),
        case(f"select {both} condition_shape=19 dtype=float16", torch.where, x=with_nan),
    )


def test_activations_and_casts():
    wide = np.r_[np.linspace(-30, 30, 32), 0, 1e-6, -0.5, 0.5, np.nan]
    check_operators(
        *(case(f"activation kind={kind} shape=37", f, x=wide) for kind, f in ACTIVATIONS.items()),
        case("cast shape=37 to=float16", torch.Tensor.half, x=wide),
        case("cast shape=37 to=bool", torch.Tensor.bool, x=wide),
        case("cast shape=36 to=int8", torch.Tensor.char, x=wide[:-1]),
        case("cast shape=3,7 dtype=bfloat16 to=float32", torch.Tensor.float),
    )
