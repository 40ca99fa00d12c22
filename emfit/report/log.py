"""Standard error: what was read, warnings and errors. Rich is not needed for these, and so not loaded."""

import logging
import shutil
import sys
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import click

from emfit.report.progress_bar import ProgressBar
from emfit.report.terminal import coloured, is_terminal
from emfit.report.text import legible


def say(message: str, label: str = "", colour: str | None = None) -> None:
    """One message: wrapped on a terminal, and one line anywhere else, for `grep`."""
    stream = sys.stderr
    if stream is None:
        return
    lines = [legible(label + message, stream)]
    if is_terminal(stream):
        width = shutil.get_terminal_size().columns
        lines = textwrap.wrap(lines[0], width, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False)
    text = "\n".join(lines)
    if label and coloured(stream):
        text = click.style(label, fg=colour, bold=True) + text[len(label) :]
    with suppress(OSError):  # a log that nobody reads must not cost the result
        click.echo(text, file=stream)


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
