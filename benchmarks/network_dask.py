"""The network streamed from Parquet files against the fit in memory: deviance and peak memory."""

import tempfile
import tracemalloc

import dask.dataframe as dd
import numpy as np
import pandas as pd
from common import arguments
from sklearn.datasets import make_friedman1
from sklearn.metrics import mean_squared_error

from skglmnn import DeepGLMNetwork

N_ROWS, N_FILES = 600_000, 12


def generate(n_rows, seed):
    X, y = make_friedman1(n_rows, 20, noise=1.0, random_state=seed)
    return pd.DataFrame(X).add_prefix("x").assign(y=y)


def fit_and_judge(frame, test):
    """Return the held-out deviance, and the megabytes that the fit allocated at most."""
    network = DeepGLMNetwork(family="gaussian", n_networks=2, max_iter=4, random_state=0)
    tracemalloc.start()
    network.fit(frame.drop(columns="y"), frame["y"])
    peak = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    return mean_squared_error(test["y"], network.predict(test.drop(columns="y"))), peak


if __name__ == "__main__":
    arguments(__doc__)
    train, test = generate(N_ROWS, 0), generate(100_000, 1)
    fit_and_judge(train[:2000], test)
    expected, peak = fit_and_judge(train, test)
    print(f"in memory: deviance {expected:.4f}, {peak:.0f} MB beside the data")
    for name, rows in {"shuffled": train, "sorted by y": train.sort_values("y")}.items():
        with tempfile.TemporaryDirectory() as folder:
            for number, part in enumerate(np.array_split(np.arange(N_ROWS), N_FILES)):
                rows.iloc[part].to_parquet(f"{folder}/{number:02}.parquet", index=False)
            deviance, peak = fit_and_judge(dd.read_parquet(folder), test)
        print(f"{name} files: {deviance / expected:.3f} of that deviance, {peak:.0f} MB")
