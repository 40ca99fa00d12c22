"""The one pass over the input: every column that may be used goes into a store as numbers."""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from emfit.arrays import Bools, Floats, Ints
from emfit.data import arrow, limits
from emfit.data.columns import Context, Dates, Numbers, Symbols, sample, settle_marks
from emfit.data.dates import mostly_dates
from emfit.data.formats.base import Block, Table, quoted
from emfit.data.options import Reading, Request
from emfit.data.selection import candidates
from emfit.data.spelling import is_number, mostly_numbers
from emfit.data.store import ArrayStore
from emfit.errors import EmfitError, UsageError


def key(column: str) -> str:
    """A column's name in the store, apart from those of the roles."""
    return f"column {column}"


def aligned(table: Table, first: Table) -> Table:
    """A further table, whose columns take the first one's spelling."""
    spelled = {name.casefold(): name for name in first.names}
    names = [name if name in first.names else spelled.get(name.casefold(), name) for name in table.names]
    if names == table.names or len(set(names)) < len(names):
        return table
    return replace(
        table,
        names=names,
        blocks=lambda numbers: (
            replace(block, columns=dict(zip(names, block.columns.values(), strict=True)))
            for block in table.blocks(numbers)
        ),
    )


class Stage:
    """Rows are numbered from 0 through all the tables, in the order they are read."""

    def __init__(self, first: Table, request: Request, reading: Reading, context: Context, store: ArrayStore) -> None:
        self.store, self.rows = store, 0
        self._first, self._request, self._reading, self._context = first, request, reading, context
        named = {"id": reading.id, "time": reading.time, "weights": request.weights, "labels": request.labels}
        self.roles = {role: first.find(name) for role, name in named.items() if name is not None}
        self.candidates = candidates(first, set(self.roles.values()), request, reading, context)
        self._check_roles()
        self.time: Numbers | Dates | None = None
        self.weights = Numbers(self.roles["weights"], context) if request.weights is not None else None
        self.labels = None
        if request.labels is not None:
            self.labels = Symbols(
                self.roles["labels"], context.missing.__contains__, limits.LABELS, request.label_names
            )
        self.dates: list[Dates] = []  # other columns of dates, which show whether steps are in order
        others = {*self.roles.values(), *map(first.find, [*request.exclude, *(one.name for one in request.columns)])}
        watched = request.sequential and reading.time is None
        self._maybe_dates = [name for name in first.names if name not in others] if watched else []
        self.total_weight = 0.0
        self.sequence_names: list[str] = []
        self.table_ends: list[int] = []
        self._empty: list[Ints] = []
        self._sequences_before = 0  # the table being read

    def _check_roles(self) -> None:
        roles = {name: role for role, name in self.roles.items()}
        for role, name in self.roles.items():
            if roles[name] != role:
                raise UsageError(f"Column {quoted(name)} cannot be both --{role} and --{roles[name]}.")
        names = [candidate.name for candidate in self.candidates]
        if len(set(names)) < len(names):
            raise UsageError(f"Column {quoted(max(names, key=names.count))} is named twice.")

    def read(self, groups: list[list[Table]], progress: Callable[[int], None] | None) -> None:
        several = sum(map(len, groups)) > 1
        for group in groups:
            # The files of a folder are parts of one table, so they share their IDs.
            ids = Symbols(self.roles["id"], "".__eq__, math.inf) if "id" in self.roles else None
            for table in group:
                self._read_table(table, ids, f"{table.name}:" * several, progress)
            self.sequence_names += ids.codes if ids else ()
        if self.rows == len(self.empty_rows):
            raise EmfitError(f"{self._first.name} has no rows of data.")
        readers = [
            *(candidate.reader for candidate in self.candidates if not candidate.why_not),
            self.time,
            self.weights,
        ]
        settle_marks([reader for reader in readers if isinstance(reader, Numbers)], self._context)
        if self.weights and not self.total_weight:
            raise EmfitError(f"{self._first.name}: the weights in column {quoted(self.weights.name)} are all zero.")

    def _read_table(
        self, table: Table, ids: Symbols | None, prefix: str, progress: Callable[[int], None] | None
    ) -> None:
        self._check_columns(table)
        block, self._sequences_before = None, len(self.sequence_names)
        for number, block in enumerate(table.blocks(self._context.plain)):
            self._add(block, table, ids, number == 0, prefix)
            if progress:
                progress(self.rows)
        if block and table.is_text and len(table.names) > 1 and not self._request.keep_rows:
            _check_for_totals(block)
        self.table_ends.append(self.rows)

    @property
    def empty_rows(self) -> Ints:
        """The rows of text tables that have nothing typed in them."""
        return np.concatenate([np.zeros(0, np.int64), *self._empty])

    def _check_columns(self, table: Table) -> None:
        needed = [*self.roles.values(), *(candidate.name for candidate in self.candidates)]
        extra = set(table.names) - set(self._first.names) - set(self._request.exclude) - table.nameless
        if lacking := set(needed) - set(table.names) or (set() if self._request.columns else extra):
            raise EmfitError(
                f"{table.name} and {self._first.name} do not both have the column {quoted(min(lacking))}. "
                "Name the ones to use with --columns."
            )

    def _add(self, block: Block, table: Table, ids: Symbols | None, is_first: bool, prefix: str) -> None:
        empty = block.empty_rows() if table.is_text else np.zeros(len(block), bool)
        if empty.any():
            self._empty.append(self.rows + np.flatnonzero(empty))
        columns = {key(candidate.name): candidate.read(block) for candidate in self.candidates}
        arrays = {name: values for name, values in columns.items() if values is not None}
        arrays |= dict(self._other_dates(block))
        arrays |= dict(self._roles(block, ~empty))
        arrays["span"] = np.array([self.rows, self.rows + len(block), len(self.sequence_names)])
        if ids:
            arrays["id"] = ids.read(block)
            _require(block, (arrays["id"] >= 0) | empty, ids.name, "is no ID. Every row needs one.")
        else:
            arrays["starts"] = self._begin_sequences(block, table, is_first, prefix)
        self.store.append(arrays)
        self.rows += len(block)

    def _begin_sequences(self, block: Block, table: Table, is_first: bool, prefix: str) -> Ints:
        if self._request.sequential and (len(block.starts) or not is_first):
            begun = len(self.sequence_names) - self._sequences_before
            self.sequence_names += block.titles or [f"{prefix}{begun + n}" for n in range(len(block.starts))]
            return block.starts
        self.sequence_names += [table.name if prefix else "0"] * is_first
        return np.zeros(int(is_first), np.int64)

    def _other_dates(self, block: Block) -> Iterator[tuple[str, Floats]]:
        for name in [name for name in self._maybe_dates if name in block.columns]:
            if cells := sample(block, name, self._context.missing, 20):
                self._maybe_dates.remove(name)
                if mostly_dates(cells):
                    self.dates.append(Dates(name, self._context.missing, self._reading.date_order))
        return ((key(reader.name), reader.read(block)) for reader in self.dates if reader.name in block.columns)

    def _roles(self, block: Block, filled: Bools) -> Iterator[tuple[str, Floats | Ints]]:
        if self.weights:
            weights = self.weights.read(block)
            _require(block, (weights >= 0) | ~filled, self.weights.name, "is no weight. Each must be 0 or more.")
            self.total_weight += np.nansum(weights)
            yield "weights", weights
        if self.labels:
            yield "labels", self.labels.read(block)
        if name := self.roles.get("time"):
            if self.time is None and filled.any():
                self.time = self._time_reader(block, name)
            times = self.time.read(block) if self.time else np.zeros(len(block))
            absent = np.isnan(times) if times.ndim == 1 else times[0] < 0
            _require(block, ~absent | ~filled, name, "is no time. Every row needs one.")
            yield "time", times

    def _time_reader(self, block: Block, name: str) -> Numbers | Dates:
        cells = sample(block, name, self._context.missing)
        if mostly_numbers(cells) and not (mostly_dates(cells) and not all(map(str.isdigit, cells))):
            return Numbers(name, self._context)
        return Dates(name, self._context.missing, self._reading.date_order)


def _check_for_totals(block: Block) -> None:
    """A spreadsheet's last row is often a sum of the others, with a label found nowhere above it."""
    last = len(block) - 1 - int(block.empty_rows()[::-1].argmin())
    words = {name: cell for name in block.columns if (cell := block.cell(last, name).strip()) and not is_number(cell)}
    for name, word in words.items():
        if len(words) == 1 and re.fullmatch(r"(?i)((grand )?totals?|sum|mean|average):?", word):
            indices = arrow.encode(block.columns[name])[1]
            if last > 1 and (indices == indices[last]).sum() == 1:
                block.refuse(np.arange(len(block)) == last, name, "marks a summary of the rows above. Remove that row.")


def _require(block: Block, valid: Bools, column: str, fault: str) -> None:
    if not valid.all():
        block.refuse(~valid, column, fault)
