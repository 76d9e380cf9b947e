"""Average marginal effects: a GLM's from its derivatives, a network's by changing its inputs."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from .._coefficients import CoefficientMap
from .._design import DenseColumns
from .._input import Table
from .._input.targets import read_weights
from .._solvers.choice import MAX_HESSIAN
from .slopes import mean_slopes, softmax_bends, softmax_slopes
from .sums import blocks
from .uncertainty import Uncertainty, lengths

# A network's slopes are measured over this share of a column's range.
_STEP = 1e-4


def _read(model: Any, X: Any, sample_weight: Any) -> tuple[Table, np.ndarray]:
    """Return the rows that have weight, and their shares of it."""
    source = model._open(X)
    weight = read_weights(sample_weight, source.n_rows)
    weight = np.ones(source.n_rows) if weight is None else weight
    rows = None if weight.all() else np.flatnonzero(weight)
    return model._schema.read(source, rows), weight[weight > 0] / weight.sum()


def _arrange(model: Any, *by_slot: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return names, then each array (slots x outputs) in X's order, one output after another."""
    schema, n_outputs = model._schema, by_slot[0].shape[1]
    contrasts = CoefficientMap(schema, [factor.position for factor in schema.factors])
    slots = slice(1, None) if contrasts.slots is None else contrasts.slots[1:]
    names = contrasts.names[1:]
    if n_outputs > 1:
        outputs = getattr(model, "classes_", [f"y{target}" for target in range(n_outputs)])
        names = np.array([f"{output}: {name}" for output in outputs for name in names], object)
    return names, *(values[slots].T.ravel() for values in by_slot)


class _GLMEffects:
    """Effects (slots x outputs), and with a covariance their rows of its root (... x r)."""

    def __init__(self, model: Any, table: Table, shares: np.ndarray, uncertainty: Any) -> None:
        self.model, self.table, self.shares, self.likelihood = (
            model,
            table,
            shares,
            model._likelihood,
        )
        self.eta, self.design = model._predict_table(table), model._schema.design(table)
        self.coef = model._coefficients.to_slots(model._stacked_coef())
        self.has_errors = uncertainty is not None
        self.root = uncertainty.over_slots(model) if self.has_errors else np.empty(0)
        self.extra = uncertainty.extra if self.has_errors else np.empty(0)

    def _average(self, values_of: Any, parts: Any) -> Any:
        """Return the weighted mean of each slot's column times the values for blocks of rows."""
        total = 0.0
        for block, design in parts:
            values = values_of(block)
            weighted = self.shares[block, None] * values.reshape(len(values), -1)
            total += design.transposed(weighted, self.model._threads).reshape(-1, *values.shape[1:])
        return total

    def _roots(self, gradient: np.ndarray) -> np.ndarray:
        """Turn X' times derivatives in eta and the extra (slots x ... x d) into roots."""
        k = self.coef.shape[1]
        roots = np.tensordot(gradient[..., :k], self.root, ([0, -1], [0, 1]))
        return roots + gradient[0, ..., k:] @ self.extra

    def _blocks(self, width: int) -> Any:
        for block in blocks(self.table.n_rows, width):
            whole = block.stop - block.start == self.table.n_rows
            yield block, self.design if whole else self.design.take(np.r_[block])

    def _first(self, eta: np.ndarray) -> np.ndarray:
        """Return the means' derivatives in eta and the extra, as rows x outputs x d."""
        if self.likelihood.is_multinomial:
            return softmax_slopes(self.likelihood.mean(eta))
        return mean_slopes(self.likelihood, eta, len(self.extra) > 0)[0]

    def _second(self, eta: np.ndarray, directions: np.ndarray) -> np.ndarray:
        """Differentiate `_first` along q directions of eta, as rows x outputs x q x d."""
        if self.likelihood.is_multinomial:
            return softmax_bends(self.likelihood.mean(eta), directions)
        return mean_slopes(self.likelihood, eta, len(self.extra) > 0)[1][:, :, None] * directions

    def slopes(self, slots: slice) -> tuple[np.ndarray, Any]:
        k, coef = self.coef.shape[1], self.coef[slots]
        slope = sum(
            np.tensordot(self.shares[block], self._first(self.eta[block])[..., :k], 1)
            for block in blocks(self.table.n_rows, k * k)
        )
        effects = np.einsum("mk,jk->jm", slope, coef)
        if not (self.has_errors and len(coef)):
            return effects, np.nan
        # Each column moves eta along its coefficients, which the k axes span if they are fewer.
        directions, mix = (np.eye(k), coef) if k <= len(coef) else (coef, np.eye(len(coef)))
        bend = self._average(
            lambda block: self._second(self.eta[block], directions),
            self._blocks(k * directions.size),
        )
        own = np.matmul(slope, self.root[slots])
        return effects, lengths(own + np.einsum("mqr,jq->jmr", self._roots(bend), mix))

    def contrasts(self, slots: slice, codes: np.ndarray) -> tuple[np.ndarray, Any]:
        """Set every row to each of a factor's levels in turn."""
        k, coef, means, errors = self.coef.shape[1], self.coef[slots], [], []
        rest, parts = self.eta - coef[codes], list(self._blocks(k * k))
        for level, own in enumerate(coef[:-1]):
            eta = rest + own
            means.append(np.einsum("i,im", self.shares, self.likelihood.mean(eta)))
            if not self.has_errors:
                continue
            gradient = self._average(lambda block, eta=eta: self._first(eta[block]), parts)
            gradient[slots] = 0.0
            gradient[slots.start + level] = gradient[0]
            if level == 0:
                reference = gradient
            errors.append(lengths(self._roots(gradient - reference)))
        return np.array(means) - means[0], errors or np.nan


def glm_effects(model: Any, X: Any, sample_weight: Any, uncertainty: Uncertainty | None) -> Any:
    """Return the arguments of `MarginalEffects`."""
    table, shares = _read(model, X, sample_weight)
    work, coefficients = _GLMEffects(model, table, shares, uncertainty), model._coefficients
    effects, errors = np.zeros((2, *work.coef.shape))
    numbers, starts = slice(1, coefficients.starts[0]), coefficients.starts
    effects[numbers], errors[numbers] = work.slopes(numbers)
    for index, (first, stop) in enumerate(zip(starts, starts[1:], strict=False)):
        assert table.codes is not None
        found = work.contrasts(slice(first, stop), table.codes[index])
        effects[first : stop - 1], errors[first : stop - 1] = found
    marks = np.full(effects.shape, "", dtype=object)
    slots = np.arange(len(marks)) if coefficients.slots is None else coefficients.slots
    if uncertainty is not None:
        marks[slots] = uncertainty.marks
    marks[slots[model._aliased]] = "aliased"
    # A level's probability or mean has a limit as its coefficient grows; its error has none.
    marks[slots[model._separated]] = "separated"
    effects[marks == "aliased"] = np.nan
    effects[numbers][marks[numbers] == "separated"] = np.nan
    errors[marks != ""] = np.nan
    arranged = _arrange(model, effects, errors, marks)
    return arranged if uncertainty is None else (*arranged, uncertainty.freedom, uncertainty.level)


def _dense(numbers: Any, block: slice) -> np.ndarray:
    if sp.issparse(numbers):
        return numbers[block].toarray()
    return np.array(numbers.to_array(block.start, block.stop), dtype=np.float64, order="C")


def _ranges(table: Table, n_numbers: int) -> tuple[np.ndarray, np.ndarray]:
    low, high = np.full((2, n_numbers), np.nan)
    for block in blocks(table.n_rows, n_numbers):
        values = _dense(table.numbers, block)
        low, high = np.fmin(low, np.fmin.reduce(values)), np.fmax(high, np.fmax.reduce(values))
    return low, high


def _network_slopes(model: Any, table: Table, shares: np.ndarray, n_numbers: int) -> np.ndarray:
    low, high = _ranges(table, n_numbers)
    steps = np.where(high > low, _STEP * (high - low), _STEP**2 * np.fmax(np.abs(high), 1))
    # Steps stay within the range, since beyond it a network's bins are flat.
    low, high = np.where(high > low, low, -np.inf), np.where(high > low, high, np.inf)
    totals, seen = np.zeros((n_numbers, model.n_outputs_)), np.zeros((n_numbers, 1))
    for block in blocks(table.n_rows, n_numbers):
        values = _dense(table.numbers, block)
        part = table.take(np.r_[block])._replace(numbers=DenseColumns(values))
        for j in range(n_numbers):
            own = values[:, j].copy()
            ends = np.clip([own - steps[j], own + steps[j]], low[j], high[j])
            means = []
            for values[:, j] in ends:
                means.append(model._serve(part, "mean"))
            values[:, j], known = own, ~np.isnan(own)
            weight = shares[block][known]
            totals[j] += (weight / (ends[1] - ends[0])[known]) @ (means[1] - means[0])[known]
            seen[j] += weight.sum()
    return totals / np.where(seen > 0, seen, np.nan)


def network_effects(model: Any, X: Any, sample_weight: Any) -> Any:
    """Return the arguments of `MarginalEffects`."""
    table, shares = _read(model, X, sample_weight)
    schema, n_numbers = model._schema, len(model._schema.numeric)
    starts = CoefficientMap(schema, []).starts
    if starts[-1] > MAX_HESSIAN:
        raise ValueError(
            f"A network's marginal_effects takes at most {MAX_HESSIAN:,} columns and levels, since "
            f"it predicts X anew for each, but this one has {starts[-1]:,}."
        )
    model._predict_table(table)  # refuses infinity by its column's name
    effects = np.zeros((starts[-1], model.n_outputs_))
    if n_numbers:
        effects[1 : starts[0]] = _network_slopes(model, table, shares, n_numbers)
    for index, (first, factor) in enumerate(zip(starts, schema.factors, strict=False)):
        codes = np.array(table.codes)
        for level in range(len(factor.levels)):
            codes[index] = level
            effects[first + level] = shares @ model._serve(table._replace(codes=codes), "mean")
        effects[first : first + len(factor.levels)] -= effects[first].copy()
    return _arrange(model, effects, np.full(effects.shape, np.nan), np.full(effects.shape, "", "O"))
