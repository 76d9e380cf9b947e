"""The estimator's parameters with every "auto" settled from the shape of the data."""

import dataclasses
import math
from typing import Any

import numpy as np

from .._parameters import check_flag, check_integer, check_number, check_option, check_running
from .activations import ACTIVATIONS
from .architecture import Architecture
from .encoding import MAX_BINNED, Encoder

SOLVERS = ("adam", "sgd", "rmsprop", "adadelta", "lbfgs")
SCHEDULES = ("averaged", "constant", "invscaling", "adaptive", "linear", "cosine")
#: With fewer different rows than this, none are held out.
FEWEST_TO_VALIDATE = 40
_WARM_UP_STEPS = 50
# A validation loss this far above its best is more than noise.
_CLEAR_RISE = 0.005
# The automatic penalty on each part of the weights, as an L2 decay and an L1 shrinking. An adaptive
# step divides by a batch's noise, and `restraint` turns that into the noise of all rows, so these
# are standard errors: a weight stays at zero unless its gradient is that significant.
_RESTRAINTS = {
    "numbers": (2.0, 0.0),
    "levels": (2.0, 0.4),
    "bins": (2.2, 0.38),
    "inner": (1.0, 0.1),
    "last": (1.5, 0.0),
}


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def _or(value: Any, default: Any) -> Any:
    return default if is_auto(value) else value


def _hidden_sizes(sizes: Any) -> list[int]:
    is_one = isinstance(sizes, str) or not np.iterable(sizes)
    listed = [sizes] if is_one else list(sizes)
    for size in listed:
        check_integer("Each of hidden_layer_sizes", size)
    return listed


def layer_activations(activation: Any, n_layers: int) -> list[str]:
    """Return the `activation` parameter as one name for each hidden layer."""
    is_list = isinstance(activation, list | tuple | np.ndarray)
    for name in activation if is_list else [activation]:
        check_option("activation", name, ACTIVATIONS)
    if is_list and len(activation) != n_layers:
        raise ValueError(
            f"activation lists {len(activation)} names, but there are {n_layers} hidden layers."
        )
    return [*map(str, activation)] if is_list else [activation] * n_layers


def check_parameters(network: Any) -> None:
    """Refuse bad parameters, other than those of the family and the columns."""
    parameters = vars(network)
    check_option("solver", network.solver, SOLVERS)
    check_option("learning_rate", network.learning_rate, SCHEDULES)
    check_option("numeric_encoding", network.numeric_encoding, ("auto", "bins", "standard", "none"))
    check_number("l1_ratio", network.l1_ratio, high=1)
    for name in ("weight_elimination", "power_t", "tol"):
        check_number(name, parameters[name])
    for name in ("dropout", "momentum", "beta_1", "beta_2"):
        check_number(name, parameters[name], high=1, ends="[)")
    check_number("epsilon", network.epsilon, ends="(]")
    check_number("validation_fraction", network.validation_fraction, high=1, ends="()")
    for name in ("nesterovs_momentum", "shuffle", "warm_start"):
        check_flag(name, parameters[name])
    for name in ("linear_skip", "early_stopping"):
        check_flag(name, _or(parameters[name], True))
    for name in ("n_networks", "batch_size", "max_iter", "n_iter_no_change"):
        check_integer(name, _or(parameters[name], 1))
    check_number("alpha", _or(network.alpha, 0))
    check_number("learning_rate_init", _or(network.learning_rate_init, 1), ends="(]")
    _hidden_sizes(_or(network.hidden_layer_sizes, ()))
    check_running(network)
    if network.solver == "lbfgs" and network.dropout:
        raise ValueError("dropout needs a stochastic solver, not solver='lbfgs'.")


def encoding_kind(network: Any, is_incremental: bool) -> str:
    """Settle `numeric_encoding` where the data need not be seen for it."""
    sizes = network.hidden_layer_sizes
    is_glm = not is_auto(sizes) and not _hidden_sizes(sizes)
    return _or(network.numeric_encoding, "standard" if is_glm or is_incremental else "auto")


def choose_architecture(network: Any, encoder: Encoder, k: int) -> Architecture:
    """Settle the layers."""
    if is_auto(network.hidden_layer_sizes):
        is_wide = encoder.kind != "bins" and encoder.n_numbers > 128
        # Bins do much of the work, which leaves the layers little to do for a few outputs.
        width = 48 if encoder.kind == "bins" and k <= 4 else 64
        hidden = [64] if encoder.is_sparse else [256, 64] if is_wide else [width, width, 32]
        hidden[-1] = max(hidden[-1], min(2 * k, 256))
        if isinstance(network.activation, list | tuple | np.ndarray):
            hidden = (hidden[:1] * len(network.activation) + hidden[-1:])[1:]
    else:
        hidden = _hidden_sizes(network.hidden_layer_sizes)
    n_columns = (encoder.n_factors + encoder.n_binned) * (encoder.kind == "bins")
    embedding = 0 if n_columns == 0 else 8 if n_columns < 64 else 4
    activations = layer_activations(network.activation, len(hidden))
    return Architecture(encoder, hidden, activations, k, embedding)


def count_members(network: Any, shape: Architecture, n_rows: int) -> int:
    """Settle `n_networks`: several on a table, as long as their features stay few."""
    if not is_auto(network.n_networks):
        return int(network.n_networks)
    if not shape.embedding:
        return 1
    return max(1, min(4 if n_rows > 500 else 8, 2 * (128 // shape.widths[-2])))


def affords_rival(network: Any, shape: Architecture, n_rows: int) -> bool:
    """Say whether a ridge GLM is worth trying beside the members, and quick to fit."""
    encoder = shape.encoder
    if not shape.embedding:
        # On a table too wide for bins, few rows leave plain layers little chance.
        is_wide = encoder.n_dense > max(MAX_BINNED, n_rows / 10)
        return is_wide and shape.k == 1 and is_auto(network.numeric_encoding)
    n_coefficients = shape.k * (encoder.n_numbers + encoder.n_levels)
    return shape.k == 1 or (shape.k <= 20 and n_coefficients <= 5000)


@dataclasses.dataclass(frozen=True)
class Recipe:
    """How to train."""

    n_members: int
    n_rows: int
    solver: str
    rule: str
    batch_size: int
    shuffle: bool
    schedule: str
    rate: float
    power_t: float
    momentum: float
    memory: float
    epsilon: float
    l2: float
    l1: float
    elimination: float
    dropout: float
    #: The strength of the automatic penalty; zero where `alpha` is given.
    restraint: float
    #: The steps in which a typical fit of this size ends.
    horizon: float
    #: Whether a batch touches so few rows of the first layer that only those are updated.
    is_lazy: bool
    max_epochs: int
    steps_per_epoch: int
    #: Epochs without gain before training stops, and how many more for each epoch before them.
    patience: float
    patience_growth: float
    tol: float

    @classmethod
    def choose(
        cls, network: Any, shape: Architecture, n_members: int, n_rows: int, validates: bool,
        entries_per_row: float,
    ) -> Recipe:  # fmt: skip
        """Settle it for members that each train on about `n_rows` rows."""
        solver, encoder = network.solver, shape.encoder
        n_steps = math.ceil(n_rows / np.clip(1.2 * n_rows**0.5, 32, 1024))
        batch_size = min(int(_or(network.batch_size, math.ceil(n_rows / n_steps))), 2**62)
        batch_size = n_rows if solver == "lbfgs" else batch_size
        n_steps = math.ceil(n_rows / batch_size)
        horizon = 100 * max(n_rows, 100) ** 0.25
        budget = 9 if validates else 1.5
        max_epochs = np.clip(round(budget * horizon / n_steps), 3, 500)
        # Plain layers can rest for long at the best linear fit.
        wait = horizon / 5 if shape.embedding else 500
        least_patience = np.clip(wait / n_steps, 1 if validates else 10, 50)

        reach = min((ACTIVATIONS[name].reach for name in shape.hidden_activations), default=1.0)
        fan_in = max([encoder.n_dense * (not shape.embedding), *shape.hidden[:-1], 64])
        rate = {"sgd": 0.025, "rmsprop": 0.004}.get(solver, 0.012) * reach
        rate *= (64 / fan_in) ** 0.7 * min(1, batch_size / 32) ** 0.5
        # Many rows take many steps, and hold fine detail that large ones would blur.
        rate *= np.clip(60_000 / n_rows, 0.1, 1) ** 0.45
        rate = _or(network.learning_rate_init, 1.0 if solver == "adadelta" else rate)

        # The automatic penalty is in units of an adaptive step; other solvers get a slight ridge.
        restrains = (
            is_auto(network.alpha) and solver in ("adam", "rmsprop") and not network.l1_ratio
        )
        alpha = _or(network.alpha, 0.0 if restrains or shape.is_glm else 0.1 / max(n_rows, 1000))
        restraint = min(1, batch_size / n_rows) ** 0.5 / max(reach, 1) ** 2
        restraint *= restrains and not (shape.is_glm or encoder.is_sparse)
        # Narrow layers need larger weights, and have less room to overfit.
        restraint *= min(1, max(shape.hidden, default=64) / 64)
        if not validates and n_rows >= FEWEST_TO_VALIDATE:
            restraint *= 3
        n_table_rows = encoder.n_levels + encoder.n_numbers * encoder.is_sparse
        is_lazy = n_table_rows > max(20_000, 4 * batch_size * entries_per_row)
        return cls(
            n_members=n_members,
            n_rows=n_rows,
            solver=solver,
            rule="nesterov" if solver == "sgd" and network.nesterovs_momentum else solver,
            batch_size=batch_size,
            shuffle=bool(network.shuffle),
            schedule=network.learning_rate,
            rate=rate,
            power_t=network.power_t,
            momentum=network.beta_1 if solver == "adam" else network.momentum,
            memory=network.beta_2,
            epsilon=network.epsilon,
            l2=alpha * (1 - network.l1_ratio),
            l1=alpha * network.l1_ratio,
            elimination=network.weight_elimination,
            dropout=network.dropout,
            restraint=restraint,
            horizon=horizon,
            is_lazy=is_lazy and solver != "lbfgs",
            max_epochs=int(_or(network.max_iter, max_epochs)),
            steps_per_epoch=n_steps,
            patience=_or(network.n_iter_no_change, least_patience),
            patience_growth=0.35 * is_auto(network.n_iter_no_change),
            tol=network.tol,
        )

    @property
    def averaging(self) -> int:
        """Zero, or how many times shorter than the run the window of averaged weights is."""
        return 7 if self.schedule == "averaged" and self.solver != "lbfgs" else 0

    def constants(self, part: str) -> dict[str, float]:
        """Return the penalties of one part of the weights."""
        if part == "biases":
            return {}
        decay, shrink = _RESTRAINTS[part]
        # A lazy row moves only when it is touched, too little to outrun the shrinking.
        shrink *= not (self.is_lazy and part == "levels")
        automatic = {"decay": self.restraint * decay, "shrink": self.restraint * shrink}
        return {"l2": self.l2, "l1": self.l1, "elimination": self.elimination, **automatic}

    def fading(self, step: float) -> float:
        """Return the factor on the automatic penalty. As it fades, early stopping picks one."""
        return (step / self.horizon + 0.1) ** -0.42

    def rates(self, steps: np.ndarray, epochs: np.ndarray, epochs_before: int) -> np.ndarray:
        """Return the learning rates of some steps, given also as fractional epochs of this fit."""
        progress = np.minimum(epochs / self.max_epochs, 1)
        if self.schedule == "averaged":
            easing = (1 + 4 * steps / self.horizon) ** -0.15
            return self.rate * np.minimum(1, steps / _WARM_UP_STEPS) * easing
        if self.schedule == "invscaling":
            return self.rate / (np.floor(epochs) + epochs_before + 1) ** self.power_t
        if self.schedule == "linear":
            return self.rate * (1 - progress)
        if self.schedule == "cosine":
            return self.rate * (1 + np.cos(np.pi * progress)) / 2
        return np.full(len(steps), float(self.rate))

    def overfits(self, losses: list[float], rise: float, size: float) -> bool:
        """Say whether averaged weights have lost for long enough that waiting is of no use."""
        n_epochs = max(3, math.ceil(self.horizon / 3 / self.steps_per_epoch))
        if not (self.averaging and self.patience_growth and rise > _CLEAR_RISE * size):
            return False
        return len(losses) > n_epochs and bool((np.diff(losses[-n_epochs - 1 :]) > 0).all())

    def has_stalled(self, n_epochs: int, last_gain: int) -> bool:
        """Say whether to give up, when epoch number `last_gain` was the last to gain `tol`."""
        return n_epochs - last_gain >= self.patience + self.patience_growth * last_gain
