"""The network on data as users hold it, and its refusals."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.metrics import log_loss
from sklearn.preprocessing import minmax_scale

from skglmnn import DeepGLMNetwork, UnseenLevelWarning


def regressor(**parameters):
    return DeepGLMNetwork(**{"family": "gaussian", "random_state": 0, **parameters})


@pytest.fixture(scope="module")
def table():
    rng, n = np.random.default_rng(0), 1200
    X = pd.DataFrame({"x": rng.normal(size=n), "z": rng.integers(0, 9, n)})
    X["area"] = rng.choice(["north", "south", "west"], n, p=[0.6, 0.3, 0.1])
    y = np.abs(X.x) * (1 + (X.area == "south")) + np.sin(X.z) + 0.1 * rng.normal(size=n)
    return X, y.to_numpy()


@pytest.mark.parametrize("encoding", ["bins", "standard"])
def test_everyday_units_give_the_same_fit(table, encoding):
    X, y = table[0][["x", "z"]].to_numpy(), table[1]
    network = regressor(numeric_encoding=encoding, max_iter=3, linear_skip=True)
    expected, moved = network.fit(X, y).predict(X), X * [1e-8, 1e8] + [0, 1.7e18]
    for scale, shift in ((1e-12, 0), (1, 1e9)):
        predicted = network.fit(moved, y * scale + shift, np.full(len(y), 1e9)).predict(moved)
        assert_allclose((predicted - shift) / scale, expected, atol=0.02)


def test_it_starts_at_the_null_model(table):
    X, y = table[0], 1e6 * np.abs(table[1])
    network = regressor(family="gamma", learning_rate_init=1e-12).partial_fit(X, y)
    assert_allclose(network.predict(X), y.mean(), 1e-6)


def test_formats_give_the_same_fit(table):
    frame, y = table
    network = regressor(max_iter=2)
    expected = network.fit(frame, y).predict(frame)
    for same in (frame.astype({"area": "category", "z": "Int8"}), pl.from_pandas(frame)):
        assert_array_equal(network.fit(same, y).predict(same), expected)
    assert_allclose([network.predict(frame[i : i + 1])[0] for i in range(5)], expected[:5], 1e-12)
    X = np.round(frame[["x", "z"]].to_numpy() * 8)
    expected, frozen = network.fit(X, y).predict(X), np.asfortranarray(X)
    frozen.flags.writeable = False
    for same in (
        frozen,
        X.astype(">f8"),
        X.astype(np.int8),
        np.repeat(X, 2, 1)[:, ::2],
        sp.csc_array(X),
    ):
        assert_array_equal(network.fit(same, y).predict(same), expected)
    assert network.transform(X.astype(np.float32)).dtype == np.float32
    assert_allclose(network.predict(X.astype(np.float32)), expected, atol=1e-5)


@pytest.mark.parametrize("n_words", [300, 50_000])
def test_wide_sparse_input(n_words):
    rng, n = np.random.default_rng(0), 2000
    words = np.column_stack(
        [rng.integers(0, 10, n), rng.integers(10, 20, n), rng.integers(20, n_words, n)]
    )
    X = sp.csr_array((np.ones(3 * n), words.ravel(), 3 * np.arange(n + 1)), shape=(n, n_words))
    y = (words[:, 0] + words[:, 1]) % 2
    network = DeepGLMNetwork(random_state=0, max_iter=40, n_iter_no_change=40).fit(
        X[:1500], y[:1500]
    )
    assert network.score(X[1500:], y[1500:]) > 0.9
    assert_allclose(network.predict_proba(X[:200].toarray()), network.predict_proba(X[:200]))


def test_a_table_scaled_to_one_range_is_not_taken_for_an_image():
    rng = np.random.default_rng(0)
    X = (rng.random((3000, 40)) < 0.3).astype(float)
    X[:, 0] = minmax_scale(rng.random(3000))
    mean = np.sin(30 * X[:, 0]) + X[:, 1]
    network = regressor().fit(X, rng.normal(mean, 0.3))
    assert np.mean((network.predict(X) - mean) ** 2) < 0.02


def test_factors_that_matter_only_together():
    rng = np.random.default_rng(0)
    X, signs = rng.integers(0, 50, (20_000, 3)), np.resize([-1.0, 1.0], 50)
    mean = signs[X[:, 0]] * signs[X[:, 1]]
    network = regressor(categorical_features=[0, 1, 2]).fit(X, rng.normal(mean, 0.7))
    assert np.mean((network.predict(X) - mean) ** 2) < 0.1


def test_a_factor_with_very_many_levels():
    rng = np.random.default_rng(0)
    levels, effects = rng.integers(0, 21_000, 130_000), rng.normal(size=21_000)
    X, y = levels[:, None], effects[levels] + rng.normal(size=len(levels))
    network = regressor(categorical_features=[0], linear_skip=False, n_networks=2).fit(X, y)
    assert np.mean((network.predict(X) - effects[levels]) ** 2) < 0.2


@pytest.mark.parametrize("encoding", ["bins", "standard", "none"])
def test_missing_numbers_are_information(table, encoding):
    X, y = table[0].copy(), table[1].copy()
    X.loc[::4, "x"], y[::4] = np.nan, 9
    network = regressor(numeric_encoding=encoding).fit(X, y)
    assert network.score(X, y) > 0.98
    assert y.min() < network.predict(X[1:4].assign(z=np.nan)).max() < 5
    for call in (network.predict, network.transform, lambda bad: regressor().fit(bad, y)):
        with pytest.raises(ValueError, match="'z' of X holds infinity"):
            call(X.assign(z=np.where(X.z == 3, np.inf, X.z)))


def test_levels_go_by_label_and_an_unseen_one_is_average(table):
    X, y = table
    network = regressor(activation="identity", linear_skip=True, max_iter=3).fit(X, y)
    reordered = X.astype({"area": pd.CategoricalDtype(["west", "south", "north"])})
    assert_array_equal(network.predict(reordered), network.predict(X))
    shares = X.area.value_counts(normalize=True)
    average = sum(share * network.predict(X.assign(area=level)) for level, share in shares.items())
    with pytest.warns(UnseenLevelWarning, match="'area'.*'east'"):
        assert_allclose(network.predict(X.assign(area="east")), average, atol=1e-5)
    with pytest.raises(ValueError, match="same order"):
        network.predict(X[["z", "x", "area"]])


def test_weights_are_repeats_and_a_zero_weight_hides_anything(table):
    (X, y), rng = (part[:300] for part in table), np.random.default_rng(0)
    weight = rng.integers(0, 4, len(y))
    rows = rng.permutation(np.repeat(np.arange(len(y)), weight))
    expected = regressor(max_iter=5).fit(X.iloc[rows], y[rows]).predict(X)
    wild = X.assign(x=np.where(weight, X.x, np.inf)), np.where(weight, y, np.nan)
    assert_allclose(regressor(max_iter=5).fit(*wild, weight).predict(X), expected, 1e-9)


def test_few_positives_a_class_of_one_and_ten_rows():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(12_000, 4))
    chance = 1 / (1 + np.exp(4.6 - 1.2 * np.abs(X[:, 0])))
    y = (rng.random(len(X)) < chance) * 1
    network = DeepGLMNetwork(random_state=0).fit(X[:4000], y[:4000])
    assert log_loss(y[4000:], network.predict_proba(X[4000:])) < 1.05 * log_loss(
        y[4000:], chance[4000:]
    )
    lonely = np.append(2, X[1:300, 0] > 0)
    assert network.fit(X[:300], lonely).predict_proba(X[:300])[:, 2].sum() == pytest.approx(1, 1e-3)
    network.set_params(early_stopping=True).fit(X[:10], X[:10, 0] > 0)
    assert network.validation_curve_ == [] and network.score(X[:10], X[:10, 0] > 0) == 1


def test_repeated_rows_of_a_few_factors_give_their_frequencies():
    rng = np.random.default_rng(0)
    X = rng.integers(0, 2, (900, 2))
    y = rng.random(900) < np.where(X[:, 0] == X[:, 1], 0.8, 0.3)
    predicted = DeepGLMNetwork(random_state=0).fit(X, y).predict_proba(X)[:, 1]
    assert_allclose(predicted, pd.Series(y).groupby(X @ [1, 2]).transform("mean"), atol=0.03)


@pytest.mark.parametrize(
    "parameters, message",
    [
        ({"family": "auto"}, 'continuous.*family="gaussian"'),
        ({"family": "poisson"}, "outside the range of the poisson"),
        ({"family": "normal"}, "family must be"),
        ({"link": "logit"}, "does not suit"),
        ({"exposure": "z"}, "exposure"),
        ({"class_weight": "balanced"}, "class_weight needs"),
        ({"hidden_layer_sizes": (4, 0)}, "hidden_layer_sizes"),
        ({"hidden_layer_sizes": (10**9,)}, "limit is 300,000,000"),
        ({"n_networks": 10**9}, "limit is"),
        ({"hidden_layer_sizes": (4, 4), "activation": ["relu"]}, "lists 1 names"),
        ({"solver": "lbfgs", "dropout": 0.1}, "dropout needs"),
        *(
            ({name: value}, name)
            for name, value in {
                "activation": "gelu", "solver": "newton", "alpha": -1, "l1_ratio": 2, "dropout": 1,
                "batch_size": 0, "learning_rate": 0.1, "learning_rate_init": 0, "max_iter": 0.5,
                "numeric_encoding": None, "transform_layer": 7, "linear_skip": "yes",
                "validation_fraction": 1, "n_networks": 0, "n_threads": 0,
            }.items()
        ),
    ],
    ids=str,
)  # fmt: skip
def test_a_refusal_names_its_cause_and_leaves_nothing_fitted(table, parameters, message):
    network = regressor(**parameters)
    with pytest.raises(ValueError, match=message):
        network.fit(*table)
    with pytest.raises(NotFittedError):
        network.predict(table[0])


def test_refusals_of_y_and_of_validation_rows(table):
    X, y = table
    with pytest.raises(ValueError, match='1,200 different numbers.*family="gaussian"'):
        DeepGLMNetwork().fit(X, np.arange(len(y)))
    with pytest.raises(ValueError, match="Only binary"):
        DeepGLMNetwork(family="binomial").fit(X, X.area)
    with pytest.raises(ValueError, match="classes must be passed"):
        DeepGLMNetwork().partial_fit(X, y > 0)
    with pytest.raises(ValueError, match="together"):
        regressor().fit(X, y, X_val=X)
    with pytest.raises(ValueError, match="X_val must have the columns"):
        regressor().fit(X, y, X_val=X[["z", "x", "area"]], y_val=y)


@pytest.mark.parametrize("dtype", ["<f8", ">f8", "<f4"])
def test_a_few_array_rows_are_served_as_many_are(dtype):
    X = np.random.default_rng(0).normal(size=(300, 4)).astype(dtype)
    X[::7, 1] = np.nan
    model = DeepGLMNetwork(max_iter=3, random_state=0).fit(X, X[:, 0] > 0)
    few = np.asfortranarray(X[:20])[::2]
    assert_allclose(model.predict_proba(few), model.predict_proba(X)[:20:2], rtol=1e-5)
    few[1, 2] = np.inf
    with pytest.raises(ValueError, match="'x2' of X holds infinity"):
        model.predict(few)
