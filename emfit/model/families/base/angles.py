"""Angles in radians."""

from typing import Any

import numpy as np

from emfit.arrays import Floats
from emfit.model.parameters import Constraint

TURN = 2 * np.pi


def wrapped(angles: Floats) -> Floats:
    """Into (−π, π]. An angle already there keeps every digit."""
    turned = angles - TURN * np.round(angles / TURN)
    return np.where(np.abs(turned) >= np.pi, np.pi, turned)


class Angle(Constraint):
    def constrain(self, coordinates: Floats) -> Floats:
        return wrapped(coordinates)

    def beside(self, value: Floats, other: Floats) -> Floats:
        return other + wrapped(value - other)

    def problem(self, value: Floats) -> str | None:
        return None if (np.abs(value) <= TURN).all() else "must be in radians, from −π to π"


ANGLE = Angle()


def cut_at_pi(means: Floats, concentrations: Floats) -> Any:
    """A frozen von Mises distribution whose chances are counted from −π, wherever its mean is, so that they mix.

    As in SciPy, the distribution function gains 1 with each further turn, which suits bins over any range.
    """
    from scipy.stats import rv_continuous, vonmises

    class Cut(rv_continuous):  # type: ignore[misc]
        def _argcheck(self, mean: Floats, kappa: Floats) -> Any:
            return kappa >= 0

        def _pdf(self, x: Floats, mean: Floats, kappa: Floats) -> Any:
            return vonmises.pdf(x - mean, kappa)

        def _cdf(self, x: Floats, mean: Floats, kappa: Floats) -> Any:
            return vonmises.cdf(x - mean, kappa) - vonmises.cdf(-np.pi - mean, kappa)

    return Cut(name="vonmises")(means, concentrations)
