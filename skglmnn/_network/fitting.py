"""One fit from start to end: encode, hold out, fit the skip, train, and fit the output layer."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import check_random_state

from .._input import Table, Training
from ..families._likelihood import Likelihood
from . import output
from . import recipe as choices
from .descent import AVERAGE, MEANS, SQUARES, WEIGHTS
from .encoding import Encoder
from .folds import MOST_ROWS_MERGED, InMemory, hold_out, merge_rows, place_rows
from .member import Lesson, Member
from .objective import Examples, Objective
from .recipe import Recipe, is_auto
from .serving import Network, Server
from .skip import fit_skips
from .training import History, Trainee, on_threads, train

# The output layer is refitted on at most this many rows; its intercept on all.
_REFIT_ROWS = 10_000
_OPTIMISER_ROWS = {"weights": WEIGHTS, "means": MEANS, "squares": SQUARES, "average": AVERAGE}
_AS_ETA = 0, np.empty(0)


class Earlier(NamedTuple):
    """What a fit continues from."""

    network: Network
    likelihood: Likelihood
    #: As `Result.progress`.
    progress: dict[str, Any]


class Result(NamedTuple):
    """What a fit leaves."""

    network: Network
    likelihood: Likelihood
    #: The output layer: features x k, the intercept first.
    coef: np.ndarray
    #: One for each target.
    dispersion: np.ndarray
    history: History
    #: What it takes to train on, as plain data.
    progress: dict[str, Any]


def start_progress(objective: Objective, seed: int) -> dict[str, Any]:
    """Return the progress of a network that has not been trained yet."""
    units = {name: getattr(objective, name) for name in ("null", "scale", "unit", "extra_ceiling")}
    return {"units": units, "seed": seed, "age": 0, "epochs": 0, "optimisers": None}


class Fit:
    """Members that are ready to train on some rows, which may be a sample of `n_rows`."""

    def __init__(
        self, estimator: Any, training: Training, likelihood: Likelihood, *,
        validation: Training | None = None, earlier: Earlier | None = None,
        is_incremental: bool = False, n_rows: int | None = None,
    ) -> None:  # fmt: skip
        self.estimator, self.earlier, self.is_incremental = estimator, earlier, is_incremental
        self.n_threads, self.schema, groups = estimator._threads, training.schema, None
        self.n_given = training.table.n_rows
        total_weight = self.n_given if training.weight is None else training.weight.sum()
        self.mean_weight = total_weight / self.n_given
        if self.n_given <= MOST_ROWS_MERGED and estimator.shuffle and not is_incremental:
            training, groups = merge_rows(training)
        self.table, self.n_rows = training.table, n_rows or training.table.n_rows
        self.weight_unit = total_weight / self.table.n_rows
        k = len(training.classes) if likelihood.is_multinomial else training.y[0].size  # type: ignore[arg-type]
        if earlier is None:
            kind = choices.encoding_kind(estimator, is_incremental)
            self.encoder = Encoder.learn(
                self.schema, self.table, training.weight, kind, choices.count_bins(self.n_rows),
                self.n_threads, is_incremental,
            )  # fmt: skip
            self.shape = choices.choose_architecture(estimator, self.encoder, k)
            self.n_members = choices.count_members(estimator, self.shape, self.n_rows)
        else:
            self._check_unchanged(earlier.network, k)
            self.shape, self.n_members = earlier.network.shape, len(earlier.network.members)
            self.encoder = self.shape.encoder
        self.shape.check_size(self.n_members)
        Network(self.shape, [], None, np.empty(0)).layer_numbers(estimator.transform_layer)
        self.examples = self.encode(training)
        self.validation = None if validation is None else self.encode(validation)
        if earlier is None:
            self.objective = Objective.learn(likelihood, self.examples, k)
            seed = int(check_random_state(estimator.random_state).randint(2**31 - 1))
            self.progress = start_progress(self.objective, seed)
        else:
            likelihood = dataclasses.replace(
                earlier.likelihood, estimates_extra=likelihood.estimates_extra
            )
            self.objective = Objective(likelihood, **earlier.progress["units"])
            self.progress = earlier.progress
        self.held = self._hold_out(training.classes is not None, groups)
        self.skips = self._fit_skips()

    def _check_unchanged(self, network: Network, k: int) -> None:
        estimator, shape = self.estimator, network.shape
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
                    f"{name} has changed since the network was fitted, so training cannot "
                    "continue. Call fit with warm_start=False to start again."
                )

    def encode(self, rows: Training, dtype: type = np.float32) -> Examples:
        """Turn rows into examples."""
        inputs = self.encoder.encode(self.schema, rows.table, dtype, threads=self.n_threads)
        weight = None if rows.weight is None else rows.weight / self.weight_unit
        y = np.ascontiguousarray(rows.y.reshape(len(rows.y), -1))
        return Examples(inputs, y, weight, rows.table.offset)

    def _hold_out(self, is_classes: bool, groups: Any) -> list[Any]:
        """Settle `validates`, and return each member's mask of held-out rows, or None."""
        estimator = self.estimator
        wanted, n_groups = (
            estimator.early_stopping,
            self.n_rows if groups is None else groups[-1] + 1,
        )
        if is_auto(wanted):
            wanted = self.validation is not None or not (
                self.shape.is_glm or estimator.solver == "lbfgs"
            )
        self.stops_early = bool(wanted)
        if wanted and self.validation is None and not self.is_incremental:
            places = place_rows(self.examples.y, is_classes, groups, self.progress["seed"])
            if min(n_groups, np.isfinite(places).sum()) >= choices.FEWEST_TO_VALIDATE:
                fraction = estimator.validation_fraction
                return [hold_out(places, fraction, member) for member in range(self.n_members)]
        self.stops_early &= self.validation is not None
        return [None] * self.n_members

    def _fit_skips(self) -> list[Any]:
        if self.earlier is not None:
            return [self.earlier.network.skip] * self.n_members
        if not choices.wants_skip(self.estimator, self.shape, self.stops_early):
            return [None] * self.n_members
        design, validation = self.encoder.design, self.validation
        return fit_skips(
            self.objective, self.examples, design(self.examples.inputs), self.held,
            validation and (validation, design(validation.inputs)), self.n_threads,
        )  # fmt: skip

    def base(self, examples: Examples, member: int) -> np.ndarray:
        """Return a member's eta under a last layer of zero: the skip's, or the null model's."""
        skip = self.skips[member]
        eta = None if skip is None else self.encoder.design(examples.inputs).multiply(skip)
        return self.objective.base(examples, eta)

    def courses(self) -> list[InMemory]:
        """Return each member's course through the rows at hand."""
        courses, null_loss = [], self.objective.null_loss(self.examples)
        for member, held in enumerate(self.held):
            if member == 0 or self.skips[member] is not self.skips[0]:
                base = self.base(self.examples, member)
            courses.append(course := InMemory(self.examples, base, null_loss, held))
            if self.validation is not None:
                course.validation = Lesson.of(self.validation, self.base(self.validation, member))
        return courses

    def enrol(self, courses: list[Any]) -> list[Trainee]:
        """Make a member for each course: a new one, or one that carries on."""
        inputs, progress = self.examples.inputs, self.progress
        recipe = Recipe.choose(
            self.estimator, self.shape, self.n_members, max(course.n_rows for course in courses),
            self.stops_early, self.encoder.n_factors + len(inputs.entries) / len(inputs.dense),
        )  # fmt: skip
        if self.is_incremental:
            recipe = dataclasses.replace(recipe, max_epochs=1)
        optimisers, trainees = progress["optimisers"], []
        for number, course in enumerate(courses):
            seed = progress["seed"], number, progress["age"], progress["epochs"]
            member = Member(self.shape, self.objective, recipe, seed)
            member.age, member.epochs_before = progress["age"], progress["epochs"]
            if self.earlier is None:
                member.initialise()
            elif optimisers and optimisers[number]["rule"] == (recipe.rule, recipe.averaging):
                for name, row in _OPTIMISER_ROWS.items():
                    self.shape.pack(optimisers[number][name], member.state[row])
                member.steps_taken = optimisers[number]["steps"]
                member.stamps += member.steps_taken
            else:
                self.shape.pack(self.earlier.network.members[number], member.weights)
                member.restart(member.weights.copy())
            trainees.append(Trainee(member, course))
        return trainees

    def run(self) -> Result:
        """Train on the rows at hand, and finish."""
        trainees = self.enrol(self.courses())
        history = train(
            trainees, on_threads(self.n_threads), self.stops_early, self.estimator.verbose
        )
        return self.finish(trainees, history)

    def _held_out(self, trainees: list[Trainee], history: History) -> output.Predicted | None:
        """Predict the held-out rows, each by the members that did not learn from it."""
        lessons = [trainee.course.validation for trainee in trainees]
        if lessons[0] is None:
            return None
        _, y, weight, _ = lessons[0].examples
        etas, counts = np.zeros((len(y), self.shape.k)), np.zeros(len(y))
        for trainee, weights, lesson in zip(trainees, history.weights, lessons, strict=True):
            assert lesson is not None
            trainee.member.restart(weights)
            etas[lesson.rows] += trainee.member.evaluate(lesson)[1]
            counts[lesson.rows] += 1
        rows = np.flatnonzero(counts)
        return y[rows], etas[rows] / counts[rows, None], None if weight is None else weight[rows]

    def _save_progress(self, members: list[Member], history: History) -> dict[str, Any]:
        """Only `partial_fit` keeps the optimiser's state, which is four times the weights."""
        optimisers = [
            {name: self.shape.unpack(member.state[row]) for name, row in _OPTIMISER_ROWS.items()}
            | {"steps": member.steps_taken, "rule": (member.recipe.rule, member.recipe.averaging)}
            for member in members * self.is_incremental
        ]
        epochs = self.progress["epochs"] + len(history.losses)
        return {**self.progress, "age": members[0].age, "epochs": epochs, "optimisers": optimisers}

    def _assemble(self, history: History) -> Network:
        for weights in history.weights:
            self.encoder.fill_unseen(self.shape.levels(weights), self.schema)
        skip = None if self.skips[0] is None else np.mean(self.skips, axis=0)
        if skip is not None:
            self.encoder.fill_unseen(skip[1 + self.encoder.n_numbers :], self.schema)
        n_units = 0 if self.shape.is_glm else self.shape.widths[-2] * self.n_members
        return Network(
            self.shape, [*map(self.shape.unpack, history.weights)], skip, np.ones(n_units)
        )

    def predict(self, server: Server, table: Table) -> np.ndarray:
        """Return the etas of some rows."""
        return server.serve(self.schema, table, (*_AS_ETA, self.shape.k), self.n_threads)

    def _solve_glm(self, network: Network, recipe: Recipe) -> np.ndarray:
        inputs = self.encoder.encode(self.schema, self.table, np.float64, threads=self.n_threads)
        coef = output.fit_glm(
            self.objective.likelihood, self.examples, self.encoder.design(inputs),
            output.blend(network, self.objective), recipe.l1, recipe.l2,
            self.n_threads,
        )  # fmt: skip
        self.encoder.fill_unseen(coef[1 + self.encoder.n_numbers :], self.schema)
        return coef

    def _refit(self, network: Network, likelihood: Likelihood) -> tuple[np.ndarray, np.ndarray]:
        """Scale the features and refit the output layer; return it, and the features it saw."""
        n, (_, *vectors) = self.table.n_rows, self.examples
        rows = np.arange(n)
        if n > _REFIT_ROWS:
            # Every class stays in the sample.
            firsts = (
                np.unique(vectors[0], return_index=True)[1]
                if likelihood.is_multinomial
                else rows[:1]
            )
            rows = np.union1d(
                np.random.default_rng(0).choice(n, _REFIT_ROWS, replace=False), firsts
            )
        sample = Examples(self.examples.inputs, *(v if v is None else v[rows] for v in vectors))
        # Without its intercept, the skip's eta keeps its digits in float32.
        skip, k = network.skip, self.shape.k
        centred = (
            network
            if skip is None
            else dataclasses.replace(network, skip=np.vstack([0 * skip[0], skip[1:]]))
        )
        server = centred.feature_server(network.layer_numbers(-1), np.float32)
        features = server.serve(self.schema, self.table.take(rows), None, self.n_threads)
        if not np.isfinite(features).all():
            raise ValueError(
                "Training diverged: the hidden units overflow. Lower learning_rate_init."
            )
        blended = output.blend(network, self.objective)
        blended[0] += 0 if skip is None else skip[0]
        coef = output.refit(self.objective, likelihood, sample, features, blended, self.n_threads)
        coef[0] -= 0 if skip is None else np.einsum("i,ij", skip[0], coef[-k:])
        return coef, features

    def finish(
        self, trainees: list[Trainee], history: History,
        all_rows: Callable[[Server], Iterable[output.Predicted]] | None = None,
    ) -> Result:  # fmt: skip
        """Fit the output layer. Where the rows at hand are a sample, `all_rows` predicts the rest."""
        members, (_, y, weight, _) = [trainee.member for trainee in trainees], self.examples
        progress, network = self._save_progress(members, history), self._assemble(history)
        held_out, likelihood = self._held_out(trainees, history), members[0].likelihood
        if held_out is not None:
            likelihood = output.estimate_extra(likelihood, held_out, 1.0)
        fixed, features, inflation = Likelihood(likelihood.family, likelihood.link), None, 1.0
        if self.is_incremental:
            coef = output.blend(network, self.objective)
        elif self.shape.is_glm:
            coef = self._solve_glm(network, members[0].recipe)
        else:
            coef, features = self._refit(network, fixed)
        server = network.eta_server(coef, np.float64 if self.shape.is_glm else np.float32)
        eta = self.predict(server, self.table)
        if features is not None:
            chunks = (lambda: all_rows(server)) if all_rows else lambda: [(y, eta, weight)]
            change = output.match_totals(fixed, chunks)
            coef[0], eta = coef[0] + change, eta + change
        has_spread = likelihood.family.has_dispersion or likelihood.estimates_extra
        if held_out is None and has_spread and not self.is_incremental:
            n_rows = max(self.n_given, self.n_rows)
            if features is None:
                inflation = n_rows / max(n_rows - np.count_nonzero(coef[:, 0]), 1)
            else:
                inflation = output.leverage_inflation(features, n_rows)
            likelihood = output.estimate_extra(likelihood, (y, eta, weight), inflation)
        dispersion = output.pearson_dispersion(
            likelihood, held_out or (y, eta, weight), inflation * self.mean_weight
        )
        return Result(network, likelihood, coef, dispersion, history, progress)
