"""Scaled forward-backward for more states than fit one vector. See `markov`."""

import math

import numpy as np

from emfit.arrays import Floats, Ints
from emfit.kernels import markov
from emfit.kernels.compiler import helper, kernel
from emfit.kernels.markov import BACKWARD, BEFORE, FADED, FIRST, FLOOR, FORWARD, FUTURE, LOST, PAIRS, START, STATES
from emfit.kernels.simd import LANES, STRIP, element, load, load_strip, splat, store, total


@helper
def _forward(k: int, index: Ints, begins: Ints, work: markov.Workspace) -> float:
    """Fill in the joints and scales, and return the log-likelihood of the chances."""
    chances, _, joints, scales, vectors, matrices, spare = work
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
            joint = load(spare, (0, j)) * load(chances, entry * k + j)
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
def _backward(index: Ints, begins: Ints, work: markov.Workspace, shares: Floats, model: int) -> float:
    """Add up the posteriors, and return the sum of all evidence."""
    chances, _, joints, scales, vectors, matrices, tile = work
    k, rows, weight = shares.shape[1], len(begins), splat(0.0)
    for row in range(rows - 1, -1, -1):
        entry, slot, here = element(index, row) if len(index) else row, row % markov.TILE, (row + 1) * k
        if row == rows - 1 or element(begins, row + 1):
            overlap = splat(0.0)
            for j in range(0, k, LANES):
                overlap += load(vectors, (FUTURE, j)) * load(joints, here + j)
            for j in range(0, k, LANES):
                store(vectors, (FUTURE, j), load(vectors, (FUTURE, j)) / total(overlap))
            weight += 1.0 / total(overlap)
        for j in range(0, k, LANES):
            future = load(vectors, (FUTURE, j))
            evidence = future * (load(chances, entry * k + j) * element(scales, row))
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
            _add_pairs(k, row, min(markov.TILE, rows - row), joints, tile, matrices)
    return float(total(weight))


@kernel
def forward_backward(
    batch: markov.Batch, work: markov.Workspace, log_likelihood: Floats, shares: Floats, first: Floats, pairs: Floats
) -> None:
    """Fill in the last four for each model. The responsibilities, `shares`, must come as zeros."""
    start, transitions, table, messages, index, begins = batch
    chances, tops, _, _, vectors, matrices, spare = work
    for model in range(len(start)):
        markov.clear(vectors, matrices)
        markov.lay_out(batch, model, 0, vectors, matrices)
        markov.exponentiate(table, model, 0, start.shape[1], chances, tops, spare)
        logs = _forward(start.shape[1], index, begins, work)
        weight = _backward(index, begins, work, shares, model)
        logs += markov.sum_tops(tops, 0, shares, model, len(index) > 0)
        store(log_likelihood, model, logs if markov.sound(weight, messages, model) else np.nan)
        markov.collect(transitions, model, 0, vectors, matrices, first, pairs)
