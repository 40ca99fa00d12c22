"""How a command ends when it does not finish: one plain message and a status, never a traceback."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from time import monotonic

from click.exceptions import Exit

from emfit.errors import EmfitError, UsageError
from emfit.report.log import complain, say

BAD_INPUT, BAD_USAGE, NOT_CONVERGED = 1, 2, 3
_ECHO = 1.0  # seconds in which a second signal is taken for the first, passed on by a launcher


@contextmanager
def handled() -> Iterator[None]:
    try:
        with _signals():
            yield
    except BrokenPipeError:
        raise Exit(0) from None
    except (EmfitError, OSError, MemoryError) as error:
        complain(_message(error))
        raise Exit(BAD_USAGE if isinstance(error, UsageError) else BAD_INPUT) from None
    finally:
        _release_streams()


def _message(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "Out of memory. Give a smaller --memory, fewer components or fewer columns."
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    return str(error)


def _release_streams() -> None:
    """Drop what a broken stream still holds, or Python would complain of it on the way out."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            with suppress(OSError):
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


@contextmanager
def _signals() -> Iterator[None]:
    """SIGTERM acts like Ctrl-C, and each ends with its customary status."""
    received: list[tuple[int, float]] = []

    def interrupt(number: int, _: object) -> None:
        if not received or monotonic() > received[-1][1] + _ECHO:
            received.append((number, monotonic()))
            raise KeyboardInterrupt

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {each: signal.signal(each, interrupt) for each in numbers if signal.getsignal(each) != signal.SIG_IGN}
    try:
        yield
    except BaseException as error:
        # A library that is interrupted, in mid-import for one, may raise an error of its own instead.
        if not (received or isinstance(error, KeyboardInterrupt)):
            raise
        say("Interrupted.")
        raise Exit(128 + (received[0][0] if received else signal.SIGINT)) from None
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
