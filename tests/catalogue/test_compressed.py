import numpy as np
import pytest
from scipy import signal, sparse

import tuner
from tests.support.catalogue import Case, check_operators, with_nan


def sparse_dense(m, k, n, block=None, share=0.3, x=np.asarray):
    """The first row of blocks is empty, and the last is full."""
    rng, (high, wide) = np.random.default_rng(0), block or (1, 1)
    pattern = rng.random((n // high, k // wide)) < share
    pattern[0], pattern[-1] = False, True
    dense = np.kron(pattern, np.ones((high, wide))) * rng.uniform(0.1, 1, (n, k))
    matrix = sparse.bsr_array(dense, blocksize=block) if block else sparse.csr_array(dense)
    spec = {"op": "sparse_dense", "m": m, "k": k, "n": n, "stored": len(matrix.indices)}
    spec |= {"kind": "bsr", "block": list(block)} if block else {}
    arrays = {name: getattr(matrix, name) for name in ("data", "indices", "indptr")}
    return Case(spec, lambda x, **_: (matrix @ x.T).T, arrays | {"x": x})


def test_sparse_products_match_scipy():
    check_operators(
        sparse_dense(37, 19, 11, x=with_nan),
        sparse_dense(1, 7, 1),
        sparse_dense(21, 12, 9, (3, 2)),
        sparse_dense(19, 23, 48, (16, 1), x=with_nan),
        sparse_dense(3, 15, 38, (19, 5), share=0),
        seeds=(0, 1),
    )


@pytest.mark.parametrize(
    ("indices", "indptr"),
    [([0, 3], [0, 1, 2]), ([0, -1], [0, 1, 2]), ([0, 1], [0, 2, 1]), ([0, 1], [0, 1, 3])],
)
def test_a_pattern_that_is_out_of_range_is_refused(indices, indptr):
    arrays = {"data": np.float32([1, 2]), "indices": np.int32(indices), "indptr": np.int32(indptr)}
    with pytest.raises(tuner.InputError, match="out of range"):
        tuner.compile({"op": "sparse_dense", "m": 2, "k": 3, "n": 2, "stored": 2}, constants=arrays)


def bit_serial(op, product, x_bits, weight_bits, unipolar, **fields):
    def oracle(x, weight):
        """Plane by plane, as a bit-serial machine would."""
        total = 0
        for ours, theirs in np.ndindex(x_bits, weight_bits):
            plane, bits = (x >> ours & 1).astype(int), (weight >> theirs & 1).astype(int)
            counts = product(plane, bits) - unipolar * product(plane, 1 - bits)
            total += counts << (ours + theirs)
        return total

    spec = {"op": op, "x_bits": x_bits, "weight_bits": weight_bits, "unipolar": unipolar, **fields}
    return Case(spec, oracle, {"x": lambda x: x * 31, "weight": lambda weight: weight * 29})


def test_bit_serial_layers_match_sums_of_their_planes():
    def convolved(x, weight):
        padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])
        each = [[signal.correlate(image, own, "valid")[0] for own in weight] for image in padded]
        return np.array(each)[..., ::2, ::2]

    def multiplied(x, weight):
        return x @ weight.T

    window = {"n": 2, "h": 7, "w": 6, "kernel": [3, 2], "stride": 2, "pad": 1}
    check_operators(
        bit_serial("bitserial_dense", multiplied, 1, 1, False, m=3, k=67, n=19),
        bit_serial("bitserial_dense", multiplied, 2, 2, True, m=1, k=5, n=3),
        bit_serial("bitserial_conv2d", convolved, 2, 1, True, c=9, k=5, **window),
        bit_serial("bitserial_conv2d", convolved, 1, 2, False, c=3, k=17, **window),
    )
