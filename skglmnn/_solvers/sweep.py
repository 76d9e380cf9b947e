"""The sweep: eta, the family, the gradient and the curvature, while a block is in the cache."""

from typing import Any

from .._design.layout import (
    Layout,
    Layouts,
    add_second,
    add_transposed,
    aligned,
    column_sum,
    load_block,
    multiply,
)
from .._numba.jit import Doubles, OutVector, Vector, inline, kernel, routine
from .._numba.pointers import call, pointer, shift
from ..families._compiled import (
    EXPECTED,
    EXTRA_CURVATURE,
    EXTRA_GRADIENT,
    GRADIENT,
    LOSS,
    MIXED,
    N_PLANES,
    OBSERVED,
)

# The sums start with these scalars. The gradient follows (slots x k), then as many first moments
# of the curvature, then its second moments.
TOTAL_LOSS, PEARSON, TOTAL_EXTRA_GRADIENT, TOTAL_EXTRA_CURVATURE = range(4)
N_SCALARS = 4
#: Newton's method needs positive curvature, so the observed is kept above this share of Fisher's.
CURVATURE_FLOOR = 0.01
#: The scratch space for each eta of a block: itself, its weight, and the family's terms.
SCRATCH_PLANES = 2 + N_PLANES


@inline
def _weighted_sum(n: int, weight: Any, values: Any) -> float:
    for i in range(n):
        values[i] *= weight[i]
    return column_sum(n, values, 1)


@kernel
def sweep_rows(
    layouts: Layouts, start: int, stop: int, k: int, terms: int, parameters: Vector, coef: Vector,
    y: Vector, weight: Vector, weight_scale: float, offset: Vector, wants_pearson: bool,
    has_extra: bool, curvature: int, buffer: OutVector, sums: OutVector,
) -> None:  # fmt: skip
    """Add rows to `sums`. `curvature` is the address of one of the routines below, or zero."""
    layout = layouts[0]
    plane = layout.block_rows * k
    scratch = aligned(buffer)
    eta = shift(scratch, layout.scratch_size)
    w, planes = shift(eta, plane), shift(eta, 2 * plane)
    totals, gradient = pointer(sums), shift(pointer(sums), N_SCALARS)
    moments = shift(gradient, layout.n_slots * k)
    for first in range(start, stop, layout.block_rows):
        n = min(layout.block_rows, stop - first)
        block = load_block(layout, first, n, scratch)
        multiply(layout, first, n, k, pointer(coef), eta, block)
        for i in range(n if len(offset) else 0):
            eta[i] += pointer(offset)[first + i]
        call(terms, n, k, shift(pointer(y), first), eta, pointer(parameters), planes)
        for i in range(n):
            w[i] = weight_scale * (pointer(weight)[first + i] if len(weight) else 1.0)
        totals[TOTAL_LOSS] += _weighted_sum(n, w, shift(planes, LOSS * n))
        r = shift(planes, GRADIENT * n * k)
        if wants_pearson:
            for i in range(n):
                eta[i] = r[i] * r[i] / planes[EXPECTED * n + i]
            totals[PEARSON] += _weighted_sum(n, w, eta)
        if k == 1:
            for i in range(n):
                r[i] *= w[i]
        else:
            for i in range(n):
                for j in range(k):
                    r[i * k + j] *= w[i]
        add_transposed(layout, first, n, k, r, gradient, block)
        for extra in range(2 if has_extra else 0):
            values = shift(planes, (EXTRA_GRADIENT + extra) * n)
            totals[TOTAL_EXTRA_GRADIENT + extra] += _weighted_sum(n, w, values)
        if curvature:
            call(curvature, layout, first, n, k, has_extra, w, planes, eta, moments, block)


assert EXTRA_CURVATURE == EXTRA_GRADIENT + 1


@inline
def _own_curvature(n: int, k: int, w: Any, planes: Any, h: Any) -> None:
    """Write each row's weighted curvature in each of its k etas."""
    observed = shift(planes, OBSERVED * n * k)
    if k == 1:
        for i in range(n):
            floor = CURVATURE_FLOOR * planes[EXPECTED * n + i]
            h[i] = w[i] * (observed[i] if observed[i] > floor else floor)
    else:
        for i in range(n):
            for j in range(i * k, i * k + k):
                h[j] = w[i] * observed[j] * (1.0 - observed[j])


@routine
def add_gram(
    layout: Layout, start: int, n: int, k: int, has_extra: bool, w: Doubles, planes: Doubles,
    h: Doubles, moments: Doubles, block: Doubles,
) -> None:  # fmt: skip
    """For k = 1: the Hessian, and its border with an estimated theta or sigma."""
    if has_extra:
        for i in range(n):
            h[i] = w[i] * planes[MIXED * n + i]
        add_transposed(layout, start, n, 1, h, moments, block)
    _own_curvature(n, 1, w, planes, h)
    add_second(layout, start, n, 1, h, shift(moments, layout.n_slots), block)


@routine
def add_squares(
    layout: Layout, start: int, n: int, k: int, has_extra: bool, w: Doubles, planes: Doubles,
    h: Doubles, moments: Doubles, block: Doubles,
) -> None:  # fmt: skip
    """The Hessian's diagonal, and its row for the intercept."""
    _own_curvature(n, k, w, planes, h)
    add_transposed(layout, start, n, k, h, moments, block)
    add_second(layout, start, n, k, h, shift(moments, layout.n_slots * k), block)


def _class_grams(pairs: bool) -> Any:
    def add_class_grams(
        layout: Layout, start: int, n: int, k: int, has_extra: bool, w: Doubles, planes: Doubles,
        h: Doubles, moments: Doubles, block: Doubles,
    ) -> None:  # fmt: skip
        probability = shift(planes, OBSERVED * n * k)
        gram = shift(moments, layout.n_slots * k)
        for one in range(k):
            for other in range(one + 1 if pairs else k - 1, k):
                for i in range(n):
                    own = probability[i * k + one]
                    h[i] = own * (probability[i * k + other] if pairs else 1.0 - own)
                    # A preconditioner can spare the many rows that are sure of their class.
                    h[i] = w[i] * h[i] if pairs or h[i] > 1e-4 / k else 0.0
                add_second(layout, start, n, 1, h, gram, block)
                gram = shift(gram, layout.n_slots * layout.n_slots)

    return routine(add_class_grams)


#: A Gram matrix for each pair of classes, which make up the multinomial Hessian without cancelling.
add_pair_grams = _class_grams(True)
#: The blocks on the diagonal of the multinomial Hessian.
add_class_blocks = _class_grams(False)
