"""Families of one column. Missing cells are dealt with here, so that a family sees only observed values."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from emfit.arrays import Bools, Floats, Ints
from emfit.model.cells import Cells
from emfit.model.families.base.family import Family
from emfit.model.statistics import Sums


@dataclass(frozen=True, kw_only=True, eq=False)
class Univariate(Family):
    @staticmethod
    @abstractmethod
    def allows(x: Floats) -> Bools:
        """Which values lie in the support."""

    @classmethod
    @abstractmethod
    def rough(cls, x: Floats, weights: Floats) -> dict[str, float]:
        """Parameters of one component that roughly covers a sample."""

    @abstractmethod
    def log_pdf(self, x: Floats) -> Floats:
        """(..., k, rows)"""

    @abstractmethod
    def sums(self, x: Floats, responsibilities: Floats) -> Sums:
        """Sufficient statistics."""

    @abstractmethod
    def distribution(self) -> Any:
        """The frozen SciPy distribution, with parameters shaped (k, 1)."""

    @classmethod
    def outside(cls, values: Floats, **settings: Any) -> Bools:
        return ~(np.isnan(values) | cls.allows(values))

    @classmethod
    def guess(cls, cells: Cells, weights: Floats, **fields: Any) -> Self:
        seen = _seen(cells)
        rough = cls.rough(cells.values[0, seen], weights[seen])
        fields.update({name: np.array([value], dtype=float) for name, value in rough.items()})
        return cls(**fields)

    def log_density(self, cells: Cells) -> Floats:
        if cells.blank is None:
            return self.log_pdf(cells.values[0])
        table = np.zeros((*self.shape, len(cells.blank)))
        table[..., ~cells.blank] = self.log_pdf(cells.values[0, ~cells.blank])
        return table

    def statistics(self, cells: Cells, responsibilities: Floats) -> Sums:
        seen = _seen(cells)
        return self.sums(cells.values[0, seen], responsibilities[..., seen])

    def marginal(self, column: int, cells: Cells | None = None) -> Any:
        return self.distribution()

    def sample(self, components: Ints, rng: np.random.Generator) -> Floats:
        one_a_row = self.components(components).distribution()
        return np.asarray(one_a_row.rvs(size=(len(components), 1), random_state=rng), dtype=float).T

    def imputed(self, cells: Cells, responsibilities: Floats) -> Floats:
        assert self.centres is not None
        return np.where(np.isnan(cells.values), self.centres.T @ responsibilities, cells.values)


def _seen(cells: Cells) -> Bools | slice:
    return slice(None) if cells.blank is None else ~cells.blank


def moments(x: Floats, weights: Floats) -> tuple[float, float]:
    """The mean and the variance."""
    mean = float(np.average(x, weights=weights))
    return mean, float(np.average((x - mean) ** 2, weights=weights))


def is_count(x: Floats) -> Bools:
    return np.asarray((x >= 0) & (x == np.floor(x)))
