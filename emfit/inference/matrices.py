"""The ways in which covariance matrices can move and keep their structure.

Write each matrix as FFᵀ. A move takes F to F·exp(uX), for a generator X that swells, reshapes or turns it. The three
letters of a structure's name say whether the components make each kind of move as one (E), apart (V) or never (I).
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from emfit.arrays import Floats


@dataclass(frozen=True, eq=False)
class MatrixChart:
    factors: Floats  # (k, d, d)
    generators: Floats  # (directions, k, d, d); moves apply in this order

    @classmethod
    def at(cls, matrices: Floats, structure: str) -> Self:
        volume, shape, orientation = list(structure)
        k, d = matrices.shape[:2]
        axes, (i, j) = np.eye(d), np.triu_indices(0 if orientation == "I" else d, 1)
        stretches, shears = axes[:, :, None] * axes, axes[i, :, None] * axes[j, None, :]
        if volume == shape:
            moves = [(shape, stretches[:, None])]
        else:
            moves = [(volume, axes[None, None]), (shape, (stretches[:-1] - stretches[-1])[:, None])]
        if orientation in (shape, "I"):  # no need for principal axes, which depend on the units
            factors = np.asarray(np.linalg.cholesky(matrices), dtype=float)
            moves.append((orientation, (shears + shears.mT)[:, None]))
        else:
            factors = _principal_factors(matrices, shared=orientation == "E")
            lengths = np.linalg.norm(factors, axis=-2)
            moves.append((orientation, (shears - shears.mT)[:, None] * lengths[:, None, :] / lengths[:, :, None]))
        generators = np.concatenate([_shared_out(letter, basis, k) for letter, basis in moves])
        sizes = np.abs(generators + generators.mT).max(axis=(1, 2, 3), keepdims=True)
        return cls(factors, generators / np.maximum(sizes, 1e-9))

    @property
    def tangents(self) -> Floats:
        tangents = self.factors @ self.generators @ self.factors.mT
        return np.asarray(tangents + tangents.mT)

    def curvature(self, gradient: Floats) -> Floats:
        """The gradient's product with each second derivative of the matrices."""
        pull, count = self.factors.mT @ (gradient + gradient.mT) @ self.factors, len(self.generators)
        later, earlier = self.generators.mT @ pull, self.generators + self.generators.mT
        products = later.reshape(count, -1) @ earlier.reshape(count, -1).T
        return np.asarray(np.tril(products) + np.tril(products, -1).T)


def _shared_out(letter: str, basis: Floats, k: int) -> Floats:
    """From generators for one component, (count, 1 or k, d, d), to those for all."""
    basis = np.broadcast_to(basis, (len(basis), k, *basis.shape[2:]))
    owners = {"E": np.ones((1, k)), "V": np.eye(k), "I": np.empty((0, k))}[letter]
    return np.asarray((owners[:, None, :, None, None] * basis).reshape(-1, *basis.shape[1:]))


def _principal_factors(matrices: Floats, shared: bool) -> Floats:
    """Each matrix's principal axes, scaled to their deviations."""
    # Uneven weights keep the shared axes distinct even where two components' shapes mirror each other.
    source = np.tensordot(np.sqrt(np.arange(2, len(matrices) + 2)), matrices, 1) if shared else matrices
    axes = np.linalg.eigh(source)[1]
    return np.asarray(axes * np.sqrt(np.diagonal(axes.mT @ matrices @ axes, axis1=-2, axis2=-1))[:, None, :])
