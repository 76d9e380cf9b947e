"""Fit a GLM for a quantity, a GLM for classes and a network, and reuse the network's features."""

from sklearn.datasets import load_breast_cancer, load_diabetes, load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skglmnn import DeepGLMNetwork, GLMClassifier, GLMRegressor


def split(load):
    return train_test_split(*load(return_X_y=True), random_state=0)


print("The first run compiles its kernels, which takes some seconds.")

X, X_test, y, y_test = split(load_diabetes)
poisson = GLMRegressor(family="poisson").fit(X, y)
print(f"Diabetes, Poisson GLM: explains {poisson.score(X_test, y_test):.1%} of held-out deviance")

X, X_test, y, y_test = split(load_breast_cancer)
probit = GLMClassifier(link="probit", standardize=True)
search = GridSearchCV(probit, {"alpha": [1e-3, 1e-2, 1e-1, 1]}, scoring="neg_log_loss").fit(X, y)
accuracy = search.best_estimator_.score(X_test, y_test)
print(f"Breast cancer, probit GLM with {search.best_params_}: accuracy {accuracy:.1%}")

X, X_test, y, y_test = split(load_digits)
raw = make_pipeline(StandardScaler(), LogisticRegression()).fit(X, y)
learned = make_pipeline(DeepGLMNetwork(random_state=0), LogisticRegression()).fit(X, y)
print(f"Digits, DeepGLMNetwork: accuracy {learned[0].score(X_test, y_test):.1%}")
print(f"Digits, LogisticRegression on raw features: accuracy {raw.score(X_test, y_test):.1%}")
print(
    f"Digits, LogisticRegression on learned features: accuracy {learned.score(X_test, y_test):.1%}"
)
