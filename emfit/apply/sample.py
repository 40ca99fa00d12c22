"""Simulated data."""

from collections.abc import Iterator

import numpy as np

from emfit.apply.opening import transform_of
from emfit.apply.rows import (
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
from emfit.apply.units import Units
from emfit.arrays import Floats, Ints
from emfit.data import Reading
from emfit.errors import EmfitError, check_whole
from emfit.model.chunks import Chunk
from emfit.model.model import Model
from emfit.modelfile.fitted import Fitted


def sampled_rows(fitted: Fitted, n: int, seed: int | None, with_labels: bool) -> Iterator[Table]:
    """Rows of one sequence, if the model has them in sequence."""
    check_whole("-n", n, 1)
    if seed is not None:
        check_whole("--seed", seed, 0)
    model, rng, previous = fitted.model, np.random.default_rng(seed), None
    units, size = Units(transform_of(Reading().over(fitted.input))), block_rows(len(model.variables))
    for first in range(0, n, size):
        typical = [model.typical_given.get(name, np.nan) for name in model.variables]
        values = np.repeat(np.array(typical)[:, None], min(size, n - first), axis=1)
        rows = Chunk(model.variables, values, starts=np.zeros(int(not first), np.int64))
        labels, previous = model.latent.draw(rows, rng, previous)
        columns = _columns(model, _draw(model, rows, labels, rng), units)
        yield table_of([*columns, *([label_column(fitted, labels), *name_columns(fitted, labels)] * with_labels)])


def _draw(model: Model, rows: Chunk, labels: Ints, rng: np.random.Generator) -> dict[str, Floats]:
    try:
        with np.errstate(all="ignore"):
            return dict(zip(rows.columns, model.simulate(rows, labels, rng), strict=True))
    except ValueError as error:  # NumPy's generators have limits of their own
        raise EmfitError(f"Cannot draw {model.columns[0]!r} from the model's parameters: {error}.") from None


def _columns(model: Model, drawn: dict[str, Floats], units: Units) -> Iterator[Named]:
    owners = blocks_by_column(model)
    for name in model.variables:
        if name not in owners:
            yield name, whole_numbers(drawn[name])
            continue
        if (block := owners[name].base).symbolic:
            yield name, words(symbols_of(block), drawn[name])
            continue
        values = np.clip(units.values(drawn[name]), np.finfo(float).min, np.finfo(float).max)
        whole = block.discrete and not units.curved and np.abs(values).max() < 2**63
        yield units.name(name), whole_numbers(values) if whole else numbers(values)
