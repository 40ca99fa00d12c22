"""Tables whose cells have types already: Parquet, JSON, data frames and arrays."""

import io
import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from decimal import Decimal
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from emfit.data import arrow
from emfit.data.arrow import Array
from emfit.data.formats.base import Block, Table, block_rows, check_width, column_names, numbered
from emfit.data.formats.text import File
from emfit.data.options import Reading
from emfit.errors import EmfitError


class Numeral(str):
    """The spelling of what its file says is a number, so that its point is a decimal point."""

    __slots__ = ()


def spelled(cell: object) -> str:
    if isinstance(cell, str):
        return cell
    if isinstance(cell, float | Decimal):
        return Numeral(str(cell).removesuffix(".0"))
    return "" if cell is None else json.dumps(cell) if isinstance(cell, bool | list | dict) else str(cell)


def _column(cells: list[str], reading: Reading, as_typed: bool) -> Array:
    """For a model, fractions are numbers. Among text they are spelled so that no mark can be taken for thousands."""
    if as_typed or not any(isinstance(cell, Numeral) and "." in cell for cell in cells):
        return arrow.strings(cells)
    if all(isinstance(cell, Numeral) and cell[-1] != "%" for cell in cells if cell):
        return arrow.strings(cells).cast(pa.float64())

    def beyond_doubt(cell: str) -> str:
        return re.sub(r"\.[0-9]{3}\b", r"\g<0>0", cell).replace(".", reading.decimal or ".")

    return arrow.strings([beyond_doubt(cell) if isinstance(cell, Numeral) else cell for cell in cells])


def cell_blocks(
    prefix: str, names: list[str], rows: Callable[[], Iterator[tuple[int, Sequence[object]]]], reading: Reading
) -> Callable[[Collection[str] | None], Iterator[Block]]:
    """For a source that is read cell by cell, as numbered rows."""

    def blocks(numbers: Collection[str] | None) -> Iterator[Block]:
        remaining = rows()
        while batch := list(islice(remaining, block_rows(len(names)))):
            columns = {
                name: _column([spelled(row[at]) for _, row in batch], reading, numbers is None)
                for at, name in enumerate(names)
            }
            yield Block(columns, numbered(prefix, [number for number, _ in batch]))

    return blocks


def arrow_table(
    source: str, header: Iterable[str], batches: Callable[[int], Iterable[Sequence[Array]]], first_row: int = 1
) -> Table:
    """For a source that gives its columns as Arrow arrays, in batches of a size that is asked for."""
    names = column_names(source, header)

    def blocks(numbers: Collection[str] | None) -> Iterator[Block]:
        first = first_row
        for batch in batches(max(block_rows(len(names)), 1024)) if names else ():
            if rows := len(batch[0]):
                columns = {name: _plain(cells, numbers is None) for name, cells in zip(names, batch, strict=True)}
                yield Block(columns, numbered(f"{source}, row", range(first, first + rows)))
                first += rows

    return Table(source, names, blocks, is_text=False)


def _plain(cells: Array, as_typed: bool) -> Array:
    """Of a type that Arrow's functions take."""
    if pa.types.is_dictionary(cells.type):
        return _plain(cells.dictionary, as_typed).take(cells.indices)
    if pa.types.is_decimal(cells.type):
        digits = arrow.text(cells)
        return digits if as_typed or cells.type.scale <= 0 else digits.cast(pa.float64())
    return arrow.text(cells) if cells.type in (pa.string_view(), pa.binary_view()) else cells


def parquet(file: File) -> Table:
    from pyarrow.parquet import ParquetFile

    @contextmanager
    def opened() -> Iterator[Any]:
        with file.open() as stream:
            seekable = stream if isinstance(stream, io.BufferedReader) else io.BytesIO(stream.read())
            yield ParquetFile(seekable, buffer_size=1 << 16, pre_buffer=False)

    def batches(size: int) -> Iterator[list[Array]]:
        with opened() as reader:
            yield from (batch.columns for batch in reader.iter_batches(size, use_threads=False))

    with opened() as reader:
        return arrow_table(file.name, reader.schema_arrow.names, batches)


def in_memory(name: str, data: Any, reading: Reading) -> Table:
    """A frame or series of pandas or Polars, an Arrow table, an array or a list. Rows count from 0, as in Python."""
    if hasattr(data, "iloc"):
        frame = data.to_frame("x1" if data.name is None else data.name) if data.ndim == 1 else data
        levels = [level for level in frame.index.names if level and level in (reading.id, reading.time)]
        frame = frame.reset_index([level for level in levels if level not in frame.columns]) if levels else frame
        header, columns = list(map(str, frame.columns)), [column.array for _, column in frame.items()]
    elif hasattr(data, "__arrow_c_stream__"):
        header, columns = _arrow_columns(data)
    else:
        columns = list(_matrix(name, data).T)
        header = [""] * len(columns)

    def batches(size: int) -> Iterator[list[Array]]:
        for first in range(0, len(columns[0]), size):
            yield [_to_arrow(column[first : first + size], reading) for column in columns]

    return arrow_table(name, header, batches, first_row=0)


def _arrow_columns(data: Any) -> tuple[list[str], list[Array]]:
    whole = pa.chunked_array(data)
    if pa.types.is_struct(whole.type):
        return [field.name for field in whole.type], whole.flatten()
    return [getattr(data, "name", "")], [whole]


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


def _to_arrow(values: Any, reading: Reading) -> Array:
    if isinstance(values, np.ndarray) and values.dtype.kind in "fiu":
        values = values.astype(float if values.dtype.kind == "f" else values.dtype.newbyteorder("="), copy=False)
        return arrow.without(arrow.from_numpy(values), np.isnan(values))
    try:
        cells = values if isinstance(values, pa.ChunkedArray) else pa.array(values, from_pandas=True)
    except (pa.ArrowException, TypeError, OverflowError):  # of mixed types
        words = [spelled(cell) if cell is None or isinstance(cell, float) else str(cell) for cell in values]
        return _column(words, reading, as_typed=False)
    cells = cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
    return arrow.strings(list(map(str, values))) if isinstance(cells, pa.ExtensionArray) else cells


def json_records(file: File, reading: Reading) -> Table:
    """JSON Lines, or one list of records. Any record may bring a new key, so all are looked at first."""
    keys: dict[str, None] = {}
    for _, record in _records(file):
        keys.update(dict.fromkeys(record))
        check_width(file.name, len(keys))
    if not keys:
        raise EmfitError(f"{file.name} has no data.")

    def rows() -> Iterator[tuple[int, list[Any]]]:
        return ((at, list(map(record.get, keys))) for at, record in _records(file))

    names, prefix = column_names(file.name, keys), f"{file.name}, {'record' if _is_list(file) else 'line'}"
    return Table(file.name, names, cell_blocks(prefix, names, rows, reading), is_text=False)


def _is_list(file: File) -> bool:
    return file.head.lstrip().startswith("[")


def _records(file: File) -> Iterator[tuple[int, dict[str, Any]]]:
    decode = json.JSONDecoder(parse_float=Numeral, parse_int=Numeral, parse_constant=Numeral).decode
    is_list, line = _is_list(file), 1
    runs = [(1, [b"".join(file.pieces())])] if is_list else ((at, run.split(b"\n")) for at, run in file.lines())
    try:
        for first, texts in runs:
            for line, text in enumerate(texts, first):
                if text.strip():
                    parsed = decode(text.decode())
                    for at, record in enumerate(parsed, 1) if is_list else [(line, parsed)]:
                        if not isinstance(record, dict):
                            raise json.JSONDecodeError("Expecting an object", "", 0)
                        yield at, record
    except (json.JSONDecodeError, RecursionError) as error:
        raise EmfitError(
            f"{file.name}, line {line + getattr(error, 'lineno', 1) - 1} is not a JSON record "
            f'({getattr(error, "msg", "Nested too deeply")}). Write one a line, as in {{"x": 1.5}}.'
        ) from None
