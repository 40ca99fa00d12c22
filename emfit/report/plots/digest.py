"""All that the plots need of the data, gathered chunk by chunk in memory that does not grow with the rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from emfit.apply.opening import Applied
from emfit.apply.score import check_possible
from emfit.arrays import Floats, Ints
from emfit.data import Prepared
from emfit.errors import EmfitError
from emfit.model.chunks import Chunk, join
from emfit.model.families.base import rounding
from emfit.model.families.base.family import Family
from emfit.model.latent.markov import Markov
from emfit.model.model import Model
from emfit.modelfile.fitted import Fitted

_GLANCE = 20_000  # entries looked at to choose the bins
_MOST_BINS = 90
_RUN = 250  # consecutive steps that are sampled together, so that their autocorrelation can be seen
_MOST_BUCKETS = 600
MOST_SEQUENCES = 40  # that can be marked off
_MOST_POINTS = 2000  # that are all drawn
_SAMPLED_POINTS = 1200  # of a longer series, besides each bucket's extremes
_MOST_NUMERIC = 6
_MOST_SYMBOLIC = 24
_MOST_SERIES = 3
_CLOSE_UP = 300  # steps
_MOST_SAMPLED_ROWS = 20_000
_MOST_SAMPLED_CELLS = 2_000_000


@dataclass(frozen=True, eq=False)
class Variable:
    block: Family
    index: int  # among the block's columns
    symbols: tuple[str, ...]  # empty for numbers
    transform: str | None

    @property
    def name(self) -> str:
        return self.block.columns[self.index]

    @property
    def centres(self) -> Floats:
        assert self.block.centres is not None
        return self.block.centres[:, self.index]

    def values(self, chunk: Chunk) -> Floats:
        """One for each entry; NaN where it, or what conditions it, is missing."""
        return np.asarray(self.block.cells(chunk).values[self.index])

    def marginal(self, rows: Chunk | None = None) -> Any:
        return self.block.predictive(None if rows is None else self.block.cells(rows)).marginal(self.index)

    def symbol_probabilities(self) -> Floats:
        """(k, symbols)"""
        return self.block.predictive().means[..., 0]


def variables_of(model: Model, data: Prepared) -> list[Variable]:
    """The columns that the model describes, which leaves out those that only condition another."""
    symbols = {column.name: column.symbols or () for column in data.columns}
    transforms = {name: str(each) for name in symbols if (each := data.transforms.of(name)) and not symbols[name]}
    return [
        Variable(block, index, symbols[name], transforms.get(name))
        for block in model.blocks
        for index, name in enumerate(block.columns)
    ]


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


@dataclass(frozen=True)
class SampledRows:
    rows: Chunk  # unweighted; its `starts` begin the runs of consecutive rows
    owners: Ints  # each row's component, as `predict` gives it
    forecasts: Floats  # (k, rows): each component's probability before the row is seen
    whole: bool  # whether it is all of the data


def joined(parts: Sequence[SampledRows]) -> SampledRows:
    owners, forecasts = np.concatenate([part.owners for part in parts]), np.hstack([part.forecasts for part in parts])
    return SampledRows(join([part.rows for part in parts]), owners, forecasts, parts[0].whole)


def draw_rows(chunk: Chunk, rate: float, rng: np.random.Generator) -> Chunk:
    """Each entry `rate` times its weight, on average. At a rate of 1, a weight of 3 is the row three times."""
    copies = np.floor(chunk.counts * rate + rng.random(chunk.entries)).astype(np.intp)
    return replace(chunk.pick(np.repeat(np.arange(chunk.entries), copies)), weights=None)


class Runs:
    """Samples a chain's rows in runs, chunk after chunk."""

    def __init__(self, chain: Markov, length: int, most: int) -> None:
        runs, wanted = -(-length // _RUN), -(-most // _RUN)
        self._chain, self._whole = chain, runs <= wanted
        chosen = np.sort(np.random.default_rng(0).choice(runs, min(runs, wanted), replace=False))
        self._positions = (chosen[:, None] * _RUN + np.arange(_RUN)).ravel()
        self._last = chain.start  # the filtered probabilities of the row before the chunk

    def take(self, chunk: Chunk, states: Ints, filtered: Floats) -> SampledRows:
        first, stop = np.searchsorted(self._positions, [chunk.offset, chunk.offset + chunk.rows])
        kept = self._positions[first:stop] - chunk.offset
        begins = np.isin(kept, chunk.starts)
        before = np.where(kept == 0, self._last[:, None], filtered[:, kept - 1])
        forecasts = np.where(begins, self._chain.start[:, None], self._chain.transitions.T @ before)
        self._last = filtered[:, -1].copy()
        rows = chunk.pick(kept if chunk.index is None else chunk.index[kept])
        starts = np.flatnonzero(begins | (np.diff(kept, prepend=-2) > 1))
        return SampledRows(replace(rows, weights=None, starts=starts), states[kept], forecasts, self._whole)


class Stretches:
    """The first `length` rows. They are cut into buckets, of one row each if they are few."""

    def __init__(self, length: int, k: int, variables: Sequence[Variable]) -> None:
        self.length, self.variables = length, variables
        buckets = min(length, _MOST_BUCKETS)
        self.edges = np.arange(buckets + 1) * length // buckets
        self.probabilities = np.zeros((k, buckets))  # summed over each bucket
        self.visits = np.zeros((k, buckets))  # the rows decoded as each state
        self._points: dict[Variable, list[Floats]] = {variable: [] for variable in variables}
        self._starts = np.zeros(0, np.int64)
        self._rng = np.random.default_rng(0)

    @property
    def thinned(self) -> bool:
        return self.length > _MOST_POINTS

    @property
    def starts(self) -> Ints:
        """Of the sequences. A thinned series of too many has none."""
        return self._starts[:0] if self.thinned and len(self._starts) > MOST_SEQUENCES else self._starts

    def points(self, variable: Variable) -> Floats:
        """Positions, values and states."""
        return np.hstack(self._points[variable])

    def add(self, chunk: Chunk, states: Ints, probabilities: Floats) -> None:
        rows = min(chunk.rows, self.length - chunk.offset)
        if rows <= 0:
            return
        if not self.thinned or len(self._starts) <= MOST_SEQUENCES:
            self._starts = np.append(self._starts, chunk.offset + chunk.starts[chunk.starts < rows])
        buckets = np.searchsorted(self.edges, chunk.offset + np.arange(rows), "right") - 1
        firsts = np.flatnonzero(np.diff(buckets, prepend=-1))
        self.probabilities[:, buckets[firsts]] += np.add.reduceat(probabilities[:, :rows], firsts, axis=1)
        cells = states[:rows].astype(np.intp) * self.visits.shape[1] + buckets
        self.visits += np.bincount(cells, minlength=self.visits.size).reshape(self.visits.shape)
        rate = _SAMPLED_POINTS / self.length if self.thinned else 1.0
        drawn = np.flatnonzero(self._rng.random(rows) < rate)
        for variable, points in self._points.items():
            values = chunk.by_row(variable.values(chunk))[:rows]
            kept = np.union1d(drawn, _extremes(values, firsts))
            points.append(np.array([chunk.offset + kept, values[kept], states[kept]]))


def _extremes(values: Floats, firsts: Ints) -> Ints:
    """Where each stretch first has its lowest and its highest value."""
    lengths, found = np.diff(firsts, append=len(values)), []
    for pick in (np.fmin, np.fmax):
        rows = np.flatnonzero(values == np.repeat(pick.reduceat(values, firsts), lengths))
        found.append(rows[np.unique(np.searchsorted(firsts, rows, "right"), return_index=True)[1]])
    return np.concatenate(found)


@dataclass(frozen=True)
class Digest:
    fitted: Fitted
    data: Prepared
    time: str | None  # the column that the steps are sorted by
    variables: Sequence[Variable]  # all of them
    bins: dict[Variable, Bins]  # of the first few
    sample: SampledRows
    shares: Floats  # of the rows, by component: a mixture's weights, or a chain's time in each state in this data
    timelines: Sequence[Stretches]  # of a chain: all its steps; then, if those are thinned, the first few

    @property
    def numeric(self) -> list[Variable]:
        return [variable for variable in self.bins if not variable.symbols]

    @property
    def symbolic(self) -> list[Variable]:
        return [variable for variable in self.bins if variable.symbols]

    def noise(self, variable: Variable, x: Floats) -> Floats:
        """The probability that a row is noise and at most x."""
        model = self.fitted.model
        if not model.latent.noise:
            return np.zeros(x.shape)
        box = model.latent.noise.box
        sides = box[model.columns.index(variable.name)] if box else self.bins[variable].extent
        return np.asarray((1 - model.latent.shares.sum()) * np.interp(x, sides, [0, 1]))


def digest(applied: Applied) -> Digest:
    check_possible(applied)
    fitted, model, data, reading = applied.fitted, applied.model, applied.read, applied.reading
    variables = variables_of(model, data)
    numeric, symbolic = ([each for each in variables if bool(each.symbols) == kind] for kind in (False, True))
    bins = empty_bins(numeric[:_MOST_NUMERIC] + symbolic[:_MOST_SYMBOLIC], data.chunks)
    if not bins:
        raise EmfitError(f"{data.account.names[0]} has no value in {variables[0].name!r}, so there is nothing to plot.")
    if isinstance(model.latent, Markov):
        sample, timelines = _follow(model, model.latent, data, bins)
        shares = timelines[0].probabilities.sum(axis=1) / data.account.rows
    else:
        sample, timelines, shares = _survey(model, data.chunks, bins), [], model.latent.shares
    return Digest(fitted, data, reading.time, variables, bins, sample, shares, timelines)


def _sample_size(model: Model) -> int:
    return min(_MOST_SAMPLED_ROWS, _MOST_SAMPLED_CELLS // max(len(model.columns), model.k))


def _count(bins: dict[Variable, Bins], chunk: Chunk) -> None:
    for variable, each in bins.items():
        each.add(variable.values(chunk), chunk.counts)


def _survey(model: Model, chunks: Sequence[Chunk], bins: dict[Variable, Bins]) -> SampledRows:
    weight, entries = np.sum([(chunk.counts.sum(), np.count_nonzero(chunk.counts)) for chunk in chunks], axis=0)
    rate = min(_sample_size(model), max(weight, entries)) / weight  # above 1 where weights are small fractions
    rng, parts = np.random.default_rng(0), []
    for chunk in chunks:
        _count(bins, chunk)
        parts.append(draw_rows(chunk, rate, rng))
    drawn = join(parts)
    owners, _ = next(model.latent.decode(model, [drawn]))
    return SampledRows(drawn, owners, np.repeat(model.latent.shares[:, None], drawn.rows, axis=1), rate >= 1)


def _follow(
    model: Model, chain: Markov, data: Prepared, bins: dict[Variable, Bins]
) -> tuple[SampledRows, list[Stretches]]:
    chunks, length, variables = data.chunks, data.account.rows, list(bins)[:_MOST_SERIES]
    timelines = [Stretches(length, model.k, variables)]
    if timelines[0].thinned:
        timelines.append(Stretches(_CLOSE_UP, model.k, variables))
    runs, parts = Runs(chain, length, _sample_size(model)), []
    decoded, filtered = chain.decode(model, chunks), chain.decode(model, chunks, "filtered")
    for chunk, (states, probabilities), (_, so_far) in zip(chunks, decoded, filtered, strict=True):
        _count(bins, chunk)
        for timeline in timelines:
            timeline.add(chunk, states, probabilities)
        parts.append(runs.take(chunk, states, so_far))
    return joined(parts), timelines
