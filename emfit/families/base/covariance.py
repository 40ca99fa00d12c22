"""Covariance structures: what the components' matrices share."""

from dataclasses import dataclass

import numpy as np

from emfit.arrays import Floats, ratio
from emfit.errors import UsageError, suggestion


@dataclass(frozen=True)
class Structure:
    name: str
    diagonal: bool  # off-diagonal scatter is never used
    tied: bool  # only the scatter summed over components is used
    spherical: bool = False

    def count(self, k: int, d: int) -> int:
        return (1 if self.tied else k) * (1 if self.spherical else d if self.diagonal else d * (d + 1) // 2)

    def fewest_rows(self, d: int) -> int:
        """That a component needs for its matrix to be estimable."""
        return 2 if self.diagonal or self.tied else d + 1

    def estimate(self, scatter: Floats, sizes: Floats, current: Floats, floor: Floats) -> Floats:
        """The likeliest (..., k, d, d) matrices for these sums of squares, none below diag(floor)."""
        sizes, d = sizes[..., None, None], scatter.shape[-1]
        if self.tied:
            scatter, sizes = scatter.sum(axis=-3, keepdims=True), sizes.sum(axis=-3, keepdims=True)
        matrices = ratio(scatter, sizes, current)
        if self.spherical:
            matrices = np.trace(matrices, axis1=-2, axis2=-1)[..., None, None] / d * np.eye(d)
            floor = np.full(d, floor.max())
        return lift(matrices * np.eye(d) if self.diagonal else matrices, floor)


def variances(matrices: Floats) -> Floats:
    return np.diagonal(matrices, axis1=-2, axis2=-1)


def _bounds(matrices: Floats, floor: Floats) -> Floats:
    """The floor, raised where a matrix would otherwise be too ill-conditioned to factorise."""
    return np.maximum(floor, 1e-13 * variances(matrices))


def lift(matrices: Floats, floor: Floats) -> Floats:
    """Raise the directions in which a matrix falls below diag(floor). Any other matrix is returned untouched."""
    bounds = _bounds(matrices, floor)
    if len(floor) == 1:
        return np.maximum(matrices, bounds[..., None])
    try:
        np.linalg.cholesky(matrices - bounds[..., None] * np.eye(len(floor)))
    except np.linalg.LinAlgError:
        scale = np.sqrt(bounds[..., None] * bounds[..., None, :])
        spreads, axes = np.linalg.eigh(matrices / scale)
        shortfall = axes * np.sqrt(np.maximum(1 - spreads, 0))[..., None, :]
        return np.asarray(matrices + shortfall @ shortfall.mT * scale)
    return matrices


def headroom(matrices: Floats, floor: Floats) -> Floats:
    """(..., k): each matrix's variance as a multiple of the floor's, in the direction where that is least."""
    root = np.sqrt(_bounds(matrices, floor))
    return np.asarray(np.linalg.eigvalsh(matrices / (root[..., None] * root[..., None, :]))[..., 0])


STRUCTURES = {
    "VVV": Structure("VVV", False, False),
    "EEE": Structure("EEE", False, True),
    "VVI": Structure("VVI", True, False),
    "VII": Structure("VII", True, False, True),
}
ALIASES = {"full": "VVV", "tied": "EEE", "diag": "VVI", "spherical": "VII"}


def structure_named(name: str) -> Structure:
    try:
        return STRUCTURES[ALIASES.get(name.lower(), name.upper())]
    except KeyError:
        raise UsageError(f"There is no covariance {name!r}. {suggestion(name, [*ALIASES, *STRUCTURES])}") from None


def distinct_structures(d: int) -> list[str]:
    """The names of the structures that differ from each other on d columns."""
    return list(STRUCTURES)
