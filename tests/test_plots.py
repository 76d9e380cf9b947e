"""What the displays draw, and that scikit-learn's own work with the estimators."""

import subprocess
import sys

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.calibration import CalibrationDisplay
from sklearn.inspection import (
    DecisionBoundaryDisplay,
    PartialDependenceDisplay,
    permutation_importance,
)
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skglmnn import (
    DeepGLMNetwork,
    GLMClassifier,
    GLMClassifierCV,
    GLMRegressor,
    GLMRegressorCV,
    plots,
)

matplotlib.use("agg")
rng = np.random.default_rng(0)
N, AWKWARD = 400, r"_price $\oops$"
FRAME = pd.DataFrame({AWKWARD: rng.normal(size=N), "b": rng.normal(size=N)})
ETA = FRAME[AWKWARD].to_numpy() - 0.2 * FRAME["b"].to_numpy()
COUNTS, BINARY = rng.poisson(np.exp(ETA / 2)), (ETA + rng.normal(size=N) > 0).astype(int)
CLASSES = np.array(["$a^$", "b", "c"])[np.digitize(ETA + rng.normal(size=N), [-0.5, 0.5])]


@pytest.fixture(autouse=True)
def render():
    """Drawing fails if a user's text is taken for mathematics."""
    yield
    for number in plt.get_fignums():
        plt.figure(number).draw_without_rendering()
    plt.close("all")


def legend_of(ax):
    return [text.get_text().replace(r"\$", "$").strip() for text in ax.get_legend().get_texts()]


def test_coefficients_through_a_pipeline():
    pipeline = make_pipeline(
        StandardScaler().set_output(transform="pandas"), GLMRegressor("poisson")
    )
    ax = plots.CoefficientDisplay.from_estimator(pipeline.fit(FRAME, COUNTS), FRAME, COUNTS).ax_
    summary = pipeline[-1].summary(pipeline[0].transform(FRAME), COUNTS)
    assert_allclose(ax.lines[1].get_xdata(), pipeline[-1].coef_)
    assert_allclose(np.array(ax.collections[0].get_segments())[..., 0], summary.conf_int[1:])


def test_coefficients_keep_the_clearest_terms():
    model = GLMClassifier().fit(FRAME, CLASSES)
    display = plots.CoefficientDisplay.from_estimator(model, FRAME, CLASSES, max_terms=2)
    assert display.names.tolist() == [f"b: {AWKWARD}", f"c: {AWKWARD}"]
    effects = model.marginal_effects(FRAME)
    assert_allclose(plots.CoefficientDisplay.from_summary(effects).values, effects.effect)


def test_path_and_its_curve():
    model = GLMRegressorCV("poisson", alphas=8, l1_ratio=[0.5, 1]).fit(FRAME, COUNTS)
    display = plots.PathDisplay.from_estimator(model, FRAME, COUNTS)
    chosen, largest, _ = display.ax_.lines
    assert legend_of(display.ax_)[1:] == [AWKWARD, "b"] and chosen.get_xdata()[0] == model.alpha_
    at_choice = largest.get_ydata()[largest.get_xdata() == model.alpha_]
    assert_allclose(at_choice, model.coef_[0], rtol=1e-5)
    curve = plots.CrossValidationDisplay.from_estimator(model).ax_.lines[1]
    assert_allclose(curve.get_ydata()[::-1], -model.cv_scores_[1].mean(axis=1))


def test_sparse_path_of_classes():
    X, alphas = sp.csr_array(FRAME.to_numpy()), [0.1, 0.01, 0.0]
    display = plots.PathDisplay.from_estimator(GLMClassifier(l1_ratio=1), X, CLASSES, alphas=alphas)
    assert legend_of(display.ax_)[0] == "c: x0"
    assert display.ax_.lines[0].get_ydata()[1] == display.path.coefs.toarray()[1, 2, 0]


def test_residuals():
    y, weight = ETA + np.sin(np.arange(N)), np.arange(N) % 2
    model = GLMRegressor().fit(FRAME, y, weight)
    display = plots.ResidualDisplay.from_estimator(model, FRAME, y, weight)
    expected = ((y - model.predict(FRAME)) / np.sqrt(model.dispersion_))[1::2]
    normal = stats.norm.ppf((np.arange(N // 2) + 0.5) / (N // 2))
    assert_allclose(display.ax_[1].collections[0].get_offsets(), np.c_[normal, np.sort(expected)])
    display = plots.ResidualDisplay.from_estimator(
        GLMClassifier().fit(FRAME, CLASSES), FRAME, CLASSES
    )
    assert display.predicted.min() >= 1 / 3


def test_lift_of_classes_has_the_gini_of_the_auc():
    coarse = FRAME.round()
    model = GLMClassifier().fit(coarse, BINARY)
    auc = roc_auc_score(BINARY, model.predict_link(coarse))
    gini = plots.LiftDisplay.from_estimator(model, coarse, BINARY).gini_
    assert gini == pytest.approx((2 * auc - 1) * (1 - BINARY.mean()))


def test_lift_shows_rates_with_an_exposure():
    frame = pd.DataFrame({"high": ETA > 0, "years": np.linspace(0.1, 2, N)})
    model = GLMRegressor("poisson", exposure="years").fit(frame, COUNTS)
    first = plots.LiftDisplay.from_estimator(model, frame, COUNTS, name=AWKWARD[1:])
    totals = frame.assign(y=COUNTS).groupby("high").sum()
    points = first.ax_[0].containers[0].lines[0].get_xydata()
    assert_allclose(points, np.tile(totals.y / totals.years, (2, 1)).T, rtol=1e-6)
    plots.LiftDisplay.from_estimator(model, frame, COUNTS, ax=first.ax_)
    assert legend_of(first.ax_[0]) == [AWKWARD[1:], "GLMRegressor"]
    flat = GLMRegressor("poisson", exposure="years").fit(frame[["years"]], COUNTS)
    assert plots.LiftDisplay.from_estimator(flat, frame[["years"]], COUNTS).gini_ == 0


def test_network_displays():
    network = DeepGLMNetwork((6, 2), n_networks=1, max_iter=4, random_state=0).fit(FRAME, CLASSES)
    training, held_out, _ = plots.TrainingCurveDisplay.from_estimator(network).ax_.lines
    assert_allclose(training.get_ydata(), network.loss_curve_)
    assert_allclose(held_out.get_ydata(), network.validation_curve_)
    display = plots.HiddenFeaturesDisplay.from_estimator(network, FRAME, CLASSES)
    assert_allclose(np.sort(display.points[1], 0), np.sort(network.transform(FRAME)[:, :2], 0))
    assert legend_of(display.ax_[1]) == ["$a^$", "b", "c"] and network.transform_layer == -1
    network = DeepGLMNetwork((), family="poisson").fit(FRAME, COUNTS)
    assert len(plots.HiddenFeaturesDisplay.from_estimator(network, FRAME, COUNTS).points) == 1


def test_refusals():
    model = GLMClassifier().fit(FRAME, CLASSES)
    with pytest.raises(TypeError, match="needs a DeepGLMNetwork"):
        plots.TrainingCurveDisplay.from_estimator(model)
    with pytest.raises(ValueError, match="two classes"):
        plots.LiftDisplay.from_estimator(model, FRAME, CLASSES)
    with pytest.raises(ValueError, match="2 axes"):
        plots.ResidualDisplay.from_estimator(model, FRAME, CLASSES, ax=plt.gca())


@pytest.mark.parametrize(
    "model",
    [
        GLMClassifier(),
        GLMClassifierCV(alphas=3),
        DeepGLMNetwork((8,), random_state=0),
        GLMRegressor(),
        GLMRegressorCV(alphas=3),
        DeepGLMNetwork((8,), family="gaussian", random_state=0),
    ],
    ids=repr,
)
def test_scikit_learns_displays(model):
    X = FRAME.set_axis(["a", "b"], axis=1)
    model.fit(X, BINARY)
    dependence = PartialDependenceDisplay.from_estimator(model, X, ["a"], grid_resolution=3)
    assert (np.diff(dependence.pd_results[0]["average"]) > 0).all()
    response = DecisionBoundaryDisplay.from_estimator(model, X, grid_resolution=5).response
    assert response[:, -1].mean() > response[:, 0].mean()
    assert permutation_importance(model, X, BINARY, random_state=0).importances_mean.argmax() == 0
    if hasattr(model, "predict_proba"):
        curve = CalibrationDisplay.from_estimator(model, X, BINARY, n_bins=3, strategy="uniform")
        assert_allclose(curve.prob_true, curve.prob_pred, atol=0.15)
    plt.close("all")


def test_importing_leaves_matplotlib_and_the_inference_alone():
    code = "import skglmnn, skglmnn.plots, sys; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert not {"matplotlib", "skglmnn.inference"} & set(loaded.stdout.split())
