"""Spurious maxima: a few rows that happen to lie close to a point or a plane.

Optima are ranked by their log-likelihood less what luck could have added to it, which is worked out here.
"""

import numpy as np

from emfit.arrays import Bools, Floats

_FEW = 2.5  # times the rows that fix a bell of any shape. Placing counts in full up to there, and is 0 at twice that


def luck(sizes: Floats, log_volumes: Floats, d: int, own: float, coefficients: int) -> Floats:
    """(..., k), in log-likelihood, for bells in d columns. A log-volume is the sum of the logs of a bell's d widths.

    Each has `coefficients` for each column's mean, and `own` parameters of spread that it shares with no other.
    """
    spent = coefficients + 2 * own / d  # rows: d + 2 for a full matrix about a mean
    typical = np.vecdot(sizes + 1e-9, log_volumes) / (sizes + 1e-9).sum(axis=-1)
    # The narrower a bell, the more ways there are to place and turn it, and the search takes the luckiest.
    # This is the Occam factor of the integrated likelihood, beyond that of a typical component.
    placing = spent * np.maximum(typical[..., None] - log_volumes, 0)
    # Chance gathers only a few rows for each column. A narrow bell with many more is a real group.
    placing *= np.clip(2 - sizes / (_FEW * (d + 1 + coefficients)), 0, 1)
    # A spread estimated from few rows flatters them: the small-sample term of AICc (Hurvich and Tsai).
    spare = sizes - spent + 1
    flattery = own * spent / np.maximum(spare, 0.5)
    return np.where((spare > -0.1) & (sizes > coefficients + 0.9), placing + flattery, np.inf)


def wider_than_rounding(room: Floats, sizes: Floats) -> Bools:
    """`room` is a variance over that of rounding. Rows that are flat but for rounding give 1, give or take √(2/n)."""
    return np.asarray(room > 1.01 + 2 * np.sqrt(2 / np.maximum(sizes, 1)))
