"""Markov-chain computation over chunks, for any emissions."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from emfit.arrays import Bools, Floats, Ints, log, softmax
from emfit.chunk import Chunk
from emfit.parallel import ordered_map

Result = TypeVar("Result")
Densities = Callable[[Chunk], Floats]


@dataclass(frozen=True)
class Smoothed:
    log_likelihood: Floats
    responsibilities: Floats
    first: Floats
    pairs: Floats


def _begins(chunk: Chunk) -> Bools:
    begins = np.zeros(chunk.rows, bool)
    begins[chunk.starts] = True
    return begins


def _forward(
    log_start: Floats, transitions: Floats, table: Floats, begins: Bools, before: Floats
) -> tuple[Floats, Floats]:
    from emfit.kernels.markov_logs import forward

    logs, steps, into = np.ascontiguousarray(np.vstack([before, table.T])), np.empty(len(begins)), transitions.T.copy()
    forward(log_start, into, log(into), begins, logs, steps)
    return logs, steps


def smooth(
    start: Floats,
    transitions: Floats,
    chunks: Sequence[Chunk],
    densities: Densities,
    job: Callable[[Chunk, Smoothed], Result],
    by_row: bool = False,
) -> Iterator[Result]:
    """Run `job` on each chunk's posteriors, and yield its results in order."""
    from emfit.kernels.markov_logs import backward

    batch, k = start.shape[:-1], start.shape[-1]
    before, after = np.zeros((2, len(chunks), *batch, k))
    for i in range(len(chunks) - 1):
        chunk, later = chunks[i], chunks[-1 - i]
        table, last = chunk.by_row(densities(chunk)), later.by_row(densities(later))
        for m in np.ndindex(batch):
            before[i + 1][m] = _forward(log(start[m]), transitions[m], table[m], _begins(chunk), before[i][m])[0][-1]
            if not _begins(later)[0]:
                rows = last[m].copy()
                rows[:, -1] += after[-1 - i][m]
                ends = np.append(_begins(later)[1:], True)[::-1].copy()
                logs = _forward(np.zeros(k), transitions[m].T, rows[:, ::-1], ends, np.zeros(k))[0][-1]
                after[-2 - i][m] = np.logaddexp.reduce(log(transitions[m]) + logs, axis=1)

    def one(i: int) -> Result:
        chunk = chunks[i]
        table, begins = chunk.by_row(densities(chunk)), _begins(chunk)
        total, shares = np.zeros(batch), np.zeros((*batch, k, chunk.rows if by_row else chunk.entries))
        first, pairs = np.zeros((*batch, k)), np.zeros((*batch, k, k))
        for m in np.ndindex(batch):
            logs, steps = _forward(log(start[m]), transitions[m], table[m], begins, before[i][m])
            posteriors, into, moves = np.zeros_like(logs), transitions[m].T.copy(), np.zeros((k, k))
            posteriors[-1] = softmax((logs[-1] + after[i][m])[:, None])[0][:, 0]
            backward(into, log(into), begins, logs, posteriors, moves)
            total[m], first[m], pairs[m] = steps.sum(), posteriors[1:][begins].sum(axis=0), moves.T
            rows = posteriors[1:].T
            shares[m] = (
                rows
                if by_row or chunk.index is None
                else [np.bincount(chunk.index, row, chunk.entries) for row in rows]
            )
        return job(chunk, Smoothed(total, shares, first, pairs))

    return ordered_map(one, range(len(chunks)))


def filtered(
    start: Floats, transitions: Floats, chunks: Sequence[Chunk], densities: Densities
) -> Iterator[tuple[Floats, Floats]]:
    """For each chunk, the filtered probabilities and each row's log-likelihood given the rows before."""
    before = np.zeros(len(start))
    for chunk in chunks:
        logs, steps = _forward(log(start), transitions, chunk.by_row(densities(chunk)), _begins(chunk), before)
        before = logs[-1]
        yield np.exp(logs[1:].T), steps


def viterbi(start: Floats, transitions: Floats, chunks: Sequence[Chunk], densities: Densities) -> Iterator[Ints]:
    """For each chunk, the states of the most probable path."""
    from emfit.kernels.markov_paths import best_moves, trace_back

    scores, moves, paths = np.zeros(len(start)), [], []
    for chunk in chunks:
        moves.append(np.empty((chunk.rows, len(start)), np.uint16))
        table = np.ascontiguousarray(chunk.by_row(densities(chunk)))
        best_moves(log(start), log(transitions), table, _begins(chunk), scores, moves[-1])
    state = np.array([scores.argmax()])
    for origins in reversed(moves):
        paths.append(np.empty(len(origins), np.int64))
        trace_back(origins, state, paths[-1])
    return reversed(paths)


def simulate(start: Floats, transitions: Floats, n: int, rng: np.random.Generator) -> Ints:
    """One random path of `n` states."""
    from emfit.kernels.markov_paths import walk

    totals, path = np.vstack([transitions, start]).cumsum(axis=1), np.empty(n, np.int64)
    walk(np.ascontiguousarray(totals / totals[:, -1:]), rng.random(n), path)
    return path
