"""Spurious maxima: a few rows that happen to lie close to a point or a plane."""

import numpy as np

from emfit.arrays import Bools, Floats
from emfit.model import linalg
from emfit.model.families.base.whitening import Whitening

_FEW_ROWS = 10  # for each of d + 1
# Thin is under 1e-3 of the pooled variance within components; or under 1e-2 of that and 1e-4 of the whole data's.
_THIN = 1e-3
_FAR = 6  # standard deviations


def thin(components: Whitening, matrices: Floats, sizes: Floats) -> Bools:
    """(..., k): the components with few rows that are, in some direction, far thinner than the others.

    Probability makes such clumps among other rows, not in empty space, so a handful far from everything else is kept.
    """
    d = matrices.shape[-1]
    few = sizes < _FEW_ROWS * (d + 1)
    if not few.any():
        return np.asarray(few)
    shares = (sizes + 1e-9) / (sizes + 1e-9).sum(axis=-1, keepdims=True)
    pooled = (shares[..., None, None] * components.matrices).sum(axis=-3, keepdims=True)
    offsets = components.means - (shares[..., None] * components.means).sum(axis=-2, keepdims=True)
    whole = pooled + ((shares[..., None] * offsets).mT @ offsets)[..., None, :, :]
    within = _least_share(matrices, pooled)
    narrow = (within < _THIN) | (
        (within < 10 * _THIN) & (_least_share(matrices, whole * (1 + 1e-12 * np.eye(d))) < _THIN / 10)
    )
    isolated = (_clearance(components) > _FAR + np.sqrt(d)) & (sizes > 2 * (d + 1) + 0.5)
    return np.asarray(few & narrow & ~isolated)


def overfitted(components: Whitening, sizes: Floats) -> Bools:
    """(..., k): the components that lie among others and have too few rows for a matrix of their own.

    In many columns, any handful of barely more than d rows is flat enough to outscore a real cluster.
    """
    few = sizes < 2 * components.means.shape[-1] - 6
    return np.asarray(few & (_clearance(components) < _FAR - 1) if few.any() else few)


def _clearance(components: Whitening) -> Floats:
    """How far each component's mean is from the nearest other component, in that one's standard deviations."""
    means = components.means
    distances = np.linalg.norm(components.whiteners @ (means.mT[..., None, :, :] - means[..., None]), axis=-2)
    return np.asarray(np.where(np.eye(means.shape[-2], dtype=bool), np.inf, distances).min(axis=-2))


def _least_share(matrices: Floats, reference: Floats) -> Floats:
    """Each matrix's variance over the reference's, in the direction where that is least."""
    whitener = Whitening(reference[..., 0], reference, diagonal=False).whiteners
    return np.asarray(linalg.eigenvalues(whitener @ matrices @ whitener.mT)[..., 0])
