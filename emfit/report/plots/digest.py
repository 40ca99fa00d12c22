"""All that the plots need of the data, gathered chunk by chunk in memory that does not grow with the rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from emfit.apply.opening import Applied
from emfit.apply.score import check_possible
from emfit.arrays import Floats
from emfit.data import Prepared
from emfit.errors import EmfitError
from emfit.model.chunks import Chunk, join
from emfit.model.latent.markov import Markov
from emfit.model.model import Model
from emfit.modelfile.fitted import Fitted
from emfit.report.plots.bins import Bins, empty_bins
from emfit.report.plots.sample import Runs, Sample, draw_rows, joined
from emfit.report.plots.timeline import Timeline
from emfit.report.plots.variables import Variable, variables_of

_MOST_NUMERIC = 6
_MOST_SYMBOLIC = 24
_MOST_SERIES = 3
_CLOSE_UP = 300  # steps
_MOST_SAMPLED_ROWS = 20_000
_MOST_SAMPLED_CELLS = 2_000_000


@dataclass(frozen=True)
class Digest:
    fitted: Fitted
    data: Prepared
    time: str | None  # the column that the steps are sorted by
    variables: Sequence[Variable]  # all of them
    bins: dict[Variable, Bins]  # of the first few
    sample: Sample
    shares: Floats  # of the rows, by component: a mixture's weights, or a chain's time in each state in this data
    timelines: Sequence[Timeline]  # of a chain: all its steps; then, if those are thinned, the first few

    @property
    def numeric(self) -> list[Variable]:
        return [variable for variable in self.bins if not variable.symbols]

    @property
    def symbolic(self) -> list[Variable]:
        return [variable for variable in self.bins if variable.symbols]

    def noise(self, variable: Variable, x: Floats) -> Floats:
        """The chance that a row is noise and at most x."""
        model = self.fitted.model
        if not model.latent.noise:
            return np.zeros(x.shape)
        box = model.latent.noise.box
        sides = box[model.columns.index(variable.name)] if box else self.bins[variable].extent
        return np.asarray((1 - model.latent.shares.sum()) * np.interp(x, sides, [0, 1]))


def digest(applied: Applied) -> Digest:
    check_possible(applied)
    fitted, model, data, reading = applied.fitted, applied.model, applied.read, applied.reading
    variables = variables_of(model, data, reading.transform)
    numeric, symbolic = ([each for each in variables if bool(each.symbols) == kind] for kind in (False, True))
    bins = empty_bins(numeric[:_MOST_NUMERIC] + symbolic[:_MOST_SYMBOLIC], data.chunks)
    if not bins:
        raise EmfitError(f"{data.account.names[0]} has no value in {variables[0].name!r}, so there is nothing to plot.")
    if isinstance(model.latent, Markov):
        sample, timelines = _follow(model, model.latent, data, bins)
        shares = timelines[0].chances.sum(axis=1) / data.account.rows
    else:
        sample, timelines, shares = _survey(model, data.chunks, bins), [], model.latent.shares
    return Digest(fitted, data, reading.time, variables, bins, sample, shares, timelines)


def _sample_size(model: Model) -> int:
    return min(_MOST_SAMPLED_ROWS, _MOST_SAMPLED_CELLS // max(len(model.columns), model.k))


def _count(bins: dict[Variable, Bins], chunk: Chunk) -> None:
    for variable, each in bins.items():
        each.add(variable.values(chunk), chunk.counts)


def _survey(model: Model, chunks: Sequence[Chunk], bins: dict[Variable, Bins]) -> Sample:
    weight, entries = np.sum([(chunk.counts.sum(), np.count_nonzero(chunk.counts)) for chunk in chunks], axis=0)
    rate = min(_sample_size(model), max(weight, entries)) / weight  # above 1 where weights are small fractions
    rng, parts = np.random.default_rng(0), []
    for chunk in chunks:
        _count(bins, chunk)
        parts.append(draw_rows(chunk, rate, rng))
    drawn = join(parts)
    owners, _ = next(model.latent.decode(model, [drawn]))
    return Sample(drawn, owners, np.repeat(model.latent.shares[:, None], drawn.rows, axis=1), rate >= 1)


def _follow(model: Model, chain: Markov, data: Prepared, bins: dict[Variable, Bins]) -> tuple[Sample, list[Timeline]]:
    chunks, length, variables = data.chunks, data.account.rows, list(bins)[:_MOST_SERIES]
    timelines = [Timeline(length, model.k, variables)]
    if timelines[0].thinned:
        timelines.append(Timeline(_CLOSE_UP, model.k, variables))
    runs, parts = Runs(chain, length, _sample_size(model)), []
    decoded, filtered = chain.decode(model, chunks), chain.decode(model, chunks, "filtered")
    for chunk, (states, chances), (_, so_far) in zip(chunks, decoded, filtered, strict=True):
        _count(bins, chunk)
        for timeline in timelines:
            timeline.add(chunk, states, chances)
        parts.append(runs.take(chunk, states, so_far))
    return joined(parts), timelines
