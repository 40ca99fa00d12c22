"""How long work reports itself. Nothing below the command line prints.

One-off remarks, such as what was read, go to the standard logger "emfit" at level INFO.
"""

from typing import Protocol


class Progress(Protocol):
    def __call__(self, stage: str, done: int, total: int | None = None, detail: str = "") -> None:
        """So much of a stage is done. Calls may come often, and from any thread."""


def silent(stage: str, done: int, total: int | None = None, detail: str = "") -> None:
    """Report nothing."""
