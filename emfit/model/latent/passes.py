"""The passes of a Markov chain over one chunk: arrays made ready for the kernels, which are imported on first use."""

import threading
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from emfit.arrays import Floats, Ints, log, softmax
from emfit.model.chunks import Chunk

_thread = threading.local()


@dataclass(frozen=True)
class Smoothed:
    """What all the data say of one chunk's states. Leading axes are those of a batch of models."""

    log_likelihood: Floats  # of these rows given all earlier ones; if -inf, the rest is zeros
    responsibilities: Floats  # (..., k, entries), summed over the rows of each entry
    first: Floats  # (..., k): posteriors summed over the rows that begin a sequence
    pairs: Floats  # (..., k, k): expected transitions into these rows, the one across the cut included


class Steps(NamedTuple):
    """A chunk as a chain sees it."""

    table: Floats  # log-densities (..., k, entries)
    entry: Ints  # each row's entry; empty when rows are entries
    begins: Ints  # 1 for a row that begins a sequence

    @classmethod
    def of(cls, chunk: Chunk, table: Floats, by_row: bool = False) -> Self:
        begins = np.zeros(chunk.rows, np.uint8)
        begins[chunk.starts[chunk.starts < chunk.rows]] = 1
        index = np.empty(0) if by_row or chunk.index is None else chunk.index
        return cls(_frozen(chunk.by_row(table) if by_row else table), _frozen(index, np.uint16), begins)


def _frozen(array: Any, dtype: type = np.float64) -> Any:
    """A read-only, contiguous view. A kernel is compiled anew for every other kind of array that it is given."""
    view: Any = np.ascontiguousarray(array, dtype).view()
    view.setflags(write=False)
    return view


def _padded(matrix: Floats) -> Floats:
    """With zeros that make its rows whole vectors."""
    from emfit.kernels.simd import LANES

    padded = np.zeros((*matrix.shape[:-1], -(-matrix.shape[-1] // LANES) * LANES))
    padded[..., : matrix.shape[-1]] = matrix
    return padded


def forward_backward(start: Floats, transitions: Floats, steps: Steps, messages: Floats) -> Smoothed:
    """Smooth a chunk under a batch of models (B, ...).

    `messages` (B, 2, k) are logs: of the filtered probabilities of the row before the chunk, and of the likelihood of
    all later rows given each state of its last row, relative to the largest.
    """
    models, k, entries = steps.table.shape
    result = np.zeros(models), np.zeros((models, k, entries)), np.zeros((models, k)), np.zeros((models, k, k))
    if len(steps.begins):
        _scaled(start, transitions, steps, messages, result)
    for model in np.isnan(result[0]).nonzero()[0]:
        exact = _in_logs(start[model], transitions[model], steps._replace(table=steps.table[model]), messages[model])
        for whole, part in zip(result, exact, strict=True):
            whole[model] = part
    return Smoothed(*result)


def _scaled(start: Floats, transitions: Floats, steps: Steps, messages: Floats, result: tuple[Floats, ...]) -> None:
    from emfit.kernels import markov, markov_narrow, markov_wide
    from emfit.kernels.simd import LANES

    table, index, begins = steps
    _, k, entries = table.shape
    if entries < LANES:
        table = _frozen(_padded(table))
    # Each thread keeps its workspace: fresh memory costs about as much as the pass.
    room = max(len(begins), entries, LANES)
    if getattr(_thread, "k", None) != k or _thread.work.tops.shape[1] < room:
        _thread.work, _thread.k = markov.workspace(k, room), k
    batch = markov.Batch(_frozen(start), _frozen(transitions), table, np.exp(messages), index, begins)
    (markov_narrow if k <= LANES else markov_wide).forward_backward(batch, _thread.work, *result)


def _in_logs(start: Floats, transitions: Floats, steps: Steps, messages: Floats) -> tuple[Floats | float, ...]:
    from emfit.kernels.markov_logs import backward

    logs, log_likelihoods = log_forward(start, transitions, steps, messages[0])
    if not np.isfinite(log_likelihoods).all():
        return -np.inf, 0.0, 0.0, 0.0
    posteriors, into, pairs = np.zeros_like(logs), transitions.T.copy(), np.zeros(transitions.shape)
    posteriors[-1] = softmax((logs[-1] + messages[1])[:, None])[0][:, 0]
    backward(into, log(into), steps.begins, logs, posteriors, pairs, np.empty(len(start)))
    shares = posteriors[1:].T
    first = shares[:, steps.begins.nonzero()[0]].sum(axis=1)
    if len(steps.entry):
        shares = np.array([np.bincount(steps.entry, state, steps.table.shape[1]) for state in shares])
    return log_likelihoods.sum(), shares, first, pairs.T


def log_forward(start: Floats, transitions: Floats, steps: Steps, before: Floats) -> tuple[Floats, Floats]:
    """One model's log filtered probabilities (1 + rows, k), headed by `before`, and each row's log-likelihood."""
    from emfit.kernels.markov_logs import forward

    table, index, begins = steps
    logs, log_likelihoods, into = np.empty((1 + len(begins), len(start))), np.empty(len(begins)), transitions.T.copy()
    logs[0], logs[1:] = before, (table.take(index, axis=1) if len(index) else table).T
    forward(log(start), into, log(into), begins, logs, log_likelihoods, np.empty(len(start)))
    return logs, log_likelihoods


def log_forgetting(transitions: Floats, table: Floats) -> Floats | None:
    """The log filtered probabilities of the last row of `table`, if no row before its first could change them."""
    from emfit.kernels.markov_forgetting import forget

    k = len(transitions)
    message = np.empty(k)
    forgot = forget(_frozen(transitions), _frozen(table[:, ::-1]), _padded(np.zeros((2, k, k))), message)
    return log(message / message.sum()) if forgot else None


def best_moves(start: Floats, transitions: Floats, steps: Steps, before: Floats) -> tuple[Floats, Ints]:
    """Viterbi's scores after the last row, given those `before` the first, and each row's best predecessors."""
    from emfit.kernels import markov_paths

    log_moves, scores = _padded(log(np.vstack([transitions, start]))), before.copy()
    origins = np.empty((len(steps.begins), len(start)), np.uint16)
    markov_paths.best_moves(log_moves, *steps, scores, np.empty_like(log_moves[:2]), origins)
    return scores, origins


def trace_back(origins: Ints, states: Ints) -> tuple[Ints, Ints]:
    """The path that ends in the first of `states`, and where the paths that end in each were before the first row."""
    from emfit.kernels import markov_paths

    path, states = np.empty(len(origins), np.int64), states.astype(np.int64)
    markov_paths.trace_back(origins, states, path)
    return path, states
