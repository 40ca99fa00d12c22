"""From a model's scale back to the data's own units."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from emfit.arrays import Floats
from emfit.data import Transform

_SIGNS = np.array([1.0, -1.0])


@dataclass(frozen=True)
class Units:
    """Undoes a transform of the numeric columns. Changes stay changes, under another name."""

    transform: Transform | None

    @property
    def curved(self) -> bool:
        """Whether the mean of the original values differs from the original of their mean."""
        return self.transform is not None and not self.transform.is_change

    def name(self, column: str) -> str:
        return column + (self.transform.suffix if self.transform else "")

    def values(self, values: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return self.transform.invert(values) if self.transform else values

    def mean(self, centres: Floats, spreads: Floats) -> Floats:
        """Of values that scatter about these centres by `exponential_spreads`. Not finite where there is none."""
        assert self.transform is not None
        with np.errstate(over="ignore", invalid="ignore"):
            rising = np.exp(centres + spreads[0])
            sinh = self.transform.cofactor * (rising - np.exp(spreads[1] - centres)) / 2
        return np.asarray(rising if self.transform.needs_positive else sinh)


def exponential_spreads(distribution: Any, centres: Floats) -> Floats:
    """2 × k: log E[exp(±(X − centre))], or infinity where a heavy tail makes that diverge.

    The inverses of log and asinh are made of exponentials, so these two figures give their means. The integral runs
    over normal scores, in which the trapezoid rule is exact to rounding for a Gaussian.
    """
    tails, log_weights = _nodes()
    with np.errstate(all="ignore"):
        quantiles = np.hstack([distribution.ppf(tails), distribution.isf(tails)[:, ::-1]])
        terms = np.nan_to_num(_SIGNS[:, None, None] * (quantiles - centres[:, None]), nan=-np.inf) + log_weights
        spreads = np.logaddexp.reduce(terms, axis=-1)
    return np.where(terms[..., [0, -1]].max(axis=-1) > spreads - 20, np.inf, spreads)


@cache
def _nodes() -> tuple[Floats, Floats]:
    """The probabilities of ever shorter lower tails, and log weights for those nodes and their mirror images."""
    from scipy.special import ndtr

    scores = np.arange(-36.9375, 37, 0.125)
    log_weights = -(scores**2) / 2
    return ndtr(scores[scores < 0]), log_weights - np.logaddexp.reduce(log_weights)
