"""What a caller asks of the reader."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, Union

from numpy.typing import NDArray

from emfit.data.transforms import Transform
from emfit.errors import EmfitError, UsageError

if TYPE_CHECKING:
    import pandas as pd

Source: TypeAlias = Union[str, os.PathLike[str], "pd.DataFrame", "pd.Series[Any]", NDArray[Any], list[Any]]
Kind = Literal["number", "symbol", "auto"]

_CHOICES = {"layout": ("table", "lines"), "decimal": (".", ","), "date_order": ("dmy", "mdy", "ymd")}
_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
_REMEMBERED = ("id", "time", "na", "transform")


@dataclass(frozen=True)
class Reading:
    """How rows are got out of sources. What is None is worked out from the data."""

    id: str | None = None
    time: str | None = None
    na: tuple[str, ...] = ()
    transform: str | None = None
    sheet: str | None = None
    layout: str | None = None
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header: int | None = None  # the line that holds the names; 0 if none does
    date_order: str | None = None

    def __post_init__(self) -> None:
        spellings = self.na if isinstance(self.na, tuple | list | set) else [self.na]
        object.__setattr__(self, "na", tuple(str(spelling) for spelling in spellings if spelling is not None))
        for option, choices in _CHOICES.items():
            if (value := getattr(self, option)) not in (None, *choices):
                listed = " or ".join(map(repr, choices))
                raise UsageError(f"--{option.replace('_', '-')} must be {listed}, not {value!r}.")
        if self.transform is not None:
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

    def remembered(self) -> dict[str, Any]:
        """What a model file keeps under "input"."""
        kept = {option: getattr(self, option) for option in _REMEMBERED} | {"na": list(self.na)}
        return {option: value for option, value in kept.items() if value}

    def over(self, remembered: Mapping[str, Any]) -> "Reading":
        """These options, with a model's remembered ones filling the gaps. An empty id or time means none."""
        kept = {option: remembered[option] for option in _REMEMBERED if remembered.get(option) is not None}
        for option, value in kept.items():
            words = value if option == "na" else [value]
            if not isinstance(words, list | tuple) or not all(isinstance(word, str) for word in words):
                raise EmfitError(f"The model's input.{option} must be {'a list of ' * (option == 'na')}text.")
        try:
            Reading(**kept)
        except UsageError as error:
            raise EmfitError(f"The model's input is faulty: {error}") from None
        gaps = {option: value for option, value in kept.items() if not getattr(self, option)}
        gaps |= {option: None for option in ("id", "time") if getattr(self, option) == ""}
        return replace(self, **gaps)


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
    exclude: tuple[str, ...] = ()
    kind: Kind = "number"  # of the default columns
    default: Literal["numbers", "numbers-else-text", "all"] = "numbers"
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
