"""Batches of matrices. NumPy raises if any one fails to factorise; here that one gives NaN, and so loses.

A diagonal matrix may be packed: held as a d × 1 column, so that many columns cost d and not d².
"""

from contextlib import suppress

import numpy as np

from emfit.arrays import Bools, Floats


def is_packed(matrices: Floats) -> bool:
    return bool(matrices.shape[-1] < matrices.shape[-2])


def variances(matrices: Floats) -> Floats:
    return matrices[..., 0] if matrices.shape[-1] == 1 else matrices.diagonal(0, -2, -1)


def diagonal_like(matrices: Floats, entries: Floats) -> Floats:
    """Diagonal matrices with these entries, packed if the others are."""
    return entries[..., None] * np.eye(matrices.shape[-1])


def unpacked(matrices: Floats) -> Floats:
    return matrices * np.eye(matrices.shape[-2]) if is_packed(matrices) else matrices


def cholesky(matrices: Floats) -> Floats:
    with suppress(np.linalg.LinAlgError):
        return np.asarray(np.linalg.cholesky(matrices), dtype=float)
    factors = np.zeros(matrices.shape)  # in a search this is common, so all go a column at a time, not one by one
    with np.errstate(all="ignore"):
        for j in range(matrices.shape[-1]):
            column = matrices[..., j:, j] - np.vecdot(factors[..., j:, :j], factors[..., j, None, :j])
            factors[..., j:, j] = column / np.sqrt(column[..., :1])
    return factors


def inverse_root(matrices: Floats) -> Floats:
    """The inverses of the Cholesky factors. Substitution does the whole batch a row at a time, and ignores units."""
    factors = cholesky(matrices)
    with np.errstate(all="ignore"):
        pivots = 1 / np.diagonal(factors, axis1=-2, axis2=-1)[..., None]
        roots, factors = pivots * np.eye(matrices.shape[-1]), factors * -pivots
        for j in range(1, matrices.shape[-1]):
            roots[..., j : j + 1, :j] = factors[..., j : j + 1, :j] @ roots[..., :j, :j]
    return np.asarray(roots)


def eigenvalues(matrices: Floats) -> Floats:
    """Of symmetric matrices, ascending."""
    finite, matrices = _finite(matrices)
    return np.where(finite, np.linalg.eigvalsh(matrices), np.nan)


def eigh(matrices: Floats) -> tuple[Floats, Floats]:
    """Eigenvalues, and eigenvectors in columns."""
    finite, matrices = _finite(matrices)
    values, vectors = np.linalg.eigh(matrices)
    return np.where(finite, values, np.nan), vectors


def _finite(matrices: Floats) -> tuple[Bools, Floats]:
    finite = np.asarray(np.isfinite(matrices).all(axis=(-2, -1)))[..., None]
    return finite, np.where(finite[..., None], matrices, 0.0)
