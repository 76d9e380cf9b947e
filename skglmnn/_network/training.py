"""The training loop. Members take their epochs side by side, and stop on their mean loss."""

import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from .._numba.threads import parallel_map
from .folds import Course
from .lbfgs import Lbfgs
from .member import Lesson, Member

# Members run about this many multiplications between two looks at their losses.
_ROUND_WORK = 4e8
_MAX_RESTARTS = 12
_ADAPTIVE_CUTS = 4


class Epoch(NamedTuple):
    """What one epoch left of a member."""

    loss: float
    validation_loss: float
    weights: np.ndarray


class Pass:
    """A member part of the way through an epoch. It is small enough to send to a worker."""

    def __init__(self, member: Member, course: Course, epoch: int, slowing: float) -> None:
        self.member, self.epoch, self.slowing = member, epoch, slowing
        self.n_rows, self.null_loss = course.n_rows, course.null_loss
        self.sums, self.total_weight, self.n_seen = np.zeros(3), 0.0, 0

    def study(self, lesson: Lesson, n_threads: int) -> None:
        """Take a step for each batch of the next rows."""
        member, recipe = self.member, self.member.recipe
        firsts = np.arange(0, len(lesson.rows), recipe.batch_size)
        steps = member.steps_taken + 1 + np.arange(len(firsts))
        epochs = self.epoch + (self.n_seen + firsts) / self.n_rows
        rates = self.slowing * recipe.rates(steps, epochs, member.epochs_before)
        self.sums += member.learn(lesson, rates, n_threads)
        self.total_weight += lesson.total_weight
        self.n_seen += len(lesson.rows)


class Trainee:
    """A member on its course."""

    def __init__(self, member: Member, course: Course) -> None:
        self.member, self.course = member, course
        self.n_epochs, self.n_restarts, self.slowing = 0, 0, 1.0
        self.safe_loss, self.safe_weights = math.inf, member.weights.copy()
        self._start = self.safe_weights
        self.lbfgs: Lbfgs | None = None

    def begin(self) -> Pass:
        """Begin an epoch."""
        self._start = self.member.weights.copy()
        return Pass(self.member, self.course, self.n_epochs, self.slowing)

    def end(self, done: Pass, n_threads: int) -> Epoch | None:
        """End an epoch. If it diverged, go back to safe weights, slow down, and return None."""
        self.member = member = done.member
        loss, limit = (
            done.sums[0] / done.total_weight,
            done.null_loss + 10 * (1 + abs(done.null_loss)),
        )
        if not (loss < limit and abs(member.weights).max() < 1e15):
            self.n_restarts, self.slowing = self.n_restarts + 1, self.slowing / 5
            if self.n_restarts > _MAX_RESTARTS:
                raise ValueError(
                    "Training diverged at every learning rate that was tried. Lower "
                    "learning_rate_init, or scale the inputs with numeric_encoding='auto'."
                )
            member.restart(self.safe_weights)
            return None
        if loss < self.safe_loss:
            self.safe_loss, self.safe_weights = loss, self._start
        member.improve_extra(done.sums)
        self.n_epochs, held = self.n_epochs + 1, self.course.validation
        held_loss = member.evaluate(held, n_threads)[0] if held else math.nan
        return Epoch(loss, held_loss, member.result.copy())

    def advance(self, n_epochs: int, n_threads: int) -> list[Epoch]:
        """Run some epochs on the rows at hand."""
        member, lesson = self.member, self.course.lesson
        epochs: list[Epoch] = []
        while len(epochs) < n_epochs:
            current = self.begin()
            if member.recipe.solver == "lbfgs":
                self.lbfgs = self.lbfgs or Lbfgs(member, lesson, n_threads)
                current.sums, current.total_weight = self.lbfgs.iterate(), lesson.total_weight
            else:
                rows = member.rng.permutation(lesson.rows) if member.recipe.shuffle else lesson.rows
                current.study(lesson._replace(rows=rows), n_threads)
            if epoch := self.end(current, n_threads):
                epochs.append(epoch)
        return epochs


class History(NamedTuple):
    """The mean loss in each epoch, and the weights to keep for each member."""

    losses: list[float]
    validation_losses: list[float]
    weights: list[np.ndarray]


#: Runs some epochs of every trainee.
Advance = Callable[[list[Trainee], int], Sequence[list[Epoch]]]


def on_threads(n_threads: int) -> Advance:
    """Advance trainees in this process."""

    def advance(trainees: list[Trainee], n_epochs: int) -> list[list[Epoch]]:
        return parallel_map(lambda own: own.advance(n_epochs, n_threads), trainees, n_threads)

    return advance


def _epochs(trainees: list[Trainee], advance: Advance) -> Iterator[tuple[Epoch, ...]]:
    member, recipe = trainees[0].member, trainees[0].member.recipe
    work = (
        trainees[0].course.n_rows * member.row_work
        + 20 * member.shape.size * recipe.steps_per_epoch
    )
    length = 1 if recipe.schedule == "adaptive" else int(np.clip(_ROUND_WORK / work, 1, 8))
    for first in range(0, recipe.max_epochs, length):
        yield from zip(*advance(trainees, min(length, recipe.max_epochs - first)), strict=True)


def _progress_bar(n_epochs: int) -> Any:
    from tqdm.auto import tqdm  # It is slow to import.

    return tqdm(total=n_epochs, unit="epoch")


def train(trainees: list[Trainee], advance: Advance, stops_early: bool, verbose: Any) -> History:
    """Train until the validation loss, or without one the training loss, stops falling."""
    recipe, objective = trainees[0].member.recipe, trainees[0].member.objective
    validates, unit = trainees[0].course.validation is not None, float(objective.unit.mean())
    history, best, mark, last_gain, n_cuts = History([], [], []), math.inf, math.inf, 0, 0
    bar = _progress_bar(recipe.max_epochs) if verbose else None
    try:
        for number, epochs in enumerate(_epochs(trainees, advance), 1):
            losses, validation_losses, weights = zip(*epochs, strict=True)
            history.losses.append(loss := float(sum(losses)) / len(epochs) / unit)
            shown = {"loss": loss}
            if validates:
                shown["validation"] = float(sum(validation_losses)) / len(epochs) / unit
                history.validation_losses.append(shown["validation"])
            loss = shown["validation" if stops_early else "loss"]
            if bar is not None:
                bar.set_postfix(shown, refresh=False)
                bar.update()
            if loss < best or not (stops_early and history.weights):
                best, history.weights[:] = loss, weights
            # A log-likelihood has no natural zero, but its differences have no units.
            size = abs(loss) if objective.likelihood.is_deviance else 1
            overfits = stops_early and recipe.overfits(history.validation_losses, loss - best, size)
            if loss < mark - recipe.tol * size:
                mark, last_gain = loss, number
            elif overfits or recipe.has_stalled(number, last_gain):
                if recipe.schedule != "adaptive" or n_cuts == _ADAPTIVE_CUTS:
                    break
                n_cuts, last_gain = n_cuts + 1, number
                for trainee in trainees:
                    trainee.slowing /= 5
    finally:
        if bar is not None:
            bar.close()
    if n_restarts := max(trainee.n_restarts for trainee in trainees):
        warnings.warn(
            f"Training diverged, and went on at a learning rate {5**n_restarts:,} times lower. "
            "Lower learning_rate_init.",
            ConvergenceWarning,
            stacklevel=4,
        )
    return history
