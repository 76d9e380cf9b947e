"""Finishing a fit: blend the trained members, fit the output layer, and estimate the spread."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..families._likelihood import Likelihood
from . import output
from .feature_scales import balanced_scales, tuned_scales
from .fitting import Fit
from .member import Member
from .objective import Examples
from .recipe import Recipe
from .serving import Network, choose_layers
from .skip import choose_share
from .training import History, Trainee, on_threads

# The output layer is refitted on at most this many rows; its intercept on all.
_REFIT_ROWS = 10_000
# In `partial_fit`, the dispersion so far counts as this many rows at most.
_REMEMBERED_ROWS = 500
_OVERFLOW = "Training diverged: the hidden units overflow. Lower learning_rate_init."


class Result(NamedTuple):
    """What a fit leaves."""

    network: Network
    likelihood: Likelihood
    #: The output layer: features x k, the intercept first.
    coef: np.ndarray
    #: One for each target.
    dispersion: np.ndarray
    history: History
    progress: dict[str, Any]


def _predict_held_out(fit: Fit, trainees: list[Trainee], history: History) -> tuple[Any, Any]:
    """Predict held-out rows by the members that did not learn from them, or return None.

    Also return the share of the rival GLM, if there is one.
    """
    lessons = [lesson for trainee in trainees if (lesson := trainee.course.validation)]
    if not lessons:
        return None, fit.progress["skip_share"]
    _, y, weight, _ = lessons[0].examples

    def average(etas: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        totals, counts = np.zeros((len(y), fit.shape.k)), np.zeros(len(y))
        for lesson, eta in zip(lessons, etas, strict=False):
            totals[lesson.rows] += eta
            counts[lesson.rows] += 1
        return totals / np.maximum(counts, 1)[:, None], np.flatnonzero(counts)

    for trainee, weights in zip(trainees, history.weights, strict=True):
        trainee.member.restart(weights)
    eta, rows = average(
        [t.member.evaluate(own)[1] for t, own in zip(trainees, lessons, strict=True)]
    )
    share = fit.progress["skip_share"]
    if fit.rival is not None:
        linear, both = average([*map(fit.rival.held_out, range(len(fit.rival.folds)))])
        own_weight = None if weight is None else weight[both]
        share = choose_share(fit.objective, y[both], linear[both], eta[both], own_weight)
        if share:
            eta, rows = share * linear + (1 - share) * eta, both
    return (y[rows], eta[rows], None if weight is None else weight[rows]), share


def _assemble(fit: Fit, history: History, skip_share: float | None) -> Network:
    shape, encoder, skip = fit.shape, fit.encoder, None
    for weights in history.weights:
        encoder.fill_unseen(shape.levels(weights), fit.schema)
    if fit.earlier is not None:
        skip = fit.earlier.network.skip
    elif skip_share and fit.rival is not None:
        skip = fit.rival.fit(None)
    elif fit.bases[0] is not None:
        skip = np.mean(fit.bases, axis=0)
    if skip is not None and fit.earlier is None:
        encoder.fill_unseen(skip[1 + encoder.n_numbers :], fit.schema)
    n_units = 0 if shape.is_glm else shape.widths[-2] * fit.n_members
    return Network(shape, [*map(shape.unpack, history.weights)], skip, np.ones(n_units))


def _solve_glm(fit: Fit, blended: np.ndarray, recipe: Recipe) -> np.ndarray:
    encoder = fit.encoder
    inputs = encoder.encode(fit.schema, fit.table, np.float64, threads=fit.n_threads)
    coef = output.fit_glm(
        fit.objective.likelihood, fit.examples, encoder.design(inputs), blended, recipe.l1,
        recipe.l2, fit.n_threads,
    )  # fmt: skip
    encoder.fill_unseen(coef[1 + encoder.n_numbers :], fit.schema)
    return coef


def _refit(
    fit: Fit, network: Network, likelihood: Likelihood, blended: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Refit the output layer; return it, and the features that it saw."""
    n, (inputs, *vectors), rows = fit.table.n_rows, fit.examples, np.arange(fit.table.n_rows)
    most = max(1, min(_REFIT_ROWS, output.MOST_CELLS // len(blended)))
    if n > most:
        # Every class stays in the sample, and so does a rare event.
        y = fit.examples.y
        ends = np.unique(y, return_index=True)[1] if likelihood.is_multinomial else y.argmax(axis=0)
        rows = np.union1d(np.random.default_rng(0).choice(n, most, replace=False), ends)
    taken: list[Any] = [None if vector is None else vector[rows] for vector in vectors]
    sample = Examples(inputs, *taken)
    # Without its intercept, the skip's eta keeps its digits in float32.
    shift, centred = np.zeros(len(blended)), network
    if network.skip is not None:
        shift[-fit.shape.k :] = network.skip[0]
        skip = np.vstack([0 * network.skip[0], network.skip[1:]])
        centred = dataclasses.replace(network, skip=skip)
    server = centred.feature_server(choose_layers(fit.shape, -1), np.float32)
    features = server.serve(fit.schema, fit.table.take(rows), None, fit.n_threads)
    if not np.isfinite(features).all():
        raise ValueError(_OVERFLOW)
    blended[0] += np.einsum("i,ij", shift, blended)
    coef = output.refit(fit.objective, likelihood, sample, features, blended, fit.n_threads)
    coef[0] -= np.einsum("i,ij", shift, coef)
    return coef, features


def _scale_features(
    fit: Fit, network: Network, likelihood: Likelihood, coef: np.ndarray, fitted: output.Predicted
) -> np.ndarray:
    scales = balanced_scales(network, likelihood, fitted, fit.n_distinct)
    is_logistic = likelihood.link.name == "logit" and fit.examples.offset is None
    # Tuning answers the noise in the very rows that the next classifier will see, so it needs all.
    if not is_logistic or fitted[0].shape[1] > 1 or fit.n_rows > fit.n_given:
        return scales

    def features_of(rows: np.ndarray) -> np.ndarray:
        server = network.feature_server(choose_layers(fit.shape, -1), np.float32)
        return server.serve(fit.schema, fit.table.take(rows), None, fit.n_threads)

    return tuned_scales(
        scales, likelihood, coef, fitted, fit.n_distinct, features_of, fit.n_threads
    )


def _estimate_spread(
    fit: Fit, likelihood: Likelihood, fitted: output.Predicted, n_used: Callable[[], float]
) -> tuple[Likelihood, np.ndarray]:
    """Estimate theta, sigma or the dispersion from training rows, as if each were left out."""
    inflation = 1.0
    if not fit.is_incremental and (likelihood.family.has_dispersion or likelihood.estimates_extra):
        # A GLM's residuals only lack what it fitted; new rows also meet a network's own error.
        power = 1 if fit.shape.is_glm else 2
        inflation = (fit.n_rows / max(fit.n_rows - n_used(), 1)) ** power
        likelihood = output.estimate_extra(likelihood, fitted, inflation)
    return likelihood, output.pearson_dispersion(likelihood, fitted, inflation * fit.mean_weight)


def _record_progress(fit: Fit, members: list[Member], n_epochs: int) -> dict[str, Any]:
    # Only `partial_fit` keeps the optimiser's state, which is four times the weights.
    optimisers = [member.save() for member in members if fit.is_incremental]
    epochs = fit.progress["epochs"] + n_epochs
    return {**fit.progress, "age": members[0].age, "epochs": epochs, "optimisers": optimisers}


def finish(
    fit: Fit, trainees: list[Trainee], history: History,
    all_rows: Callable[..., list[Any]] | None = None,
) -> Result:  # fmt: skip
    """Fit the output layer. Where the rows at hand are a sample, `all_rows` has the totals."""
    members, (_, y, weight, _) = [trainee.member for trainee in trainees], fit.examples
    progress = _record_progress(fit, members, len(history.losses))
    held_out, progress["skip_share"] = _predict_held_out(fit, trainees, history)
    network, likelihood = _assemble(fit, history, progress["skip_share"]), members[0].likelihood
    if held_out is not None:
        likelihood = output.estimate_extra(likelihood, held_out, 1.0)
    fixed, features = Likelihood(likelihood.family, likelihood.link), None
    coef = output.blend(network, fit.objective, progress["skip_share"])
    if not (fit.is_incremental or fit.shape.is_glm):
        coef, features = _refit(fit, network, fixed, coef)
    elif not (fit.is_incremental or all_rows):
        coef = _solve_glm(fit, coef, members[0].recipe)

    server = network.eta_server(coef, np.float64 if fit.shape.is_glm else np.float32)
    eta = server.eta(fit.schema, fit.table, fit.n_threads)
    if not np.isfinite(eta).all():
        raise ValueError(_OVERFLOW)
    if features is not None or all_rows:
        sums_after = functools.partial(output.total_sums, fixed, (y, eta, weight))
        if all_rows:
            sums_after = functools.partial(all_rows, network, coef, fixed)
        change = output.match_totals(fixed, sums_after)
        coef[0], eta = coef[0] + change, eta + change
    if features is not None and fit.is_classes and fit.shape.has_free_scale:
        network.feature_scales = _scale_features(fit, network, fixed, coef, (y, eta, weight))
        coef[1 : 1 + len(network.feature_scales)] /= network.feature_scales[:, None]

    def n_used() -> float:
        if features is None:
            return float(np.count_nonzero(coef[:, 0]))
        return output.leverage(features, fit.n_threads)

    if held_out is not None:
        dispersion = output.pearson_dispersion(likelihood, held_out, fit.mean_weight)
    else:
        likelihood, dispersion = _estimate_spread(fit, likelihood, (y, eta, weight), n_used)
    if fit.is_incremental and likelihood.family.has_dispersion and progress["spread"]:
        earlier, count = progress["spread"]
        dispersion = (count * earlier + len(y) * dispersion) / (count + len(y))
    count = len(y) + (progress["spread"][1] if progress["spread"] else 0)
    progress["spread"] = [dispersion, min(count, _REMEMBERED_ROWS)]
    return Result(network, likelihood, coef, dispersion, history, progress)


def run(fit: Fit) -> Result:
    """Train on the rows at hand, and finish."""
    return finish(fit, *fit.train(fit.courses(), on_threads(fit.n_threads)))
