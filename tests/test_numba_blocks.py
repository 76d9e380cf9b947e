"""Vector maths against SciPy, matrix products against NumPy, and the thread pool."""

import time

import numba
import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

from skglmnn._numba import vector_math
from skglmnn._numba.matmul import add_matvec, add_vecmat, matmul, transpose
from skglmnn._numba.pointers import pointer
from skglmnn._numba.threads import checkpoint, parallel_map

REFERENCES = {
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "tanh": np.tanh,
    "erfcx": scipy.special.erfcx,
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", REFERENCES)
def test_vector_math_over_the_whole_range(name, dtype):
    function, info = getattr(vector_math, name), np.finfo(dtype)

    @numba.njit(error_model="numpy")
    def apply(values):
        return np.array([function(value) for value in values])

    sizes = np.geomspace(float(info.smallest_subnormal), float(info.max) / 2, 4000)
    x = np.concatenate([sizes, np.linspace(0, 750, 9001), [np.inf, np.nan]]).astype(dtype)
    x = x if name == "erfcx" else np.concatenate([x, -x])
    with np.errstate(all="ignore"):
        expected = REFERENCES[name](x.astype(np.float64)).astype(dtype)
    result = apply(x)
    assert result.dtype == dtype
    assert_allclose(
        result, expected, rtol=(200 if name == "erfcx" else 4) * info.eps, atol=2 * info.tiny
    )


@numba.njit
def products(a, b, c, x, y, flipped):
    (m, depth), n = a.shape, b.shape[1]
    a_row, a_column = a.strides[0] // a.itemsize, a.strides[1] // a.itemsize
    matmul(m, n, depth, pointer(a), a_row, a_column, pointer(b), n, pointer(c), n, True)
    add_vecmat(depth, n, pointer(x), pointer(b), n, pointer(y))
    add_matvec(depth, n, pointer(b), n, pointer(y), pointer(x))
    transpose(depth, n, pointer(b), n, pointer(flipped), depth)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_products_of_every_small_shape(dtype):
    rng = np.random.default_rng(0)
    for m, n, depth in [*rng.integers(1, 80, (150, 3)), (1, 1, 1), (200, 64, 600)]:
        a, b, c, x, y = (
            rng.integers(-2, 3, shape).astype(dtype)
            for shape in [(m, 2 * depth), (depth, n), (m, n), depth, n]
        )
        a = a[:, ::2] if m % 2 else np.asfortranarray(a)[:, ::2]
        expected = c + a @ b, x + b @ (y + x @ b), y + x @ b, b.T
        flipped = np.empty((n, depth), dtype)
        products(a, b, c, x, y, flipped)
        for result, wanted in zip((c, x, y, flipped), expected, strict=True):
            assert_array_equal(result, wanted)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(256, 256, 256), (512, 70, 300), (150, 512, 512), (7, 256, 768)])
def test_products_whose_strides_are_powers_of_two(shape, order):
    rng, (m, n, depth) = np.random.default_rng(0), shape
    a, b, c = (
        rng.integers(-2, 3, shape).astype(np.float32) for shape in [(m, depth), (depth, n), (m, n)]
    )
    expected, (x, y) = c + a @ b, (np.zeros(size, np.float32) for size in b.shape)
    products(np.asarray(a, order=order), b, c, x, y, np.empty((n, depth), np.float32))
    assert_array_equal(c, expected)


def test_parallel_map_keeps_order_and_nests():
    def row(i):
        return parallel_map(lambda j: i * j, range(5), 3)

    assert_array_equal(parallel_map(row, range(50), 4), np.outer(range(50), range(5)))


def test_a_failure_stops_the_other_threads():
    laps = []

    def task(index):
        if index == 0:
            raise KeyError("first")
        for _ in range(5000):
            checkpoint()
            laps.append(time.sleep(0.001))

    with pytest.raises(KeyError, match="first"):
        parallel_map(task, range(4), 2)
    assert len(laps) < 5000
