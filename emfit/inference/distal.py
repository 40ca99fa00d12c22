"""An outcome's mean in each component, by the three-step method of Bolck, Croon and Hagenaars (BCH).

Averaging over assigned labels mixes the components, and so shrinks their differences. BCH undoes that with the inverse
of the table of misclassification. It is the regression of the outcome on the posterior probabilities with the assigned
labels as instruments, and that form gives standard errors which allow for the table's being an estimate.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import isqrt
from typing import Any

import numpy as np
from scipy import special

from emfit.arrays import Floats, Ints, ratio
from emfit.errors import EmfitError
from emfit.inference import information
from emfit.inference.estimate import Estimate
from emfit.model.cells import Column
from emfit.model.chunks import Chunk
from emfit.model.model import Model

_MOST_SYMBOLS = 50
_NUDGE = 1e-4  # in standard errors of the model's parameters
_SINGULAR = 1e8  # a condition number


@dataclass(frozen=True)
class _Outcomes:
    """The rows of one chunk that have the outcome."""

    values: Floats  # (outcomes, rows): a number, or an indicator of each symbol
    posteriors: Floats  # (components, rows)
    labels: Floats  # (components, rows): an indicator of the likeliest, times the row's weight
    copies: Floats  # (rows,): how many independent rows each stands for
    clusters: Ints  # the first rows of stretches whose errors may be correlated
    seen: Ints  # which of the chunk's rows these are


def _weights(model: Model, chunk: Chunk) -> Floats:
    """A row with nothing observed has a label only by way of its group or its sequence."""
    if model.latent.unit == "group":
        return np.repeat(np.maximum.reduceat(model.observed_weights(chunk), chunk.starts), chunk.lengths)
    return model.observed_weights(chunk) if model.latent.unit == "row" else chunk.row_weights


def _outcomes(model: Model, chunks: Sequence[Chunk], column: Column) -> Iterator[_Outcomes]:
    stretch = isqrt(chunks[-1].offset + chunks[-1].rows)  # of a long sequence; ever longer, and ever more of them
    for chunk, posteriors in zip(chunks, model.latent.posteriors(model, chunks), strict=True):
        values, weights = chunk.by_row(chunk.cells((column.name,)).values[0]), _weights(model, chunk)
        seen = np.flatnonzero(~np.isnan(values) & (weights > 0))
        values, posteriors, copies = values[seen], posteriors[:, seen], weights[seen]
        weights, clusters = copies, np.arange(len(seen))
        if model.latent.unit != "row":
            starts = np.union1d([0], chunk.starts)
            unit = np.searchsorted(starts, seen, "right") - 1
            if model.latent.unit == "group":
                weights = copies / np.bincount(unit)[unit]  # each ID counts once
            else:
                unit = starts[unit] + (seen - starts[unit]) // stretch
            clusters = np.flatnonzero(np.diff(unit, prepend=-1))
        labels = (posteriors.argmax(axis=0) == np.arange(len(posteriors))[:, None]) * weights
        outcomes = (values == np.arange(len(column.symbols))[:, None]) * 1.0 if column.symbols else values[None]
        yield _Outcomes(outcomes, posteriors, labels, copies, clusters, seen)


def distal(estimate: Estimate, chunks: Sequence[Chunk], column: Column, relative_size: float | None) -> dict[str, Any]:
    """`relative_size` is that of this data to the data that the model was fitted to; None if the model is exact."""
    model, k = estimate.model, estimate.model.k
    if column.symbols and len(column.symbols) > _MOST_SYMBOLS:
        raise EmfitError(
            f"--distal: column {column.name!r} has {len(column.symbols):,} different texts, past the limit of"
            f" {_MOST_SYMBOLS}. Name a column of numbers, or one of a few categories."
        )
    parts = [(o.labels @ o.posteriors.T, o.labels @ o.values.T) for o in _outcomes(model, chunks, column)]
    table, totals = (np.sum(each, axis=0) for each in zip(*parts, strict=True))
    used = _components_seen(model, table, column)
    inverse = np.zeros(table.shape)
    inverse[np.ix_(used, used)] = np.linalg.inv(table[np.ix_(used, used)])
    centre = totals.sum(axis=0) / table.sum()
    effects = inverse @ (totals - table.sum(axis=1)[:, None] * centre)  # (components, outcomes)

    covariance, clusters = np.zeros((effects.size, effects.size)), 0.0
    for each in _outcomes(model, chunks, column):
        errors = each.values - centre[:, None] - effects.T @ each.posteriors
        influence = ((inverse @ each.labels)[:, None] * errors).reshape(effects.size, -1)
        influence = np.add.reduceat(influence, each.clusters, axis=1) if len(each.seen) else influence
        covariance += influence / each.copies[each.clusters] @ influence.T
        clusters += each.copies[each.clusters].sum()
    spare = clusters - used.sum()
    covariance *= clusters / spare if spare > 0 else np.nan

    variances, allowed = np.diag(covariance).reshape(effects.shape), False
    if relative_size is not None:
        with suppress(information.UnavailableError):
            shifts = np.array([inverse @ pull @ effects for pull in _pulls(estimate, chunks, column)])
            variances, allowed = variances + relative_size * np.square(shifts).sum(axis=0), True
    pick = np.s_[:k] if column.symbols else np.s_[:k, 0]
    return {
        "column": column.name,
        **({"symbols": list(column.symbols)} if column.symbols else {}),
        "n": table.sum().round(6),
        "means": (centre + effects)[pick],
        "standard_errors": np.sqrt(variances)[pick],
        **_wald(effects, covariance, k, spare),
        "model_uncertainty": allowed,
    }


def _components_seen(model: Model, table: Floats, column: Column) -> Any:
    """All of them, and any noise if some row is assigned to it."""
    noun, assigned = model.latent.noun, table.sum(axis=1)
    if not assigned.any():
        raise EmfitError(f"--distal: column {column.name!r} is empty.")
    if not assigned[: model.k].all():
        raise EmfitError(
            f"--distal: no row with a value in {column.name!r} is assigned to {noun} {(assigned == 0).argmax()}, so its"
            f" mean cannot be told from the others'. Use a model with fewer {noun}s."
        )
    if np.linalg.cond(ratio(table, assigned[:, None])[np.ix_(assigned > 0, assigned > 0)]) > _SINGULAR:
        raise EmfitError(f"--distal: the {noun}s cannot be told apart in this data. Use a model with fewer {noun}s.")
    return assigned > 0


def _pulls(estimate: Estimate, chunks: Sequence[Chunk], column: Column) -> Floats:
    """How the table of misclassification moves as the model does, by one standard error along each of its axes."""
    model, changes = estimate.model, []
    for other in information.nudged(estimate, _NUDGE):
        pairs = zip(_outcomes(model, chunks, column), other.latent.posteriors(other, chunks), strict=True)
        changes.append(sum(each.labels @ (moved[:, each.seen] - each.posteriors).T for each, moved in pairs))
    return np.asarray(np.array(changes) / _NUDGE, dtype=float)


def _wald(effects: Floats, covariance: Floats, k: int, spare: float) -> dict[str, float]:
    """The test that all components have one mean. If they do, an error in the model moves none, and so is left out."""
    components, outcomes = effects.shape
    differences = (np.eye(components)[1:k] - np.eye(components)[0]).reshape(k - 1, components)
    contrast = np.kron(differences, np.eye(outcomes)[: max(outcomes - 1, 1)])  # shares add up to 1
    gaps, spread = contrast @ effects.ravel(), contrast @ covariance @ contrast.T
    df = np.linalg.matrix_rank(spread, rtol=1e-10) if k > 1 and spare > 0 else 0
    if not df or df >= spare:
        return {"wald": np.nan, "df": df, "p_value": np.nan}
    wald = gaps @ np.linalg.pinv(spread, rtol=1e-10) @ gaps
    # Hotelling's form, as the covariance is itself estimated; with many rows it is chi-squared.
    p_value = special.fdtrc(df, spare - df + 1, wald / df * (spare - df + 1) / spare)
    return {"wald": wald, "df": df, "p_value": p_value}
