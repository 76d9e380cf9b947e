"""The GLMs as scikit-learn estimators."""

import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from skglmnn import GLMClassifier, GLMClassifierCV, GLMRegressor, GLMRegressorCV


@pytest.mark.filterwarnings("ignore::skglmnn.SeparationWarning")
@parametrize_with_checks(
    [
        GLMRegressor(),
        GLMRegressor("poisson", alpha=1e-3),
        GLMRegressor(alpha=1e-2, l1_ratio=0.5),
        GLMClassifier(),
        GLMClassifier(link="probit", alpha=1e-2, l1_ratio=1.0),
        GLMRegressorCV(),
        GLMClassifierCV(alphas=10),
    ]
)
def test_estimator_checks(estimator, check):
    check(estimator)
