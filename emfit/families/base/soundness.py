"""Spurious maxima: a few rows that happen to lie close to a point or a plane."""

import numpy as np

from emfit.arrays import Bools, Floats
from emfit.families.base.whitening import Whitening

_FEW_ROWS = 10  # for each of d + 1
# Thin is under 1e-3 of the pooled variance within components; or under 1e-2 of that and 1e-4 of the whole data's.
_THIN = 1e-3
_FAR = 6  # standard deviations


def thin(components: Whitening, matrices: Floats, sizes: Floats) -> Bools:
    """(..., k): the components with few rows that are, in some direction, far thinner than the others.

    Chance makes such clumps among other rows, not in empty space, so a handful far from everything else is kept.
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
    # Each component's mean, as seen from each of the others.
    offsets = components.whiteners @ (components.means.mT[..., None, :, :] - components.means[..., None])
    distances = np.where(np.eye(sizes.shape[-1], dtype=bool), np.inf, np.linalg.norm(offsets, axis=-2))
    isolated = (distances.min(axis=-2) > _FAR + np.sqrt(d)) & (sizes > 2 * (d + 1) + 0.5)
    return np.asarray(few & narrow & ~isolated)


def _least_share(matrices: Floats, reference: Floats) -> Floats:
    """Each matrix's variance over the reference's, in the direction where that is least."""
    whitener = Whitening(reference[..., 0], reference, diagonal=False).whiteners
    return np.asarray(np.linalg.eigvalsh(whitener @ matrices @ whitener.mT)[..., 0])
