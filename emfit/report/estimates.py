"""Parameters beside their standard errors, laid out from what each family declares.

A row is a quantity, and a column is a component.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from emfit.arrays import Floats, Ints, ratio
from emfit.data.transforms import Transforms
from emfit.model.families.base.family import Family
from emfit.model.parameters import FREE, PositiveDefinite, Probability, Simplex
from emfit.modelfile.fitted import Fitted
from emfit.report.text import TextTable, amount, last_places, probability

_MANY = 100  # symbols or pairs of columns, past which only the leading ones are shown
_LEADING = 30


@dataclass(frozen=True)
class Estimates:
    """Arrays of one shape, with NaN where a figure is unknown."""

    values: Floats
    errors: Floats
    lows: Floats
    highs: Floats

    def __getitem__(self, index: Any) -> "Estimates":
        return Estimates(self.values[index], self.errors[index], self.lows[index], self.highs[index])

    @property
    def has_uncertainty(self) -> bool:
        return not np.isnan([self.errors, self.lows]).all()

    def roots(self) -> "Estimates":
        """From variances to standard deviations, by the delta method for the errors."""
        values, lows, highs = (np.sqrt(np.maximum(each, 0)) for each in (self.values, self.lows, self.highs))
        return Estimates(values, ratio(self.errors, 2 * values, np.nan), lows, highs)

    def probabilities(self) -> list[str]:
        return self._cells([probability] * self.values.size)

    def amounts(self, scales: Floats | None = None) -> list[str]:
        """To the digits that matter on these scales, by default their own, and no coarser than their errors."""
        places = last_places((self.values if scales is None else scales).ravel().tolist())
        finest = [int(np.floor(np.log10(error))) - 1 if error > 0 else max(places) for error in self.errors.ravel()]
        return self._cells([partial(amount, place=place) for place in map(min, places, finest)])

    def _cells(self, writers: Sequence[Callable[[float], str]]) -> list[str]:
        figures = np.reshape([self.values, self.errors, self.lows, self.highs], (4, -1)).T.tolist()
        return [
            write(value)
            + ("" if np.isnan(error) else f" ± {write(error)}")
            + ("" if np.isnan(low + high) else f" [{write(low)}, {write(high)}]")
            for write, (value, error, low, high) in zip(writers, figures, strict=True)
        ]


class EstimateTree:
    """A fit's estimates, found by their place in the model file: `parameters["emissions", 0, "means"]`."""

    def __init__(self, fitted: Fitted) -> None:
        intervals = fitted.report.get("intervals", {})
        self.document = fitted.model.document()
        self._uncertainty = fitted.report.get("standard_errors"), intervals.get("low"), intervals.get("high")

    def __getitem__(self, path: tuple[str | int, ...]) -> Estimates:
        values = np.array(_at(self.document, path), dtype=float)
        return Estimates(values, *(_shaped(_at(each, path), values.shape) for each in self._uncertainty))


def _at(document: Any, path: Sequence[str | int]) -> Any:
    for key in path:
        document = document.get(key) if isinstance(document, Mapping) else document and document[key]
    return document


def _shaped(figures: Any, shape: tuple[int, ...]) -> Floats:
    """A null may stand for one figure, or for a whole row or matrix."""
    if figures is None:
        return np.full(shape, np.nan)
    return np.array([_shaped(each, shape[1:]) for each in figures] if shape else figures, dtype=float)


def singular(name: str) -> str:
    """What one entry of a parameter is called: "log_sds" gives "log sd"."""
    words = name.replace("_", " ")
    return f"{words[:-3]}y" if words.endswith("ies") else words.removesuffix("s")


def emission_tables(
    blocks: Sequence[Family], parameters: EstimateTree, header: Sequence[str], transforms: Transforms
) -> Iterator[TextTable]:
    """One table for each family, and one for any correlations."""
    families: dict[str, list[_BlockRows]] = {}
    for number, family in enumerate(blocks):
        estimates = {name: parameters["emissions", number, name] for name in family.declared()}
        families.setdefault(_title(family), []).append(_BlockRows(family, estimates, transforms))
    for title, group in families.items():
        rows = [row for block in group for row in block.rows()]
        yield TextTable(title, header, rows, [note for block in group for note in block.notes])
        for block in group:
            yield from block.correlations(header)


def column_labels(family: Family, transforms: Transforms) -> list[str]:
    """The columns as the model sees them. Symbols are never transformed."""
    return [
        each.label(name) if (each := transforms.of(name)) and not family.symbolic else name for name in family.columns
    ]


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


class _BlockRows:
    def __init__(self, family: Family, estimates: dict[str, Estimates], transforms: Transforms) -> None:
        self.family, self.estimates, self.columns = family, estimates, column_labels(family, transforms)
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
            return estimates.probabilities()
        if constraint is not FREE:
            return estimates.amounts()
        # A location's size says nothing of the digits that matter: its width does, or else the gap to the others.
        if (widths := spreads(self.family)) is not None:
            return estimates.amounts(widths[:, column])
        size = np.abs(estimates.values).max()
        return estimates.amounts(np.full(self.family.k, min(size, 10 * np.ptp(estimates.values) or size)))

    def correlations(self, header: Sequence[str]) -> Iterator[TextTable]:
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
            yield TextTable("Correlations", (header[0], "all"), [row[:2] for row in rows], notes)
        else:
            yield TextTable("Correlations", header, rows, notes)
        if pairs.has_uncertainty:  # which is known for the matrix's own entries, and not for the correlations
            rows = [[labels[i], *pairs[:, i].amounts(scales[:, i])] for i in shown]
            yield TextTable(name.capitalize(), header, rows, notes)
