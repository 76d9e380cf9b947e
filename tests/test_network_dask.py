"""The network on Dask collections."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster, get_task_stream
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import mean_poisson_deviance

from skglmnn import DeepGLMNetwork
from skglmnn._network import streaming

COLUMNS = ["x", "z", "area", "years"]


def policies(n, seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"x": rng.normal(size=n), "z": rng.uniform(-2, 2, n)})
    frame = frame.assign(area=rng.choice(list("abc"), n), years=rng.uniform(0.5, 2, n))
    rate = np.exp(1 + 0.5 * np.tanh(frame.x * frame.z) + 0.4 * (frame.area == "b") * frame.z)
    return frame.assign(claims=rng.poisson(rate * frame.years))


@pytest.mark.parametrize("sort", [False, True])
def test_streaming_matches_the_fit_in_memory(monkeypatch, sort):
    monkeypatch.setattr(streaming, "CHUNK_CELLS", 8 * 6000)
    old, new = policies(18_000, 0), policies(10_000, 1)
    options = {"exposure": "years", "n_networks": 2, "max_iter": 6, "random_state": 0}
    in_memory = DeepGLMNetwork(**options).fit(old[COLUMNS], old.claims)
    parts = dd.from_pandas(old.sort_values("claims", ignore_index=True) if sort else old, 6)
    streamed = DeepGLMNetwork(**options).fit(parts[COLUMNS], parts.claims)
    ours, expected = (
        mean_poisson_deviance(new.claims, model.predict(new[COLUMNS]))
        for model in (streamed, in_memory)
    )
    assert ours < 1.02 * expected
    lazy = streamed.predict(parts[COLUMNS])
    assert isinstance(lazy, da.Array) and lazy.sum().compute() == pytest.approx(
        old.claims.sum(), 1e-5
    )
    expected = streamed.score(old[COLUMNS], old.claims)
    assert streamed.score(parts[COLUMNS], parts.claims) == pytest.approx(expected)


def test_arrays_with_an_empty_chunk_a_lonely_class_and_bad_values():
    X = np.random.default_rng(0).normal(size=(1000, 3))
    y = np.append((X[:-1, 0] * X[:-1, 1] > 0) * 1, 2)
    lazy, labels = da.from_array(X, ((400, 0, 600), 3)), da.from_array(y, 300)
    network = DeepGLMNetwork(n_networks=2, random_state=0).fit(lazy, labels)
    assert_array_equal(network.classes_, [0, 1, 2])
    assert (
        network.score(lazy, labels) == pytest.approx(network.score(X, y))
        and network.score(X, y) > 0.9
    )
    for name in ("predict", "predict_proba", "decision_function", "transform"):
        assert_allclose(getattr(network, name)(lazy).compute(), getattr(network, name)(X))
    with pytest.raises(ValueError, match="'x0' of X holds infinity"):
        network.fit(da.where(lazy == X[999, 0], np.inf, lazy), labels)
    with pytest.raises(ValueError, match='family="gaussian"'):
        network.fit(lazy, lazy[:, 0])
    with pytest.raises(ValueError, match="lbfgs"):
        network.set_params(solver="lbfgs").fit(lazy, labels)


def test_members_train_on_different_workers():
    parts = dd.from_pandas(frame := policies(3000, 0), 3)
    network = DeepGLMNetwork(exposure="years", n_networks=2, max_iter=3, random_state=0)
    expected = network.fit(parts[COLUMNS], parts.claims).predict(frame[COLUMNS])
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with (
        LocalCluster(host="127.0.0.1", **options) as cluster,
        Client(cluster),
        get_task_stream() as tasks,
    ):
        network.fit(parts[COLUMNS], parts.claims)
    assert len({task["worker"] for task in tasks.data if "study" in str(task["key"])}) == 2
    assert_allclose(network.predict(frame[COLUMNS]), expected, 1e-6)
