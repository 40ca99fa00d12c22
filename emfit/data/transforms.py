"""What is done to the columns of numbers before a model sees them: limits, tracks and transforms."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from emfit.arrays import Floats
from emfit.data.spelling import names, value_of
from emfit.errors import UsageError, suggestion

Value = TypeVar("Value")

TRACK_COLUMNS = ("step", "turn")
_NAMES = ("log", "diff", "logreturn", "asinh")
_EARTH_RADIUS = 6_371_008.8  # metres, the mean


@dataclass(frozen=True)
class Transform:
    name: str
    cofactor: float = 1.0

    @classmethod
    def parse(cls, text: str) -> "Transform":
        name, colon, cofactor = text.strip().lower().partition(":")
        if name not in _NAMES:
            raise UsageError(f"--transform: there is no transform {name!r}. {suggestion(name, _NAMES)}")
        if not colon:
            return cls(name)
        try:
            if name == "asinh" and 0 < float(cofactor) < math.inf:
                return cls(name, float(cofactor))
        except ValueError:
            pass
        raise UsageError(f"--transform {text!r}: only asinh takes a cofactor, a positive number as in asinh:5.")

    def __str__(self) -> str:
        return self.name + f":{self.cofactor:g}" * (self.cofactor != 1)

    @property
    def is_change(self) -> bool:
        """Whether the model sees each row less the one before it."""
        return self.name in ("diff", "logreturn")

    @property
    def suffix(self) -> str:
        """What a column's name gains when it holds changes."""
        return f"_{self.name}" if self.is_change else ""

    def label(self, column: str) -> str:
        """What a column is called once it is transformed, as in "log(price)"."""
        return f"{self.name}({column}{f'/{self.cofactor:g}' * (self.cofactor != 1)})"

    @property
    def needs_positive(self) -> bool:
        return self.name in ("log", "logreturn")

    def apply(self, values: Floats) -> Floats:
        """Each value on the model's scale, before any differencing."""
        if self.needs_positive:
            return np.log(values)
        return np.arcsinh(values / self.cofactor) if self.name == "asinh" else values

    def invert(self, values: Floats) -> Floats:
        """A model's values in the data's own units. Changes stay changes."""
        if self.is_change:
            return values
        return np.exp(values) if self.name == "log" else np.sinh(values) * self.cofactor


def assignments(option: str | Iterable[str] | None) -> Iterator[tuple[tuple[str, ...], str]]:
    """The columns and the value in each text of the form [COL[,COL]=]VALUE."""
    for text in filter(None, [option] if isinstance(option, str) else option or ()):
        columns, _, value = text.rpartition("=")
        yield names(columns), value


@dataclass(frozen=True)
class ByColumn(Generic[Value]):
    """An option's value for each column. As elsewhere, the case of a name counts only where it must."""

    named: Mapping[str, Value] = field(default_factory=dict)
    others: Value | None = None

    def __bool__(self) -> bool:
        return bool(self.named) or self.others is not None

    def key(self, column: str) -> str | None:
        """The name under which a column was given a value of its own."""
        alike = (name for name in self.named if name.casefold() == column.casefold())
        return column if column in self.named else next(alike, None)

    def of(self, column: str) -> Value | None:
        return self.others if (name := self.key(column)) is None else self.named[name]


def _by_column(flag: str, pairs: Iterable[tuple[tuple[str, ...], Value]]) -> tuple[dict[str, Value], Value | None]:
    values: dict[str, Value] = {}
    for columns, value in pairs:
        for column in columns or [""]:
            if values.setdefault(column, value) != value:
                whom = f"Column {column!r} is given two values" if column else "Only one value can go without columns"
                raise UsageError(f"{flag}: {whom}. Write one for each column, as COL=VALUE.")
    others = values.pop("", None)
    return values, others


class Transforms(ByColumn[Transform]):
    """The transform of each column of numbers."""

    @classmethod
    def parse(cls, option: str | Iterable[str] | None) -> "Transforms":
        return cls(*_by_column("--transform", ((c, Transform.parse(name)) for c, name in assignments(option))))

    @property
    def change(self) -> Transform | None:
        """One of those that take differences, and so leave out each sequence's first row."""
        return next((each for each in (self.others, *self.named.values()) if each and each.is_change), None)

    @property
    def has_change(self) -> bool:
        return self.change is not None


def detection_limits(option: Iterable[str]) -> ByColumn[tuple[float, float]]:
    """From texts such as load=50..750000, with either end optional."""

    def ends(text: str) -> tuple[float, float]:
        low, dots, high = (part.strip() for part in text.partition(".."))
        least, most = value_of(low) if low else -math.inf, value_of(high) if high else math.inf
        if least is None or most is None or not (dots and (low or high)):
            raise UsageError(f"--limits takes COL=LOW..HIGH, as in load=50..750000, or hours=0.. and not {text!r}.")
        if least >= most:
            raise UsageError(f"--limits {text}: the limits are on the wrong sides. The lower one comes first.")
        return least, most

    return ByColumn(*_by_column("--limits", ((columns, ends(text)) for columns, text in assignments(option))))


def latitude_among(columns: tuple[str, ...]) -> int | None:
    """Which of two columns is the latitude, if their names show them to be a longitude and a latitude."""
    words = [set(re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())) for name in columns]
    is_latitude = [bool(each & {"lat", "latitude"}) for each in words]
    is_longitude = [bool(each & {"lon", "long", "lng", "longitude"}) for each in words]
    return next((at for at in (0, 1) if is_latitude[at] and is_longitude[1 - at]), None)


def steps_and_turns(now: Floats, before: Floats, earlier: Floats, latitude: int | None) -> Floats:
    """From positions as 2 × rows: the length of the move to `now`, and its anticlockwise turn from the move before.

    A move of no length has no direction, so the turns into and out of it are missing.
    """
    with np.errstate(over="ignore", invalid="ignore"):  # vast values are refused later, with their line
        ahead, behind = (_move(before, end, latitude) for end in (now, earlier))
        turning = -ahead * behind.conj()
    return np.array([abs(ahead), np.where(turning == 0, np.nan, np.angle(turning + 0j))])


def _move(start: Floats, end: Floats, latitude: int | None) -> NDArray[np.complex128]:
    """East + i north. On the globe it has the length of the great circle, and the direction in which that sets out."""
    if latitude is None:
        return np.asarray(end[0] - start[0] + 1j * (end[1] - start[1]))
    first, last, east = np.radians([start[latitude], end[latitude], end[1 - latitude] - start[1 - latitude]])
    spread = np.cos(last) * np.sin(east / 2) ** 2
    arc = 2 * np.arcsin(np.sqrt(np.minimum(np.sin((last - first) / 2) ** 2 + np.cos(first) * spread, 1)))
    heading = np.arctan2(np.sin(last - first) + 2 * np.sin(first) * spread, np.cos(last) * np.sin(east))
    return np.asarray(_EARTH_RADIUS * arc * np.exp(1j * heading))
