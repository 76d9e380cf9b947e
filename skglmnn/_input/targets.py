"""Reading y, `sample_weight` and `class_weight`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.utils import column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from .sources import Source, is_dask, plain_label


def _as_array(values: Any, name: str, n_rows: int) -> np.ndarray:
    if is_dask(values):
        raise TypeError(f"{name} is a Dask collection, so X must be one too.")
    values = values.toarray() if sp.issparse(values) else np.asarray(values)
    if values.ndim == 0 or len(values) != n_rows:
        raise ValueError(
            "Found input variables with inconsistent numbers of samples: "
            f"X has {n_rows} rows, but {name} has shape {values.shape}."
        )
    if values.dtype.kind == "c":
        raise ValueError(f"Complex data not supported, but {name} is complex.")
    return values


def as_numbers(values: np.ndarray, name: str) -> np.ndarray:
    """Convert to contiguous float64, with NaN for a missing value."""
    if values.dtype.kind in "mM":
        raise ValueError(f"{name} must hold numbers, not dates or times.")
    try:
        if values.dtype.kind == "O":
            values = Source(values.reshape(-1, 1)).column(0).reshape(values.shape)
        return np.ascontiguousarray(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold numbers: {error}") from None


def finite_range(values: np.ndarray, name: str) -> tuple[float, float]:
    """Return the smallest and largest value, and refuse NaN and infinity."""
    low, high = float(values.min()), float(values.max())
    if not -np.inf < low <= high < np.inf:
        raise ValueError(f"Input {name} contains {'NaN' if low != low else 'infinity'}.")
    return low, high


def read_weights(sample_weight: Any, n_rows: int, allow_all_zero: bool = False) -> Any:
    """Return the weights as float64, or None if there are none."""
    if sample_weight is None:
        return None
    if np.isscalar(sample_weight):
        sample_weight = np.full(n_rows, sample_weight)
    weight = as_numbers(_as_array(sample_weight, "sample_weight", n_rows), "sample_weight")
    if weight.ndim != 1:
        raise ValueError(f"sample_weight must be 1D, but has shape {weight.shape}.")
    low, high = finite_range(weight, "sample_weight")
    if low < 0:
        raise ValueError(f"sample_weight must not be negative, but holds {low:g}.")
    if high == 0 and not allow_all_zero:
        raise ValueError("sample_weight must hold at least one non-zero weight.")
    return weight


def read_target(y: Any, n_rows: int, multi_output: bool = False) -> np.ndarray:
    """Return y as an array of its own type: 1-D, or 2-D if `multi_output` allows."""
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    values = _as_array(y, "y", n_rows)
    if values.ndim == 1 or (multi_output and values.ndim == 2 and values.shape[1] > 1):
        return values
    return column_or_1d(values, warn=True)


def find_classes(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted classes, and each row's class number."""
    if y.dtype.kind in "biuf":
        low, high = finite_range(y, "y")
        # Counting is far quicker than the sort in np.unique.
        if high - low < 1000 and abs(low) < 2**50:
            codes = y.astype(np.intp, copy=False)
            if y.dtype.kind != "f" or np.array_equal(codes, y):
                codes = codes - int(low) if low else codes
                seen = np.arange(int(high - low) + 1)
                if len(seen) > 2 and len(present := np.flatnonzero(np.bincount(codes))) < len(seen):
                    seen[present] = np.arange(len(present))
                    return (present + int(low)).astype(y.dtype), seen[codes]
                return (seen + int(low)).astype(y.dtype), codes
    elif y.dtype.kind == "O":
        codes, labels = Source(y.reshape(-1, 1)).coded(0)
        if codes.min() < 0:
            raise ValueError("Input y contains NaN: every row needs a class.")
        kinds = {isinstance(label, str) for label in labels}
        if len(kinds) > 1:
            raise ValueError("Unknown label type: y mixes text and numbers.")
        classes, ranks = find_classes(np.array(labels))
        return classes.astype(object) if True in kinds else classes, ranks[codes]
    if y.dtype.kind not in "US":
        check_classification_targets(y)
    return np.unique(y, return_inverse=True)


def encode_classes(y: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Return each row's number among known classes."""
    is_whole = y.dtype.kind in "biu" and classes.dtype.kind in "biu"
    if is_whole and classes[0] == 0 <= y.min() and y.max() <= classes[-1] == len(classes) - 1:
        return y.astype(np.intp, copy=False)
    present, codes = find_classes(y)
    if np.array_equal(present, classes):
        return codes
    numbering = {label: code for code, label in enumerate(classes.tolist())}
    if unknown := [label for label in present.tolist() if label not in numbering]:
        raise ValueError(f"y holds classes that the model does not know: {unknown[:5]}.")
    return np.array([numbering[label] for label in present.tolist()])[codes]


def refuse_one_class(classes: np.ndarray) -> None:
    """Refuse a y from which no classifier can be learned."""
    if len(classes) < 2:
        raise ValueError(f"y has only one class, {classes.tolist()[0]!r}; at least two are needed.")


def code_target(y: np.ndarray, classify: bool, classes: Any) -> tuple[np.ndarray, Any, Any]:
    """Return y as float64 quantities or class numbers, their range, and the classes.

    Classes that are not given are found. A 2-D y holds numbers in any case.
    """
    if not (classify and y.ndim == 1):
        y = as_numbers(y, "y")
        return y, finite_range(y, "y"), classes
    if classes is None:
        classes, codes = find_classes(y)
        refuse_one_class(classes)
    else:
        codes = encode_classes(y, classes)
    return codes.astype(np.float64), (0.0, len(classes) - 1.0), classes


def class_factors(class_weight: Any, classes: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Return the factor on each class's weights, given the classes' total sample weights."""
    if isinstance(class_weight, str) and class_weight == "balanced":
        return totals.sum() / (len(classes) * totals)
    if not isinstance(class_weight, Mapping):
        raise ValueError(f"class_weight must be None, 'balanced' or a dict; got {class_weight!r}.")
    labels = classes.tolist()
    given = {plain_label(label): value for label, value in class_weight.items()}
    # A fold may lack a rare class, so an unknown label is a mistake only if a class goes without.
    unknown = [label for label in given if label not in labels]
    if unknown and any(label not in given for label in labels):
        raise ValueError(f"class_weight names {unknown}, but the classes in y are {labels[:20]}.")
    factors = np.array([given.get(label, 1.0) for label in labels], dtype=np.float64)
    if not (np.isfinite(factors).all() and factors.min() > 0):
        raise ValueError("class_weight must be positive and finite for every class.")
    return factors
