"""Tables of results in each file format. Whole columns are worked on at once; only a workbook is written by rows."""

import json
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import partial
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from emfit.apply.rows import TYPED_NUMBERS, Table, block_rows
from emfit.data import arrow, spelling
from emfit.data.arrow import Array
from emfit.data.store import writing_temporary
from emfit.errors import EmfitError
from emfit.parallel import ordered_map

_FORMULA = r"^\s*[-+=@]"
_HARMLESS = rf"\s*(?:[-+]|{'|'.join(spelling.NUMBER.values())}|[-+](?i:inf|infinity|nan))\s*"
_JSON_NUMBER = r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?"
_WHOLE = "0|-?[1-9][0-9]{0,17}"
_FRACTION = r"-?(?:0|[1-9][0-9]{0,14})(?:\.[0-9]+)?(?:[eE][-+]?[0-9]{1,3})?"  # a longer whole part is an ID
_SHEET_ROWS, _SHEET_COLUMNS, _CELL_LENGTH = 1 << 20, 1 << 14, 32767
_JSON_ESCAPED = bytes(range(32)) + b'"\\'


def delimited(separator: str, tables: Iterable[Table]) -> Iterator[bytes]:
    quoted = partial(_csv_cells, separator=separator)
    for number, whole in enumerate(tables):
        if number == 0:
            yield _csv_lines([quoted(arrow.strings([name])) for name in whole.column_names], separator)
        for table in _slices([whole]):
            yield _csv_lines(list(ordered_map(quoted, _columns(table))), separator)


def json_lines(tables: Iterable[Table]) -> Iterator[bytes]:
    for table in _slices(tables):
        keys = [f"{json.dumps(name, ensure_ascii=False)}: " for name in table.column_names]
        leads = [f"{{{keys[0]}", *(f", {key}" for key in keys[1:])]
        cells = map(_json_cells, _columns(table), table.schema)
        yield _bytes(_joined(*(each for pair in zip(leads, cells, strict=True) for each in pair), "}\n"))


def json_list(tables: Iterable[Table]) -> Iterator[bytes]:
    """One record a line."""
    opening = b"[\n"
    for lines in json_lines(tables):
        yield opening + lines[:-1].replace(b"\n", b",\n")
        opening = b",\n"
    yield b"[]\n" if opening == b"[\n" else b"\n]\n"


def bed(tables: Iterable[Table]) -> Iterator[bytes]:
    """The first four columns. BED has no header and no quoting, so a sequence's name is made one word."""
    for table in _slices(tables):
        name, *others = map(arrow.text, _columns(table)[:4])
        name = pc.replace_substring_regex(name, r"[\s\p{Cc}]", "_")
        yield _bytes(_joined(name, *(each for cells in others for each in ("\t", cells)), "\n"))


def typed(write: Callable[[Any, Iterator[Table], IO[bytes]], None], tables: Iterable[Table]) -> Iterator[bytes]:
    """A format whose columns have types. Text whose cells are all plain numbers becomes numbers, which loses nothing.

    The last row may decide a column's type, so the rows wait on disk.
    """
    with writing_temporary(), tempfile.TemporaryFile() as waiting, tempfile.TemporaryFile() as file:
        kinds: dict[str, list[Any]] = {}
        places = []
        for table in _slices(tables):
            for field, cells in zip(table.schema, _columns(table), strict=True):
                possible = _types(cells, field)
                kinds[field.name] = [kind for kind in kinds.get(field.name, possible) if kind in possible]
            places.append((table.schema, waiting.write(table.to_batches()[0].serialize())))
        schema = pa.schema([(name, possible[0]) for name, possible in kinds.items()])
        waiting.seek(0)
        batches = (pa.ipc.read_record_batch(pa.py_buffer(waiting.read(size)), own) for own, size in places)
        write(schema, (pa.table(list(map(_cast, each.columns, schema.types)), schema=schema) for each in batches), file)
        file.seek(0)
        yield from iter(partial(file.read, 1 << 20), b"")


def _types(cells: Array, field: Any) -> list[Any]:
    """Those that can hold the cells, best first. Only in a model's column is a word such as NA a missing number."""
    if arrow.is_numeric(cells):
        return [cells.type, pa.float64()]
    missing = "|".join(map(re.escape, spelling.MISSING)) if field.metadata == TYPED_NUMBERS else ""
    patterns = {pa.int64(): _WHOLE, pa.float64(): _FRACTION}
    cells = cells.drop_null()
    return [*(kind for kind, each in patterns.items() if arrow.matches(cells, f"{each}|{missing}").all()), pa.string()]


def _cast(cells: Array, kind: Any) -> Array:
    if not arrow.is_numeric(cells):
        cells = arrow.without(cells, _empty(cells) if kind == pa.string() else ~arrow.matches(cells, _JSON_NUMBER))
    return cells.cast(kind, safe=False)


def _parquet(schema: Any, tables: Iterator[Table], file: IO[bytes]) -> None:
    from pyarrow.parquet import ParquetWriter  # noqa: TID251  # only readers are kept to emfit.data

    with ParquetWriter(file, schema) as writer:
        for table in tables:
            writer.write_table(table)


def _feather(schema: Any, tables: Iterator[Table], file: IO[bytes]) -> None:
    with pa.ipc.new_file(file, schema) as writer:
        for table in tables:
            writer.write_table(table)


def _workbook(schema: Any, tables: Iterator[Table], file: IO[bytes]) -> None:
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    def cell(value: Any) -> Any:
        if isinstance(value, int) and abs(value) >= 10**15:  # a spreadsheet would round it
            value = str(value)
        if not isinstance(value, str):
            return value
        if len(value) > _CELL_LENGTH or ILLEGAL_CHARACTERS_RE.search(value):
            raise EmfitError(f"A workbook cannot hold the cell {value[:40]!r}. Write .csv or .parquet.")
        text = WriteOnlyCell(sheet, value)
        text.data_type = "s"  # never a formula
        return text

    book = Workbook(write_only=True)
    with closing(book.create_sheet("emfit")) as sheet:
        sheet.append(list(map(cell, schema.names)))
        for table in tables:
            for row in zip(*(column.to_pylist() for column in table.columns), strict=True):
                sheet.append(list(map(cell, row)))
    book.save(file)


def _within_a_sheet(tables: Iterable[Table]) -> Iterator[Table]:
    rows = 1
    for table in tables:
        if (rows := rows + len(table)) > _SHEET_ROWS or table.num_columns > _SHEET_COLUMNS:
            limits = f"{_SHEET_ROWS:,} rows and {_SHEET_COLUMNS:,} columns"
            raise EmfitError(f"A workbook holds at most {limits}, and the result has more. Write .csv or .parquet.")
        yield table


WRITERS: dict[str, Callable[[Iterable[Table]], Iterator[bytes]]] = {
    "csv": partial(delimited, ","),
    "tsv": partial(delimited, "\t"),
    "json": json_list,
    "jsonl": json_lines,
    "bed": bed,
    "parquet": partial(typed, _parquet),
    "feather": partial(typed, _feather),
    "xlsx": lambda tables: typed(_workbook, _within_a_sheet(tables)),
}


def _slices(tables: Iterable[Table]) -> Iterator[Table]:
    for table in tables:
        size = block_rows(table.num_columns)
        yield from (table.slice(first, size) for first in range(0, len(table), size))


def _columns(table: Table) -> list[Array]:
    return [column.chunk(0) for column in table.columns]


def _csv_lines(columns: list[Array], separator: str) -> bytes:
    if len(columns) == 1:  # a blank line would be no row at all
        columns = [pc.coalesce(arrow.without(columns[0], _empty(columns[0])), _scalar('""'))]
    return _bytes(_joined(*[each for cells in columns for each in (cells, separator)][:-1], "\n"))


def _csv_cells(cells: Array, separator: str) -> Array:
    if arrow.is_numeric(cells):
        return arrow.text(cells)
    if _holds(cells, b"=@+-"):
        cells = _rewritten(cells, _formulas(cells), lambda some: _joined("'", some))
    if _holds(cells, separator.encode() + b'"\r\n'):
        awkward = arrow.flags(pc.match_substring_regex(cells, f'[{separator}"\r\n]'))
        cells = _rewritten(cells, awkward, lambda some: _joined('"', pc.replace_substring(some, '"', '""'), '"'))
    return cells


def _formulas(cells: Array) -> Any:
    """The cells that a spreadsheet would run."""
    # A column of plain numbers, the usual reason to be here, is cleared faster by parsing than by matching.
    if spelling.plain_numbers(arrow.without(cells, _empty(cells)), ".") is not None:
        return np.zeros(len(cells), bool)
    found = arrow.flags(pc.match_substring_regex(cells, _FORMULA))
    found[found] = ~arrow.matches(arrow.take(cells, np.flatnonzero(found)), _HARMLESS)
    return found


def _json_cells(cells: Array, field: Any) -> Array:
    if arrow.is_numeric(cells):
        return pc.coalesce(arrow.text(cells), _scalar("null"))
    if field.metadata == TYPED_NUMBERS:
        cells = arrow.without(cells, _empty(cells))
        words = ~arrow.matches(cells, _JSON_NUMBER) & ~arrow.nulls(cells)
    else:
        words = ~arrow.nulls(cells)
    return pc.coalesce(_rewritten(cells, words, _json_strings), _scalar("null"))


def _json_strings(cells: Array) -> Array:
    if not _holds(cells, _JSON_ESCAPED):
        return _joined('"', cells, '"')
    distinct, indices = arrow.encode(cells)
    return arrow.take(arrow.strings([json.dumps(word, ensure_ascii=False) for word in distinct]), indices)


def _rewritten(cells: Array, chosen: Any, rewrite: Callable[[Array], Array]) -> Array:
    if not chosen.any():
        return cells
    mask = arrow.from_numpy(chosen.view(np.uint8)).cast(pa.bool_())
    return pc.replace_with_mask(cells, mask, rewrite(cells.filter(mask)))


def _scalar(text: str) -> Any:
    return arrow.from_bytes(text.encode(), np.array([len(text.encode())]))[0]


def _joined(*parts: Array | str) -> Array:
    """Row by row, with null as nothing."""
    pieces = (_scalar(part) if isinstance(part, str) else part for part in (*parts, ""))
    return pc.binary_join_element_wise(*pieces, null_handling="replace")


def _offsets(cells: Array) -> Any:
    return np.frombuffer(cells.buffers()[1], np.int32)[cells.offset : cells.offset + len(cells) + 1]


def _empty(cells: Array) -> Any:
    return np.diff(_offsets(cells)) == 0


def _bytes(cells: Array) -> bytes:
    """The strings end to end."""
    offsets = _offsets(cells)
    return bytes(memoryview(cells.buffers()[2] or b"")[offsets[0] : offsets[-1]])


def _holds(cells: Array, characters: bytes) -> bool:
    content = _bytes(cells)
    return any(character in content for character in characters)
