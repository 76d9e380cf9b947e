"""Times adelie, which needs NumPy 1 and so an environment of its own.

Usage: PYTHON adelie_worker.py FOLDER FAMILY TOL. Reads the problem from FOLDER, and writes the
path and its least time there.
"""

import sys
from pathlib import Path

import adelie
import numpy as np
import scipy.sparse as sp
from common import best_time

folder, family, tol = Path(sys.argv[1]), sys.argv[2], float(sys.argv[3])
y, alphas = np.load(folder / "y.npy").astype(float), np.load(folder / "alphas.npy")
is_sparse = (folder / "X.npz").exists()
X = sp.load_npz(folder / "X.npz").tocsc() if is_sparse else np.load(folder / "X.npy")
X = X if is_sparse else np.asfortranarray(X)
glm = {"gaussian": adelie.glm.gaussian, "logit": adelie.glm.binomial, "poisson": adelie.glm.poisson}


def fit(n_threads):
    matrix = (adelie.matrix.sparse if is_sparse else adelie.matrix.dense)(X, n_threads=n_threads)
    return adelie.grpnet(
        matrix, glm[family](y), lmda_path=alphas, tol=tol, irls_tol=tol, early_exit=False,
        n_threads=n_threads, progress_bar=False,
    )  # fmt: skip


runs = [best_time(lambda n=n: fit(n), 0.3) for n in (1, 2)]
seconds, state = min(runs, key=lambda run: run[0])
np.savez(
    folder / "out.npz", seconds=seconds, intercepts=state.intercepts, coefs=state.betas.toarray()
)
