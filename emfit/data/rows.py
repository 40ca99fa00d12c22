"""The input's rows given back as typed, each with its position in the chunks."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from emfit.arrays import Bools, Ints
from emfit.data import arrow
from emfit.data.origin import Origin


@dataclass(frozen=True)
class Rows:
    """Consecutive rows of the input."""

    table: Any  # a pyarrow.Table of strings as typed; an empty cell is "", never null
    positions: Ints  # of each row in the chunks, or -1 if it was left out


@dataclass(frozen=True)
class Placement:
    """How the input's rows map to positions in the chunks."""

    spacing: Ints  # empty rows, which are not given back
    left_out: Ints  # those and any others that the chunks lack, ascending
    order: Ints | None  # the row at each position, if they were sorted

    def row(self, position: int) -> int:
        if self.order is not None:
            return int(self.order[position])
        return int(position + np.searchsorted(self.left_out - np.arange(len(self.left_out)), position, "right"))


def typed_rows(origin: Origin, placement: Placement, sequence_names: list[str] | None) -> Iterator[Rows]:
    """Given the sequences' names, each row begins with its sequence and its position in that."""
    names = list(dict.fromkeys(name for table in origin.tables for name in table.names))
    steps = None if sequence_names is None else _StepCounter(sequence_names)
    sorted_positions = None
    if placement.order is not None:
        sorted_positions = np.full(origin.ends[-1], -1)
        sorted_positions[placement.order] = np.arange(len(placement.order))
    for first, block in origin.blocks():
        rows = np.arange(first, first + len(block))
        if sorted_positions is None:
            positions = np.where(_among(rows, placement.left_out), -1, rows - np.searchsorted(placement.left_out, rows))
        else:
            positions = sorted_positions[rows]
        given = np.flatnonzero(~_among(rows, placement.spacing))
        starts = np.union1d(block.starts, [0]) if first in (0, *origin.ends) else block.starts
        columns = steps.columns(np.searchsorted(given, starts), len(given)) if steps else {}
        for name in names:
            cells = block.columns[name] if name in block.columns else pa.nulls(len(block))
            columns[name] = _as_typed(cells if len(given) == len(block) else arrow.take(cells, given))
        if len(given):
            yield Rows(pa.Table.from_arrays(list(columns.values()), list(columns)), positions[given])


def _among(rows: Ints, others: Ints) -> Bools:
    """Which of consecutive rows are among ascending others."""
    found = np.zeros(len(rows), bool)
    found[others[slice(*np.searchsorted(others, [rows[0], rows[-1] + 1]))] - rows[0]] = True
    return found


def _as_typed(cells: arrow.Array) -> arrow.Array:
    cells, empty = arrow.text(cells), arrow.from_bytes(b"", np.zeros(1, np.int64))[0]
    return pc.coalesce(cells, empty) if cells.null_count else cells


@dataclass
class _StepCounter:
    names: list[str]
    sequence: int = 0  # the next to begin
    position: int = 0  # in the one before it

    def columns(self, starts: Ints, rows: int) -> dict[str, arrow.Array]:
        """The sequence and position of the next rows, among which sequences begin at `starts`."""
        which = np.repeat(np.arange(len(starts) + 1), np.diff(starts, prepend=0, append=rows))
        begun = np.append(-self.position, starts)
        names = [self.names[self.sequence - 1], *self.names[self.sequence : self.sequence + len(starts)]]
        self.sequence, self.position = self.sequence + len(starts), rows - int(begun[-1])
        positions = arrow.from_numpy(np.arange(rows) - begun[which])
        return {"sequence": _as_typed(arrow.take(arrow.strings(names), which)), "position": arrow.text(positions)}
