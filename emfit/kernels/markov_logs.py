"""Forward-backward in logarithms, for one model. No probability is too small for it.

A step costs 2k² flops, k exponentials and k + 1 logarithms forward, and 6k² flops and k exponentials back. A state
that is reached with a chance below _SAFE costs k more exponentials.
"""

import math

import numpy as np

from emfit.arrays import Floats, Ints
from emfit.kernels.compiler import helper, kernel
from emfit.kernels.simd import element, exp, maximum, store

_SAFE = 1e-250  # a sum of probabilities above this has lost nothing that matters to underflow


@helper
def _log_sum(logs: Floats, log_weights: Floats) -> float:
    """log Σ exp(logs + log_weights), whatever their range."""
    top, total = -np.inf, 0.0
    for i in range(len(logs)):
        top = maximum(element(logs, i) + element(log_weights, i), top)
    for i in range(len(logs)):
        gap = element(logs, i) + element(log_weights, i) - top
        if gap > -40.0:
            total += 1.0 if gap == 0.0 else exp(gap)
    return top + math.log(total) if total > 1.0 else top


@kernel
def forward(
    log_start: Floats,
    into: Floats,
    log_into: Floats,
    begins: Ints,
    logs: Floats,
    log_likelihoods: Floats,
    chances: Floats,
) -> None:
    """Turn each row's log-densities into its log filtered probabilities, in place.

    `logs` is (1 + rows, k), headed by the result for the row before. `into[j, i]` is the chance of moving from i to j.
    `chances` is room for k numbers, here and in `backward`.
    """
    k = len(log_start)
    for i in range(k):
        chances[i] = exp(element(logs, (0, i)))
    for row in range(len(begins)):
        top = -np.inf
        for j in range(k):
            predicted = 0.0
            for i in range(k):
                predicted += chances[i] * into[j, i]
            if element(begins, row):
                prior = element(log_start, j)
            else:
                prior = math.log(predicted) if predicted > _SAFE else _log_sum(logs[row], log_into[j])
            joint = prior + element(logs, (row + 1, j))
            store(logs, (row + 1, j), joint if joint < np.inf else -np.inf)  # a broken density explains nothing
            top = maximum(element(logs, (row + 1, j)), top)
        shift, total = maximum(top, -1e308), 0.0
        for j in range(k):
            chances[j] = exp(element(logs, (row + 1, j)) - shift)
            total += chances[j]
        total = maximum(total, 1.0)  # it is less only for an impossible row
        log_total = math.log(total)
        store(log_likelihoods, row, top + log_total)
        for j in range(k):
            chances[j] /= total
            store(logs, (row + 1, j), element(logs, (row + 1, j)) - shift)
        for j in range(k):  # apart, lest the shifts be added together and lose digits
            store(logs, (row + 1, j), element(logs, (row + 1, j)) - log_total)


@kernel
def backward(
    into: Floats, log_into: Floats, begins: Ints, logs: Floats, posteriors: Floats, pairs: Floats, chances: Floats
) -> None:
    """Spread each row's posterior back over the row before, given the `logs` that `forward` left.

    `posteriors` is shaped like them, and is zero but for the last row. `pairs[j, i]` gains the moves from i to j.
    """
    k = len(into)
    for row in range(len(begins) - 1, -1, -1):
        for i in range(k):
            chances[i] = exp(element(logs, (row, i)))
        for j in range(k):
            if begins[row]:
                posteriors[row, j] = chances[j]  # a sequence ends there, so filtered is smoothed
            elif posteriors[row + 1, j] > _SAFE:
                predicted = 0.0
                for i in range(k):
                    predicted += chances[i] * into[j, i]
                shift = 0.0 if predicted > _SAFE else _log_sum(logs[row], log_into[j])
                for i in range(k):
                    if predicted > _SAFE:
                        share = chances[i] * element(into, (j, i)) / predicted
                    else:
                        share = exp(element(logs, (row, i)) + log_into[j, i] - shift)
                    pairs[j, i] += share * posteriors[row + 1, j]
                    posteriors[row, i] += share * posteriors[row + 1, j]
