"""The nearest peer for each family, and what its users add to get skglmnn's other methods."""

import numpy as np
import pandas as pd
import scipy.sparse as sp
import scipy.special
import statsmodels.api as sm
from glum import GeneralizedLinearRegressor, GeneralizedLinearRegressorCV, TweedieDistribution
from scipy import stats
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.compose import make_column_transformer
from sklearn.linear_model import (
    LassoCV,
    LinearRegression,
    LogisticRegression,
    LogisticRegressionCV,
    TweedieRegressor,
    lasso_path,
)
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

GENERATOR = np.random.default_rng(0)
POWERS = {"poisson": 1, "tweedie": 1.5, "gamma": 2, "inverse_gaussian": 3}
CLASSES = "logit", "probit", "cloglog", "multinomial"
FAMILIES = "gaussian", *POWERS, "negative_binomial", "tobit", *CLASSES
MLP_FAMILIES = "gaussian", "poisson", "logit", "multinomial"


def with_intercept(X):
    if isinstance(X, pd.DataFrame) and X.dtypes.iloc[0] == "category":
        X = pd.get_dummies(X, drop_first=True, dtype=float)
    return sm.add_constant(X.toarray() if sp.issparse(X) else np.asarray(X), has_constant="add")


def statsmodels_fit(family, X, y):
    design, kinds, log = with_intercept(X), sm.families, sm.families.links.Log()
    if family == "gaussian":
        return sm.OLS(y, design).fit()
    special = {"poisson": sm.Poisson, "negative_binomial": sm.NegativeBinomial, "logit": sm.Logit}
    special |= {"probit": sm.Probit, "multinomial": sm.MNLogit}
    if family in special:
        return special[family](y, design).fit(disp=0)
    own = {"gamma": kinds.Gamma(log), "inverse_gaussian": kinds.InverseGaussian(log)}
    own |= {"tweedie": kinds.Tweedie(log, 1.5), "cloglog": kinds.Binomial(kinds.links.CLogLog())}
    return sm.GLM(y, design, own[family]).fit()


def search_peers(family, alphas, n_rows):
    """Return a function for the lasso path, or None, and a cross-validating estimator."""
    if family == "gaussian":
        return lambda X, y: lasso_path(X, y - y.mean(), alphas=alphas), LassoCV(alphas=alphas, cv=3)
    if family == "multinomial":
        options = {"l1_ratios": [1], "solver": "saga", "scoring": "neg_log_loss", "tol": 1e-3}
        return None, LogisticRegressionCV(alphas=alphas * n_rows, cv=3, **options)
    options = {"family": "binomial" if family == "logit" else family, "l1_ratio": 1}
    path = GeneralizedLinearRegressor(alpha_search=True, alpha=alphas.tolist(), **options)
    return path.fit, GeneralizedLinearRegressorCV(alphas=alphas, cv=3, **options)


class StatsmodelsBinary(ClassifierMixin, BaseEstimator):
    def __init__(self, link):
        self.link = link

    def fit(self, X, y):
        self.fit_ = statsmodels_fit(self.link, X, y)
        return self

    def predict_proba(self, X):
        return self.fit_.predict(with_intercept(X))

    def predict(self, X):
        return self.predict_proba(X) > 0.5


class CensoredLeastSquares:
    """No peer fits a Tobit model, so this one only predicts as one does."""

    def __init__(self, linear):
        self.linear, self.is_fitted = linear, False

    def predict(self, X):
        if not self.is_fitted:
            self.is_fitted = self.linear.fit(X[:200], np.arange(200) / 200)
        eta = self.linear.predict(X)
        return eta * scipy.special.ndtr(eta) + stats.norm.pdf(eta)


def encoded(model, form):
    if form != "categories":
        return model
    levels = OneHotEncoder(drop="first"), ["x0", "x1"]
    return make_pipeline(make_column_transformer(levels, remainder="passthrough"), model)


def glm_peer(family, form):
    if family == "negative_binomial":
        return GeneralizedLinearRegressor(family="negative.binomial (0.5)", drop_first=True)
    if family in POWERS:
        return encoded(TweedieRegressor(power=POWERS[family], link="log", alpha=0), form)
    if family in ("probit", "cloglog"):
        return encoded(StatsmodelsBinary(family), form)
    if family == "tobit":
        return CensoredLeastSquares(encoded(LinearRegression(), form))
    return encoded(LinearRegression() if family == "gaussian" else LogisticRegression(), form)


def network_peer(family, form, **settings):
    if family in CLASSES:
        return encoded(MLPClassifier(**settings), form)
    loss = "poisson" if family == "poisson" else "squared_error"
    return encoded(MLPRegressor(loss=loss, **settings), form)


def law(family, model):
    """Return a function from the means to a SciPy distribution, or None where there is none."""
    spread = model.dispersion_
    theta = getattr(model.family_, "theta", None)
    return {
        "gaussian": lambda mean: stats.norm(mean, spread**0.5),
        "poisson": stats.poisson,
        "gamma": lambda mean: stats.gamma(1 / spread, scale=mean * spread),
        "inverse_gaussian": lambda mean: stats.invgauss(mean * spread, scale=1 / spread),
        "negative_binomial": lambda mean: stats.nbinom(theta, theta / (theta + mean)),
    }.get(family)


def quantiles(*levels):
    def step(family, model):
        if of := law(family, model):
            return lambda mean, y: [*map(of(mean).ppf, levels)]

    return step


def draws(family, model):
    rng = GENERATOR
    if family in CLASSES:
        return lambda shares, y: rng.multinomial(1, shares).argmax(axis=1)
    if family == "tweedie":
        return lambda mean, y: rng.gamma(rng.poisson(2 * mean**0.5), mean**0.5 / 2)
    if family == "tobit":
        return lambda mean, y: np.maximum(rng.normal(mean), 0)
    return lambda mean, y: law(family, model)(mean).rvs(random_state=rng)


def log_likelihoods(family, model):
    if family in CLASSES:
        return lambda shares, y: np.log(shares[np.arange(len(y)), y])
    if family == "tweedie":
        own = TweedieDistribution(1.5)
        return lambda mean, y: own.log_likelihood(y, mean, dispersion=model.dispersion_)
    if family == "tobit":
        return lambda mean, y: np.where(y > 0, stats.norm.logpdf(y, mean), stats.norm.logcdf(-mean))
    name = "logpmf" if family in ("poisson", "negative_binomial") else "logpdf"
    return lambda mean, y: getattr(law(family, model)(mean), name)(y)


def deviance_residuals(family, model):
    if family in ("multinomial", "tobit"):
        return None
    own = {
        "gaussian": sm.families.Gaussian(),
        "poisson": sm.families.Poisson(),
        "tweedie": sm.families.Tweedie(var_power=1.5),
        "gamma": sm.families.Gamma(),
        "inverse_gaussian": sm.families.InverseGaussian(),
        "negative_binomial": sm.families.NegativeBinomial(alpha=0.5),
    }.get(family, sm.families.Binomial())
    return lambda mean, y: own.resid_dev(y, mean[:, 1] if family in CLASSES else mean)


#: For each method, whether it takes y, and what makes the step from a peer's means to its result.
STEPS = {
    "predict_quantile": (False, quantiles(0.5)),
    "predict_interval": (False, quantiles(0.05, 0.95)),
    "sample": (False, draws),
    "log_likelihood": (True, log_likelihoods),
    "residuals": (True, deviance_residuals),
}
