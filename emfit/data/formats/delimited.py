"""CSV and its kin. Arrow reads each run of regular lines; the csv module reads a run that has any other."""

import csv
import io
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv

from emfit.data import arrow
from emfit.data.formats.base import Block, Table, column_names, numbered, unquoted
from emfit.data.formats.dialect import SPACES, UNSPLIT, Dialect, split_rows
from emfit.data.formats.header import Heading, commonest
from emfit.data.formats.text import File, count_lines
from emfit.errors import EmfitError
from emfit.parallel import ordered_map

_RUNS_AT_ONCE = 8


def delimited(file: File, dialect: Dialect) -> Table:
    if dialect.doubt:
        raise EmfitError(dialect.doubt)
    heading = dialect.heading
    width = commonest([len(row.cells) for row in heading.body])
    header = [unquoted(name) for name in heading.header or [""] * width]
    if len(header) < width and not any(any(row.cells[len(header) :]) for row in heading.body):
        header = header + [""] * (width - len(header))  # each row ends with a separator
    elif len(header) == width - 1 and dialect.separator in (SPACES, "\t") and _starts_with_row_names(dialect):
        header = ["", *header]
    names = column_names(file.name, header)
    needed = max((at + 1 for at, name in enumerate(header) if name), default=len(header))
    _check_header_fits(file, heading, len(names), needed)
    reader = _Reader(file, dialect.separator, dialect.padded, heading.first_line, names, needed)
    nameless = frozenset(name for name, given in zip(names, header, strict=True) if not given)
    notes = (f"Skipped {heading.titles} line{'s' * (heading.titles > 1)} above the table in {file.name}.",)
    return Table(file.name, names, reader.blocks, nameless, notes=heading.notes + (notes if heading.titles else ()))


def _check_header_fits(file: File, heading: Heading, names: int, needed: int) -> None:
    """Where the rows agree with each other and not with the header, the header is the odd one out.

    It is not skipped as a title, because the rows may be what is wrong, as when decimal commas split their cells.
    """
    rows, widths = heading.body, {len(row.cells) for row in heading.body}
    if heading.header and len(rows) > 1 and len(widths) == 1:
        width = widths.pop()
        if width < needed or any(rows[0].cells[names:]):
            raise EmfitError(
                f"{file.name}, line {heading.header_line} has {needed} cell{'s' * (needed > 1)} where the lines below "
                f"have {width}. If it is a title, give --header 0. If it has the names, mend it, or give --separator."
            )


def _starts_with_row_names(dialect: Dialect) -> bool:
    """R and pandas write them under no name at all."""
    firsts = [row.cells[0] for row in dialect.heading.body]
    return len(set(firsts)) == len(firsts) and not any("." in cell and cell[0].isdigit() for cell in firsts)


@dataclass(frozen=True)
class _Reader:
    file: File
    separator: str
    padded: bool
    first_line: int
    names: list[str]
    needed: int  # cells in a row; those beyond have no name

    def blocks(self, numbers: Collection[str] | None) -> Iterator[Block]:
        runs, at_once = self._runs(), 1  # the first shows which columns are plain numbers
        while batch := list(islice(runs, at_once)):
            parsed = list(ordered_map(lambda run: self._regular(*run, numbers or ()), batch))
            for run, regular in zip(batch, parsed, strict=True):
                if block := regular or self._irregular(*run):
                    yield block
            at_once = _RUNS_AT_ONCE

    def _runs(self) -> Iterator[tuple[int, bytes]]:
        for line, run in self.file.lines(quotes=True):
            if line < self.first_line:
                *above, run = run.split(b"\n", self.first_line - line)
                line += len(above)
            if self.separator == SPACES:
                run = b"\n".join([b" ".join(row.split()) for row in run.split(b"\n")])
            if len(self.names) > 1 and run.endswith(b"\n\n"):
                run = run.rstrip(b"\n") + b"\n"
            if run:
                yield line, run

    def _regular(self, line: int, run: bytes, numbers: Collection[str]) -> Block | None:
        """If each line is a full row."""
        if b'"' in run and (self.padded or run.count(b'"') % 2):
            return None
        if b"#" in run and (run.startswith(b"# ") or b"\n# " in run):
            return None
        types = {name: pa.float64() if name in numbers else pa.string() for name in self.names}
        try:
            table = arrow_csv.read_csv(
                pa.py_buffer(run),
                arrow_csv.ReadOptions(column_names=self.names, use_threads=False, block_size=len(run) + 1),
                arrow_csv.ParseOptions(delimiter=self.separator, ignore_empty_lines=len(self.names) > 1),
                arrow_csv.ConvertOptions(
                    check_utf8=False, column_types=types, null_values=[""], strings_can_be_null=True
                ),
            )
        except pa.ArrowInvalid:
            return self._regular(line, run, ()) if numbers else None
        if len(table) != count_lines(run):
            return None
        columns = {name: cells.chunk(0) for name, cells in zip(self.names, table.columns, strict=True)}
        if any(np.isinf(arrow.floats(cells)).any() for cells in columns.values() if arrow.is_numeric(cells)):
            return self._regular(line, run, ())  # the error must show the cell as typed
        return Block(columns, numbered(f"{self.file.name}, line", range(line, line + len(table))))

    def _irregular(self, line: int, run: bytes) -> Block | None:
        """With blank lines, comments, or cells that span lines."""
        width, rows, lines = len(self.names), [], []
        try:
            for row in split_rows(io.StringIO(run.decode()), self.separator, self.padded, line, strict=True):
                line, cells = row.last_line + 1, row.cells
                if len(cells) != width or cells[0].startswith("# "):
                    if row.is_comment or (width > 1 and not "".join(cells).strip()):
                        continue
                    if (width > 1 and len(cells) < self.needed) or "".join(cells[width:]).strip():
                        raise self._ragged(row.line, len(cells))
                    cells = (cells + [""] * width)[:width]
                rows.append(cells)
                lines.append(row.line)
        except csv.Error:
            raise EmfitError(
                f'{self.file.name}, line {line}: a quoted cell is not properly closed. Write a " inside one as "".'
            ) from None
        columns = dict(zip(self.names, map(arrow.strings, zip(*rows, strict=True)), strict=False))
        return Block(columns, numbered(f"{self.file.name}, line", lines)) if rows else None

    def _ragged(self, line: int, cells: int) -> EmfitError:
        separator = {SPACES: "space", "\t": "tab", UNSPLIT: "none"}.get(self.separator, repr(self.separator))
        return EmfitError(
            f"{self.file.name}, line {line} has {cells} cell{'s' * (cells > 1)} where the table has {self.needed}. "
            f"Mend or remove that line, or give --separator (taken to be {separator}), --header or --layout."
        )
