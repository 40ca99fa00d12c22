"""A bar that appears once work has gone on for a while, and leaves nothing behind."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Event, RLock, Thread
from typing import TYPE_CHECKING

from emfit.report.terminal import Screen

if TYPE_CHECKING:
    from rich.progress import Progress

_PATIENCE = 0.5  # seconds before the bar first shows
_INTERVAL = 0.1  # seconds between updates

_State = tuple[str, int, int | None, str]
_BETWEEN_STAGES: _State = ("Working", 0, None, "")


class ProgressBar:
    """An `emfit.progress.Progress`. Calls only leave word; a thread draws, so the bar moves in silent stretches too."""

    def __init__(self, enabled: bool) -> None:
        self._lock, self._closed = RLock(), Event()
        self._unstarted = [Thread(target=self._keep_drawing, daemon=True)] if enabled else []
        self._latest: _State = _BETWEEN_STAGES
        self._display: Progress | None = None
        self._stage: tuple[str, bool] | None = None

    def __call__(self, stage: str, done: int, total: int | None = None, detail: str = "") -> None:
        self._latest = stage, done, total, detail
        # Not before the first call: a command that is waiting on a pipe must leave the terminal to the other one.
        with suppress(IndexError):
            self._unstarted.pop().start()

    def _keep_drawing(self) -> None:
        pause = _PATIENCE
        while not self._closed.wait(pause):
            pause = _INTERVAL
            with self._lock, suppress(OSError):
                if not self._closed.is_set():
                    self._draw(*self._latest)

    def _draw(self, stage: str, done: int, total: int | None, detail: str) -> None:
        screen = Screen.of(sys.stderr)
        display = self._display = self._display or _display(screen)
        if (stage, total is None) != self._stage:
            self._stage = stage, total is None
            for task in display.task_ids:
                display.remove_task(task)
            display.add_task(screen.legible(stage), total=total, detail="")
        count = f"{done:,} of {total:,}" if total else f"{done:,}" if done else ""
        display.start()
        display.update(
            display.task_ids[0], completed=done, total=total, detail=screen.legible(detail) or count, refresh=True
        )

    @contextmanager
    def hidden(self) -> Iterator[None]:
        """Out of the way of a message, which most often tells that a stage is over."""
        with self._lock:
            shown, self._display, self._stage, self._latest = self._display, None, None, _BETWEEN_STAGES
            if shown:
                shown.stop()
            yield

    def close(self) -> None:
        with self.hidden():
            self._closed.set()


def _display(screen: Screen) -> "Progress":
    from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeRemainingColumn

    return Progress(
        SpinnerColumn("line"),
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=20),
        TextColumn("{task.fields[detail]}", markup=False),
        TimeRemainingColumn(compact=True),
        console=screen.console(sys.stderr),
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
