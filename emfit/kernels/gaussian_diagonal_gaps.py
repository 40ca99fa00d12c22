"""The E-step of a mixture of Gaussians with diagonal covariances, on rows with missing cells.

Columns are independent within a component, so a missing cell drops out of the density, and adds its variance to the
scatter.
"""

import math

import numpy as np

from emfit.arrays import Floats
from emfit.kernels.compiler import helper, kernel
from emfit.kernels.gaussian_tiles import (
    HALF_LOG_2PI,
    Data,
    Model,
    Statistics,
    Tiles,
    as_data,
    fill_tile,
    frozen,
    new_tiles,
    normalize,
    tile_rows,
)
from emfit.kernels.simd import STRIP, add_totals, element, load_strip, splat_strip, store, total, where_less


def diagonal_pass_with_gaps(x: Floats, weights: Floats | None, model: Model, out: Statistics) -> None:
    """Add the rows' statistics to `out`."""
    peaks, means, whiteners = model
    _, k, d = means.shape
    if (blank := np.isnan(x).all(axis=0)).any():
        weights = np.where(blank, 0.0, 1.0 if weights is None else weights)
    scales, rows = frozen(whiteners.diagonal(0, -2, -1)), tile_rows(d)
    refunds = 2 * (np.log(scales) - HALF_LOG_2PI)  # as a squared distance, this cancels a column's part of the peak
    _pass(as_data(x, weights, rows), (peaks, means, scales), refunds, new_tiles(d, k, rows), out)


@kernel
def _pass(data: Data, model: Model, refunds: Floats, tiles: Tiles, out: Statistics) -> None:
    x, weights, weighted = data
    peaks, means, scales = model
    tile, tile_weights, table, spare = tiles
    log_likelihood, sizes, sums, scatter = out
    for first in range(0, x.shape[1], tile.shape[1]):
        rows = min(tile.shape[1], x.shape[1] - first)
        width = fill_tile(x, first, rows, tile)
        fill_tile(weights, first % weights.shape[1], rows, tile_weights)
        for b in range(len(means)):
            for c in range(len(table)):
                _log_density(tile, width, means[b, c], scales[b, c], refunds[b, c], peaks[b, c], table[c])
            log_likelihood[b] += normalize(table, width, tile_weights, weighted, spare)
            for c in range(len(table)):
                sizes[b, c] += _add_moments(tile, width, table[c], means[b, c], scales[b, c], sums[b, c], scatter[b, c])


@helper
def _log_density(
    tile: Floats, width: int, mean: Floats, scales: Floats, refunds: Floats, peak: float, out: Floats
) -> None:
    for t in range(0, width, STRIP):
        distance = splat_strip(0.0)
        for i in range(len(mean)):
            cells = load_strip(tile, (i, t))
            score = (cells - element(mean, i)) * element(scales, i)
            distance += where_less(cells, math.inf, score * score, element(refunds, i))
        store(out, t, peak - 0.5 * distance)


@helper
def _add_moments(
    tile: Floats, width: int, shares: Floats, mean: Floats, scales: Floats, sums: Floats, scatter: Floats
) -> float:
    for i in range(len(mean)):
        first = second = splat_strip(0.0)
        centre, deviation = element(mean, i), 1.0 / element(scales, i)
        for t in range(0, width, STRIP):
            a, share = load_strip(tile, (i, t)) - centre, load_strip(shares, t)
            first += where_less(a, math.inf, a, 0.0) * share
            a = where_less(a, math.inf, a, deviation)
            second += a * share * a
        add_totals(sums, i, first)
        add_totals(scatter, (i, i), second)
    size = splat_strip(0.0)
    for t in range(0, width, STRIP):
        size += load_strip(shares, t)
    return float(total(size))
