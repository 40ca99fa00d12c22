"""Rows that pick their component independently."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from emfit.arrays import Floats, Ints, log, ratio, softmax
from emfit.model.chunks import UNLABELLED, Chunk
from emfit.model.latent.base import NOISE, Emissions, Latent
from emfit.model.parameters import SIMPLEX, Fraction, parameter
from emfit.model.statistics import Statistics, Sums, total
from emfit.parallel import ordered_map

_TILE_CELLS = 1 << 18  # the most numbers in one of NumPy's working arrays, so that they stay in cache


@dataclass(frozen=True, kw_only=True, eq=False)
class Mixture(Latent):
    name = "mixture"
    title = "mixture"
    noun = "component"
    e_step_rule = "By Bayes' rule, it is weight(j) × the row's density under j, over the sum of all such products."

    weights: Floats = parameter(SIMPLEX)  # with any noise's last

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.weights.shape[:-1], self.weights.shape[-1] - bool(self.noise))

    def resized(self, k: int) -> Self:
        count = k + bool(self.noise)
        return replace(self, weights=np.full(count, 1 / count))

    def components(self, order: Ints) -> Self:
        return super().components(np.append(order, self.k) if self.noise else order)

    def seeded(self, responsibilities: Floats, chunk: Chunk, rng: np.random.Generator) -> Self:
        sizes = responsibilities @ chunk.counts
        if self.noise:
            sizes = np.hstack([sizes, sizes.sum(axis=-1, keepdims=True) * rng.uniform(0.02, 0.5, (len(sizes), 1))])
        return self.maximize((sizes,))

    def log_joint(self, emissions: Emissions, chunk: Chunk) -> Floats:
        """The log of weight × density: (..., k, entries)."""
        table = emissions.log_density(chunk)
        table += log(self.weights)[..., None]
        return table

    def expect(self, emissions: Emissions, chunks: Sequence[Chunk]) -> Statistics:
        return total(ordered_map(partial(self._expect_chunk, emissions), chunks))

    def _expect_chunk(self, emissions: Emissions, chunk: Chunk) -> Statistics:
        if fused := emissions.fused_mixture_pass(chunk, log(self.weights)):
            log_likelihood, sizes, sums = fused
            return Statistics(log_likelihood, sizes, (sizes,), (sums,))
        return total(self._expect_tile(emissions, tile) for tile in self._tiles(emissions, chunk))

    def _expect_tile(self, emissions: Emissions, tile: Chunk) -> Statistics:
        responsibilities, scores = softmax(self.log_joint(emissions, tile))
        weights, blank = tile.weights, emissions.blank(tile)
        if blank is not None:  # a row with nothing observed says nothing, unless it has a label
            weights = tile.counts * (~blank | (False if tile.labels is None else tile.labels != UNLABELLED))
        if weights is not None:
            responsibilities *= weights[..., None, :]
            scores = np.where(weights > 0, scores, 0.0) * weights
        sizes, blocks = responsibilities.sum(axis=-1), emissions.statistics(tile, responsibilities)
        return Statistics(scores.sum(axis=-1), sizes[..., : self.k], (sizes,), blocks)

    def _tiles(self, emissions: Emissions, chunk: Chunk) -> list[Chunk]:
        rows = max(1024, _TILE_CELLS // (self.weights.size * emissions.width))
        if chunk.entries <= 2 * rows:
            return [chunk]
        return [chunk.pick(slice(first, first + rows)) for first in range(0, chunk.entries, rows)]

    def maximize(self, sums: Sums) -> Self:
        return self.updated(weights=SIMPLEX.estimate(sums[0], self.weights))

    def fractions(self, sums: Sums) -> dict[str, Fraction]:
        return {"weights": Fraction("Σ r / n", sums[0], sums[0].sum())}

    def gradient(self, sums: Sums) -> dict[str, Floats]:
        return {"weights": ratio(sums[0], self.weights)}

    def _normalised(self, emissions: Emissions, chunks: Sequence[Chunk]) -> Iterator[tuple[Floats, Floats]]:
        def normalise(chunk: Chunk) -> tuple[Floats, Floats]:
            shares, scores = zip(
                *(softmax(self.log_joint(emissions, t)) for t in self._tiles(emissions, chunk)), strict=True
            )
            return chunk.by_row(np.concatenate(shares, axis=-1)), chunk.by_row(np.concatenate(scores, axis=-1))

        return ordered_map(normalise, chunks, ahead=1)

    def posteriors(self, emissions: Emissions, chunks: Sequence[Chunk]) -> Iterator[Floats]:
        return (shares for shares, _ in self._normalised(emissions, chunks))

    def decode(
        self, emissions: Emissions, chunks: Sequence[Chunk], method: str | None = None
    ) -> Iterator[tuple[Ints, Floats]]:
        for shares in self.posteriors(emissions, chunks):
            yield self._labels(shares.argmax(axis=0)), shares[: self.k]

    def _labels(self, picks: Ints) -> Ints:
        """Indices into `weights` as component numbers."""
        return np.where(picks == self.k, NOISE, picks)

    def row_scores(self, emissions: Emissions, chunks: Sequence[Chunk]) -> Iterator[Floats]:
        return (scores for _, scores in self._normalised(emissions, chunks))

    def draw(self, rows: Chunk, rng: np.random.Generator, memory: Floats | None = None) -> tuple[Ints, Floats | None]:
        return self._labels(rng.choice(len(self.weights), size=rows.rows, p=self.weights / self.weights.sum())), None

    @property
    def shares(self) -> Floats:
        return self.weights[..., : self.k]

    def document(self) -> dict[str, Any]:
        if not self.noise:
            return super().document()
        *weights, weight = self.weights.tolist()
        box = {"box": [list(side) for side in self.noise.box]} if self.noise.box else {}
        return {"weights": weights, "noise": {"weight": weight, "density": self.noise.density, **box}}
