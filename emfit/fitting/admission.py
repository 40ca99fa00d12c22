"""Checks that the data can be given to the families at all."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np

from emfit.arrays import Bools, Floats
from emfit.data import Account
from emfit.errors import EmfitError, Notice
from emfit.fitting import survey
from emfit.fitting.plan import Block, columns_of
from emfit.limits import MAX_MAGNITUDE
from emfit.model.chunks import Chunk, Dataset, Local
from emfit.model.families import NAMES, family_named
from emfit.search.sampling import Sample


class Places(Protocol):
    """Turns positions in the data back into places in the user's files."""

    @property
    def account(self) -> Account: ...

    def locate(self, position: int) -> str: ...

    def cell(self, position: int, column: str) -> str: ...


def check_support(blocks: Sequence[Block], data: Dataset, places: Places) -> None:
    for block in blocks:
        if found := _first_outside(block, data):
            position, column = found[0], block.columns[found[1]]
            suited = _suited(column, data)
            raise EmfitError(
                f"{places.locate(position)}: {places.cell(position, column)} in column {column!r} does not fit the"
                f" {block.family.name} family, which takes {block.family.support}."
                f" Mend the value, mark it missing with --na, or use a family that suits the column: {suited}."
            )


def check_magnitudes(columns: tuple[str, ...], data: Dataset, places: Places) -> None:
    for column, largest in zip(columns, np.abs(survey.bounding_box(data, columns)).max(axis=1), strict=True):
        if 0 < largest < 1 / MAX_MAGNITUDE:
            raise EmfitError(f"All of column {column!r} is below {1 / MAX_MAGNITUDE:g}, too small to use. Rescale it.")
        if largest > MAX_MAGNITUDE and (
            found := survey.first_flagged(data, lambda c: np.abs(c.cells(columns).values) > MAX_MAGNITUDE)
        ):
            position, column = found[0], columns[found[1]]
            raise EmfitError(
                f"{places.locate(position)}: {places.cell(position, column)} in column {column!r} is past the limit of"
                f" {MAX_MAGNITUDE:g}. Rescale the column; or if this stands for a missing value, pass it to --na."
            )


def _first_outside(block: Block, data: Dataset) -> tuple[int, int] | None:
    return survey.first_flagged(data, lambda c: block.family.outside(c.cells(block.columns).values, **block.fields))


def _suited(column: str, data: Dataset) -> str:
    plain = [family for family in map(family_named, NAMES) if family.joint or not family.setting_names()]
    return ", ".join(f.name for f in plain if not _first_outside(Block(f, {"columns": (column,)}), data))


def without_redundant(blocks: Sequence[Block], sample: Sample, data: Dataset) -> tuple[list[Block], list[Notice]]:
    kept, notices = [], []
    for block in blocks:
        found = block.family.redundant(sample.chunk.cells(block.columns))
        dropped = [j for j, line in found.items() if _holds(block.columns, j, line, sample.chunk, data)]
        notices += [_redundancy(block.columns, j, found[j], sample.chunk) for j in dropped]
        if columns := tuple(name for j, name in enumerate(block.columns) if j not in dropped):
            kept.append(replace(block, fields=block.fields | {"columns": columns}))
    if not kept:
        listed = ", ".join(repr(name) for block in blocks for name in block.columns)
        raise EmfitError(f"There is only one distinct value in {listed}, and so no spread to fit. Use other columns.")
    return kept, notices


def _holds(columns: tuple[str, ...], j: int, line: Floats, sample: Chunk, data: Dataset) -> bool:
    """Whether a relation seen in a sample is true of all rows."""
    used = np.flatnonzero(line[1:])

    def misfit(chunk: Chunk) -> Floats:
        values = chunk.cells(columns).values
        return np.asarray(np.abs(values[j] - line[0] - line[1:][used] @ values[used]))

    allowed = 3 * np.nanmax(misfit(sample))
    return survey.first_flagged(data, lambda chunk: ((misfit(chunk) > allowed) & (chunk.counts > 0))[None]) is None


def _redundancy(columns: tuple[str, ...], j: int, line: Floats, sample: Chunk) -> Notice:
    shares = np.abs(line[1:]) * np.nanstd(sample.cells(columns).values, axis=1)
    involved: Bools = shares > 1e-2 * shares.max()
    others = ", ".join(repr(name) for name, used in zip(columns, involved, strict=True) if used)
    why = f"is a linear function of {others}" if others else "is constant"
    return Notice("redundant_column", f"The column {columns[j]!r} {why}, so it is left out.")


def supported_k(blocks: Sequence[Block], ks: range, sample: Sample, data: Dataset, weight: float, name: str) -> range:
    """The part of a range of k that the data and the limits allow."""
    columns = columns_of(blocks)
    most = rows = max(int(weight), sample.chunk.entries)  # weights may be fractions
    if ks[0] > rows:
        raise EmfitError(f"{name} has {rows} rows with values, too few for k = {ks[0]}. Lower -k.")
    if not all(block.family.discrete for block in blocks):
        most = survey.distinct_rows(Local([sample.chunk]), columns, ks[-1])
        most = most if most >= ks[-1] or sample.whole else survey.distinct_rows(data, columns, ks[-1])
        if ks[0] > most:
            kind = "values" if len(columns) == 1 else "rows"
            raise EmfitError(f"{name} has only {most} distinct {kind}, too few for k = {ks[0]}. Lower -k.")

    def refusal(k: int) -> str | None:
        return next(filter(None, (b.family.refusal(k, rows, **b.fields) for b in blocks)), None)

    if reason := refusal(ks[0]):
        raise EmfitError(f"{name}: {reason}")
    return range(ks[0], next((k for k in ks if k > most or refusal(k)), ks.stop))
