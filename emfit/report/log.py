"""Standard error: what was read, warnings and errors. Rich is not needed for these, and so not loaded."""

import logging
import sys
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import click

from emfit.report.progress_bar import ProgressBar
from emfit.report.terminal import Screen, is_terminal


def write_aside(text: str) -> None:
    if sys.stderr is not None:
        with suppress(OSError):  # a log that nobody reads must not cost the result
            click.echo(text, file=sys.stderr, nl=False)


def say(message: str, label: str = "", colour: str | None = None) -> None:
    """One message: wrapped on a terminal, and one line anywhere else, for `grep`."""
    screen = Screen.of(sys.stderr) if sys.stderr else Screen()
    text = screen.legible(label + message)
    if is_terminal(sys.stderr):
        text = textwrap.fill(text, screen.width, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False)
    if label and screen.coloured:
        text = click.style(label, fg=colour, bold=True) + text[len(label) :]
    write_aside(text + "\n")


def warn(message: str) -> None:
    say(message, "Warning: ", "yellow")


def complain(message: str) -> None:
    say(message, "Error: ", "red")


class _Handler(logging.Handler):
    def __init__(self, bar: ProgressBar) -> None:
        super().__init__()
        self._bar = bar

    def emit(self, record: logging.LogRecord) -> None:
        with self._bar.hidden():
            (warn if record.levelno >= logging.WARNING else say)(record.getMessage())


@contextmanager
def reporting(quiet: bool) -> Iterator[ProgressBar]:
    """Show the "emfit" logger's records, and the progress of long work."""
    logger, bar = logging.getLogger("emfit"), ProgressBar(enabled=not quiet and is_terminal(sys.stderr))
    handler, level = _Handler(bar), logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.WARNING if quiet else logging.INFO)
    try:
        yield bar
    finally:
        bar.close()
        logger.removeHandler(handler)
        logger.setLevel(level)
