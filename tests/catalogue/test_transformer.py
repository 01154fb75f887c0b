"""The transformer's parts agree with PyTorch."""

import pytest

from tests.support.catalogue import Case, check_operators, with_nan

torch = pytest.importorskip("torch")
F = torch.nn.functional


def feed_forward(**arrays):
    t = {name: torch.from_numpy(array).double() for name, array in arrays.items()}
    inner = F.gelu(F.linear(t["x"], t["up_weight"], t["up_bias"]))
    out = t["x"] + F.linear(inner, t["down_weight"], t["down_bias"])
    return F.layer_norm(out, out.shape[-1:], t["gamma"], t["beta"]).numpy()


def test_feed_forward():
    spec = {"op": "feed_forward", "tokens": 7, "width": 13, "hidden": 29}
    check_operators(Case(spec, feed_forward, {"x": with_nan}))
