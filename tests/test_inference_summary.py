"""`summary` against R, statsmodels and closed forms."""

import pickle
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats

from skglmnn import GLMClassifier, GLMRegressor, GLMRegressorCV, SeparationWarning
from skglmnn._inference import sums
from skglmnn.families import NegativeBinomial, Tobit
from skglmnn.inference import likelihood_ratio_test

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error:The coefficients are not")
FAMILIES = {
    "gaussian": sm.families.Gaussian(),
    "poisson": sm.families.Poisson(),
    "binomial": sm.families.Binomial(),
}


def draw(family, n=300, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 3)) + [0, 20, 0]
    eta = 0.3 + (X - [0, 20, 0]) @ [0.5, -0.3, 0.0]
    y = {
        "gaussian": eta + rng.normal(size=n),
        "poisson": rng.poisson(np.exp(eta)),
        "binomial": rng.random(n) < 1 / (1 + np.exp(-eta)),
        "gamma": rng.gamma(3, np.exp(eta) / 3),
        "negative_binomial": rng.negative_binomial(2, 2 / (2 + np.exp(eta))),
        "tobit": np.maximum(eta + rng.normal(size=n), 0),
        "multinomial": (np.outer(eta, [0, 1, -1]) + rng.gumbel(size=(n, 3))).argmax(axis=1),
    }[family]
    return X, y.astype(float)


def model_for(family, **options):
    return GLMClassifier(**options) if family == "multinomial" else GLMRegressor(family, **options)


def summarise(model, X, y, weight=None, **options):
    return model.fit(X, y, weight).summary(X, y, weight, **options)


def with_factor(X, seed=0):
    area = np.random.default_rng(seed).choice(list("ABCD"), len(X))
    return pd.DataFrame({"a": X[:, 0], "area": area, "b": X[:, 1]})


def test_reference(reference_case):
    case, answers = reference_case, reference_case.answers
    model = case.fit()
    summary = model.summary(case.X, case.y, case.weight)
    if answers["alpha"]:
        assert np.isnan(summary.p_value).all()
        assert summary.deviance == pytest.approx(answers["deviance"], rel=1e-5)
        return

    def stacked(suffix):
        errors = np.c_[
            answers[f"intercept_std_err{suffix}"], np.atleast_2d(answers[f"std_err{suffix}"])
        ]
        return errors[len(errors) > 1 :].ravel()

    assert_allclose(summary.std_err, stacked(""), rtol=1e-6)
    if answers["std_err_hc0"]:
        robust = model.summary(case.X, case.y, case.weight, cov_type="HC0")
        assert_allclose(robust.std_err, stacked("_hc0"), rtol=1e-6)
    for name in ("deviance", "null_deviance", "loglik", "aic", "dispersion"):
        expected = np.nan if answers[name] is None else answers[name]
        assert_allclose(getattr(summary, name), expected, rtol=1e-6, err_msg=name)
    estimated = dict(answers["estimated"])
    if "sigma" in estimated:
        estimated["sigma_std_err"] = estimated.pop("log_sigma_std_err") * estimated["sigma"]
    assert summary.estimated == pytest.approx(estimated, rel=1e-5)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("cov_type", ["model", "quasi", "HC0", "HC1", "cluster"])
def test_statsmodels(family, cov_type, monkeypatch):
    monkeypatch.setattr(sums, "_BLOCK_CELLS", 28)  # clusters then straddle blocks
    X, y = draw(family)
    groups = np.random.default_rng(1).integers(0, 25, len(y))
    options = {
        "model": {},
        "quasi": {"scale": "X2"},
        "cluster": {"cov_type": "cluster", "cov_kwds": {"groups": groups}},
    }.get(cov_type, {"cov_type": "HC0"})
    use_t = family == "gaussian" or cov_type in ("quasi", "cluster")
    peer = sm.GLM(y, sm.add_constant(X), FAMILIES[family]).fit(tol=1e-13, use_t=use_t, **options)
    labels = np.char.add("g", groups.astype(str)) if cov_type == "cluster" else None
    ours = summarise(GLMRegressor(family), X, y, cov_type=cov_type, groups=labels, level=0.9)
    assert_allclose(ours.cov, peer.cov_params() * (300 / 296 if cov_type == "HC1" else 1), 1e-5)
    if cov_type != "HC1":
        assert_allclose(ours.p_value, peer.pvalues, rtol=1e-4)
        assert_allclose(ours.conf_int, peer.conf_int(0.1), rtol=1e-5)
    if cov_type != "quasi":  # where statsmodels scales the likelihood
        assert ours.bic == pytest.approx(peer.bic_llf + np.log(300) * (family == "gaussian"))


@pytest.mark.parametrize(
    ("family", "link", "peer"),
    [
        ("binomial", "probit", sm.Probit),
        ("negative_binomial", "log", sm.NegativeBinomial),
        # Some rows have negative curvature here.
        (
            "poisson",
            "log",
            lambda y, X: sm.GLM(y, X, sm.families.Gaussian(sm.families.links.Log())),
        ),
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning:statsmodels")
def test_observed_information_matches_statsmodels(family, link, peer):
    (X, y), groups = draw(family), np.arange(300) % 40
    model = GLMRegressor("gaussian" if family == "poisson" else family, link=link)
    ours = summarise(model, X, y, cov_type="cluster", groups=groups, information="observed")
    start = np.append(ours.coef, [0.5] * len(ours.estimated.keys() & {"theta"}))
    options = {"cov_type": "cluster", "cov_kwds": {"groups": groups}, "method": "newton", "disp": 0}
    assert_allclose(ours.std_err, peer(y, sm.add_constant(X)).fit(start, **options).bse[:4], 1e-5)


def test_multinomial_sandwiches_match_statsmodels():
    X, y = draw("multinomial")
    peer = sm.MNLogit(y, sm.add_constant(X)).fit(disp=0)
    scores, bread = peer.model.score_obs(peer.params.ravel("F")), peer.cov_params()
    ours = summarise(GLMClassifier(), X, y, cov_type="HC0")
    assert ours.names[[0, 5]].tolist() == ["1.0: intercept", "2.0: x0"]
    assert_allclose(ours.cov, bread @ scores.T @ scores @ bread, rtol=1e-5)
    totals, factor = scores.reshape(30, 10, -1).sum(axis=1), 30 / 29 * 299 / 292
    ours = summarise(GLMClassifier(), X, y, cov_type="cluster", groups=np.arange(300) // 10)
    assert_allclose(ours.cov, factor * bread @ totals.T @ totals @ bread, rtol=1e-5)


@pytest.mark.parametrize(
    "family", ["gaussian", "gamma", "tobit", "negative_binomial", "multinomial"]
)
@pytest.mark.parametrize("cov_type", ["model", "HC1", "cluster"])
def test_frequency_weights_are_repeated_rows(family, cov_type):
    X, y = draw(family, 120)
    counts = np.random.default_rng(2).integers(0, 4, 120)
    groups, rows = np.arange(120) % 17, np.repeat(np.arange(120), counts)
    X[counts == 0] = np.nan
    ours, repeated = (
        summarise(
            model_for(family), X[own], y[own], weight, cov_type=cov_type, weight_type="frequency",
            groups=groups[own] if cov_type == "cluster" else None,
        )
        for own, weight in ((slice(None), counts), (rows, None))
    )  # fmt: skip
    for name in ("cov", "p_value", "deviance", "null_deviance", "loglik", "bic", "dispersion"):
        assert_allclose(getattr(ours, name), getattr(repeated, name), rtol=1e-5, err_msg=name)


@pytest.mark.parametrize("family", ["gaussian", "poisson", "tobit", "multinomial"])
@pytest.mark.parametrize("cov_type", ["model", "HC0"])
@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
def test_units_and_timestamps(family, cov_type, container):
    X, y = draw(family)
    scales, origin = np.array([1e-8, 1e3, 1e8]), [0, 1.7e9, 0]
    plain = summarise(model_for(family), X, y, cov_type=cov_type)
    moved = summarise(model_for(family), container(X * scales + origin), y, cov_type=cov_type)
    assert_allclose(
        moved.std_err.reshape(-1, 4)[:, 1:] * scales, plain.std_err.reshape(-1, 4)[:, 1:], 1e-5
    )


def exact_inverse_diagonal(X):
    rows = np.array([[Fraction(int(value)) for value in row] for row in X])
    size = X.shape[1]
    table = np.hstack([rows.T @ rows, np.eye(size, dtype=int).astype(object)])
    for j in range(size):
        table[j] /= table[j, j]
        others = np.arange(size) != j
        table[others] -= np.outer(table[others, j], table[j])
    return table[:, size:].diagonal().astype(float)


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_raw_powers_keep_their_digits(fit_intercept):
    age = np.arange(60.0, 101.0)
    X, y = age[:, None] ** np.arange(1, 8), np.random.default_rng(0).normal(size=41)
    summary = summarise(GLMRegressor(fit_intercept=fit_intercept), X, y)
    design = sm.add_constant(X) if fit_intercept else X
    assert_allclose(summary.std_err**2 / summary.dispersion, exact_inverse_diagonal(design), 1e-6)


def test_no_intercept_with_an_offset():
    X, y = draw("poisson")
    summary = summarise(GLMRegressor("poisson", fit_intercept=False, offset=2), X, y)
    peer = sm.GLM(y, X[:, :2], sm.families.Poisson(), offset=X[:, 2]).fit()
    assert summary.names.tolist() == ["x0", "x1"]
    assert_allclose(summary.std_err, peer.bse, rtol=1e-6)
    assert summary.null_deviance == pytest.approx(peer.family.deviance(y, np.exp(X[:, 2])))


@pytest.mark.parametrize("family", ["gaussian", "multinomial"])
def test_aliased_terms_get_no_number(family):
    X, y = draw(family)
    wide = np.c_[X, X[:, 0] - 2 * X[:, 1], np.full(300, 7.0)]
    plain, summary = summarise(model_for(family), X, y), summarise(model_for(family), wide, y)
    aliased = summary.marks == "aliased"
    assert aliased[:6].tolist() == [False] * 4 + [True] * 2 and "aliased" in repr(summary)
    assert np.isnan(summary.to_frame()[aliased].drop(columns="mark")).all(axis=None)
    assert_allclose(summary.cov[~aliased][:, ~aliased], plain.cov, rtol=1e-6)
    assert summary.aic == pytest.approx(plain.aic)


def test_aliases_that_the_solver_shared_out_are_all_marked():
    X, y = draw("gaussian")
    plain = summarise(GLMRegressor(), X, y)
    summary = summarise(GLMRegressor(solver="hessian_free"), np.c_[X, X[:, 0]], y)
    assert summary.marks.tolist() == ["", "aliased", "", "", "aliased"]
    assert_allclose(summary.std_err[[0, 2, 3]], plain.std_err[[0, 2, 3]], rtol=1e-6)
    assert summary.df_resid == plain.df_resid


@pytest.mark.parametrize("level", ["A", "C"])
@pytest.mark.parametrize("cov_type", ["model", "HC0"])
def test_separated_terms_get_no_number_and_spare_the_others(level, cov_type):
    X, y = draw("poisson")
    frame = with_factor(X)
    rest = (frame["area"] != level).to_numpy()
    with pytest.warns(SeparationWarning):
        summary = summarise(GLMRegressor("poisson"), frame, y * rest, cov_type=cov_type)
    without = summarise(GLMRegressor("poisson"), frame[rest], y[rest], cov_type=cov_type)
    table = summary.to_frame()
    assert table.loc["area[C]", "mark"] == "separated" and np.isnan(table.loc["area[C]", "std_err"])
    assert_allclose(table.std_err[["a", "b"]], without.to_frame().std_err[["a", "b"]], rtol=1e-5)
    assert np.isnan(summary.term_tests().p_value).tolist() == [False, True, False]


def test_ridge_gives_the_posterior():
    X, y = draw("gaussian", 60)
    weight, design = np.linspace(1, 3, 60), sm.add_constant(X)
    summary = summarise(GLMRegressor(alpha=0.5), X, y, weight)
    gram = design.T @ (weight[:, None] * design)
    inverse = np.linalg.inv(gram + weight.sum() * np.diag([0, 0.5, 0.5, 0.5]))
    variance = weight @ (y - design @ summary.coef) ** 2 / (60 - np.trace(inverse @ gram))
    assert_allclose(summary.cov, variance * inverse, rtol=1e-6)
    assert "posterior sd" in repr(summary)
    with pytest.raises(ValueError, match="without a penalty"):
        summary.term_tests()


def test_multinomial_ridge_gives_the_posterior():
    X, y = draw("multinomial")
    model = GLMClassifier(alpha=0.1).fit(X, y)
    p, design = model.predict_proba(X), sm.add_constant(X)
    curvature = p[:, :, None] * (np.eye(3) - p[:, None, :])
    hessian = np.einsum("icd,ij,il->cjdl", curvature, design, design).reshape(12, 12)
    expected = np.linalg.pinv(hessian + np.diag([0, 30, 30, 30] * 3), rcond=1e-12)
    assert_allclose(model.summary(X, y).std_err, np.sqrt(expected.diagonal()), rtol=1e-5)


@pytest.mark.parametrize("model", [GLMRegressor(alpha=0.2, l1_ratio=1), GLMRegressorCV(alphas=5)])
def test_lasso_gets_no_p_values_and_says_why(model):
    X, y = draw("gaussian")
    summary = summarise(model, X, y)
    assert np.isnan(summary.p_value).all() and np.isnan(summary.cov).all()
    assert "lasso chose" in repr(summary)
    assert summary.df_resid == 299 - np.count_nonzero(model.coef_)
    with pytest.raises(ValueError, match="lasso"):
        summary.mean_interval(X)


def test_a_term_at_its_bound_is_held():
    X, y = draw("gaussian")
    summary = summarise(GLMRegressor(lower_bounds=[-9, 0, -9]), X, y)
    assert summary.marks.tolist() == ["", "", "at bound", ""]
    assert_allclose(summary.std_err[[0, 1, 3]], sm.OLS(y, sm.add_constant(X[:, ::2])).fit().bse)


def test_class_weight_takes_the_sandwich():
    X, y = draw("binomial")
    summary = summarise(GLMClassifier(class_weight={0: 1, 1: 20}), X, y)
    weighted = summarise(GLMClassifier(), X, y, 1 + 19 * y, cov_type="HC0")
    assert summary.cov_type == "HC0" and "class_weight" in repr(summary)
    assert_allclose(summary.cov, weighted.cov, rtol=1e-6)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_other_rows_get_a_warning(family):
    X, y = draw(family)
    model = GLMRegressor(family).fit(X, y, np.linspace(1, 9, 300))
    with pytest.warns(UserWarning, match="not the optimum for these rows"):
        assert "not the optimum" in repr(model.summary(X, y))


def test_means_on_the_edge_get_a_warning():
    X = draw("poisson")[0]
    y = np.random.default_rng(0).poisson(3 * X[:, 0].clip(0))
    with pytest.warns(UserWarning, match="on the edge"):
        summarise(GLMRegressor("poisson", link="identity"), X, y)


def test_classes_that_no_bound_holds_are_aliased():
    summary = summarise(GLMClassifier(lower_bounds={0: -99}), *draw("multinomial"))
    assert summary.names[summary.marks == "aliased"].tolist() == ["0.0: x0", "1.0: x0", "2.0: x0"]
    assert np.nanmax(summary.std_err) < 10


def test_an_exact_fit_has_no_errors():
    X = np.random.default_rng(0).normal(size=(4, 3))
    summary = summarise(GLMRegressor(), X, np.arange(4.0))
    assert summary.df_resid == 0 and np.isnan(summary.std_err).all()


def test_term_and_ratio_tests_match_least_squares():
    X, y = draw("gaussian")
    frame = with_factor(X)
    large, small = (summarise(GLMRegressor(), own, y) for own in (frame, frame[["a", "b"]]))
    peers = [
        sm.OLS.from_formula(f"y ~ a + b{more}", frame.assign(y=y)).fit() for more in ("+ area", "")
    ]
    expected = peers[0].compare_f_test(peers[1])
    bare = summarise(GLMRegressor(fit_intercept=False), frame, y)
    for tests in (large.term_tests(), bare.term_tests()):
        assert_allclose(tests.to_frame().loc["area", ["statistic", "p_value", "df"]], expected)
    test = likelihood_ratio_test(large, small)
    assert_allclose(np.r_[test.statistic, test.p_value, test.df], expected)


@pytest.mark.parametrize(
    ("family", "peer"),
    [
        ("poisson", sm.Poisson),
        ("negative_binomial", sm.NegativeBinomial),
        ("multinomial", sm.MNLogit),
    ],
)
def test_likelihood_ratio_matches_statsmodels(family, peer):
    X, y = draw(family)
    small, large = (summarise(model_for(family), own, y) for own in (X[:, :1], X))
    fits = [peer(y, sm.add_constant(own)).fit(disp=0, maxiter=500) for own in (X[:, :1], X)]
    statistic, df = 2 * (fits[1].llf - fits[0].llf), fits[1].df_model - fits[0].df_model
    test = likelihood_ratio_test(small, large)
    assert_allclose(
        np.r_[test.statistic, test.p_value], [statistic, stats.chi2.sf(statistic, df)], 1e-4
    )


def test_likelihood_ratio_refuses_what_is_not_nested():
    X, y = draw("poisson")
    small = summarise(GLMRegressor("poisson"), X[:, :1], y)
    for other, cause in [
        (summarise(GLMRegressor(NegativeBinomial(2)), X, y), "same family"),
        (summarise(GLMRegressor("poisson"), X[:99], y[:99]), "same rows"),
        (summarise(GLMRegressor("poisson"), X[:, 1:], y), "fits worse"),
        (summarise(GLMRegressor("poisson", alpha=1), X, y), "penalty"),
    ]:
        with pytest.raises(ValueError, match=cause):
            likelihood_ratio_test(small, other)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"cov_type": "HC3"}, "cov_type must be"),
        ({"cov_type": "quasi"}, "Tobit"),
        ({"cov_type": "cluster"}, "together"),
        ({"groups": np.arange(300)}, "together"),
        ({"cov_type": "cluster", "groups": np.ones(300)}, "two groups"),
        ({"cov_type": "cluster", "groups": [1, 2]}, "each of 300 rows"),
        ({"cov_type": "cluster", "groups": ["a", "b", None] * 100}, "missing"),
        ({"level": 95}, "level"),
    ],
)
def test_bad_options(options, cause):
    with pytest.raises(ValueError, match=cause):
        summarise(GLMRegressor(Tobit()), *draw("tobit"), **options)


def test_bad_rows_and_too_many_coefficients():
    X, y = draw("gaussian")
    with pytest.raises(ValueError, match="'x2' of X holds NaN"):
        GLMRegressor().fit(X, y).summary(X * [1, 1, np.nan], y)
    wide = sp.eye_array(300, 100_000, format="csr")
    with pytest.raises(ValueError, match="at most 5,000 coefficients"):
        summarise(GLMRegressor(alpha=1), wide, y)


def test_names_stay_text_and_the_summary_outlives_a_refit():
    X, y = draw("gaussian")
    frame, model = pd.DataFrame(X, columns=["<script>x</script>", "$a$", "c"]), GLMRegressor()
    summary = summarise(model, frame, y)
    assert "<script>" not in summary._repr_html_() and "&lt;script&gt;" in summary._repr_html_()
    before = summary.mean_interval(frame)
    model.fit(frame, -y)
    assert_allclose(pickle.loads(pickle.dumps(summary)).mean_interval(frame), before)


@pytest.mark.parametrize("family", ["gamma", "negative_binomial", "tobit", "multinomial"])
@pytest.mark.parametrize("cov_type", ["model", "HC1"])
def test_dask_gives_the_same(family, cov_type):
    dd = pytest.importorskip("dask.dataframe")
    X, y = draw(family)
    # The near copy of a column takes the passes in another basis too.
    frame = with_factor(X).assign(near=X[:, 0] + 1e-5 * X[:, 2], y=y, weight=np.arange(300) % 3)
    model, parts = model_for(family), dd.from_pandas(frame, npartitions=3)
    data, lazy = ((own[frame.columns[:4]], own["y"], own["weight"]) for own in (frame, parts))
    expected = summarise(model, *data, cov_type=cov_type)
    summary = model.summary(*lazy, cov_type=cov_type)
    for name in ("std_err", "deviance", "null_deviance", "aic"):
        assert_allclose(getattr(summary, name), getattr(expected, name), rtol=1e-6)
    with pytest.raises(ValueError, match="in memory"):
        model.summary(*lazy, cov_type="cluster", groups=np.arange(300))
