"""Angles, such as headings and turns."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import i0e, i1e

from emfit.arrays import TINY, Bools, Floats, Ints, ratio
from emfit.model.cells import Cells
from emfit.model.families.base.angles import ANGLE, TURN, cut_at_pi, wrapped
from emfit.model.families.base.continuous import Continuous
from emfit.model.families.base.roots import summit
from emfit.model.parameters import NON_NEGATIVE, parameter
from emfit.model.statistics import Sums

_UNIFORM = 1e-8  # a concentration that stands for none


@dataclass(frozen=True, kw_only=True, eq=False)
class VonMises(Continuous):
    name = "vonmises"
    support = "angles in radians (this column looks like degrees: multiply it by π/180)"
    ends = (-np.inf, np.inf)

    means: Floats = parameter(ANGLE)
    concentrations: Floats = parameter(NON_NEGATIVE)

    @staticmethod
    def allows(x: Floats) -> Bools:
        """Any angle, unless many lie past two turns while nearly all stay within 360."""
        seen, far, within = (~np.isnan(x)).sum(), np.abs(x) > 2 * TURN, np.abs(x) <= 360
        degrees = (far & within).sum() > 0.05 * seen and within.sum() > 0.9 * seen
        return np.asarray(~(far & degrees))

    @classmethod
    def rough(cls, x: Floats, weights: Floats) -> dict[str, float]:
        return {"means": float(np.angle(weights @ np.exp(1j * x))), "concentrations": 1.0}

    def features(self, cells: Cells) -> Floats:
        return np.vstack([np.cos(cells.values), np.sin(cells.values)])

    def _half_turns(self, x: Floats) -> Any:
        """exp(i (x − mean) / 2). Its sine gives 1 − cos(x − mean) without cancellation."""
        return np.exp(0.5j * x) * np.exp(-0.5j * self.means)[..., None]

    def log_pdf(self, x: Floats) -> Floats:
        kappa = self.concentrations[..., None]
        return np.asarray(-2 * kappa * self._half_turns(x).imag ** 2 - np.log(TURN * i0e(kappa)))

    def sums(self, x: Floats, responsibilities: Floats) -> Sums:
        """Sizes, and sums of the sine and of 1 − the cosine of the angles from the current means."""
        halves = self._half_turns(x)
        pulls = 2 * responsibilities * halves.imag
        return responsibilities.sum(axis=-1), np.vecdot(pulls, halves.real), np.vecdot(pulls, halves.imag)

    def maximize(self, sums: Sums) -> Self:
        sizes, kappa = sums[0], self.concentrations
        sine, spread = ratio(sums[1], sizes), ratio(sums[2], sizes, _circular_variance(kappa))
        means = wrapped(self.means + np.arctan2(sine, 1 - spread))
        if "means" not in self.fixed:
            spread = (spread * (2 - spread) - sine**2) / (1 + np.hypot(sine, 1 - spread))
        spread = np.maximum(spread, TINY)
        start = np.maximum(1 - spread, _UNIFORM) * (1.5 + 0.5 / spread)
        kappa = summit(lambda k: np.log(_circular_variance(k) / spread), start, _UNIFORM, self.allowance(means))
        return self.updated(means=means, concentrations=kappa)

    def gradient(self, sums: Sums) -> dict[str, Floats]:
        (sizes, sines, spreads), kappa = sums, self.concentrations
        return {"means": kappa * sines, "concentrations": sizes * _circular_variance(kappa) - spreads}

    def scale(self, name: str) -> Floats | float:
        root = np.sqrt(1 + self.concentrations)
        return 1 / root if name == "means" else root

    def clamped(self) -> Self:
        return self.updated(concentrations=np.maximum(self.concentrations / self.overshoot, _UNIFORM))

    @property
    def peaks(self) -> Floats:
        return self.means

    @property
    def sharpness(self) -> Floats:
        return self.concentrations

    def straightened(self, x: Floats) -> Floats:
        """The circle is cut opposite the sharpest component, so that its neighbours stay beside it."""
        return self.apart(x, np.take_along_axis(self.means, self.concentrations.argmax(axis=-1, keepdims=True), -1))

    def stretch(self, x: Floats) -> Floats:
        return np.ones(x.shape)

    def apart(self, x: Floats, origin: Floats) -> Floats:
        return wrapped(x - origin)

    def distribution(self) -> Any:
        return cut_at_pi(self.means[:, None], self.concentrations[:, None])

    def sample(self, components: Ints, rng: np.random.Generator) -> Floats:
        return wrapped(rng.vonmises(self.means[components], self.concentrations[components]))[None]

    def imputed(self, cells: Cells, responsibilities: Floats) -> Floats:
        """The mean direction, in which a diffuse component counts for less."""
        pulls = (1 - _circular_variance(self.concentrations)) * np.exp(1j * self.means)
        return np.where(np.isnan(cells.values), wrapped(np.angle(pulls @ responsibilities)), cells.values)


def _circular_variance(kappa: Floats) -> Floats:
    """E[1 − cos(x − mean)], which falls from 1 to 0. For a large κ, its series keeps the digits."""
    r = 1 / np.maximum(kappa, 1e4)
    return np.where(kappa < 1e4, 1 - i1e(kappa) / i0e(kappa), r / 2 + r**2 / 8 * (1 + r * (1 + 25 / 16 * r)))


FAMILY = VonMises
