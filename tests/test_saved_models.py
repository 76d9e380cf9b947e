"""Saved models: plain data, public names, and files from every format so far.

When the format number rises, run this file to add that format's models. Never replace old ones.
"""

import io
import pickle
import subprocess
import sys
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import skops.io
from numpy.testing import assert_allclose, assert_array_equal

import skglmnn
from skglmnn._base import FORMAT_VERSION
from skglmnn.families import Tobit

SAVED = Path(__file__).with_name("saved_models")
METHODS = "predict", "predict_link", "predict_proba", "transform"


def rows():
    count = np.arange(120)
    frame = pd.DataFrame({"x": np.sin(count), "z": np.cos(count * 2.3), "years": 1 + count % 5 / 4})
    return frame.assign(area=np.array(["b", "a", None, "c"], dtype=object)[count % 7 % 4])


def fit_all():
    X, noise = rows(), np.random.default_rng(0).normal(size=120)
    amount = np.maximum(X.x + X.z**2 + noise, 0)
    counts, classes = (
        np.round(amount**2),
        np.array(["low", "mid", "top"])[np.digitize(amount, [0.3, 1.2])],
    )
    small = {"hidden_layer_sizes": (4, 3), "n_networks": 2, "max_iter": 20, "random_state": 0}
    return {
        "regressor": skglmnn.GLMRegressor("negative_binomial", exposure="years").fit(X, counts),
        "classifier": skglmnn.GLMClassifier(link="probit", offset="z").fit(X, amount > 0.5),
        "regressor_cv": skglmnn.GLMRegressorCV(Tobit(0, 2), alphas=5).fit(X, amount),
        "classifier_cv": skglmnn.GLMClassifierCV(alphas=5).fit(X, classes),
        "network_regressor": skglmnn.DeepGLMNetwork(
            exposure="years", numeric_encoding="bins", linear_skip=True, **small
        ).fit(X, counts),
        "network_classifier": skglmnn.DeepGLMNetwork(**small).fit(X, classes),
    }


def outputs(model):
    return {
        method: getattr(model, method)(rows()[:9]) for method in METHODS if hasattr(model, method)
    }


@pytest.fixture(scope="module")
def models():
    return fit_all()


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_every_format_loads_whole(version, models):
    saved = pickle.loads((SAVED / f"format_{version}.pickle").read_bytes())
    for name, (model, expected) in saved.items():
        assert set(vars(model)) == set(vars(models[name]))
        for method, result in outputs(model).items():
            if result.dtype.kind == "f":
                assert_allclose(result, expected[method], rtol=1e-6, atol=1e-9)
            else:
                assert_array_equal(result, expected[method])


def test_only_public_names_are_saved(models):
    names = set()

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            names.add(module)
            return super().find_class(module, name)

    Recorder(io.BytesIO(pickle.dumps(models))).load()
    foreign = {name for name in names if not name.startswith("numpy")}
    assert foreign == {"skglmnn", "skglmnn.families", "skglmnn.links"}


RESTORE = """
import pickle, sys, joblib, skops.io
sys.path.insert(0, sys.argv[1])
from test_saved_models import outputs
trusted = skops.io.get_untrusted_types(file="skops")
assert all(name.startswith("skglmnn.") and "._" not in name for name in trusted), trusted
loaded = pickle.load(open("pickle", "rb")), joblib.load("joblib"), skops.io.load("skops", trusted)
joblib.dump([{name: outputs(model) for name, model in each.items()} for each in loaded], "results")
"""


def test_a_fresh_process_predicts_the_same(models, tmp_path):
    (tmp_path / "pickle").write_bytes(pickle.dumps(models))
    joblib.dump(models, tmp_path / "joblib")
    skops.io.dump(models, tmp_path / "skops")
    subprocess.run([sys.executable, "-c", RESTORE, SAVED.parent], cwd=tmp_path, check=True)
    for results in joblib.load(tmp_path / "results"):
        np.testing.assert_equal(results, {name: outputs(model) for name, model in models.items()})


def test_a_newer_format_is_refused(models):
    for model in models.values():
        state = model.__getstate__() | {"format_version": FORMAT_VERSION + 1}
        with pytest.raises(ValueError, match="saved in format .* by a newer skglmnn"):
            type(model)().__setstate__(state)


if __name__ == "__main__":
    SAVED.mkdir(exist_ok=True)
    with open(SAVED / f"format_{FORMAT_VERSION}.pickle", "xb") as file:
        pickle.dump({name: (model, outputs(model)) for name, model in fit_all().items()}, file, 4)
