"""Results as Arrow tables: the form in which they reach both the writers and pandas."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from emfit.arrays import Floats, Ints
from emfit.data import arrow
from emfit.data.arrow import Array
from emfit.model.families.base.family import Family
from emfit.model.model import Model
from emfit.modelfile.fitted import Fitted

Table: TypeAlias = Any  # a pyarrow.Table
Named: TypeAlias = tuple[str, Array]

BLOCK_CELLS = 1 << 18
TYPED_NUMBERS = {b"emfit": b"numbers"}  # the metadata of a column of text that holds numbers as they were typed


def block_rows(width: int) -> int:
    return max(BLOCK_CELLS // width, 1)


def blocks_by_column(model: Model) -> dict[str, Family]:
    return {name: block for block in model.blocks for name in block.columns}


def symbols_of(block: Family) -> tuple[str, ...]:
    return getattr(block.base, "symbols", ())


def table_of(columns: Iterable[Named], beside: Table | None = None) -> Table:
    """A column whose name is taken, in any letter case, gets a suffix."""
    fields, arrays = ([], []) if beside is None else (list(beside.schema), list(beside.columns))
    taken = {field.name.casefold() for field in fields}
    for name, cells in columns:
        unique, repeat = name, 1
        while unique.casefold() in taken:
            repeat += 1
            unique = f"{name}_{repeat}"
        taken.add(unique.casefold())
        fields.append(pa.field(unique, cells.type))
        arrays.append(cells)
    return pa.Table.from_arrays(arrays, schema=pa.schema(fields))


def numbers(values: Floats) -> Array:
    """Null where a value is not finite."""
    return arrow.without(arrow.from_numpy(values), ~np.isfinite(values))


def whole_numbers(values: Floats | Ints) -> Array:
    """Null for NaN."""
    absent = np.isnan(values)
    return arrow.without(arrow.from_numpy(np.where(absent, 0, values).astype(np.int64)), absent)


def words(choices: Sequence[str], indices: Floats | Ints) -> Array:
    """Null for NaN."""
    return arrow.strings(choices).take(whole_numbers(indices))


def chance_columns(chances: Floats) -> list[Named]:
    return [(f"p_{component}", numbers(row)) for component, row in enumerate(chances)]


def label_column(fitted: Fitted, labels: Floats | Ints) -> Named:
    return fitted.model.latent.noun, whole_numbers(labels)


def name_columns(fitted: Fitted, labels: Floats | Ints) -> list[Named]:
    """One column if the components have names. Noise has none."""
    return [("name", words(("", *fitted.names), labels + 1))] if fitted.names else []


def one_row(figures: dict[str, float]) -> Table:
    return table_of((name, arrow.from_numpy(np.array([figure]))) for name, figure in figures.items())
