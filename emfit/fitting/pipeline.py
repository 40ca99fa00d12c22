"""One fit, from options and sources to a model with its report."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from emfit.data import Request, Source, prepare
from emfit.fitting import setup
from emfit.fitting.options import Options, Task
from emfit.fitting.outcome import Outcome, outcome_of, subject_of, unfinished
from emfit.fitting.plan import Plan
from emfit.fitting.problem import Problem, Read
from emfit.inference import likelihood_ratio
from emfit.model.chunks import Dataset, Local
from emfit.modelfile.fitted import Fitted
from emfit.parallel import threads
from emfit.progress import Progress, silent
from emfit.search.optimum import Search
from emfit.search.race import Candidate
from emfit.search.selection import Selection
from emfit.search.tuning import Effort

_log = logging.getLogger("emfit")


class Interrupted(KeyboardInterrupt):
    """Ctrl-C in mid-fit. `fitted` holds the best parameters so far."""

    def __init__(self, fitted: Fitted) -> None:
        self.fitted = fitted


@contextmanager
def fitting(task: Task, sources: Sequence[Source], options: Options, progress: Progress = silent) -> Iterator[Outcome]:
    if isinstance(options.init, Fitted):
        options = replace(options, reading=options.reading.over(options.init.input))
    plan = Plan(task, options)
    if isinstance(options.init, Fitted):
        setup.check_start(plan, options.init)
    with threads(options.threads), _read(sources, plan.request(), options, progress) as (read, data):
        for line in read.account.lines():
            _log.info(line)
        yield _solve(Problem(plan, read, data), progress)


@contextmanager
def _read(
    sources: Sequence[Source], request: Request, options: Options, progress: Progress
) -> Iterator[tuple[Read, Dataset]]:
    reading, memory = options.reading, options.memory
    if options.scheduler is None:
        with prepare(sources, request, reading, memory, partial(progress, "Reading")) as read:
            yield read, Local(read.chunks)
    else:
        from emfit.data.cluster import prepare_on_cluster

        progress("Reading on the workers", 0)
        with prepare_on_cluster(options.scheduler, sources, request, reading, memory, options.threads) as remote:
            yield remote, remote


def _solve(problem: Problem, progress: Progress) -> Outcome:
    options = problem.options
    search = Search(problem.sampler, options.stepping, progress)
    try:
        return _from_one_start(problem, search) if options.init or options.explain else _by_search(problem, search)
    except KeyboardInterrupt:
        if (latest := search.latest) is None:
            raise
        raise Interrupted(unfinished(problem, latest if latest.trace else search.scored(latest))) from None


def _from_one_start(problem: Problem, search: Search) -> Outcome:
    if problem.options.init:
        start = problem.given_start(problem.options.init)
    else:
        ks, _ = problem.wanted_k()
        start = search.one_start(problem.blank().resized(ks[0]))
    return outcome_of(problem, search.finish(Candidate(start)), start, {}, search.progress)


def _by_search(problem: Problem, search: Search) -> Outcome:
    options, (ks, open_ended) = problem.options, problem.wanted_k()
    if options.lrt:
        likelihood_ratio.check_simulable(problem.data, len(problem.read.columns))
    blanks = setup.variants(problem.blank(), options, problem.sample.chunk)
    selection = Selection(search, blanks, options.criterion or "bic", Effort.of(options.starts), problem.n_observations)
    winner = selection.choose(ks, open_ended)
    extras: dict[str, Any] = {"search": {"starts": winner.optimum.restarts, "agreeing": winner.best.votes}}
    if len(selection.entries) > 1:
        extras |= selection.tables()
    if options.lrt:
        subject = subject_of(problem, winner.best.model, search.progress)
        tested = range(ks[0], winner.template.k + 1) if open_ended else ks[:-1] or ks
        extras["lrt"] = likelihood_ratio.tests(subject, selection, tested, options.lrt)
    return outcome_of(problem, winner.best, None, extras, search.progress)
