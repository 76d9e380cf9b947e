"""What every estimator shares: becoming fitted at once, reading new rows, and its saved form."""

import copy
import functools
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from ._input import Schema, Table, Training, open_source, read_training
from ._input.sources import Source, is_dask
from ._numba.threads import count_threads

#: The version of the saved form. Raise it, with a migration, when that form changes.
FORMAT_VERSION = 1


def lazy_on_dask[Method: Callable[..., Any]](
    form: Callable[[Any], tuple[tuple[int, ...], Any]],
) -> Callable[[Method], Method]:
    """Make a method of X alone return a lazy array for a Dask collection.

    `form(estimator)` gives the shape and the dtype of one row's result.
    """

    def decorate(method: Any) -> Any:
        @functools.wraps(method)
        def either(self: Any, X: Any) -> Any:
            if not is_dask(X):
                return method(self, X)
            from ._dask import map_partitions

            self._check_columns(X)
            # A copy, as the estimator may be refitted before the result is computed.
            frozen = copy.copy(self).set_params(n_threads=1)
            return map_partitions(getattr(frozen, method.__name__), X, *form(self))

        return either

    return decorate


class BaseModel(BaseEstimator):
    """Base class of the estimators.

    Fitted attributes are plain data. Whatever else a fitted model needs is named in `_derived`,
    built by `_derive`, and left out of a saved model.
    """

    _derived: ClassVar[tuple[str, ...]] = ()
    _schema: Schema
    n_threads: int | None

    def _derive(self) -> None:
        """Build the `_derived` attributes from the fitted ones."""

    def _set_fitted(self, schema: Schema, **attributes: Any) -> None:
        """Become fitted in one step, so that a refused or interrupted fit changes nothing."""
        fitted = object.__new__(type(self))
        state = {name: value for name, value in vars(self).items() if not name.endswith("_")}
        state.update(attributes, _schema=schema, n_features_in_=schema.n_features)
        if schema.names is not None:
            state["feature_names_in_"] = np.array(schema.names, dtype=object)
        fitted.__dict__ = state
        fitted._derive()
        self.__dict__ = state

    def __sklearn_is_fitted__(self) -> bool:
        return "_schema" in vars(self)

    def _check_fitted(self) -> None:
        if "_schema" not in vars(self):
            check_is_fitted(self)

    @property
    def _threads(self) -> int:
        return count_threads(self.n_threads)

    def _open(self, X: Any) -> Source:
        """Wrap new rows, whose columns must be those of `fit`."""
        self._check_fitted()
        if isinstance(X, Source):
            return X
        source, schema = open_source(X), self._schema
        if source.labels != schema.names or source.n_columns != schema.n_features:
            # scikit-learn words the warnings and errors, but takes too long to find there are none.
            validate_data(
                self, X if source.labels else source.X, reset=False, skip_check_array=True
            )
        return source

    def _check_columns(self, X: Any) -> None:
        """Refuse rows, in memory or on Dask, whose columns are not those of `fit`."""
        if not is_dask(X):
            self._open(X)
        elif hasattr(X, "columns"):
            from dask.dataframe.utils import make_meta, meta_nonempty

            self._open(meta_nonempty(make_meta(X)))
        else:
            self._open(np.empty((1, *X.shape[1:])))

    def _read(self, X: Any) -> Table:
        """Read new rows. Their numbers are not yet checked for NaN and infinity."""
        source = self._open(X).for_prediction(bool(self._schema.factors))
        return self._schema.read(source)

    def _read_labelled(self, X: Any, y: Any, sample_weight: Any = None, **options: Any) -> Training:
        """Read new rows with their targets, as `fit` read the old."""
        source, classes = self._open(X), getattr(self, "classes_", None)
        return read_training(
            self, source, y, sample_weight, classify=classes is not None, schema=self._schema,
            classes=classes, **options,
        )  # fmt: skip

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in vars(self).items() if name not in self._derived}
        if "_schema" in state:
            state["_schema"] = self._schema.to_state()
        return {**state, "format_version": FORMAT_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        version = state.pop("format_version")
        if version > FORMAT_VERSION:
            raise ValueError(
                f"This {type(self).__name__} was saved in format {version} by a newer skglmnn; "
                f"this one reads formats up to {FORMAT_VERSION}. Upgrade skglmnn to load it."
            )
        self.__dict__.update(state)
        if "_schema" in state:
            self._schema = Schema.from_state(state["_schema"])
            self._derive()
