"""Orientation: the likeliest axes for the components' matrices. Axes are the columns of (..., k or 1, d, d) arrays."""

from functools import cache
from typing import ClassVar

import numpy as np

from emfit.arrays import Floats, Ints


class Orientation:
    """Each component has its own axes: those of its scatter, from the shortest to the longest."""

    diagonal: ClassVar[bool] = False
    shared: ClassVar[bool] = False

    def count(self, k: int, d: int) -> int:
        return 0 if self.diagonal else (1 if self.shared else k) * d * (d - 1) // 2

    def first(self, scatter: Floats, current: Floats) -> Floats:
        return _eigenvectors(scatter)

    def turned(self, axes: Floats, scatter: Floats, spreads: Floats) -> Floats | None:
        """Better axes for these variances along them. None where the first were the best."""
        return None


class Upright(Orientation):
    """The axes are the data's columns."""

    diagonal = True

    def first(self, scatter: Floats, current: Floats) -> Floats:
        return np.eye(scatter.shape[-1])


class Common(Orientation):
    """One set of axes for components of different shapes: Flury's common principal components."""

    shared = True

    def first(self, scatter: Floats, current: Floats) -> Floats:
        # Uneven weights, or one component's long axis could cancel another's.
        weights = np.sqrt(np.arange(current.shape[-3]) + np.pi) / np.trace(current, axis1=-2, axis2=-1)
        return _eigenvectors((current * weights[..., None, None]).sum(axis=-3, keepdims=True))

    def turned(self, axes: Floats, scatter: Floats, spreads: Floats) -> Floats:
        """A sweep that turns every pair of axes to its best angle. As a complex vector, a pair turns by a product."""
        d = axes.shape[-1]
        precisions = (1 + 1e-13 * np.arange(d)) / spreads  # equal variances would give no reason to leave a saddle
        frame = np.concatenate([axes, scatter @ axes], axis=-3)
        for p, q in _rounds(d):
            pairs = frame[..., p] + 1j * frame[..., q]
            gaps = precisions[..., q] - precisions[..., p]
            pull = np.einsum("...ip,...kip,...kp->...p", pairs[..., 0, :, :], pairs[..., 1:, :, :], gaps)
            pairs *= np.exp(-0.5j * np.arctan2(pull.imag, pull.real))[..., None, None, :]
            frame[..., p], frame[..., q] = pairs.real, pairs.imag
        return frame[..., :1, :, :]


class Pooled(Common):
    """One set of axes for components of one shape: those of all the scatter, with the volumes divided out."""

    def first(self, scatter: Floats, current: Floats) -> Floats:
        return self.turned(current, scatter, np.diagonal(current, axis1=-2, axis2=-1))

    def turned(self, axes: Floats, scatter: Floats, spreads: Floats) -> Floats:
        return _eigenvectors((scatter / spreads.sum(axis=-1)[..., None, None]).sum(axis=-3, keepdims=True))


def _eigenvectors(matrices: Floats) -> Floats:
    """With the widest column first, LAPACK finds the short axes accurately even if the units differ greatly."""
    d = matrices.shape[-1]
    order = np.argsort(-np.diagonal(matrices.reshape(-1, d, d).sum(axis=0)))
    return np.asarray(np.linalg.eigh(matrices[..., order[:, None], order])[1][..., np.argsort(order), :])


@cache
def _rounds(d: int) -> list[tuple[Ints, Ints]]:
    """All pairs of d axes as a round-robin tournament, so that the pairs of a round can turn at once."""
    last = d - 1 + d % 2  # stays put while the others circle; when d is odd, it is a bye
    rounds = []
    for turn in range(last):
        pairs = [((turn + i) % last, (turn - i) % last if i else last) for i in range(d % 2, (last + 1) // 2)]
        p, q = np.array(pairs).T
        rounds.append((p, q))
    return rounds


def orientation_named(letter: str, equal_shapes: bool) -> Orientation:
    return {"I": Upright, "E": Pooled if equal_shapes else Common, "V": Orientation}[letter]()
