"""Scaled forward-backward for states that fit one vector, which then stays in a register. See `markov`.

Each step waits for the one before, and takes as long however many lanes are in use. So a vector is cut into groups of
2, 4 or 8 lanes, and each group carries one model of the batch.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from emfit.arrays import Floats, Ints
from emfit.kernels import markov
from emfit.kernels.compiler import helper, kernel
from emfit.kernels.markov import BACKWARD, BEFORE, FADED, FIRST, FLOOR, FORWARD, FUTURE, LOST, PAIRS, START, STATES
from emfit.kernels.simd import LANES, Vector, element, load, log, splat, store, total, where_less

_RECORD = 1 + LANES  # `scales` is a stack of records, each a row that was rescaled and the factors


@intrinsic(prefer_literal=True)  # type: ignore[untyped-decorator]
def _swap(_: Any, vector: Any, bits: Any) -> Any:
    """_swap(vector, constant): lane i takes the number in lane i ^ constant."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lanes = ir.VectorType(ir.IntType(32), LANES)([lane ^ bits.literal_value for lane in range(LANES)])
        return builder.shuffle_vector(values[0], values[0], lanes)

    return vector(vector, bits), emit


@helper
def _times(x: Vector, floor: Vector, matrices: Floats, which: np.int64, k: int) -> Vector:
    """A vector times a matrix given by diagonals. Every step waits for this, so its sums are kept short."""
    near = floor + x * load(matrices, (which, 0, 0)) + _swap(x, 1) * load(matrices, (which, 1, 0))
    if k <= 2:
        return near
    far = (floor + _swap(x, 2) * load(matrices, (which, 2, 0))) + (floor + _swap(x, 3) * load(matrices, (which, 3, 0)))
    if k > 4:
        near += floor + _swap(x, 4) * load(matrices, (which, 4, 0)) + _swap(x, 5) * load(matrices, (which, 5, 0))
        far += floor + _swap(x, 6) * load(matrices, (which, 6, 0)) + _swap(x, 7) * load(matrices, (which, 7, 0))
    return near + far


@helper
def _group(k: int) -> int:
    return 2 if k <= 2 else 4 if k <= 4 else LANES


@helper
def _totals(x: Vector, k: int) -> Vector:
    """In each lane, the total of its group."""
    x += _swap(x, 1)
    if k > 2:
        x += _swap(x, 2)
    return x + _swap(x, 4) if k > 4 else x


@helper
def _forward(k: int, stride: int, index: Ints, begins: Ints, work: markov.Workspace) -> tuple[Vector, int]:
    """Fill in the joints and scales. Return the log-likelihoods of the chances, and the place of the last record."""
    chances, _, joints, scales, vectors, matrices, _ = work
    joint, start, states = load(vectors, (BEFORE, 0)), load(vectors, (START, 0)), load(vectors, (STATES, 0))
    store(joints, 0, joint)
    store(scales, 0, -1.0)
    logs, mass, record = splat(0.0), splat(1.0), 0
    for row in range(len(begins)):
        entry = element(index, row) if len(index) else row
        prior = mass * start if element(begins, row) else _times(joint, FLOOR * states, matrices, np.int64(FORWARD), k)
        joint = prior * load(chances, entry * stride)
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
def _backward(stride: int, record: int, index: Ints, begins: Ints, work: markov.Workspace, shares: Floats) -> Vector:
    """Add up the posteriors of the models in `shares`, and return each one's sum of all evidence."""
    chances, _, joints, scales, vectors, matrices, spare = work
    k, states, future = shares.shape[1], load(vectors, (STATES, 0)), load(vectors, (FUTURE, 0))
    joint = load(joints, len(begins) * stride)
    weight = future = future / _totals(future * joint, k)
    p0 = p1 = p2 = p3 = p4 = p5 = p6 = p7 = splat(0.0)  # the pairs, by diagonals
    for row in range(len(begins) - 1, -1, -1):
        entry = element(index, row) if len(index) else row
        posterior, evidence = future * joint, future * load(chances, entry * stride)
        if row == element(scales, record):
            evidence, record = evidence * load(scales, record + 1), record - _RECORD
        joint, weight = load(joints, row * stride), weight + evidence
        if element(begins, row):
            store(vectors, (FIRST, 0), load(vectors, (FIRST, 0)) + posterior)
            future = states / _totals(states * joint, k)
        else:
            future = _times(evidence, FLOOR * states, matrices, np.int64(BACKWARD), k)
            p0, p1 = p0 + joint * evidence, p1 + joint * _swap(evidence, 1)
            if k > 2:
                p2, p3 = p2 + joint * _swap(evidence, 2), p3 + joint * _swap(evidence, 3)
            if k > 4:
                p4, p5 = p4 + joint * _swap(evidence, 4), p5 + joint * _swap(evidence, 5)
                p6, p7 = p6 + joint * _swap(evidence, 6), p7 + joint * _swap(evidence, 7)
        store(spare, (0, 0), posterior)
        for model in range(len(shares)):
            for i in range(k):
                cell = model, i, entry
                store(shares, cell, element(shares, cell) + element(spare, (0, model * _group(k) + i)))
    for diagonal, sums in enumerate((p0, p1, p2, p3, p4, p5, p6, p7)[:LANES]):
        store(matrices, (PAIRS, diagonal, 0), sums)
    return _totals(weight, k)


@kernel
def forward_backward(
    batch: markov.Batch, work: markov.Workspace, log_likelihood: Floats, shares: Floats, first: Floats, pairs: Floats
) -> None:
    """Fill in the last four for each model. The responsibilities, `shares`, must come as zeros."""
    start, transitions, table, messages, index, begins = batch
    chances, tops, _, _, vectors, matrices, spare = work
    k, group = start.shape[1], _group(start.shape[1])
    for lowest in range(0, len(start), LANES // group):
        stop = min(lowest + LANES // group, len(start))
        stride = (stop - lowest - 1) * group + k
        markov.clear(vectors, matrices)
        for model in range(lowest, stop):
            markov.lay_out(batch, model, (model - lowest) * group, vectors, matrices)
            markov.exponentiate(table, model, (model - lowest) * group, stride, chances, tops, spare)
        logs, record = _forward(k, stride, index, begins, work)
        weight = _backward(stride, record, index, begins, work, shares[lowest:stop])
        store(spare, (0, 0), logs)
        store(spare, (1, 0), weight)
        for model in range(lowest, stop):
            lane = (model - lowest) * group
            result = element(spare, (0, lane)) + markov.sum_tops(tops, lane, shares, model, len(index) > 0)
            store(log_likelihood, model, result if markov.sound(element(spare, (1, lane)), messages, model) else np.nan)
            markov.collect(transitions, model, lane, vectors, matrices, first, pairs)
