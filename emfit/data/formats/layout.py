"""Whether a text file is a table or one sequence a line."""

import re
from dataclasses import replace

from emfit.data.formats import sequences
from emfit.data.formats.base import Table, quoted
from emfit.data.formats.delimited import delimited
from emfit.data.formats.dialect import UNSPLIT, Dialect, head_lines, sniff
from emfit.data.formats.header import commonest
from emfit.data.formats.text import File
from emfit.data.options import Reading, Request
from emfit.data.spelling import Missing, is_number, is_whole, mostly_numbers, plain_spaces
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
    text = plain_spaces("\n".join(lines))
    if reading.delimiter:
        return reading.delimiter
    decimal_commas = re.search(r"[0-9],[0-9]+[ \t;]+-?[0-9]+,[0-9]", text) or reading.decimal == ","
    commas = 0 if decimal_commas else len(re.findall("[,、，]", text))
    spaces = len(re.findall(r"[^\s,、，;] +(?=[^\s,、，;])", text))
    counts = {",": commas, ";": text.count(";"), "\t": text.count("\t")}
    separator = max(counts, key=counts.__getitem__)
    if 3 * counts[separator] > spaces:  # else it is punctuation among words
        return " " if separator == "\t" and (not spaces or re.search(r"(?m)(^|\s)\S \S(\s|$)", text)) else separator
    return " " if spaces or all(is_number(line) and not line.isdigit() for line in lines) else sequences.CHARACTERS


def has_title(lines: list[str], reading: Reading) -> bool:
    """Whether the first line of a sequence file is words that the lines below, with their few symbols, lack."""
    if len(lines) < 2 or reading.header is not None or not re.search(r"[^\W\d]{2}", lines[0]):
        return False
    pattern = r"[^\s,、，;]+" if symbol_separator(lines[1:], reading) else r"\S"
    title, below = re.findall(pattern, lines[0]), re.findall(pattern, "\n".join(lines[1:]))
    symbols = {"0" if is_number(symbol) else symbol for symbol in below}
    strange = {symbol for symbol in title if not is_number(symbol)} - symbols
    return 2 * len(strange) > len(title) and len(below) >= 5 * len(symbols)


def sequence_lines(file: File, lines: list[str], reading: Reading, separator: str | None = None) -> Table:
    """One sequence a line, below any title."""
    title = 0
    if has_title(lines, reading):
        title = next(at for at, line in enumerate(head_lines(file), 1) if line[:4000].strip() == lines[0])
        lines = lines[1:]
    separator = separator or symbol_separator(lines, reading)
    wrapping = {"[": "[]'\"", '"': '"'}.get(lines[0][0], "")  # as Python and spreadsheets write lists
    table = sequences.lines(file, separator, title + 1, wrapping)
    return replace(table, notes=(f"Skipped the title on line {title} of {file.name}.",)) if title else table


def text_table(file: File, request: Request, reading: Reading) -> Table:
    lines = filled_lines(file)
    if not lines:
        raise EmfitError(f"{file.name} has no data.")
    if reading.layout != "table" and _is_fasta(lines):
        return sequences.fasta(file)
    by_line = sequence_lines(file, lines, reading)
    if reading.layout == "lines":
        return by_line
    named = {wanted.name for wanted in request.columns} - {sequences.COLUMN}
    is_table = any([reading.layout, reading.header, named, reading.id, reading.time, request.weights, request.labels])
    has_table_name = file.suffix in (".csv", ".tsv")
    if len(lines) == 1 and not is_table and _is_lone_sequence(lines[0], request.sequential and not has_table_name):
        return by_line
    if reading.header is None and next(iter(head_lines(file))).strip() in named:
        reading = replace(reading, header=1)  # a column's name can look like one of its symbols
    dialect = sniff(file, reading)
    if is_table or has_table_name:
        return delimited(file, dialect)
    if not request.sequential:
        return by_line if _is_ragged_numbers(dialect) else delimited(file, dialect)
    if dialect.separator == UNSPLIT and not re.search("[、，\u3000]|[^0-9]\u00a0", "".join(lines[1:])):
        if _is_one_value_a_line(file, dialect, reading):
            return _one_value_a_line(file, dialect)
    elif _is_table_of_steps(file, dialect):
        return delimited(file, dialect)
    return by_line


def _one_value_a_line(file: File, dialect: Dialect) -> Table:
    table, heading = delimited(file, dialect), dialect.heading
    if heading.header and heading.body and not is_number(heading.body[0].cells[0]):
        note = f"Took {quoted(table.names[0])} for the column's name. If it is a symbol, give --header 0."
        return replace(table, notes=(*table.notes, note))
    return replace(table, split="at line ends" if heading.header is None else None)


def _is_fasta(lines: list[str]) -> bool:
    lines = [line for line in lines if not line.startswith(";")]
    return bool(lines) and lines[0].startswith(">") and all(re.fullmatch(r">.*|[A-Za-z*. -]+", x) for x in lines[:2])


def _is_lone_sequence(line: str, any_symbols: bool) -> bool:
    """Whether a file's only line is a sequence rather than a header or a single value."""
    words = re.split(r"[\s,、，;]+", line)
    return any_symbols or (
        len(words) > 1
        and (len(words) > 2 or not is_number(line))
        and (mostly_numbers(words) or len(set(words)) < len(words) / 2)
    )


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
        names = 1 < len(header) <= 2 * sum(not is_number(name) for name in header) and abs(len(header) - width) < 3
        words = {cell for row in rows for cell in row.cells}
        regular = len(rows) > 2 and len(even) >= 0.9 * len(rows) and words.isdisjoint(header) and len(header) > 1
        return regular or (any(numeric) and 2 * len(even) > len(rows) and names)
    if len(even) == len(rows) > 2 and any(numeric) and not all(numeric):
        return True
    if len(even) < max(_MANY_LINES, 0.9 * len(rows)) or width > min(_FEW_COLUMNS, len(even)) or not any(numeric):
        return False
    if all(numeric) and all(is_whole(cell) or not is_number(cell) for cells in even for cell in cells):
        raise EmfitError(
            f"{file.name}: each line of {width} whole numbers may be a row of a table, or a short sequence. "
            "Give --layout table or --layout lines."
        )
    return True
