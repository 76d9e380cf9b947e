"""
Probit and Tobit, with marginal effects
=======================================

People have a number of hours that they would like to work, which may be negative. A probit sees
only whether it is above zero, and a Tobit sees the hours where it is. Their coefficients are on
that latent scale. Marginal effects put them on the scale of what is observed.
"""

# sphinx_gallery_thumbnail_number = -1

# %%
# The data
# --------
# The survey is generated. A year of education adds 80 latent hours, and sigma is 1,000.
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from skglmnn import GLMClassifier, GLMRegressor
from skglmnn.inference import likelihood_ratio_test
from skglmnn.plots import CoefficientDisplay

rng, n = np.random.default_rng(0), 2000
children = ["none", "at school", "under six"]
X = pd.DataFrame(
    {
        "education": rng.integers(6, 19, n),
        "other_income": rng.gamma(4, 5, n),
        "children": pd.Categorical(rng.choice(children, n), categories=children),
    }
)
latent = 80 * X["education"] - 25 * X["other_income"] + rng.normal(100, 1000, n)
hours = (latent - np.array([0, 150, 800])[X["children"].cat.codes]).clip(0)

# %%
# Who works
# ---------
# The probit's coefficients estimate the latent ones divided by sigma.
probit = GLMClassifier(link="probit").fit(X, hours > 0)
probit.summary(X, hours > 0)

# %%
# Its marginal effects are changes in the probability of working: a slope for each number, and for
# each level a contrast with having no children.
effects = probit.marginal_effects(X, hours > 0)
effects

# %%
_ = CoefficientDisplay.from_summary(effects)

# %%
# How much
# --------
# The Tobit estimates the latent coefficients, and sigma.
tobit = GLMRegressor("tobit").fit(X, hours)
summary = tobit.summary(X, hours)
summary

# %%
# Effects on observed hours are smaller, since many people stay at zero.
summary.marginal_effects(X)

# %%
# Do children matter at all?
others = X.drop(columns="children")
likelihood_ratio_test(GLMRegressor("tobit").fit(others, hours).summary(others, hours), summary)

# %%
# Mean, median and spread
# -----------------------
# The median is max(0, eta), a ReLU. The mean is smooth and lies above it.
income = np.linspace(0, 70, 141)
people = pd.DataFrame({"education": 12, "other_income": income, "children": "none"})
_, ax = plt.subplots(layout="constrained")
ax.fill_between(income, *tobit.predict_interval(people, 0.8).T, color="0.92", label="80% of people")
ax.fill_between(
    income, *summary.mean_interval(people).T, alpha=0.3, label="95% interval of the mean"
)
ax.plot(income, tobit.predict(people), label="mean")
ax.plot(income, tobit.predict_quantile(people, 0.5), label="median")
ax.set(xlabel="other income", ylabel="hours worked")
ax.legend(frameon=False)
plt.show()
