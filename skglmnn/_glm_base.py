"""What all GLMs share: from parameters to a solver, and from a solution to predictions."""

import contextlib
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin

from ._base import BaseModel, lazy_on_dask
from ._coefficients import CoefficientMap
from ._distributions import PredictiveMixin
from ._inference import InferenceMixin
from ._input import Schema, Table, read_training
from ._input.sources import SparseSource, is_dask
from ._parameters import check_flag, check_integer, check_number, check_option, check_running
from ._penalties import PenaltyShape, column_factors, count_effective
from ._serving import FewRows
from ._solvers import Penalty, Solution, Solver
from ._sparse_serving import predict_sparse
from ._task import Task, rows_of
from .families._likelihood import Likelihood


class BaseGLM(InferenceMixin, PredictiveMixin, BaseModel):
    """Base class of the GLM estimators."""

    _derived = ("_likelihood", "_coefficients", "_few_rows")
    link: Any
    fit_intercept: bool
    offset: Any
    exposure: Any
    solver: str
    tol: float | None
    max_iter: int
    verbose: int
    coef_: np.ndarray
    intercept_: Any
    family_: Any
    link_: Any
    _references: list[int]

    def _keep_parameters(self, parameters: dict[str, Any]) -> None:
        """Store a constructor's arguments unchanged, as scikit-learn requires."""
        self.__dict__.update(parameters)
        del self.__dict__["self"]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    # Fitting

    def _resolve_likelihood(self, classes: Any) -> Likelihood:
        raise NotImplementedError

    def _check_shared_parameters(self) -> None:
        check_flag("fit_intercept", self.fit_intercept)
        check_option("solver", self.solver, ("auto", "newton", "hessian_free"))
        check_number("tol", self.tol or 0.0)
        check_integer("max_iter", self.max_iter)
        check_running(self)

    def _map_coefficients(self, schema: Schema, penalised: bool) -> CoefficientMap:
        """Without a penalty a factor's first level is the reference, as in R."""
        free = [factor.position for factor in schema.factors]
        if penalised and free:
            factors = column_factors(self, schema)
            free = [position for position in free if factors[position] == 0]
        return CoefficientMap(schema, free if self.fit_intercept else free[1:])

    def _read_data(self, X: Any, y: Any, sample_weight: Any, **known: Any) -> Any:
        """Return a `Training`, or for Dask collections their `Partitions`."""
        classify = isinstance(self, ClassifierMixin)
        if not is_dask(X):
            return read_training(self, X, y, sample_weight, classify=classify, **known)
        from ._dask import read_partitions

        return read_partitions(self, X, y, sample_weight, classify=classify, **known)

    def _read_task(self, X: Any, y: Any, sample_weight: Any, penalised: bool) -> Task:
        self._check_shared_parameters()
        data = self._read_data(X, y, sample_weight)
        likelihood = self._resolve_likelihood(data.classes)
        if self.exposure is not None:
            likelihood.check_exposure()
        likelihood.check_target(*data.y_range)
        coefficients = self._map_coefficients(data.schema, penalised)
        return Task(rows_of(data, coefficients.slots), likelihood, coefficients, data.classes)

    def _solver_options(self) -> dict[str, Any]:
        options = {"fit_intercept": bool(self.fit_intercept), "method": self.solver}
        return {**options, "tol": self.tol, "max_iter": self.max_iter, "n_threads": self._threads}

    def _set_coefficients(
        self,
        coefficients: CoefficientMap,
        likelihood: Likelihood,
        coef: np.ndarray,
        classes: np.ndarray | None = None,
        **attributes: Any,
    ) -> None:
        """Become fitted with coef (columns x k, the intercept first)."""
        if classes is None:
            attributes.update(coef_=coef[1:, 0].copy(), intercept_=float(coef[0, 0]))
        else:
            attributes.update(coef_=coef[1:].T.copy(), intercept_=coef[0].copy(), classes_=classes)
        unmarked = np.zeros(len(coef), dtype=bool)
        defaults = {"n_iter_": 0, "dispersion_": 1.0, "_aliased": unmarked, "_separated": unmarked}
        self._set_fitted(
            coefficients.schema, **{**defaults, **attributes}, family_=likelihood.family,
            link_=likelihood.link, _references=coefficients.references,
        )  # fmt: skip

    def _set_solution(
        self, task: Task, solution: Solution, penalty: Penalty | None = None, **attributes: Any
    ) -> None:
        family, rows = solution.likelihood.family, task.rows
        dispersion = getattr(family, "sigma", 1.0) ** 2
        if family.has_dispersion:
            used = self.fit_intercept + count_effective(task, solution, penalty, self._threads)
            freedom = rows.n_rows - used
            dispersion = solution.pearson * rows.total_weight / freedom if freedom > 0 else np.nan
        self._set_coefficients(
            task.coefficients, solution.likelihood, solution.coef, task.classes,
            n_iter_=solution.n_iter, dispersion_=float(dispersion), _aliased=solution.aliased,
            _separated=solution.separated, **attributes,
        )  # fmt: skip

    def _fit_task(
        self, task: Task, penalty: Penalty, start: np.ndarray | None = None, **attributes: Any
    ) -> None:
        options = self._solver_options()
        with contextlib.ExitStack() as stack:
            if self.verbose:
                bar = stack.enter_context(self._progress_bar(unit="step"))
                options["report"] = lambda loss: (bar.update(), bar.set_postfix(loss=f"{loss:.8g}"))
            solver = Solver(task.rows, task.likelihood, task.k, start=start, **options)
            # On a small lasso, the general solver's Python would be most of the time.
            is_small = not penalty.is_smooth and task.rows.n_rows * len(penalty.ridge) ** 2 < 2e7
            traced = solver.trace(penalty, np.ones(1)) if is_small and self.tol is None else []
            solution = traced[0] if traced else task.solve(solver, penalty)
        self._set_solution(task, solution, penalty, **attributes)

    def _progress_bar(self, *items: Any, **options: Any) -> Any:
        from tqdm.auto import tqdm  # slow to import

        return tqdm(*items, desc=type(self).__name__, **options)

    def _strength(self) -> tuple[float, float]:
        """Return the fitted model's alpha and l1_ratio."""
        raise NotImplementedError

    def _fitted_penalty(self, rows: Any) -> Penalty:
        """Return the penalty of the fit, given its rows."""
        return PenaltyShape(self, self._coefficients, rows).at(*self._strength())

    def _derive(self) -> None:
        self._likelihood = Likelihood(self.family_, self.link_)
        self._coefficients = CoefficientMap(self._schema, self._references)
        self._few_rows = FewRows(self._coefficients)

    @property
    def coef_names_(self) -> np.ndarray:
        """The name of each coefficient: ``"age"`` for a number, ``"area[B]"`` for a level."""
        self._check_fitted()
        return self._coefficients.names[1:]

    def _read_new(self, X: Any, y: Any, sample_weight: Any) -> Any:
        """Read labelled rows as `fit` read its own."""
        self._check_columns(X)
        known = {"schema": self._schema, "classes": getattr(self, "classes_", None)}
        data = self._read_data(X, y, sample_weight, **known)
        self._likelihood.check_support(*data.y_range)
        return data

    def _read_rows(self, X: Any, y: Any, sample_weight: Any = None) -> Any:
        """Read labelled rows over the columns of `_stacked_coef`."""
        return rows_of(self._read_new(X, y, sample_weight), self._coefficients.slots)

    # Predicting

    def _stacked_coef(self) -> np.ndarray:
        """Return the coefficients as columns x k, the intercept first."""
        coef = self.coef_.T if self.coef_.ndim == 2 else self.coef_[:, None]
        stacked = np.empty((self._coefficients.size, coef.shape[1]))
        stacked[0], stacked[1:] = self.intercept_, coef
        return stacked

    def _predict_table(self, table: Table, finish: Any = None) -> np.ndarray:
        """Return eta (rows x k), or what the routine in `finish` makes of it."""
        coef = self._coefficients.to_slots(self._stacked_coef())
        values, finite = self._schema.design(table).predict(
            coef, table.offset, self._threads, finish
        )
        if not finite:
            self._schema.refuse_non_finite(table.numbers)
        return values

    def _predict(self, X: Any, finish: Any = None) -> np.ndarray:
        source = self._open(X).for_prediction(bool(self._schema.factors))
        if isinstance(source, SparseSource) and self._schema.is_plain:
            values = predict_sparse(source.X, self._stacked_coef(), finish, self._threads)
        else:
            values = self._few_rows.predict(source, self.coef_, self.intercept_, finish)
        return self._predict_table(self._schema.read(source), finish) if values is None else values

    def _eta_form(self) -> tuple[tuple[int, ...], Any]:
        k = np.size(self.intercept_)
        return (k,) * (k > 1), np.float64

    @lazy_on_dask(_eta_form)
    def predict_link(self, X: Any) -> np.ndarray:
        """Return the linear predictor eta, with the offset and the log of the exposure.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)
            The rows to predict.

        Returns
        -------
        ndarray of shape (n_samples,), or (n_samples, n_classes) for more than two classes
            eta for each row.
        """
        eta = self._predict(X)
        return eta[:, 0] if eta.shape[1] == 1 else eta
