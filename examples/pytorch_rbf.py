"""Tunes an operator that PyTorch lacks, an RBF kernel matrix, and calls it on PyTorch tensors."""

import argparse

import torch

import tuner

RBF = {
    "op": "expr",
    "source": """
        d[i,j] += (x[i,k] - y[j,k]) * (x[i,k] - y[j,k])
        out[i,j] = exp(-0.5 * d[i,j])
    """,
    "shapes": {"x": [256, 64], "y": [300, 64]},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=32)
    job = tuner.tune(RBF, trials=parser.parse_args().trials, log="rbf.jsonl")
    module = tuner.compile(RBF, log="rbf.jsonl", strict=True)

    x, y, out = torch.randn(256, 64) / 8, torch.randn(300, 64) / 8, torch.empty(256, 300)
    module.run({"x": x, "y": y}, out={"out": out})  # Through DLPack: nothing is copied.

    # In float64: PyTorch's first threaded float32 `exp` can be off by 1e-4 (pytorch#188792).
    expected = torch.exp(-0.5 * (x[:, None] - y).double().square().sum(-1))
    torch.testing.assert_close(out, expected.float())
    print(f"matches PyTorch; {job.default_ms:.3f} ms untuned, {job.best_ms:.3f} ms tuned")


if __name__ == "__main__":
    main()
