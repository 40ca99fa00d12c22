"""A model's columns, as plots see them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from emfit.arrays import Floats
from emfit.data import Prepared
from emfit.model.cells import Cells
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
    def conditioned(self) -> bool:
        """Whether its distribution differs from row to row, as that of successes does with the trials."""
        return not self.block.joint and len(self.block.columns) > 1

    @property
    def centres(self) -> Floats:
        assert self.block.centres is not None
        return self.block.centres[:, self.index]

    def values(self, chunk: Chunk) -> Floats:
        """One for each entry; NaN where it, or what conditions it, is missing."""
        cells = chunk.cells(self.block.columns)
        if self.conditioned and cells.missing is not None:
            return np.where(cells.missing.any(axis=0), np.nan, cells.values[self.index])
        return np.asarray(cells.values[self.index])

    def marginal(self, rows: Chunk | None = None) -> Any:
        return self.block.marginal(self.index, rows.cells(self.block.columns) if rows and self.conditioned else None)

    def symbol_chances(self) -> Floats:
        """(k, symbols)"""
        return np.exp(self.block.log_density(Cells(np.arange(len(self.symbols), dtype=float)[None])))


def variables_of(model: Model, data: Prepared, transform: str | None) -> list[Variable]:
    """The columns that the model describes, which leaves out those that only condition another."""
    symbols = {column.name: column.symbols or () for column in data.columns}
    return [
        Variable(block, index, symbols[name], None if block.symbolic else transform)
        for block in model.blocks
        for index, name in enumerate(block.columns if block.joint else block.columns[:1])
    ]
