"""Tables whose cells have types already: Parquet, data frames and arrays."""

import io
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa

from emfit.data import arrow
from emfit.data.arrow import Array
from emfit.data.formats.base import BLOCK_CELLS, Block, Table, check_width, column_names, numbered
from emfit.data.formats.text import File
from emfit.data.options import Reading
from emfit.errors import EmfitError


def _plain(cells: Array) -> Array:
    return cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells


def parquet(file: File) -> Table:
    from pyarrow.parquet import ParquetFile

    @contextmanager
    def opened() -> Iterator[Any]:
        with file.open() as stream:
            seekable = stream if isinstance(stream, io.BufferedReader) else io.BytesIO(stream.read())
            yield ParquetFile(seekable, buffer_size=1 << 16, pre_buffer=False)

    with opened() as reader:
        names = column_names(file.name, reader.schema_arrow.names)

    def blocks(_: Collection[str] | None) -> Iterator[Block]:
        first = 1
        with opened() as reader:
            for batch in reader.iter_batches(max(BLOCK_CELLS // max(len(names), 1), 1024), use_threads=False):
                columns = dict(zip(names, map(_plain, batch.columns), strict=True))
                yield Block(columns, numbered(f"{file.name}, row", range(first, first + len(batch))))
                first += len(batch)

    return Table(file.name, names, blocks, is_text=False)


def in_memory(name: str, data: Any, reading: Reading) -> Table:
    """A DataFrame, a Series, an array or a list. Rows are counted from 0, as Python does."""
    if hasattr(data, "iloc"):
        frame = data.to_frame("x1" if data.name is None else data.name) if data.ndim == 1 else data
        levels = [level for level in frame.index.names if level and level in (reading.id, reading.time)]
        frame = frame.reset_index([level for level in levels if level not in frame.columns]) if levels else frame
        names = column_names(name, map(str, frame.columns))
        columns, rows = [frame.iloc[:, at].array for at in range(len(names))], len(frame)
    else:
        matrix = _matrix(name, data)
        names, columns, rows = column_names(name, [""] * matrix.shape[1]), list(matrix.T), len(matrix)

    def blocks(_: Collection[str] | None) -> Iterator[Block]:
        step = max(BLOCK_CELLS // max(len(names), 1), 1024)
        for first in range(0, rows if names else 0, step):
            cells = {name: _to_arrow(column[first : first + step]) for name, column in zip(names, columns, strict=True)}
            yield Block(cells, numbered(f"{name}, row", range(first, first + step)))

    return Table(name, names, blocks, is_text=False)


def _matrix(name: str, data: Any) -> Any:
    try:
        matrix = np.asarray(data)
    except ValueError:
        raise EmfitError(f"The rows of {name} differ in length. Give sequences as a table with an id column.") from None
    if isinstance(data, np.ma.MaskedArray):
        matrix = np.where(np.ma.getmaskarray(data), np.nan, matrix)
    if matrix.ndim not in (1, 2) or matrix.dtype.names:
        raise EmfitError(f"Cannot read {name}: give a path, a DataFrame, or an array of one or two dimensions.")
    check_width(name, matrix.shape[1] if matrix.ndim == 2 else 1)
    return matrix[:, None] if matrix.ndim == 1 else matrix


def _to_arrow(values: Any) -> Array:
    if isinstance(values, np.ndarray) and values.dtype.kind in "fiu":
        values = values.astype(float if values.dtype.kind == "f" else values.dtype.newbyteorder("="), copy=False)
        return arrow.without(arrow.from_numpy(values), np.isnan(values))
    try:
        cells = pa.array(values, from_pandas=True)
    except (pa.ArrowException, TypeError, OverflowError):  # of mixed types
        return arrow.strings(["" if value is None else str(value) for value in values])
    cells = _plain(cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells)
    return arrow.strings(list(map(str, values))) if isinstance(cells, pa.ExtensionArray) else cells
