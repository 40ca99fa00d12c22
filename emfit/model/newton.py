"""M-steps that have no formula. A score and an information matrix add over rows, as any other statistics do."""

from collections.abc import Callable
from itertools import combinations

import numpy as np

from emfit.arrays import Bools, Floats, ratio

_NUDGE = 1e-4  # for differences, in coordinates where 1 is a large step
_LONGEST_STEP = 3.0  # in those coordinates; a quadratic is no guide further out
_MOST_STEPS = 200

Derivatives = tuple[list[Floats], list[list[Floats]]]  # of each row's log-density: the first, and minus the second


def differences(log_density: Callable[[Floats], Floats], count: int) -> Derivatives:
    """The function takes a move in so many coordinates."""
    moves = _NUDGE * np.eye(count)
    with np.errstate(invalid="ignore"):
        here = log_density(np.zeros(count))
        ups, downs = [log_density(move) - here for move in moves], [log_density(-move) - here for move in moves]
        curves = [[-(up + down) / _NUDGE**2] * count for up, down in zip(ups, downs, strict=True)]
        for i, j in combinations(range(count), 2):
            both = (log_density(moves[i] + moves[j]) - here) + (log_density(-moves[i] - moves[j]) - here)
            curves[i][j] = curves[j][i] = (ups[i] + downs[i] + ups[j] + downs[j] - both) / (2 * _NUDGE**2)
        return [(up - down) / (2 * _NUDGE) for up, down in zip(ups, downs, strict=True)], curves


def scoring(derivatives: Derivatives, responsibilities: Floats, designs: list[Floats]) -> tuple[Floats, Floats]:
    """The score (..., k, q) and information (..., k, q, q), where each coordinate has a design of terms × rows."""

    def weighted(derivative: Floats) -> Floats:  # an impossible row has no derivative, and no responsibility
        return np.where(np.isfinite(derivative), derivative, 0.0) * responsibilities

    slopes, curves = derivatives
    score = np.concatenate([weighted(slope) @ x.T for slope, x in zip(slopes, designs, strict=True)], axis=-1)
    blocks = [
        [(weighted(curve)[..., None, :] * x) @ y.T for curve, y in zip(row, designs, strict=True)]
        for row, x in zip(curves, designs, strict=True)
    ]
    return score, np.block(blocks)


def step(score: Floats, information: Floats, free: Bools, shared: Bools | None = None, bounded: bool = True) -> Floats:
    """Newton's step (..., k, q) in the `free` coordinates, of which all components take the `shared` ones as one."""
    own = free if shared is None else free & ~shared
    alone = inverse(information, own)
    change = (alone @ score[..., None])[..., 0]
    tied = shared is not None and shared.any()
    if tied:
        # The others follow the shared coordinates, which leaves a small system for those alone.
        follow = np.eye(score.shape[-1]) - alone @ information
        joint = inverse((information @ follow).sum(axis=-3, keepdims=True), free & ~own)
        change += (follow @ joint @ (follow.mT @ score[..., None]).sum(axis=-3, keepdims=True))[..., 0]
    if not bounded:
        return change
    length = np.abs(change).max(axis=(-2, -1) if tied else -1, keepdims=True)
    return np.asarray(change / np.maximum(length / _LONGEST_STEP, 1.0))


def inverse(information: Floats, among: Bools) -> Floats:
    """Of the block for some coordinates, with every curvature made positive so that a step goes uphill."""
    block = among[..., None] & among[..., None, :]
    curvatures, axes = np.linalg.eigh(np.where(block & np.isfinite(information), information, 0.0))
    curvatures = np.abs(curvatures)
    least = 1e-12 * curvatures.max(axis=-1, keepdims=True)
    return np.asarray((axes * ratio(np.ones(1), np.maximum(curvatures, least))[..., None, :]) @ axes.mT * block)


def root(slope: Callable[[Floats], Floats], start: Floats, low: Floats | float, high: Floats | float) -> Floats:
    """For each component at once, the positive value within bounds at which a function with one peak is highest.

    `slope` need only have the sign of the derivative. Newton's method runs in logs, inside a shrinking bracket.
    """
    lowest, highest = np.log(low), np.log(high)
    at = np.clip(np.log(start), lowest, highest)
    below, above = np.full(at.shape, -np.inf), np.full(at.shape, np.inf)
    moving = np.ones(at.shape, dtype=bool)
    for _ in range(_MOST_STEPS):
        here, beside = slope(np.exp(at)), slope(np.exp(at + 1e-5))
        below, above = np.where(here > 0, at, below), np.where(here < 0, at, above)
        move = ratio(here, np.maximum((here - beside) / 1e-5, np.abs(here) / _LONGEST_STEP))
        overshot = (np.abs(move) > 1e-8) & ((at + move <= below) | (at + move >= above))
        move = np.where(overshot, np.where(move > 0, above - at, below - at) / 2, move)
        before, at = at, np.clip(at + move * moving, lowest, highest)
        moving &= np.abs(at - before) > 1e-8
        if not moving.any():
            break
    return np.where(at == highest, high, np.where(at == lowest, low, np.exp(at)))
