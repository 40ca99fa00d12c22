"""Results come chunk by chunk, in the model's order of rows. This puts them beside the input's rows, in its order."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from itertools import chain

import numpy as np
import pyarrow as pa

from emfit.apply.columns import TYPED_NUMBERS, Table
from emfit.apply.opening import Applied
from emfit.arrays import Floats, Ints
from emfit.data.store import writing_temporary

_HELD_CELLS = 1 << 22  # the most results that wait in memory to be put in order
Fetch = Callable[[Ints], Floats]


def beside_input(applied: Applied, results: Iterable[Floats]) -> Iterator[tuple[Table, Floats]]:
    """Blocks of the input as typed, each with its figures × rows. A row that the model did not see has NaN."""
    read, results = applied.read, iter(results)
    numeric = {read.spelled[column.name] for column in (*read.columns, *read.given) if column.symbols is None}
    first = next(results)
    with ExitStack() as stack:
        results = chain([first], results)
        large = len(first) * read.account.rows > _HELD_CELLS
        fetch = _queued(results) if read.in_order else _spilled(results, stack) if large else _held(results)
        for rows in read.rows():
            seen = rows.positions >= 0
            figures = np.full((len(first), len(seen)), np.nan)
            if seen.any():
                figures[:, slice(None) if seen.all() else seen] = fetch(rows.positions[seen])
            fields = [each.with_metadata(TYPED_NUMBERS) if each.name in numeric else each for each in rows.table.schema]
            yield pa.Table.from_arrays(rows.table.columns, schema=pa.schema(fields)), figures


def gathered(applied: Applied, results: Iterable[Floats]) -> Floats:
    """All the figures × the input's rows."""
    if not applied.read.in_order or applied.drops_first_rows:
        results = (figures for _, figures in beside_input(applied, results))
    return np.concatenate(list(results), axis=1)


def _queued(results: Iterator[Floats]) -> Fetch:
    waiting = next(results)

    def fetch(positions: Ints) -> Floats:
        nonlocal waiting
        parts = [waiting]
        while sum(part.shape[1] for part in parts) < len(positions):
            parts.append(next(results))
        ready = np.concatenate(parts, axis=1) if len(parts) > 1 else waiting
        waiting = ready[:, len(positions) :]
        return ready[:, : len(positions)]

    return fetch


def _held(results: Iterator[Floats]) -> Fetch:
    figures = np.concatenate(list(results), axis=1)
    return lambda positions: figures[:, positions]


def _spilled(results: Iterator[Floats], stack: ExitStack) -> Fetch:
    with writing_temporary():
        file = stack.enter_context(tempfile.TemporaryFile(prefix="emfit-"))  # noqa: SIM115
        for figures in results:
            file.write(np.ascontiguousarray(figures.T, dtype=float).data)
        file.flush()
    width = len(figures)
    # Mapped afresh for each block: pages count as the process's memory for as long as they stay mapped.
    return lambda positions: np.array(np.memmap(file, float, "r").reshape(-1, width)[positions].T)
