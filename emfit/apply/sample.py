"""Simulated data."""

from collections.abc import Iterator

import numpy as np

from emfit.apply.columns import (
    Named,
    Table,
    block_rows,
    blocks_by_column,
    label_column,
    name_columns,
    numbers,
    symbols_of,
    table_of,
    whole_numbers,
    words,
)
from emfit.apply.opening import transform_of
from emfit.apply.units import Units, noise_box
from emfit.arrays import Floats, Ints
from emfit.data import Reading
from emfit.errors import EmfitError, check_whole
from emfit.model.latent.noise import NOISE
from emfit.model.model import Model
from emfit.modelfile.fitted import Fitted


def sampled_rows(fitted: Fitted, n: int, seed: int | None, with_labels: bool) -> Iterator[Table]:
    """Rows of one sequence, if the model has them in sequence."""
    check_whole("-n", n, 1)
    if seed is not None:
        check_whole("--seed", seed, 0)
    model, rng, previous = fitted.model, np.random.default_rng(seed), None
    units, size = Units(transform_of(Reading().over(fitted.input))), block_rows(len(model.columns))
    for first in range(0, n, size):
        labels = model.latent.draw(min(size, n - first), rng, previous)
        previous = int(labels[-1])
        columns = _columns(model, _draw(model, labels, rng), units)
        yield table_of([*columns, *([label_column(fitted, labels), *name_columns(fitted, labels)] * with_labels)])


def _draw(model: Model, labels: Ints, rng: np.random.Generator) -> dict[str, Floats]:
    drawn: dict[str, Floats] = {}
    for block in model.blocks:
        try:
            with np.errstate(all="ignore"):
                values = block.sample(np.maximum(labels, 0), rng)
        except ValueError as error:  # NumPy's generators have limits of their own
            raise EmfitError(f"Cannot draw {block.columns[0]!r} from the model's parameters: {error}.") from None
        for name, column in zip(block.columns, values, strict=True):
            drawn[name] = np.maximum(column, drawn.get(name, column))  # shared trials must cover every block's
    if (noise := labels == NOISE).any():
        for column, (low, high) in zip(drawn.values(), noise_box(model), strict=True):
            column[noise] = low + (high - low) * rng.random(noise.sum())
    return drawn


def _columns(model: Model, drawn: dict[str, Floats], units: Units) -> Iterator[Named]:
    for name, block in blocks_by_column(model).items():
        if block.symbolic:
            yield name, words(symbols_of(block), drawn[name])
            continue
        values = np.clip(units.values(drawn[name]), np.finfo(float).min, np.finfo(float).max)
        whole = block.discrete and not units.curved and np.abs(values).max() < 2**63
        yield units.name(name), whole_numbers(values) if whole else numbers(values)
