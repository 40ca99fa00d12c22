"""Fused passes over data for batches of B models, each of k Gaussians in d columns.

Data is d × n. Means are B × k × d. Whiteners, B × k × d × d, are the inverses of the covariances' lower Cholesky
factors. With r = weight × responsibility, the moments of a component are its size Σ r, its sums Σ r (x − mean) and its
scatter Σ r (x − mean)(x − mean)ᵀ, of which `diagonal` computes the diagonal only. Any kind of array will do, and any
number of threads may call at once.
"""

from functools import cache

import numpy as np

from emfit.arrays import Bools, Floats
from emfit.kernels.compiler import kernel
from emfit.kernels.gaussian_diagonal_gaps import diagonal_pass_with_gaps
from emfit.kernels.gaussian_gaps import pass_with_gaps, rows_by_gaps
from emfit.kernels.gaussian_tied import tied_pass
from emfit.kernels.gaussian_tiles import (
    HALF_LOG_2PI,
    NEGLIGIBLE,
    Data,
    Model,
    Statistics,
    Tiles,
    add_moments,
    as_data,
    fill_tile,
    frozen,
    log_density,
    new_tiles,
    normalize,
    tile_rows,
)
from emfit.kernels.simd import STRIP, element, load_strip, store, where_less


def mixture_pass(
    x: Floats,
    weights: Floats | None,
    log_weights: Floats,
    means: Floats,
    whiteners: Floats,
    *,
    diagonal: bool,
    tied: bool,
    gaps: bool,
) -> Statistics:
    """One E-step: each model's log-likelihood, then its components' sizes, sums and scatter.

    With `tied`, a model's components share one covariance, and only their total scatter is meaningful. With `gaps`,
    NaN marks a missing cell: the density is the marginal one, the moments are expected ones, and a row with nothing
    observed counts for nothing.
    """
    if weights is not None:
        _check_shape(weights, x.shape[1:])
    model = _model(x, log_weights, means, whiteners)
    out = np.zeros(len(means)), *_no_moments(means)
    if not gaps:
        if diagonal or not (tied and tied_pass(x, weights, model, out)):
            _complete_pass(x, weights, model, diagonal, out)
    elif diagonal:
        diagonal_pass_with_gaps(x, weights, model, out)
    else:
        for lacking, rows in rows_by_gaps(x):
            part = x.take(rows, axis=1), None if weights is None else weights[rows]
            if lacking:
                pass_with_gaps(*part, model, lacking, out)
            else:
                _complete_pass(*part, model, diagonal, out)
    return *out[:3], _mirrored(out[3])


def log_densities(x: Floats, means: Floats, whiteners: Floats, *, diagonal: bool) -> Floats:
    """The B × k × n log-densities of complete data."""
    (batch, k, d), n = means.shape, x.shape[1]
    model, out = _model(x, 0.0, means, whiteners), np.empty((batch, k, n))
    _log_densities(frozen(x), model, bool(diagonal), new_tiles(d, 1, tile_rows(d)), out)
    return out


def moments(x: Floats, responsibilities: Floats, means: Floats, *, diagonal: bool) -> tuple[Floats, Floats, Floats]:
    """The sizes, sums and scatter of complete data, from B × k × n responsibilities that include any weights."""
    (batch, k, _), (d, n) = means.shape, x.shape
    _check_shape(means, (batch, k, d))
    _check_shape(responsibilities, (batch, k, n))
    sizes, sums, scatter = out = _no_moments(means)
    _moments(frozen(x), frozen(responsibilities), frozen(means), bool(diagonal), new_tiles(d, k, tile_rows(d)), out)
    return sizes, sums, _mirrored(scatter)


def _model(x: Floats, log_weights: Floats | float, means: Floats, whiteners: Floats) -> Model:
    peaks = log_weights + (np.log(whiteners.diagonal(0, -2, -1)) - HALF_LOG_2PI).sum(axis=-1)
    _check_shape(means, (*peaks.shape, len(x)))
    _check_shape(whiteners, (*means.shape, len(x)))
    return frozen(peaks), frozen(means), frozen(whiteners)


def _check_shape(array: Floats, shape: tuple[int, ...]) -> None:
    """Kernels check no bounds."""
    if array.shape != shape:
        raise ValueError(f"expected an array of shape {shape}, not {array.shape}")


def _no_moments(means: Floats) -> tuple[Floats, Floats, Floats]:
    return np.zeros(means.shape[:2]), np.zeros(means.shape), np.zeros((*means.shape, means.shape[2]))


def _mirrored(lower: Floats) -> Floats:
    return np.where(_lower_triangle(lower.shape[-1]), lower, lower.swapaxes(-1, -2))


@cache
def _lower_triangle(d: int) -> Bools:
    return np.tri(d, dtype=bool)


def _complete_pass(x: Floats, weights: Floats | None, model: Model, diagonal: bool, out: Statistics) -> None:
    _, k, d = model[1].shape
    rows = tile_rows(d)
    _pass(as_data(x, weights, rows), model, bool(diagonal), new_tiles(d, k, rows), out)


@kernel
def _pass(data: Data, model: Model, diagonal: bool, tiles: Tiles, out: Statistics) -> None:
    x, weights, weighted = data
    peaks, means, whiteners = model
    tile, tile_weights, table, spare = tiles
    log_likelihood, sizes, sums, scatter = out
    for first in range(0, x.shape[1], tile.shape[1]):
        rows = min(tile.shape[1], x.shape[1] - first)
        width = fill_tile(x, first, rows, tile)
        fill_tile(weights, first % weights.shape[1], rows, tile_weights)
        for b in range(len(means)):
            for c in range(len(table)):
                log_density(tile, width, means[b, c], whiteners[b, c], peaks[b, c], diagonal, spare, table[c])
            log_likelihood[b] += normalize(table, width, tile_weights, weighted, spare)
            for c in range(len(table)):
                size = add_moments(tile, width, table[c], means[b, c], diagonal, spare, sums[b, c], scatter[b, c])
                sizes[b, c] += size


@kernel
def _log_densities(x: Floats, model: Model, diagonal: bool, tiles: Tiles, out: Floats) -> None:
    peaks, means, whiteners = model
    tile, _, table, spare = tiles
    for first in range(0, x.shape[1], tile.shape[1]):
        rows = min(tile.shape[1], x.shape[1] - first)
        width = fill_tile(x, first, rows, tile)
        for b in range(len(means)):
            for c in range(means.shape[1]):
                line = out[b, c, first:] if rows == width else table[0]  # a last strip must not overrun the output
                log_density(tile, width, means[b, c], whiteners[b, c], peaks[b, c], diagonal, spare, line)
                if rows < width:
                    for t in range(rows):
                        store(out, (b, c, first + t), element(line, t))


@kernel
def _moments(
    x: Floats, responsibilities: Floats, means: Floats, diagonal: bool, tiles: Tiles, out: tuple[Floats, Floats, Floats]
) -> None:
    tile, _, table, spare = tiles
    sizes, sums, scatter = out
    for first in range(0, x.shape[1], tile.shape[1]):
        rows = min(tile.shape[1], x.shape[1] - first)
        width = fill_tile(x, first, rows, tile)
        for b in range(len(means)):
            fill_tile(responsibilities[b], first, rows, table)
            for c in range(len(table)):
                for t in range(0, width, STRIP):
                    share = load_strip(table, (c, t))
                    store(table, (c, t), where_less(share, NEGLIGIBLE, 0.0, share))
                size = add_moments(tile, width, table[c], means[b, c], diagonal, spare, sums[b, c], scatter[b, c])
                sizes[b, c] += size
