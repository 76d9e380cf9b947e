"""Data for the GLM benchmarks: generated, or real where a folder is given."""

import numpy as np
import pandas as pd
import scipy.sparse as sp
import scipy.special
from sklearn.feature_extraction.text import TfidfVectorizer

FACTORS = ["Area", "VehPower", "VehAge", "DrivAge", "VehBrand", "VehGas", "Region"]


def correlated(n_rows, n_columns, correlation=0.6, seed=0):
    """Standard normal columns, each correlated with the one before."""
    X = np.random.default_rng(seed).standard_normal((n_columns, n_rows))
    for j in range(1, n_columns):
        X[j] = correlation * X[j - 1] + np.sqrt(1 - correlation**2) * X[j]
    return np.ascontiguousarray(X.T)


def target(X, family, n_active=None, signal=0.7, n_classes=5, seed=1):
    """Draw y from a GLM whose eta has standard deviation `signal`."""
    rng = np.random.default_rng(seed)
    coef = rng.standard_normal((X.shape[1], n_classes if family == "multinomial" else 1))
    if n_active:
        coef[rng.permutation(len(coef))[n_active:]] = 0
    eta = X @ coef
    eta *= signal / eta.std()
    if family == "multinomial":
        return (2 * eta + rng.gumbel(size=eta.shape)).argmax(axis=1)
    eta, noise = eta[:, 0], rng.standard_normal(len(eta))
    mu = np.exp(eta)
    draws = {
        "gaussian": lambda: eta + noise,
        "logit": lambda: rng.binomial(1, scipy.special.expit(2 * eta)),
        "probit": lambda: (eta + noise > 0).astype(int),
        "poisson": lambda: rng.poisson(mu),
        "gamma": lambda: rng.gamma(2.0, mu / 2),
        "inverse_gaussian": lambda: rng.wald(mu, 3.0),
        "tweedie": lambda: rng.gamma(rng.poisson(np.sqrt(mu)), np.sqrt(mu)),
        "negative_binomial": lambda: rng.poisson(rng.gamma(2.0, mu / 2)),
        "tobit": lambda: np.maximum(eta + noise, 0),
    }
    return draws[family]()


def policies(folder):
    """Motor policies: seven factors, two numbers, exposure, claim counts and amounts."""
    if folder is None:
        rng, n = np.random.default_rng(0), 678_013
        frame, eta = pd.DataFrame(), np.full(n, -2.3)
        for name, levels in zip(FACTORS, (6, 12, 10, 35, 11, 2, 22), strict=True):
            codes = rng.choice(levels, n, p=rng.dirichlet(np.full(levels, 3.0)))
            frame[name] = pd.Categorical(codes)
            eta += rng.normal(0, 0.15, levels)[codes]
        frame["BonusMalus"], frame["Density"] = 50 + rng.exponential(10, n), rng.normal(6, 2, n)
        frame["Exposure"] = rng.uniform(0.01, 1, n)
        counts = rng.poisson(np.exp(eta) * frame["Exposure"])
        return frame, counts, rng.gamma(counts, 1500.0)
    frame = pd.read_parquet(folder / "fremtpl2_freq.parquet")
    amounts = pd.read_parquet(folder / "fremtpl2_sev.parquet").groupby("IDpol")["ClaimAmount"].sum()
    amounts = frame["IDpol"].map(amounts).fillna(0).clip(upper=200_000).to_numpy(float)
    counts = frame["ClaimNb"].clip(upper=4).to_numpy()
    frame = frame.assign(
        VehAge=frame["VehAge"].clip(upper=20),
        DrivAge=frame["DrivAge"].clip(upper=90) // 4,
        Density=np.log(frame["Density"]),
        Exposure=frame["Exposure"].clip(upper=1),
    ).astype(dict.fromkeys(FACTORS, "category"))
    return frame[[*FACTORS, "BonusMalus", "Density", "Exposure"]], counts, amounts


def images(folder):
    """Fashion-MNIST's training pixels in [0, 1], or a generated problem of a like shape."""
    if folder is None:
        X = correlated(60_000, 784, 0.9)
        return X, target(X, "multinomial", signal=2, n_classes=10)
    frame = pd.read_parquet(folder / "fashion_mnist.parquet").query("split == 'train'")
    pixels = np.frombuffer(b"".join(frame["pixels"]), np.uint8).reshape(-1, 784)
    return pixels / 255.0, frame["label"].astype("category").cat.codes.to_numpy()


def texts(folder):
    """20 Newsgroups' training posts as TF-IDF, or generated words of a like shape."""
    if folder is None:
        rng, shape = np.random.default_rng(0), (11_314, 101_631)
        rows = rng.integers(0, shape[0], 1_500_000)
        words = (shape[1] ** rng.random(len(rows))).astype(int)
        X = sp.csr_matrix((0.01 * np.log1p(words), (rows, words)), shape=shape)
        return X, target(X, "multinomial", signal=3, n_classes=20, n_active=20_000)
    frame = pd.read_parquet(folder / "newsgroups20.parquet").query("split == 'train'")
    labels = frame["label"].astype("category").cat.codes.to_numpy()
    return TfidfVectorizer().fit_transform(frame["text"]), labels
