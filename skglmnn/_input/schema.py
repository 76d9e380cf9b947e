"""What each column of X is for, as learned at `fit`, and tables read by it."""

import functools
import warnings
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from .._design import DenseColumns, Design
from ..exceptions import UnseenLevelWarning
from .levels import Factor, count_levels, why_not_a_factor
from .sources import Source


class Table(NamedTuple):
    """X as models read it. Its numbers have not been checked: see `Schema.refuse_non_finite`."""

    n_rows: int
    #: The numeric columns: `DenseColumns`, float64 CSR without duplicates, or None.
    numbers: Any
    #: int32, factors x rows, or None. An unseen level's code is the number of known levels.
    codes: np.ndarray | None
    #: The offset plus the log of the exposure, or None.
    offset: np.ndarray | None

    def take(self, rows: np.ndarray) -> Table:
        """Keep some rows, given by their numbers."""
        numbers, codes, offset = self[1:]
        if numbers is not None:
            numbers = numbers.take(rows) if isinstance(numbers, DenseColumns) else numbers[rows]
        codes = None if codes is None else codes.take(rows, axis=1)
        return Table(len(rows), numbers, codes, None if offset is None else offset[rows])


def find_column(source: Source, column: Any, parameter: str) -> int:
    """Return the position of a column that a parameter names by label or by position."""
    labels, n_columns = source.labels or [], source.n_columns
    if isinstance(column, str):
        if column in labels:
            return labels.index(column)
        cause = "X has no such column" if labels else "X has no column names, so give a position"
        raise ValueError(f"{parameter} names {column!r}, but {cause}.")
    if not isinstance(column, Integral) or isinstance(column, bool):
        raise ValueError(
            f"{parameter} must name a column of X, by label or position; got {type(column)}."
        )
    if not -n_columns <= int(column) < n_columns:
        raise ValueError(f"{parameter} is position {column}, but X has {n_columns} columns.")
    if column in labels and labels.index(column) != int(column) % n_columns:
        raise ValueError(
            f"{parameter}={column} is one column's label and another's position. "
            "Give the columns string names."
        )
    return int(column) % n_columns


def _marked_columns(source: Source, marked: Any) -> set[int]:
    if marked is None or (isinstance(marked, str) and marked == "from_dtype"):
        return set()
    if isinstance(marked, str) or not np.iterable(marked):
        raise ValueError(
            "categorical_features must be 'from_dtype', a list of labels or positions, "
            f"or a boolean mask; got {marked!r}."
        )
    if (mask := np.asarray(marked)).dtype == bool:
        if len(mask) != source.n_columns:
            raise ValueError("A mask in categorical_features needs one entry for each column.")
        return set(np.flatnonzero(mask).tolist())
    return {find_column(source, column, "categorical_features") for column in marked}


class Roles(NamedTuple):
    """What the parameters and the columns' types settle before any value is read."""

    #: For each factor's position: "category" keeps its own order, and "text" must be plausible.
    factors: dict[int, str]
    offset: int | None
    exposure: int | None


@dataclass
class Schema:
    """The columns that a model was fitted on."""

    n_features: int
    names: list[str] | None
    factors: list[Factor]
    offset: int | None = None
    exposure: int | None = None

    @staticmethod
    def roles(source: Source, estimator: Any) -> Roles:
        """Settle each column's role from `offset`, `exposure` and `categorical_features`."""
        kinds, marked = (
            source.special_kinds(),
            _marked_columns(source, estimator.categorical_features),
        )
        offset, exposure = (
            None if column is None else find_column(source, column, parameter)
            for parameter, column in (
                ("offset", estimator.offset),
                ("exposure", estimator.exposure),
            )
        )
        if offset is not None and offset == exposure:
            raise ValueError("offset and exposure name the same column.")
        factors: dict[int, str] = {}
        for position in sorted({*kinds, *marked}):
            kind, name = kinds.get(position), (source.labels or range(position + 1))[position]
            if position in (offset, exposure):
                raise ValueError(f"Column {name!r} is an offset or exposure: it must hold numbers.")
            if kind == "date" and position not in marked:
                raise ValueError(
                    f"Column {name!r} holds dates or times. Turn it into numbers (such as days "
                    "since a start) or categories (such as the month), or drop it."
                )
            factors[position] = "marked" if position in marked and kind != "category" else str(kind)
        return Roles(factors, offset, exposure)

    @classmethod
    def from_counts(
        cls, source: Source, roles: Roles, counts: dict[int, dict[Any, float]], n_rows: int
    ) -> Schema:
        """Build it from the weight of each factor's labels in the `n_rows` training rows."""
        labels = source.labels
        is_text = {isinstance(label, str) for label in labels or ()}
        if len(is_text) > 1:
            raise TypeError(
                "Feature names are only supported if all input features have string names. "
                "Convert them with X.columns = X.columns.astype(str)."
            )
        names = [str(label) for label in labels] if labels and True in is_text else None
        if names and len(set(names)) < len(names):
            twice = next(name for name in names if names.count(name) > 1)
            raise ValueError(f"Expected unique column names, but X has {twice!r} more than once.")
        factors = [
            Factor.from_counts(position, counts[position], kind == "category")
            for position, kind in roles.factors.items()
        ]
        schema = cls(source.n_columns, names, factors, roles.offset, roles.exposure)
        for factor in factors:
            is_text_column = roles.factors[factor.position] == "text"
            if is_text_column and (cause := why_not_a_factor(factor.levels, n_rows)):
                raise ValueError(
                    f"Column {schema.name(factor.position)!r} {cause}, "
                    "or list it in categorical_features if its values are categories."
                )
        return schema

    @classmethod
    def learn(
        cls, source: Source, estimator: Any, weight: np.ndarray | None, rows: np.ndarray | None
    ) -> tuple[Schema, Table]:
        """Learn the columns from the `rows` that have weight (None for all), and read those."""
        roles = cls.roles(source, estimator)
        coded = {position: source.coded(position) for position in roles.factors}
        counts = {position: count_levels(column, weight) for position, column in coded.items()}
        schema = cls.from_counts(
            source, roles, counts, source.n_rows if rows is None else len(rows)
        )
        return schema, schema.read(source, rows, coded)

    def to_state(self) -> dict[str, Any]:
        """Return it as plain data."""
        factors = [[factor.position, factor.levels, factor.shares] for factor in self.factors]
        state = {"n_features": self.n_features, "names": self.names, "factors": factors}
        return {**state, "offset": self.offset, "exposure": self.exposure}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Schema:
        """Undo `to_state`."""
        return cls(**{**state, "factors": [Factor(*factor) for factor in state["factors"]]})

    def name(self, position: int) -> str:
        """Name a column of X."""
        return self.names[position] if self.names else f"x{position}"

    @functools.cached_property
    def is_plain(self) -> bool:
        """Whether every column is a number with a coefficient."""
        return not self.factors and self.offset is None and self.exposure is None

    @functools.cached_property
    def numeric(self) -> np.ndarray:
        """The positions of the columns in `Table.numbers`."""
        if self.is_plain:
            return np.arange(self.n_features)
        others = [factor.position for factor in self.factors] + [self.offset, self.exposure]
        return np.delete(np.arange(self.n_features), [j for j in others if j is not None])

    def _read_column(self, source: Source, position: int) -> np.ndarray:
        try:
            return source.column(position)
        except (TypeError, ValueError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"Column {self.name(position)!r} must hold numbers: {error}") from None

    def _read_offset(self, source: Source, rows: np.ndarray | None) -> np.ndarray | None:
        total = None
        for role, position in (("offset", self.offset), ("exposure", self.exposure)):
            if position is None:
                continue
            values = self._read_column(source, position)
            values = np.ascontiguousarray(values if rows is None else values[rows], np.float64)
            floor = 0 if role == "exposure" else -np.inf
            for value in (values.min(initial=1), values.max(initial=1)):
                if not floor < value < np.inf:
                    raise ValueError(
                        f"The {role} column {self.name(position)!r} must be "
                        f"{'positive and ' * (floor == 0)}finite, but holds "
                        f"{'NaN' if value != value else value}."
                    )
            values = np.log(values) if role == "exposure" else values
            total = values if total is None else total + values
        return total

    def code_factors(self, source: Source) -> dict[int, Any]:
        """Return the factors' columns as `Source.coded` does."""
        return {factor.position: source.coded(factor.position) for factor in self.factors}

    def read_numbers(self, source: Source, rows: np.ndarray | None, positions: np.ndarray) -> Table:
        """Read the numeric columns at some positions, and the offset."""
        numbers = None
        if len(positions):
            try:
                numbers = source.numbers(None if len(positions) == self.n_features else positions)
            except TypeError, ValueError:
                for position in positions:
                    self._read_column(source, position)
                raise
        table = Table(source.n_rows, numbers, None, None)
        table = table if rows is None else table.take(rows)
        return table if self.is_plain else table._replace(offset=self._read_offset(source, rows))

    def read(
        self, source: Source, rows: np.ndarray | None = None, coded: dict[int, Any] | None = None
    ) -> Table:
        """Read some rows, or all. Unless the columns come `coded`, unseen levels get a warning."""
        table = self.read_numbers(source, rows, self.numeric)
        if not self.factors:
            return table
        codes = np.empty((len(self.factors), source.n_rows), dtype=np.int32)
        for factor, out in zip(self.factors, codes, strict=True):
            column = coded[factor.position] if coded else source.coded(factor.position)
            if (unseen := factor.encode(column, out)) and not coded:
                self._warn_unseen(factor, unseen)
        return table._replace(codes=codes if rows is None else codes.take(rows, axis=1))

    def _warn_unseen(self, factor: Factor, labels: list[Any]) -> None:
        shown = ", ".join("missing" if label is None else repr(label) for label in labels[:5])
        more = f" and {len(labels) - 5} more" * (len(labels) > 5)
        warnings.warn(
            f"Column {self.name(factor.position)!r} holds levels not seen in training: "
            f"{shown}{more}. They get the column's average effect.",
            UnseenLevelWarning,
            stacklevel=5,
        )

    def refuse_non_finite(self, numbers: Any, allow_nan: bool = False) -> None:
        """Name the first column of `Table.numbers` with NaN or infinity, if there is one.

        Models call this once their sums come out other than finite, which spares X a pass.
        """
        is_bad = np.isinf if allow_nan else lambda values: ~np.isfinite(values)
        if isinstance(numbers, DenseColumns):
            columns = ((j, numbers.column(j)) for j in range(numbers.shape[1]))
        elif numbers is not None:
            entries = np.flatnonzero(is_bad(numbers.data))[:1]
            columns = ((numbers.indices[entry], numbers.data[[entry]]) for entry in entries)
        else:
            return
        for index, values in columns:
            bad = values[is_bad(values)]
            if len(bad):
                problem = (
                    "NaN. Fill in the missing numbers (as SimpleImputer does), drop those rows, "
                    "or use DeepGLMNetwork, which accepts them"
                    if np.isnan(bad[0])
                    else "infinity. Replace it, or drop those rows"
                )
                raise ValueError(f"Column {self.name(self.numeric[index])!r} of X holds {problem}.")

    def design(self, table: Table, slots: np.ndarray | None = None) -> Design:
        """View a table as a design matrix, with a slot for each factor's unseen levels."""
        level_counts = [len(factor.levels) + 1 for factor in self.factors]
        return Design(table.n_rows, table.numbers, table.codes, level_counts, slots)
