"""The network's speed against scikit-learn's MLP and PyTorch, in training and in serving."""

import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
import warnings

import numpy as np
import pandas as pd
import torch
from common import arguments, best_time, report
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from skglmnn import DeepGLMNetwork

#: Columns, hidden layers, batch size, epochs, and the target
SHAPES = [
    (1, (10,) * 7, 40, 5, 8),
    (20, (64, 64), 32, 10, 8),
    (40, (20, 15, 10), 256, 30, 8),
    (50, (64, 64), 200, 30, 8),
    (50, (128, 128), 256, 20, 2),
    (50, (512, 512), 256, 5, 1),
    (784, (512,), 256, 5, 1),
]


def generate(n_rows, n_columns, dtype=np.float32):
    X = np.random.default_rng(0).standard_normal((n_rows, n_columns), dtype)
    return X, np.sin(X[:, 0]) + X[:, -1] * X[:, n_columns // 2]


def torch_epochs(X, y, sizes, batch_size, loss):
    """Yield the model after each epoch of the quickest plain PyTorch loop."""
    torch.manual_seed(0)
    pairs = zip([X.shape[1], *sizes], sizes, strict=False)
    layers = [layer for pair in pairs for layer in (torch.nn.Linear(*pair), torch.nn.ReLU())]
    model, X, y = torch.nn.Sequential(*layers[:-1]), torch.from_numpy(X), torch.from_numpy(y)
    optimiser = torch.optim.Adam(model.parameters(), fused=True)
    while True:
        for rows in torch.randperm(len(X)).split(batch_size):
            optimiser.zero_grad()
            loss(model(X[rows]), y[rows]).backward()
            optimiser.step()
        yield model


def race_epochs(n_columns, layers, batch_size, n_epochs, target):
    X, y = generate(20_000, n_columns)
    same = {"hidden_layer_sizes": layers, "batch_size": batch_size, "max_iter": n_epochs}
    same.update(n_iter_no_change=n_epochs, early_stopping=False, random_state=0)
    ours = DeepGLMNetwork(family="gaussian", numeric_encoding="standard", **same)

    def in_torch():
        epochs = torch_epochs(X, y[:, None], [*layers, 1], batch_size, torch.nn.MSELoss())
        return [next(epochs) for _ in range(n_epochs)]

    ours.fit(X, y)
    peers = {
        "scikit-learn": best_time(lambda: MLPRegressor(**same).fit(X, y))[0],
        "PyTorch": best_time(in_torch)[0],
    }
    name, work = min(peers, key=peers.get), f"{n_columns} columns, {layers}, batch {batch_size}"
    report(work, best_time(lambda: ours.fit(X, y))[0], name, peers[name], target)


def epochs(_):
    for shape in SHAPES:
        race_epochs(*shape)


def seconds_to_reach(accuracy, models, score, limit=40):
    """Time the epochs alone, and stop at the first that is good enough on the test rows."""
    seconds = 0.0
    while seconds < limit:
        start = time.perf_counter()
        model = next(models)
        seconds += time.perf_counter() - start
        if score(model) >= accuracy:
            break
    return seconds


def fashion(folder):
    if folder is None:
        return print("fashion_mnist needs --data")
    frame = pd.read_parquet(folder / "fashion_mnist.parquet")
    X = np.frombuffer(b"".join(frame["pixels"]), np.uint8).reshape(-1, 784) / np.float32(255)
    y, train = frame["label"].to_numpy(np.int64), (frame["split"] == "train").to_numpy()
    X, y, X_test, y_test = X[train], y[train], X[~train], y[~train]
    DeepGLMNetwork(max_iter=1).fit(X[:2000], y[:2000])
    seconds, ours = best_time(lambda: DeepGLMNetwork(random_state=0).fit(X, y), budget=3)
    note = f"ours scores {ours.score(X_test, y_test):.2%}"
    mlp = MLPClassifier(ours.hidden_layer_sizes_, random_state=0)
    models = iter(lambda: mlp.partial_fit(X, y, classes=range(10)), None)
    peer = seconds_to_reach(0.885, models, lambda model: model.score(X_test, y_test))
    report("fashion_mnist to 88.5%", seconds, "scikit-learn", peer, 2, note)
    models = torch_epochs(X, y, [*ours.hidden_layer_sizes_, 10], 200, torch.nn.CrossEntropyLoss())
    test = torch.from_numpy(X_test)
    peer = seconds_to_reach(0.885, models, lambda m: np.mean(m(test).argmax(1).numpy() == y_test))
    report("fashion_mnist to 88.5%", seconds, "PyTorch", peer, 2, note)
    linear = LogisticRegression().fit(ours.transform(X), y)
    print(f"LogisticRegression on its features: {linear.score(ours.transform(X_test), y_test):.2%}")


def race_serving(work, ours, peer, X, target, method="predict", peer_method=None):
    calls = 200 if len(X) == 1 else 1
    seconds = [
        best_time(lambda call=call: [call(X) for _ in range(calls)], 0.5)[0] / calls
        for call in (getattr(ours, method), getattr(peer, peer_method or method))
    ]
    report(work, seconds[0], "scikit-learn", seconds[1], target)


def serving(_):
    X, y = generate(1_000_000, 20, np.float64)
    few, labels = X[:3000], y[:3000] > 0
    for dtype in (np.float64, np.float32):
        mlp = MLPClassifier((64, 64), max_iter=2).fit(few.astype(dtype), labels)
        ours = DeepGLMNetwork((64, 64), numeric_encoding="standard", max_iter=2).fit(few, labels)
        rows, name = X.astype(dtype), f"64-64, {dtype.__name__}"
        ours.predict_proba(rows[:1]), ours.transform(rows[:1])
        race_serving(f"{name}, one row, predict", ours, mlp, rows[:1], 5)
        race_serving(f"{name}, one row, predict_proba", ours, mlp, rows[:1], 5, "predict_proba")
        race_serving(f"{name}, a million rows", ours, mlp, rows, 2, "predict_proba")
        race_serving(
            f"{name}, transform a million", ours, mlp, rows, 2, "transform", "predict_proba"
        )
    tracemalloc.start()
    size = ours.predict_proba(X).nbytes
    print(f"memory beyond the output: {(tracemalloc.get_traced_memory()[1] - size) / 1e6:.1f} MB")
    tracemalloc.stop()
    default = DeepGLMNetwork(max_iter=2).fit(few, labels)
    mlp = MLPClassifier(max_iter=2).fit(few, labels)
    default.predict_proba(X[:1])
    race_serving("each at its defaults, one row", default, mlp, X[:1], None, "predict_proba")
    race_serving("each at its defaults, a million rows", default, mlp, X, None, "predict_proba")
    frame = pd.DataFrame(few[:, :6], columns=list("abcdef"))
    frame = frame.assign(
        **{name: pd.cut(frame[name], 8, labels=list("stuvwxyz")) for name in "abc"}
    )
    encoder = make_column_transformer((OneHotEncoder(), list("abc")), remainder=StandardScaler())
    pipeline = make_pipeline(encoder, MLPClassifier(max_iter=2)).fit(frame, labels)
    default.fit(frame, labels).predict_proba(frame[:1])
    race_serving("defaults, one frame row", default, pipeline, frame[:1], 10, "predict_proba")


def first_fit(setup, cache):
    """Time a new process's import and first fit; then that fit alone."""
    code = (
        "import time, numpy as np; X = np.random.default_rng(0).normal(size=(200, 5)); "
        f"y = np.sign(X[:, 0] * X[:, 1]); start = time.perf_counter(); {setup}; "
        "middle = time.perf_counter(); model.fit(X, y); end = time.perf_counter(); "
        "print(end - start, end - middle)"
    )
    command, settings = [sys.executable, "-Wignore", "-c", code], {"NUMBA_CACHE_DIR": cache}
    return [*map(float, subprocess.check_output(command, env=os.environ | settings).split())]


def startup(_):
    ours = "from skglmnn import DeepGLMNetwork; model = DeepGLMNetwork()"
    with tempfile.TemporaryDirectory() as cache:
        cold, warm = first_fit(ours, cache)[1], min(first_fit(ours, cache)[0] for _ in range(6))
        for name in ("Lasso", "SparseLogisticRegression"):
            peer = first_fit(f"import skglm; model = skglm.{name}(0.01)", f"{cache}/{name}")[1]
            report("first fit, empty cache", cold, f"skglm {name}", peer, 1)
        mlp = "from sklearn.neural_network import *; model = MLPClassifier()"
        peer = min(first_fit(mlp, cache)[0] for _ in range(6))
    report("import and fit, warm cache", warm, "scikit-learn", peer, note=f"{warm - peer:+.2f} s")


CASES = {"epochs": epochs, "fashion": fashion, "serving": serving, "startup": startup}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    options = arguments(__doc__, CASES)
    for case in options.cases:
        CASES[case](options.data)
