"""Inference beside statsmodels, and the coverage of intervals in seeded simulations."""

import warnings

import numpy as np
import statsmodels.api as sm
from common import arguments, best_time, report, show_seconds

from skglmnn import DeepGLMNetwork, GLMClassifier, GLMRegressor
from skglmnn.families import Tweedie

QUANTITIES = ("gaussian", "gamma", "inverse_gaussian", "tweedie", "tobit")
FAMILIES = (*QUANTITIES, "poisson", "negative_binomial", "binomial", "multinomial")


def draw(family, eta, rng):
    """Draw y with the default link, by NumPy alone."""
    mean = np.exp(eta)
    return {
        "gaussian": lambda: rng.normal(eta),
        "gamma": lambda: rng.gamma(2, mean / 2),
        "inverse_gaussian": lambda: rng.wald(mean, 4),
        "tweedie": lambda: rng.gamma(rng.poisson(2 * np.sqrt(mean)), np.sqrt(mean) / 2),
        "tobit": lambda: np.maximum(rng.normal(eta), 0),
        "poisson": lambda: rng.poisson(mean),
        "negative_binomial": lambda: rng.negative_binomial(2, 2 / (2 + mean)),
        "binomial": lambda: (rng.logistic(eta) > 0) * 1.0,
        "multinomial": lambda: rng.gumbel(np.outer(eta, [0, 1, -1])).argmax(axis=1),
    }[family]()


def model_for(family):
    return GLMClassifier() if family == "multinomial" else GLMRegressor(family)


def tall(family, n_rows=500_000, n_columns=50):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, n_columns))
    return X, draw(family, X @ rng.normal(size=n_columns) * 0.5 / n_columns**0.5, rng)


def summary_speed(family, cov_type="model", n_rows=500_000, n_columns=50):
    """Time the fit and the printed table, beside statsmodels' quickest class for the model."""
    X, y = tall(family, n_rows, n_columns)
    design, groups = sm.add_constant(X), np.arange(n_rows) % (n_rows // 20)
    ours = {"cov_type": cov_type, "groups": groups if cov_type == "cluster" else None}
    theirs = {"cov_type": "nonrobust" if cov_type == "model" else cov_type}
    if cov_type == "cluster":
        theirs["cov_kwds"] = {"groups": groups}
    peer = {"gaussian": sm.OLS, "binomial": sm.Logit, "poisson": sm.Poisson}.get(family, sm.GLM)

    def run_ours():
        summary = GLMRegressor(family).fit(X, y).summary(X, y, **ours)
        return str(summary), summary.std_err

    def run_peer():
        if peer is sm.GLM:
            fit = peer(y, design, sm.families.Gamma(sm.families.links.Log())).fit(**theirs)
        else:
            fit = peer(y, design).fit(**theirs, **({} if peer is sm.OLS else {"disp": 0}))
        return str(fit.summary()), fit.bse

    (seconds, (_, errors)), (peer_seconds, (_, expected)) = map(best_time, (run_ours, run_peer))
    report(
        f"{family}, {cov_type}, {n_rows:,} x {n_columns}", seconds, f"statsmodels {peer.__name__}",
        peer_seconds, 10 if n_rows == 500_000 else None,
        f"errors differ by {np.abs(errors / expected - 1).max():.0e}",
    )  # fmt: skip


def effects_speed():
    X, y = tall("binomial", 100_000, 20)
    summary, peer = model_for("binomial").fit(X, y).summary(X, y), sm.Logit(y, sm.add_constant(X))
    fit = peer.fit(disp=0)
    seconds = best_time(lambda: summary.marginal_effects(X))[0]
    report("marginal effects, 100,000 x 20", seconds, "statsmodels", best_time(fit.get_margeff)[0])
    fit = sm.GLM(y, peer.exog, sm.families.Binomial()).fit()
    seconds = best_time(lambda: summary.mean_interval(X))[0]
    peer_seconds = best_time(lambda: fit.get_prediction().conf_int())[0]
    report("intervals for the mean, 100,000 x 20", seconds, "statsmodels", peer_seconds)


def distribution_speed():
    print(
        f"{'100,000 x 20':<20} {'interval':>10} {'sample':>10} {'likelihood':>10} {'residuals':>10}"
    )
    for family in (*FAMILIES[:-1], Tweedie(2.5)):
        X, y = tall(family if family in FAMILIES else "gamma", 100_000, 20)
        model = model_for(family).fit(X, y)
        calls = [(model.predict_interval, X), (model.sample, X), (model.log_likelihood, X, y)]
        calls.append((model.residuals, X, y, None, "quantile"))
        times = (best_time(lambda call=call: call[0](*call[1:]), 0.1)[0] for call in calls)
        print(f"{family!s:<20}", *(f"{show_seconds(seconds):>10}" for seconds in times), flush=True)


def within(intervals, values):
    return (intervals[..., 0] <= values) & (values <= intervals[..., 1])


def confidence_coverage(n_rows, n_repeats=2000):
    """Print how often 95% intervals hold the slopes, and the mean at a new row."""
    coef, new = np.array([0.4, -0.3, 0.2, 0.0]), np.full((1, 4), 0.5)
    print(f"{f'{n_rows:,} rows':<20} {'model':>8} {'HC1':>8} {'cluster':>8} {'mean':>8}")
    for family in FAMILIES:
        rng, hits = np.random.default_rng(0), []
        slopes = np.outer([1, -1] if family == "multinomial" else [1], coef)
        many = draw(family, np.full(4_000_000, 0.2 + new @ coef), rng)
        mean = np.bincount(many) / len(many) if family == "multinomial" else many.mean()
        for _ in range(n_repeats):
            X = rng.normal(size=(n_rows, 4))
            y = draw(family, 0.2 + X @ coef, rng)
            model, twice = model_for(family).fit(X, y), np.arange(2 * n_rows) // 2
            summaries = [model.summary(X, y), model.summary(X, y, cov_type="HC1")]
            # Rows entered twice are as dependent as rows can be.
            summaries.append(model.summary(X[twice], y[twice], None, "cluster", twice))
            shares = [within(own.conf_int.reshape(-1, 5, 2)[:, 1:], slopes) for own in summaries]
            hits.append(
                [*map(np.mean, shares), within(summaries[0].mean_interval(new), mean).mean()]
            )
        print(f"{family:<20}", *(f"{share:8.1%}" for share in np.mean(hits, axis=0)), flush=True)


def network_coverage(n_seeds=5):
    """Print how often 90% intervals hold new rows: the mean over seeds, and their range."""
    settings = {"1,000 rows": (1000, {}), "10,000 rows": (10_000, {})}
    settings["10,000, none held out"] = 10_000, {"early_stopping": False, "max_iter": 20}
    print(f"{'':<20}", *(f"{name:>24}" for name in settings))
    for family in QUANTITIES:
        cells = []
        for n_rows, options in settings.values():
            shares = []
            for seed in range(n_seeds):
                rng = np.random.default_rng(seed)
                X = rng.uniform(-1, 1, (n_rows + 20_000, 6))
                eta = np.sin(3 * X[:, 0]) * X[:, 1] + X[:, 2] ** 2 - 0.5 * X[:, 3]
                # Few y are then exactly zero, which no interval could leave out in part.
                y = draw(family, eta + {"tweedie": 3, "tobit": 3}.get(family, 0), rng)
                network = DeepGLMNetwork(family=family, random_state=seed, **options)
                network.fit(X[:n_rows], y[:n_rows])
                shares.append(within(network.predict_interval(X[n_rows:]), y[n_rows:]).mean())
            cells.append(f"{np.mean(shares):.1%} ({min(shares):.1%} to {max(shares):.1%})")
        print(f"{family:<20}", *(f"{cell:>24}" for cell in cells), flush=True)


CASES = {
    **{
        family: lambda family=family: summary_speed(family)
        for family in ("gaussian", "binomial", "poisson", "gamma")
    },
    "HC0": lambda: summary_speed("poisson", "HC0"),
    "cluster": lambda: summary_speed("poisson", "cluster"),
    "small": lambda: summary_speed("poisson", n_rows=500, n_columns=10),
    "effects": effects_speed,
    "distributions": distribution_speed,
    "confidence": lambda: confidence_coverage(1000),
    "confidence_small": lambda: confidence_coverage(100),
    "network": network_coverage,
}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for case in arguments(__doc__, CASES).cases:
        CASES[case]()
