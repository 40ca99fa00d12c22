"""Percentile intervals: refit to many replicates of the data, and see how far each parameter strays."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from emfit.arrays import Floats
from emfit.inference import replicates
from emfit.inference.refitting import NO_ROWS, batch_size, refits
from emfit.inference.subject import Subject, withheld
from emfit.model.chunks import Dataset
from emfit.model.model import Model, stack
from emfit.model.parameters import Chance, NonNegative, Part, Simplex, SparseSimplex

_TAILS = (0.025, 0.975)


@dataclass(frozen=True)
class Intervals:
    """The ends are shaped like the model, and NaN where a figure would mislead."""

    low: Model
    high: Model
    used: int  # replicates; in the others a component collapsed or emptied


def intervals(subject: Subject, count: int) -> Intervals:
    model, weights = subject.model, replicates.chunk_weights(subject.data)
    shares = _shares(model, subject)

    def replicate(number: int) -> Dataset:
        if model.latent.sequential:
            return replicates.simulated(subject, model, (subject.seed, 1, number))
        return replicates.resampled(subject, weights, (subject.seed, 1, number))

    def refit(numbers: range) -> list[Model | None]:
        found = refits(subject, list(map(replicate, numbers)))
        return [fit and _matched(fit, shares, subject) for fit in found]

    size = batch_size(subject) if len(weights) == 1 else 1
    fits = list(filter(None, subject.in_batches("Bootstrap", refit, count, size)))
    if len(fits) < max(2, count / 2):
        return Intervals(withheld(model), withheld(model), len(fits))
    batch, n = stack(fits), sum(weights.values())
    low, high = (_without_single_draws(model.transform(partial(_end, end, n), batch), subject) for end in (0, 1))
    return Intervals(low, high, len(fits))


def _shares(model: Model, subject: Subject) -> Floats:
    """Each component's share of each sampled row."""
    return next(model.latent.posteriors(model, [subject.sample]))


def _matched(refit: Model, shares: Floats, subject: Subject) -> Model:
    """With its components in the order in which they claim the same real rows as the fit's."""
    if _pinned(subject.model):
        return refit
    weights = 1 if refit.latent.sequential else subject.sample.counts
    agreement = shares * weights @ _shares(refit, subject).T
    if (agreement.argmax(axis=1) == np.arange(refit.k)).all():
        return refit
    from scipy.optimize import linear_sum_assignment

    return refit.components(linear_sum_assignment(agreement, maximize=True)[1])


def _pinned(model: Model) -> bool:
    """Whether values that the user set, or moves that they forbade, tell the components apart."""
    return any(
        name in part.fixed or (isinstance(declared.constraint, SparseSimplex) and not part.parameters[name].all())
        for part in model.parts
        for name, declared in part.declared().items()
    )


def _end(end: int, n: float, fit: Part, batch: Part) -> Part:
    """The lower or upper end of each interval. One of no width stands at a boundary, and would claim certainty."""
    values: dict[str, Any] = {}
    for name, declared in fit.declared().items():
        draws = declared.constraint.beside(batch.parameters[name], fit.parameters[name])
        # The (B + 1)p-th of B replicates: NumPy's default would make the intervals too short for a small B.
        ends = np.quantile(draws, _TAILS, axis=0, method="weibull")
        counted = isinstance(declared.constraint, Simplex | Chance | NonNegative)
        least = NO_ROWS / n if counted else 4 * np.spacing(np.abs(ends[1]))
        values[name] = np.where(ends[1] - ends[0] > least, ends[end], np.nan)
    return replace(fit, **values)


def _without_single_draws(figures: Model, subject: Subject) -> Model:
    """Chances from which the data holds one draw, such as the start of one sequence, are not estimated by it."""
    latent = subject.model.latent
    gradient = latent.gradient(subject.model.expect(subject.data).latent)
    draws = {name: (value * gradient[name]).sum(axis=-1, keepdims=True) for name, value in latent.parameters.items()}
    kept = {name: np.where(draws[name] > 1.5, value, np.nan) for name, value in figures.latent.parameters.items()}
    return Model(figures.latent.updated(**kept), figures.blocks)
