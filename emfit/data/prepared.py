"""The way in: `prepare` reads sources once and gives their chunks."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from emfit.arrays import Ints
from emfit.cells import Column
from emfit.chunk import Chunk
from emfit.data import arrow
from emfit.data.account import Account
from emfit.data.arranging import Arrangement
from emfit.data.columns import Context, ReadAgain
from emfit.data.options import Reading, Request, Source, Wanted
from emfit.data.ordering import spacing_rows
from emfit.data.origin import Origin
from emfit.data.selection import select
from emfit.data.sources import open_sources
from emfit.data.spelling import Missing
from emfit.data.staging import Stage, aligned
from emfit.data.store import Budget, ChunkStore, Shelf
from emfit.data.tables import tosses
from emfit.data.tables.base import Block, Table
from emfit.data.transforms import Transform
from emfit.errors import EmfitError, Notice


@dataclass(frozen=True)
class Rows:
    """Consecutive rows of the input."""

    table: Any  # a pyarrow.Table of strings as typed; an empty cell is "", never null
    positions: Ints  # of each row in the chunks, or -1 if it was left out


@dataclass(frozen=True)
class Prepared:
    columns: tuple[Column, ...]
    chunks: Sequence[Chunk]
    label_names: tuple[str, ...]
    sequence_names: Sequence[str]  # one for each of the chunks' starts
    account: Account
    notices: tuple[Notice, ...]
    spelled: dict[str, str]  # each modelled column's name in `Rows.table`, which may differ in case
    _origin: Origin
    _spacing: Ints  # empty rows, which are not given back
    _left_out: Ints  # those, and any others that the chunks lack, in order
    _order: Ints | None  # the input's row at each position, if they were sorted
    _sequence_names: list[str]  # of all, even those that were left out

    @property
    def in_order(self) -> bool:
        """Whether positions ascend through `rows()`."""
        return self._order is None

    def locate(self, position: int) -> str:
        """Where a row of the chunks is in the input, as in "data.csv, line 125"."""
        block, row = self._origin.find(self._row(position))
        return block.place(row)

    def cell(self, position: int, column: str) -> str:
        """As typed."""
        block, row = self._origin.find(self._row(position))
        return block.cell(row, self.spelled.get(column) or self._origin.tables[0].find(column))

    def _row(self, position: int) -> int:
        if self._order is not None:
            return int(self._order[position])
        return int(position + np.searchsorted(self._left_out - np.arange(len(self._left_out)), position, "right"))

    def rows(self) -> Iterator[Rows]:
        """The input again, in its own order."""
        tables = self._origin.tables
        names = list(dict.fromkeys(name for table in tables for name in table.names))
        steps = (
            _Steps(self._sequence_names) if self.account.sequences and all(t.is_sequence_file for t in tables) else None
        )
        places = None if self._order is None else np.full(self._origin.ends[-1], -1)
        if places is not None:
            places[self._order] = np.arange(self.account.rows)
        for first, _, block in self._origin.blocks():
            rows = np.arange(first, first + len(block))
            given = np.flatnonzero(~_among(rows, self._spacing))
            if places is None:
                positions = np.where(_among(rows, self._left_out), -1, rows - np.searchsorted(self._left_out, rows))
            else:
                positions = places[rows]
            columns = steps.columns(block, first in (0, *self._origin.ends), given) if steps else {}
            for name in names:
                cells = block.columns[name] if name in block.columns else pa.nulls(len(block))
                columns[name] = _as_typed(cells if len(given) == len(block) else arrow.take(cells, given))
            if len(given):
                yield Rows(pa.Table.from_arrays(list(columns.values()), list(columns)), positions[given])


def _among(rows: Ints, others: Ints) -> Any:
    """Which of consecutive rows are among sorted others."""
    found = np.zeros(len(rows), bool)
    found[others[slice(*np.searchsorted(others, [rows[0], rows[-1] + 1]))] - rows[0]] = True
    return found


def _as_typed(cells: arrow.Array) -> arrow.Array:
    cells = arrow.text(cells)
    return pc.coalesce(cells, arrow.from_bytes(b"", np.zeros(1, np.int64))[0]) if cells.null_count else cells


@dataclass
class _Steps:
    """Counts the sequences and positions of sequence files."""

    names: list[str]
    sequence: int = -1
    position: int = 0

    def columns(self, block: Block, begins_file: bool, given: Ints) -> dict[str, arrow.Array]:
        starts = np.searchsorted(given, np.union1d(block.starts, [0] * begins_file))
        which = np.repeat(np.arange(len(starts) + 1), np.diff(starts, prepend=0, append=len(given)))
        begun = np.append(-self.position, starts)
        names = [""] if self.sequence < 0 else [self.names[self.sequence]]
        names += self.names[self.sequence + 1 : self.sequence + 1 + len(starts)]
        self.sequence, self.position = self.sequence + len(starts), len(given) - int(begun[-1])
        positions = arrow.from_numpy(np.arange(len(given)) - begun[which])
        return {"sequence": _as_typed(arrow.take(arrow.strings(names), which)), "position": arrow.text(positions)}


@contextmanager
def prepare(
    sources: Sequence[Source],
    request: Request,
    reading: Reading,
    memory: int | str | None = None,
    progress: Callable[[int], None] | None = None,
) -> Iterator[Prepared]:
    """Read the sources into chunks. Whatever went to temporary files lasts until the block ends."""
    budget = Budget(memory)
    with ExitStack() as stack:
        groups = open_sources(sources, request, reading, stack)
        groups = [[aligned(table, groups[0][0]) for table in group] for group in groups]
        if request.tosses and len(request.columns) < 2:
            request = replace(request, columns=tuple(Wanted(name, "number") for name in tosses.COLUMNS))
        context, prepared = Context(Missing(reading.na), reading.decimal), None
        while prepared is None:
            with closing(Shelf(budget)) as shelf:
                stage = Stage(groups[0][0], request, reading, replace(context, plain=set()), shelf)
                try:
                    stage.read(groups, progress)
                except ReadAgain:
                    continue
                tables = [table for group in groups for table in group]
                prepared = _finish(stage, tables, request, reading, budget, stack.enter_context(closing(Shelf(budget))))
        yield prepared


def _finish(
    stage: Stage, tables: list[Table], request: Request, reading: Reading, budget: Budget, shelf: Shelf
) -> Prepared:
    transform = Transform.parse(reading.transform) if reading.transform else None
    selection = select(stage.candidates, tables[0], request, reading)
    chosen, origin = selection.chosen, Origin(tables, stage.table_ends)
    spacing = spacing_rows(stage, not stage.roles and set(tables[0].names) <= {one.name for one in chosen})
    arrangement = Arrangement(stage, chosen, origin, transform, spacing)
    names = tuple(one.column.name for one in chosen)
    store = ChunkStore(names, shelf)
    for chunk in arrangement.chunks(budget):
        store.append(chunk)
    if not store:
        raise EmfitError(f"{tables[0].name}: --transform {reading.transform} needs a sequence of two rows or more.")
    left_out, order = np.sort(np.concatenate([spacing, *arrangement.firsts])), arrangement.order
    sequences = [stage.sequence_names[at] for at in np.concatenate(arrangement.sequences).tolist()]
    account = Account(
        names=tuple(table.name for table in tables),
        rows=arrangement.rows,
        sequences=len(sequences) if request.sequential else None,
        columns=names,
        skipped=selection.skipped,
        missing=arrangement.missing,
        counts=() if transform else tuple(one.column.name for one in chosen if one.name in selection.counts),
        spilled=shelf.spilled,
        notes=tuple(note for table in tables for note in table.notes),
    )
    return Prepared(
        columns=tuple(one.column for one in chosen),
        chunks=store if shelf.spilled else list(store),
        label_names=stage.labels.sorted()[0] if stage.labels else (),
        sequence_names=sequences,
        account=account,
        notices=(*selection.notices, *arrangement.notices),
        spelled={one.column.name: one.name for one in chosen},
        _origin=origin,
        _spacing=spacing,
        _left_out=left_out,
        _order=order if order is None or not arrangement.firsts else order[~np.isin(order, left_out)],
        _sequence_names=stage.sequence_names,
    )
