"""Data as users hold it gives the result of clean data, or an error that names the cause."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
import scipy.special
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.metrics import accuracy_score, d2_tweedie_score
from sklearn.model_selection import GridSearchCV, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skglmnn import GLMClassifier, GLMRegressor, UnseenLevelWarning

pytestmark = pytest.mark.filterwarnings("error")
N = 400


@pytest.fixture
def numbers():
    rng = np.random.default_rng(0)
    X = rng.integers(0, 3, (N, 5)).astype(float)
    return X, rng.poisson(np.exp(X[:, 0] / 3))


@pytest.fixture
def policies():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "area": rng.choice(["north", "east", "south"], N),
            "age": rng.integers(18, 80, N),
            "years": rng.uniform(0.1, 2, N),
            "size": pd.Categorical(rng.choice(["small", "big"], N), ["unused", "small", "big"]),
            "owner": rng.random(N) < 0.5,
        }
    )
    return X, rng.poisson(X.years * np.exp(X.age / 50 + (X.area == "south")))


def read_only(X):
    X = X.copy()
    X.flags.writeable = False
    return X


def untidy_sparse(X):
    """64-bit indices in reverse order, with every entry split in two."""
    rows, columns = (np.repeat(index, 2) for index in np.nonzero(X[:, ::-1]))
    columns, starts = X.shape[1] - 1 - columns, np.searchsorted(rows, np.arange(len(X) + 1))
    matrix = sp.csr_array((X[rows, columns] / 2, columns, starts), shape=X.shape)
    matrix.indices, matrix.indptr = columns, starts
    return matrix


CONTAINERS = {
    "float32": lambda X: X.astype(np.float32),
    "float16": lambda X: X.astype(np.float16),
    "int8 Fortran": lambda X: np.asfortranarray(X, np.int8),
    "big-endian": lambda X: X.astype(">f8"),
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "read-only": read_only,
    "object": lambda X: X.astype(object),
    "list": lambda X: X.tolist(),
    "CSC": sp.csc_matrix,
    "untidy CSR": untidy_sparse,
    "nullable": lambda X: pd.DataFrame(X).astype({0: "Int64", 1: "Float32", 2: "int8[pyarrow]"}),
    "sparse frame": lambda X: pd.DataFrame(X).astype(pd.SparseDtype(float, 0)),
    "polars": pl.DataFrame,
}


@pytest.mark.parametrize("name", CONTAINERS)
@pytest.mark.parametrize("penalty", [{}, {"alpha": 0.02, "l1_ratio": 1.0}], ids=["none", "lasso"])
def test_containers(numbers, name, penalty):
    X, y = numbers
    expected, data = GLMRegressor("poisson", offset=4, **penalty).fit(X, y), CONTAINERS[name](X)
    before = data.indices.copy() if sp.issparse(data) else np.array(data)
    model = clone(expected).fit(data, y)
    assert_allclose(model.coef_, expected.coef_, atol=1e-10)
    assert_allclose(model.predict(data), expected.predict(X))
    assert_allclose(model.predict(data[:3]), expected.predict(X)[:3])
    assert_array_equal(data.indices if sp.issparse(data) else np.array(data), before)


def test_every_sparse_format_predicts_and_scores_as_dense(numbers):
    X, y = numbers
    for model in GLMRegressor(), GLMRegressor("poisson"), GLMClassifier(alpha=0.1):
        model.fit(X, y)
        for data in (
            untidy_sparse(X),
            sp.csc_matrix(X, dtype=np.int8),
            sp.coo_array(X),
            sp.lil_array(X),
        ):
            assert_allclose(model.predict(data), model.predict(X))
            assert model.score(data, y) == pytest.approx(model.score(X, y))
        with pytest.raises(ValueError, match="holds NaN"):
            model.predict(sp.csc_array(X * np.nan))


def test_a_memory_map_is_swept_in_place(tmp_path):
    import tracemalloc

    X = np.lib.format.open_memmap(tmp_path / "X.npy", "w+", np.float32, (100_000, 60))
    X[:] = np.random.default_rng(0).normal(size=X.shape)
    y, X = X[:, 0] + X[::-1, 1] > 0, np.load(tmp_path / "X.npy", mmap_mode="r")
    expected = GLMClassifier(n_threads=2).fit(np.array(X), y)
    tracemalloc.start()
    model = clone(expected).fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 4
    assert_array_equal(model.coef_, expected.coef_)
    assert len(pickle.dumps(model)) < 3000


@pytest.mark.parametrize(
    "convert", [lambda X: X, lambda X: X.astype({"area": object}), pl.from_pandas]
)
def test_a_raw_frame_gives_rs_coefficients(policies, convert):
    X, y = policies
    formula = "y ~ area + age + C(size, Treatment('small')) + owner"
    clean = X.assign(y=y, size=X["size"].astype(str))
    expected = smf.glm(formula, clean, family=sm.families.Poisson(), exposure=X.years).fit(
        tol=1e-13
    )
    data = convert(X)
    if isinstance(data, pl.DataFrame):
        data = data.with_columns(pl.col("size").cast(pl.Enum(["unused", "small", "big"])))
    model = GLMRegressor("poisson", exposure="years").fit(data, y)
    assert model.coef_names_.tolist() == ["area[north]", "area[south]", "age", "size[big]", "owner"]
    assert_allclose(model.coef_, expected.params.iloc[[1, 2, 5, 3, 4]], rtol=1e-7)
    for count in 1, 20, N:
        assert_allclose(model.predict(data[:count]), expected.mu[:count], rtol=1e-7)
    assert model.score(data, y) == pytest.approx(1 - expected.deviance / expected.null_deviance)


@pytest.mark.parametrize("options", [{"alpha": 0.01}, {"alpha": 0.01, "l1_ratio": 0.9}])
def test_a_penalty_gives_every_level_a_coefficient(policies, options):
    X, y = policies[0][["age", "area"]], policies[1]
    expected = GLMRegressor("poisson", **options).fit(pd.get_dummies(X), y)
    assert_allclose(clone(expected).fit(X, y).coef_, expected.coef_, atol=1e-8)
    free = clone(expected).set_params(penalty_factor={"area": 0}).fit(X, y)
    assert free.coef_names_.tolist() == ["age", "area[north]", "area[south]"]


def test_marked_columns_and_no_intercept(numbers):
    X, y = numbers[0][:, :2], numbers[1]
    hot = np.c_[np.eye(3)[X[:, 0].astype(int)], X[:, 1]]
    expected = np.linalg.lstsq(hot, y, rcond=None)[0]
    for data, marked in (X, [0]), (sp.csr_array(X), [True, False]), (X.astype(int), [-2]):
        model = GLMRegressor(categorical_features=marked, fit_intercept=False).fit(data, y)
        assert_allclose(model.coef_, expected)
        assert_allclose(model.predict(data), hot @ expected)


@pytest.mark.parametrize("count", [3, 60])
@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_missing_and_unseen_levels(frame, count):
    model = GLMRegressor().fit(frame({"kind": ["a", "a", "b", None]}), [1, 1, 3, 7])
    assert model.coef_names_.tolist() == ["kind[b]", "kind[missing]"]
    with pytest.warns(UnseenLevelWarning, match="'kind'.*'new'"):
        assert_allclose(model.predict(frame({"kind": [None, "new", "b"] * count}))[:3], [7, 3, 3])
    reordered = pd.DataFrame({"kind": pd.Categorical(["a", "b", None] * count, ["z", "b", "a"])})
    assert_allclose(model.predict(reordered)[:3], [1, 3, 7])


def test_columns_in_another_order_are_refused(policies):
    model = GLMRegressor().fit(*policies)
    with pytest.raises(ValueError, match="same order"):
        model.predict(policies[0].iloc[:, ::-1])


def test_exposure_holds_through_a_pipeline_and_a_search(policies):
    X, y = policies
    scale = make_column_transformer(
        (StandardScaler(), ["age"]), remainder="passthrough", verbose_feature_names_out=False
    ).set_output(transform="pandas")
    model = GLMRegressor("poisson", exposure="years")
    pipeline = make_pipeline(scale, model)
    assert_allclose(cross_val_predict(pipeline, X, y), cross_val_predict(model, X, y))
    grid = {"glmregressor__alpha": [1e-4, 100]}
    search = GridSearchCV(pipeline, grid, scoring="neg_mean_poisson_deviance", n_jobs=2).fit(X, y)
    assert search.best_params_ == {"glmregressor__alpha": 1e-4}
    assert_allclose(search.predict(X.assign(years=2 * X.years)), 2 * search.predict(X))


def test_score_is_the_share_of_deviance_explained(numbers):
    X, y = numbers
    model, weight = GLMRegressor("tweedie").fit(X, y), X[:, 1]
    expected = d2_tweedie_score(y, model.predict(X), sample_weight=weight, power=1.5)
    assert model.score(X, y, weight) == pytest.approx(expected)


def test_class_weight_and_cloglog_decisions(numbers):
    X, y = numbers[0], np.where(numbers[1] > 1, "many", "few")
    weight = N / 2 / np.where(y == "many", (y == "many").sum(), (y == "few").sum())
    model = GLMClassifier(link="cloglog", class_weight="balanced").fit(X, y)
    assert_allclose(model.coef_, GLMClassifier(link="cloglog").fit(X, y, weight).coef_)
    assert_array_equal(model.predict(X), model.classes_[model.predict_proba(X).argmax(axis=1)])
    assert_allclose(np.exp(model.predict_log_proba(X)), model.predict_proba(X))


VALUES = np.random.default_rng(0).uniform(1, 99, N).round(1)
BAD_COLUMNS = {
    "numbers as text, such as 'n/a'": [*VALUES[1:].astype(str), "n/a"],
    "numbers as text": [str(value).replace(".", ",") for value in VALUES],
    "like an identifier": [f"policy-{i}" for i in range(N)],
    "dates or times": pd.date_range("2020", periods=N),
    "dates as text": pd.date_range("2020", periods=N // 8).astype(str).repeat(8),
    "holds NaN": pd.array([*VALUES[1:], None], "Float64"),
    "holds infinity": [*VALUES[1:], np.inf],
}


@pytest.mark.parametrize("message", BAD_COLUMNS)
@pytest.mark.parametrize("convert", [lambda X: X, pl.from_pandas], ids=["pandas", "polars"])
def test_suspect_columns_are_named(policies, convert, message):
    X, model = convert(policies[0].assign(odd=BAD_COLUMNS[message])), GLMRegressor(alpha=1.0)
    with pytest.raises(ValueError, match=f"Column 'odd'.*{message}"):
        model.fit(X, policies[1])
    with pytest.raises(NotFittedError):
        model.predict(X)
    assert not hasattr(model, "n_features_in_")
    if not message.startswith("holds"):
        marked = model.set_params(categorical_features=["odd"]).fit(X, policies[1])
        assert_allclose(marked.predict(X[:2]), marked.predict(X)[:2])


@pytest.mark.parametrize(
    ("model", "change", "message"),
    [
        (GLMRegressor("gamma"), {}, "outside the range of the gamma family: it must be above 0"),
        (GLMRegressor("binomial"), {}, "at most 1"),
        (GLMRegressor("poisson"), {"y": np.zeros(N)}, "y is all zero"),
        (GLMRegressor("tobit"), {"y": np.zeros(N)}, "Every y is censored"),
        (GLMRegressor(), {"y": np.full(N, np.nan)}, "y contains NaN"),
        (GLMRegressor(), {"y": np.ones(N + 1)}, "inconsistent numbers of samples"),
        (GLMRegressor(), {"y": ["a"] * N}, "y must hold numbers"),
        (GLMClassifier(), {"y": ["a"] * N}, "only one class"),
        (GLMClassifier(link="probit"), {}, "Only binary"),
        (GLMClassifier(offset=0), {}, "offset and exposure need two classes"),
        (GLMClassifier(class_weight={"x": 2}), {}, "class_weight names"),
        (GLMRegressor(), {"sample_weight": -np.ones(N)}, "sample_weight must not be negative"),
        (GLMRegressor("poisson", exposure=0), {}, "exposure column 'x0' must be positive"),
        (GLMRegressor("poisson", exposure="years"), {}, "X has no column names"),
        (GLMRegressor("poisson", exposure=np.ones(N)), {}, "must name a column"),
        (GLMRegressor(exposure=0), {"X": np.ones((N, 2))}, "exposure needs link='log'"),
        (GLMRegressor("multinomial"), {}, "use GLMClassifier"),
        (GLMRegressor(alpha=-1), {}, "alpha must be"),
        (GLMRegressor(l1_ratio=2), {}, "l1_ratio must be"),
        (GLMRegressor(solver="saga"), {}, "solver must be"),
        (GLMRegressor(n_threads=0), {}, "n_threads must be"),
        (GLMRegressor(penalty_factor=[1, 2]), {}, "penalty_factor must be"),
        (GLMRegressor(lower_bounds=1, upper_bounds=0), {}, "leave column 'x0' no value"),
    ],
)
def test_refusals_name_the_cause(numbers, model, change, message):
    with pytest.raises(ValueError, match=message):
        model.fit(**{"X": numbers[0], "y": numbers[1], **change})


def test_a_refused_refit_keeps_the_old_model(numbers):
    X, y = numbers
    model = GLMRegressor().fit(X, y)
    before = model.predict(X)
    with pytest.raises(ValueError, match="NaN"):
        model.fit(np.full((N, 2), np.nan), y)
    assert_array_equal(model.predict(X), before)
    with pytest.raises(ValueError, match="'x0' of X holds NaN"):
        model.predict(X[:1] * np.nan)


@pytest.mark.parametrize("n, p, density", [(120_000, 6, 0.2), (4000, 2000, 0.05)])
@pytest.mark.parametrize("form", ["csr", "csc"])
@pytest.mark.parametrize("k", [2, 5])
def test_a_large_sparse_matrix_is_predicted_as_it_lies(n, p, density, form, k):
    rng = np.random.default_rng(0)
    X = sp.random_array((n, p), density=density, format=form, rng=rng)
    model = GLMClassifier(alpha=1e-3).fit(X[:200], rng.integers(k, size=200))
    # Rolled indices are out of order, whatever SciPy remembers; halved ones repeat.
    rolled, halved, wide = X.copy(), X.astype(np.float32), X.copy()
    assert rolled.has_sorted_indices
    rolled.indices = (rolled.indices + 3) % (p if form == "csr" else n)
    halved.indices //= 2
    wide.indices, wide.indptr = X.indices.astype(np.int64), X.indptr.astype(np.int64)
    for given in X, rolled, halved, wide:
        eta = given @ model.coef_.T + model.intercept_
        assert_allclose(model.predict_link(given), eta.squeeze(), atol=1e-12)
        expected = scipy.special.softmax(eta if k > 2 else eta * [0, 1], axis=1)
        assert_allclose(model.predict_proba(given), expected, atol=1e-12)
    X.data[-1] = np.nan
    with pytest.raises(ValueError, match="holds NaN"):
        model.predict(X)


@pytest.mark.parametrize("labels", [["a", "b"], np.array(["a", "b"], object), [1.0, 3.0], [0, 1]])
def test_accuracy_is_scikit_learns(labels):
    rng = np.random.default_rng(0)
    X, y, weight = rng.normal(size=(60, 2)), rng.choice(labels, 60), rng.random(60)
    model = GLMClassifier().fit(X, y)
    expected = accuracy_score(y, model.predict(X), sample_weight=weight)
    assert model.score(X, pd.Series(y), weight) == pytest.approx(expected)
    for wrong in weight, np.arange(60) % 2 if isinstance(labels[0], str) else y.astype(str):
        with pytest.raises(ValueError, match="[Mm]ix"):
            model.score(X, wrong)
