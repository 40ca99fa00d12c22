"""Data like the real: its rows resampled, or drawn afresh from a model. A chunk depends on its seed alone."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from emfit.arrays import Floats, Ints
from emfit.inference.subject import Subject
from emfit.model.chunks import UNLABELLED, Chunk, Dataset
from emfit.model.families.base import rounding
from emfit.model.latent.base import Latent
from emfit.model.latent.noise import NOISE, NoisyMixture
from emfit.model.model import Model

Seed = tuple[int, ...]


def chunk_weights(data: Dataset) -> dict[int, float]:
    """The total weight of each chunk, by its offset."""
    return dict(pair for shard in data.collect(_weights) for pair in shard)


def _weights(chunks: Sequence[Chunk]) -> list[tuple[int, float]]:
    return [(chunk.offset, float(chunk.counts.sum())) for chunk in chunks]


def resampled(subject: Subject, weights: dict[int, float], seed: Seed) -> Dataset:
    """As many rows as there are, drawn with replacement. A row of weight 3 is three rows to draw from."""
    totals = np.array(list(weights.values()))
    draws = np.random.default_rng(seed).multinomial(max(round(totals.sum()), 1), totals / totals.sum())
    return subject.varied(partial(_reweighted, dict(zip(weights, draws.tolist(), strict=True)), seed))


def _reweighted(draws: dict[int, int], seed: Seed, chunk: Chunk) -> Chunk:
    rng, count = np.random.default_rng([*seed, chunk.offset, 1]), draws[chunk.offset]
    if chunk.weights is None or not count:
        times = np.bincount(rng.integers(chunk.entries, size=count), minlength=chunk.entries)
    else:
        times = rng.multinomial(count, chunk.weights / chunk.weights.sum())
    return replace(chunk, weights=times.astype(float))


@dataclass(frozen=True)
class Grid:
    """The values to which a column was rounded."""

    origin: float
    step: float

    def nearest(self, values: Floats) -> Floats:
        return self.origin + np.round((values - self.origin) / self.step) * self.step


def grids_of(model: Model, sample: Chunk) -> dict[str, Grid]:
    names = [name for block in model.blocks if not block.discrete for name in block.columns]
    columns = {name: rounding.observed(sample.cells((name,)).values[0]) for name in names}
    return {name: Grid(float(seen[0]), rounding.step(seen)) for name, seen in columns.items() if len(seen)}


def simulated(subject: Subject, model: Model, seed: Seed, grids: dict[str, Grid] | None = None) -> Dataset:
    """Drawn from a model, with the real data's sequence lengths, missing cells, trials and unlabelled rows."""
    shards = subject.data.collect(partial(_handovers, model.latent, seed)) if model.latent.sequential else []
    previous = {offset: state for shard in shards for offset, state in shard.items()}
    return subject.varied(_Simulation(model, seed, previous, grids or {}))


def _handovers(latent: Latent, seed: Seed, chunks: Sequence[Chunk]) -> dict[int, int]:
    """For each chunk after the first, the state in which the one before it ends."""
    previous: dict[int, int] = {}
    for i in range(1, len(chunks)):
        before = chunks[i - 1]
        path = _components(latent, before, previous.get(before.offset), _generator(seed, before))
        previous[chunks[i].offset] = int(path[-1])
    return previous


def _generator(seed: Seed, chunk: Chunk) -> np.random.Generator:
    return np.random.default_rng([*seed, chunk.offset])


def _components(latent: Latent, chunk: Chunk, previous: int | None, rng: np.random.Generator) -> Ints:
    continued, *lengths = np.diff([0, *chunk.starts, chunk.rows]).tolist()
    first = [latent.draw(continued, rng, previous)] if continued else []
    return np.concatenate([*first, *(latent.draw(length, rng) for length in lengths)])


@dataclass(frozen=True)
class _Simulation:
    model: Model
    seed: Seed
    previous: dict[int, int]
    grids: dict[str, Grid]

    def __call__(self, chunk: Chunk) -> Chunk:
        latent, rng = self.model.latent, _generator(self.seed, chunk)
        rows = chunk.window(0, chunk.rows) if latent.sequential else _written_out(chunk)
        if not rows.entries:  # all its weights are 0
            return replace(chunk, weights=np.zeros(chunk.entries))
        components = _components(latent, rows, self.previous.get(chunk.offset), rng)
        labels = None if rows.labels is None else np.where(rows.labels == UNLABELLED, UNLABELLED, components)
        return replace(rows, values=self._values(rows, components, rng), labels=labels).collapsed()

    def _values(self, rows: Chunk, components: Ints, rng: np.random.Generator) -> Floats:
        model, values, noise = self.model, rows.values.copy(), components == NOISE
        for block in model.blocks:
            real = rows.cells(block.columns)
            drawn = block.sample_like(real, np.where(noise, 0, components), rng)
            if isinstance(model.latent, NoisyMixture):
                low, high = np.array(model.latent.box)[[model.columns.index(name) for name in block.columns]].T
                drawn[:, noise] = rng.uniform(low, high, (noise.sum(), len(low))).T
            pairs = zip(block.columns, drawn, strict=True)
            rounded = np.array([self.grids[name].nearest(x) if name in self.grids else x for name, x in pairs])
            if not block.discrete:
                drawn = np.where(block.outside(rounded), drawn, rounded)
            values[[rows.columns.index(name) for name in block.columns]] = np.where(
                np.isnan(real.values), np.nan, drawn
            )
        return values


def _written_out(chunk: Chunk) -> Chunk:
    """Each entry as many times as it weighs. Fractions carry over to the next."""
    times = np.diff(np.round(np.cumsum(chunk.counts)), prepend=0).astype(int)
    return replace(chunk.pick(np.repeat(np.arange(chunk.entries), times)), weights=None, offset=chunk.offset)
