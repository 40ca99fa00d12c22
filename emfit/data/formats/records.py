"""Tables that are read cell by cell: workbooks and JSON."""

import io
import json
from collections.abc import Collection, Iterator
from itertools import islice
from typing import Any

from emfit.data import arrow
from emfit.data.formats.base import BLOCK_CELLS, Block, Table, check_width, column_names, numbered, quoted
from emfit.data.formats.header import HEAD_ROWS, Row, find_heading
from emfit.data.formats.text import File
from emfit.data.options import Reading
from emfit.data.spelling import Missing
from emfit.errors import EmfitError, suggestion

_ROWS_OF_DATA = 20  # a shorter sheet may be a cover or a page of notes, so it gives way to a longer one


def _as_text(cell: object) -> str:
    if isinstance(cell, str):
        return cell
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")
    return "" if cell is None else json.dumps(cell) if isinstance(cell, bool | list | dict) else str(cell)


def _blocks(prefix: str, names: list[str], rows: Iterator[tuple[int, list[Any]]]) -> Iterator[Block]:
    while batch := list(islice(rows, BLOCK_CELLS // len(names))):
        columns = {name: arrow.strings([_as_text(row[at]) for _, row in batch]) for at, name in enumerate(names)}
        yield Block(columns, numbered(prefix, [number for number, _ in batch]))


def workbook(file: File, reading: Reading) -> Table:
    sheet, grid, others = _sheet(file, reading.sheet)
    source = f"{file.name}, sheet {quoted(sheet)}"
    head = enumerate(grid[: HEAD_ROWS + (reading.header or 0)], 1)
    rows = [Row(line, line, [_as_text(cell).strip() for cell in cells]) for line, cells in head]
    heading = find_heading(source, rows, reading.header, Missing(reading.na))
    header = heading.header or [""] * len(grid[0])
    used = [
        at for at, name in enumerate(header) if name or any(row[at] != "" for row in grid[heading.first_line - 1 :])
    ]
    names = column_names(source, [header[at] for at in used])

    def blocks(_: Collection[str] | None) -> Iterator[Block]:
        body = islice(enumerate(grid, 1), heading.first_line - 1, None)
        return _blocks(f"{source}, row", names, ((line, [cells[at] for at in used]) for line, cells in body))

    nameless = frozenset(name for name, at in zip(names, used, strict=True) if not header[at])
    note = f"Took sheet {quoted(sheet)} of {file.name}; --sheet chooses another: {', '.join(map(quoted, others))}."
    notes = (note,) if others and reading.sheet is None else ()
    return Table(file.name, names, blocks, nameless, notes=heading.notes + notes)


def _sheet(file: File, wanted: str | None) -> tuple[str, list[list[Any]], list[str]]:
    """The name and cells of the sheet asked for, or else of the first with data, and the other sheets' names."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        with file.open() as stream:
            book = CalamineWorkbook.from_filelike(io.BytesIO(stream.read()))
        names = book.sheet_names
        if wanted is None:
            choices = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
        else:
            choices = [name for name in names if name.casefold() == str(wanted).casefold()]
            choices = choices or [name for number, name in enumerate(names, 1) if str(number) == str(wanted)]
            if not choices:
                raise EmfitError(f"{file.name} has no sheet {wanted!r}. {suggestion(str(wanted), names)}")
        sheets = [sheet for sheet in map(book.get_sheet_by_name, choices) if sheet.height > 1]
        if sheets:
            sheet = max(sheets, key=lambda sheet: min(sheet.height, _ROWS_OF_DATA))
            return sheet.name, sheet.to_python(skip_empty_area=False), [name for name in names if name != sheet.name]
    except CalamineError as error:
        raise EmfitError(f"Cannot read {file.name} as a workbook ({error}). Save it again, or as CSV.") from None
    raise EmfitError(f"{file.name} has no data{' on that sheet' * (wanted is not None)}.")


def json_records(file: File) -> Table:
    """JSON Lines, or one list of records. Any record may bring a new key, so all are looked at first."""
    keys: dict[str, None] = {}
    for _, record in _records(file):
        keys.update(dict.fromkeys(record))
        check_width(file.name, len(keys))
    if not keys:
        raise EmfitError(f"{file.name} has no data.")
    names = column_names(file.name, keys)
    prefix = f"{file.name}, {'record' if _is_list(file) else 'line'}"

    def blocks(_: Collection[str] | None) -> Iterator[Block]:
        return _blocks(prefix, names, ((at, list(map(record.get, keys))) for at, record in _records(file)))

    return Table(file.name, names, blocks, is_text=False)


def _is_list(file: File) -> bool:
    return file.head.lstrip().startswith("[")


def _records(file: File) -> Iterator[tuple[int, dict[str, Any]]]:
    decode = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str).decode  # numbers stay as typed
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
