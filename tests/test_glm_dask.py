"""GLMs on Dask collections give the in-memory answers."""

import os
import signal
import tempfile
from pathlib import Path

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from skglmnn import GLMClassifier, GLMRegressor, GLMRegressorCV

COLUMNS = ["x", "area", "time", "years"]


@pytest.fixture(scope="module")
def frame():
    rng, n = np.random.default_rng(0), 3000
    frame = pd.DataFrame(
        {
            "x": rng.normal(size=n),
            "area": np.sort(rng.choice(list("abcd"), n))[::-1],  # no partition has every level
            "time": 1.7e9 + 1e3 * rng.normal(size=n),
            "years": rng.uniform(0.1, 2, n),
            "w": rng.integers(0, 3, n),
        }
    )
    mu = np.exp(0.4 * frame.x + 0.3 * (frame.area == "b"))
    return frame.assign(
        counts=rng.poisson(mu * frame.years * rng.gamma(2, 0.5, n)),
        amount=rng.gamma(2, mu),
        censored=np.maximum(np.log(mu) + rng.normal(size=n), 0),
        two=rng.random(n) < mu / (1 + mu),
        three=np.where(
            np.arange(n) % 200 + (np.arange(n) < 2400) == 0, "c", rng.choice(["a", "b"], n)
        ),
    )


CASES = [
    (GLMRegressor(), "amount"),
    (GLMRegressor("poisson", exposure="years"), "counts"),
    (GLMRegressor("negative_binomial", exposure="years"), "counts"),
    (GLMRegressor("gamma", alpha=0.01, l1_ratio=1.0, standardize=True), "amount"),
    (GLMRegressor("inverse_gaussian", alpha=0.1, solver="hessian_free"), "amount"),
    (GLMRegressor("tweedie", fit_intercept=False), "counts"),
    (GLMRegressor("tobit"), "censored"),
    (GLMClassifier(link="cloglog", exposure="years", class_weight="balanced"), "two"),
    (GLMClassifier(alpha=0.01), "three"),
]


def assert_same_fit(model, frame, lazy, target):
    expected = clone(model).fit(frame[COLUMNS], frame[target], frame.w)
    model = clone(model).fit(lazy[COLUMNS], lazy[target], lazy.w)
    assert_array_equal(model.coef_names_, expected.coef_names_)
    assert_allclose(model.coef_, expected.coef_, rtol=1e-6, atol=1e-9)
    return model, expected


@pytest.mark.parametrize(("model", "target"), CASES, ids=lambda case: str(case)[:40])
def test_frames_give_the_in_memory_fit(frame, model, target):
    lazy = dd.from_pandas(frame, npartitions=5)
    model, expected = assert_same_fit(model, frame, lazy, target)
    for method in {"predict", "predict_link", "predict_proba"} & set(dir(model)):
        result, wanted = (
            getattr(model, method)(lazy[COLUMNS]),
            getattr(expected, method)(frame[COLUMNS]),
        )
        assert dask.is_dask_collection(result)
        if wanted.dtype == float:
            assert_allclose(result.compute(), wanted, rtol=1e-6, atol=1e-7)
        else:
            assert_array_equal(result.compute(), wanted)
    score = model.score(lazy[COLUMNS], lazy[target], lazy.w)
    assert score == pytest.approx(expected.score(frame[COLUMNS], frame[target], frame.w), abs=1e-7)


def test_parquet_with_empty_partitions_and_summary(frame, tmp_path):
    dd.from_pandas(frame, npartitions=6).to_parquet(tmp_path)
    lazy = dd.read_parquet(tmp_path)
    lazy, frame = lazy[lazy.area != "c"], frame[frame.area != "c"]
    model, expected = assert_same_fit(CASES[1][0], frame, lazy, "counts")
    for cov_type in "model", "HC0":
        summary = model.summary(lazy[COLUMNS], lazy.counts, lazy.w, cov_type)
        wanted = expected.summary(frame[COLUMNS], frame.counts, frame.w, cov_type)
        assert_allclose(summary.std_err, wanted.std_err, rtol=1e-6)
        assert summary.aic == pytest.approx(wanted.aic)


@pytest.fixture(scope="module")
def arrays():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(200_000, 10))
    return X, rng.poisson(np.exp(X[:, 0] / 3 - X[:, 1] / 5))


def test_arrays_are_aligned_however_they_are_chunked(arrays):
    X, y = (values[:5000] for values in arrays)
    lazy_X, expected = da.from_array(X, (700, 4)), GLMRegressor("poisson").fit(X, y).coef_
    everything = da.ones(len(X), chunks=700, dtype=bool)
    for pair in [
        (lazy_X, y),
        (lazy_X, da.from_array(y, 999)),
        (lazy_X[everything], da.from_array(y, 700)[everything]),
        (lazy_X[everything], dd.from_pandas(pd.Series(y), npartitions=3)),
        (lazy_X.rechunk({1: -1}).map_blocks(sp.csr_array), y),
    ]:
        assert_allclose(GLMRegressor("poisson").fit(*pair).coef_, expected, atol=1e-8)
    with pytest.raises(ValueError, match="partitioned differently"):
        GLMRegressor().fit(lazy_X[everything], da.from_array(y, 650))


def test_near_collinear_columns_and_paths(arrays):
    X, y = arrays[0][:2000, :3].copy(), arrays[1][:2000]
    X[:, 2] = X[:, 0] + 1e-7 * X[:, 2]
    lazy, model = (da.from_array(X, (300, -1)), da.from_array(y, 300)), GLMRegressor(l1_ratio=0.5)
    assert_allclose(clone(model).fit(*lazy).coef_, clone(model).fit(X, y).coef_, rtol=1e-6)
    assert_allclose(model.path(*lazy, 5).coefs, model.path(X, y, 5).coefs, atol=1e-7)


def counted(values, loads, size=25_000):
    def load(start):
        loads.append(start)
        return values[start : start + size]

    shape = (size, *values.shape[1:])
    starts = range(0, len(values), size)
    return da.concatenate([da.from_delayed(dask.delayed(load)(s), shape, float) for s in starts])


def test_a_fit_takes_few_passes(arrays):
    loads = []
    both = counted(np.column_stack(arrays), loads)
    model = GLMRegressor("poisson").fit(both[:, :-1], both[:, -1])
    assert_allclose(model.coef_, GLMRegressor("poisson").fit(*arrays).coef_, atol=1e-7)
    assert loads.count(0) <= 8


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("x", np.nan, "Column 'x' of X holds NaN"),
        ("years", 0.0, "exposure column 'years' must be positive"),
        ("counts", -1, "outside the range of the poisson"),
        ("w", -1, "sample_weight must not be negative"),
    ],
)
def test_a_bad_value_gets_the_in_memory_error(frame, column, value, message):
    frame = frame.assign(w=1)
    frame.loc[2900, column] = value
    lazy = dd.from_pandas(frame, npartitions=4)
    with pytest.raises(ValueError, match=message):
        GLMRegressor("poisson", exposure="years").fit(lazy[COLUMNS], lazy.counts, lazy.w)


def test_nothing_gathers_the_rows(frame):
    lazy = dd.from_pandas(frame, npartitions=2)
    model = GLMRegressor().fit(lazy[["x"]], lazy.amount)
    for gather in (
        lambda: GLMRegressorCV().fit(lazy[["x"]], lazy.amount),
        lambda: model.predict_quantile(lazy[["x"]], 0.5),
        lambda: model.sample(lazy[["x"]]),
        lambda: GLMRegressor().fit(frame[["x"]], lazy.amount),
    ):
        with pytest.raises(TypeError, match="Dask"):
            gather()


def die_at_the_eighth_read(partition, folder):
    """Kill the worker, which this test started, once: after the survey, within the sweeps."""
    os.close(tempfile.mkstemp(dir=folder, suffix=".read")[0])
    if len(list(Path(folder).glob("*.read"))) >= 8 and not (Path(folder) / "killed").exists():
        (Path(folder) / "killed").touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return partition


def test_a_cluster_that_loses_a_worker(frame, tmp_path):
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster):
        lazy = dd.from_pandas(frame, npartitions=4)
        model, expected = assert_same_fit(CASES[1][0], frame, lazy, "counts")
        assert_allclose(model.predict(lazy[COLUMNS]).compute(), expected.predict(frame[COLUMNS]))
        doomed = lazy.map_partitions(die_at_the_eighth_read, str(tmp_path), meta=lazy)
        assert_same_fit(CASES[1][0], frame, doomed, "counts")
    assert (tmp_path / "killed").exists()
