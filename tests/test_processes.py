"""Threads, processes, the disk cache and Ctrl-C."""

import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import joblib
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import skglmnn
from skglmnn import DeepGLMNetwork, GLMClassifier, GLMClassifierCV

MODELS = [GLMClassifier(n_threads=2), DeepGLMNetwork((8,), max_iter=2, random_state=0, n_threads=2)]


def data(n_rows=40_000, n_columns=20):
    X = np.random.default_rng(0).normal(size=(n_rows, n_columns))
    return X, X[:, 0] > X[::-1, 1]


def fit_and_predict(model):
    X, y = data()
    return clone(model).fit(X, y).predict_proba(X)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
def test_threads_loky_and_fork_give_one_result(model):
    expected = fit_and_predict(model)
    for backend in "threading", "loky":
        for result in joblib.Parallel(2, backend)(
            joblib.delayed(fit_and_predict)(model) for _ in "ab"
        ):
            assert_array_equal(result, expected)
    if "fork" in multiprocessing.get_all_start_methods():
        with multiprocessing.get_context("fork").Pool(1) as pool:
            assert_array_equal(pool.apply_async(fit_and_predict, [model]).get(60), expected)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
def test_many_threads_predict_at_once(model):
    X, y = data()
    model, parts = clone(model).fit(X, y), [X[i : i + 10 ** (i % 5)] for i in range(60)]
    together = joblib.Parallel(8, "threading")(map(joblib.delayed(model.predict_proba), parts))
    for part, result in zip(parts, together, strict=True):
        assert_array_equal(result, model.predict_proba(part))


SCRIPT = """
import numpy as np, skglmnn
from skglmnn.families._likelihood import Likelihood
print(Likelihood.resolve("poisson", "log").mean(np.zeros(1))[0], skglmnn.__file__)
"""


def test_workers_start_together_on_an_empty_cache(tmp_path):
    options = {"env": os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}, "stdout": subprocess.PIPE}
    workers = [subprocess.Popen([sys.executable, "-c", SCRIPT], **options) for _ in range(3)]
    assert all(worker.communicate()[0].startswith(b"1.0") for worker in workers)
    written = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.nbc")}
    assert subprocess.run([sys.executable, "-c", SCRIPT], **options).stdout.startswith(b"1.0")
    assert written
    assert written == {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.nbc")}


def test_works_where_no_folder_is_writable(tmp_path):
    # Files in the folders' places stop even root, whom permissions would not.
    package, blocker = tmp_path / "skglmnn", tmp_path / "file"
    shutil.copytree(
        Path(skglmnn.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__")
    )
    for path in [
        blocker,
        *(init.with_name("__pycache__") for init in package.rglob("__init__.py")),
    ]:
        path.touch()
    folders = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocker))
    command = [sys.executable, "-c", SCRIPT]
    output = subprocess.check_output(command, cwd=tmp_path, env=os.environ | folders, text=True)
    assert output.startswith(f"1.0 {package}")


@pytest.mark.skipif(os.name != "posix", reason="sends itself a signal")
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("model", "longer"),
    [
        (GLMClassifierCV(alphas=3, n_threads=2), {"alphas": 100_000}),
        (
            DeepGLMNetwork((64,), max_iter=1, early_stopping=False),
            {"max_iter": 10**5, "n_iter_no_change": 10**5},
        ),
    ],
    ids=["GLM", "network"],
)
def test_ctrl_c_stops_a_fit_and_leaves_it_unfitted(model, longer):
    X, y = data()
    clone(model).fit(X, y)
    model = clone(model).set_params(**longer)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    signal.signal(signal.SIGINT, previous)
    with pytest.raises(NotFittedError):
        model.predict(X)
    # No thread is still working.
    before = time.process_time()
    time.sleep(0.3)
    assert time.process_time() - before < 0.25


def test_a_first_fit_leaves_slow_modules_unimported():
    code = (
        "import sys, numpy, skglmnn; X = numpy.sin(numpy.arange(400.0)).reshape(100, 4); "
        "y = X[:, 0] > X[::-1, 1]; models = skglmnn.GLMClassifier(), skglmnn.DeepGLMNetwork(); "
        "[model.fit(X, y).score(X, y) for model in models]; "
        "assert not {'scipy.stats', 'sklearn.metrics'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
