"""A model judged against data."""

from typing import Any

import numpy as np

from emfit.apply.opening import Applied
from emfit.apply.score import totals
from emfit.data import Wanted
from emfit.errors import UsageError
from emfit.inference import diagnostics, residuals
from emfit.inference.distal import distal
from emfit.inference.estimate import Estimate
from emfit.model.chunks import Local
from emfit.model.latent.markov import Markov
from emfit.model.model import Model
from emfit.progress import Progress, silent
from emfit.search.race import Candidate


def outcome_column(model: Model, name: str | None) -> tuple[Wanted, ...]:
    """What --distal adds to the columns that are read."""
    if name is None:
        return ()
    if str(name).casefold() in map(str.casefold, model.variables):
        raise UsageError(
            f"--distal {name}: the model already uses that column, so the {model.latent.noun}s differ on it by design."
            " Name a column that the fit left out."
        )
    return (Wanted(str(name), "covariate"),)


def diagnosis(applied: Applied, outcome: str | None = None, progress: Progress = silent) -> dict[str, Any]:
    """As JSON has it. The data must have been opened with the `outcome_column`."""
    model, chunks = applied.model, applied.read.chunks
    found: dict[str, Any] = {"n_observations": totals(applied)["n_observations"]}  # which refuses impossible rows
    progress("Diagnosing", 0)
    found |= diagnostics.classification(model, chunks)
    found["distinguishing"] = diagnostics.distinguishing(model, chunks)
    found |= diagnostics.table_fit(model, chunks)
    if isinstance(model.latent, Markov):
        sample = residuals.SampledRows.of(model, chunks)
        found["pseudo_residuals"] = [residuals.residual_tests(sample, each) for each in residuals.variables_of(model)]
        found["stays"] = residuals.stay_tests(model, model.latent, chunks[0]) if model.k > 1 else []
    if outcome is not None:
        column = next(each for each in applied.read.given if each.name == str(outcome))
        estimate = Estimate(Candidate(model), Local(chunks), chunks[0], applied.read.account.rows, progress=progress)
        fitted_to = applied.fitted.report.get("n_observations")
        found["distal"] = distal(estimate, chunks, column, applied.n_observations / fitted_to if fitted_to else None)
    return dict(_plain(found))


def _plain(value: Any) -> Any:
    """In Python's own types, with None for a figure that is not known."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_plain, value))
    return None if isinstance(value, float) and not np.isfinite(value) else value
