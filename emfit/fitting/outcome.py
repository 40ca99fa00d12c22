"""From the winning run to a model in its final order, with its report and warnings."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from emfit.errors import Notice
from emfit.fitting import summary
from emfit.fitting.diagnostics import fit_notices
from emfit.fitting.outliers import outlier_notices
from emfit.fitting.problem import Problem
from emfit.inference.findings import Findings
from emfit.inference.subject import Subject
from emfit.model.chunks import Chunk, Dataset, Local, Mapped
from emfit.model.latent.noise import NoisyMixture
from emfit.model.model import Model
from emfit.model.statistics import criteria
from emfit.modelfile.fitted import Fitted
from emfit.progress import Progress
from emfit.search.race import Candidate


@dataclass(frozen=True)
class Outcome:
    fitted: Fitted
    data: Dataset  # open for as long as `fitting` is
    sample: Chunk  # all the rows if they are few; else a sample, weighted in a mixture


def subject_of(problem: Problem, model: Model, progress: Progress) -> Subject:
    account = problem.read.account
    in_memory = isinstance(problem.data, Local) and not account.spilled
    seed, row_weight = problem.options.seed, problem.sampler.row_weight
    return Subject(model, problem.data, problem.sample.chunk, account.rows, in_memory, seed, progress, row_weight)


def outcome_of(
    problem: Problem, best: Candidate, start: Model | None, extras: dict[str, Any], progress: Progress
) -> Outcome:
    """`start` is given if there was only one. `extras` go into the report."""
    options, data, sample = problem.options, problem.data, problem.sample
    order = np.arange(best.model.k) if options.init else summary.natural_order(best.model, best.sizes)
    best = best.components(order)
    model, start = best.model, start and start.components(order)
    if problem.read.label_names:
        relabel = partial(Chunk.relabelled, order=order)
        data, sample = Mapped(data, relabel), replace(sample, chunk=relabel(sample.chunk))

    notices = [*problem.notices, *fit_notices(best, start, sample, options.stepping)]
    if not isinstance(model.latent, NoisyMixture):
        notices += outlier_notices(model, best.sizes, data, sample.chunk, problem.read)

    found = Findings(replace(subject_of(problem, model, progress), data=data, sample=sample.chunk), best, notices)
    if options.explain and start:
        found.add_steps(start)
    if options.se:
        found.add_standard_errors()
    if options.bootstrap:
        found.add_intervals(options.bootstrap)
    extras = summary.figures(model, sample.chunk) | extras | found.report
    return Outcome(_fitted(problem, best, order.tolist(), extras, notices + found.notices), data, sample.chunk)


def unfinished(problem: Problem, latest: Candidate) -> Fitted:
    notices = [*problem.notices, Notice("not_converged", "The fit was interrupted. Go on from here with --init.")]
    return _fitted(problem, replace(latest, converged=False), range(latest.model.k), {}, notices)


def _fitted(
    problem: Problem, best: Candidate, order: Sequence[int], extras: dict[str, Any], notices: list[Notice]
) -> Fitted:
    options = problem.options
    report = criteria(best.log_likelihood, problem.n_observations, best.model.n_parameters) | {
        "converged": best.converged,
        "iterations": best.iterations,
        "seed": options.seed,
        "trace": list(best.trace),
        "sizes": best.sizes.tolist(),
        **extras,
    }
    labels = problem.read.label_names or (options.init.names if isinstance(options.init, Fitted) else None)
    names = tuple(labels[i] if i < len(labels) else f"unnamed {i}" for i in order) if labels else None
    return Fitted(best.model, options.reading.remembered(), names, report, tuple(notices))
