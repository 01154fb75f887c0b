"""The operators that move elements agree with PyTorch."""

from functools import partial

from tests.support.catalogue import check_operators, with_nan
from tests.support.oracles import F, case, torch

PADS = {"reflect": "reflect", "edge": "replicate", "wrap": "circular"}


def one_hot(indices):
    is_valid = (indices >= -3) & (indices < 3)
    return (F.one_hot(indices % 3, 3) * is_valid[..., None]).transpose(1, 2) * 3.0 - 1


def test_movement():
    check_operators(
        case("pad shape=3,19 pad=1,-2,0,3 value=7", lambda x: F.pad(x, (-2, 3, 1, 0), value=7)),
        *(
            case(
                f"pad shape=2,{4 + at},19 pad=0,1,3,0,2,0 mode={mode}",
                partial(F.pad, pad=(3, 0, 1, 2), mode=theirs),
            )
            for at, (mode, theirs) in enumerate(PADS.items())
        ),
        case("transpose shape=3,19,21 perm=2,0,1", lambda x: x.permute(2, 0, 1), x=with_nan),
        case("transpose shape=5,19 dtype=bool", lambda x: x.T),
        case(
            "concat shapes=[[3,19],[3,1],[3,5]] axis=1 dtype=float16",
            lambda *parts: torch.cat(parts, 1),
        ),
        case(
            "slice shape=5,37 starts=-1,3 ends=0,99 steps=-2,3 dtype=uint8",
            lambda x: x.flip(0)[:4:2, 3::3],
        ),
        case(
            "gather shape=3,5,19 index_shape=2,7 axis=1",
            lambda x, indices: x[:, indices],
            indices=lambda indices: indices - 4,
        ),
        case("one_hot shape=5,7 depth=3 axis=1 on=2 off=-1", one_hot, indices=lambda i: i - 4),
        case("range count=37", lambda start, delta: start + torch.arange(37) * delta),
        case("range count=5 dtype=int64", lambda *_: torch.arange(9, -6, -3), start=9, delta=-3),
        case("depth_to_space shape=2,8,3,19 block=2 mode=crd", lambda x: F.pixel_shuffle(x, 2)),
    )
