"""What the user asked for, checked before any data is read."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from math import isfinite
from numbers import Real
from typing import Any, Literal

from emfit.data import Reading
from emfit.em import DEFAULT_TOLERANCE
from emfit.errors import UsageError, check_whole, suggestion
from emfit.limits import MAX_COMPONENTS
from emfit.model.latent.base import Latent
from emfit.modelfile.fitted import Fitted
from emfit.search.race import Stepping

CRITERIA = ("bic", "aic", "icl")
_LEAST = {"starts": 1, "seed": 0, "max_iter": 0, "bootstrap": 2, "lrt": 1, "threads": 1}


@dataclass(frozen=True)
class Task:
    """What sets one fitting command apart from the others."""

    name: str
    latent: Latent
    default_columns: Literal["numbers", "numbers-else-text", "all"]
    refuses: tuple[str, ...]  # the options that do not apply to it
    family: str | None = None  # of every column; None leaves that to --family and the data
    tosses: bool = False
    default_k: int | None = None


@dataclass(frozen=True)
class Options:
    k: range | None = None
    criterion: str | None = None
    covariance: str | None = None
    family: tuple[str, ...] = ()  # NAME or COL[,COL]=NAME
    columns: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    successes: str | None = None
    trials: str | int | None = None
    weights: str | None = None
    labels: str | None = None
    noise: bool = False
    init: Fitted | tuple[float, ...] | None = None
    fix: tuple[str, ...] = ()
    starts: int | None = None
    seed: int = 0
    tol: float = DEFAULT_TOLERANCE
    max_iter: int | None = None
    accelerate: bool = True
    explain: bool = False
    se: bool = False
    bootstrap: int | None = None
    lrt: int | None = None
    threads: int | None = None
    memory: int | str | None = None
    scheduler: str | None = None
    reading: Reading = field(default_factory=Reading)

    def __post_init__(self) -> None:
        for name, least in _LEAST.items():
            if (value := getattr(self, name)) is not None:
                check_whole(f"--{name.replace('_', '-')}", value, least)
        if not (isinstance(self.tol, Real) and isfinite(self.tol) and self.tol >= 0):
            raise UsageError(f"--tol must be a number from 0 up, not {self.tol!r}.")
        if self.criterion not in (None, *CRITERIA):
            raise UsageError(f"There is no criterion {self.criterion!r}. {suggestion(str(self.criterion), CRITERIA)}")
        for wrong, message in self._conflicts():
            if wrong:
                raise UsageError(message)

    def _conflicts(self) -> list[tuple[object, str]]:
        one_start = "--init" if self.init else "--explain"
        return [
            (self.tol == 0 and self.max_iter is None, "--tol 0 never stops by itself. Give --max-iter too."),
            (self.fix and not self.init, "--fix holds parameters at their --init values. Give --init too."),
            (self.successes and not self.trials, "--successes needs --trials: a column, or one number for every row."),
            ((self.init or self.explain) and (self.starts or 1) > 1, f"{one_start} means one start. Drop --starts."),
            ((self.init or self.explain) and self.auto, f"{one_start} means one run. Name one --covariance."),
            (self.init and self.lrt, "--lrt compares several k, but --init sets k. Drop one of them."),
            (self.init and self.criterion, "--criterion chooses among several k, but --init sets k. Drop one of them."),
            (self.explain and self.lrt, "--lrt compares several k, but --explain shows one run. Drop one of them."),
        ]

    @property
    def auto(self) -> bool:
        """Whether the covariance structure is to be chosen."""
        return (self.covariance or "").lower() == "auto"

    @property
    def stepping(self) -> Stepping:
        return Stepping(self.accelerate and not self.explain, self.tol, self.max_iter)


def component_range(k: Any) -> range | None:
    """From 3, "3", "1..5", (1, 5) or a range."""
    if k is None:
        return None
    text = f"{k.start}..{k.stop - 1}" if isinstance(k, range) and k.step == 1 else str(k)
    text = "..".join(map(str, k)) if isinstance(k, tuple) else text
    match = re.fullmatch(r"\s*(\d{1,9})(?:\s*(?:\.\.|-|:)\s*(\d{1,9}))?\s*", text)
    if not match or not 1 <= int(match[1]) <= int(match[2] or match[1]):
        raise UsageError(f"-k must be a whole number from 1 up, or a range such as 1..5, not {k!r}.")
    if int(match[2] or match[1]) > MAX_COMPONENTS:
        raise UsageError(f"-k {text} is past the limit of {MAX_COMPONENTS:,} components.")
    return range(int(match[1]), int(match[2] or match[1]) + 1)


def names(value: str | Iterable[Any] | None) -> tuple[str, ...]:
    """From "a,b" or ["a", "b"]. In text, a name that holds a comma is put in double quotes, as in a CSV header."""
    if isinstance(value, str):
        value = (part.strip().strip('"') for part in re.findall(r'\s*"[^"]*"|[^,]+', value))
    return tuple(dict.fromkeys(str(name) for name in (() if value is None else value)))


def family_options(value: str | Iterable[str] | Mapping[str, str] | None) -> tuple[str, ...]:
    """From "poisson", ["a,b=gamma", "c=beta"] or {"a": "gamma"}."""
    if isinstance(value, Mapping):
        return tuple(f'"{column}"={family}' for column, family in value.items())
    return (value,) if isinstance(value, str) else tuple(value or ())
