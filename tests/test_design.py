"""Every matrix format gives NumPy's products."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

from skglmnn._design import DenseColumns, Design

FORMATS = {
    "C": lambda X: DenseColumns(X),
    "Fortran": lambda X: DenseColumns(np.asfortranarray(X)),
    "float32": lambda X: DenseColumns(X.astype(np.float32)),
    "strided": lambda X: DenseColumns(np.repeat(X[::-1], 2, axis=1)[::-1, ::2]),
    "columns": lambda X: DenseColumns(list(X.T.copy())),
    "picked": lambda X: DenseColumns(np.c_[X[:, :1], X], np.r_[0, 2 : X.shape[1] + 1]),
    "gathered": lambda X: DenseColumns(X[::-1].copy()).take(np.arange(len(X))[::-1]),
    "sparse": sp.csr_array,
}


@pytest.mark.parametrize("with_factors", [False, True])
@pytest.mark.parametrize("name", FORMATS)
def test_products_match_numpy(name, with_factors):
    rng = np.random.default_rng(0)
    for n, p, k in [(1, 1, 1), (1, 5, 3), (9, 1, 2), (700, 37, 1), (300, 140, 11), (9000, 100, 1)]:
        X = rng.integers(-3, 4, (n, p)).astype(float)
        full, factors = np.c_[np.ones(n), X], ()
        if with_factors:
            codes = rng.integers(0, 3, (2, n), dtype=np.int32)
            full, factors = np.c_[full, np.eye(3)[codes[0]], np.eye(3)[codes[1]]], (codes, [3, 3])
        design = pickle.loads(pickle.dumps(Design(n, FORMATS[name](X), *factors)))
        if name != "sparse" and p > 10:
            design = design.centred(np.arange(p, dtype=float))
        full = full - design.shifts()
        coef, r, h = rng.normal(size=(full.shape[1], k)), rng.normal(size=(n, k)), rng.random(n)
        assert_array_equal(design.to_array(), full)
        assert_array_equal(design.to_csc().toarray(), full)
        assert_allclose(design.multiply(coef, 2), full @ coef, atol=1e-9)
        assert_allclose(design.transposed(r, 2), full.T @ r, atol=1e-8)
        assert_allclose(design.gram(h, 2), full.T @ (h[:, None] * full), rtol=1e-11, atol=1e-8)
        assert_array_equal(design.gram(h, 1), design.gram(h, 3))
        columns, rows = np.arange(0, full.shape[1], 2), np.arange(0, n, 3)
        part = design.select(columns).take(rows)
        assert_allclose(part.transposed(r[rows]), full[rows][:, columns].T @ r[rows], atol=1e-8)
