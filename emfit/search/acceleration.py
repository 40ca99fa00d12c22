"""SQUAREM (Varadhan and Roland 2008): extrapolate two EM steps, and keep the result only if it is better.

SQUAREM's one step length suits one slow direction. A run that is still going after a few iterations usually has
several, so it then leaps by the differences of its last iterations together (Zhou, Alexander and Lange 2011).
"""

from collections import deque
from math import prod

import numpy as np

from emfit.arrays import Bools, Floats, ratio
from emfit.em import Evaluate, Point
from emfit.model.model import Model
from emfit.model.parameters import Part

PASSES = 3  # over the data, in one accelerated iteration
_GROWTH = 4.0
_MEMORY, _FIRST_REMEMBERING = 6, 5  # iterations


class Squarem:
    """A step for the EM loop. It learns how far each model of the batch may safely leap."""

    def __init__(self) -> None:
        self.limit: Floats = np.array(_GROWTH)
        self.differences: deque[tuple[Floats, Floats]] = deque(maxlen=_MEMORY)

    def __call__(self, evaluate: Evaluate[Model], point: Point[Model]) -> Point[Model]:
        plain = evaluate(point.successor)
        origin, once, twice = map(_flattened, (point.parameters, plain.parameters, plain.successor))
        # A leap may leave the covariance structure or land somewhere absurd. An EM step mends the first,
        # and the comparison rejects the second.
        with np.errstate(all="ignore"):
            target, length = self._leap(origin, once, twice, _units(point.parameters))
            landed = evaluate(evaluate(_unflattened(point.parameters, target)).successor)
        better = landed.log_likelihood >= plain.log_likelihood
        grown = np.where(length >= self.limit, _GROWTH * self.limit, self.limit)
        self.limit = np.where(better, grown, np.maximum(length / _GROWTH, 1.0))
        return _choose(better, landed, plain)

    def _leap(self, origin: Floats, once: Floats, twice: Floats, units: Floats) -> tuple[Floats, Floats]:
        """Where to leap to, and how many EM steps that is worth."""
        first, second = once - origin, (twice - once) - (once - origin)
        self.differences.append((first, second))
        pace = _norm(first / units)
        length = np.clip(ratio(pace, _norm(second / units), 1.0), 1.0, self.limit)
        target = origin + length[..., None] * (2 * first + length[..., None] * second)
        if len(self.differences) < _FIRST_REMEMBERING:
            return target, length
        ahead = self._to_fixed_point(twice - once, units)
        steps = ratio(_norm(ahead / units), pace)
        onward = np.vecdot(ahead / units, first / units) > 0  # or else the fixed point is a saddle behind us
        reach = np.minimum(steps, self.limit)
        remembered = twice + ahead * ratio(reach, steps)[..., None]
        return np.where(onward[..., None], remembered, target), np.where(onward, reach, length)

    def _to_fixed_point(self, step: Floats, units: Floats) -> Floats:
        """The way from the end of an EM step to where steps vanish, were EM linear as in the remembered differences."""
        firsts, seconds = (np.stack(each, axis=-2) for each in zip(*self.differences, strict=True))
        scaled = seconds / units[..., None, :]
        sizes = _norm(scaled)[..., None] + 1e-100
        scaled /= sizes
        gram = scaled @ scaled.mT + 1e-12 * np.eye(len(self.differences))
        amounts = np.linalg.solve(gram, scaled @ (-step / units)[..., None]) / sizes
        return np.asarray((amounts * (firsts + seconds)).sum(axis=-2))


def _norm(vectors: Floats) -> Floats:
    return np.asarray(np.sqrt(np.vecdot(vectors, vectors)))


def _joined(model: Model, arrays: list[Floats]) -> Floats:
    batch = model.latent.shape[:-1]
    return np.concatenate([np.empty((*batch, 0)), *(array.reshape(*batch, -1) for array in arrays)], axis=-1)


def _flattened(model: Model) -> Floats:
    """The free parameters as one vector of unconstrained coordinates for each model of the batch."""
    free = ((part, name) for part in model.parts for name in part.free)
    return _joined(model, [part.declared()[name].constraint.unconstrain(getattr(part, name)) for part, name in free])


def _units(model: Model) -> Floats:
    free = ((part, name) for part in model.parts for name in part.free)
    return _joined(model, [np.full(getattr(part, name).shape, part.scale(name)) for part, name in free])


def _unflattened(like: Model, vector: Floats) -> Model:
    def rebuilt(part: Part) -> Part:
        nonlocal vector
        values = {}
        for name in part.free:
            shape = getattr(part, name).shape
            size = prod(shape[vector.ndim - 1 :])
            values[name] = part.declared()[name].constraint.constrain(vector[..., :size].reshape(shape))
            vector = vector[..., size:]
        return part.updated(**values).clamped()

    return like.transform(rebuilt)


def _choose(where: Bools, first: Point[Model], second: Point[Model]) -> Point[Model]:
    if where.all() or not where.any():
        return first if where.all() else second

    def choose(a: Floats, b: Floats) -> Floats:
        return np.where(where.reshape(where.shape + (1,) * (a.ndim - where.ndim)), a, b)

    return Point(
        first.parameters.map(choose, second.parameters),
        choose(first.log_likelihood, second.log_likelihood),
        choose(first.sizes, second.sizes),
        first.successor.map(choose, second.successor),
    )
