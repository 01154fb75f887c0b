"""The normalisations agree with PyTorch."""

from tests.support.catalogue import check_operators, with_nan
from tests.support.oracles import F, case, positive


def mean_variance_norm(x):
    return (x - x.mean((0, 2), keepdim=True)) / (x.std((0, 2), keepdim=True, correction=0) + 1e-9)


def test_normalizations():
    check_operators(
        case("softmax rows=3 cols=37", lambda x: x.softmax(1), x=with_nan),
        case(
            "layer_norm rows=5 cols=19 dtype=bfloat16",
            lambda x, gamma, beta: F.layer_norm(x, (19,), gamma, beta),
        ),
        case(
            "rms_norm rows=5 cols=23 epsilon=0.1",
            lambda x, gamma: F.rms_norm(x, (23,), gamma, 0.1),
            x=with_nan,
        ),
        case(
            "batch_norm shape=2,3,5,7",
            lambda x, gamma, beta, mean, variance: F.batch_norm(x, mean, variance, gamma, beta),
            variance=positive,
        ),
        case(
            "instance_norm shape=2,3,19 dtype=float16",
            lambda x, gamma, beta: F.instance_norm(x, weight=gamma, bias=beta),
        ),
        case(
            "group_norm shape=2,6,3,5 groups=3",
            lambda x, gamma, beta: F.group_norm(x, 3, gamma, beta),
            x=with_nan,
        ),
        case("lrn shape=2,7,3,5 size=3 alpha=2", lambda x: F.local_response_norm(x, 3, 2)),
        case("mean_variance_norm shape=2,3,11", mean_variance_norm),
        case(
            "normalize shape=5,7,3 axis=-1 x_dtype=uint8",
            lambda x, mean, std: (x - mean) / std,
            x=lambda x: x * 31,
            std=positive,
        ),
    )
