"""Missing cells, filled with their conditional means."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow.compute as pc

from emfit.apply.opening import Applied, transform_of
from emfit.apply.rows import Table, beside_input, numbers, words
from emfit.apply.score import check_possible
from emfit.apply.units import Units, exponential_spreads
from emfit.arrays import Floats
from emfit.data import Reading, Transform, arrow, spelling
from emfit.errors import UsageError
from emfit.model.cells import Cells
from emfit.model.chunks import Chunk
from emfit.model.families.base.covariance import variances
from emfit.model.families.base.elliptical import Elliptical
from emfit.model.families.base.family import Family
from emfit.model.model import Model
from emfit.modelfile.fitted import Fitted

_log = logging.getLogger("emfit")


def check_impute(fitted: Fitted, reading: Reading) -> None:
    if (transform := transform_of(reading.over(fitted.input))) and transform.is_change:
        raise UsageError(f"impute cannot fill values under --transform {transform.name}, which models only changes.")


def completed(applied: Applied) -> Iterator[Floats]:
    """For each chunk, 2d × rows: the fills in the data's units (NaN where there is none), then the values as read."""
    check_possible(applied)
    model, chunks = applied.model, applied.read.chunks
    filler = _Filler(model, Units(applied.transform))
    for chunk, probabilities in zip(chunks, model.latent.posteriors(model, chunks), strict=True):
        values = chunk.by_row(chunk.values)
        fills, gaps = np.full(values.shape, np.nan), np.isnan(values).any(axis=0)
        if gaps.any():
            fills[:, gaps] = filler.fills(
                Chunk(chunk.columns, np.ascontiguousarray(values[:, gaps])), probabilities[:, gaps]
            )
        yield np.vstack([each[: len(applied.read.columns)] for each in (fills, values)])
    for remark in filler.remarks:
        _log.warning(remark)


def imputed_rows(applied: Applied) -> Iterator[Table]:
    read, results = applied.read, completed(applied)
    marks: dict[str, str | None] = dict.fromkeys(applied.model.variables, applied.reading.decimal)
    for rows, figures in beside_input(applied, results):
        for column, fills, values in zip(read.columns, *np.split(figures, 2), strict=True):
            at = rows.schema.get_field_index(read.spelled[column.name])
            typed = rows.column(at).chunk(0)
            if column.symbols is None:
                marks[column.name] = marks[column.name] or _decimal_mark(typed, values, applied.transform)
                filled = pc.replace_substring(arrow.text(numbers(fills)), ".", marks[column.name] or ".")
            else:
                filled = words(column.symbols, fills)
            rows = rows.set_column(at, rows.schema.field(at), pc.coalesce(filled, typed))
        yield rows
    next(results, None)  # its warnings come last


def _decimal_mark(typed: arrow.Array, values: Floats, transform: Transform | None) -> str | None:
    """As the cells were read, if they show it. A fill with the other mark would make the column unreadable."""
    marked = np.flatnonzero(arrow.flags(pc.match_substring_regex(typed, "[.,].*[1-9]")) & ~np.isnan(values))[:100]
    if not len(marked):
        return None
    with_comma, _ = spelling.written_numbers(pc.utf8_trim_whitespace(arrow.take(typed, marked)), ",")
    return "," if np.allclose(with_comma, Units(transform).values(values[marked]), rtol=1e-9, atol=0) else "."


@dataclass
class _Filler:
    model: Model
    units: Units
    remarks: dict[str, None] = field(default_factory=dict)

    def fills(self, chunk: Chunk, probabilities: Floats) -> Floats:
        """Columns × rows, NaN where a cell is observed or cannot be filled."""
        fills, (probabilities, noise) = np.full(chunk.values.shape, np.nan), np.split(probabilities, [self.model.k])
        for block in self.model.blocks:
            cells, curved = block.cells(chunk), self.units.curved and not block.base.symbolic
            means = self._curved_means(block, cells, probabilities) if curved else block.imputed(cells, probabilities)
            fills[chunk.slots(block.columns)] = means
        if uniform := self.model.latent.noise:
            fills[chunk.slots(self.model.columns)] += self._box_means(uniform.sides(self.model.centre))[:, None] * noise
        missing = np.isnan(chunk.values)
        for at in np.flatnonzero((missing & ~np.isfinite(fills)).any(axis=1)):
            self.remarks[f"Some cells of {chunk.columns[at]!r} stay empty: the model gives them no mean."] = None
        return np.where(missing & np.isfinite(fills), fills, np.nan)

    def _curved_means(self, block: Family, cells: Cells, probabilities: Floats) -> Floats:
        """The mean of the value in the data's units, component by component."""
        total, spreads = np.zeros(cells.values.shape), self._spreads[block]
        for component, shares in enumerate(probabilities):
            alone = block.components(np.array([component]))
            centres = alone.imputed(cells, np.ones((1, len(shares))))
            means = self.units.mean(centres, spreads[:, :, component, None] * _unexplained(alone, cells))
            total += np.where(shares > 0, means, 0.0) * shares
        return total

    @cached_property
    def _spreads(self) -> dict[Family, Floats]:
        """For each numeric block, 2 × columns × k."""
        found = {}
        for block in self.model.blocks:
            if block.centres is not None:
                marginal = block.predictive().marginal
                spreads = [exponential_spreads(marginal(j), each) for j, each in enumerate(block.centres.T)]
                found[block] = np.nan_to_num(np.stack(spreads, axis=1), posinf=0.0)
                if np.isinf(np.array(spreads)[:, 0]).any():
                    remark = f"The tails of {block.columns[0]!r} are too heavy for a mean in the data's units"
                    self.remarks[f"{remark}, so its fills are means on the model's scale, converted back."] = None
        return found

    def _box_means(self, box: Floats) -> Floats:
        middles, half = box.mean(axis=1), np.ptp(box, axis=1) / 2
        spread = half + np.log(-np.expm1(-2 * half) / (2 * half))  # log(sinh(half) / half)
        return self.units.mean(middles, np.array([spread, spread])) if self.units.curved else middles


def _unexplained(block: Family, cells: Cells) -> Floats:
    """Columns × rows: for one component, the share of each missing cell's variance that the observed cells leave."""
    shares = np.ones(cells.values.shape)
    if isinstance(block, Elliptical):
        for gaps, matrices in block.whitening.deviations(cells).conditional:
            left = variances(matrices[0]) / variances(block.matrices[0])[gaps.patterns]
            shares[gaps.patterns[gaps.pattern_of_row], gaps.rows[:, None]] = left[gaps.pattern_of_row]
    return shares
