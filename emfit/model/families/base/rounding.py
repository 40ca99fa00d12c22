"""How finely a column was recorded. Every numerical floor comes from this, so none depends on units."""

import numpy as np

from emfit.arrays import Floats
from emfit.errors import Notice
from emfit.model.cells import Cells

_POINT_MASS_SHARE = 0.05
_POINT_MASS_PEAK = 10  # times the count of its neighbours
_HEAP_RATIO = 3


def observed(column: Floats) -> Floats:
    return column[~np.isnan(column)]


def spacings(column: Floats) -> Floats:
    """The gaps between neighbouring distinct values, less those that are only floating-point noise. Never empty."""
    levels = np.unique(observed(column))
    gaps = np.diff(levels)
    real = gaps[gaps > 16 * np.spacing(np.abs(levels[1:]))]
    return real if len(real) else np.array([1e-9 * float(np.abs(levels).max(initial=0)) or 1.0])


def step(column: Floats) -> float:
    """The unit to which a column was rounded. Rounding adds a variance of step² / 12."""
    return float(spacings(column).min())


def point_masses(column: Floats, weights: Floats) -> Floats:
    """The values that are far too common to come from a smooth density, such as exact zeros.

    People favour round numbers, which makes heaps that are no groups. A heap is known by the other heaps near it.
    """
    seen = ~np.isnan(column)
    levels, level_of_row = np.unique(column[seen], return_inverse=True)
    counts = np.bincount(level_of_row, weights[seen], len(levels))
    padded = np.pad(counts, 1)
    neighbours = np.maximum(padded[:-2], padded[2:])
    peaks = np.flatnonzero((counts >= _POINT_MASS_SHARE * counts.sum()) & (counts >= _POINT_MASS_PEAK * neighbours))

    def stands_alone(peak: int) -> bool:
        low, high = levels[np.searchsorted(np.cumsum(counts), np.array([0.25, 0.75]) * counts.sum())]
        near = np.abs(levels - levels[peak]) < 0.75 * (high - low)
        return bool((near & (counts > counts[peak] / _HEAP_RATIO)).sum() <= 1)

    return np.array([levels[peak] for peak in peaks.tolist() if stands_alone(peak)])


def point_mass_notice(noun: str, component: int, value: float, column: str, width: str) -> Notice:
    """`width` is what the family calls the quantity that has reached its floor."""
    return Notice(
        "point_mass",
        f"{noun.capitalize()} {component} sits on the single value {value:.12g} of {column!r}."
        f" Its {width} is a floor set by the column's rounding, not an estimate.",
    )


def linear_dependencies(cells: Cells) -> dict[int, Floats]:
    """The columns that are constant, or a linear function of earlier ones to within rounding.

    Each comes with its intercept, then its slope on every column.
    """
    found: dict[int, Floats] = {}
    for j, column in enumerate(cells.values):
        seen = observed(column)
        if len(seen) and np.ptp(seen) <= 16 * np.spacing(np.abs(seen).max()):
            found[j] = np.concatenate([seen[:1], np.zeros(len(cells.values))])
    kept = [j for j in range(len(cells.values)) if j not in found]
    complete = cells.values[:, ~np.isnan(cells.values[kept]).any(axis=0)]
    if len(kept) < 2 or complete.shape[1] <= len(kept) + 2:  # so few rows are collinear whatever they hold
        return found
    return dict(sorted((found | _collinear(complete, kept)).items()))


def _collinear(values: Floats, columns: list[int]) -> dict[int, Floats]:
    means, sds = values.mean(axis=1), values.std(axis=1)
    columns = [j for j in columns if sds[j] > 0]
    noise = np.zeros(len(values))
    for j in columns:
        # Text often keeps six or seven digits, which the smallest gap of a long column does not reveal.
        gaps = spacings(values[j])
        noise[j] = np.clip(1e-5 * sds[j], gaps.min(), np.median(gaps)) ** 2 / 12
    found: dict[int, Floats] = {}
    while len(columns) > 1:
        # In a QR factorisation, each column's regression on the earlier ones can be read from R.
        standard = (values[columns] - means[columns, None]) / sds[columns, None]
        r = np.linalg.qr(standard.T, mode="r") / np.sqrt(values.shape[1])
        for i in np.flatnonzero(np.diag(r) ** 2 < 1e-3):
            j, earlier, slopes = columns[i], columns[:i], np.zeros(len(values))
            slopes[earlier] = np.linalg.solve(r[:i, :i], r[:i, i]) * sds[j] / sds[earlier]
            if (r[i, i] * sds[j]) ** 2 <= 2 * (noise[j] + slopes**2 @ noise):
                found[j] = np.concatenate([[means[j] - slopes[earlier] @ means[earlier]], slopes])
                columns.remove(j)
                break
        else:
            break
    return found
