"""The E-step of a mixture of Gaussians that share one covariance.

Whitening a row once makes every component spherical, and the scatter within components is the total less that between
them. So the work that grows as d² is done once a row, and not once for each component.
"""

import numpy as np

from emfit.arrays import Floats
from emfit.kernels.compiler import helper, kernel
from emfit.kernels.gaussian_tiles import (
    Data,
    Model,
    Statistics,
    Tiles,
    add_moments,
    as_data,
    fill_tile,
    log_density,
    new_tiles,
    normalize,
    tile_rows,
    workspace,
)
from emfit.kernels.simd import STRIP, element, load_strip, splat_strip, store

_FEWEST_COLUMNS, _FEWEST_COMPONENTS = 10, 3  # with fewer, the general pass is as fast
_FARTHEST = 40.0  # standard deviations from the middle to a mean: the subtraction magnifies rounding by its square


def tied_pass(x: Floats, weights: Floats | None, model: Model, out: Statistics) -> bool:
    """Fill `out`, with the total scatter under the first component, or say that the general pass should."""
    peaks, means, whiteners = model
    batch, k, d = means.shape
    if d < _FEWEST_COLUMNS or k < _FEWEST_COMPONENTS:
        return False
    middle, whitener = means.mean(axis=1), whiteners[:, 0].copy()
    centres = (means - middle[:, None]) @ whitener.mT
    if not (np.linalg.norm(centres, axis=-1) < _FARTHEST).all():
        return False
    log_likelihood, sizes, sums, scatter = out
    rows, total = tile_rows(d), np.zeros((batch, d, d))
    room = workspace(d, rows), np.eye(d), np.zeros(d), np.zeros((d, d))
    found = log_likelihood, sizes, sums, total
    _pass(as_data(x, weights, rows), (peaks, centres, whitener), middle, new_tiles(d, k, rows), room, found)
    between = centres.mT @ (sums + centres * sizes[..., None] / 2)
    within = total + np.tril(total, -1).mT - between - between.mT
    root = np.linalg.inv(whitener)
    sums[:], scatter[:, 0] = sums @ root.mT, root @ within @ root.mT
    return True


@kernel
def _pass(
    data: Data, model: Model, middle: Floats, tiles: Tiles, room: tuple[Floats, Floats, Floats, Floats], out: Statistics
) -> None:
    x, weights, weighted = data
    peaks, centres, whitener = model
    tile, tile_weights, table, spare = tiles
    white, identity, origin, unused = room
    log_likelihood, sizes, sums, total = out
    for first in range(0, x.shape[1], tile.shape[1]):
        rows = min(tile.shape[1], x.shape[1] - first)
        width = fill_tile(x, first, rows, tile)
        fill_tile(weights, first % weights.shape[1], rows, tile_weights)
        for b in range(len(centres)):
            _whiten(tile, width, middle[b], whitener[b], white)
            for c in range(len(table)):
                log_density(white, width, centres[b, c], identity, peaks[b, c], True, spare, table[c])
            log_likelihood[b] += normalize(table, width, tile_weights, weighted, spare)
            for c in range(len(table)):
                sizes[b, c] += add_moments(white, width, table[c], centres[b, c], True, spare, sums[b, c], unused)
            add_moments(white, width, tile_weights[0], origin, False, spare, unused[0], total[b])


@helper
def _whiten(tile: Floats, width: int, middle: Floats, whitener: Floats, white: Floats) -> None:
    for t in range(0, width, STRIP):
        for i in range(len(middle)):
            score = splat_strip(0.0)
            for j in range(i + 1):
                score += (load_strip(tile, (j, t)) - element(middle, j)) * element(whitener, (i, j))
            store(white, (i, t), score)
