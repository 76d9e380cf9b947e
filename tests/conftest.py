"""Access to the optional folder of real data and R's answers beside the checkout."""

import json
from pathlib import Path

import pandas as pd
import pytest

from skglmnn.families import NegativeBinomial, Tobit, Tweedie

SHARED = Path(__file__).resolve().parents[2] / "shared"


class ReferenceCase:
    """One fit by R: its data, its answers, and the arguments that pose it here."""

    def __init__(self, path):
        self.answers = answers = json.loads(path.read_text())
        data = pd.read_csv(path.with_suffix(".csv"))
        self.X = data[answers["features"] + [answers["offset"]] * bool(answers["offset"])]
        self.y = data[answers["target"]]
        self.weight = data[answers["weight"]] if answers["weight"] else None

    def fit(self):
        from skglmnn import GLMClassifier, GLMRegressor

        answers = self.answers
        options = {name: answers[name] for name in ("alpha", "l1_ratio", "offset")}
        if answers["family"] == "multinomial":
            return GLMClassifier(**options).fit(self.X, self.y, self.weight)
        kinds = {"tweedie": Tweedie, "negative_binomial": NegativeBinomial, "tobit": Tobit}
        family = answers["family"]
        family = kinds[family](**answers["params"]) if family in kinds else family
        return GLMRegressor(family, link=answers["link"], **options).fit(
            self.X, self.y, self.weight
        )


@pytest.fixture(
    params=sorted(SHARED.glob("reference/*.json")) or [None],
    ids=lambda path: path.stem if path else "absent",
)
def reference_case(request):
    if request.param is None:
        pytest.skip("R's answers are not beside the checkout")
    return ReferenceCase(request.param)
