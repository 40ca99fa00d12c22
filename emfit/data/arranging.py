"""From staged columns to chunks: decode, order, transform, and cut."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from emfit.arrays import Bools, Ints
from emfit.data import ordering
from emfit.data.ordering import keep
from emfit.data.origin import Origin
from emfit.data.rows import Placement
from emfit.data.selection import Chosen
from emfit.data.staging import Stage, key
from emfit.data.store import Arrays, Budget
from emfit.data.transforms import Transform
from emfit.errors import EmfitError, Notice
from emfit.model.chunks import UNLABELLED, Chunk, chunk_rows

_NOTICEABLE = 0.05  # the share of changes lost that earns a warning


@dataclass
class Arrangement:
    """Makes the chunks, and keeps what it learns on the way."""

    stage: Stage
    chosen: list[Chosen]
    origin: Origin
    transform: Transform | None
    spacing: Ints  # empty rows that are no data
    order: Ints | None = None  # the input's rows as sorted, if they had to be
    firsts: list[Ints] = field(default_factory=list)  # rows left out because a change needs a row before
    sequence_names: list[str] = field(default_factory=list)  # of those that the chunks hold, in order
    notices: list[Notice] = field(default_factory=list)
    rows: int = 0
    missing: int = 0
    changes: int = 0  # from one observed value to the next in its sequence
    lost: int = 0  # those of them that span a gap, and so are missing

    def chunks(self, budget: Budget) -> Iterator[Chunk]:
        times = ordering.clock(self.stage, self._staged, self.origin)
        self.order = ordering.sorting(self.stage, self._staged, times, budget)

        def slabs() -> Iterator[Arrays]:
            if self.order is None:
                return self._decoded()
            return ordering.in_order(self._decoded, self.order, self.stage.rows, budget)

        ordering.check_dates_ascend(self.stage, slabs, self.origin)
        self.notices += ordering.repeated_times(self.stage, slabs, times)
        ready = self._transformed(slabs(), self.transform) if self.transform else slabs()
        previous = -1
        for slab in _cut(ready, chunk_rows(len(self.chosen))):
            yield self._chunk(slab, previous)
            previous = slab["sequence"][-1]
        if self.transform and self.lost > _NOTICEABLE * self.changes:
            message = (
                f"--transform {self.transform.name} lost {self.lost:,} of {self.changes:,} changes"
                f" ({self.lost / self.changes:.0%}), as a change across a missing value spans several steps. If the"
                " rows without a value are no real steps, such as days without trading, remove them from the file."
            )
            self.notices.append(Notice("lost_changes", message))

    def placement(self) -> Placement:
        """Once the chunks are made."""
        left_out = np.sort(np.concatenate([self.spacing, *self.firsts]))
        order = self.order if self.order is None or not self.firsts else self.order[~np.isin(self.order, left_out)]
        return Placement(self.spacing, left_out, order)

    def _staged(self) -> Iterator[Arrays]:
        return ordering.staged_slabs(self.stage, self.spacing)

    def _decoded(self) -> Iterator[Arrays]:
        """Slabs that all have the same arrays, with the modelled columns as "values"."""
        reader = self.stage.labels
        labels = np.nan_to_num(reader.sorted()[1], nan=UNLABELLED).astype(np.int64) if reader else None
        dates = [key(reader.name) for reader in self.stage.dates]
        for staged in self._staged():
            rows = len(staged["row"])
            slab: Arrays = {name: staged[name] for name in ("row", "sequence", "weights", "time") if name in staged}
            slab |= {name: staged[name] if name in staged else np.full((2, rows), -1.0) for name in dates}
            slab["values"] = np.empty((len(self.chosen), rows))
            for values, one in zip(slab["values"], self.chosen, strict=True):
                values[:] = one.values(staged[key(one.name)]) if key(one.name) in staged else np.nan
            if labels is not None:
                slab["labels"] = labels.take(staged["labels"])
            yield slab

    def _transformed(self, slabs: Iterable[Arrays], transform: Transform) -> Iterator[Arrays]:
        numeric = [at for at, one in enumerate(self.chosen) if one.column.symbols is None]
        if not numeric:
            raise EmfitError(
                f"--transform applies to numbers, and no column used from {self.origin.tables[0].name} is."
            )
        last, sequence = np.full((len(numeric), 1), np.nan), -1
        last_seen = np.full(len(numeric), -1)
        for slab in slabs:
            values = slab["values"][numeric]
            if transform.needs_positive and (values <= 0).any():
                row, column = np.argwhere(values.T <= 0)[0]
                fault = (
                    f"is not positive, as --transform {transform.name} needs. Try asinh or diff, or give it to --na."
                )
                self.origin.refuse(int(slab["row"][row]), self.chosen[numeric[column]].name, fault)
            values = transform.apply(values)
            if not transform.is_change:
                slab["values"][numeric] = values
                yield slab
                continue
            slab["values"][numeric] = np.diff(values, prepend=last)
            is_first = np.diff(slab["sequence"], prepend=sequence) != 0
            last, sequence = values[:, -1:], slab["sequence"][-1]
            self.firsts.append(slab["row"][is_first])
            changes = _successions(~np.isnan(values), slab["sequence"], last_seen)
            slab = keep(slab, ~is_first)
            self.changes += changes
            self.lost += changes - int(np.count_nonzero(~np.isnan(slab["values"][numeric])))
            yield slab

    def _chunk(self, slab: Arrays, previous: int) -> Chunk:
        sequence = slab["sequence"]
        starts = np.flatnonzero(np.append(sequence[0] != previous, sequence[1:] != sequence[:-1]))
        names = tuple(one.column.name for one in self.chosen)
        chunk = Chunk(names, slab["values"], slab.get("weights"), slab.get("labels"), starts=starts, offset=self.rows)
        self.sequence_names += [self.stage.sequence_names[at] for at in sequence[starts].tolist()]
        self.rows += chunk.rows
        self.missing += int(np.count_nonzero(np.isnan(chunk.values)))
        return chunk.collapsed()


def _successions(observed: Bools, sequences: Ints, last_seen: Ints) -> int:
    """How many values have an earlier one in their sequence. Updates `last_seen`, each column's latest sequence."""
    count = 0
    for column, seen in enumerate(observed):
        owners = np.append(last_seen[column], sequences[seen])
        count += int(np.count_nonzero(owners[1:] == owners[:-1]))
        last_seen[column] = owners[-1]
    return count


def _cut(slabs: Iterable[Arrays], size: int) -> Iterator[Arrays]:
    """The same rows, in fresh contiguous slabs of one size but for the last."""
    parts: list[Arrays] = []
    room = size

    def joined() -> Arrays:
        names = parts[0].keys() & {"values", "sequence", "weights", "labels"}
        return {name: np.ascontiguousarray(np.concatenate([part[name] for part in parts], axis=-1)) for name in names}

    for slab in slabs:
        while rows := len(slab["row"]):
            parts.append(keep(slab, slice(room)))
            slab, room = keep(slab, slice(room, None)), max(room - rows, 0)
            if not room:
                yield joined()
                parts, room = [], size
    if parts:
        yield joined()
