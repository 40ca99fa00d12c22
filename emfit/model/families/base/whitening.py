"""Distances from the components' means, and the exact treatment of missing cells."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from emfit.arrays import Floats
from emfit.model import linalg
from emfit.model.cells import Cells, Gaps
from emfit.model.linalg import diagonal_like, is_packed, unpacked, variances


@dataclass(frozen=True)
class Deviations:
    """Rows less each component's mean, with every missing cell at its conditional mean.

    A row filled that way is exactly as far from the mean as its observed cells are in their marginal.
    """

    centred: Floats  # (..., k, d, rows)
    log_determinants: Floats  # of the observed cells' matrix; broadcasts to (..., k, rows)
    dimensions: Floats | int  # the number of observed cells in each row
    conditional: list[tuple[Gaps, Floats]]  # the matrices of the missing cells given the rest: (..., k, patterns, m, m)
    unknown: Floats | float | None = None  # instead, for packed matrices: the variance of each cell that is missing

    def moments(self, pull: Floats, responsibilities: Floats) -> tuple[Floats, Floats]:
        """Sums and sums of squares weighted by `pull`; the missing cells' own spread counts by `responsibilities`."""
        weighted = self.centred * pull[..., None, :]
        if self.unknown is not None:
            unseen = np.vecdot(self.unknown, responsibilities[..., None, :]) if np.ndim(self.unknown) else 0.0
            return weighted.sum(axis=-1), (np.vecdot(weighted, self.centred) + unseen)[..., None]
        scatter = weighted @ self.centred.mT
        for gaps, matrices in self.conditional:
            order = np.argsort(gaps.pattern_of_row, kind="stable")
            firsts = np.searchsorted(gaps.pattern_of_row[order], np.arange(len(gaps.patterns)))
            sizes = np.add.reduceat(responsibilities[..., gaps.rows[order]], firsts, axis=-1)
            where: Any = (..., gaps.patterns[:, :, None], gaps.patterns[:, None, :])
            np.add.at(scatter, where, sizes[..., None, None] * matrices)
        return weighted.sum(axis=-1), scatter

    def products(self, pull: Floats, design: Floats | None) -> tuple[Floats, ...]:
        """Under a formula, the weighted products of its terms with each other and with the deviations."""
        if design is None:
            return ()
        weighted = pull[..., None, :] * design
        return weighted @ design.T, self.centred @ weighted.mT


@dataclass(frozen=True, eq=False)
class Whitening:
    means: Floats  # (..., k, d)
    matrices: Floats  # (..., k, d, d), or packed
    diagonal: bool
    proportional: bool = False  # whether a model's matrices are multiples of its first

    @cached_property
    def whiteners(self) -> Floats:
        """The inverses of the Cholesky factors."""
        if self.diagonal:
            return diagonal_like(self.matrices, variances(self.matrices) ** -0.5)
        if self.proportional:
            first = self.matrices[..., :1, :, :]
            return np.asarray(linalg.inverse_root(first) * np.sqrt(first[..., :1, :1] / self.matrices[..., :1, :1]))
        return linalg.inverse_root(self.matrices)

    @cached_property
    def precisions(self) -> Floats:
        whiteners = unpacked(self.whiteners)
        return whiteners.mT @ whiteners

    def deviations(self, cells: Cells) -> Deviations:
        centred = cells.values - (self.means[..., None] if cells.predictor is None else cells.predictor)
        log_determinants = -2 * np.log(variances(self.whiteners)).sum(axis=-1, keepdims=True)
        if cells.missing is None:
            return Deviations(
                centred, log_determinants, len(cells.values), [], 0.0 if is_packed(self.matrices) else None
            )
        np.copyto(centred, 0.0, where=cells.missing)
        dimensions = (~cells.missing).sum(axis=0).astype(float)
        if is_packed(self.matrices):
            log_determinants = np.log(variances(self.matrices)) @ ~cells.missing
            return Deviations(centred, log_determinants, dimensions, [], self.matrices * cells.missing)
        log_determinants = np.repeat(log_determinants, centred.shape[-1], axis=-1)
        slopes, conditional = self.precisions @ centred, []
        for gaps in cells.gaps:
            block = self.precisions[..., gaps.patterns[:, :, None], gaps.patterns[:, None, :]]
            inverse = Whitening(self.means, block, self.diagonal or block.shape[-1] == 1)
            matrices, where = inverse.precisions, (..., gaps.patterns[gaps.pattern_of_row], gaps.rows[:, None])
            centred[where] = -np.einsum("...ij,...j->...i", matrices[..., gaps.pattern_of_row, :, :], slopes[where])
            log_conditional = 2 * np.log(variances(inverse.whiteners)).sum(axis=-1)
            log_determinants[..., gaps.rows] -= log_conditional[..., gaps.pattern_of_row]
            conditional.append((gaps, matrices))
        return Deviations(centred, log_determinants, dimensions, conditional)

    def squared_distances(self, deviations: Deviations) -> Floats:
        """Mahalanobis: (..., k, rows)."""
        if self.diagonal:
            return np.asarray((variances(self.whiteners)[..., None, :] ** 2 @ np.square(deviations.centred))[..., 0, :])
        white = self.whiteners @ deviations.centred
        return np.asarray(np.einsum("...dn,...dn->...n", white, white))
