"""R's and glmnet's answers, at default settings."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

pytestmark = pytest.mark.filterwarnings("error")


def test_agrees_with_r(reference_case):
    answers, model = reference_case.answers, reference_case.fit()
    intercept = np.array(answers["intercept"])
    if answers["family"] == "multinomial":
        intercept -= intercept.mean() * (answers["alpha"] > 0)
        fitted = model.predict_proba(reference_case.X)
    else:
        predict = model.predict_link if answers["family"] == "tobit" else model.predict
        fitted = predict(reference_case.X)
    assert_allclose(model.coef_, answers["coef"], rtol=1e-6)
    assert_array_equal(model.coef_ == 0, np.array(answers["coef"]) == 0)
    assert_allclose(model.intercept_, intercept, rtol=1e-6)
    assert_allclose(fitted, answers["fitted"], rtol=1e-6, atol=1e-9)
    for name in {"theta", "sigma"} & set(answers["estimated"] or ()):
        assert getattr(model.family_, name) == pytest.approx(answers["estimated"][name], rel=1e-6)
    if answers["dispersion"] is not None:
        assert model.dispersion_ == pytest.approx(answers["dispersion"], rel=1e-4)
    if answers["name"] == "gaussian_longley":
        assert_allclose(model.coef_, answers["coef"], rtol=2e-13)
