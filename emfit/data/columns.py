"""Readers that turn a column's cells into numbers, block by block, and keep what they learn of the whole."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from emfit.arrays import Floats, Ints
from emfit.data import arrow, dates, spelling
from emfit.data.arrow import Array
from emfit.data.formats.base import Block, quoted
from emfit.data.options import Reading
from emfit.data.spelling import OTHER_MARK, Missing
from emfit.errors import EmfitError

FEW = 12  # whole numbers with no more distinct values than this are symbols by default
_NO_NUMBER = "is not a number. Correct it, give it to --na if it means missing, or leave the column out."


class ReadAgain(Exception):  # noqa: N818
    """A late cell has shown that earlier ones were read in the wrong way."""


@dataclass
class Context:
    """What the readers of all columns share. `marks` and `numeric` are kept for reading again."""

    reading: Reading
    marks: dict[str, str] = field(default_factory=dict)  # the decimal mark of a column, once it is settled
    numeric: set[str] = field(default_factory=set)  # the columns that are numbers, though they begin with words
    plain: set[str] = field(default_factory=set)  # the columns that a table may parse as numbers by itself

    def __post_init__(self) -> None:
        self.missing = Missing(self.reading.na, self.reading.not_na)
        self.decimal, self.usual_decimal = self.reading.decimal, self.reading.usual.get("decimal")


def sample(block: Block, name: str, missing: Missing, size: int = 200) -> list[str]:
    """Some observed cells from all through a block."""
    cells = block.columns[name]

    def spread(pool: Array) -> list[str]:
        picks = np.linspace(0, len(pool) - 1, min(size, len(pool))).astype(np.int64)
        words = [(word or "").strip() for word in arrow.text(arrow.take(pool, picks)).to_pylist()]
        return [word for word in words if word not in missing.words]

    if 2 * len(observed := spread(cells)) > min(size, len(cells)):
        return observed
    return spread(missing.blank_out(arrow.text(cells)).drop_null())


class Counting:
    """Watches a column go from one observed value to the next, to see if it merely counts rows, years or steps."""

    def __init__(self) -> None:
        self._first = self._last = self._usual = np.nan
        self._repeats = 0  # of the first value, at the start
        self._count = self._equal = self._resets = self.changes = 0
        self._is_ladder = True  # as in 1, 1, 1, 2, 2, 2, 3...

    @property
    def could_count(self) -> bool:
        return self._is_ladder or self._equal >= 0.5 * self._count

    @property
    def counts_down(self) -> bool:
        return self._usual < 0 and self.is_counter(may_repeat=True)

    def add(self, values: Floats) -> None:
        with np.errstate(over="ignore", invalid="ignore"):
            is_start = bool(np.isnan(self._first))
            steps = np.diff(values, prepend=self._last)[int(is_start) :]
            if is_start:
                self._first, self._repeats = values[0], int((values != values[0]).argmax()) or len(values)
            if np.isnan(self._usual) and len(steps):
                self._usual = np.sort(steps[:99])[len(steps[:99]) // 2]
            rungs = (np.arange(len(values)) + self._count + (not is_start)) // self._repeats
            self._is_ladder = self._is_ladder and bool((values == self._first + rungs).all())
            self._equal += int((abs(steps - self._usual) <= 1e-6 * abs(self._usual)).sum())
        self._resets += int(((steps < 0) & (values[int(is_start) :] == self._first)).sum())
        self.changes += int(np.count_nonzero(steps))
        self._last, self._count = values[-1], self._count + len(steps)

    def is_counter(self, may_repeat: bool) -> bool:
        """A column that repeats its values is one only if `may_repeat`, as it could also be a code for groups."""
        if self._equal == self._count:
            return self._usual != 0 and self._count >= (2 if abs(self._usual) == 1 else 8)
        restarts = self._equal + self._resets == self._count and self._equal > 0.6 * self._count
        by_ones = abs(self._usual) == 1 and (restarts or self._equal >= 0.85 * self._count)
        return may_repeat and (by_ones or (self._is_ladder and self.changes > 1))


class Numbers:
    def __init__(self, name: str, context: Context) -> None:
        self.name, self._context = name, context
        self.observed, self.is_whole, self.least = 0, True, np.inf
        self.few: dict[float, str] | None = {}  # the values and their spellings, while they are few and whole
        self.counting = Counting()
        self.mark = context.decimal or context.marks.get(name, ".")
        self.is_proved = False  # a cell has been seen that fits this decimal mark alone
        self.doubt: tuple[str, str] | None = None  # the place and text of a cell whose value depends on the mark
        self.has_hundreds = False  # a bare 963 has been seen, beside which 1.120 may well be a thousand and more

    def read(self, block: Block) -> Floats:
        cells = block.columns[self.name]
        values = arrow.floats(cells) if arrow.is_numeric(cells) else self._parse(block, arrow.text(cells))
        if self._context.missing.values:
            values[np.isin(values, self._context.missing.values)] = np.nan
        finite = np.isfinite(values)
        if not finite.all() and np.isinf(values).any():
            block.refuse(np.isinf(values), self.name, "is not a finite number. Correct it, or give it to --na.")
        self._learn(block, values, values if finite.all() else values[finite])
        return values

    def _parse(self, block: Block, cells: Array) -> Floats:
        missing = self._context.missing
        values = None if missing.words - spelling.MISSING else spelling.plain_numbers(cells, self.mark)
        expected = self.mark == "." and (self.is_proved or self._context.usual_decimal != ",")
        if values is None:
            self._context.plain.discard(self.name)
            cells = missing.blank_out(cells)
            values = spelling.plain_numbers(cells, self.mark)
        elif self.few is None and expected:
            self._context.plain.add(self.name)
        if values is not None:
            self._weigh(block, cells[:64] if expected else cells)
            if self.mark == "." and self.has_hundreds and (values % 1 > 0).any():
                self._weigh(block, cells)
            return values
        values, faulty = spelling.written_numbers(cells, self.mark)
        if faulty.any():
            settled = self._context.decimal or self.name in self._context.marks or self.is_proved
            if settled or spelling.written_numbers(cells, ",")[1].sum() >= faulty.sum():
                hint = " If that line has the names, give --header." if faulty[0] and not self.observed else ""
                block.refuse(faulty, self.name, _NO_NUMBER + hint)
            self._context.marks[self.name] = self.mark = ","
            if self.observed:
                raise ReadAgain
            return self._parse(block, cells)
        self._weigh(block, cells)
        return values

    def _weigh(self, block: Block, cells: Array) -> None:
        """Note what valid cells show about the decimal mark."""
        first = (cell for cell in cells[:32].to_pylist() if cell and self.mark in cell)
        self.is_proved = self.is_proved or any(not spelling.is_number(cell, OTHER_MARK[self.mark]) for cell in first)
        if self.is_proved or self._context.decimal:
            return
        self.has_hundreds = self.has_hundreds or bool(arrow.matches(cells, "-?[1-9][0-9][0-9]").any())
        marked = arrow.flags(pc.match_substring_regex(cells, "[.,]"))
        if marked.any():
            self.is_proved = bool((marked & ~arrow.matches(cells, spelling.NUMBER[OTHER_MARK[self.mark]])).any())
            row = int(marked.argmax())
            if self.doubt is None or "," not in self.doubt[1]:
                commas = arrow.flags(pc.match_substring(cells, ","))
                row = int(commas.argmax()) if commas.any() else row
                self.doubt = block.place(row), block.cell(row, self.name)

    def _learn(self, block: Block, values: Floats, seen: Floats) -> None:
        if not len(seen):
            return
        self.observed += len(seen)
        self.is_whole = self.is_whole and bool((seen == np.floor(seen)).all())
        self.least = min(self.least, seen.min()) if self.is_whole else self.least
        if self.few is not None or self.counting.could_count:
            self.counting.add(seen)
        if self.few is not None and self.is_whole and len(set(seen[:1000].tolist())) <= FEW and abs(seen).max() < 2**53:
            fresh = np.unique(seen[~np.isin(seen, list(self.few))])[: FEW + 1].tolist()
            self.few |= {value: block.cell(int((values == value).argmax()), self.name).strip() for value in fresh}
            self.few = self.few if len(self.few) <= FEW else None
        else:
            self.few = None


class Times(Numbers):
    """Numbers to sort by. Those with more digits than a float holds, as in nanoseconds, count from the first."""

    _origin: Array | None = None

    def read(self, block: Block) -> Floats:
        is_first, values = not self.observed, super().read(block)
        if is_first and self.observed and np.nanmax(abs(values)) > 1e9:
            row = int(np.isnan(values).argmin())
            if re.fullmatch("[0-9.]{16,}", block.cell(row, self.name)):
                with suppress(pa.ArrowInvalid):
                    self._origin = self._exact(block, values)[row : row + 1]
        if self._origin is None:
            return values
        self._context.plain.discard(self.name)
        try:
            return arrow.floats(pc.subtract(self._exact(block, values), self._origin[0]))
        except pa.ArrowInvalid:
            return np.asarray(values - arrow.floats(self._origin)[0])

    def _exact(self, block: Block, values: Floats) -> Array:
        cells = pc.utf8_trim_whitespace(arrow.text(block.columns[self.name]))
        return arrow.without(cells, np.isnan(values)).cast(pa.decimal128(36, 12))


def settle_marks(readers: list[Numbers], context: Context) -> None:
    """A column such as 1,234 that leaves its decimal mark open takes that of the others, or else the model's."""
    proved = {reader.mark for reader in readers if reader.is_proved} or set(context.usual_decimal or "")
    doubts = {reader.name: reader.doubt for reader in readers if reader.doubt and not reader.is_proved}
    doubts = {name: doubt for name, doubt in doubts.items() if name not in context.marks}
    if doubts and proved == {","}:
        context.marks |= dict.fromkeys(doubts, ",")
        raise ReadAgain
    with_hundreds = {reader.name for reader in readers if reader.has_hundreds}
    for name, (place, cell) in doubts.items():
        if ("," in cell or name in with_hundreds) and proved != {"."}:
            word, mark = ("comma", ",") if "," in cell else ("point", ".")
            raise EmfitError(
                f"{place}, column {quoted(name)}: the {word} in {quoted(cell)} may mark decimals or thousands. "
                f"Give --decimal {mark} for decimals, or --decimal {OTHER_MARK[mark]} for thousands."
            )


class Symbols:
    """Gives codes in order of first appearance, or in the order of `known`; -1 for a missing cell."""

    def __init__(
        self, name: str, is_missing: Callable[[str], bool], limit: float, known: tuple[str, ...] | None = None
    ) -> None:
        self.name, self._is_missing, self._limit, self._known = name, is_missing, limit, known
        self.codes = {symbol: code for code, symbol in enumerate(known or ())}
        self._by_appearance = {spelling.appearance(symbol): code for symbol, code in self.codes.items()}
        self.observed = 0
        self._first_na: str | None = None  # its place

    def read(self, block: Block) -> Ints:
        words, indices = arrow.encode(block.columns[self.name])
        if self._first_na is None and "NA" in words and len(rows := np.flatnonzero(indices == words.index("NA"))):
            self._first_na = block.place(int(rows[0]))
        codes = np.array([*(self._code(word.strip()) for word in words), -1])
        if (codes == -2).any():
            listed = ", ".join(map(quoted, list(self.codes)[:20])) + ", ..." * (len(self.codes) > 20)
            fault = f"is not among the model's {listed}. Correct it, or give it to --na."
            block.refuse(codes[indices] == -2, self.name, fault)
        if len(self.codes) > self._limit and self._known is None:
            fault = f"takes the column past the limit of {self._limit:,} distinct values. Is it an ID or a measurement?"
            block.refuse(codes[indices] >= self._limit, self.name, fault)
        column: Ints = codes.astype(np.min_scalar_type(-len(self.codes) - 1)).take(indices)
        self.observed += int(np.count_nonzero(column >= 0))
        return column

    def _code(self, word: str) -> int:
        if word in self.codes:
            return self.codes[word]
        if self._is_missing(word):
            return -1
        if (looks := spelling.appearance(word)) in self._by_appearance:
            return self._by_appearance[looks]
        if self._known is None:
            self._by_appearance[looks] = self.codes[word] = len(self.codes)
            return self.codes[word]
        # 1.0 for 1, and TRUE for True, are what a trip through another program makes of them.
        alike = [code for symbol, code in self.codes.items() if _essence(symbol) == _essence(word)]
        return alike[0] if len(alike) == 1 else -2

    def check_na(self) -> None:
        """Among codes of two capitals, NA may well be one."""
        alike = [symbol for symbol in self.codes if re.fullmatch("[A-Z]{2}", symbol)]
        if self._first_na and "NA" not in self.codes and 2 * len(alike) > len(self.codes):
            raise EmfitError(
                f"{self._first_na}, column {quoted(self.name)}: 'NA' may be missing, or a code like "
                f"{quoted(alike[0])}. Give --na NA if it is missing, or --not-na NA if it is a code."
            )

    def sorted(self) -> tuple[tuple[str, ...], Floats]:
        """The symbols, and a table from each code to its symbol's index. Its last entry, for -1, is NaN."""
        symbols = tuple(sorted(self.codes, key=spelling.natural)) if self._known is None else self._known
        indices = {symbol: index for index, symbol in enumerate(symbols)}
        return symbols, np.array([*map(indices.get, self.codes), np.nan])


def _essence(symbol: str) -> str:
    return symbol.lower() if symbol.lower() in ("true", "false") else re.sub(r"(?<=[0-9])[.,]0*$", "", symbol)


class Dates:
    """Gives 2 × rows: a code for the day, or -1, and the seconds since it began."""

    def __init__(self, name: str, context: Context) -> None:
        self.name, self._context = name, context
        self.days: dict[str, int] = {}
        self.observed = 0

    def read(self, block: Block) -> Floats:
        days, seconds = dates.split(self._context.missing.blank_out(arrow.text(block.columns[self.name])))
        words, indices = arrow.encode(days)
        codes = np.array([*(self.days.setdefault(word, len(self.days)) for word in words), -1])
        self.observed += len(days) - days.null_count
        return np.stack([codes[indices], seconds])

    def readings(self) -> list[Floats]:
        """For each way of reading the days, a table from code to seconds, NaN for what is no date."""
        reading = self._context.reading
        tables = dates.readings(list(self.days), reading.date_order, reading.usual.get("date_order"))
        return [np.append(table, np.nan) * dates.DAY for table in tables]


Reader = Numbers | Symbols | Dates
