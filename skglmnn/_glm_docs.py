"""The parts that the docstrings of the four GLM estimators share."""

import inspect

_PARTS = {
    "family": """\
family : str or Family, default="gaussian"
    "gaussian", "poisson", "gamma", "inverse_gaussian", "tweedie", "negative_binomial", "tobit",
    "binomial" (for proportions, with the trials as weights), or an object from
    :mod:`skglmnn.families`.
link : str or Link, default="auto"
    "identity", "log", "logit", "probit", "cloglog", "sqrt", "inverse", "inverse_squared", or an
    object. "auto" is identity for gaussian and Tobit, logit for binomial, and log for the rest.""",
    "classes": """\
link : str or Link, default="auto"
    For two classes: "logit" (the same as "auto"), "probit", "cloglog", "log", "identity", or an
    object. More classes take the softmax.
class_weight : dict, "balanced" or None, default=None
    A factor on the weights of each class. "balanced" gives every class the same total weight.""",
    "strength": """\
alpha : float, default=0.0
    The strength of the penalty. Zero is maximum likelihood.
l1_ratio : float, default=0.0
    The lasso's share of the penalty; the rest is ridge.
standardize : bool, default=False
    Whether to penalise the coefficients that columns of unit standard deviation would have.
    `coef_` is on the original scale either way.
warm_start : bool, default=False
    Whether to start from the last fit, where it had the same coefficients.""",
    "search": """\
alphas : int or array-like, default=100
    The alphas to try, or how many to lay out from the least that zeroes every coefficient.
alpha_min_ratio : float, default=None
    The last alpha laid out, over the first. None is as in `path`.
l1_ratio : float or list of float, default=1.0
    The lasso's share of the penalty, or the shares to try.
standardize : bool, default=True
    Whether to penalise the coefficients that columns of unit standard deviation would have.
    `coef_` is on the original scale either way.
cv : int, splitter or iterable, default=5
    The folds, as in :func:`sklearn.model_selection.check_cv`; stratified for classes.
scoring : str or callable, default=None
    A scikit-learn scorer. None is minus the mean held-out deviance.
one_standard_error : bool, default=False
    Whether to take the largest alpha whose score is within a standard error of the best.""",
    "shared": """\
penalty_factor : array-like or dict, default=None
    A factor on each column's penalty; 0 leaves it free. A dict names columns by label or
    position, and the rest get 1. A categorical column's levels share its factor.
lower_bounds, upper_bounds : float, array-like or dict, default=None
    Limits on each column's coefficients.
fit_intercept : bool, default=True
    Whether to fit an intercept, which is never penalised.
offset : str or int, default=None
    A column of X, by label or position, that is added to eta and gets no coefficient.
exposure : str or int, default=None
    A column of X whose log is added to eta, so that y is a total. Needs the log or cloglog link.
categorical_features : "from_dtype" or array-like, default="from_dtype"
    Category and string columns are always categorical. Labels, positions or a mask mark others.
solver : {"auto", "newton", "hessian_free"}, default="auto"
    "newton" forms the whole Hessian, for up to 5,000 coefficients. "hessian_free" takes L-BFGS,
    or working sets for a lasso or bounds. "auto" chooses by their cost.
tol : float, default=None
    The fit stops once its estimated distance from the optimum is below this. The distance is the
    root of what the objective could still gain, over the loss, so it has no units. None is 1e-8,
    or 1e-6 for more than 5,000 coefficients.
max_iter : int, default=1000
    The most iterations. Reaching it raises a ``ConvergenceWarning``.
n_threads : int, default=None
    None and -1 use every available core. The result does not depend on it.
verbose : int, default=0
    Whether to show a progress bar.""",
    "fitted": """\
coef_names_ : ndarray of shape (n_coefs,)
    The name of each coefficient.
family_ : Family
    The family, with theta or sigma as estimated.
link_ : Link
    The link.
dispersion_ : float
    Pearson's estimate where the family has a dispersion, sigma² for Tobit, and otherwise 1.
n_iter_ : int
    The iterations taken.
n_features_in_ : int
    The number of columns of X.
feature_names_in_ : ndarray of shape (n_features,)
    Their names, if all are strings.""",
    "quantity_coef": """\
coef_ : ndarray of shape (n_coefs,)
    The coefficients, in the order of X's columns. An aliased column's is zero.
intercept_ : float
    The intercept.""",
    "class_coef": """\
classes_ : ndarray of shape (n_classes,)
    The classes.
coef_ : ndarray of shape (1, n_coefs), or (n_classes, n_coefs) for more than two classes
    The coefficients. Without a penalty, the first of several classes has a row of zeros.
intercept_ : ndarray of shape (1,) or (n_classes,)
    The intercepts.""",
    "chosen": """\
alpha_, l1_ratio_ : float
    The penalty chosen.
l1_ratios_ : ndarray of shape (n_l1_ratios,)
    The shares tried.
alphas_ : ndarray of shape (n_l1_ratios, n_alphas)
    The alphas tried.
cv_scores_ : ndarray of shape (n_l1_ratios, n_alphas, n_folds)
    The held-out scores; higher is better.""",
}


def with_shared_docs[Estimator: type](estimator: Estimator) -> Estimator:
    """Fill in the ``{part}`` lines of a class's docstring."""
    estimator.__doc__ = inspect.cleandoc(estimator.__doc__ or "").format(**_PARTS)
    return estimator
