"""
Pricing motor insurance
=======================

From a raw data frame to a premium: a Poisson GLM for how often policies claim, a gamma GLM for how
much a claim costs, and a network on top that learns what the first GLM misses.
"""

# sphinx_gallery_thumbnail_number = -1

# %%
# The portfolio
# -------------
# The policies are generated. Young drivers claim more, above all in powerful cars. That interaction
# is in no column.
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

from skglmnn import DeepGLMNetwork, GLMRegressor
from skglmnn.plots import CoefficientDisplay, LiftDisplay, ResidualDisplay

rng, n = np.random.default_rng(0), 80_000
policies = pd.DataFrame(
    {
        "years": rng.uniform(0.1, 1, n),
        "age": rng.integers(18, 80, n),
        "power": rng.integers(4, 13, n),
        "area": rng.choice(["country", "suburb", "city"], n),
        "fuel": rng.choice(["diesel", "petrol"], n),
    }
)
youth = np.exp((18 - policies["age"]) / 8)
risk = policies["area"].map({"country": -2.4, "suburb": -2.2, "city": -1.9})
risk += youth * (1 + 0.3 * (policies["power"] - 8)) + 0.02 * (policies["age"] - 65).clip(0)
policies["claims"] = rng.poisson(policies["years"] * np.exp(risk))
policies["cost"] = rng.gamma(2 * policies["claims"], 500 * np.exp(0.06 * policies["power"]))

train, test = train_test_split(policies, random_state=0)
factors = ["age", "power", "area", "fuel"]
columns = ["years", *factors]

# %%
# Frequency
# ---------
# ``exposure`` names the column of years insured. Text columns need no encoder.
frequency = GLMRegressor("poisson", exposure="years").fit(train[columns], train["claims"])
summary = frequency.summary(train[columns], train["claims"])
summary

# %%
# Each column has a test as a whole. Fuel adds nothing.
summary.term_tests()

# %%
_ = CoefficientDisplay.from_summary(summary)

# %%
# Severity
# --------
# The target is the mean cost of a policy's claims, weighted by their number.
claimed = train[train["claims"] > 0]
severity_rows = claimed[factors], claimed["cost"] / claimed["claims"], claimed["claims"]
severity = GLMRegressor("gamma").fit(*severity_rows)
severity.summary(*severity_rows)

# %%
# Quantile residuals are standard normal where the family is right.
_ = ResidualDisplay.from_estimator(severity, *severity_rows)

# %%
# A network on top
# ----------------
# With the GLM's eta as its offset, the network learns only a correction to the tariff. That eta
# already holds the log of the exposure.


def with_tariff(rows):
    return rows[factors].assign(tariff=frequency.predict_link(rows[columns]))


network = DeepGLMNetwork(family="poisson", offset="tariff", random_state=0)
network.fit(with_tariff(train), train["claims"])
for name, model, X in [("GLM", frequency, test[columns]), ("network", network, with_tariff(test))]:
    fit = model.log_likelihood(X, test["claims"]).sum()
    print(f"{name:8} held-out log-likelihood {fit:,.1f}")

# %%
# The GLM's claim rates on held-out policies: against those observed, and as a Lorenz curve.
_ = LiftDisplay.from_estimator(frequency, test[columns], test["claims"], name="GLM", n_bins=20)

# %%
# The premium
# -----------
# A year's expected cost is frequency times severity. The network finds the young drivers of
# powerful cars.
ages = np.arange(18, 80)
_, ax = plt.subplots(layout="constrained")
for power, colour in [(5, "C0"), (11, "C1")]:
    quotes = pd.DataFrame(
        {"years": 1, "age": ages, "power": power, "area": "city", "fuel": "petrol"}
    )
    cost = severity.predict(quotes[factors])
    ax.plot(ages, cost * frequency.predict(quotes), "--", c=colour, label=f"GLM, power {power}")
    premium = cost * network.predict(with_tariff(quotes))
    ax.plot(ages, premium, c=colour, label=f"with the network, power {power}")
ax.set(xlabel="driver's age", ylabel="pure premium for a year")
ax.legend(frameon=False)
plt.show()
