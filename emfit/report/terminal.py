"""What a stream can show."""

import os
import re
import sys
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, TextIO
from unicodedata import normalize

from emfit.report.text import inert

if TYPE_CHECKING:
    from rich.console import Console

_NARROWEST = 30
_SPELLED = {
    **{"π": "pi", "θ": "theta", "μ": "mu", "σ": "sigma", "γ": "gamma", "ξ": "xi", "α": "alpha", "β": "beta"},
    **{"λ": "lambda", "Σ": "Sum", "±": "+/-", "×": "x", "·": "*", "−": "-", "–": "-", "′": "'", "²": "^2"},
    **{"≤": "<=", "≥": ">=", "→": "->", "←": "<-", "…": "...", "√": "sqrt", "ᵀ": "^T"},
}


def is_terminal(stream: TextIO | None) -> bool:
    return stream is not None and stream.isatty()


def _obeys_escape_codes() -> bool:
    if sys.platform == "win32":
        from rich.console import detect_legacy_windows

        return not detect_legacy_windows()
    return os.environ.get("TERM") != "dumb"


@dataclass(frozen=True)
class Screen:
    """By default, a text file."""

    width: int = 80
    encoding: str = "utf-8"
    coloured: bool = False

    @classmethod
    def of(cls, stream: TextIO) -> "Screen":
        width = int(columns) if (columns := os.environ.get("COLUMNS", "")).isdecimal() else 0
        with suppress(OSError, ValueError):
            width = width or os.get_terminal_size(stream.fileno()).columns
        coloured = is_terminal(stream) and not os.environ.get("NO_COLOR") and _obeys_escape_codes()
        return cls(max(width or cls.width, _NARROWEST), stream.encoding or cls.encoding, coloured)

    def carries(self, text: str) -> bool:
        return text.encode(self.encoding, "ignore").decode(self.encoding) == text

    def legible(self, text: str) -> str:
        """Inert, and in characters that the stream can carry."""

        def carried(match: re.Match[str]) -> str:
            spelled = match[0] if self.carries(match[0]) else _SPELLED.get(match[0], normalize("NFKC", match[0]))
            return spelled.encode(self.encoding, "backslashreplace").decode(self.encoding)

        return re.sub("[^ -~]", carried, inert(text))

    def console(self, stream: TextIO) -> "Console":
        """A Rich console that takes all text literally."""
        from rich.console import Console

        return Console(
            file=stream,
            width=self.width,
            height=25,  # without one, Rich overrides the width on a dumb terminal
            force_terminal=self.coloured or is_terminal(stream),
            color_system="standard" if self.coloured else None,
            markup=False,
            emoji=False,
            highlight=False,
        )
