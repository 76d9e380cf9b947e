"""Which coefficient belongs to which column of X, and to which level."""

import functools

import numpy as np

from ._input import Schema


class CoefficientMap:
    """The order of `coef_`: X's columns in turn, with a factor's levels in its place.

    Row 0 of every array here is the intercept.

    Parameters
    ----------
    schema : Schema
    references : positions of the factors whose first level has no coefficient
    """

    def __init__(self, schema: Schema, references: list[int]) -> None:
        self.schema, self.references = schema, references
        #: Each coefficient's slot in `Schema.design`, or None where they are the same.
        self.slots: np.ndarray | None = None
        #: Each factor's first slot.
        self.starts = [1 + len(schema.numeric)]
        if not schema.factors:
            self.size = self.starts[0]
            return
        slots, owners = [np.arange(self.starts[0])], [np.append(-1, schema.numeric)]
        for factor in schema.factors:
            first, stop = self.starts[-1], self.starts[-1] + len(factor.levels)
            slots.append(np.arange(first + (factor.position in references), stop))
            owners.append(np.full(len(slots[-1]), factor.position))
            self.starts.append(stop + 1)
        self._slot_owners = np.concatenate(owners)
        self._order = np.argsort(self._slot_owners, kind="stable")
        self.slots = np.concatenate(slots)[self._order]
        self.size = len(self.slots)

    @functools.cached_property
    def owners(self) -> np.ndarray:
        """Each coefficient's column of X; -1 for the intercept."""
        if self.slots is None:
            return np.append(-1, self.schema.numeric)
        return self._slot_owners[self._order]

    @functools.cached_property
    def names(self) -> np.ndarray:
        schema = self.schema
        names = ["intercept", *map(schema.name, schema.numeric.tolist())]
        for factor in schema.factors:
            column = schema.name(factor.position)
            names += [f"{column}[{'missing' if x is None else x}]" for x in (*factor.levels, None)]
        everything = np.array(names, dtype=object)
        return everything if self.slots is None else everything[self.slots]

    def to_slots(self, coef: np.ndarray) -> np.ndarray:
        """Spread coef (size x k) over the slots; an unseen level gets the average effect."""
        if self.slots is None:
            return coef
        spread = np.zeros((self.starts[-1], coef.shape[1]))
        spread[self.slots] = coef
        for factor, first, stop in zip(
            self.schema.factors, self.starts, self.starts[1:], strict=False
        ):
            spread[stop - 1] = np.einsum("l,lk->k", factor.shares, spread[first : stop - 1])
        return spread
