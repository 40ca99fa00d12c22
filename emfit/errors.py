"""What can go wrong, and what is worth a warning. Messages are written for the user."""

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from numbers import Integral


class EmfitError(ValueError):
    """Bad data or a bad model. The message names the place, the cause and the way out."""


class UsageError(EmfitError):
    """Options that are malformed or that contradict each other."""


@dataclass(frozen=True)
class Notice:
    """A warning that goes into the model file."""

    code: str
    message: str


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence offering the choice nearest to a mistyped word, or else the first few choices."""
    known = {choice.casefold(): choice for choice in choices}
    if near := get_close_matches(word.casefold(), known, n=1):
        return f"Did you mean {known[near[0]]!r}?"
    listed = ", ".join(list(known.values())[:20])
    return f"Choose from: {listed}{', ...' if len(known) > 20 else '.'}"


def check_whole(option: str, value: object, least: int) -> None:
    if not isinstance(value, Integral) or int(value) < least:
        raise UsageError(f"{option} must be a whole number from {least} up, not {value!r}.")
