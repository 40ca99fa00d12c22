"""The passes of a chain with constant transitions, in vectors. `markov` has their plain and general forms.

Going forward, a row's `joint` is its prior times its densities, rescaled when it has faded. Going back, `future` is
scaled so that `joint * future` is the row's posterior, and `evidence` is `future` times the densities.

Adding FLOOR to every prior makes it an upper bound, whatever has underflowed, and keeps slow denormals away. The
floor's share of the likelihood is FLOOR × the sum of all evidence. That is far below rounding if no probability in the
chain is under 1e-30. Where it is not, the log-likelihood is given as NaN, and the model has to be redone by `markov`.

A step costs 6k² + 8k flops, with k rounded up to fill the vectors, and an entry costs k exponentials.
"""

import math
import threading
from typing import NamedTuple

import numpy as np

from emfit.arrays import Floats, Ints
from emfit.kernels.compiler import frozen, helper, kernel
from emfit.kernels.markov import Trellis
from emfit.kernels.simd import (
    LANES,
    STRIP,
    Vector,
    aligned,
    element,
    exp,
    load,
    load_strip,
    log,
    maximum,
    splat,
    store,
    swap,
    total,
    where_less,
)

FLOOR = 1e-130
FADED = 1e-20  # a joint is rescaled when its total falls below this
LOST = 1e-105  # it cannot be trusted below this, nor evidence above the inverse
_LOG_NEGLIGIBLE = -550.0  # a density this far below the row's largest is under FLOOR × LOST, and counts as 0

TILE = 16  # rows whose pairs the wide kernel adds at once
BEFORE, FUTURE, START, STATES, FIRST = range(5)  # STATES is 1 in the lanes that hold a state
FORWARD, BACKWARD, PAIRS = range(3)
_RECORD = 1 + LANES  # the narrow kernel's `scales` is a stack of records, each a row that was rescaled and the factors

_thread = threading.local()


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

    densities: Floats  # each entry's, as shares of the largest
    tops: Floats  # for each model in the lanes, the log of that largest
    joints: Floats  # for the row before the chunk, then for each row
    scales: Floats  # what the joints were multiplied by
    vectors: Floats  # from BEFORE to FIRST
    matrices: Floats  # from FORWARD to PAIRS
    spare: Floats


def forward_backward(trellis: Trellis, messages: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """As `markov.forward_backward`, for one row or more."""
    start, transitions, table, entry, begins = trellis
    models, k, entries = table.shape
    result = np.zeros(models), np.zeros(table.shape), np.zeros((models, k)), np.zeros((models, k, k))
    table = _padded(table) if entries < LANES else table
    batch = Batch(frozen(start), frozen(transitions[..., 0]), frozen(table), np.exp(messages), entry, begins)
    (_narrow if k <= LANES else _wide)(batch, _workspace(k, max(len(begins), entries, LANES)), *result)
    return *result[:3], result[3][..., None]


def _workspace(k: int, rows: int) -> Workspace:
    """Each thread keeps its own: fresh memory costs about as much as the pass. What is not touched costs nothing."""
    if getattr(_thread, "k", None) != k or _thread.work.tops.shape[1] < rows:
        width, cells = LANES if k <= LANES else -(-k // STRIP) * STRIP, (rows + 2) * max(k, LANES + 1)
        shapes = (cells,), (LANES // 2, rows), (cells,), (cells,), (5, width), (3, width, width), (TILE, width)
        _thread.work, _thread.k = Workspace(*(aligned(*shape, zeroed=True) for shape in shapes)), k
    work: Workspace = _thread.work
    return work


def _padded(matrix: Floats) -> Floats:
    """With zeros that make its rows whole vectors."""
    padded = np.zeros((*matrix.shape[:-1], -(-matrix.shape[-1] // LANES) * LANES))
    padded[..., : matrix.shape[-1]] = matrix
    return padded


@helper
def _clear(vectors: Floats, matrices: Floats) -> None:
    for j in range(0, vectors.shape[1], LANES):
        for i in range(len(vectors)):
            store(vectors, (i, j), splat(0.0))
        for which in range(len(matrices)):
            for i in range(vectors.shape[1]):
                store(matrices, (which, i, j), splat(0.0))


@helper
def _lay_out(batch: Batch, model: int, lane: int, vectors: Floats, matrices: Floats) -> None:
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
def _exponentiate(
    table: Floats, model: int, lane: int, stride: int, densities: Floats, tops: Floats, spare: Floats
) -> None:
    """Fill in a model's densities and tops. The densities are finite whatever the table holds."""
    _, k, entries = table.shape
    for block in range(0, entries, LANES):
        first, top = min(block, entries - LANES), splat(-1e308)
        for j in range(k):
            top = maximum(load(table, (model, j, first)), top)
        store(tops, (lane // 2, first), top)
        for j in range(k):
            store(spare, (0, 0), exp(maximum(load(table, (model, j, first)) - top, -np.inf), _LOG_NEGLIGIBLE))
            for entry in range(LANES):
                store(densities, (first + entry) * stride + lane + j, element(spare, (0, entry)))


@helper
def _sum_tops(tops: Floats, lane: int, shares: Floats, model: int, collapsed: bool) -> float:
    """What `_exponentiate` took out of the log-likelihood. An entry has as many rows as it has responsibility."""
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
def _sound(weight: float, messages: Floats, model: int) -> bool:
    """Whether the floor did no harm, given the sum of all evidence.

    The chunk's own likelihood takes no notice of later rows, so the floor's share is weighed as if they ruled out no
    state of the last row.
    """
    least = 1.0
    for j in range(messages.shape[2]):
        least = min(least, element(messages, (model, 1, j)))
    return weight * LOST < least


@helper
def _collect(
    transitions: Floats, model: int, lane: int, vectors: Floats, matrices: Floats, first: Floats, pairs: Floats
) -> None:
    k = first.shape[1]
    for i in range(k):
        store(first, (model, i), element(vectors, (FIRST, lane + i)))
        for j in range(k):
            cell = (PAIRS, i ^ j, lane + i) if k <= LANES else (PAIRS, i, j)
            store(pairs, (model, i, j), element(transitions, (model, i, j)) * element(matrices, cell))


@helper
def _times(x: Vector, floor: Vector, matrices: Floats, which: np.int64, k: int) -> Vector:
    """A vector times a matrix given by diagonals. Every step waits for this, so its sums are kept short."""
    near = floor + x * load(matrices, (which, 0, 0)) + swap(x, 1) * load(matrices, (which, 1, 0))
    if k <= 2:
        return near
    far = (floor + swap(x, 2) * load(matrices, (which, 2, 0))) + (floor + swap(x, 3) * load(matrices, (which, 3, 0)))
    if k > 4:
        near += floor + swap(x, 4) * load(matrices, (which, 4, 0)) + swap(x, 5) * load(matrices, (which, 5, 0))
        far += floor + swap(x, 6) * load(matrices, (which, 6, 0)) + swap(x, 7) * load(matrices, (which, 7, 0))
    return near + far


@helper
def _group(k: int) -> int:
    return 2 if k <= 2 else 4 if k <= 4 else LANES


@helper
def _totals(x: Vector, k: int) -> Vector:
    """In each lane, the total of its group."""
    x += swap(x, 1)
    if k > 2:
        x += swap(x, 2)
    return x + swap(x, 4) if k > 4 else x


@helper
def _narrow_forward(k: int, stride: int, index: Ints, begins: Ints, work: Workspace) -> tuple[Vector, int]:
    """Fill in the joints and scales. Return the log-likelihoods of the densities, and the place of the last record."""
    densities, _, joints, scales, vectors, matrices, _ = work
    joint, start, states = load(vectors, (BEFORE, 0)), load(vectors, (START, 0)), load(vectors, (STATES, 0))
    store(joints, 0, joint)
    store(scales, 0, -1.0)
    logs, mass, record = splat(0.0), splat(1.0), 0
    for row in range(len(begins)):
        entry = element(index, row) if len(index) else row
        prior = mass * start if element(begins, row) else _times(joint, FLOOR * states, matrices, np.int64(FORWARD), k)
        joint = prior * load(densities, entry * stride)
        mass = _totals(joint, k)
        faded = where_less(mass, FADED, states, 0.0)
        if total(faded):
            logs += where_less(0.0, faded, where_less(LOST, mass, log(mass), np.nan), 0.0)
            scale, record = where_less(0.0, faded, 1.0 / mass, 1.0), record + _RECORD
            joint, mass = joint * scale, mass * scale
            store(scales, record, row)
            store(scales, record + 1, scale)
        store(joints, (row + 1) * stride, joint)
    return logs + log(mass), record


@helper
def _narrow_backward(stride: int, record: int, index: Ints, begins: Ints, work: Workspace, shares: Floats) -> Vector:
    """Add up the posteriors of the models in `shares`, and return each one's sum of all evidence."""
    densities, _, joints, scales, vectors, matrices, spare = work
    k, states, future = shares.shape[1], load(vectors, (STATES, 0)), load(vectors, (FUTURE, 0))
    joint = load(joints, len(begins) * stride)
    weight = future = future / _totals(future * joint, k)
    p0 = p1 = p2 = p3 = p4 = p5 = p6 = p7 = splat(0.0)  # the pairs, by diagonals
    for row in range(len(begins) - 1, -1, -1):
        entry = element(index, row) if len(index) else row
        posterior, evidence = future * joint, future * load(densities, entry * stride)
        if row == element(scales, record):
            evidence, record = evidence * load(scales, record + 1), record - _RECORD
        joint, weight = load(joints, row * stride), weight + evidence
        if element(begins, row):
            store(vectors, (FIRST, 0), load(vectors, (FIRST, 0)) + posterior)
            future = states / _totals(states * joint, k)
        else:
            future = _times(evidence, FLOOR * states, matrices, np.int64(BACKWARD), k)
            p0, p1 = p0 + joint * evidence, p1 + joint * swap(evidence, 1)
            if k > 2:
                p2, p3 = p2 + joint * swap(evidence, 2), p3 + joint * swap(evidence, 3)
            if k > 4:
                p4, p5 = p4 + joint * swap(evidence, 4), p5 + joint * swap(evidence, 5)
                p6, p7 = p6 + joint * swap(evidence, 6), p7 + joint * swap(evidence, 7)
        store(spare, (0, 0), posterior)
        for model in range(len(shares)):
            for i in range(k):
                cell = model, i, entry
                store(shares, cell, element(shares, cell) + element(spare, (0, model * _group(k) + i)))
    for diagonal, sums in enumerate((p0, p1, p2, p3, p4, p5, p6, p7)[:LANES]):
        store(matrices, (PAIRS, diagonal, 0), sums)
    return _totals(weight, k)


@kernel
def _narrow(
    batch: Batch, work: Workspace, log_likelihood: Floats, shares: Floats, first: Floats, pairs: Floats
) -> None:
    """For states that fit one vector, which then stays in a register.

    Each step waits for the one before, and takes as long however many lanes are in use. So a vector is cut into groups
    of 2, 4 or 8 lanes, and each group carries one model of the batch.
    """
    start, transitions, table, messages, index, begins = batch
    densities, tops, _, _, vectors, matrices, spare = work
    k, group = start.shape[1], _group(start.shape[1])
    for lowest in range(0, len(start), LANES // group):
        stop = min(lowest + LANES // group, len(start))
        stride = (stop - lowest - 1) * group + k
        _clear(vectors, matrices)
        for model in range(lowest, stop):
            _lay_out(batch, model, (model - lowest) * group, vectors, matrices)
            _exponentiate(table, model, (model - lowest) * group, stride, densities, tops, spare)
        logs, record = _narrow_forward(k, stride, index, begins, work)
        weight = _narrow_backward(stride, record, index, begins, work, shares[lowest:stop])
        store(spare, (0, 0), logs)
        store(spare, (1, 0), weight)
        for model in range(lowest, stop):
            lane = (model - lowest) * group
            result = element(spare, (0, lane)) + _sum_tops(tops, lane, shares, model, len(index) > 0)
            store(log_likelihood, model, result if _sound(element(spare, (1, lane)), messages, model) else np.nan)
            _collect(transitions, model, lane, vectors, matrices, first, pairs)


@helper
def _wide_forward(k: int, index: Ints, begins: Ints, work: Workspace) -> float:
    """Fill in the joints and scales, and return the log-likelihood of the densities."""
    densities, _, joints, scales, vectors, matrices, spare = work
    for j in range(0, k, LANES):
        store(joints, j, load(vectors, (BEFORE, j)))
    logs, mass = 0.0, 1.0
    for row in range(len(begins)):
        entry = element(index, row) if len(index) else row
        for j in range(0, k, STRIP):
            if element(begins, row):
                prior = mass * load_strip(vectors, (START, j))
            else:
                prior = FLOOR * load_strip(vectors, (STATES, j))
                for i in range(k):
                    prior += element(joints, row * k + i) * load_strip(matrices, (FORWARD, i, j))
            store(spare, (0, j), prior)
        masses = splat(0.0)
        for j in range(0, k, LANES):
            joint = load(spare, (0, j)) * load(densities, entry * k + j)
            store(joints, (row + 1) * k + j, joint)
            masses += joint
        mass, scale = total(masses), 1.0
        if mass < FADED:
            logs += math.log(mass) if mass > LOST else np.nan
            mass, scale = 1.0, 1.0 / mass
            for cell in range((row + 1) * k, (row + 2) * k, LANES):
                store(joints, cell, load(joints, cell) * scale)
        store(scales, row, scale)
    return logs + math.log(mass)


@helper
def _add_pairs(k: int, first: int, rows: int, joints: Floats, evidence: Floats, matrices: Floats) -> None:
    for i in range(k):
        for j in range(0, k, STRIP):
            pairs = load_strip(matrices, (PAIRS, i, j))
            for slot in range(rows):
                pairs += element(joints, (first + slot) * k + i) * load_strip(evidence, (slot, j))
            store(matrices, (PAIRS, i, j), pairs)


@helper
def _wide_backward(index: Ints, begins: Ints, work: Workspace, shares: Floats, model: int) -> float:
    """Add up the posteriors, and return the sum of all evidence."""
    densities, _, joints, scales, vectors, matrices, tile = work
    k, rows, weight = shares.shape[1], len(begins), splat(0.0)
    for row in range(rows - 1, -1, -1):
        entry, slot, here = element(index, row) if len(index) else row, row % TILE, (row + 1) * k
        if row == rows - 1 or element(begins, row + 1):
            overlap = splat(0.0)
            for j in range(0, k, LANES):
                overlap += load(vectors, (FUTURE, j)) * load(joints, here + j)
            for j in range(0, k, LANES):
                store(vectors, (FUTURE, j), load(vectors, (FUTURE, j)) / total(overlap))
            weight += 1.0 / total(overlap)
        for j in range(0, k, LANES):
            future = load(vectors, (FUTURE, j))
            evidence = future * (load(densities, entry * k + j) * element(scales, row))
            weight += evidence
            if element(begins, row):
                store(vectors, (FIRST, j), load(vectors, (FIRST, j)) + future * load(joints, here + j))
                evidence = splat(0.0)
            store(tile, (slot, j), evidence)
        for i in range(k):
            posterior = element(vectors, (FUTURE, i)) * element(joints, here + i)
            store(shares, (model, i, entry), element(shares, (model, i, entry)) + posterior)
        for j in range(0, k, STRIP):
            earlier = load_strip(vectors, (STATES, j))
            if not element(begins, row):
                earlier *= FLOOR
                for i in range(k):
                    earlier += element(tile, (slot, i)) * load_strip(matrices, (BACKWARD, i, j))
            store(vectors, (FUTURE, j), earlier)
        if not slot:
            _add_pairs(k, row, min(TILE, rows - row), joints, tile, matrices)
    return float(total(weight))


@kernel
def _wide(batch: Batch, work: Workspace, log_likelihood: Floats, shares: Floats, first: Floats, pairs: Floats) -> None:
    """For more states than fit one vector."""
    start, transitions, table, messages, index, begins = batch
    densities, tops, _, _, vectors, matrices, spare = work
    for model in range(len(start)):
        _clear(vectors, matrices)
        _lay_out(batch, model, 0, vectors, matrices)
        _exponentiate(table, model, 0, start.shape[1], densities, tops, spare)
        logs = _wide_forward(start.shape[1], index, begins, work)
        weight = _wide_backward(index, begins, work, shares, model)
        logs += _sum_tops(tops, 0, shares, model, len(index) > 0)
        store(log_likelihood, model, logs if _sound(weight, messages, model) else np.nan)
        _collect(transitions, model, 0, vectors, matrices, first, pairs)


def best_moves(trellis: Trellis, before: Floats) -> tuple[Floats, Ints]:
    """As `markov.best_moves`."""
    start, transitions, table, entry, begins = trellis
    with np.errstate(divide="ignore"):
        log_moves, scores = _padded(np.log(np.vstack([transitions[0, ..., 0], start]))), before.copy()
    origins = np.empty((len(begins), len(before)), np.uint16)
    _best_moves(log_moves, frozen(table[0]), entry, begins, scores, np.empty_like(log_moves[:2]), origins)
    return scores, origins


@kernel
def _best_moves(
    log_moves: Floats, table: Floats, index: Ints, begins: Ints, scores: Floats, spare: Floats, origins: Ints
) -> None:
    """`log_moves` is the log transitions and then the log start, and `spare` two more rows, all padded."""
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
