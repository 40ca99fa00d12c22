"""Paths of a Markov chain: the most probable one, and a random one."""

import numpy as np

from emfit.arrays import Bools, Floats, Ints
from emfit.kernels.compiler import kernel


@kernel
def best_moves(
    log_start: Floats, log_transitions: Floats, table: Floats, begins: Bools, scores: Floats, origins: Ints
) -> None:
    k = len(log_start)
    best = np.empty(k)
    for row in range(len(begins)):
        leader = 0
        for i in range(k):
            if scores[i] > scores[leader]:
                leader = i
        top = scores[leader] if scores[leader] > -np.inf else 0.0
        for j in range(k):
            best[j] = log_start[j] if begins[row] else -np.inf
            origins[row, j] = leader
        if not begins[row]:
            for i in range(k):
                score = scores[i] - top
                for j in range(k):
                    if score + log_transitions[i, j] > best[j]:
                        best[j] = score + log_transitions[i, j]
                        origins[row, j] = i
        for j in range(k):
            scores[j] = best[j] + table[j, row]


@kernel
def trace_back(origins: Ints, states: Ints, path: Ints) -> None:
    """Follow each of the last row's `states` back to the row before the first, in place. `path` is the first one's."""
    apart = True
    state = states[0]
    for row in range(len(origins) - 1, -1, -1):
        path[row] = state
        state = origins[row, state]
        if apart:
            apart = False
            for i in range(len(states)):
                states[i] = origins[row, states[i]]
                apart |= states[i] != state
    if not apart:
        for i in range(len(states)):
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
