"""What the commands that use a model share."""

import re
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from itertools import chain
from typing import TYPE_CHECKING, Any

from emfit.cli.frame import Decorator, together
from emfit.cli.options import files_argument, model_argument, reading_of, reading_options, resource_options
from emfit.cli.output import Output
from emfit.report.text import inert

if TYPE_CHECKING:
    from emfit.apply.opening import Applied
    from emfit.modelfile.fitted import Fitted

model_and_files: Decorator = together(model_argument, files_argument)
data_options: Decorator = together(reading_options(), resource_options)


def opened(
    fitted: "Fitted", files: Sequence[str], output: Output, options: dict[str, Any]
) -> "AbstractContextManager[Applied]":
    from emfit.apply.opening import applying

    others = {name: options.get(name) for name in ("weights", "memory", "threads")}
    return applying(fitted, files, reading_of(options), progress=output.progress, **others)


def write(tables: Iterable[Any], output: Output) -> None:
    from emfit.report.records import WRITERS

    pieces = WRITERS[output.format or "csv"](tables)
    first = next(pieces)  # whatever is wrong with the data comes to light here, before a byte goes out
    with output.binary() as stream:
        for piece in chain([first], pieces):
            stream.write(_for_terminal(piece) if output.to_terminal else piece)


def _for_terminal(piece: bytes) -> bytes:
    return re.sub("[^\t\n -~]+", lambda unusual: inert(unusual[0]), piece.decode(errors="replace")).encode()
