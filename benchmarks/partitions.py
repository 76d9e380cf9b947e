"""GLMs on Dask: from Parquet on a small cluster, beside dask-glm, and beside the plain fit."""

import tempfile
import time

import dask
import dask.array as da
import dask.dataframe as dd
import dask_glm.algorithms
import dask_glm.families
import numpy as np
import pandas as pd
from common import arguments, best_time, report
from distributed import Client, LocalCluster
from glm_data import correlated, target
from glm_race import fitted, objective, race

from skglmnn import GLMClassifier

COLUMNS = [f"x{j}" for j in range(20)]


def cluster():
    options = {"threads_per_worker": 1, "memory_limit": "1.5GB", "dashboard_address": None}
    return LocalCluster(n_workers=2, host="127.0.0.1", **options)


def write_file(folder, number):
    X = correlated(500_000, len(COLUMNS), seed=number)
    draws = np.random.default_rng(number + 10**6).logistic(size=len(X))
    frame = pd.DataFrame(X, columns=COLUMNS).assign(y=X @ np.linspace(-0.3, 0.3, 20) > draws)
    frame.to_parquet(f"{folder}/{number:03}.parquet", compression=None, use_dictionary=False)


def count_read(partition, log):
    with open(log, "a") as file:
        file.write(".")
    return partition


def parquet(folder):
    with tempfile.TemporaryDirectory() as files, cluster() as workers, Client(workers):
        dask.compute(*(dask.delayed(write_file)(files, number) for number in range(100)))
        frame, log = dd.read_parquet(f"{files}/*.parquet"), f"{files}/reads"
        frame = frame.map_partitions(count_read, log, meta=frame)
        start = time.perf_counter()
        model = GLMClassifier().fit(frame[COLUMNS], frame["y"])
        seconds = time.perf_counter() - start
        with open(log) as file:
            passes = len(file.read()) / frame.npartitions
    error = np.abs(model.coef_ - np.linspace(-0.3, 0.3, 20)).max()
    print(
        f"50,000,000 x 20 from Parquet, on 2 x 1.5 GB: {seconds:.1f} s in {passes:g} passes "
        f"(target 8); largest error {error:.1g}"
    )


def in_memory_arrays(n_rows, n_columns):
    X = correlated(n_rows, n_columns)
    y = target(X, "logit")
    lazy = da.from_array(X, (500_000, -1), name=False), da.from_array(y, 500_000, name=False)
    return X, y, dask.persist(*lazy)


def peer(folder):
    X, y, lazy = in_memory_arrays(4_000_000, 20)
    padded = da.concatenate([da.ones((len(X), 1), chunks=(500_000, 1)), lazy[0]], axis=1)
    padded = padded.rechunk({1: -1}).persist()

    def by(algorithm):
        def run(tol):
            coef = np.asarray(
                algorithm(padded, lazy[1], tol=tol, family=dask_glm.families.Logistic)
            )
            return coef[0], coef[1:]

        return run

    names = "newton", "lbfgs"
    peers = {f"dask-glm {name}": by(getattr(dask_glm.algorithms, name)) for name in names}
    score = objective("logit", X, y, 0)
    race("4,000,000 x 20 logit on Dask", lambda: fitted(GLMClassifier(), *lazy), peers, score, 5)


def overhead(folder):
    for shape in (4_000_000, 20), (2_000_000, 100):
        X, y, lazy = in_memory_arrays(*shape)
        plain, on_dask = (
            best_time(lambda d=d: GLMClassifier().fit(*d), 2)[0] for d in ((X, y), lazy)
        )
        note = f"takes {on_dask / plain:.2f} times as long (target 1.5)"
        report(
            f"{shape[0]:,} x {shape[1]} logit on Dask", on_dask, "the plain fit", plain, note=note
        )


CASES = {case.__name__: case for case in (overhead, peer, parquet)}

if __name__ == "__main__":
    parsed = arguments(__doc__, CASES)
    for name in parsed.cases:
        CASES[name](parsed.data)
