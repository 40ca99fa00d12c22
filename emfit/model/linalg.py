"""Factorisations of a batch of matrices. NumPy raises if any one fails; here that one gives NaN, and so loses."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from emfit.arrays import Floats


def cholesky(matrices: Floats) -> Floats:
    with suppress(np.linalg.LinAlgError):
        return np.asarray(np.linalg.cholesky(matrices), dtype=float)
    factors = np.zeros(matrices.shape)  # in a search this is common, so all go a column at a time, not one by one
    with np.errstate(all="ignore"):
        for j in range(matrices.shape[-1]):
            column = matrices[..., j:, j] - np.vecdot(factors[..., j:, :j], factors[..., j, None, :j])
            factors[..., j:, j] = column / np.sqrt(column[..., :1])
    return factors


def inverse(matrices: Floats) -> Floats:
    return _each(np.linalg.inv, matrices, matrices.shape)


def eigenvalues(matrices: Floats) -> Floats:
    """Of symmetric matrices, ascending."""
    return _each(np.linalg.eigvalsh, matrices, matrices.shape[:-1])


def eigh(matrices: Floats) -> tuple[Floats, Floats]:
    """Eigenvalues, and eigenvectors in columns."""
    finite = np.asarray(np.isfinite(matrices).all(axis=(-2, -1)))
    values, vectors = np.linalg.eigh(np.where(finite[..., None, None], matrices, 0.0))
    return np.where(finite[..., None], values, np.nan), vectors


def _each(function: Callable[[Floats], Any], matrices: Floats, shape: tuple[int, ...]) -> Floats:
    with suppress(np.linalg.LinAlgError):
        return np.asarray(function(matrices))
    results = np.full(shape, np.nan)
    for index in np.ndindex(matrices.shape[:-2]):
        with suppress(np.linalg.LinAlgError):
            results[index] = function(matrices[index])
    return results
