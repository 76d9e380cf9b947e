"""Results as plain text, as HTML and as data frames."""

import html
import math
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np

_MOST_ROWS_SHOWN = 200


def show(value: Any, digits: int = 4) -> str:
    """Format one cell. What is not known stays blank."""
    if isinstance(value, str):
        return value
    if math.isnan(value):
        return ""
    if value == 0 or math.isinf(value) or (isinstance(value, int | np.integer)):
        return f"{value + 0:,.0f}"
    if not 1e-4 <= abs(value) < 1e9:
        return f"{value:.{digits - 1}e}"
    return f"{value:,.{max(0, digits - 1 - math.floor(math.log10(abs(value))))}f}"


def _show_probability(value: float) -> str:
    return "<1e-16" if value < 1e-16 else show(value, 2 if value < 1e-4 else 3)


class Report:
    """A table with a row for each of `names`, a title and facts above it, and notes below."""

    names: np.ndarray
    notes: Sequence[str] = ()
    _title: str

    def _columns(self) -> dict[str, tuple[str, np.ndarray]]:
        """Map each column's name in a frame to its heading in print, and its values."""
        raise NotImplementedError

    def _facts(self) -> dict[str, str]:
        return {}

    def _rows_shown(self) -> np.ndarray:
        return np.arange(len(self.names))

    def to_frame(self) -> Any:
        """Return the table as a pandas data frame.

        Returns
        -------
        pandas.DataFrame
            A row for each of `names`.
        """
        import pandas as pd

        columns = {name: values for name, (_, values) in self._columns().items()}
        return pd.DataFrame(columns, index=pd.Index(self.names, name="term"))

    def _cells(self) -> tuple[list[list[str]], list[str]]:
        """Return the printed columns, each with its heading first, and the notes."""
        wanted, notes = self._rows_shown(), list(self.notes)
        rows = wanted[:_MOST_ROWS_SHOWN]
        if len(rows) < len(self.names):
            notes.append(f"Showing {len(rows):,} of {len(self.names):,} terms; to_frame() has all.")
        columns = [["", *(" ".join(str(name).splitlines()) for name in self.names[rows])]]
        for name, (heading, values) in self._columns().items():
            cells = list(map(_show_probability if name == "p_value" else show, values[rows]))
            columns += [[heading, *cells]] * any(cells)
        return columns, notes

    def __repr__(self) -> str:
        (names, *others), notes = self._cells()
        columns = [[name.ljust(max(map(len, names))) for name in names]]
        for column in others:
            columns.append([cell.rjust(max(map(len, column))) for cell in column])
        heading, *body = ("  ".join(row) for row in zip(*columns, strict=True))
        width = max(len(heading), 72)
        facts = [f"{name} {value}".replace(" ", "\0") for name, value in self._facts().items()]
        wrap = textwrap.TextWrapper(width, break_on_hyphens=False).wrap
        above = [line.replace("\0", " ") for line in wrap("   ".join(facts))]
        below = [line for note in notes for line in wrap(note)]
        table = [heading, "-" * len(heading), *body]
        parts = [self._title, *above], table, below
        return "\n\n".join("\n".join(map(str.rstrip, part)) for part in parts if part)

    def _repr_html_(self) -> str:
        def escape(text: str) -> str:
            return html.escape(text).replace("$", "<span>$</span>")  # or notebooks see mathematics

        def row(cells: Sequence[str], tag: str) -> str:
            name, *values = map(escape, cells)
            values = [f'<{tag} style="text-align:right;padding:0 .6em">{v}</{tag}>' for v in values]
            return f'<tr><th style="text-align:left">{name}</th>{"".join(values)}</tr>'

        columns, notes = self._cells()
        heading, *body = zip(*columns, strict=True)
        pairs = (escape(" ".join(fact)) for fact in self._facts().items())
        facts = ", ".join(f'<span style="white-space:nowrap">{pair}</span>' for pair in pairs)
        return (
            f"<div><p><strong>{escape(self._title)}</strong><br>{facts}</p><table>"
            f"<thead>{row(heading, 'th')}</thead>"
            f"<tbody>{''.join(row(cells, 'td') for cells in body)}</tbody></table>"
            f"{''.join(f'<p><small>{escape(note)}</small></p>' for note in notes)}</div>"
        )
