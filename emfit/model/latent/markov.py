"""Rows whose states follow a Markov chain."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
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

    @property
    def moves(self) -> chain.Transitions:
        """The transitions, as `chain` takes them."""
        return self.transitions

    def expect(self, emissions: Emissions, chunks: Sequence[Chunk]) -> Statistics:
        return total(
            chain.smooth(self.start, self.moves, chunks, emissions.log_density, partial(self._gather, emissions))
        )

    def _gather(self, emissions: Emissions, chunk: Chunk, smoothed: chain.Smoothed) -> Statistics:
        shares, own = smoothed.responsibilities, self._sums(chunk, smoothed)
        return Statistics(smoothed.log_likelihood, shares.sum(axis=-1), own, emissions.statistics(chunk, shares))

    def _sums(self, chunk: Chunk, smoothed: chain.Smoothed) -> Sums:
        return smoothed.first, smoothed.pairs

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

        return chain.smooth(self.start, self.moves, chunks, emissions.log_density, keep, by_row=True)

    def filter(
        self, emissions: Emissions, chunks: Sequence[Chunk], memory: Floats | None = None
    ) -> Iterator[chain.Filtered]:
        """Chunk after chunk. The first may continue the rows that left a `memory`."""
        return chain.filtered(self.start, self.moves, chunks, emissions.log_density, memory)

    def project(self, memories: Floats, future: Chunk) -> tuple[Floats, Floats]:
        """From each of n memories, the probabilities (n, k, rows) in rows yet to be seen; then the memories after."""
        moves, n = self.moves, len(memories)

        def each(array: Floats) -> Floats:
            return np.broadcast_to(array, (n, *array.shape))

        batch = (lambda chunk: each(moves(chunk))) if callable(moves) else each(moves)
        rows, unseen = replace(future, starts=future.starts[:0]), each(np.zeros((self.k, future.entries)))
        ahead = next(chain.filtered(each(self.start), batch, [rows], lambda _: unseen, memories))
        return ahead.probabilities, ahead.ends[:, -1]

    def path(self, emissions: Emissions, chunks: Sequence[Chunk]) -> Iterator[Ints]:
        """For each chunk, the states of the most probable path."""
        return chain.viterbi(self.start, self.moves, chunks, emissions.log_density)

    def decode(
        self, emissions: Emissions, chunks: Sequence[Chunk], method: str | None = None
    ) -> Iterator[tuple[Ints, Floats]]:
        if method == "filtered":
            return ((each.probabilities.argmax(axis=0), each.probabilities) for each in self.filter(emissions, chunks))
        if method == "smoothed":
            return ((each.argmax(axis=0), each) for each in self.posteriors(emissions, chunks))
        return zip(self.path(emissions, chunks), self.posteriors(emissions, chunks), strict=True)

    def row_scores(self, emissions: Emissions, chunks: Sequence[Chunk]) -> Iterator[Floats]:
        return (each.scores for each in self.filter(emissions, chunks))

    def draw(self, rows: Chunk, rng: np.random.Generator, memory: Floats | None = None) -> tuple[Ints, Floats | None]:
        path = chain.simulate(self.start, self.moves, rows, rng, memory)
        return path, np.where(np.arange(self.k) == path[-1], 0.0, -np.inf)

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
        stays = [1 / each if each > 1e-15 else None for each in leaving.tolist()]  # None: never left
        return {"stationary": self.shares.tolist(), "expected_stay": stays}
