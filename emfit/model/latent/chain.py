"""Markov-chain computation over chunks, for any emissions, in memory that does not grow with a sequence's length."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from emfit.arrays import Floats, Ints, ratio
from emfit.model.chunks import Chunk
from emfit.model.latent.cuts import Cuts, Densities, no_messages
from emfit.model.latent.passes import Smoothed, Steps, best_moves, forward_backward, log_forward, trace_back
from emfit.parallel import ordered_map

__all__ = ["Densities", "Smoothed", "filtered", "simulate", "smooth", "viterbi"]

Result = TypeVar("Result")


def smooth(
    start: Floats,
    transitions: Floats,
    chunks: Sequence[Chunk],
    densities: Densities,
    job: Callable[[Chunk, Smoothed], Result],
    by_row: bool = False,
) -> Iterator[Result]:
    """Run `job` in threads on each chunk's posteriors, and yield its results in order.

    `start` (..., k) and `transitions` (..., k, k) may be a batch of models. With `by_row`, responsibilities are given
    for each row even of a collapsed chunk.
    """
    batched, k = start.ndim > 1, start.shape[-1]
    start, transitions = start.reshape(-1, k), transitions.reshape(-1, k, k)
    tables = _where_reachable(start, transitions, densities if batched else lambda chunk: densities(chunk)[None])
    cuts = Cuts(start, transitions, chunks, tables) if len(chunks) > 1 else None

    def run(i: int) -> Result:
        chunk, messages = (cuts.chunk(i), cuts.messages(i)) if cuts else (chunks[i], no_messages(len(start), k))
        found = forward_backward(start, transitions, Steps.of(chunk, tables(chunk), by_row), messages)
        # Rounding adds up along a chunk, and a row's chance is not to be shown as more than 1.
        shares = found.responsibilities
        shares = ratio(shares, shares.sum(axis=1, keepdims=True)) if by_row else shares
        parts = found.log_likelihood, shares, found.first, found.pairs
        return job(chunk, Smoothed(*(parts if batched else (part[0] for part in parts))))

    return ordered_map(run, range(len(chunks)), ahead=1 if by_row else 16)


def _where_reachable(start: Floats, transitions: Floats, densities: Densities) -> Densities:
    """Rule out the states that no path visits, to which the scaled pass would leave a trace of responsibility."""
    reached = start > 0
    while not reached.all():
        further = reached | (reached[:, :, None] & (transitions > 0)).any(axis=1)
        if (further == reached).all():
            return lambda chunk: np.where(further[:, :, None], densities(chunk), -np.inf)
        reached = further
    return densities


def filtered(
    start: Floats, transitions: Floats, chunks: Sequence[Chunk], densities: Densities
) -> Iterator[tuple[Floats, Floats]]:
    """For each chunk, the filtered probabilities (k, rows) and each row's log-likelihood given the rows before.

    From an impossible row to the end of its sequence, they are 0 and -inf.
    """
    before = np.zeros(len(start))
    for i in range(len(chunks)):
        chunk = chunks[i]
        logs, log_likelihoods = log_forward(start, transitions, Steps.of(chunk, densities(chunk)), before)
        before = logs[-1]
        yield np.exp(logs[1:].T), log_likelihoods


def viterbi(start: Floats, transitions: Floats, chunks: Sequence[Chunk], densities: Densities) -> Iterator[Ints]:
    """For each chunk, the states of the most probable path of each whole sequence.

    A chunk waits until the best paths to all states have merged in a later one, which is usually the next. If it has
    to wait longer, only its checkpoint is kept, and it is done again.
    """

    def moves(i: int, before: Floats) -> tuple[Floats, Ints]:
        chunk = chunks[i]
        return best_moves(start, transitions, Steps.of(chunk, densities(chunk)), before)

    def release(stop: int, end: int, last_origins: Ints) -> Iterator[Ints]:
        """The paths of the waiting chunks, given the state in which the last one ends."""
        ends = [end]
        for _, sources in waiting[:0:-1]:
            ends.append(sources[ends[-1]])
        for i, (checkpoint, _) in enumerate(waiting, stop - len(waiting)):
            origins = last_origins if i == stop - 1 else moves(i, checkpoint)[1]
            yield trace_back(origins, np.array([ends.pop()]))[0]
        waiting.clear()

    waiting: list[tuple[Floats, Ints]] = []  # a chunk's checkpoint, and for each end state the state before the chunk
    held: Ints = np.empty((0, len(start)), np.uint16)  # the origins of the last one
    scores = np.zeros(len(start))
    for i in range(len(chunks)):
        checkpoint, (scores, origins) = scores, moves(i, scores)
        sources = trace_back(origins, np.arange(len(start)))[1]
        if waiting and len(merged := set(sources[scores > -np.inf])) == 1:
            yield from release(i, merged.pop(), held)
        waiting.append((checkpoint, sources))
        held = origins
    yield from release(len(chunks), int(scores.argmax()), held)


def simulate(start: Floats, transitions: Floats, n: int, rng: np.random.Generator) -> Ints:
    """One random path of `n` states."""
    from emfit.kernels.markov_paths import walk

    totals, path = np.vstack([transitions, start]).cumsum(axis=1), np.empty(n, np.int64)
    walk(np.ascontiguousarray(totals / totals[:, -1:]), rng.random(n), path)
    return path
