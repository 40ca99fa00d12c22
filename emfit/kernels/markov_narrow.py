"""Scaled forward-backward for states that fit one vector, which then stays in a register. See `markov`."""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from emfit.arrays import Floats, Ints
from emfit.kernels import markov
from emfit.kernels.compiler import helper, lean_kernel
from emfit.kernels.markov import BACKWARD, BEFORE, FADED, FIRST, FLOOR, FORWARD, FUTURE, LOST, PAIRS, START, STATES
from emfit.kernels.simd import LANES, Vector, element, load, splat, store, total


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
def _forward(k: int, index: Ints, begins: Ints, work: markov.Workspace) -> float:
    """Fill in the joints and scales, and return the log-likelihood of the chances."""
    chances, _, joints, scales, vectors, matrices, _ = work
    joint, start, floor = load(vectors, (BEFORE, 0)), load(vectors, (START, 0)), FLOOR * load(vectors, (STATES, 0))
    store(joints, 0, joint)
    logs, mass = 0.0, 1.0
    for row in range(len(begins)):
        entry = element(index, row) if len(index) else row
        prior = mass * start if element(begins, row) else _times(joint, floor, matrices, np.int64(FORWARD), k)
        joint = prior * load(chances, entry * k)
        mass, scale = total(joint), 1.0
        if mass < FADED:
            logs += math.log(mass) if mass > LOST else np.nan
            mass, scale, joint = 1.0, 1.0 / mass, joint / mass
        store(joints, (row + 1) * k, joint)
        store(scales, row, scale)
    return logs + math.log(mass)


@helper
def _backward(index: Ints, begins: Ints, work: markov.Workspace, shares: Floats, model: int) -> float:
    """Add up the posteriors, and return the sum of all evidence."""
    chances, _, joints, scales, vectors, matrices, spare = work
    k, rows, states = shares.shape[1], len(begins), load(vectors, (STATES, 0))
    weight = future = load(vectors, (FUTURE, 0)) / total(load(vectors, (FUTURE, 0)) * load(joints, rows * k))
    for row in range(rows - 1, -1, -1):
        entry = element(index, row) if len(index) else row
        posterior = future * load(joints, (row + 1) * k)
        store(spare, (0, 0), posterior)
        evidence = future * (load(chances, entry * k) * element(scales, row))
        weight += evidence
        if element(begins, row):
            store(vectors, (FIRST, 0), load(vectors, (FIRST, 0)) + posterior)
            future, evidence = states / total(states * load(joints, row * k)), splat(0.0)
        else:
            future = _times(evidence, FLOOR * states, matrices, np.int64(BACKWARD), k)
        for i in range(k):
            store(matrices, (PAIRS, i, 0), load(matrices, (PAIRS, i, 0)) + element(joints, row * k + i) * evidence)
            store(shares, (model, i, entry), element(shares, (model, i, entry)) + element(spare, (0, i)))
    return float(total(weight))


@lean_kernel
def forward_backward(
    batch: markov.Batch, work: markov.Workspace, log_likelihood: Floats, shares: Floats, first: Floats, pairs: Floats
) -> None:
    """Fill in the last four for each model. The responsibilities, `shares`, must come as zeros."""
    start, transitions, table, messages, index, begins = batch
    chances, tops, _, _, vectors, matrices, spare = work
    for model in range(len(start)):
        markov.lay_out(start, transitions, messages, model, vectors, matrices)
        markov.exponentiate(table, model, chances, tops, spare)
        logs = _forward(start.shape[1], index, begins, work)
        weight = _backward(index, begins, work, shares, model)
        logs += markov.sum_tops(tops, shares, model, len(index) > 0)
        store(log_likelihood, model, logs if weight * LOST < 1 else np.nan)
        markov.collect(transitions, model, vectors, matrices, first, pairs)
