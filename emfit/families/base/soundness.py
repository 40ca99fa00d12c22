"""Spurious maxima: a few rows that happen to lie close to a point or a plane."""

import numpy as np

from emfit.arrays import Bools, Floats
from emfit.families.base.whitening import Whitening

_FEW_ROWS = 10  # for each of d + 1
_THIN = 1e-3  # of the pooled variance within components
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
    whitener = Whitening(components.means, pooled, diagonal=False).whiteners
    narrow = np.linalg.eigvalsh(whitener @ matrices @ whitener.mT)[..., 0] < _THIN
    # Each component's mean, as seen from each of the others.
    offsets = components.whiteners @ (components.means.mT[..., None, :, :] - components.means[..., None])
    distances = np.where(np.eye(sizes.shape[-1], dtype=bool), np.inf, np.linalg.norm(offsets, axis=-2))
    isolated = (distances.min(axis=-2) > _FAR + np.sqrt(d)) & (sizes > 2 * (d + 1) + 0.5)
    return np.asarray(few & narrow & ~isolated)
