"""Volume and shape: the likeliest variances along axes that are already chosen.

Arrays are (..., k, d), or (..., k, 1) where there is one number for each component.
"""

from dataclasses import dataclass

import numpy as np

from emfit.arrays import Floats

_MOST_STEPS = 50


@dataclass(frozen=True)
class Volume:
    equal: bool

    def count(self, k: int) -> int:
        return 1 if self.equal else k

    def pooled(self, array: Floats, axis: int = -2) -> Floats:
        """Summed over the components that share a volume."""
        return array.sum(axis=axis, keepdims=True) if self.equal else array


@dataclass(frozen=True)
class Shape:
    equal: bool
    spherical: bool = False

    def count(self, k: int, d: int) -> int:
        return 0 if self.spherical else (d - 1) * (1 if self.equal else k)

    def spreads(self, volume: Volume, sums: Floats, sizes: Floats, least: Floats, before: Floats) -> Floats:
        """From sums of squares, with none below `least`. Exact, but for an equal shape at varying volumes."""
        if self.equal == volume.equal:
            bound = least.max(axis=-2, keepdims=True) if self.equal else least
            return np.broadcast_to(np.maximum(volume.pooled(sums) / volume.pooled(sizes), bound), sums.shape)
        return _equal_shapes(sums, sizes, least, before) if self.equal else _equal_volumes(sums, sizes, least)


def _equal_shapes(sums: Floats, sizes: Floats, least: Floats, before: Floats) -> Floats:
    """One step: the best shape for the volumes before, then the best volumes for that shape."""
    volumes = before.sum(axis=-1, keepdims=True)
    shape = (sums / volumes).sum(axis=-2, keepdims=True) / sizes.sum(axis=-2, keepdims=True)
    shape = np.maximum(shape, (least / volumes).max(axis=-2, keepdims=True))
    volumes = (sums / shape).sum(axis=-1, keepdims=True) / (sizes * sums.shape[-1])
    return np.asarray(np.maximum(volumes, (least / shape).max(axis=-1, keepdims=True)) * shape)


def _equal_volumes(sums: Floats, sizes: Floats, least: Floats) -> Floats:
    """Each component's sums are divided by its share of the rows: the shares that make the determinants equal."""
    rows, d = sizes.sum(axis=-2, keepdims=True), sums.shape[-1]
    volumes = np.exp(np.log(sums).sum(axis=-1, keepdims=True) / d)
    volume = volumes.sum(axis=-2, keepdims=True) / rows
    spreads: Floats = sums / volumes * volume
    return spreads if (spreads >= least).all() else _equal_volumes_on_floor(sums, rows, least, d * np.log(volume))


def _equal_volumes_on_floor(sums: Floats, rows: Floats, least: Floats, log_determinant: Floats) -> Floats:
    """An axis held at the floor leaves less for the others. Newton's method raises the determinant until all fit."""
    lowest = np.log(least).sum(axis=-1, keepdims=True)
    log_determinant = np.maximum(log_determinant, lowest.max(axis=-2, keepdims=True))
    longest = np.cumsum(-np.sort(np.log(least) - np.log(sums)), axis=-1)
    for _ in range(_MOST_STEPS):
        # A component's share, were only its 1, 2, ... d longest axes off the floor. The largest is the true one.
        log_shares = (longest - (log_determinant - lowest)) / np.arange(1, sums.shape[-1] + 1)
        shares, free = np.exp(log_shares.max(axis=-1, keepdims=True)), log_shares.argmax(axis=-1, keepdims=True) + 1
        total = shares.sum(axis=-2, keepdims=True)
        step = np.maximum(np.log(total / rows), 0) * total / (shares / free).sum(axis=-2, keepdims=True)
        if not (step > 1e-11).any():
            break
        log_determinant = log_determinant + step
    return np.asarray(np.maximum(sums / shares, least))


VOLUMES = {"E": Volume(equal=True), "V": Volume(equal=False)}
SHAPES = {"I": Shape(equal=True, spherical=True), "E": Shape(equal=True), "V": Shape(equal=False)}
