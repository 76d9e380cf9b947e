"""What each part of the default network is worth, on the tuning tables and their tuning folds.

Prints Markdown: geometric means over the tables of the deviance and the processor time, each over
that of the defaults, and the table that loses most.
"""

import functools
import time
import warnings
from unittest import mock

import numpy as np
from common import arguments
from tables import geometric_mean, measure, network, show
from tables_data import TUNING, is_available

from skglmnn._network import output, recipe

NO_L1 = {part: (decay, 0.0) for part, (decay, _) in recipe._RESTRAINTS.items()}
#: Parameters, and for parts that no parameter reaches, a patch
VARIANTS = {
    "defaults": ({}, None),
    "no bins or embeddings": ({"numeric_encoding": "standard", "n_networks": 4}, None),
    "one network": ({"n_networks": 1}, None),
    "layers of 48 and 32": ({"hidden_layer_sizes": (48, 32)}, None),
    "no automatic penalty": ({"alpha": 0.0}, None),
    "its L2 part alone": ({}, (recipe, "_RESTRAINTS", NO_L1)),
    "a constant rate, no averaging": ({"learning_rate": "constant"}, None),
    "no competing GLM": ({"linear_skip": False}, None),
    "always start from the GLM": ({"linear_skip": True}, None),
    "refit only the intercept": ({}, (output, "_RIDGE", 1e6)),
}  # fmt: skip


def run(name, folder, parameters, patch):
    start, model = time.process_time(), functools.partial(network, **parameters)
    with mock.patch.object(*(patch or (output, "_RIDGE", output._RIDGE))):
        return measure(name, folder, model, (3, 4), 1)[0], time.process_time() - start


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    options = arguments(__doc__, [name for name in TUNING if name != "fremtpl2_book"])
    names = [name for name in options.cases if is_available(name, options.data)]
    show("change", "deviance", "time", "worst table")
    show(*["---"] * 4)
    for parameters, _ in VARIANTS.values():
        run("hpc_jobs", None, {**parameters, "max_iter": 1}, None)  # compiles
    defaults = None
    for title, variant in VARIANTS.items():
        results = np.array([run(name, options.data, *variant) for name in names])
        defaults = results if defaults is None else defaults
        ratios = results / defaults
        worst = int(ratios[:, 0].argmax())
        show(title, *geometric_mean(ratios), f"{names[worst]}, {ratios[worst, 0]:.2f}")
