"""What a caller asks of the reader."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from itertools import combinations
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, Union

from numpy.typing import NDArray

from emfit.data.transforms import Transform
from emfit.errors import EmfitError, UsageError

if TYPE_CHECKING:
    import pandas as pd

Source: TypeAlias = Union[str, os.PathLike[str], "pd.DataFrame", "pd.Series[Any]", NDArray[Any], list[Any]]
# A modelled "auto" column is symbols if it is text or has few whole values. A given "covariate" only if it is text.
Kind = Literal["number", "symbol", "auto", "covariate", "date"]

_CHOICES = {"layout": ("table", "lines"), "decimal": (".", ","), "date_order": ("dmy", "mdy", "ymd")}
_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
# The options that settle a question about one file's form. The others say what the data means.
_OF_FORM = ("sheet", "layout", "separator", "decimal", "encoding", "header", "date_order")
_LISTS = ("na", "not_na")


@dataclass(frozen=True)
class Reading:
    """How rows are got out of sources. What is None is worked out from the data."""

    id: str | None = None
    time: str | None = None
    na: tuple[str, ...] = ()
    not_na: tuple[str, ...] = ()
    transform: str | None = None
    sheet: str | None = None
    layout: str | None = None
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header: int | None = None  # the line that holds the names; 0 if none does
    date_order: str | None = None

    def __post_init__(self) -> None:
        for option in _LISTS:
            words = value if isinstance(value := getattr(self, option), tuple | list | set) else [value]
            object.__setattr__(self, option, tuple(str(word) for word in words if word is not None))
        if both := set(self.na) & set(self.not_na):
            raise UsageError(f"{min(both)!r} is given to both --na and --not-na. Drop one.")
        for option, choices in _CHOICES.items():
            if (value := getattr(self, option)) not in (None, *choices):
                listed = " or ".join(map(repr, choices))
                raise UsageError(f"--{option.replace('_', '-')} must be {listed}, not {value!r}.")
        if self.transform:
            Transform.parse(self.transform)
        if (mark := self.delimiter) is not None and (len(mark.encode()) != 1 or mark in '"\r\n\0'):
            raise UsageError(f"--separator must be one ASCII character, 'tab' or 'space', not {self.separator!r}.")
        if self.header is not None and not (isinstance(self.header, int) and self.header >= 0):
            raise UsageError(f"--header must be a line number, or 0 for no header, not {self.header!r}.")
        if self.id and self.id == self.time:
            raise UsageError("--id and --time must name different columns.")
        try:
            "".encode(self.encoding or "utf-8")
        except (LookupError, ValueError):
            raise UsageError(f"--encoding: {self.encoding!r} is unknown. Try utf-8, utf-16 or cp1252.") from None

    @property
    def delimiter(self) -> str | None:
        """The separator as a character."""
        return self.separator and _SEPARATORS.get(self.separator.lower(), self.separator)

    def depends_on_order(self, request: "Request") -> bool:
        """Whether the result would change with the order of the rows."""
        return request.sequential or bool(self.transform and Transform.parse(self.transform).is_change)

    @property
    def usual(self) -> Mapping[str, Any]:
        """The form of the data that a model was fitted to. It answers only what a new file leaves open."""
        return {}

    def attempts(self) -> list["Reading"]:
        """The ways to open a file, with ever less of the usual form. Cells are read under these options alone."""
        form = [pair for pair in self.usual.items() if pair[0] not in ("date_order", "encoding", "exclude")]
        parts = [dict(part) for size in range(len(form), -1, -1) for part in combinations(form, size)]
        parts.sort(key=lambda part: "first_row" in part)  # rows that are valid are never skipped unasked
        return [replace(self, **part) for part in parts]

    def remembered(self) -> dict[str, Any]:
        """What a model file keeps under "input"."""
        given = {each.name: getattr(self, each.name) for each in fields(Reading)}
        given = {option: value for option, value in given.items() if value not in (None, "", ())}
        return {option: list(v) if isinstance(v, tuple) else v for option, v in {**self.usual, **given}.items()}

    def over(self, remembered: Mapping[str, Any]) -> "Reading":
        """These options, with a model's remembered ones filling the gaps. An empty option means none."""
        mine = {each.name: getattr(self, each.name) for each in fields(Reading)}
        kept = {option: remembered[option] for option in (*mine, "exclude") if remembered.get(option) is not None}
        for option, value in kept.items():
            listed = option in (*_LISTS, "exclude")
            words = value if listed else [value]
            if not isinstance(words, list | tuple) or not all(type(word) in (str, int) for word in words):
                raise EmfitError(f"The model's input.{option} must be {'a list of ' * listed}text.")
        usual = {option: kept.pop(option) for option in (*_OF_FORM, "exclude") if option in kept}
        try:
            Reading(**kept, **{option: value for option, value in usual.items() if option in mine})
        except (UsageError, TypeError, AttributeError) as error:
            raise EmfitError(f"The model's input is faulty: {error}") from None
        merged = mine | {option: value for option, value in kept.items() if mine[option] in (None, ())}
        for option in "na", "not_na":
            theirs = [word for word in kept.get(option, ()) if word not in (*self.na, *self.not_na)]
            merged[option] = (*theirs, *mine[option])
        return _Recalled(**merged, form={option: value for option, value in usual.items() if mine.get(option) is None})


@dataclass(frozen=True)
class _Recalled(Reading):
    form: Mapping[str, Any] = field(default_factory=dict, hash=False)

    @property
    def usual(self) -> Mapping[str, Any]:
        return self.form


@dataclass(frozen=True)
class Wanted:
    """A column asked for by name. With `symbols`, codes follow their order and any other symbol is an error."""

    name: str
    kind: Kind
    symbols: tuple[str, ...] | None = None


@dataclass(frozen=True)
class Request:
    """Which columns to read, as what."""

    columns: tuple[Wanted, ...] = ()  # empty for the default columns
    given: tuple[Wanted, ...] = ()  # those that the model is conditional on
    exclude: tuple[str, ...] = ()
    kind: Kind = "number"  # of the default columns
    default: Literal["numbers", "numbers-else-text", "all", "none"] = "numbers"
    unit: Literal["row", "group", "sequence"] = "row"  # what the model takes to be independent
    tosses: bool = False  # coin tosses, which become the columns heads and tosses
    weights: str | None = None
    labels: str | None = None
    label_names: tuple[str, ...] | None = None
    keep_rows: bool = False  # a model is being applied, so a column may be empty

    @property
    def sequential(self) -> bool:
        """Whether rows are steps in time."""
        return self.unit == "sequence"
