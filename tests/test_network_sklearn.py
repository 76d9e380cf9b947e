"""The network as a scikit-learn estimator: checks, features, threads and saved models."""

import _thread
import pickle
import pickletools
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import skops.io
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import is_classifier, is_regressor
from sklearn.datasets import load_iris, make_friedman1
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from skglmnn import DeepGLMNetwork


@parametrize_with_checks(
    [
        DeepGLMNetwork(),
        DeepGLMNetwork((16,), family="gaussian", n_networks=2, max_iter=60),
        DeepGLMNetwork((16,), family="multinomial", numeric_encoding="standard", max_iter=60),
    ]
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.fixture(scope="module")
def iris():
    return load_iris(return_X_y=True, as_frame=True)


def test_the_mode_follows_from_the_parameters():
    assert is_classifier(DeepGLMNetwork()) and is_classifier(DeepGLMNetwork(family="binomial"))
    for network in (DeepGLMNetwork(family="gamma"), DeepGLMNetwork(exposure="years")):
        assert is_regressor(network) and not hasattr(network, "predict_proba")


def test_grid_search_tunes_the_layer_on_stratified_folds(iris):
    pipeline = make_pipeline(DeepGLMNetwork((12, 6), random_state=0), LogisticRegression())
    grid = {"deepglmnetwork__transform_layer": [0, -1, "all"]}
    assert GridSearchCV(pipeline, grid, cv=3).fit(*iris).cv_results_["mean_test_score"].min() > 0.9
    search = GridSearchCV(DeepGLMNetwork(random_state=0), {"n_networks": [1, 2]}, cv=3, n_jobs=2)
    assert search.fit(*iris).best_score_ > 0.9


def test_transform_gives_the_layers_of_all_members_then_the_skip(iris):
    X, y = iris
    options = {"numeric_encoding": "none", "n_networks": 3, "linear_skip": True, "max_iter": 5}
    network = DeepGLMNetwork((5, 4), "tanh", transform_layer="all", **options).fit(X, y)
    first = np.tanh(X.to_numpy() @ network.coefs_[0] + network.intercepts_[0])
    second = np.tanh(first @ network.coefs_[1] + network.intercepts_[1])
    everything = network.transform(X)
    assert_allclose(everything[:, :-3], np.hstack([first, second]), atol=1e-12)
    assert_allclose(
        network.output_layer_.predict_proba(everything[:, 15:]), network.predict_proba(X)
    )
    frame = network.set_params(transform_layer=0).set_output(transform="pandas").transform(X)
    assert_array_equal(frame, np.delete(everything, np.s_[15:27], axis=1))
    assert list(frame) == [f"deepglmnetwork{j}" for j in range(18)]


@pytest.mark.parametrize(
    "options",
    [{}, {"numeric_encoding": "standard", "batch_size": 200, "dropout": 0.1},
     {"numeric_encoding": "standard", "solver": "lbfgs"}],
    ids=["members", "shared batches", "lbfgs"],
)  # fmt: skip
def test_any_number_of_threads_gives_one_result(options):
    X, y = make_friedman1(12_000, random_state=0)
    one, three = (
        DeepGLMNetwork(family="gaussian", max_iter=3, random_state=0, n_threads=n, **options).fit(
            X, y
        )
        for n in (1, 3)
    )
    expected = one.predict(X)
    with ThreadPoolExecutor(4) as pool:
        for predicted in pool.map(three.predict, [X] * 8):
            assert_array_equal(predicted, expected)


def test_ctrl_c_stops_a_fit_and_keeps_the_old_model(iris):
    network = DeepGLMNetwork(max_iter=2).fit(*iris)
    before = network.predict_proba(iris[0])
    threading.Timer(0.3, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        network.set_params(max_iter=10**8, n_iter_no_change=10**8).fit(*iris)
    assert_array_equal(network.predict_proba(iris[0]), before)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_a_saved_network_is_plain_data(iris, method):
    X, y = iris[0].assign(kind=iris[1].map({0: "a", 1: "b", 2: "b"})), iris[1] * 1.0
    network = getattr(DeepGLMNetwork(family="tobit", linear_skip=True, max_iter=3), method)(X, y)
    expected, saved = network.predict(X), pickle.dumps(network)
    words = {word for _, word, _ in pickletools.genops(saved) if isinstance(word, str)}
    assert not [word for word in words if word.startswith("skglmnn._network")]
    untrusted = skops.io.get_untrusted_types(data=(archive := skops.io.dumps(network)))
    names = {"DeepGLMNetwork", "GLMRegressor", "Identity", "Tobit"}
    assert {name.rpartition(".")[2] for name in untrusted} == names
    for loaded in (pickle.loads(saved), skops.io.loads(archive, trusted=untrusted)):
        assert_array_equal(loaded.predict(X), expected)
        assert np.isfinite(loaded.partial_fit(X, y).predict(X)).all()
