"""A bar that appears once work has gone on for a while, and leaves nothing behind."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from threading import RLock
from time import monotonic
from typing import TYPE_CHECKING

from emfit.report.terminal import Screen

if TYPE_CHECKING:
    from rich.progress import Progress

_PATIENCE = 0.5  # seconds before the bar first shows
_INTERVAL = 0.1  # seconds between updates


class ProgressBar:
    """An `emfit.progress.Progress`."""

    def __init__(self, enabled: bool) -> None:
        self._enabled, self._lock = enabled, RLock()
        self._due: float | None = None
        self._display: Progress | None = None
        self._stage: tuple[str, bool] | None = None

    def __call__(self, stage: str, done: int, total: int | None = None, detail: str = "") -> None:
        with self._lock:
            now = monotonic()
            self._due = self._due or now + _PATIENCE
            if self._enabled and now >= self._due:
                self._due = now + _INTERVAL
                self._show(stage, done, total, detail)

    def _show(self, stage: str, done: int, total: int | None, detail: str) -> None:
        screen = Screen.of(sys.stderr)
        display = self._display = self._display or _display(screen)
        if (stage, total is None) != self._stage:
            self._stage = stage, total is None
            for task in display.task_ids:
                display.remove_task(task)
            display.add_task(screen.legible(stage), total=total, detail="")
        count = f"{done:,} of {total:,}" if total else f"{done:,}" if done else ""
        display.update(display.task_ids[0], completed=done, total=total, detail=screen.legible(detail) or count)
        display.start()

    @contextmanager
    def hidden(self) -> Iterator[None]:
        """Out of the way of something else to be printed."""
        with self._lock:
            shown, self._display, self._stage = self._display, None, None
            if shown:
                shown.stop()
            yield

    def close(self) -> None:
        with self.hidden():
            self._enabled = False


def _display(screen: Screen) -> "Progress":
    from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeRemainingColumn

    return Progress(
        SpinnerColumn("line"),
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=20),
        TextColumn("{task.fields[detail]}", markup=False),
        TimeRemainingColumn(compact=True),
        console=screen.console(sys.stderr),
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
