"""SQUAREM (Varadhan and Roland 2008): extrapolate two EM steps, and keep the result only if it is better."""

from typing import Any

import numpy as np

from emfit.arrays import Bools, Floats, ratio
from emfit.em import Evaluate, Point
from emfit.model import Model
from emfit.parameters import Part

PASSES = 3  # over the data, in one accelerated iteration
_GROWTH = 4.0


class Path:
    """The first and second differences of one part over two EM steps, in unconstrained coordinates."""

    def __init__(self, *parts: Part) -> None:
        self.part = parts[0]
        self.terms: dict[str, tuple[Floats, Floats, Floats]] = {}
        for name in self.part.free:
            constraint = self.part.declared()[name].constraint
            a, b, c = (constraint.unconstrain(getattr(part, name)) for part in parts)
            self.terms[name] = a, b - a, (c - b) - (b - a)

    def squares(self, order: int) -> Any:
        """The squared length of a difference, for each model of the batch, free of the data's units."""
        batch = self.part.shape[:-1]
        scaled = (term[order] / self.part.unit(name) for name, term in self.terms.items())
        return sum(np.square(each).reshape(*batch, -1).sum(axis=-1) for each in scaled)

    def at(self, length: Floats) -> Part:
        """A length of 1 gives the second EM step."""
        values = {}
        for name, (origin, first, second) in self.terms.items():
            t = _aligned(length, origin)
            values[name] = self.part.declared()[name].constraint.constrain(origin + t * (2 * first + t * second))
        return self.part.updated(**values).clamped()


class Squarem:
    """A step for the EM loop. It remembers how far each model of the batch may safely leap."""

    def __init__(self) -> None:
        self.limit: Floats = np.array(_GROWTH)

    def __call__(self, evaluate: Evaluate[Model], point: Point[Model]) -> Point[Model]:
        plain = evaluate(point.successor)
        paths = list(map(Path, point.parameters.parts, plain.parameters.parts, plain.successor.parts))
        first, second = (np.asarray(sum(path.squares(order) for path in paths)) for order in (1, 2))
        length = np.clip(np.sqrt(ratio(first, second, 1.0)), 1.0, self.limit)
        parts = iter(paths)
        leap = point.parameters.transform(lambda _: next(parts).at(length))
        # A leap may leave the covariance structure or land somewhere absurd. An EM step mends the first,
        # and the comparison rejects the second.
        with np.errstate(all="ignore"):
            landed = evaluate(evaluate(leap).successor)
        better = landed.log_likelihood >= plain.log_likelihood
        grown = np.where(length == self.limit, _GROWTH * self.limit, self.limit)
        self.limit = np.where(better, grown, np.maximum(length / _GROWTH, 1.0))
        return _choose(better, landed, plain)


def _aligned(per_model: Any, like: Floats) -> Any:
    return np.reshape(per_model, np.shape(per_model) + (1,) * (like.ndim - np.ndim(per_model)))


def _choose(where: Bools, first: Point[Model], second: Point[Model]) -> Point[Model]:
    if where.all() or not where.any():
        return first if where.all() else second

    def choose(a: Floats, b: Floats) -> Floats:
        return np.where(_aligned(where, a), a, b)

    return Point(
        first.parameters.map(choose, second.parameters),
        choose(first.log_likelihood, second.log_likelihood),
        choose(first.sizes, second.sizes),
        first.successor.map(choose, second.successor),
    )
