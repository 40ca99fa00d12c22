"""The EM loop. It knows no model and prints nothing.

A log-likelihood may be an array, one for each of a batch of models. The batch runs until all have converged.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from emfit.arrays import Bools, Floats

P = TypeVar("P")

DEFAULT_TOLERANCE = 1e-6
_ROUNDING = 4 * np.finfo(float).eps  # of a log-likelihood, as a share of it


@dataclass(frozen=True)
class Point(Generic[P]):
    """Parameters, and what one pass over the data says of them."""

    parameters: P
    log_likelihood: Floats
    sizes: Floats  # the E-step's expected number of rows in each component
    successor: P  # the M-step's answer


Evaluate = Callable[[P], Point[P]]
Step = Callable[[Evaluate[P], Point[P]], Point[P]]
Watch = Callable[[Point[P], Sequence[Floats]], None]


@dataclass(frozen=True)
class Run(Generic[P]):
    point: Point[P]
    trace: list[Floats]  # the log-likelihood at the start, then after each iteration
    converged: Bools


def textbook(evaluate: Evaluate[P], point: Point[P]) -> Point[P]:
    return evaluate(point.successor)


def run(
    evaluate: Evaluate[P],
    point: Point[P],
    tolerance: float,
    max_iterations: int,
    step: Step[P] = textbook,
    watch: Watch[P] | None = None,
    history: Sequence[Floats] = (),
) -> Run[P]:
    """Climb from an evaluated start until less than `tolerance` is left to gain.

    To continue a run, pass the trace that came before `point` as `history`.
    """
    trace = [*history, point.log_likelihood]
    while True:
        if watch:
            watch(point, trace)
        converged = remaining_gain(trace) < tolerance
        if converged.all() or len(trace) > max_iterations:
            return Run(point, trace, converged)
        point = step(evaluate, point)
        trace.append(point.log_likelihood)


def remaining_gain(trace: Sequence[Floats]) -> Floats:
    """A cautious estimate of the log-likelihood still to be gained.

    A small step is no proof when EM crawls, so gains are summed as a geometric series (Aitken). One ratio of gains
    is easily fooled, by rounding or by an accelerated step that failed, so the largest of three estimates counts:
    from the last iteration, the one before it, and the last eighth of the run.
    """
    last = len(trace) - 1
    if last == 0:
        return np.full(np.shape(trace[0]), np.inf)
    span = max(1, last // 8)
    # The first gain has no predecessor, and so promises nothing unless it is nil.
    marks = np.array([[trace[max(end - i * lag, 0)] for end, lag in ((last, 1), (last - 1, 1), (last, span))]
                      for i in range(3)])  # fmt: skip
    with np.errstate(invalid="ignore", divide="ignore"):
        gain, before = marks[0] - marks[1], marks[1] - marks[2]
        estimates = np.where(gain < before, gain * before / (before - gain), np.inf)
        rising = gain > _ROUNDING * np.abs(marks[0])
    return np.where(rising[0] | rising[2], np.where(rising, estimates, 0.0).max(axis=0), 0.0)
