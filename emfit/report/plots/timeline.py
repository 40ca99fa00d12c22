"""A series of any length, reduced to what fits across a plot."""

from collections.abc import Sequence

import numpy as np

from emfit.arrays import Floats, Ints
from emfit.model.chunks import Chunk
from emfit.report.plots.variables import Variable

_MOST_BUCKETS = 600
MOST_SEQUENCES = 40  # that can be marked off
_MOST_POINTS = 2000  # that are all drawn
_SAMPLED_POINTS = 1200  # of a longer series, besides each bucket's extremes


class Timeline:
    """The first `length` rows. They are cut into buckets, of one row each if they are few."""

    def __init__(self, length: int, k: int, variables: Sequence[Variable]) -> None:
        self.length, self.variables = length, variables
        buckets = min(length, _MOST_BUCKETS)
        self.edges = np.arange(buckets + 1) * length // buckets
        self.chances = np.zeros((k, buckets))  # summed over each bucket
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

    def add(self, chunk: Chunk, states: Ints, chances: Floats) -> None:
        rows = min(chunk.rows, self.length - chunk.offset)
        if rows <= 0:
            return
        if not self.thinned or len(self._starts) <= MOST_SEQUENCES:
            self._starts = np.append(self._starts, chunk.offset + chunk.starts[chunk.starts < rows])
        buckets = np.searchsorted(self.edges, chunk.offset + np.arange(rows), "right") - 1
        firsts = np.flatnonzero(np.diff(buckets, prepend=-1))
        self.chances[:, buckets[firsts]] += np.add.reduceat(chances[:, :rows], firsts, axis=1)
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
