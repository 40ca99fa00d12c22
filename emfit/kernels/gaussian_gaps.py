"""The E-step of a Gaussian mixture on rows with missing cells.

Given a row's observed cells, its missing ones M have covariance P[M, M]⁻¹ and lie at −P[M, M]⁻¹ (P x)[M] from the mean,
where P is the precision and x the centred row with zeros for M. Each lane of a vector solves its own row's system, so
the rows of a tile must lack equally many cells, but the number of patterns costs nothing.
"""

import math
from collections.abc import Iterator

import numpy as np

from emfit.arrays import Floats, Ints
from emfit.kernels.compiler import helper, kernel
from emfit.kernels.gaussian_tiles import (
    HALF_LOG_2PI,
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
from emfit.kernels.simd import STRIP, element, load_strip, log, splat_strip, store, where_less

_ROOM = 1 << 16  # floats that a tile's completed rows and systems should fit in


def rows_by_gaps(x: Floats) -> Iterator[tuple[int, Ints]]:
    """Each number of missing cells, with the rows that lack that many. Blank rows are left out."""
    counts = np.isnan(x).view(np.uint8).sum(axis=0, dtype=np.min_scalar_type(len(x)))
    for lacking in range(min(int(counts.max(initial=0)) + 1, len(x))):
        if len(rows := np.flatnonzero(counts == lacking)):
            yield lacking, rows


def pass_with_gaps(x: Floats, weights: Floats | None, model: Model, lacking: int, out: Statistics) -> None:
    """Add to `out` the statistics of rows that all lack the same number of cells."""
    _, means, whiteners = model
    _, k, d = means.shape
    rows = min(tile_rows(d), STRIP * max(1, _ROOM // (STRIP * k * (d + lacking**2))))
    holes = np.zeros((lacking + 1, rows), dtype=np.intp)
    room = holes, workspace(d, rows), workspace(k, d, rows), workspace(k, lacking + 1, lacking, rows), np.zeros(d)
    precisions = whiteners.swapaxes(-1, -2) @ whiteners
    _pass(as_data(x, weights, rows), model, precisions, new_tiles(d, k, rows), room, out)


@kernel
def _pass(
    data: Data,
    model: Model,
    precisions: Floats,
    tiles: Tiles,
    room: tuple[Ints, Floats, Floats, Floats, Floats],
    out: Statistics,
) -> None:
    x, weights, weighted = data
    peaks, means, whiteners = model
    tile, tile_weights, table, spare = tiles
    holes, pull, completed, systems, origin = room
    log_likelihood, sizes, sums, scatter = out
    for first in range(0, x.shape[1], tile.shape[1]):
        rows = min(tile.shape[1], x.shape[1] - first)
        width = fill_tile(x, first, rows, tile)
        fill_tile(weights, first % weights.shape[1], rows, tile_weights)
        _find_holes(tile, width, holes)
        for b in range(len(means)):
            for c in range(len(table)):
                centred, system, precision, line = completed[c], systems[c], precisions[b, c], table[c]
                _centre(tile, width, means[b, c], precision, centred, pull)
                _complete(holes, width, precision, pull, system, spare, centred)
                log_density(centred, width, origin, whiteners[b, c], peaks[b, c], False, spare, line)
                for t in range(0, width, STRIP):
                    store(line, t, load_strip(line, t) + load_strip(spare, (1, t)))
            log_likelihood[b] += normalize(table, width, tile_weights, weighted, spare)
            for c in range(len(table)):
                shares, lower = table[c], scatter[b, c]
                sizes[b, c] += add_moments(completed[c], width, shares, origin, False, spare, sums[b, c], lower)
                _add_uncertainty(holes, rows, shares, systems[c], lower)


@helper
def _find_holes(tile: Floats, width: int, holes: Ints) -> None:
    """List each row's missing columns. The last line of `holes` is a spare one, which saves a branch."""
    for t in range(width):
        found = 0
        for i in range(len(tile)):
            holes[found, t] = i
            found += math.isnan(element(tile, (i, t)))
        for a in range(found, len(holes)):  # a row that pads the last strip needs a system that can be solved
            holes[a, t] = a


@helper
def _centre(tile: Floats, width: int, mean: Floats, precision: Floats, centred: Floats, pull: Floats) -> None:
    """centred = x − mean, with zeros where missing, and pull = precision centred."""
    d = len(mean)
    for t in range(0, width, STRIP):
        for i in range(d):
            a = load_strip(tile, (i, t)) - element(mean, i)
            store(centred, (i, t), where_less(a, math.inf, a, 0.0))
        for i in range(0, d, 2):
            other = min(i + 1, d - 1)
            a = b = splat_strip(0.0)
            for j in range(d):
                column = load_strip(centred, (j, t))
                a += column * element(precision, (i, j))
                b += column * element(precision, (other, j))
            store(pull, (i, t), a)
            store(pull, (other, t), b)


@helper
def _complete(
    holes: Ints, width: int, precision: Floats, pull: Floats, system: Floats, spare: Floats, centred: Floats
) -> None:
    """Put conditional means in the holes of `centred`.

    Leaves minus the conditional covariance in the lower triangle of `system`, and in the second line of `spare` what
    turns the log-density of a completed row into that of its observed cells.
    """
    m = len(holes) - 1
    for a in range(m):
        for t in range(width):
            store(system, (m, a, t), element(pull, (element(holes, (a, t)), t)))
        for b in range(a + 1):
            for t in range(width):
                store(system, (a, b, t), element(precision, (element(holes, (a, t)), element(holes, (b, t)))))
    for t in range(0, width, STRIP):
        log_determinant = splat_strip(0.0)
        for p in range(m):  # the sweep operator, on the precision with the pull as its last line
            pivot = load_strip(system, (p, p, t))
            inverse = 1.0 / pivot
            log_determinant += log(pivot)
            for a in range(m + 1):
                cell = (a, p, t) if a > p else (p, a, t)
                factor = load_strip(system, cell)
                store(spare, (0, a * STRIP), factor)
                if a != p:
                    factor *= inverse
                    for b in range(min(a + 1, m)):
                        entry = load_strip(system, (a, b, t))
                        store(system, (a, b, t), entry - factor * load_strip(spare, (0, b * STRIP)))
                    store(system, cell, factor)
            store(system, (p, p, t), 0.0 - inverse)
        store(spare, (1, t), m * HALF_LOG_2PI - 0.5 * log_determinant)
    for a in range(m):
        for t in range(width):
            store(centred, (element(holes, (a, t)), t), -element(system, (m, a, t)))


@helper
def _add_uncertainty(holes: Ints, rows: int, shares: Floats, system: Floats, scatter: Floats) -> None:
    """Add each row's share of its conditional covariance to the lower triangle of `scatter`."""
    for a in range(len(holes) - 1):
        for b in range(a + 1):
            for t in range(rows):
                cell = element(holes, (a, t)), element(holes, (b, t))
                store(scatter, cell, element(scatter, cell) - element(shares, t) * element(system, (a, b, t)))
