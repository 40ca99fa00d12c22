"""A Markov model's next states and values."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from emfit.apply.opening import Applied
from emfit.apply.predict import chain_of
from emfit.apply.rows import (
    Named,
    Table,
    block_rows,
    blocks_by_column,
    numbers,
    probability_columns,
    symbols_of,
    table_of,
    whole_numbers,
)
from emfit.apply.score import check_possible
from emfit.apply.units import Units, exponential_spreads
from emfit.arrays import Floats, Ints
from emfit.data import arrow
from emfit.errors import check_whole
from emfit.model.model import Model

_TAILS = {"low": 0.025, "high": 0.975}


def check_forecast(model: Model, steps: int) -> None:
    chain_of(model, "forecast")
    check_whole("--steps", steps, 1)


def forecast_rows(applied: Applied, steps: int) -> Iterator[Table]:
    """From the end of each sequence. If there are several, a first column says which."""
    check_possible(applied)
    model, units, names = applied.model, Units(applied.transform), arrow.strings(applied.read.sequence_names)
    transitions = chain_of(model, "forecast").transitions
    size = block_rows(model.k + sum(len(symbols_of(block) or block.columns) for block in model.blocks))
    first = 0
    for ends in _final_probabilities(applied):
        for sequences, ahead, probabilities in _projected(ends, transitions, steps, size):
            which = [(applied.reading.id or "sequence", arrow.take(names, first + sequences))] * (len(names) > 1)
            values = [each for name in model.variables for each in _outlook(model, name, probabilities, units)]
            yield table_of([*which, ("step", whole_numbers(ahead)), *probability_columns(probabilities), *values])
        first += len(ends)


def _final_probabilities(applied: Applied) -> Iterator[Floats]:
    """Sequences × k: the probabilities of the states at each sequence's last row."""
    model, chunks = applied.model, applied.read.chunks
    latest = np.zeros((model.k, 0))
    for chunk, (_, probabilities) in zip(chunks, model.latent.decode(model, chunks, "filtered"), strict=True):
        lasts = chunk.starts - 1 + latest.shape[1]
        yield np.hstack([latest, probabilities])[:, lasts[lasts >= 0]].T
        latest = probabilities[:, -1:]
    yield latest.T


def _projected(ends: Floats, transitions: Floats, steps: int, size: int) -> Iterator[tuple[Ints, Ints, Floats]]:
    """Blocks of about `size` rows, sequence by sequence: their sequences, steps and probabilities (k, rows)."""
    together = max(size // steps, 1)
    for first in range(0, len(ends), together):
        latest = ends[first : first + together]
        for done in range(0, steps, size):
            count = min(size, steps - done)
            path, leap = (latest @ transitions)[:, None], transitions
            while path.shape[1] < count:
                path, leap = np.hstack([path, path @ leap]), leap @ leap
            path = path[:, :count] / path[:, :count].sum(axis=-1, keepdims=True)
            sequences, ahead = np.divmod(np.arange(len(path) * count), count)
            yield first + sequences, done + 1 + ahead, path.reshape(-1, len(transitions)).T
            latest = path[:, -1]


def _outlook(model: Model, name: str, probabilities: Floats, units: Units) -> Iterator[Named]:
    if (block := blocks_by_column(model).get(name)) is None:
        typical = numbers(np.full(probabilities.shape[1], float(model.typical_given[name])))
        yield from ((f"{name}_{figure}", typical) for figure in ("mean", *_TAILS))
        return
    predictive, column = block.predictive(), block.columns.index(name)
    if symbols := symbols_of(block):
        emitted = predictive.means[..., 0].T @ probabilities
        yield from zip((f"{name}_{symbol}" for symbol in symbols), map(numbers, emitted), strict=True)
        return
    marginal, mean = predictive.marginal(column), predictive.expected(probabilities)[column]
    if units.curved:
        centres = predictive.means[:, column, 0]
        centres = units.mean(centres, exponential_spreads(marginal, centres))
        mean = (np.where(probabilities > 0, centres[:, None], 0.0) * probabilities).sum(axis=0)
    yield f"{units.name(name)}_mean", numbers(mean)
    for end, level in _TAILS.items():
        yield f"{units.name(name)}_{end}", numbers(units.values(_quantiles(marginal, probabilities, level)))


def _quantiles(marginal: Any, probabilities: Floats, level: float) -> Floats:
    """For each row, the least value at which its mixture's distribution function reaches the level.

    Bisection runs over the floats in their order, so it ends within 64 halvings and lands exactly on a count.
    """
    with np.errstate(all="ignore"):
        bounds = marginal.ppf(level)
        ends = _ranks(np.nan_to_num([bounds.min(), bounds.max()]).view(np.int64))
        low, high = np.full(probabilities.shape[1], ends[0] - 1), np.full(probabilities.shape[1], ends[1])
        while (undecided := low + 1 < high).any():
            middle = np.where(undecided, (low >> 1) + (high >> 1) + (low & high & 1), high)
            reached = (marginal.cdf(_ranks(middle).view(float)) * probabilities).sum(axis=0) >= level
            low, high = np.where(reached, low, middle), np.where(reached, middle, high)
    return _ranks(high).view(float)


def _ranks(bits: Ints) -> Ints:
    """Between a float's bits and its place among all floats, in either direction."""
    return np.where(bits < 0, np.iinfo(np.int64).min - bits, bits)
