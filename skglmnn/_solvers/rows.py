"""Training rows in memory. Each method returns new rows, or sums that add across partitions."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np
import scipy.linalg

from .._design import Design
from .._design.layout import new_scratch
from .._design.matrix import NOTHING, Second
from .._numba.threads import checkpoint
from ..families._compiled import EXPECTED, GRADIENT, OBSERVED
from ..families._likelihood import Likelihood
from . import sweep as kernels

_SAMPLE_RUN = 8


class Request(NamedTuple):
    """Which curvature a sweep takes: all, each class's block, or the diagonal."""

    shape: Literal["full", "blocks", "diagonal"]
    second: Second

    def count_grams(self, k: int) -> int:
        return {"full": max(1, k * (k - 1) // 2), "blocks": k, "diagonal": 0}[self.shape]


DIAGONAL = Request("diagonal", "squares")
EXACT = Request("full", "double")


class Sums(NamedTuple):
    """What a sweep returns, over the design's columns. `sweep` has the meaning of each."""

    scalars: np.ndarray
    gradient: np.ndarray
    first: np.ndarray
    second: np.ndarray


class Rows:
    """A design matrix with its y, positive weights and offset, as contiguous float64."""

    in_memory = True

    def __init__(
        self,
        design: Design,
        y: np.ndarray,
        weight: np.ndarray | None = None,
        offset: np.ndarray | None = None,
    ) -> None:
        self.design, self.y, self.weight, self.offset = design, y, weight, offset
        self.n_rows, self.has_offset = design.n_rows, offset is not None
        self.total_weight = float(design.n_rows if weight is None else weight.sum())

    def on(self, design: Design) -> Rows:
        """Put other columns beside the same y."""
        return Rows(design, self.y, self.weight, self.offset)

    # New rows

    def centred(self, centre: np.ndarray | None) -> Rows:
        return self if centre is self.design.centre else self.on(self.design.centred(centre))

    def select(self, columns: np.ndarray) -> Rows:
        return self.on(self.design.select(columns))

    def take(self, rows: np.ndarray) -> Rows:
        vectors = (None if v is None else v[rows] for v in (self.weight, self.offset))
        return Rows(self.design.take(rows), self.y[rows], *vectors)

    def sample(self, one_in: int) -> Rows:
        """Take a run of rows from each stretch, so that the sample spans sorted data."""
        stretch = one_in * _SAMPLE_RUN
        starts = np.arange(0, max(1, self.n_rows - stretch + 1), stretch)
        # Steps of the golden ratio fall in with no period that the rows may have.
        starts += (starts // stretch * 0.6180339887 % 1 * one_in).astype(np.int64) * _SAMPLE_RUN
        rows = (starts[:, None] + np.arange(_SAMPLE_RUN)).ravel()
        return self.take(rows[rows < self.n_rows])

    def linearised(self, likelihood: Likelihood, share: float, mean: float) -> Rows:
        """Move y some way to its mean, and put it on the scale of the link for least squares."""
        y = likelihood.link.link(self.y + share * (mean - self.y))
        return Rows(self.design, y, self.weight, self.offset)

    # Sums

    def add_up(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Return `function(rows, *arguments)`, which partitioned rows add over their partitions.

        The result is a number, an array, or a tuple of them.
        """
        return function(self, *arguments)

    def _weighted_sum(self, values: np.ndarray) -> float:
        return values.sum() if self.weight is None else np.einsum("i,i", values, self.weight)

    def target_sums(self, k: int, with_squares: bool) -> np.ndarray:
        """Return each class's weight; or the weighted sums of y and, on request, its square."""
        if k > 1:
            return np.bincount(self.y.astype(np.intp), self.weight, minlength=k).astype(np.float64)
        squares = self._weighted_sum(self.y * self.y) if with_squares else 0.0
        return np.array([self._weighted_sum(self.y), squares])

    def offset_summary(self) -> np.ndarray:
        """Return the offset's least, greatest, weighted sum and weighted log-sum-exp."""
        assert self.offset is not None
        low, high = self.offset.min(), self.offset.max()
        exponentials = self._weighted_sum(np.exp(self.offset - high))
        return np.array([low, high, self._weighted_sum(self.offset), np.log(exponentials) + high])

    def sweep(
        self,
        likelihood: Likelihood,
        coef: np.ndarray,
        request: Request | None,
        weight_scale: float,
        n_threads: int,
        only_loss: bool = False,
    ) -> Sums:
        """Add up the loss and its derivatives at coef (columns x k), with the weights scaled."""
        design, k = self.design, coef.shape[1]
        width, n_grams, second_size, curvature = design.n_slots * k, 0, 0, 0
        if request is not None:
            n_grams = request.count_grams(k)
            second_size = width + (n_grams * design.n_slots**2 or width)
            grams = kernels.add_pair_grams if request.shape == "full" else kernels.add_class_blocks
            grams = grams if k > 1 else kernels.add_gram
            curvature = (grams if n_grams else kernels.add_squares).address
        layouts = design.layout(k, request.second if request else None, not only_loss)
        wants_pearson = likelihood.family.has_dispersion and not only_loss
        arguments = (
            k, likelihood.terms_address, likelihood.parameters, design.to_slots(coef).ravel(),
            self.y, NOTHING if self.weight is None else self.weight, weight_scale,
            NOTHING if self.offset is None else self.offset, wants_pearson,
            likelihood.estimates_extra, curvature,
        )  # fmt: skip

        def visit(start: int, stop: int, sums: np.ndarray) -> None:
            scratch = new_scratch(layouts, kernels.SCRATCH_PLANES * k)
            kernels.sweep_rows(layouts, start, stop, *arguments, scratch, sums)

        head = kernels.N_SCALARS
        sums = design.add_up(
            visit, design.row_work(k, n_grams), head + width + second_size, n_threads
        )
        scalars, gradient = sums[:head], design.from_slots(sums[head : head + width].reshape(-1, k))
        if request is None:
            return Sums(scalars, gradient, NOTHING, NOTHING)
        first = design.from_slots(sums[head + width : head + 2 * width].reshape(-1, k))
        rest = sums[head + 2 * width :]
        second = design.finish_gram(rest) if n_grams else design.from_slots(rest.reshape(-1, k))
        return Sums(scalars, gradient, first, second)

    def mean_loss(self, likelihood: Likelihood, coef: np.ndarray, n_threads: int) -> float:
        """Return the weighted mean loss."""
        sums = self.sweep(likelihood, coef, None, 1 / self.total_weight, n_threads, only_loss=True)
        return float(sums.scalars[kernels.TOTAL_LOSS])

    def derivatives(
        self, likelihood: Likelihood, coef: np.ndarray, n_threads: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's unweighted gradient and curvature (multinomial: probabilities)."""
        eta = self.design.predict(coef, self.offset, n_threads)[0]
        planes = likelihood.terms(self.y, eta).reshape(-1, *eta.shape)
        if likelihood.is_multinomial:
            return planes[GRADIENT], planes[OBSERVED]
        return planes[GRADIENT], np.fmax(
            planes[OBSERVED], kernels.CURVATURE_FLOOR * planes[EXPECTED]
        )

    def weights(self, scale: float) -> np.ndarray:
        """Return the weights times `scale`, as a column."""
        weight = np.ones(self.n_rows) if self.weight is None else self.weight
        return scale * weight[:, None]

    def curvature_along(
        self, likelihood: Likelihood, coef: np.ndarray, direction: np.ndarray, weight_scale: float
    ) -> float:
        """Return d'Hd from X @ d, which keeps the digits that forming H would lose."""
        curvature, change = self.derivatives(likelihood, coef)[1], self.design.multiply(direction)
        if likelihood.is_multinomial:
            change -= (curvature * change).sum(axis=1, keepdims=True)
        return float((self.weights(weight_scale) * curvature * change**2).sum())

    def triangular_factor(
        self, likelihood: Likelihood, coef: np.ndarray, weight_scale: float
    ) -> np.ndarray:
        """Return R with R'R = H, by QR of one block of weighted rows after another."""
        k, curvature = coef.shape[1], self.derivatives(likelihood, coef)[1]
        roots = np.sqrt(self.weights(weight_scale) * curvature)
        factor, step = np.empty((0, coef.size)), max(2048 // k, coef.shape[0])
        for start in range(0, self.n_rows, step):
            checkpoint()
            part = slice(start, start + step)
            mixing = roots[part, :, None] * (np.eye(k) - curvature[part, None, :] if k > 1 else 1.0)
            block = np.einsum("ij,icd->icjd", self.design.to_array(start, start + step), mixing)
            factor = stack_factors([factor, block.reshape(-1, coef.size)])
        return factor


def stack_factors(blocks: list[np.ndarray]) -> np.ndarray:
    """Return the R of the QR decomposition of blocks stacked one upon another."""
    factor = scipy.linalg.qr(np.vstack(blocks), mode="r", overwrite_a=True, check_finite=False)[0]
    return factor[: factor.shape[1]]
