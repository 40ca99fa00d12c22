"""Which columns are used, and as what. A column's first cells suggest its type, and the whole of it decides."""

import re
import unicodedata
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emfit.arrays import Floats
from emfit.data import arrow, limits
from emfit.data.columns import Context, Dates, Numbers, ReadAgain, Reader, Symbols, sample
from emfit.data.dates import mostly_dates
from emfit.data.formats.base import Block, Table, as_argument, quoted
from emfit.data.options import Reading, Request, Wanted
from emfit.data.spelling import mostly_numbers
from emfit.errors import EmfitError, Notice, UsageError
from emfit.model.cells import Column

_ID_NAME = re.compile(
    r"(?i:(.*[ _.-])?(id|uuid|guid)|id[ _.-].*|index|idx|row[ _.]?(names?|num(ber)?|no)?|no\.|#|unnamed: 0(\.\d+)?"
    r"|\.\.\.1|__index_level_\d+__|(unix[ _]?)?time[ _]?stamp|date(time)?)|.*[a-z](ID|Id)"
)
TEXT, DATES, ID, COUNTER = "text", "dates", "an ID", "a counter"
_SHORT_TABLE = 30  # rows


class ColumnReader:
    """A column that may be modelled. Its values are staged under `key`."""

    def __init__(self, wanted: Wanted, name: str, request: Request, context: Context) -> None:
        self.wanted, self.name, self.key = wanted, name, f"column {name}"
        self._request, self._context = request, context
        self._is_default = wanted not in (*request.columns, *request.given)
        self.reader: Reader | None = None
        self.why_not: str | None = None
        self.fault: EmfitError | None = None  # which matters only if no other column is left
        self._as_numbers: Numbers | None = None  # a second reading, if need be, to see whether it is a counter
        self.is_index = False  # it is the first of several, and the header gave it no name
        if wanted.symbols is not None or (not self._is_default and wanted.kind == "symbol"):
            self.reader = self._symbols()

    def _symbols(self) -> Symbols:
        return Symbols(self.name, self._context.missing.__contains__, limits.SYMBOLS, self.wanted.symbols)

    def read(self, block: Block) -> NDArray[Any] | None:
        """None while its type is unknown, or once it is sure to be skipped."""
        if self.reader is None and self.why_not is None:
            self._guess(block)
        elif self.why_not == TEXT:
            self._check_still_text(block)
        if self._as_numbers and self._as_numbers is not self.reader:
            try:
                self._as_numbers.read(block)
            except EmfitError:
                self._as_numbers = None
            self._context.plain.discard(self.name)  # symbols must stay as typed
        try:
            return self.reader.read(block) if self.reader else None
        except EmfitError as error:
            if not (self.why_not or (self._is_default and isinstance(self.reader, Symbols))):
                raise
            self.reader, self.why_not, self.fault = None, self.why_not or ID, error
            return None

    def _guess(self, block: Block) -> None:
        if not (cells := sample(block, self.name, self._context.missing)):
            return
        typed = arrow.is_numeric(block.columns[self.name])
        numeric = typed or self.name in self._context.numeric or mostly_numbers(cells)
        numeric |= not self._is_default and self.wanted.kind == "number"
        if self._is_default and mostly_dates(cells):
            self.why_not = DATES
            return
        if self._is_default and self._looks_like_id(cells, numeric):
            self.why_not = ID
        if self._is_default and not numeric and (self._request.default == "numbers" or self.wanted.kind == "number"):
            self.why_not = self.why_not or TEXT
        else:
            self._as_numbers = Numbers(self.name, self._context) if numeric else None
            self.reader = self._as_numbers if numeric and self.wanted.kind != "symbol" else self._symbols()

    def _looks_like_id(self, cells: list[str], numeric: bool) -> bool:
        if numeric and not all(re.fullmatch(r"[^.,]*([.,]0)?", cell) for cell in cells):
            return False
        coded = numeric and any(re.fullmatch("0[0-9]{2,}|[0-9]{16,}", cell) for cell in cells)
        return self.is_index or coded or _ID_NAME.fullmatch(self.name) is not None

    def _check_still_text(self, block: Block) -> None:
        cells = sample(block, self.name, self._context.missing, 32)
        if len(set(cells)) > 16 and mostly_numbers(cells):
            self._context.numeric.add(self.name)
            raise ReadAgain

    def reason_to_skip(self, has_numbers: bool) -> str | None:
        """Once all is read. With `has_numbers`, text is not wanted."""
        if self.why_not or not self._is_default:
            return self.why_not
        numbers = self._as_numbers
        if numbers and numbers.counting.is_counter(numbers.few is None or bool(self._context.reading.id)):
            return COUNTER
        if not isinstance(self.reader, Symbols):
            return None
        if len(self.reader.codes) > max(0.8 * self.reader.observed, 10):
            return ID
        return TEXT if has_numbers else None


class GivenReader(ColumnReader):
    """A column that the model is conditional on. Numbers stay numbers however few they are, and dates become days."""

    def __init__(self, wanted: Wanted, name: str, request: Request, context: Context) -> None:
        super().__init__(wanted, name, request, context)
        self.key = f"given {wanted.name}"

    def _guess(self, block: Block) -> None:
        if cells := sample(block, self.name, self._context.missing):
            if self.wanted.kind == "date" or are_dates(cells):
                self.reader = Dates(self.name, self._context)
            elif self.wanted.kind == "number" or self.name in self._context.numeric or mostly_numbers(cells):
                self.reader = Numbers(self.name, self._context)
            else:
                self.reader = self._symbols()


def are_dates(cells: list[str]) -> bool:
    """Other than as 20240331, which is a number too."""
    return mostly_dates(cells) and not all(map(str.isdigit, cells))


def column_readers(table: Table, taken: set[str], request: Request, context: Context) -> list[ColumnReader]:
    """The columns asked for, or else all that have no other role."""
    excluded = {table.find(name) for name in request.exclude}
    taken = taken | {table.find(one.name) for one in request.given}
    defaults = [Wanted(name, request.kind) for name in table.names if name not in taken and request.default != "none"]
    found = [ColumnReader(one, table.find(one.name), request, context) for one in request.columns or defaults]
    for one in found:
        first_nameless = one.name == table.names[0] and one.name in table.nameless
        one.is_index = first_nameless and len(table.nameless) < len(table.names)
    return [one for one in found if one.name not in excluded]


def given_readers(table: Table, request: Request, context: Context) -> list[ColumnReader]:
    """One for each given column that is not modelled too, of the kind that suits all its uses."""
    merged = {one.name: one for one in request.columns}
    for one in request.given:
        other = merged.setdefault(one.name, one)
        if "symbol" in (kinds := {one.kind, other.kind}) and kinds & {"number", "date"}:
            raise UsageError(f"Column {quoted(one.name)} cannot be both symbols and numbers. Use it in one way.")
        merged[one.name] = one if other.kind == "covariate" or one.kind == "date" else other
    modelled = {one.name for one in request.columns}
    wanted = [one for one in merged.values() if one.name not in modelled]
    return [GivenReader(one, table.find(one.name), request, context) for one in wanted]


@dataclass(frozen=True)
class UsedColumn:
    """A column of the chunks, and how its staged values become theirs."""

    column: Column
    source: ColumnReader
    levels: Floats | None = None  # for numbers that became symbols
    recode: Floats | None = None  # for symbols

    @property
    def name(self) -> str:
        """In the table. The caller knows it as `column.name`, the spelling that it asked for."""
        return self.source.name

    def values(self, staged: NDArray[Any]) -> Floats:
        if self.levels is not None:
            return np.where(np.isnan(staged), np.nan, np.searchsorted(self.levels, staged))
        return staged if self.recode is None else self.recode.take(staged)


@dataclass
class ColumnChoice:
    modelled: list[UsedColumn] = field(default_factory=list)
    given: list[UsedColumn] = field(default_factory=list)  # but for those that are modelled too
    skipped: dict[str, str] = field(default_factory=dict)
    counts: list[str] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)

    @property
    def used(self) -> list[UsedColumn]:
        return [*self.modelled, *self.given]


def choose_columns(
    found: list[ColumnReader], given: list[ColumnReader], table: Table, request: Request, reading: Reading
) -> ColumnChoice:
    """Decide, now that every cell has been seen."""
    found = [c for c in found if request.columns or c.reader or c.why_not or c.name not in table.nameless]
    has_numbers = any(isinstance(c.reader, Numbers) and not c.reason_to_skip(False) for c in found)
    reasons = {c: c.reason_to_skip(has_numbers and request.default != "all") for c in found}
    used = [c for c in found if not reasons[c]]
    for last_resort in COUNTER, ID:
        used = used or [c for c in found if reasons[c] == last_resort and c.reader]
    choice = ColumnChoice(skipped={c.name: why for c, why in reasons.items() if why and c not in used})
    if not used and request.default != "none":
        if fault := next((c.fault for c in found if c.fault), None):
            raise fault
        listed = "; ".join(f"{quoted(name)} is {why}" for name, why in list(choice.skipped.items())[:8])
        way_out = "Name one with --columns" + "; emfit mix takes text" * (TEXT in choice.skipped.values())
        raise EmfitError(f"{table.name} has no numeric column to use{f' ({listed})' * bool(listed)}. {way_out}.")
    if not request.keep_rows:
        _refuse_empty(table, used, given)
    numbers = [c.reader for c in used if isinstance(c.reader, Numbers)]
    stay_numbers = bool(reading.transform) and all(reader.few is not None for reader in numbers)
    covariates = {one.name for one in request.given if one.kind != "symbol"}
    choice.modelled = [_use(c, stay_numbers or c.wanted.name in covariates) for c in used]
    choice.given = [_use(c, True) for c in given]
    choice.counts = [reader.name for reader in numbers if reader.is_whole and 0 <= reader.least < np.inf]
    if len(used) == len(choice.counts) == 1 and not (request.sequential or request.weights or request.columns):
        _refuse_frequencies(table, used[0], [c.reader for c in found if c not in used and reasons[c] == COUNTER])
    if not request.columns:
        choice.notices = _group_codes(numbers, choice.modelled, request.sequential)
    if not request.keep_rows:
        choice.notices += [notice for one in choice.modelled for notice in _similar_symbols(one.column)]
    if reading.depends_on_order(request) and reading.time is None:
        choice.notices += _falling([c.reader for c in found if c not in used and isinstance(c.reader, Numbers)])
    return choice


def _refuse_empty(table: Table, used: list[ColumnReader], given: list[ColumnReader]) -> None:
    if empty := [c.name for c in used if not (c.reader and c.reader.observed)]:
        fault = f"column {quoted(empty[0])} is empty. Leave it"
        fault = f"{len(empty):,} columns are empty. Leave them" if empty[1:] else fault
        raise EmfitError(f"{table.name}: {fault} out with --exclude {as_argument(empty)}")
    if empty := [c.name for c in given if not (c.reader and c.reader.observed)]:
        raise EmfitError(f"{table.name}: column {quoted(empty[0])} is empty, so the model cannot depend on it.")


def _use(source: ColumnReader, stay_numbers: bool) -> UsedColumn:
    reader, plain = source.reader, UsedColumn(Column(source.wanted.name), source)
    if isinstance(reader, Symbols):
        symbols, recode = reader.sorted()
        return replace(plain, column=Column(source.wanted.name, symbols), recode=recode)
    if isinstance(reader, Numbers) and reader.few and source.wanted.kind == "auto" and not stay_numbers:
        levels = sorted(reader.few)
        symbols = tuple(reader.few[level] for level in levels)
        return replace(plain, column=Column(source.wanted.name, symbols), levels=np.array(levels))
    return plain


def _refuse_frequencies(table: Table, used: ColumnReader, counters: list[Reader | None]) -> None:
    """In a short table of 0, 1, 2... beside counts, the counter may well be the data, and the counts how often."""
    for counter in counters:
        from_zero = isinstance(counter, Numbers) and counter.least == 0 and counter.observed <= _SHORT_TABLE
        if counter and (from_zero or used.name.casefold().startswith("freq")):
            name = quoted(used.name)
            raise EmfitError(
                f"{table.name} may be a frequency table of {quoted(counter.name)}. If it is, give --weights {name}."
                f" If {name} holds the values to fit, give --columns {name}."
            )


def _similar_symbols(column: Column) -> list[Notice]:
    """Such as "Yes" and "yes." among a few answers. Short codes such as Aa and aa differ on purpose."""
    seen: dict[str, str] = {}
    for symbol in column.symbols if column.symbols and len(column.symbols) <= 100 else ():
        other = seen.setdefault(unicodedata.normalize("NFKC", symbol).casefold().rstrip("."), symbol)
        if other != symbol and len(symbol) > 2:
            message = (
                f"Column {quoted(column.name)} has both {quoted(other)} and {quoted(symbol)}, "
                "which count as different symbols. If they mean the same, spell them alike."
            )
            return [Notice("similar_symbols", message)]
    return []


def _falling(skipped: list[Numbers]) -> list[Notice]:
    message = "Column {} counts down, so the rows may be newest first. If they are, give it to --time."
    return [Notice("falling_counter", message.format(quoted(one.name))) for one in skipped if one.counting.counts_down]


def _group_codes(numbers: list[Numbers], chosen: list[UsedColumn], sequential: bool) -> list[Notice]:
    """Few whole values among measurements; or, as symbols in a series, in one stretch each."""
    if all(reader.few is not None for reader in numbers):
        return []
    symbolic = {one.name for one in chosen if one.column.symbols}
    return [
        Notice(
            "group_code",
            f"Column {quoted(reader.name)} has only {len(reader.few)} whole values, like a code for groups. "
            f"If it is one, give it to {'--id or ' * sequential}--exclude.",
        )
        for reader in numbers
        if reader.few
        and 1 < len(reader.few) <= reader.observed / 5
        and (reader.name not in symbolic or (sequential and reader.counting.changes < len(reader.few)))
    ]
