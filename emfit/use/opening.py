"""Data, read as a model needs it."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from emfit import parallel
from emfit.chunk import Local
from emfit.data import Prepared, Reading, Source, prepare
from emfit.errors import UsageError
from emfit.fitted import Fitted
from emfit.fitting.admission import check_support
from emfit.fitting.plan import Block, request_for
from emfit.progress import Progress, silent

_log = logging.getLogger("emfit")


@contextmanager
def open_for(
    fitted: Fitted,
    sources: Sequence[Source],
    reading: Reading,
    *,
    weights: str | None = None,
    memory: int | str | None = None,
    threads: int | None = None,
    progress: Progress = silent,
) -> Iterator[Prepared]:
    """The model's columns, prepared as it remembers unless `reading` says otherwise, and within its families' support."""
    model = fitted.model
    foreign = {"weights": weights} if model.latent.sequential else {"id": reading.id, "time": reading.time}
    for option, given in foreign.items():
        if given is not None:
            raise UsageError(f"--{option} does not apply to a {model.latent.title}.")
    request, reading = replace(request_for(model), weights=weights), reading.over(fitted.input)
    with parallel.threads(threads), prepare(sources, request, reading, memory, partial(progress, "Reading")) as read:
        for line in read.account.lines():
            _log.info(line)
        check_support([Block.of(block) for block in model.blocks], Local(read.chunks), read)
        yield read
