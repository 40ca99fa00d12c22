"""The M-steps that have no formula: one equation for each component, all solved at once."""

from collections.abc import Callable

import numpy as np

from emfit.arrays import Floats, ratio

_MOST_STEPS = 200
_LONGEST_STEP = 3.0
_NUDGE = 1e-5


def summit(slope: Callable[[Floats], Floats], start: Floats, low: Floats | float, high: Floats | float) -> Floats:
    """The positive value, within bounds, at which a function with one peak is highest.

    `slope` need only have the sign of the derivative. Newton's method runs in logs, inside a shrinking bracket.
    """
    lowest, highest = np.log(low), np.log(high)
    at = np.clip(np.log(start), lowest, highest)
    below, above = np.full(at.shape, -np.inf), np.full(at.shape, np.inf)
    moving = np.ones(at.shape, dtype=bool)
    for _ in range(_MOST_STEPS):
        here, beside = slope(np.exp(at)), slope(np.exp(at + _NUDGE))
        below, above = np.where(here > 0, at, below), np.where(here < 0, at, above)
        step = ratio(here, np.maximum((here - beside) / _NUDGE, np.abs(here) / _LONGEST_STEP))
        overshot = (np.abs(step) > 1e-8) & ((at + step <= below) | (at + step >= above))
        step = np.where(overshot, np.where(step > 0, above - at, below - at) / 2, step)
        before, at = at, np.clip(at + step * moving, lowest, highest)
        moving &= np.abs(at - before) > 1e-8
        if not moving.any():
            break
    return np.where(at == highest, high, np.where(at == lowest, low, np.exp(at)))
