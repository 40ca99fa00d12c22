"""Whether a text file is a table or one sequence a line."""

import re
from dataclasses import replace

from emfit.data.options import Reading, Request
from emfit.data.spelling import Missing, is_number, is_whole, mostly_numbers
from emfit.data.tables import sequences
from emfit.data.tables.base import Table
from emfit.data.tables.delimited import delimited
from emfit.data.tables.dialect import UNSPLIT, Dialect, head_lines, sniff
from emfit.data.tables.header import commonest
from emfit.data.tables.text import File
from emfit.errors import EmfitError

_MANY_LINES = 10
_FEW_COLUMNS = 20
_SHORT_WORD = 20
_LONGEST_NUMBER = 19  # digits, in a whole one


def filled_lines(file: File) -> list[str]:
    """The start of each of the first lines, but for blank ones and comments."""
    lines = (line[:4000].strip() for line in head_lines(file) if not re.match("#( |$)", line))
    return [line for line in lines if line]


def symbol_separator(lines: list[str], reading: Reading) -> str:
    """What lies between the symbols of a sequence file."""
    text = "\n".join(lines)
    if reading.delimiter:
        return reading.delimiter
    decimal_commas = re.search(r"[0-9],[0-9]+[ \t;]+-?[0-9]+,[0-9]", text) or reading.decimal == ","
    counts = {
        ",": 0 if decimal_commas else len(re.findall("[,、，]", text)),
        ";": text.count(";"),
        "\t": text.count("\t"),
        " ": len(re.findall(r"[^\s,、，;] +[^\s,、，;]", text)),
    }
    separator = max(counts, key=counts.__getitem__)
    if counts[separator] == 0:
        return " " if all(is_number(line) and not line.isdigit() for line in lines) else sequences.CHARACTERS
    if separator == " " and counts[","] and not re.search(r"[,、，]\S", text) and 3 * counts[","] > counts[" "]:
        return ","  # symbols of several words
    return " " if separator == "\t" and not counts[" "] else separator


def text_table(file: File, request: Request, reading: Reading) -> Table:
    lines = filled_lines(file)
    if not lines:
        raise EmfitError(f"{file.name} has no data.")
    if reading.layout != "table" and _is_fasta(lines):
        return sequences.fasta(file)
    by_line = sequences.lines(file, symbol_separator(lines, reading))
    if reading.layout == "lines":
        return by_line
    named = {wanted.name for wanted in request.columns} - {sequences.COLUMN}
    is_table = any([reading.layout, reading.header, named, reading.id, reading.time, request.weights, request.labels])
    has_table_name = file.suffix in (".csv", ".tsv")
    if len(lines) == 1 and not is_table and _is_lone_sequence(lines[0], request.sequential and not has_table_name):
        return by_line
    dialect = sniff(file, reading)
    if is_table or has_table_name:
        return delimited(file, dialect)
    if not request.sequential:
        return by_line if _is_ragged_numbers(dialect) else delimited(file, dialect)
    if dialect.separator == UNSPLIT and "、" not in file.head and "，" not in file.head:
        if _is_one_value_a_line(file, dialect, reading):
            return replace(delimited(file, dialect), is_sequence_file=dialect.heading.header is None)
    elif _is_table_of_steps(file, dialect):
        return delimited(file, dialect)
    return by_line


def _is_fasta(lines: list[str]) -> bool:
    lines = [line for line in lines if not line.startswith(";")]
    return bool(lines) and lines[0].startswith(">") and all(re.fullmatch(r">.*|[A-Za-z*. -]+", x) for x in lines[:2])


def _is_lone_sequence(line: str, any_symbols: bool) -> bool:
    """Whether a file's only line is a sequence rather than a header or a single value."""
    words = re.split(r"[\s,、，;]+", line)
    if any_symbols:
        return True
    return len(words) > 1 and not is_number(line) and (mostly_numbers(words) or len(set(words)) < len(words) / 2)


def _is_ragged_numbers(dialect: Dialect) -> bool:
    """Numbers typed in lines of any length, which are one column."""
    rows = dialect.heading.body
    widths = [len(row.cells) for row in rows]
    uneven = 2 * widths.count(commonest(widths)) <= len(widths) and min(widths[:-1], default=0) > 3
    return not dialect.heading.header and uneven and all(is_number(cell) for row in rows for cell in row.cells[:50])


def _is_one_value_a_line(file: File, dialect: Dialect, reading: Reading) -> bool:
    missing = Missing(reading.na)
    cells = [row.cells[0] for row in dialect.heading.body if row.cells[0] not in missing]
    if mostly_numbers(cells):
        if dialect.heading.header is None and any(cell.isdigit() and len(cell) > _LONGEST_NUMBER for cell in cells):
            return False
        if dialect.heading.header is None and all(re.fullmatch("[01]{4,}", cell) for cell in cells):
            raise EmfitError(
                f"{file.name}: each line may be a sequence of 0s and 1s, or one number. "
                "Give --layout lines for sequences, or --layout table for numbers."
            )
        return True
    longest = max(map(len, cells), default=0)
    return longest <= 1 or (longest <= _SHORT_WORD and 3 * len(set(cells)) <= 2 * len(cells))


def _is_table_of_steps(file: File, dialect: Dialect) -> bool:
    """Whether lines of several values are rows of a table rather than sequences."""
    header, rows = dialect.heading.header, dialect.heading.body
    widths = [len(row.cells) for row in rows]
    width = commonest(widths)
    if not rows or width < 2:
        return False
    even = [row.cells for row in rows if len(row.cells) == width]
    numeric = [mostly_numbers([cells[at] for cells in even if cells[at]]) for at in range(min(width, 100))]
    if header:
        words = {cell for row in rows for cell in row.cells}
        regular = len(rows) > 2 and len(even) >= 0.9 * len(rows) and words.isdisjoint(header)
        return regular or (any(numeric) and 2 * len(even) > len(rows))
    if len(even) < max(_MANY_LINES, 0.9 * len(rows)) or width > min(_FEW_COLUMNS, len(even)) or not any(numeric):
        return False
    if all(numeric) and all(is_whole(cell) or not is_number(cell) for cells in even for cell in cells):
        raise EmfitError(
            f"{file.name}: each line of {width} whole numbers may be a row of a table, or a short sequence. "
            "Give --layout table or --layout lines."
        )
    return True
