"""The network as a scikit-learn estimator."""

from sklearn.utils.estimator_checks import parametrize_with_checks

from skglmnn import DeepGLMNetwork


@parametrize_with_checks(
    [
        DeepGLMNetwork(),
        DeepGLMNetwork((16,), family="gaussian", n_networks=2, max_iter=60),
        DeepGLMNetwork((16,), family="multinomial", numeric_encoding="standard", max_iter=60),
    ]
)
def test_estimator_checks(estimator, check):
    check(estimator)
