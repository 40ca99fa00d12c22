"""Covariance structures: whether the components' matrices share a volume, a shape and an orientation.

The three letters of a name say so in that order: Equal, Varying, or that of the Identity (Celeux and Govaert 1995).
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from emfit.arrays import Floats, ratio
from emfit.errors import UsageError, suggestion
from emfit.model.families.base.orientations import Orientation, orientation_named
from emfit.model.families.base.spreads import SHAPES, VOLUMES, Shape, Volume

_MOST_STEPS = 200
_SETTLED = 1e-13  # a gain in log-likelihood for each row
_NO_ROWS = 1e-100


@dataclass(frozen=True)
class Structure:
    name: str
    volume: Volume
    shape: Shape
    orientation: Orientation

    @property
    def diagonal(self) -> bool:
        """Whether off-diagonal scatter is never used."""
        return self.orientation.diagonal

    @cached_property
    def tied(self) -> bool:
        """Whether only the scatter summed over components is used."""
        return self.volume.equal and self._direct

    @cached_property
    def _affine(self) -> bool:
        """Whether the structure survives any linear change of the columns."""
        return not self.diagonal and self.shape.equal == self.orientation.shared

    @cached_property
    def _direct(self) -> bool:
        """Whether the components share everything or nothing, so that the estimate is an average."""
        return self.shape.spherical or (self.volume.equal == self.shape.equal and (self.diagonal or self._affine))

    def count(self, k: int, d: int) -> int:
        return self.volume.count(k) + self.shape.count(k, d) + self.orientation.count(k, d)

    def fewest_rows(self, d: int) -> int:
        """That a component needs for its matrix to be estimable."""
        return 2 if self.diagonal or (self.shape.equal and self.orientation.shared) else d + 1

    def estimate(self, scatter: Floats, sizes: Floats, current: Floats, floor: Floats) -> Floats:
        """The likeliest (..., k, d, d) matrices for these sums of squares, none below diag(floor)."""
        sizes = sizes[..., None, None]
        if self._direct or len(floor) == 1:
            return self._averaged(scatter, sizes, current, floor)
        # A component without rows keeps what it does not share, and has no say in the rest.
        scatter, sizes = np.where(sizes > _NO_ROWS, scatter, _NO_ROWS * current), np.maximum(sizes, _NO_ROWS)
        matrices, on_floor = self._bounded(scatter, sizes, current, floor)
        if on_floor:
            # The floor turns with the axes, so a step along it may lose. `current` need not have the structure.
            loss = _loss(matrices, scatter, sizes)
            if (_loss(current, scatter, sizes) < loss).any():
                kept = self._bounded(current * sizes, sizes, current, floor)[0]
                return np.where(_loss(kept, scatter, sizes) < loss, kept, matrices)
        return matrices

    def _averaged(self, scatter: Floats, sizes: Floats, current: Floats, floor: Floats) -> Floats:
        matrices, d = ratio(self.volume.pooled(scatter, -3), self.volume.pooled(sizes, -3), current), len(floor)
        if self.shape.spherical:
            matrices = np.trace(matrices, axis1=-2, axis2=-1)[..., None, None] / d * np.eye(d)
            floor = np.full(d, floor.max())
        return lift(matrices * np.eye(d) if self.diagonal else matrices, floor)

    def _bounded(self, scatter: Floats, sizes: Floats, current: Floats, floor: Floats) -> tuple[Floats, bool]:
        """The estimate, and whether the floor may have kept it from being the best."""
        if self.diagonal:
            return self._alternated(scatter, sizes[..., 0], current, floor), False
        units = self._units(scatter, sizes[..., 0], floor)
        outer = units[..., None] * units[..., None, :]
        matrices = outer * self._alternated(scatter / outer, sizes[..., 0], current / outer, floor / units**2)
        if _clears(matrices, 2 * _bounds(matrices, floor)):
            return matrices, False
        matrices = lift(matrices, np.zeros(len(floor)))
        # Above the floor along each axis is not quite above it in every direction. A larger volume mends that.
        room = headroom(matrices, floor)[..., None, None]
        return matrices / np.clip(room.min(axis=-3, keepdims=True) if self.volume.equal else room, 1e-3, 1), True

    def _units(self, scatter: Floats, sizes: Floats, floor: Floats) -> Floats:
        """Units for the columns that make them alike and change no volume, where the structure allows any."""
        if not self._affine:
            return np.ones(len(floor))
        squares = np.maximum(variances(scatter), sizes * floor)
        logs = np.log(squares.sum(axis=-2, keepdims=True) if self.orientation.shared else squares) / 2
        return np.asarray(np.exp(logs - logs.mean(axis=-1, keepdims=True)))

    def _alternated(self, scatter: Floats, sizes: Floats, current: Floats, floor: Floats) -> Floats:
        """From `current`: the best variances along the axes, then the best axes for the variances, until no gain."""
        axes, spreads = self.orientation.first(scatter, current), variances(current)
        sums, least = self._along(axes, scatter, sizes, floor)
        stepwise = self.orientation.shared or (self.shape.equal and not self.volume.equal)
        spreads = self.shape.spreads(self.volume, sums, sizes, least, spreads)
        enough, settled = _SETTLED * sizes.sum(axis=(-2, -1)), np.zeros(sizes.shape[:-2], dtype=bool)
        for _ in range(_MOST_STEPS if stepwise else 0):
            before, misfit = spreads, sums / spreads
            if (turned := self.orientation.turned(axes, scatter, spreads)) is not None:
                axes, (sums, least) = turned, self._along(turned, scatter, sizes, floor)
            spreads = self.shape.spreads(self.volume, sums, sizes, least, spreads)
            gain = (sizes * np.log(before / spreads) + misfit - sums / spreads).sum(axis=(-2, -1))
            settled |= ~(gain > enough)
            if settled.all():
                break
        scaled = axes * spreads[..., None, :]
        return np.asarray(scaled if self.diagonal else scaled @ axes.mT)

    def _along(self, axes: Floats, scatter: Floats, sizes: Floats, floor: Floats) -> tuple[Floats, Floats]:
        """The sums of squares along each axis, never 0 or mere rounding, and the floor there."""
        if self.diagonal:
            sums = variances(scatter)
            return np.maximum(sums, 1e-30 * sizes * floor), np.broadcast_to(floor, sums.shape)
        squares = axes**2
        least = (floor[..., None, :] @ squares)[..., 0, :]
        noise = 1e-13 * (np.abs(variances(scatter))[..., None, :] @ squares)[..., 0, :] + 1e-30 * sizes * least
        return np.maximum((scatter @ axes * axes).sum(axis=-2), noise), least


def _loss(matrices: Floats, scatter: Floats, sizes: Floats) -> Floats:
    """(..., 1, 1, 1): minus twice the log-likelihood, less a constant."""
    sd = np.sqrt(variances(matrices))
    outer = sd[..., None] * sd[..., None, :]
    log_determinants = np.linalg.slogdet(matrices / outer)[1] + 2 * np.log(sd).sum(axis=-1)
    misfit = (np.linalg.inv(matrices / outer) * scatter / outer).sum(axis=(-2, -1))
    return np.asarray((sizes[..., 0, 0] * log_determinants + misfit).sum(axis=-1))[..., None, None, None]


def variances(matrices: Floats) -> Floats:
    return np.diagonal(matrices, axis1=-2, axis2=-1)


def _bounds(matrices: Floats, floor: Floats) -> Floats:
    """The floor, raised where a matrix would otherwise be too ill-conditioned to factorise."""
    return np.maximum(floor, 1e-13 * variances(matrices))


def _clears(matrices: Floats, bounds: Floats) -> bool:
    try:
        np.linalg.cholesky(matrices - bounds[..., None] * np.eye(bounds.shape[-1]))
    except np.linalg.LinAlgError:
        return False
    return True


def lift(matrices: Floats, floor: Floats) -> Floats:
    """Raise the directions in which a matrix falls below diag(floor). Any other matrix is returned untouched."""
    bounds = _bounds(matrices, floor)
    if len(floor) == 1:
        return np.maximum(matrices, bounds[..., None])
    if _clears(matrices, bounds):
        return matrices
    scale = np.sqrt(bounds)[..., None] * np.sqrt(bounds)[..., None, :]
    spreads, axes = np.linalg.eigh(matrices / scale)
    shortfall = axes * np.sqrt(np.maximum(1 - spreads, 0))[..., None, :]
    return np.asarray(matrices + shortfall @ shortfall.mT * scale)


def headroom(matrices: Floats, floor: Floats) -> Floats:
    """(..., k): each matrix's variance as a multiple of the floor's, in the direction where that is least."""
    root = np.sqrt(_bounds(matrices, floor))
    return np.asarray(np.linalg.eigvalsh(matrices / (root[..., None] * root[..., None, :]))[..., 0])


STRUCTURES = {
    name: Structure(name, VOLUMES[name[0]], SHAPES[name[1]], orientation_named(name[2], SHAPES[name[1]].equal))
    for name in ("EII", "VII", *(volume + shape + axes for axes in "IEV" for shape in "EV" for volume in "EV"))
}
ALIASES = {"full": "VVV", "tied": "EEE", "diag": "VVI", "spherical": "VII", "e": "EEE", "v": "VVV"}


def structure_named(name: str) -> Structure:
    try:
        return STRUCTURES[ALIASES.get(name.lower(), name.upper())]
    except KeyError:
        raise UsageError(f"There is no covariance {name!r}. {suggestion(name, [*ALIASES, *STRUCTURES])}") from None


def distinct_structures(d: int) -> list[str]:
    """The names of the structures that differ from each other on d columns."""
    return ["EEE", "VVV"] if d == 1 else list(STRUCTURES)
