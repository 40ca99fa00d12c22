"""What the two scaled forward-backward kernels, `markov_narrow` and `markov_wide`, have in common.

Going forward, a row's `joint` is its prior times its densities, rescaled when it has faded. Going back, `future` is
scaled so that `joint * future` is the row's posterior, and `evidence` is `future` times the densities.

Adding FLOOR to every prior makes it an upper bound, whatever has underflowed, and keeps slow denormals away. The
floor's share of the likelihood is FLOOR × the sum of all evidence. That is far below rounding if no chance in the chain
is under 1e-30. Where it is not, the log-likelihood is given as NaN, and the model has to be redone in logarithms.

A step costs 6k² + 8k flops, with k rounded up to fill the vectors, and an entry costs k exponentials.
"""

import math
from typing import NamedTuple

import numpy as np

from emfit.arrays import Floats, Ints
from emfit.kernels.compiler import helper
from emfit.kernels.simd import LANES, STRIP, element, exp, load, maximum, splat, store, total

FLOOR = 1e-130
FADED = 1e-20  # a joint is rescaled when its total falls below this
LOST = 1e-105  # it cannot be trusted below this, nor evidence above the inverse
_LOG_NEGLIGIBLE = -550.0  # a density this far below the row's largest is under FLOOR × LOST, and counts as 0

TILE = 16  # rows whose pairs the wide kernel adds at once
BEFORE, FUTURE, START, STATES, FIRST = range(5)  # STATES is 1 in the lanes that hold a state
FORWARD, BACKWARD, PAIRS = range(3)


class Batch(NamedTuple):
    """Models along the first axis, and the rows that they share."""

    start: Floats
    transitions: Floats
    table: Floats  # log-densities (k, entries), padded to at least LANES entries
    messages: Floats  # the filtered probabilities of the row before, and the future of the last row
    entry: Ints  # each row's entry; empty when rows are entries
    begins: Ints  # 1 for a row that begins a sequence


class Workspace(NamedTuple):
    """Flat arrays give each entry or row `stride` numbers, of which a model's k begin at its `lane`."""

    chances: Floats  # each entry's densities as shares of the largest
    tops: Floats  # for each model in the lanes, the log of that largest
    joints: Floats  # for the row before the chunk, then for each row
    scales: Floats  # what the joints were multiplied by
    vectors: Floats  # from BEFORE to FIRST
    matrices: Floats  # from FORWARD to PAIRS
    spare: Floats


def workspace(k: int, rows: int) -> Workspace:
    """Room for any number of rows and entries up to `rows`. What is not needed is never touched, and costs nothing."""
    width, cells = LANES if k <= LANES else -(-k // STRIP) * STRIP, (rows + 2) * max(k, LANES + 1)
    shapes = (cells,), (LANES // 2, rows), (cells,), (cells,), (5, width), (3, width, width), (TILE, width)
    return Workspace(*map(_aligned_zeros, shapes))


def _aligned_zeros(shape: tuple[int, ...]) -> Floats:
    size = math.prod(shape)
    room = np.zeros(size + LANES)
    first = -room.ctypes.data // room.itemsize % LANES
    return room[first : first + size].reshape(shape)


@helper
def clear(vectors: Floats, matrices: Floats) -> None:
    for j in range(0, vectors.shape[1], LANES):
        for i in range(len(vectors)):
            store(vectors, (i, j), splat(0.0))
        for which in range(len(matrices)):
            for i in range(vectors.shape[1]):
                store(matrices, (which, i, j), splat(0.0))


@helper
def lay_out(batch: Batch, model: int, lane: int, vectors: Floats, matrices: Floats) -> None:
    """Copy a model to the workspace. The narrow kernel wants its matrices by diagonals."""
    start, transitions, _, messages, _, _ = batch
    k = start.shape[1]
    for i in range(k):
        store(vectors, (BEFORE, lane + i), element(messages, (model, 0, i)))
        store(vectors, (FUTURE, lane + i), element(messages, (model, 1, i)))
        store(vectors, (START, lane + i), element(start, (model, i)))
        store(vectors, (STATES, lane + i), 1.0)
        for j in range(k):
            store(matrices, (FORWARD, i ^ j if k <= LANES else i, lane + j), element(transitions, (model, i, j)))
            store(matrices, (BACKWARD, i ^ j if k <= LANES else j, lane + i), element(transitions, (model, i, j)))


@helper
def exponentiate(
    table: Floats, model: int, lane: int, stride: int, chances: Floats, tops: Floats, spare: Floats
) -> None:
    """Fill in a model's chances and tops. The chances are finite whatever the table holds."""
    _, k, entries = table.shape
    for block in range(0, entries, LANES):
        first, top = min(block, entries - LANES), splat(-1e308)
        for j in range(k):
            top = maximum(load(table, (model, j, first)), top)
        store(tops, (lane // 2, first), top)
        for j in range(k):
            store(spare, (0, 0), exp(maximum(load(table, (model, j, first)) - top, -np.inf), _LOG_NEGLIGIBLE))
            for entry in range(LANES):
                store(chances, (first + entry) * stride + lane + j, element(spare, (0, entry)))


@helper
def sum_tops(tops: Floats, lane: int, shares: Floats, model: int, collapsed: bool) -> float:
    """What `exponentiate` took out of the log-likelihood. An entry has as many rows as it has responsibility."""
    _, k, entries = shares.shape
    taken, singles = splat(0.0), 0 if collapsed else entries - entries % LANES
    for entry in range(0, singles, LANES):
        taken += load(tops, (lane // 2, entry))
    result: float = total(taken)
    for entry in range(singles, entries):
        rows = 0.0
        for j in range(k):
            rows += element(shares, (model, j, entry))
        result += np.rint(rows) * element(tops, (lane // 2, entry))
    return result


@helper
def sound(weight: float, messages: Floats, model: int) -> bool:
    """Whether the floor did no harm, given the sum of all evidence.

    The chunk's own likelihood takes no notice of later rows, so the floor's share is weighed as if they ruled out no
    state of the last row.
    """
    least = 1.0
    for j in range(messages.shape[2]):
        least = min(least, element(messages, (model, 1, j)))
    return weight * LOST < least


@helper
def collect(
    transitions: Floats, model: int, lane: int, vectors: Floats, matrices: Floats, first: Floats, pairs: Floats
) -> None:
    k = first.shape[1]
    for i in range(k):
        store(first, (model, i), element(vectors, (FIRST, lane + i)))
        for j in range(k):
            cell = (PAIRS, i ^ j, lane + i) if k <= LANES else (PAIRS, i, j)
            store(pairs, (model, i, j), element(transitions, (model, i, j)) * element(matrices, cell))
