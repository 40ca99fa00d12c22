"""The directions in which a fit is free to move: one for each degree of freedom, whatever the data's units.

A whole step in any of them is a large one: it moves a mean by a deviation, or doubles a chance, rate or variance.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from emfit.arrays import Bools, Floats
from emfit.inference.matrices import MatrixChart
from emfit.model.model import Model
from emfit.model.parameters import Chance, NonNegative, Part, Positive, PositiveDefinite, Simplex

STEP = 2.0**-17  # for differences. A power of two is added exactly, even to a mean with a huge offset
_PROBE = 0.01  # a bound this near counts as reached


@dataclass(frozen=True, eq=False)
class Directions:
    """Those of one parameter."""

    part: int  # its place in `Model.parts`
    name: str
    tangents: Floats  # directions × the parameter's shape
    # Where the allowed values form a curved surface: what that adds to the Hessian, given the gradient.
    curvature: Callable[[Floats], Floats] | None = None

    @property
    def flat(self) -> Floats:
        return self.tangents.reshape(len(self.tangents), -1)

    def moved(self, model: Model, which: slice, step: float) -> Model:
        """A batch: the model a step forward in each of some directions, then a step back in each."""
        moves = step * np.concatenate([self.tangents[which], -self.tangents[which]])
        parts: list[Any] = list(model.map(lambda value: np.repeat(value[None], len(moves), axis=0)).parts)
        parts[self.part] = replace(parts[self.part], **{self.name: parts[self.part].parameters[self.name] + moves})
        return Model(parts[0], tuple(parts[1:]))

    def blocked(self, model: Model, which: slice) -> Bools:
        """Which of some directions run straight into a floor or a cap."""
        part = self.moved(model, which, _PROBE).parts[self.part]
        value, start = part.parameters[self.name], model.parts[self.part].parameters[self.name]
        reach = np.maximum(np.abs(self.tangents).max(axis=0), 1e-300)

        def length(change: Floats) -> Floats:
            return np.asarray(np.abs(change / reach).reshape(2, len(value) // 2, -1).max(axis=-1))

        pushed_back = length(part.clamped().parameters[self.name] - value) > length(value - start) / 5
        return np.asarray(pushed_back.any(axis=0))


def chart(model: Model) -> list[Directions]:
    found = (_directions(place, part, name) for place, part in enumerate(model.parts) for name in part.free)
    return [directions for directions in found if len(directions.tangents)]


def _directions(place: int, part: Part, name: str) -> Directions:
    value = part.parameters[name]
    match part.declared()[name].constraint:
        case PositiveDefinite():
            matrices = MatrixChart.at(value, getattr(part, "structure").name)  # noqa: B009
            return Directions(place, name, matrices.tangents, matrices.curvature)
        case Simplex():
            return Directions(place, name, _exchanges(value))
        case Chance():
            steps = np.minimum(value, 1 - value)
        case Positive() | NonNegative():
            steps = value
        case _:
            steps = 2 ** np.round(np.log2(np.maximum(part.scale(name), 2 * np.spacing(np.abs(value)) / STEP)))
    return Directions(place, name, np.diag(steps.ravel()).reshape(-1, *value.shape))


def _exchanges(chances: Floats) -> Floats:
    """Each chance that is not forbidden grows at the expense of the largest in its row."""
    rows = chances.reshape(-1, chances.shape[-1])
    largest = rows.argmax(axis=1)
    row, column = np.nonzero((rows > 0) & (np.arange(rows.shape[1]) != largest[:, None]))
    tangents, each = np.zeros((len(row), *rows.shape)), np.arange(len(row))
    tangents[each, row, column], tangents[each, row, largest[row]] = rows[row, column], -rows[row, column]
    return tangents.reshape(len(row), *chances.shape)
