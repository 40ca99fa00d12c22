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
    chances: Floats  # for each entry, k densities as shares of the largest
    tops: Floats  # the log of that largest
    joints: Floats  # k numbers for the row before the chunk, then for each row
    scales: Floats  # what each row's joint was multiplied by
    vectors: Floats  # from BEFORE to FIRST
    matrices: Floats  # from FORWARD to PAIRS
    spare: Floats


def workspace(k: int, rows: int) -> Workspace:
    """Room for any number of rows and entries up to `rows`."""
    width, cells = LANES if k <= LANES else -(-k // STRIP) * STRIP, (rows + 1) * k + LANES
    shapes = (cells,), (rows,), (cells,), (rows,), (5, width), (3, width, width), (TILE, width)
    return Workspace(*map(_aligned_zeros, shapes))


def _aligned_zeros(shape: tuple[int, ...]) -> Floats:
    size = math.prod(shape)
    room = np.zeros(size + LANES)
    first = -room.ctypes.data // room.itemsize % LANES
    return room[first : first + size].reshape(shape)


@helper
def lay_out(
    start: Floats, transitions: Floats, messages: Floats, model: int, vectors: Floats, matrices: Floats
) -> None:
    """Copy a model to the workspace. The narrow kernel wants the transitions by diagonals."""
    k = start.shape[1]
    for j in range(0, vectors.shape[1], LANES):
        store(vectors, (FUTURE, j), splat(0.0))
        store(vectors, (FIRST, j), splat(0.0))
    for i in range(k):
        store(vectors, (BEFORE, i), element(messages, (model, 0, i)))
        store(vectors, (FUTURE, i), element(messages, (model, 1, i)))
        store(vectors, (START, i), element(start, (model, i)))
        store(vectors, (STATES, i), 1.0)
        for j in range(k):
            store(matrices, (FORWARD, i ^ j if k <= LANES else i, j), element(transitions, (model, i, j)))
            store(matrices, (BACKWARD, i ^ j if k <= LANES else j, i), element(transitions, (model, i, j)))
            store(matrices, (PAIRS, i, j), 0.0)


@helper
def exponentiate(table: Floats, model: int, chances: Floats, tops: Floats, spare: Floats) -> None:
    _, k, entries = table.shape
    for block in range(0, entries, LANES):
        first, top = min(block, entries - LANES), splat(-1e308)  # -inf would make NaN of an impossible entry
        for j in range(k):
            top = maximum(top, load(table, (model, j, first)))
        store(tops, first, top)
        for j in range(k):
            store(spare, (0, 0), exp(load(table, (model, j, first)) - top, _LOG_NEGLIGIBLE))
            for lane in range(LANES):
                store(chances, (first + lane) * k + j, element(spare, (0, lane)))
    store(chances, entries * k, splat(0.0))


@helper
def sum_tops(tops: Floats, responsibilities: Floats, model: int, collapsed: bool) -> float:
    """What `exponentiate` took out of the log-likelihood."""
    _, k, entries = responsibilities.shape
    taken, singles = splat(0.0), 0 if collapsed else entries - entries % LANES
    for entry in range(0, singles, LANES):
        taken += load(tops, entry)
    result: float = total(taken)
    for entry in range(singles, entries):
        rows = 0.0
        for j in range(k):
            rows += element(responsibilities, (model, j, entry))
        result += np.rint(rows) * element(tops, entry)
    return result


@helper
def collect(transitions: Floats, model: int, vectors: Floats, matrices: Floats, first: Floats, pairs: Floats) -> None:
    k = first.shape[1]
    for i in range(k):
        store(first, (model, i), element(vectors, (FIRST, i)))
        for j in range(k):
            store(pairs, (model, i, j), element(transitions, (model, i, j)) * element(matrices, (PAIRS, i, j)))
