from tests.support.catalogue import check_operators, with_nan
from tests.support.vision import by_pytorch


def test_blocks_match_pytorch():
    small = {f"weight{b}_{n}": lambda w: w / 4 for b in range(3) for n in range(5)}
    check_operators(
        by_pytorch("rrdb c=3 h=5 w=7 growth=3 slope=0.1 scale=0.5", **small),
        by_pytorch("super_resolution kind=basic n=2 c=5 h=4 w=7 scale=0.1", x=with_nan),
        by_pytorch("super_resolution kind=last c=3 h=5 w=3 factor=3 colors=2"),
        by_pytorch("squad_head batch=3 tokens=7 width=37", x=with_nan),
        by_pytorch("continuation_indicator steps=5 batch=3"),
        by_pytorch("continuation_indicator steps=1 dtype=int8"),
    )
