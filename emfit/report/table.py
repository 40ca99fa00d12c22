"""A table as plain text, which the terminal and the HTML page each lay out in their own way."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Table:
    """The first column labels the rows. Nothing in it is markup, and anything in it may be a user's text."""

    title: str
    header: Sequence[str] = ()  # empty for a table that needs none
    rows: Sequence[Sequence[str]] = ()
    notes: Sequence[str] = ()  # sentences to go beneath
