"""Paths of a Markov chain: the most probable one, and a random one."""

import numpy as np

from emfit.arrays import Floats, Ints
from emfit.kernels.compiler import kernel
from emfit.kernels.simd import LANES, element, load, maximum, splat, store, where_less


@kernel
def best_moves(
    log_moves: Floats, table: Floats, index: Ints, begins: Ints, scores: Floats, spare: Floats, origins: Ints
) -> None:
    """Viterbi's forward pass: advance `scores` over the rows, noting each state's best predecessor in `origins`.

    `log_moves` is the log transitions and then the log start, and `spare` two more rows, all padded to whole vectors.
    Ties go to the lowest state. A step costs 2k² additions and comparisons.
    """
    k = len(scores)
    for row in range(len(begins)):
        entry = element(index, row) if len(index) else row
        top = -1e308  # taken out of the scores to keep their digits; -inf would make NaN of an impossible row
        for i in range(k):
            top = maximum(top, element(scores, i))
        for j in range(0, k, LANES):
            best, origin = splat(-np.inf), splat(0.0)
            for i in range(k):
                score = element(scores, i) + (splat(0.0) if element(begins, row) else load(log_moves, (i, j)))
                best, origin = maximum(best, score), where_less(best, score, float(i), origin)
            store(spare, (0, j), load(log_moves, (k, j)) if element(begins, row) else best - top)
            store(spare, (1, j), origin)
        for j in range(k):
            store(scores, j, element(spare, (0, j)) + element(table, (j, entry)))
            origins[row, j] = element(spare, (1, j))


@kernel
def trace_back(origins: Ints, states: Ints, path: Ints) -> None:
    """Follow each of the last row's `states` back to the row before the first, in place. `path` is the first one's."""
    apart, state = True, element(states, 0)
    for row in range(len(origins) - 1, -1, -1):
        path[row] = state
        state = element(origins, (row, state))
        if apart:
            apart = False
            for i in range(len(states)):
                states[i] = element(origins, (row, element(states, i)))
                apart |= element(states, i) != state
    for i in range(0 if apart else len(states)):
        states[i] = state


@kernel
def walk(thresholds: Floats, draws: Floats, path: Ints) -> None:
    """A path from uniform draws. `thresholds` holds each state's cumulative transitions, then the cumulative start."""
    state = len(thresholds) - 1
    for row in range(len(draws)):
        chosen = 0
        while draws[row] >= thresholds[state, chosen]:
            chosen += 1
        path[row] = state = chosen
