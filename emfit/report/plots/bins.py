"""Counts of a column's values, in bins chosen from a glance at the data."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from emfit.arrays import Floats
from emfit.model.chunks import Chunk
from emfit.model.families.base import rounding
from emfit.report.plots.variables import Variable

_GLANCE = 20_000  # entries looked at to choose the bins
_MOST_BINS = 90


@dataclass
class Bins:
    edges: Floats
    counts: Floats
    extent: tuple[float, float]  # of all the values, even those beyond the edges
    beyond: float = 0.0

    @property
    def total(self) -> float:
        return float(self.counts.sum()) + self.beyond

    def add(self, values: Floats, weights: Floats) -> None:
        seen = ~np.isnan(values)
        size, width = len(self.counts), self.edges[1] - self.edges[0]
        slots = np.floor((values[seen] - self.edges[0]) / width).clip(-1, size).astype(np.intp)
        counts = np.bincount(slots + 1, weights[seen], size + 2)
        self.counts += counts[1:-1]
        self.beyond += counts[0] + counts[-1]


def empty_bins(variables: Sequence[Variable], chunks: Sequence[Chunk]) -> dict[Variable, Bins]:
    """Bins for each variable that has any value."""
    rng, quota = np.random.default_rng(0), -(-_GLANCE // len(chunks))
    glimpses, weights, extremes = [], [], []
    for chunk in chunks:
        values = np.array([variable.values(chunk) for variable in variables])[:, chunk.counts > 0]
        counts = chunk.counts[chunk.counts > 0]
        extremes += [pick.reduce(values, axis=1, initial=np.nan) for pick in (np.fmin, np.fmax)]
        if len(counts) > quota:
            picks = rng.choice(len(counts), quota, p=counts / counts.sum())
            values, counts = values[:, picks], np.full(quota, counts.sum() / quota)
        glimpses.append(values)
        weights.append(counts)
    lows, highs = np.fmin.reduce(extremes), np.fmax.reduce(extremes)
    bins = {}
    for variable, glimpse, low, high in zip(variables, np.hstack(glimpses), lows, highs, strict=True):
        if not np.isnan(low):
            edges = _edges(variable, glimpse, np.concatenate(weights), low, high)
            bins[variable] = Bins(edges, np.zeros(len(edges) - 1), (low, high))
    return bins


def _edges(variable: Variable, glimpse: Floats, weights: Floats, low: float, high: float) -> Floats:
    if variable.symbols:
        return np.arange(len(variable.symbols) + 1, dtype=float) - 0.5
    seen = ~np.isnan(glimpse)
    values, weights = np.append(glimpse[seen], [low, high]), np.append(weights[seen], [1e-9, 1e-9])
    rows = max(len(values), weights.sum())
    values = _without_wild(values, weights, rows)
    low, span = values.min(), np.ptp(values)
    # Whole steps of the column's rounding to a bin, or neighbouring bins would hold unequal numbers of levels.
    step = 1.0 if variable.block.base.discrete else rounding.step(values) if span else abs(low) / 10 or 1.0
    wanted = _MOST_BINS // 2 if variable.block.base.discrete else np.clip(1.7 * np.sqrt(rows), 8, _MOST_BINS)
    width = step * max(1, np.round(span / wanted / step))
    width = max(width, 4 * np.spacing(abs(low)))
    return np.asarray(low - step / 2 + width * np.arange(int((span + step / 2) / width) + 2))


def _without_wild(values: Floats, weights: Floats, rows: float) -> Floats:
    """Less the few that lie so far out that the rest would share one bar."""
    tail = np.clip(2.5 / rows, 0.005, 0.25)
    low, high = np.quantile(values, [tail, 1 - tail], weights=weights, method="inverted_cdf")
    reach = 2 * (high - low) or np.inf
    return np.extract((low - reach <= values) & (values <= high + reach), values)
