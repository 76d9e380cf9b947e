"""Setting up a fit: encode the rows, hold some out, fit the skip, and make the members."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import check_random_state

from .._input import Training
from ..families._likelihood import Likelihood
from . import recipe as choices
from .encoding import Encoder
from .folds import MOST_ROWS_MERGED, Course, hold_out, merge_rows, place_rows
from .member import Lesson, Member
from .objective import Examples, Objective
from .recipe import Recipe, is_auto
from .serving import Network, choose_layers
from .skip import Fold, Skip
from .training import Advance, History, Trainee, train

# Training that gains less than this share of the null loss has learned nothing.
_NO_GAIN = 0.005
_BOLD_PATIENCE, _BOLD_RESTRAINT = 5, 0.2


class Earlier(NamedTuple):
    """What a fit continues from."""

    network: Network
    likelihood: Likelihood
    #: What it takes to train on, as plain data: see `start_progress`.
    progress: dict[str, Any]


def start_progress(objective: Objective, random_state: Any) -> dict[str, Any]:
    """Return the progress of a network that has not been trained yet."""
    units = {name: getattr(objective, name) for name in ("null", "scale", "unit", "extra_ceiling")}
    seed = int(check_random_state(random_state).randint(2**31 - 1))
    return {
        "units": units,
        "seed": seed,
        "age": 0,
        "epochs": 0,
        "optimisers": [],
        "skip_share": None,
        "spread": None,
    }


def _refuse_changes(estimator: Any, network: Network, k: int) -> None:
    shape = network.shape
    asked = choices.choose_architecture(estimator, shape.encoder, k)
    if k != shape.k:
        raise ValueError(f"The network was fitted with {shape.k} outputs, but y needs {k}.")
    for name, same in {
        "hidden_layer_sizes": asked.hidden == shape.hidden,
        "activation": asked.hidden_activations == shape.hidden_activations,
        "n_networks": estimator.n_networks == len(network.members),
        "numeric_encoding": estimator.numeric_encoding == shape.encoder.kind,
        "linear_skip": estimator.linear_skip == (network.skip is not None) or shape.is_glm,
    }.items():
        if not (same or is_auto(getattr(estimator, name))):
            raise ValueError(
                f"{name} has changed since the network was fitted, so training cannot continue. "
                "Call fit with warm_start=False to start again."
            )


class Fit:
    """A fit on some rows, which may be a sample of `n_rows`, up to the start of training."""

    def __init__(
        self, estimator: Any, training: Training, likelihood: Likelihood, *,
        validation: Training | None = None, earlier: Earlier | None = None,
        is_incremental: bool = False, n_rows: int | None = None,
    ) -> None:  # fmt: skip
        self.estimator, self.earlier, self.is_incremental = estimator, earlier, is_incremental
        self.n_threads, self.schema, groups = estimator._threads, training.schema, None
        self.n_given = n_given = training.table.n_rows
        total_weight = n_given if training.weight is None else training.weight.sum()
        if n_given <= MOST_ROWS_MERGED and estimator.shuffle and not (is_incremental or n_rows):
            training, groups = merge_rows(training)
        self.table, self.n_rows = training.table, n_rows or n_given
        # A given batch size or order is one of the given rows.
        self.splits_rows = is_auto(estimator.batch_size) and bool(estimator.shuffle)
        self.mean_weight = total_weight / n_given
        self.weight_unit = total_weight / self.table.n_rows
        classes = training.classes if likelihood.is_multinomial else None
        k = training.y[0].size if classes is None else len(classes)
        self.n_distinct = self.n_rows if groups is None else len(groups)
        self.is_classes = likelihood.family.name in ("binomial", "multinomial")
        self._choose_shape(training, k, self.n_distinct)
        self.examples = self.encode(training)
        self.validation = None if validation is None else self.encode(validation)
        if earlier is None:
            self.objective = Objective.learn(likelihood, self.examples, k)
            self.progress = start_progress(self.objective, estimator.random_state)
        else:
            self.progress = earlier.progress
            if likelihood.estimates_extra:
                known = earlier.likelihood.parameters[likelihood.extra_index]
                likelihood = likelihood.with_extra(np.log(known))
            self.objective = Objective(likelihood, **self.progress["units"])
        self._spare_held: list[np.ndarray] = []
        #: For each member a mask of its held-out rows; empty if none are held out.
        self.held = self._hold_out(groups)
        #: The coefficients of the GLM on which each member builds, if any.
        self.bases: list[Any] = [None] * self.n_members
        #: A GLM to blend with the members instead.
        self.rival: Skip | None = None
        self._fit_skip()

    def _choose_shape(self, training: Training, k: int, n_rows: int) -> None:
        estimator = self.estimator
        if self.earlier is None:
            kind = choices.encoding_kind(estimator, self.is_incremental)
            self.encoder = Encoder.learn(
                self.schema, self.table, training.weight, kind,
                self.n_threads, self.is_incremental,
            )  # fmt: skip
            self.shape = choices.choose_architecture(estimator, self.encoder, k)
            self.n_members = choices.count_members(estimator, self.shape, n_rows)
        else:
            _refuse_changes(estimator, network := self.earlier.network, k)
            self.shape, self.encoder = network.shape, network.shape.encoder
            self.n_members = len(network.members)
        self.shape.check_size(self.n_members)
        choose_layers(self.shape, estimator.transform_layer)

    def encode(self, rows: Training) -> Examples:
        """Turn rows into examples."""
        return Examples.of(self.encoder, rows, self.weight_unit, self.n_threads)

    def _hold_out(self, groups: Any) -> list[np.ndarray]:
        estimator, wanted = self.estimator, self.estimator.early_stopping
        if is_auto(wanted):
            wanted = self.validation is not None or not self.shape.is_glm
        self.stops_early = bool(wanted) and self.validation is not None
        if not wanted or self.validation is not None or self.is_incremental:
            return []
        places = place_rows(self.examples.y, self.is_classes, groups, self.progress["seed"])
        if len(np.unique(places[np.isfinite(places)][:5000])) < choices.FEWEST_TO_VALIDATE:
            return []
        self.stops_early, fraction = True, estimator.validation_fraction
        # The fraction is of all rows, as far as a sample of them can spare.
        fraction = min(fraction * self.n_rows / self.n_given, max(fraction, 0.25))
        if len(places) <= MOST_ROWS_MERGED:
            # On few rows, the skip's penalty is chosen by a whole cross-validation.
            numbers = range(self.n_members, min(round(1 / fraction), 10))
            self._spare_held = [hold_out(places, fraction, number) for number in numbers]
        return [hold_out(places, fraction, member) for member in range(self.n_members)]

    def _fit_skip(self) -> None:
        wanted = self.estimator.linear_skip
        if self.earlier is not None:
            if self.progress["skip_share"] is None:
                self.bases = [self.earlier.network.skip] * self.n_members
            return
        competes = is_auto(wanted) and self.stops_early
        competes &= choices.affords_rival(self.estimator, self.shape, self.n_distinct)
        if self.shape.is_glm or not (competes if is_auto(wanted) else wanted):
            return
        design, validation = self.encoder.design(self.examples.inputs), self.validation
        folds = [
            Fold(np.flatnonzero(~held), self.examples, design, np.flatnonzero(held))
            for held in self.held + self._spare_held
        ]
        if validation is not None:
            own = self.encoder.design(validation.inputs)
            folds = [Fold(None, validation, own, np.arange(own.n_rows))]
        skip = Skip(self.objective, self.examples, design, folds, self.n_threads)
        if competes:
            self.rival = skip
        elif self.held:
            self.bases = [skip.fit(fold.kept) for fold in folds[: self.n_members]]
        else:
            self.bases = [skip.fit(None)] * self.n_members

    def courses(self) -> list[Course]:
        """Return each member's course through the rows at hand."""
        courses, objective, encoder, examples = [], self.objective, self.encoder, self.examples
        null_loss = objective.null_loss(examples)
        information = objective.information(examples) if self.splits_rows else None
        for member, skip in enumerate(self.bases):
            if member == 0 or skip is not self.bases[0]:
                base = objective.base(examples, encoder, skip)
            kept = validation = None
            if self.held:
                kept, held = np.flatnonzero(~self.held[member]), np.flatnonzero(self.held[member])
                validation = Lesson.of(examples, base, held)
            elif (other := self.validation) is not None:
                validation = Lesson.of(other, objective.base(other, encoder, skip))
            lesson = Lesson.of(examples, base, kept).with_heavy_rows_split(information)
            courses.append(Course(lesson, validation, null_loss))
        return courses

    def enrol(self, courses: list[Any], is_bold: bool = False) -> list[Trainee]:
        """Make a member for each course: a new one, or one that carries on."""
        inputs, progress = self.examples.inputs, self.progress
        recipe = Recipe.choose(
            self.estimator, self.shape, self.n_members, max(course.n_rows for course in courses),
            self.stops_early or self.is_incremental,
            self.encoder.n_factors + len(inputs.entries) / len(inputs.dense),
        )  # fmt: skip
        if self.is_incremental:
            recipe = dataclasses.replace(recipe, max_epochs=1)
        if is_bold:
            recipe = dataclasses.replace(recipe, restraint=_BOLD_RESTRAINT * recipe.restraint)
        if is_bold and is_auto(self.estimator.n_iter_no_change):
            recipe = dataclasses.replace(recipe, patience=max(recipe.patience, _BOLD_PATIENCE))
        trainees = []
        for number, course in enumerate(courses):
            seed = progress["seed"], number, progress["age"], progress["epochs"]
            member = Member(self.shape, self.objective, recipe, seed)
            member.age, member.epochs_before = progress["age"], progress["epochs"]
            if self.earlier is None:
                member.initialise()
            else:
                saved = progress["optimisers"]
                member.resume(
                    self.earlier.network.members[number], saved[number] if saved else None
                )
            if is_bold:
                self.shape.embolden(member.weights, member.rng)
            trainees.append(Trainee(member, course))
        return trainees

    def train(self, courses: list[Any], advance: Advance) -> tuple[list[Trainee], History]:
        """Train the members.

        Where no factor matters alone, the null model is a saddle that holds small embeddings.
        If a member stalls there, a second run starts more boldly, and the better run is kept.
        """

        def attempt(is_bold: bool) -> tuple[list[Trainee], History]:
            trainees = self.enrol(courses, is_bold)
            return trainees, train(trainees, advance, self.stops_early, self.estimator.verbose)

        trainees, history = first = attempt(False)
        null, worst = courses[0].null_loss, max(trainee.safe_loss for trainee in trainees)
        stalled = len(history.losses) < trainees[0].member.recipe.max_epochs
        is_stuck = stalled and null - worst < _NO_GAIN * abs(null)
        may_retry = self.shape.embedding and self.encoder.n_factors and self.earlier is None
        if not (is_stuck and may_retry and self.stops_early):
            return first
        return min(first, attempt(True), key=lambda run: min(run[1].validation_losses))
