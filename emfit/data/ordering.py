"""The staged rows in the order that a model takes them: by sequence, and then by time."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from emfit.arrays import Bools, Floats, Ints
from emfit.data import limits
from emfit.data.columns import Dates
from emfit.data.origin import Origin
from emfit.data.staging import Stage, key
from emfit.data.store import Arrays, Budget
from emfit.errors import EmfitError, Notice

# A slab is a run of rows: arrays whose last axis is rows. "row" has their numbers in the input.
Slabs = Callable[[], Iterator[Arrays]]


def keep(slab: Arrays, rows: Bools | slice) -> Arrays:
    return {name: array[..., rows] for name, array in slab.items()}


def spacing_rows(stage: Stage, all_columns_modelled: bool) -> Ints:
    """The empty rows that are no data. Between other rows, one is a gap unless a date or an ID is missing too."""
    empty = stage.empty_rows
    if not all_columns_modelled:
        return empty
    ends = np.array(stage.table_ends)
    table, rank = np.searchsorted(ends, empty, "right"), np.arange(len(empty))
    first, stop = np.append(0, ends)[table], ends[table]
    leading = empty - first == rank - np.searchsorted(empty, first)
    trailing = stop - empty == np.searchsorted(empty, stop) - rank
    spacing: Ints = empty[leading | trailing]
    return spacing


def staged_slabs(stage: Stage, spacing: Ints) -> Iterator[Arrays]:
    """In the input's order, with each row's sequence."""
    for arrays in stage.store:
        slab = dict(arrays)
        first, stop, sequences_before = slab.pop("span")
        slab["row"] = np.arange(first, stop)
        if "id" in slab:
            slab["sequence"] = slab.pop("id") + sequences_before
        else:
            lengths = np.diff(slab.pop("starts"), prepend=0, append=stop - first)
            slab["sequence"] = np.repeat(sequences_before - 1 + np.arange(len(lengths)), lengths)
        here = spacing[slice(*np.searchsorted(spacing, [first, stop]))]
        if len(here) < stop - first:
            yield keep(slab, ~np.isin(slab["row"], here)) if len(here) else slab


def _seconds(stamps: Floats, days: Floats) -> Floats:
    """Counted from the earliest day, so that fractions of a second survive."""
    seconds: Floats = (days - np.fmin.reduce(days)).take(stamps[0].astype(np.intp)) + stamps[1]
    return seconds


def clock(stage: Stage, slabs: Slabs, origin: Origin) -> Callable[[Arrays], Floats]:
    """What gives a slab's times. Dates must all be valid, and have one order however they may be read."""
    reader = stage.time
    if not isinstance(reader, Dates):
        return lambda slab: slab["time"] if reader else np.zeros(len(slab["row"]))

    def first_row(days: Bools) -> int:
        hits = (slab["row"][days.take(slab["time"][0].astype(np.intp))] for slab in slabs())
        return next(int(rows[0]) for rows in hits if len(rows))

    days, *others = reader.readings()
    if np.isnan(days[:-1]).any():
        fault = "is not a number, or not a date like the others. Write dates as 2024-03-31, or give --date-order."
        origin.refuse(first_row(np.isnan(days)), reader.name, fault)
    for other in others:
        if (np.argsort(days, kind="stable") != np.argsort(other, kind="stable")).any():
            fault = "may have its day, month or year first. Give --date-order dmy, mdy or ymd."
            origin.refuse(first_row(days != other), reader.name, fault)
    return lambda slab: _seconds(slab["time"], days)


def _steps(slabs: Iterable[Arrays], times: Callable[[Arrays], Floats]) -> Iterator[tuple[Ints, Ints, Floats]]:
    """The rows that have a time, and how the sequence and the time have changed from the one before."""
    sequence, time = -1, 0.0
    for slab in slabs:
        stamps = times(slab)
        known = ~np.isnan(stamps)
        if known.any():
            sequences, stamps = slab["sequence"][known], stamps[known]
            yield slab["row"][known], np.diff(sequences, prepend=sequence), np.diff(stamps, prepend=time)
            sequence, time = sequences[-1], stamps[-1]


def sorting(stage: Stage, slabs: Slabs, times: Callable[[Arrays], Floats], budget: Budget) -> Ints | None:
    """The input's rows in their right order; None if they are in it already."""
    if not stage.roles.keys() & {"id", "time"}:
        return None
    if not any(((moves < 0) | ((moves == 0) & (waits < 0))).any() for _, moves, waits in _steps(slabs(), times)):
        return None
    if stage.rows > limits.SORTABLE_ROWS and not budget.allows(size := stage.rows * limits.SORT_BYTES_PER_ROW):
        raise EmfitError(
            f"The {stage.rows:,} rows are not in order of --id and --time, and sorting them takes more memory. "
            f"Give --memory {size // 10**6 + 1}MB, or sort the file first."
        )
    sequences, stamps, kept = np.full(stage.rows, -1, np.int32), np.zeros(stage.rows), 0
    for slab in slabs():
        sequences[slab["row"]], stamps[slab["row"]] = slab["sequence"], times(slab)
        kept += len(slab["row"])
    return np.lexsort((stamps, sequences))[stage.rows - kept :]


def in_order(slabs: Slabs, order: Ints, rows: int, budget: Budget) -> Iterator[Arrays]:
    """Gather the rows a window at a time, each in one pass over the slabs."""
    places = np.full(rows, -1)
    places[order] = np.arange(len(order))
    example = next(slabs())
    row_bytes = sum(array[..., 0].nbytes for array in example.values())
    window = len(order) if budget.allows(4 * row_bytes * len(order)) else max(budget.bytes // 4 // row_bytes, 1 << 17)
    for first in range(0, len(order), window):
        size = min(window, len(order) - first)
        gathered = {name: np.empty((*array.shape[:-1], size), array.dtype) for name, array in example.items()}
        for slab in slabs():
            targets = places[slab["row"]] - first
            inside = (targets >= 0) & (targets < size)
            for name, array in slab.items():
                gathered[name][..., targets[inside]] = array[..., inside]
        yield gathered


def check_dates_ascend(stage: Stage, slabs: Slabs, origin: Origin) -> None:
    """Without --time, some column of dates must ascend within each sequence, if there are any."""
    faults = []
    dated = [reader for reader in stage.dates if any(reader.days)]  # times of day alone fall every midnight
    for reader in [reader for reader in dated if len(reader.days) > 1] or dated:
        for days in reader.readings():
            fall = _first_fall(slabs(), key(reader.name), days)
            if fall is None:
                return
            faults.append((fall, reader.name))
    if faults:
        row, name = max(faults)
        way_out = "Give --time to sort by this column, --id to tell series apart, or --exclude to ignore it."
        origin.refuse(row, name, f"is before the date above. {way_out}")


def _first_fall(slabs: Iterator[Arrays], column: str, days: Floats) -> int | None:
    def times(slab: Arrays) -> Floats:
        return _seconds(slab[column], days)

    falls = (rows[(moves == 0) & (waits < 0)] for rows, moves, waits in _steps(slabs, times))
    return next((int(rows[0]) for rows in falls if len(rows)), None)


def repeated_times(stage: Stage, slabs: Slabs, times: Callable[[Arrays], Floats]) -> list[Notice]:
    """Many rows at one time are the mark of several series that were not told apart."""
    if stage.time is None:
        return []
    repeats = sum(int(((moves == 0) & (waits == 0)).sum()) for _, moves, waits in _steps(slabs(), times))
    message = (
        f"{repeats:,} of {stage.rows:,} rows have the same --time as the row before, and keep the file's order. "
        "If they belong to different series, tell those apart with --id."
    )
    return [Notice("repeated_time", message)] if repeats else []
