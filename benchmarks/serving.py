"""GLM predictions and start-up beside scikit-learn, and the first compilation beside skglm's."""

import functools
import os
import subprocess
import sys
import tempfile

from common import arguments, best_time, report
from glm_data import FACTORS, correlated, policies, target
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from skglmnn import GLMClassifier, GLMRegressor

PAIRS = {
    "gaussian": (GLMRegressor(), LinearRegression()),
    "poisson": (GLMRegressor("poisson"), PoissonRegressor()),
    "logit": (GLMClassifier(), LogisticRegression()),
    "multinomial": (GLMClassifier(), LogisticRegression()),
}


def compare(work, models, method, data, goal, budget=0.2):
    calls = (lambda model=model: getattr(model, method)(*data) for model in models)
    ours, peer = (best_time(call, budget)[0] for call in calls)
    report(f"{work} {method}", ours, "sklearn", peer, goal)


def arrays(folder):
    X = correlated(1_000_000, 20)
    for family, models in PAIRS.items():
        y = target(X, family)
        models = [model.fit(X[:2000], y[:2000]) for model in models]
        for method in sorted({"predict", "predict_proba"} & set(dir(models[1]))):
            compare(f"one row, {family}", models, method, [X[:1]], 5)
            compare(f"a million rows, {family}", models, method, [X], 2)


def frames(folder):
    frame, counts, _ = policies(folder)
    X = frame.drop(columns="Exposure")
    encoder = make_column_transformer((OneHotEncoder(), FACTORS), remainder="passthrough")
    peer = make_pipeline(encoder, PoissonRegressor(solver="newton-cholesky"))
    models = [model.fit(X, counts) for model in (GLMRegressor("poisson"), peer)]
    compare("one frame row", models, "predict", [X[:1]], 10)
    for count in 200, len(X):
        compare(f"{count:,} frame rows", models, "predict", [X[:count]], 2)


FIT = (
    "import numpy; X = numpy.sin(numpy.arange(1e3) ** 2).reshape(200, 5); y = X[:, 0] > X[::-1, 1]"
)


def in_new_process(code, budget=0, **environment):
    command = [sys.executable, "-c", f"{FIT}; {code}.fit(X, y)"]
    run = functools.partial(subprocess.run, command, check=True, env=os.environ | environment)
    return best_time(run, budget)[0]


def start(folder):
    ours = "from skglmnn import GLMClassifier; GLMClassifier()"
    with tempfile.TemporaryDirectory() as cache:
        cold, warm = (in_new_process(ours, budget, NUMBA_CACHE_DIR=cache) for budget in (0, 10))
    peer = in_new_process("from skglm import SparseLogisticRegression as S; S(0.01)")
    report("the very first fit", cold, "skglm", peer, 1)
    peer = in_new_process("from sklearn.linear_model import LogisticRegression as L; L()", 10)
    report(
        "import and first fit", warm, "sklearn", peer, note=f"{warm - peer:+.2f} s (target +0.5)"
    )


CASES = {case.__name__: case for case in (arrays, frames, start)}

if __name__ == "__main__":
    parsed = arguments(__doc__, CASES)
    for name in parsed.cases:
        CASES[name](parsed.data)
