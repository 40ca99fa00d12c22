"""What a stream can show."""

import os
from typing import TYPE_CHECKING, TextIO

if TYPE_CHECKING:
    from rich.console import Console


def is_terminal(stream: TextIO | None) -> bool:
    return stream is not None and stream.isatty()


def coloured(stream: TextIO) -> bool:
    return is_terminal(stream) and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def console_for(stream: TextIO) -> "Console":
    """A Rich console that takes all text literally."""
    from rich.console import Console

    return Console(
        file=stream,
        force_terminal=is_terminal(stream),
        color_system="auto" if coloured(stream) else None,
        markup=False,
        emoji=False,
        highlight=False,
    )
