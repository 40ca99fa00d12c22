"""Rows whose states follow a Markov chain."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from emfit.arrays import Floats, Ints, ratio
from emfit.model.chunks import Chunk
from emfit.model.latent import chain
from emfit.model.latent.base import Emissions, Latent, Unit
from emfit.model.parameters import SPARSE_SIMPLEX, Fraction, parameter
from emfit.model.statistics import Statistics, Sums, total


@dataclass(frozen=True, kw_only=True, eq=False)
class Markov(Latent):
    name = "hmm"
    title = "hidden Markov model"
    noun = "state"
    e_step_rule = (
        "The forward pass weighs the rows up to it, and the backward pass the rows after it."
        " Together they also give the expected number of moves from each state to each."
    )
    methods = ("viterbi", "smoothed", "filtered")

    unit: Unit = "sequence"
    start: Floats = parameter(SPARSE_SIMPLEX)
    transitions: Floats = parameter(SPARSE_SIMPLEX, "k k")

    def resized(self, k: int) -> Self:
        return replace(self, start=np.full(k, 1 / k), transitions=np.full((k, k), 1 / k))

    def seeded(self, responsibilities: Floats, chunk: Chunk, rng: np.random.Generator) -> Self:
        """Transitions are mostly counted from the guess; some starts get sticky or random ones instead."""
        batch, k = responsibilities.shape[:2]
        pairs = responsibilities[..., :-1] @ responsibilities[..., 1:].mT
        counted = SPARSE_SIMPLEX.estimate(pairs + 1 / k, self.transitions)
        leave = np.exp(rng.uniform(np.log(min(0.1, 10 / chunk.rows)), np.log(0.3), (batch, 1, 1)))
        sticky = (1 - leave) * np.eye(k) + leave / k
        random = 0.9 * rng.dirichlet(np.full(k, 0.5), (batch, k)) + 0.1 / k
        kinds = rng.choice(3, size=(batch, 1, 1), p=[0.55, 0.3, 0.15])
        return replace(self, transitions=np.choose(kinds, [counted, sticky, random]))

    def expect(self, emissions: Emissions, chunks: Sequence[Chunk]) -> Statistics:
        def gather(chunk: Chunk, smoothed: chain.Smoothed) -> Statistics:
            sizes, blocks = (
                smoothed.responsibilities.sum(axis=-1),
                emissions.statistics(chunk, smoothed.responsibilities),
            )
            return Statistics(smoothed.log_likelihood, sizes, (smoothed.first, smoothed.pairs), blocks)

        return total(chain.smooth(self.start, self.transitions, chunks, emissions.log_density, gather))

    def maximize(self, sums: Sums) -> Self:
        first, pairs = sums
        return self.updated(
            start=SPARSE_SIMPLEX.estimate(first, self.start),
            transitions=SPARSE_SIMPLEX.estimate(pairs, self.transitions),
        )

    def fractions(self, sums: Sums) -> dict[str, Fraction]:
        first, pairs = sums
        return {
            "start": Fraction("first r / sequences", first, first.sum()),
            "transitions": Fraction("moves / row total", pairs, pairs.sum(axis=-1, keepdims=True)),
        }

    def gradient(self, sums: Sums) -> dict[str, Floats]:
        first, pairs = sums
        return {"start": ratio(first, self.start), "transitions": ratio(pairs, self.transitions)}

    def posteriors(self, emissions: Emissions, chunks: Sequence[Chunk]) -> Iterator[Floats]:
        def keep(chunk: Chunk, smoothed: chain.Smoothed) -> Floats:
            return smoothed.responsibilities

        return chain.smooth(self.start, self.transitions, chunks, emissions.log_density, keep, by_row=True)

    def _filtered(self, emissions: Emissions, chunks: Sequence[Chunk]) -> Iterator[tuple[Floats, Floats]]:
        return chain.filtered(self.start, self.transitions, chunks, emissions.log_density)

    def decode(
        self, emissions: Emissions, chunks: Sequence[Chunk], method: str | None = None
    ) -> Iterator[tuple[Ints, Floats]]:
        if method == "filtered":
            return ((chances.argmax(axis=0), chances) for chances, _ in self._filtered(emissions, chunks))
        if method == "smoothed":
            return ((chances.argmax(axis=0), chances) for chances in self.posteriors(emissions, chunks))
        path = chain.viterbi(self.start, self.transitions, chunks, emissions.log_density)
        return zip(path, self.posteriors(emissions, chunks), strict=True)

    def row_scores(self, emissions: Emissions, chunks: Sequence[Chunk]) -> Iterator[Floats]:
        return (scores for _, scores in self._filtered(emissions, chunks))

    def draw(self, rows: Chunk, rng: np.random.Generator, previous: int | None = None) -> Ints:
        lengths = np.diff([0, *rows.starts, rows.rows]).tolist()
        firsts = [self.start if previous is None else self.transitions[previous], *[self.start] * len(rows.starts)]
        paths = (chain.simulate(p, self.transitions, n, rng) for p, n in zip(firsts, lengths, strict=True) if n)
        return np.concatenate(list(paths))

    @property
    def shares(self) -> Floats:
        """The stationary distribution that is reached from `start`."""
        far_ahead = (self.transitions + np.eye(self.k)) / 2  # a lazy chain has the same one, and cannot cycle
        for _ in range(60):
            far_ahead = far_ahead @ far_ahead
            far_ahead /= far_ahead.sum(axis=-1, keepdims=True)
        return self.start @ far_ahead

    def summary(self) -> dict[str, Any]:
        leaving = (self.transitions * (1 - np.eye(self.k))).sum(axis=-1)
        stays = [1 / chance if chance > 1e-15 else None for chance in leaving.tolist()]  # None: never left
        return {"stationary": self.shares.tolist(), "expected_stay": stays}
