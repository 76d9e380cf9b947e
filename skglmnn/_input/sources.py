"""Arrays, sparse matrices and data frames behind one way of reading columns."""

import datetime
import functools
from typing import Annotated, Any, Literal

import narwhals.stable.v2 as nw
import numpy as np
import scipy.sparse as sp
from sklearn.utils import check_array

from .._design import DenseColumns
from .._numba.jit import Indices, array, kernel
from .._numba.pointers import pointer

Kind = Literal["number", "category", "text", "date"]
#: An integer for each row, -1 where the value is missing, and the label that each stands for.
Coded = tuple[np.ndarray, list[Any]]

_Columns = Annotated[np.ndarray, array(np.int32)]
# Below this many rows, visiting a frame's columns one by one costs more than copying it whole.
_FEW_ROWS = 32
_FEW_CELLS = 20_000
#: A sparse matrix with at most this many columns may be read as the dense one would be.
MAX_DENSIFIED = 128
_DATES = (datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64)


def _is_missing(value: Any) -> bool:
    return value is None or type(value).__name__ == "NAType" or value != value


def plain_label(label: Any) -> Any:
    """Make a level's label a string or a number, which is all that a saved model may hold."""
    label = label.item() if isinstance(label, np.number | np.bool_ | np.str_) else label
    return label if isinstance(label, str | int | float) else str(label)


def _object_kind(values: np.ndarray) -> Kind:
    kinds = set(map(type, values))
    if any(issubclass(kind, str | bytes) for kind in kinds):
        return "text"
    return "date" if any(issubclass(kind, _DATES) for kind in kinds) else "number"


def _native_numbers(values: np.ndarray) -> np.ndarray:
    """Return an array of a type that kernels can read."""
    kind = values.dtype.kind
    if kind == "O":
        try:
            return values.astype(np.float64)
        except TypeError:
            missing = np.vectorize(_is_missing, otypes=[bool])(values)
            return np.where(missing, np.nan, values).astype(np.float64)
    if kind == "c":
        raise ValueError("Complex data not supported")
    if kind == "b":
        return values.view(np.uint8)
    if kind not in "iuf" or values.dtype.char in "eg":
        return values.astype(np.float32 if values.dtype.char == "e" else np.float64)
    if not (values.dtype.isnative and values.flags.aligned):
        return values.astype(values.dtype.newbyteorder("="))
    return values


def _code_array(values: np.ndarray) -> Coded:
    if values.dtype.kind in "iuf" and len(values) > _FEW_ROWS:
        low, high = values.min(), values.max()
        if values.dtype.kind == "i" and int(high) - int(low) < len(values):
            return values.astype(np.int64, copy=False) - int(low), list(range(low, int(high) + 1))
        labels, codes = np.unique(values, return_inverse=True)
        if high != high:
            return np.where(codes == len(labels) - 1, -1, codes), labels[:-1].tolist()
        return codes, labels.tolist()
    items = values.tolist()
    present = [item for item in dict.fromkeys(items) if not _is_missing(item)]
    numbering = {item: code for code, item in enumerate(present)}
    return np.array([numbering.get(item, -1) for item in items], dtype=np.int64), present


class Source:
    """A 2-D NumPy array; subclasses read the other formats."""

    def __init__(self, X: Any, labels: list[Any] | None = None) -> None:
        self.X, self.labels = X, labels
        self.n_rows, self.n_columns = X.shape

    def special_kinds(self) -> dict[int, Kind]:
        """Return the kind of each column that does not hold numbers."""
        code = self.X.dtype.kind
        if code in "biuf":
            return {}
        if code != "O":
            return dict.fromkeys(range(self.n_columns), "date" if code in "mM" else "text")
        kinds = {j: _object_kind(self.X[:, j]) for j in range(self.n_columns)}
        return {j: kind for j, kind in kinds.items() if kind != "number"}

    def column(self, position: int) -> np.ndarray:
        """Return one column of numbers, with NaN for a missing one."""
        return _native_numbers(self.X[:, position])

    def numbers(self, positions: np.ndarray | None) -> Any:
        """Return some columns of numbers, or all for None, as `DenseColumns` or as CSR."""
        if self.X.dtype.kind in "biuf" or positions is None:
            return DenseColumns(_native_numbers(self.X), positions)
        return DenseColumns(_native_numbers(self.X[:, positions]))

    def coded(self, position: int) -> Coded:
        """Return one column as codes. Only a category's labels come in a meaningful order."""
        return _code_array(self.X[:, position])

    @property
    def is_small(self) -> bool:
        """Whether a dense copy of it all is quicker than a look at its parts."""
        return self.n_columns <= MAX_DENSIFIED and self.n_rows * self.n_columns <= _FEW_CELLS

    def for_prediction(self, has_factors: bool) -> Source:
        """Return the fastest reader, given that the columns' kinds are known."""
        return self


@kernel
def _has_duplicates(starts: Indices, columns: _Columns, n_columns: int) -> bool:
    # Most matrices are sorted, which shows without a branch: columns fall only between rows.
    entries, falls = pointer(columns), 0
    for entry in range(1, starts[-1]):
        falls += entries[entry] <= entries[entry - 1]
    for row in range(1, len(starts) if falls else 0):
        entry = min(max(starts[row], 1), starts[-1] - 1)
        begins = (starts[row - 1] < starts[row]) & (starts[row] < starts[-1])
        falls -= begins & (entries[entry] <= entries[entry - 1])
    rising = falls == 0
    last_row = np.empty(0 if rising else n_columns, np.int64)
    last_row[:] = -1
    for row in range(0 if rising else len(starts) - 1):
        for entry in range(starts[row], starts[row + 1]):
            if last_row[columns[entry]] == row:
                return True
            last_row[columns[entry]] = row
    return False


class SparseSource(Source):
    """A SciPy sparse matrix of any format."""

    @functools.cached_property
    def _rows(self) -> Any:
        """X as float64 CSR without duplicates."""
        matrix = sp.csr_array(self.X, dtype=np.float64)
        columns = np.ascontiguousarray(matrix.indices, np.int32)
        # SciPy would sort each row to find out, which can take longer than the fit.
        if _has_duplicates(matrix.indptr.astype(np.int64), columns, matrix.shape[1]):
            matrix = matrix.copy()
            matrix.sum_duplicates()
        return matrix

    def column(self, position: int) -> np.ndarray:
        return self._rows[:, [position]].toarray().ravel()

    def numbers(self, positions: np.ndarray | None) -> Any:
        return self._rows if positions is None else self._rows[:, positions]

    def coded(self, position: int) -> Coded:
        return _code_array(self.column(position))

    def for_prediction(self, has_factors: bool) -> Source:
        if not self.is_small:
            return self
        return Source(np.asarray(self.X.toarray(), np.float64), self.labels)


class FrameSource(Source):
    """Any frame that narwhals can read."""

    def __init__(self, X: Any) -> None:
        self.frame = nw.from_native(X, eager_only=True)
        super().__init__(X, self.frame.columns)

    def _series(self, position: int) -> Any:
        return self.frame.get_column(self.frame.columns[position])

    @functools.cached_property
    def _kinds(self) -> dict[int, Kind]:
        kinds: dict[int, Kind] = {}
        for position, dtype in enumerate(self.frame.schema.values()):
            if dtype.is_temporal():
                kinds[position] = "date"
            elif dtype in (nw.Categorical, nw.Enum):
                kinds[position] = "category"
            elif dtype == nw.String:
                kinds[position] = "text"
        return kinds

    def special_kinds(self) -> dict[int, Kind]:
        return self._kinds

    def column(self, position: int) -> np.ndarray:
        series = self._series(position)
        if series.dtype.is_temporal():
            raise TypeError("it holds dates")
        return _native_numbers(series.to_numpy())

    def numbers(self, positions: np.ndarray | None) -> Any:
        chosen = range(self.n_columns) if positions is None else positions
        columns = [self.column(position) for position in chosen]
        dtype = np.result_type(*{column.dtype for column in columns})
        return DenseColumns([column.astype(dtype, copy=False) for column in columns])

    def coded(self, position: int) -> Coded:
        series = self._series(position)
        if series.dtype.is_numeric():
            return _code_array(series.to_numpy())
        if series.dtype == nw.Enum:
            labels = list(series.dtype.categories)
        else:
            labels = sorted(series.unique().drop_nulls().to_list())
        if not labels:
            return np.full(self.n_rows, -1), []
        codes = series.replace_strict(labels, range(len(labels)), default=-1, return_dtype=nw.Int32)
        return codes.fill_null(-1).to_numpy(), labels

    def for_prediction(self, has_factors: bool) -> Source:
        if self.n_rows > _FEW_ROWS:
            return self
        return Source(np.array(self.frame.rows(), dtype=object), self.labels)


class PandasSource(FrameSource):
    """A pandas frame, whose codes and blocks narwhals cannot reach without a copy."""

    def __init__(self, X: Any) -> None:
        Source.__init__(self, X, X.columns.tolist())

    def _series(self, position: int) -> Any:
        return self._all_series[position]

    @functools.cached_property
    def _all_series(self) -> list[Any]:
        return [series for _, series in self.X.items()]

    @functools.cached_property
    def _dtypes(self) -> list[Any]:
        return self.X.dtypes.tolist()

    @property
    def is_sparse(self) -> bool:
        return all(getattr(dtype, "fill_value", 1) == 0 for dtype in self._dtypes)

    @functools.cached_property
    def _kinds(self) -> dict[int, Kind]:
        kinds: dict[int, Kind] = {}
        for position, dtype in enumerate(self._dtypes):
            if dtype.kind in "biufc":
                continue
            if dtype.name == "category":
                kinds[position] = "category"
            elif dtype.kind in "mM" or dtype.name.startswith("period"):
                kinds[position] = "date"
            elif dtype.type is str:
                kinds[position] = "text"
            elif (kind := _object_kind(self._series(position).to_numpy(object))) != "number":
                kinds[position] = kind
        return kinds

    def column(self, position: int) -> np.ndarray:
        series = self._series(position)
        if series.dtype.kind in "mM":
            raise TypeError("it holds dates")
        return _native_numbers(series.to_numpy())

    def numbers(self, positions: np.ndarray | None) -> Any:
        plain = all(isinstance(dtype, np.dtype) and dtype.kind in "iuf" for dtype in self._dtypes)
        if plain and self.n_rows < 20_000:
            return DenseColumns(_native_numbers(self.X.to_numpy()), positions)
        return super().numbers(positions)

    def coded(self, position: int) -> Coded:
        series = self._series(position)
        if series.dtype.name == "category":
            return series.array.codes, series.array.categories.tolist()
        codes, labels = series.factorize()
        return codes, labels.tolist()

    def for_prediction(self, has_factors: bool) -> Source:
        if self.n_rows > _FEW_ROWS and (has_factors or not self.is_small):
            return self
        values = self.X.to_numpy()
        return self if values.dtype.kind in "mM" else Source(values, self.labels)


def _refuse_shape(X: Any) -> None:
    """Raise scikit-learn's own error for an empty, complex or not 2-D input."""
    check_array(X, accept_sparse=True, dtype=None, ensure_all_finite=False, input_name="X")
    raise ValueError(f"X must be a table of real numbers or labels, not of shape {X.shape}.")


def is_dask(X: Any) -> bool:
    """Tell a Dask collection without importing Dask."""
    return type(X) is not np.ndarray and hasattr(type(X), "__dask_graph__")


def open_source(X: Any) -> Source:
    """Wrap whatever the user passed as X, unless it is wrapped already."""
    if type(X) is not np.ndarray:
        if isinstance(X, Source):
            return X
        if sp.issparse(X):
            if X.ndim != 2 or 0 in X.shape or X.dtype.kind == "c":
                _refuse_shape(X)
            return SparseSource(X)
        if nw.dependencies.is_into_dataframe(X):
            if 0 in X.shape:
                _refuse_shape(np.empty(X.shape))
            if not nw.dependencies.is_pandas_dataframe(X):
                return FrameSource(X)
            source = PandasSource(X)
            if source.n_rows > _FEW_ROWS and not source.is_small and source.is_sparse:
                return SparseSource(X.sparse.to_coo(), source.labels)
            return source
        if is_dask(X):
            raise TypeError(
                "This would gather all rows of a Dask collection on one machine. "
                "Pass X.compute() if they fit in memory, or a sample."
            )
        if isinstance(X, nw.LazyFrame) or nw.dependencies.is_polars_lazyframe(X):
            raise TypeError("X is a lazy frame: pass X.collect().")
        values = (
            np.ma.filled(X.astype(np.float64), np.nan) if np.ma.isMaskedArray(X) else np.asarray(X)
        )
        # NumPy turns every number of a list into text if one entry is text.
        X = np.array(X, dtype=object) if values.dtype.kind in "US" else values
    if X.ndim != 2 or X.size == 0 or X.dtype.kind == "c":
        _refuse_shape(X)
    return Source(X)
