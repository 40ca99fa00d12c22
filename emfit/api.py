"""The four ways to fit. The commands of the same names are a thin layer over these."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import fields
from typing import Any

from emfit.data import Reading, Source
from emfit.errors import UsageError, suggestion
from emfit.fit import Fit, load, sources_of
from emfit.fitting.options import Options, Task, component_range, family_options, names
from emfit.fitting.outcome import Outcome
from emfit.fitting.pipeline import fitting
from emfit.fitting.tasks import TASKS
from emfit.modelfile.fitted import Fitted
from emfit.progress import Progress, silent


def gmm(data: Source, k: int | str | range | None = None, **options: Any) -> Fit:
    """Fit a Gaussian mixture to a DataFrame, an array or a file. The options are those of `emfit gmm`."""
    return _fit("gmm", data, k=k, **options)


def hmm(data: Source, states: int | str | range | None = None, **options: Any) -> Fit:
    """Fit a hidden Markov model. A list of files, frames or arrays holds separate sequences."""
    return _fit("hmm", data, states=states, **options)


def coin(data: Source, k: int | str | range | None = None, **options: Any) -> Fit:
    """Fit a mixture of coins, two by default, to tosses or to counts of `successes` in `trials`."""
    return _fit("coin", data, k=k, **options)


def mix(data: Source, k: int | str | range | None = None, **options: Any) -> Fit:
    """Fit a mixture of any `family`: one name, or a dict from columns to names."""
    return _fit("mix", data, k=k, **options)


def _fit(command: str, data: Source, **keywords: Any) -> Fit:
    with open_fit(command, sources_of(data, TASKS[command].latent.sequential), **keywords) as outcome:
        return Fit.of(outcome.fitted)


def open_fit(
    command: str, sources: Sequence[Source], progress: Progress = silent, **keywords: Any
) -> AbstractContextManager[Outcome]:
    """A fit together with its data, which stays open inside the `with`."""
    task = TASKS[command]
    return fitting(task, sources, _options(task, keywords), progress)


def _options(task: Task, keywords: dict[str, Any]) -> Options:
    given = {name: value for name, value in keywords.items() if value is not None}
    if task.latent.sequential and "states" in given and given.setdefault("k", given["states"]) != given.pop("states"):
        raise UsageError("k and states are the same thing. Give one.")
    if given.pop("no_accelerate", False):
        given["accelerate"] = False
    reading = [each.name for each in fields(Reading)]
    known = {*reading, *(each.name for each in fields(Options))} - {"reading", *task.refuses}
    for name in given.keys() - known:
        raise UsageError(f"{task.name} has no option {name!r}. {suggestion(name, sorted(known))}")
    for name in given.keys() & _CONVERTERS.keys():
        given[name] = _CONVERTERS[name](given[name])
    if isinstance(given.get("init"), tuple) and not task.tosses:
        raise UsageError("--init takes a model file here. Three numbers are a start for `emfit coin`.")
    return Options(reading=Reading(**{name: given.pop(name) for name in reading if name in given}), **given)


def _start(init: Any) -> Fitted | tuple[float, ...]:
    if isinstance(init, Fitted):
        return init
    if isinstance(init, str | list | tuple):
        try:
            return tuple(map(float, init.split(",") if isinstance(init, str) else init))
        except ValueError:
            pass  # a file name
    return load(init)


def _trials(trials: Any) -> str | int:
    if isinstance(trials, str) and not trials.lstrip("-").isdecimal():
        return trials
    if not 1 <= int(trials) == float(trials) < 2**53:
        raise UsageError(f"--trials must be a column, or a whole number from 1 up, not {trials!r}.")
    return int(trials)


_CONVERTERS: dict[str, Any] = {
    "k": component_range,
    "family": family_options,
    "columns": names,
    "exclude": names,
    "fix": names,
    "init": _start,
    "trials": _trials,
}
