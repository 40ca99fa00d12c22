"""A bounded, seeded sample of the rows, with what the model makes of each."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from emfit.arrays import Floats, Ints
from emfit.model.chunks import Chunk, join
from emfit.model.latent.markov import Markov

_RUN = 250  # consecutive steps that are sampled together, so that their autocorrelation can be seen


@dataclass(frozen=True)
class Sample:
    rows: Chunk  # unweighted; its `starts` begin the runs of consecutive rows
    owners: Ints  # each row's component, as `predict` gives it
    forecasts: Floats  # (k, rows): each component's chance before the row is seen
    whole: bool  # whether it is all of the data


def joined(parts: Sequence[Sample]) -> Sample:
    owners, forecasts = np.concatenate([part.owners for part in parts]), np.hstack([part.forecasts for part in parts])
    return Sample(join([part.rows for part in parts]), owners, forecasts, parts[0].whole)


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
        self._last = chain.start  # the filtered chances of the row before the chunk

    def take(self, chunk: Chunk, states: Ints, filtered: Floats) -> Sample:
        first, stop = np.searchsorted(self._positions, [chunk.offset, chunk.offset + chunk.rows])
        kept = self._positions[first:stop] - chunk.offset
        begins = np.isin(kept, chunk.starts)
        before = np.where(kept == 0, self._last[:, None], filtered[:, kept - 1])
        forecasts = np.where(begins, self._chain.start[:, None], self._chain.transitions.T @ before)
        self._last = filtered[:, -1].copy()
        rows = chunk.pick(kept if chunk.index is None else chunk.index[kept])
        starts = np.flatnonzero(begins | (np.diff(kept, prepend=-2) > 1))
        return Sample(replace(rows, weights=None, starts=starts), states[kept], forecasts, self._whole)
