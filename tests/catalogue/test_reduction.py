"""Reductions and pools agree with PyTorch."""

from functools import partial

from tests.support.catalogue import check_operators, with_nan
from tests.support.oracles import F, case, with_ties


def test_reductions():
    check_operators(
        case("reduce kind=sum shape=3,5,19 axes=0,-1", lambda x: x.sum((0, 2))),
        case("reduce kind=sum shape=3,37 dtype=uint8", lambda x: x.sum(), x=lambda x: x * 31),
        case(
            "reduce kind=mean shape=7,19 axes=0 keepdims=true dtype=float16",
            lambda x: x.mean(0, keepdim=True),
        ),
        case("reduce kind=max shape=5,37 axes=1", lambda x: x.amax(1), x=with_nan),
        case("reduce kind=min shape=5,37 axes=0", lambda x: x.amin(0), x=with_nan),
        case("argmax shape=5,37", lambda x: x.argmax(1), x=lambda x: with_nan(with_ties(x))),
        case(
            "argmax shape=9,19 axis=0 least=true last=true",
            lambda x: 8 - x.flip(0).argmin(0),
            x=with_ties,
        ),
    )


def test_pools():
    check_operators(
        case(
            "pool kind=max shape=2,3,8,19 kernel=3,2 stride=2 pad=1 dilation=1,2 ceil_mode=true",
            lambda x: F.max_pool2d(x, (3, 2), 2, 1, (1, 2), ceil_mode=True),
            x=with_nan,
        ),
        case(
            "pool kind=average shape=1,2,3,5,7 kernel=3 pad=1",
            partial(F.avg_pool3d, kernel_size=3, stride=1, padding=1, count_include_pad=False),
        ),
        case(
            "pool kind=average shape=2,3,37 kernel=4 stride=3 pad=2 count_pad=true",
            lambda x: F.avg_pool1d(x, 4, 3, 2),
        ),
        case("global_pool kind=max shape=2,5,19", lambda x: F.adaptive_max_pool1d(x, 1)),
        case("global_pool kind=average shape=2,5,7,3", lambda x: F.adaptive_avg_pool2d(x, 1)),
    )
