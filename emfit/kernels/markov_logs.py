"""Forward-backward in logarithms, for one model. No probability is too small for it.

A step costs 2k² flops, 2k exponentials and k + 1 logarithms forward, and 6k² flops and k exponentials back. A state
that is reached with a chance below _SAFE costs k more exponentials.
"""

import math

import numpy as np

from emfit.arrays import Floats, Ints
from emfit.kernels.compiler import helper, kernel
from emfit.kernels.simd import exp

_SAFE = 1e-250  # a sum of probabilities above this has lost nothing that matters to underflow


@helper
def _log_sum(logs: Floats, log_weights: Floats) -> float:
    """log Σ exp(logs + log_weights), whatever their range."""
    top, total = -np.inf, 0.0
    for i in range(len(logs)):
        top = max(top, logs[i] + log_weights[i])
    for i in range(len(logs)):
        gap = logs[i] + log_weights[i] - top
        if gap > -40.0:
            total += 1.0 if gap == 0.0 else exp(gap)
    return top + math.log(total) if total > 1.0 else top


@kernel
def forward(
    log_start: Floats, into: Floats, log_into: Floats, begins: Ints, logs: Floats, log_likelihoods: Floats
) -> None:
    """Turn each row's log-densities into its log filtered probabilities, in place.

    `logs` is (1 + rows, k), headed by the result for the row before. `into[j, i]` is the chance of moving from i to j.
    """
    k = len(log_start)
    chances = np.empty(k)
    for row in range(len(begins)):
        top = -np.inf
        for i in range(k):
            chances[i] = exp(logs[row, i])
        for j in range(k):
            if begins[row]:
                logs[row + 1, j] += log_start[j]
            else:
                predicted = 0.0
                for i in range(k):
                    predicted += chances[i] * into[j, i]
                logs[row + 1, j] += math.log(predicted) if predicted > _SAFE else _log_sum(logs[row], log_into[j])
            if not logs[row + 1, j] < np.inf:  # a model with a broken density explains nothing
                logs[row + 1, j] = -np.inf
            top = max(top, logs[row + 1, j])
        log_likelihoods[row] = top
        if top > -np.inf:
            total = 0.0
            for j in range(k):
                logs[row + 1, j] -= top
                total += exp(logs[row + 1, j])
            shift = math.log(total)
            log_likelihoods[row] += shift
            for j in range(k):
                logs[row + 1, j] -= shift


@kernel
def backward(into: Floats, log_into: Floats, begins: Ints, logs: Floats, posteriors: Floats, pairs: Floats) -> None:
    """Spread each row's posterior back over the row before, given the `logs` that `forward` left.

    `posteriors` is shaped like them, and is zero but for the last row. `pairs[j, i]` gains the moves from i to j.
    """
    k = len(into)
    chances = np.empty(k)
    for row in range(len(begins) - 1, -1, -1):
        for i in range(k):
            chances[i] = exp(logs[row, i])
        for j in range(k):
            if begins[row]:
                posteriors[row, j] = chances[j]
            elif posteriors[row + 1, j] > _SAFE:
                predicted = 0.0
                for i in range(k):
                    predicted += chances[i] * into[j, i]
                shift = 0.0 if predicted > _SAFE else _log_sum(logs[row], log_into[j])
                for i in range(k):
                    if predicted > _SAFE:
                        share = chances[i] * into[j, i] / predicted
                    else:
                        share = exp(logs[row, i] + log_into[j, i] - shift)
                    pairs[j, i] += share * posteriors[row + 1, j]
                    posteriors[row, i] += share * posteriors[row + 1, j]
