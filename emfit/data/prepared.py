"""The way in: `prepare` reads sources once and gives their chunks."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from emfit.arrays import Ints
from emfit.data import arrow
from emfit.data.account import Account
from emfit.data.arranging import Arrangement
from emfit.data.columns import Context, ReadAgain
from emfit.data.formats import tosses
from emfit.data.formats.base import Table
from emfit.data.options import Reading, Request, Source, Wanted
from emfit.data.ordering import spacing_rows
from emfit.data.origin import Origin
from emfit.data.rows import Placement, Rows, typed_rows
from emfit.data.selection import Selection, select
from emfit.data.sources import open_sources
from emfit.data.spelling import Missing
from emfit.data.staging import Stage, aligned
from emfit.data.store import ArrayStore, Budget, ChunkStore
from emfit.data.transforms import Transform
from emfit.data.verdicts import verdicts
from emfit.errors import EmfitError, Notice
from emfit.model.cells import Column
from emfit.model.chunks import Chunk


@dataclass(frozen=True)
class Prepared:
    columns: tuple[Column, ...]
    chunks: Sequence[Chunk]
    label_names: tuple[str, ...]
    sequence_names: Sequence[str]  # one for each of the chunks' starts
    account: Account
    notices: tuple[Notice, ...]
    spelled: dict[str, str]  # each modelled column's name in `Rows.table`, which may differ in case
    verdicts: Hashable | None  # equal for files that may be read apart
    _origin: Origin
    _placement: Placement
    _all_sequences: list[str]  # the names, even of those that were left out

    @property
    def in_order(self) -> bool:
        """Whether positions ascend through `rows()`."""
        return self._placement.order is None

    def locate(self, position: int) -> str:
        """Where a row of the chunks is in the input, as in "data.csv, line 125"."""
        block, row = self._origin.find(self._placement.row(position))
        return block.place(row)

    def cell(self, position: int, column: str) -> str:
        """As typed."""
        block, row = self._origin.find(self._placement.row(position))
        return block.cell(row, self.spelled.get(column) or self._origin.tables[0].find(column))

    def cells(self, positions: Ints, column: str) -> arrow.Array:
        """As typed, for many rows in one pass."""
        name, wanted = self._origin.tables[0].find(column), np.zeros(self.account.rows + 1, bool)
        wanted[positions] = True  # the spare last entry answers for -1
        places, cells = [], []
        for rows in self.rows():
            picks = np.flatnonzero(wanted[rows.positions])
            places.append(rows.positions[picks])
            cells.append(arrow.take(rows.table.column(name).chunk(0), picks))
        found = np.concatenate(places)
        order = np.argsort(found)
        return arrow.take(pa.concat_arrays(cells), order[np.searchsorted(found[order], positions)])

    def rows(self) -> Iterator[Rows]:
        """The input again, in its own order."""
        as_steps = self.account.sequences and all(table.is_sequence_file for table in self._origin.tables)
        return typed_rows(self._origin, self._placement, self._all_sequences if as_steps else None)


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
            with closing(ArrayStore(budget)) as arrays:
                stage = Stage(groups[0][0], request, reading, replace(context, plain=set()), arrays)
                try:
                    stage.read(groups, progress)
                except ReadAgain:
                    continue
                tables = [table for group in groups for table in group]
                prepared = _finish(
                    stage, tables, request, reading, budget, stack.enter_context(closing(ArrayStore(budget)))
                )
        yield prepared


def _finish(
    stage: Stage, tables: list[Table], request: Request, reading: Reading, budget: Budget, arrays: ArrayStore
) -> Prepared:
    transform = Transform.parse(reading.transform) if reading.transform else None
    selection = select(stage.candidates, tables[0], request, reading)
    chosen, origin = selection.chosen, Origin(tables, stage.table_ends)
    spacing = spacing_rows(stage, not stage.roles and set(tables[0].names) <= {one.name for one in chosen})
    arrangement = Arrangement(stage, chosen, origin, transform, spacing)
    names = tuple(one.column.name for one in chosen)
    store = ChunkStore(names, arrays)
    for chunk in arrangement.chunks(budget):
        store.append(chunk)
    if not store:
        raise EmfitError(f"{tables[0].name}: --transform {reading.transform} needs a sequence of two rows or more.")
    return Prepared(
        columns=tuple(one.column for one in chosen),
        chunks=store if arrays.spilled else list(store),
        label_names=stage.labels.sorted()[0] if stage.labels else (),
        sequence_names=arrangement.sequence_names,
        account=_account(arrangement, selection, request.sequential, arrays.spilled),
        notices=(*selection.notices, *arrangement.notices),
        spelled={one.column.name: one.name for one in chosen},
        verdicts=None if arrangement.lost else verdicts(stage, selection, tables[0]),  # losses are weighed as a whole
        _origin=origin,
        _placement=arrangement.placement(),
        _all_sequences=stage.sequence_names,
    )


def _account(arrangement: Arrangement, selection: Selection, sequential: bool, spilled: bool) -> Account:
    tables, counts = arrangement.origin.tables, set() if arrangement.transform else set(selection.counts)
    as_steps = sequential and all(table.is_sequence_file for table in tables)
    return Account(
        names=tuple(table.name for table in tables),
        rows=arrangement.rows,
        sequences=len(arrangement.sequence_names) if sequential else None,
        columns=tuple(one.column.name for one in selection.chosen),
        skipped=selection.skipped,
        missing=arrangement.missing,
        counts=tuple(one.column.name for one in selection.chosen if one.name in counts),
        spilled=spilled,
        notes=tuple(note for table in tables for note in table.notes),
        lost=arrangement.lost,
        splits=tuple(dict.fromkeys(table.split for table in tables if as_steps and table.split)),
    )
