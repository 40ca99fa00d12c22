"""A model's columns, as plots see them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from emfit.arrays import Floats
from emfit.data import Prepared
from emfit.model.chunks import Chunk
from emfit.model.families.base.family import Family
from emfit.model.model import Model


@dataclass(frozen=True, eq=False)
class Variable:
    block: Family
    index: int  # among the block's columns
    symbols: tuple[str, ...]  # empty for numbers
    transform: str | None

    @property
    def name(self) -> str:
        return self.block.columns[self.index]

    @property
    def centres(self) -> Floats:
        assert self.block.centres is not None
        return self.block.centres[:, self.index]

    def values(self, chunk: Chunk) -> Floats:
        """One for each entry; NaN where it, or what conditions it, is missing."""
        return np.asarray(self.block.cells(chunk).values[self.index])

    def marginal(self, rows: Chunk | None = None) -> Any:
        return self.block.predictive(None if rows is None else self.block.cells(rows)).marginal(self.index)

    def symbol_chances(self) -> Floats:
        """(k, symbols)"""
        return self.block.predictive().means[..., 0]


def variables_of(model: Model, data: Prepared, transform: str | None) -> list[Variable]:
    """The columns that the model describes, which leaves out those that only condition another."""
    symbols = {column.name: column.symbols or () for column in data.columns}
    return [
        Variable(block, index, symbols[name], None if block.base.symbolic else transform)
        for block in model.blocks
        for index, name in enumerate(block.columns)
    ]
