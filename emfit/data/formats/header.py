"""Where, among titles and notes, a table's header and first row are."""

import re
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass
from itertools import pairwise, takewhile

from emfit.data.dates import mostly_dates
from emfit.data.spelling import Missing, is_number, is_whole, mostly_numbers
from emfit.errors import EmfitError

HEAD_ROWS = 200  # that are looked at


@dataclass(frozen=True)
class Row:
    line: int
    last_line: int
    cells: list[str]
    is_prose: bool = False  # it has a space after a comma, and the data has none

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))

    @property
    def is_rule(self) -> bool:
        return re.fullmatch(r"[-=+: ]*(---|===)[-=+: ]*", " ".join(self.cells)) is not None

    @property
    def is_comment(self) -> bool:
        return bool(self.cells) and self.cells[0].startswith("#")


@dataclass(frozen=True)
class Shape:
    """What a table's rows have in common, by which a line of data is told from a comment or from quoted text."""

    width: int
    numeric: list[int]  # the columns of numbers
    is_dated: bool  # the first column holds dates
    missing: Missing

    @classmethod
    def of(cls, rows: list[Row], missing: Missing) -> "Shape":
        width = commonest([len(row.cells) for row in rows])
        wide = [row for row in rows if len(row.cells) == width]
        late = wide[len(wide) // 2 :][-30:]
        columns = [[cell for row in late if (cell := row.cells[at]) not in missing] for at in range(min(width, 100))]
        numeric = [at for at, cells in enumerate(columns) if mostly_numbers(cells)]
        return cls(width, numeric, any(cells and mostly_dates(cells) for cells in columns[:1]), missing)

    def fits(self, cells: list[str]) -> bool:
        numbers = (cells[at].strip() for at in self.numeric)
        return (
            len(cells) == self.width
            and all(is_number(cell) or cell in self.missing for cell in numbers)
            and not (self.is_dated and cells[0].startswith("#"))
        )


@dataclass(frozen=True)
class Heading:
    shape: Shape
    header: list[str] | None
    body: list[Row]  # the first rows of data
    first_line: int  # of the data
    titles: int  # lines of text above the table
    header_line: int = 0
    notes: tuple[str, ...] = ()


def commonest(sizes: Collection[int]) -> int:
    """The latest among equals, as titles come first."""
    return Counter(reversed(list(sizes))).most_common(1)[0][0] if sizes else 0


def content(rows: list[Row]) -> list[Row]:
    """Without empty rows and comments, unless all the data begins with #, as colours and item numbers do."""
    rows = [row for row in rows if row.filled and not row.is_rule]
    plain = [row for row in rows if not row.is_comment]

    def is_data(row: Row) -> bool:
        under_header = len(plain) == 1 and row.line > plain[0].line and len(row.cells) == len(plain[0].cells) > 1
        return row.cells[0][1:2].isalnum() or under_header

    if len(rows) > 3 and all(row.is_comment and is_data(row) for row in rows[-3:]):
        return [row for row in rows if not row.is_comment or is_data(row)]
    return plain


def find_heading(source: str, rows: list[Row], header_line: int | None, missing: Missing) -> Heading:
    kept = content(rows)
    shape = Shape.of([row for row in kept if row.line > (header_line or 0)], missing)
    if header_line:
        header = next((row for row in rows if row.line == header_line and row.filled), None)
        if header is None:
            raise EmfitError(f"{source} has nothing on line {header_line}. Check --header.")
    elif not kept:
        raise EmfitError(f"{source} has no data.")
    else:
        header, first = _guess(kept, shape)
        if header_line == 0:
            header, first = None, next(row for row in kept if row is first or len(row.cells) == len(first.cells))
        if header is None:
            header, first = _among_comments(rows, first, shape)
        if header is None or header_line == 0:
            body = [row for row in kept if row.line >= first.line]
            return Heading(shape, None, body, first.line, len(kept) - len(body))
    body = [row for row in kept if row.line > header.line]
    underlined = any(row.line == header.last_line + 1 and row.is_rule for row in rows)
    first_line, titles = header.last_line + 1 + underlined, sum(row.line < header.line for row in kept)
    note = f"Took the numbers on line {header.line} of {source} for names. If they are data, give --header 0."
    is_numbers = header_line and 2 * sum(map(is_number, header.cells)) >= header.filled
    return Heading(shape, header.cells, body, first_line, titles, header.line, (note,) if is_numbers else ())


def _among_comments(rows: list[Row], first: Row, shape: Shape) -> tuple[Row | None, Row]:
    """The header and the first row of data, either of which may begin with #: "#CHROM,POS", "# of rooms,price"."""
    for row in reversed(rows[: rows.index(first)]):
        if not row.is_comment or row.last_line + 1 != first.line or len(row.cells) != len(first.cells):
            break
        if not (shape.numeric and shape.fits(row.cells)):
            is_names = row.filled > 1 and not row.is_prose and (row.cells[0] != "#" or first.cells[0].isdigit())
            return row if is_names or row.cells[0].startswith("# of ") else None, first
        first = row
    return None, first


def _guess(rows: list[Row], shape: Shape) -> tuple[Row | None, Row]:
    """The header, and the first row of data."""
    width, numeric, missing = shape.width, shape.numeric, shape.missing
    wide = [row for row in rows if len(row.cells) == width]
    if not numeric:
        return _guess_over_words(rows, wide)

    def is_data(row: Row) -> bool:
        cells = [row.cells[at] for at in numeric if at < len(row.cells) and row.cells[at]]
        return any(map(is_number, cells)) or (bool(cells) and all(cell in missing for cell in cells))

    first = next((row for row in rows if is_data(row) and (len(row.cells) == width or _all_numbers(row))), wide[0])
    first = next((row for row in rows if row.line > _end_of_preamble(rows, is_data) and is_data(row)), first)
    above, below = rows[: rows.index(first)], rows[rows.index(first) + 1 :]
    header = _header_among(above, first, numeric)
    if header is None and below and _names_with_numbers(first, below, numeric, missing):
        return first, below[0]
    return header, first


def _all_numbers(row: Row) -> bool:
    return all(is_number(cell) for cell in row.cells)


def _end_of_preamble(rows: list[Row], is_data: Callable[[Row], bool]) -> int:
    """The line of a header that has numbers in the titles above it ("Rows:,272"); else beyond the end."""
    titles = list(takewhile(lambda row: not is_number(row.cells[0]), rows[:20]))
    for at, (above, row) in enumerate(pairwise(titles)):
        keyed = all(title.is_prose or title.cells[0].endswith(":") for title in titles[: at + 1] if is_data(title))
        apart = above.last_line + 1 < row.line and all(is_data(title) or title.filled == 1 for title in titles[:at])
        is_names = not is_data(row) and row.filled > 1 and not row.cells[0].endswith(":")
        if is_names and (keyed or apart) and any(map(is_data, titles[: at + 1])):
            return row.line
    return rows[-1].line


def _header_among(above: list[Row], first: Row, numeric: list[int]) -> Row | None:
    """The row of names among those above the first row of numbers."""
    width = len(first.cells)
    named = [row for row in above if len(row.cells) == width and (row.filled > 1 or width == 1 or row.cells[-1])]
    named = [row for row in named if any(row.cells[at] for at in numeric if at < width)]
    if not named:
        near = above[-1] if above and above[-1].last_line + 1 == first.line else None
        return near if near and (near.filled > 1 or (width == 2 and first.cells[0] in ("0", "1"))) else None
    while (
        len(named) > 1 and named[-2].last_line + 1 == named[-1].line and _is_under_header(named[-2], named[-1], numeric)
    ):
        named.pop()
    return named[-1]


def _is_under_header(above: Row, row: Row, numeric: list[int]) -> bool:
    """Whether the lower of two rows of words is units or stray words, which must not pass for names."""
    words = {row.cells[at] for at in numeric if row.cells[at][:1].isalpha()}
    is_title = above.is_prose or above.cells[0].endswith(":") or len(set(above.cells) - {""}) < len(set(row.cells))
    if len(row.cells) == 1:
        is_title = is_title or " " in above.cells[0]
    return not words or (len(words) == 1 and not is_title)


def _names_with_numbers(row: Row, below: list[Row], numeric: list[int], missing: Missing) -> bool:
    """Whether a first row with numbers in it is a header all the same: "dose,10,20", ",0,1" or "2019,2020"."""
    cells = {at: row.cells[at] for at in numeric if at < len(row.cells) and row.cells[at] not in missing}
    if any(cell[0].isalpha() and cell.lower() not in ("inf", "infinity") for cell in cells.values()):
        return True
    if not cells or not all(map(is_whole, cells.values())):
        return False
    labels = [int(cell) for cell in cells.values()]
    counted = labels == list(range(labels[0], labels[0] + len(labels)))
    years = len(labels) > 1 and 1900 <= labels[0] <= 2100
    under = [other.cells[at] for other in below for at in cells if at < len(other.cells)]
    unlike = len(under) > 4 and not any(map(is_whole, under))
    indexed = len(row.cells) > 1 and not row.cells[0] and below[0].cells[0] == "0"
    return counted and (labels[0] == 0 or years) and (unlike or indexed)


def _guess_over_words(rows: list[Row], wide: list[Row]) -> tuple[Row | None, Row]:
    """With no numbers to go by, the first full row is the header unless its cells recur beneath it."""
    if len(wide) > 2:
        apart = wide[0].last_line + 1 < wide[1].line and wide[1].last_line + 1 == wide[2].line
        wide = wide[1:] if wide[0].is_prose or (apart and " " in "".join(wide[0].cells)) else wide
    fullest = max(row.filled for row in wide)
    top = next(row for row in wide if row.filled >= min(fullest, max(2, fullest // 2)))
    for above in rows:
        if above.last_line + 1 == top.line and above.filled > 1 and not above.is_prose and above not in wide:
            return above, top  # of another width, which reading will point out
    below = [row for row in wide if row.line > top.line]
    recurring = sum(any(row.cells[at] == cell for row in below) for at, cell in enumerate(top.cells[:100]) if cell)
    letters = all(len(row.cells) == 1 and len(row.cells[0]) == 1 for row in wide) and top.cells[0] not in "xy"
    is_data = 2 * recurring >= min(top.filled, 100) or letters or mostly_dates(top.cells[:1]) or top.cells == ["NA"]
    return (None, top) if is_data else (top, below[0] if below else top)
