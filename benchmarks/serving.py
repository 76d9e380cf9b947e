"""GLM predictions and start-up beside scikit-learn, and the first compilation beside skglm's."""

import os
import subprocess
import sys
import tempfile

import numpy as np
import scipy.sparse as sp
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


def corners(folder):
    """Every method that scikit-learn has too, on other shapes and formats."""
    for n_rows, n_columns in (200, 8), (1_000_000, 8):
        dense = correlated(n_rows, n_columns)
        formats = {
            "C": dense,
            "Fortran float32": np.asfortranarray(dense, np.float32),
            "CSR": sp.csr_array(dense * (dense > 0.5)),
            "CSC": sp.csc_array(dense * (dense > 0.5)),
        }
        for family, models in PAIRS.items():
            y = target(dense, family)
            methods = "fit", "score", "predict", "predict_proba", "predict_log_proba"
            for name, X in formats.items():
                for method in (m for m in (*methods, "decision_function") if hasattr(models[1], m)):
                    data = [X, y] if method in ("fit", "score") else [X]
                    getattr(models[0], method)(*data)
                    compare(f"{n_rows:,} {name} {family}", models, method, data, 1, 0.03)


FIT = (
    "import numpy; X = numpy.sin(numpy.arange(1e3) ** 2).reshape(200, 5); y = X[:, 0] > X[::-1, 1]"
)


def in_new_process(code, **environment):
    command = [sys.executable, "-c", f"{FIT}; {code}.fit(X, y)"]
    return best_time(lambda: subprocess.run(command, check=True, env=os.environ | environment), 2)[
        0
    ]


def start(folder):
    ours = "from skglmnn import GLMClassifier; GLMClassifier()"
    with tempfile.TemporaryDirectory() as cache:
        cold, warm = (in_new_process(ours, NUMBA_CACHE_DIR=cache) for _ in range(2))
    peer = in_new_process("from skglm import SparseLogisticRegression as S; S(0.01)")
    report("the very first fit", cold, "skglm", peer, 1)
    peer = in_new_process("from sklearn.linear_model import LogisticRegression as L; L()")
    report(
        "import and first fit", warm, "sklearn", peer, note=f"{warm - peer:+.2f} s (target +0.5)"
    )


CASES = {case.__name__: case for case in (arrays, frames, start, corners)}

if __name__ == "__main__":
    parsed = arguments(__doc__, CASES)
    for name in parsed.cases:
        CASES[name](parsed.data)
