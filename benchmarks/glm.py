"""Unpenalised and ridge GLMs beside scikit-learn, glum and statsmodels."""

import glum
import numpy as np
import statsmodels.api as sm
from common import arguments
from glm_data import correlated, images, policies, target
from glm_race import POWERS, fitted, objective, race
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression, Ridge, TweedieRegressor
from sklearn.preprocessing import OneHotEncoder

from skglmnn import GLMClassifier, GLMRegressor
from skglmnn.families import NegativeBinomial

FAMILIES = ["gaussian", "logit", "probit", *POWERS, "negative_binomial"]
GLUM_FAMILIES = {
    "gaussian": "normal",
    "logit": "binomial",
    "tweedie": "tweedie (1.5)",
    "inverse_gaussian": "inverse.gaussian",
    "negative_binomial": "negative.binomial (0.5)",
}


def our_model(family, **options):
    if family in ("logit", "probit", "multinomial"):
        return GLMClassifier(link="probit" if family == "probit" else "auto", **options)
    return GLMRegressor(
        NegativeBinomial(2.0) if family == "negative_binomial" else family, **options
    )


def glum_model(family, tol, **options):
    link = "log" if family in POWERS else "auto"
    family = GLUM_FAMILIES.get(family, family)
    return glum.GeneralizedLinearRegressor(family=family, link=link, gradient_tol=tol, **options)


def peers_for(family, X, y, alpha, solvers=("newton-cholesky", "lbfgs", "newton-cg")):
    """Return each peer's solvers for a ridge GLM, as functions of the tolerance."""

    def by_statsmodels(tol):
        params = sm.Probit(y, np.c_[np.ones(len(y)), X]).fit(disp=0, tol=tol).params
        return params[0], params[1:]

    def by_sklearn(solver):
        options = {"solver": solver, "max_iter": 10_000}
        if family == "gaussian":
            return lambda tol: fitted(Ridge(alpha * len(y), tol=tol, **options), X, y)
        if family in POWERS:
            options.update(power=POWERS[family], link="log", alpha=alpha)
            return lambda tol: fitted(TweedieRegressor(tol=tol, **options), X, y)
        return lambda tol: fitted(
            LogisticRegression(alpha=alpha * len(y), tol=tol, **options), X, y
        )

    if family == "probit":
        return {"statsmodels": by_statsmodels}
    if family == "gaussian":
        solvers = ("cholesky", "lsqr")
    elif family == "negative_binomial":
        solvers = ()
    peers = {f"sklearn {solver}": by_sklearn(solver) for solver in solvers}
    if family != "multinomial" and X.shape[1] < min(10_000, X.shape[0]):
        peers["glum"] = lambda tol: fitted(glum_model(family, tol, alpha=alpha), X, y)
    return peers


def ridge_race(work, family, X, y, goal, alpha=1e-4, **options):
    alpha *= family != "probit"
    race(
        work,
        lambda: fitted(our_model(family, alpha=alpha), X, y),
        peers_for(family, X, y, alpha, **options),
        objective(family, X, y, alpha),
        goal,
    )


def tall(n_rows, n_columns):
    def run(folder):
        X = correlated(n_rows, n_columns)
        for family in FAMILIES:
            ridge_race(f"{n_rows:,} x {n_columns} {family}", family, X, target(X, family), 6)

    return run


def wide(folder):
    for shape in (100, 500), (200, 2000), (200, 20_000), (1000, 10_000), (3000, 3000):
        X = correlated(*shape)
        for family in "gaussian", "logit":
            y, work = target(X, family), f"{shape[0]:,} x {shape[1]:,} {family}"
            ridge_race(work, family, X, y, 2, alpha=1e-3, solvers=("lbfgs", "newton-cg"))


def layouts(folder):
    for shape in (500_000, 50), (100_000, 300):
        X = correlated(*shape)
        for family in "gaussian", "logit", "poisson":
            y, work = target(X, family), f"{shape[0]:,} x {shape[1]} {family}"
            ridge_race(f"{work}, Fortran", family, np.asfortranarray(X), y, 6)
        order = np.argsort(y)
        ridge_race(f"{work}, sorted by y", family, X[order], y[order], 6)


def insurance(folder):
    frame, counts, amounts = policies(folder)
    exposure, factors = frame["Exposure"].to_numpy(), frame.drop(columns="Exposure")
    paid = (amounts > 0) & (counts > 0)
    for family, X, y, weight in (
        ("poisson", factors, counts / exposure, exposure),
        ("tweedie", factors, amounts / exposure, exposure),
        ("gamma", factors[paid], amounts[paid] / counts[paid], counts[paid].astype(float)),
    ):
        insurance_race(family, X, y, weight, (frame, counts) if family == "poisson" else None)


def insurance_race(family, X, y, weight, totals):
    levels = OneHotEncoder(drop="first"), X.select_dtypes("category").columns
    encoder = make_column_transformer(("passthrough", X.select_dtypes("number").columns), levels)
    encoded = encoder.set_params(sparse_threshold=1).fit_transform(X)
    numbers_first = np.roll(np.arange(encoded.shape[1]), 2)
    options = {"power": POWERS[family], "link": "log", "alpha": 0, "solver": "newton-cholesky"}

    def in_encoded_order(intercept, coef):
        return intercept, coef[numbers_first]

    def ours():
        if totals:
            return in_encoded_order(*fitted(GLMRegressor(family, exposure="Exposure"), *totals))
        return in_encoded_order(*fitted(GLMRegressor(family), X, y, weight))

    peers = {
        "glum": lambda tol: in_encoded_order(
            *fitted(glum_model(family, tol, alpha=0, drop_first=True), X, y, weight)
        ),
        "sklearn": lambda tol: fitted(
            TweedieRegressor(tol=tol, **options), encoder.fit_transform(X), y, weight
        ),
    }
    score = objective(family, encoded, y, 0, weight=weight)
    race(f"policies {len(y):,} x {encoded.shape[1]} {family}", ours, peers, score, 6)


def classes(folder):
    X = correlated(200_000, 30)
    ridge_race("200,000 x 30, 5 classes", "multinomial", X, target(X, "multinomial"), 3)


def pixels(folder):
    X, y = images(folder)
    ridge_race("images, 10 classes", "multinomial", X, y, 3, solvers=("newton-cg", "lbfgs"))


def small(folder):
    X = correlated(500, 20)
    for family in "gaussian", "logit", "poisson", "gamma", "multinomial":
        ridge_race(f"500 x 20 {family}", family, X, target(X, family), 3, alpha=1e-2)


CASES = {
    "tall": tall(500_000, 50),
    "broad": tall(100_000, 300),
    **{case.__name__: case for case in (wide, layouts, insurance, classes, pixels, small)},
}

if __name__ == "__main__":
    parsed = arguments(__doc__, CASES)
    for name in parsed.cases:
        CASES[name](parsed.data)
