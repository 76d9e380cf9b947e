"""Training data as solvers take it, and the warnings about what they return."""

import warnings
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from ._coefficients import CoefficientMap
from ._input import Schema, Training
from ._solvers import Penalty, Rows, Solution, Solver
from ._solvers.starter import NotFiniteError
from .exceptions import SeparationWarning
from .families._likelihood import Likelihood


def _refuse_non_finite(rows: Rows, schema: Schema) -> int:
    schema.refuse_non_finite(rows.design.numbers)
    return 0


def rows_of(data: Any, slots: np.ndarray | None) -> Any:
    """Turn a `Training`, or Dask's `Partitions`, into rows over some slots of its design."""
    if isinstance(data, Training):
        return Rows(data.schema.design(data.table, slots), data.y, data.weight, data.table.offset)
    from ._dask import PartitionedRows

    return PartitionedRows.of(data, slots)


class Task(NamedTuple):
    """Rows, in memory or in partitions, with what a fitted model remembers of them."""

    rows: Any
    likelihood: Likelihood
    coefficients: CoefficientMap
    classes: np.ndarray | None

    @property
    def k(self) -> int:
        """How many etas a row has."""
        return len(self.classes) if self.classes is not None and len(self.classes) > 2 else 1

    def refuse_non_finite(self) -> None:
        """Name the column that holds NaN or infinity, if one does."""
        self.rows.add_up(_refuse_non_finite, self.coefficients.schema)

    def solve(
        self, solver: Solver, penalty: Penalty, settle: bool = False, stride: float = 0.0
    ) -> Solution:
        """Run a solver, and say so if it misses the optimum; or just `settle` it for the next."""
        try:
            solution = solver.solve(penalty, 1e-13 if settle else None, stride)
        except NotFiniteError:
            self.refuse_non_finite()
            raise
        if settle:
            return solution
        if solution.status == "separated":
            names = self.coefficients.names[1:][solution.separated[1:]].tolist() or [
                "the intercept"
            ]
            more = f" and {len(names) - 10} more" * (len(names) > 10)
            warnings.warn(
                f"Some rows are predicted perfectly by {', '.join(names[:10])}{more}, so the best "
                "coefficients are infinite. Those returned are large enough to predict well, but "
                "their size means nothing. Add a penalty, or merge rare levels.",
                SeparationWarning,
                stacklevel=4,
            )
        elif solution.status != "converged":
            cause = (
                f"in max_iter={solver.max_iter} iterations. Raise max_iter or alpha"
                if solution.status == "max_iter"
                else "because no step improved it. Try another link, or a larger alpha"
            )
            warnings.warn(f"The fit did not converge {cause}.", ConvergenceWarning, stacklevel=4)
        return solution
