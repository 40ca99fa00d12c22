"""What the four fitting commands do."""

from collections.abc import Sequence
from typing import Any

from click.exceptions import Exit

from emfit.cli.failures import NOT_CONVERGED
from emfit.cli.output import Output
from emfit.report.log import warn

_LISTS = ("columns", "exclude", "fix")


def run(command: str, files: Sequence[str], output: Output, **options: Any) -> None:
    from emfit.api import open_fit
    from emfit.report.model_file import to_json

    options |= {name: ",".join(options[name]) for name in _LISTS}
    with open_fit(command, files, output.progress, **options) as outcome:
        fitted = outcome.fitted
    output.progress.close()
    with output.text() as stream:
        stream.write(to_json(fitted))
    for notice in fitted.warnings:
        warn(notice.message)
    if not fitted.report["converged"] and options["max_iter"] is None:
        raise Exit(NOT_CONVERGED)
