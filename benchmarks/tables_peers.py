"""The models that the network is measured against on tables.

Each function fits on the training rows and returns a function that predicts means or class
probabilities. With an exposure they fit the rate, weighted by the exposure.
"""

import lightgbm
import numpy as np
from sklearn.compose import TransformedTargetRegressor, make_column_selector
from sklearn.compose import make_column_transformer as by_column
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler

CATEGORIES = make_column_selector(dtype_include="category")
CAREFUL = {
    "learning_rate": 0.03, "n_estimators": 5000, "colsample_bytree": 0.8, "subsample": 0.8,
    "subsample_freq": 1,
}  # fmt: skip


def _as_peer(fit):
    def peer(spec, X, y, seed, n_threads):
        def separate(X):
            if spec.exposure is None:
                return X, np.ones(len(X))
            return X.drop(columns=spec.exposure), X[spec.exposure].to_numpy(float)

        X, weight = separate(X)
        unit = weight.mean()
        target = y if spec.family == "auto" else y * unit / weight
        model, encode = fit(spec.family, X, target, weight / unit, seed, n_threads)

        def predict(X):
            X, exposure = separate(X)
            if spec.family == "auto":
                return model.predict_proba(encode(X))
            return model.predict(encode(X)) * exposure / unit

        return predict

    return peer


def _lightgbm(family, seed, n_threads, **settings):
    settings.update(random_state=seed, n_jobs=n_threads, verbose=-1)
    if family == "auto":
        return lightgbm.LGBMClassifier(**settings)
    return lightgbm.LGBMRegressor(objective={"gaussian": "l2"}.get(family, family), **settings)


@_as_peer
def default_lightgbm(family, X, y, weight, seed, n_threads):
    return _lightgbm(family, seed, n_threads).fit(X, y, sample_weight=weight), lambda X: X


@_as_peer
def careful_lightgbm(family, X, y, weight, seed, n_threads):
    held = np.random.default_rng(seed).permutation(len(y)) % 10 == 0
    model = _lightgbm(family, seed, n_threads, **CAREFUL).fit(
        X[~held], y[~held], sample_weight=weight[~held], eval_set=[(X[held], y[held])],
        eval_sample_weight=[weight[held]], callbacks=[lightgbm.early_stopping(100, verbose=False)],
    )  # fmt: skip
    return model, lambda X: X


@_as_peer
def hist_gradient_boosting(family, X, y, weight, seed, n_threads):
    # It takes at most 255 levels, so the rarest are pooled.
    pool = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1, max_categories=250)
    encoder = by_column((pool, CATEGORIES), remainder="passthrough").fit(X)
    settings = {"categorical_features": np.arange(X.shape[1]) < len(CATEGORIES(X))}
    if family == "auto":
        model = HistGradientBoostingClassifier(random_state=seed, **settings)
    else:
        loss = {"gaussian": "squared_error"}.get(family, family)
        model = HistGradientBoostingRegressor(loss=loss, random_state=seed, **settings)
    return model.fit(encoder.transform(X), y, sample_weight=weight), encoder.transform


@_as_peer
def mlp(family, X, y, weight, seed, n_threads):
    """With early stopping, and scaled inputs and target. Amounts get its Poisson loss."""
    numbers = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    encoder = by_column((OneHotEncoder(handle_unknown="ignore"), CATEGORIES), remainder=numbers)
    settings, unit = {"early_stopping": True, "random_state": seed}, np.mean(y)
    if family == "auto":
        model = MLPClassifier(**settings)
    elif family == "gaussian":
        model = TransformedTargetRegressor(MLPRegressor(**settings), transformer=StandardScaler())
    else:
        model = TransformedTargetRegressor(
            MLPRegressor(loss="poisson", **settings),
            func=lambda y: y / unit,
            inverse_func=lambda y: y * unit,
        )
    return model.fit(encoder.fit_transform(X), y, sample_weight=weight), encoder.transform
