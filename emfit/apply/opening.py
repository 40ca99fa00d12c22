"""Data, read as a model needs it."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from emfit import parallel
from emfit.data import NoColumnError, Prepared, Reading, Source, Transform, Wanted, prepare
from emfit.data.survey import Survey, request_for
from emfit.errors import EmfitError, UsageError, check_whole
from emfit.model.chunks import Local
from emfit.model.model import Model
from emfit.modelfile.fitted import Fitted
from emfit.progress import Progress, silent

_log = logging.getLogger("emfit")
_ROLES = {
    "id": ("tell sequences apart", "take the rows as one sequence"),
    "time": ("sort the rows", "take the rows in the file's order"),
}


@dataclass(frozen=True)
class Applied:
    """A model beside open data."""

    fitted: Fitted
    read: Prepared
    reading: Reading  # with what the model remembers
    n_observations: float

    @property
    def model(self) -> Model:
        return self.fitted.model

    @property
    def transform(self) -> Transform | None:
        return transform_of(self.reading)

    @property
    def drops_first_rows(self) -> bool:
        return self.transform is not None and self.transform.is_change


@contextmanager
def applying(
    fitted: Fitted,
    sources: Sequence[Source],
    reading: Reading,
    *,
    weights: str | None = None,
    also: tuple[Wanted, ...] = (),  # other columns to read, which are then among the given ones
    memory: int | str | None = None,
    threads: int | None = None,
    progress: Progress = silent,
) -> Iterator[Applied]:
    """The model's columns, prepared as it remembers unless `reading` says otherwise, and checked against it."""
    model = fitted.model
    if model.latent.unit != "sequence":
        model = Model(replace(model.latent, unit="group" if reading.over(fitted.input).id else "row"), model.blocks)
        fitted = replace(fitted, model=model)
    elif weights is not None:
        raise UsageError(f"--weights does not apply to a {model.latent.title}.")
    if threads is not None:
        check_whole("--threads", threads, 1)
    request = replace(request_for(model), weights=weights)
    request = replace(request, given=(*request.given, *also))
    with parallel.threads(threads), ExitStack() as stack:
        preparing = prepare(sources, request, reading.over(fitted.input), memory, partial(progress, "Reading"))
        try:
            read = stack.enter_context(preparing)
        except NoColumnError as error:
            raise _explained(error, fitted, reading) from None
        for line in read.account.lines():
            _log.info(line)
        reading, read = reading.over(fitted.input), read.lagged(model.lagged, model.lags)
        survey = Survey.of(model, Local(read.chunks), read, bool(reading.transform))
        with np.errstate(all="ignore"):  # a wild value may overflow on its way to a density of 0, which is reported
            yield Applied(fitted, read, reading, survey.n_observations)


def _explained(error: NoColumnError, fitted: Fitted, reading: Reading) -> EmfitError:
    """The user did not ask for a column that the model remembers, so say who did."""
    for option, (purpose, otherwise) in _ROLES.items():
        if getattr(reading, option) is None and fitted.input.get(option) == error.column:
            return EmfitError(
                f"{error} The model was fitted with that column as --{option}, and needs it to {purpose}."
                f' Name another with --{option}, or give --{option} "" to {otherwise}.'
            )
    return error


def transform_of(reading: Reading) -> Transform | None:
    return Transform.parse(reading.transform) if reading.transform else None
