"""Each family's parameters, laid out from what the family declares: a row for a quantity, a column for a component."""

from collections.abc import Iterator, Sequence

import numpy as np

from emfit.arrays import Floats, Ints
from emfit.data.transforms import Transform
from emfit.model.families.base.family import Family
from emfit.model.parameters import FREE, PositiveDefinite, Probability, Simplex
from emfit.report.estimates import Estimates, Parameters, singular
from emfit.report.table import Table

_MANY = 100  # symbols or pairs of columns, past which only the leading ones are shown
_LEADING = 30


def emission_tables(
    blocks: Sequence[Family], parameters: Parameters, header: Sequence[str], transform: Transform | None
) -> Iterator[Table]:
    """One table for each family, and one for any correlations."""
    families: dict[str, list[_Block]] = {}
    for number, family in enumerate(blocks):
        estimates = {name: parameters["emissions", number, name] for name in family.declared()}
        families.setdefault(_title(family), []).append(_Block(family, estimates, transform))
    for title, group in families.items():
        rows = [row for block in group for row in block.rows()]
        yield Table(title, header, rows, [note for block in group for note in block.notes])
        for block in group:
            yield from block.correlations(header)


def column_labels(family: Family, transform: Transform | None) -> list[str]:
    """The columns as the model sees them. Symbols are never transformed."""
    return [transform.label(name) if transform and not family.symbolic else name for name in family.columns]


def spreads(family: Family) -> Floats | None:
    """(k, d): each component's width in each column, where a matrix gives it."""
    name = _matrix_name(family)
    return None if name is None else np.sqrt(np.diagonal(family.parameters[name], axis1=1, axis2=2))


def _matrix_name(family: Family) -> str | None:
    declared = family.declared().items()
    return next((name for name, each in declared if isinstance(each.constraint, PositiveDefinite)), None)


def _title(family: Family) -> str:
    structure = getattr(family, "covariance", None)
    return f"Family {family.name}" + (f", covariance {structure}" if structure else "")


def _leading(strengths: Floats) -> Ints:
    return np.arange(len(strengths)) if len(strengths) <= _MANY else np.argsort(-strengths, kind="stable")[:_LEADING]


class _Block:
    def __init__(self, family: Family, estimates: dict[str, Estimates], transform: Transform | None) -> None:
        self.family, self.estimates, self.columns = family, estimates, column_labels(family, transform)
        self.notes: list[str] = []

    def rows(self) -> Iterator[list[str]]:
        columns = self.columns
        for name, declared in self.family.declared().items():
            estimates, word = self.estimates[name], singular(name)
            if declared.axes == ("k",):
                subject = " of " + columns[0] if len(columns) == 1 or not self.family.joint else ""
                yield [word + subject, *self._cells(name, estimates)]
            elif declared.axes == ("k", "d"):
                for i, column in enumerate(columns):
                    yield [f"{word} of {column}", *self._cells(name, estimates[:, i], i)]
            elif declared.axes == ("k", "d", "d"):
                word = "sd" if word == "covariance" else word
                for i, column in enumerate(columns):
                    yield [f"{word} of {column}", *estimates[:, i, i].roots().amounts()]
            else:
                yield from self._by_symbol(name, getattr(self.family, declared.axes[-1]))

    def _by_symbol(self, name: str, symbols: Sequence[str]) -> Iterator[list[str]]:
        column, estimates = self.family.columns[0], self.estimates[name]
        shown = _leading(estimates.values.max(axis=0))
        if len(shown) < len(symbols):
            self.notes.append(f"The {len(shown)} likeliest of the {len(symbols):,} symbols of {column} are shown.")
        for i in shown:
            yield [f"P({column} = {symbols[i]})", *self._cells(name, estimates[:, i])]

    def _cells(self, name: str, estimates: Estimates, column: int = 0) -> list[str]:
        constraint = self.family.declared()[name].constraint
        if isinstance(constraint, Probability | Simplex):
            return estimates.chances()
        if constraint is not FREE:
            return estimates.amounts()
        # A location's size says nothing of the digits that matter: its width does, or else the gap to the others.
        if (widths := spreads(self.family)) is not None:
            return estimates.amounts(widths[:, column])
        size = np.abs(estimates.values).max()
        return estimates.amounts(np.full(self.family.k, min(size, 10 * np.ptp(estimates.values) or size)))

    def correlations(self, header: Sequence[str]) -> Iterator[Table]:
        name, widths, columns = _matrix_name(self.family), spreads(self.family), self.columns
        if name is None or widths is None:
            return
        first, second = np.triu_indices(len(columns), 1)
        pairs, scales = self.estimates[name][:, first, second], widths[:, first] * widths[:, second]
        if not pairs.values.any():
            return
        correlations = pairs.values / scales
        shown = _leading(np.abs(correlations).max(axis=0))
        labels = {i: f"{columns[first[i]]}, {columns[second[i]]}" for i in shown}
        notes = [f"The {len(shown)} strongest of {len(first):,} pairs are shown."] * (len(shown) < len(first))
        rows = [[labels[i], *(f"{value:z.3f}" for value in correlations[:, i])] for i in shown]
        if len(header) > 2 and all(len(set(row[1:])) == 1 for row in rows):
            yield Table("Correlations", (header[0], "all"), [row[:2] for row in rows], notes)
        else:
            yield Table("Correlations", header, rows, notes)
        if pairs.has_uncertainty:  # which is known for the matrix's own entries, and not for the correlations
            rows = [[labels[i], *pairs[:, i].amounts(scales[:, i])] for i in shown]
            yield Table(name.capitalize(), header, rows, notes)
