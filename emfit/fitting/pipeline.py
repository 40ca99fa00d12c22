"""One fit, from options and sources to a model with its report."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from emfit.chunk import Chunk, Dataset, Local, Mapped
from emfit.data import Prepared, Request, Source, prepare
from emfit.errors import EmfitError, Notice, UsageError
from emfit.fitted import Fitted, criteria
from emfit.fitting import admission, setup, summary, survey
from emfit.fitting.diagnostics import fit_notices
from emfit.fitting.options import Options, Task
from emfit.fitting.outliers import outlier_notices
from emfit.fitting.plan import Plan
from emfit.inference import likelihood_ratio
from emfit.inference.findings import Findings
from emfit.inference.subject import Subject
from emfit.latent.noise import NoisyMixture
from emfit.limits import MAX_COMPONENTS
from emfit.model import Model
from emfit.parallel import threads
from emfit.progress import Progress, silent
from emfit.search.climb import Candidate
from emfit.search.explorer import Effort
from emfit.search.optimum import Search
from emfit.search.sampling import Sampler
from emfit.search.selection import Selection

if TYPE_CHECKING:
    from emfit.cluster import Remote

_log = logging.getLogger("emfit")


class Interrupted(KeyboardInterrupt):
    """Ctrl-C in mid-fit. `fitted` holds the best parameters so far."""

    def __init__(self, fitted: Fitted) -> None:
        self.fitted = fitted


@dataclass(frozen=True)
class Outcome:
    fitted: Fitted
    data: Dataset  # open for as long as `fitting` is
    sample: Chunk  # all the rows if they are few; else a sample, weighted in a mixture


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
        yield Job(plan, read, data, progress).run()


@contextmanager
def _read(
    sources: Sequence[Source], request: Request, options: Options, progress: Progress
) -> Iterator[tuple["Prepared | Remote", Dataset]]:
    reading, memory = options.reading, options.memory
    if options.scheduler is None:
        with prepare(sources, request, reading, memory, partial(progress, "Reading")) as read:
            yield read, Local(read.chunks)
    else:
        from emfit.cluster import prepare_on_cluster

        progress("Reading on the workers", 0)
        with prepare_on_cluster(options.scheduler, sources, request, reading, memory, options.threads) as remote:
            yield remote, remote


class Job:
    def __init__(self, plan: Plan, read: "Prepared | Remote", data: Dataset, progress: Progress) -> None:
        self.task, self.options, self.read, self.data = plan.task, plan.options, read, data
        self.notices = list(read.notices)
        self.blocks = plan.blocks(read.columns)
        admission.check_support(self.blocks, data, read)
        self.search = Search(
            Sampler(data, self.task.latent.sequential, self.options.seed), self.options.stepping, progress
        )
        self.sample = self.search.sampler.sample()
        if not isinstance(self.options.init, Fitted):
            self.blocks, redundant = admission.without_redundant(self.blocks, self.sample, data)
            self.notices += redundant
        for line in plan.remarks(self.blocks, read.account.counts):
            _log.info(line)
        columns = tuple(dict.fromkeys(name for block in self.blocks for name in block.columns))
        self.n = survey.n_observations(data, columns)
        if not self.n:
            raise EmfitError(f"{read.account.names[0]} has no row with a value in {', '.join(columns)}.")

    def run(self) -> Outcome:
        try:
            return self._from_one_start() if self.options.init or self.options.explain else self._by_search()
        except KeyboardInterrupt:
            if self.search.latest is None:
                raise
            raise Interrupted(self._unfinished(self.search.latest)) from None

    def _wanted_k(self) -> tuple[range, bool]:
        """The values of k to try, and whether to stop early."""
        labels = len(self.read.label_names)
        default = max(labels, self.task.default_k or 0)
        ks = self.options.k or (range(default, default + 1) if default else range(1, MAX_COMPONENTS + 1))
        if ks[-1] < labels:
            raise EmfitError(f"The column {self.options.labels!r} has {labels} labels, more than k. Raise or drop -k.")
        if len(ks) == 1 and self.options.criterion and not self.options.auto:
            raise UsageError("--criterion chooses among several k. Give -k a range such as 1..5, or drop --criterion.")
        return self._supported(range(max(ks[0], labels), ks.stop)), self.options.k is None and len(ks) > 1

    def _supported(self, ks: range) -> range:
        return admission.supported_k(self.blocks, ks, self.sample, self.data, self.n, self.read.account.names[0])

    def _blank(self) -> Model:
        blank = setup.blank_model(self.task, self.blocks, self.sample.chunk)
        return setup.with_noise(blank, self.data) if self.options.noise else blank

    def _by_search(self) -> Outcome:
        options, (ks, open_ended) = self.options, self._wanted_k()
        blanks = setup.variants(self._blank(), options, self.sample.chunk)
        selection = Selection(self.search, blanks, options.criterion or "bic", Effort.of(options.starts), self.n)
        if options.lrt:
            likelihood_ratio.check_simulable(self.data, len(self.read.columns))
        winner = selection.choose(ks, open_ended)
        extras: dict[str, Any] = {"search": {"starts": winner.optimum.starts, "agreeing": winner.best.votes}}
        if len(selection.entries) > 1:
            extras |= selection.tables()
        if options.lrt:
            subject = self._subject(winner.best.model, self.data, self.sample.chunk)
            tested = range(ks[0], winner.blank.k + 1) if open_ended else ks[:-1] or ks
            extras["lrt"] = likelihood_ratio.tests(subject, selection, tested, options.lrt)
        return self._outcome(winner.best, None, extras)

    def _subject(self, model: Model, data: Dataset, sample: Chunk) -> Subject:
        in_memory = isinstance(self.data, Local) and not self.read.account.spilled
        return Subject(model, data, sample, self.read.account.rows, in_memory, self.options.seed, self.search.progress)

    def _from_one_start(self) -> Outcome:
        start = self._start()
        self._check_possible(start)
        return self._outcome(self.search.finish(Candidate(start)), start, {})

    def _start(self) -> Model:
        init, options = self.options.init, self.options
        if init is None:
            ks, _ = self._wanted_k()
            if len(ks) > 1:
                raise UsageError("--explain shows one run, so it needs one value of -k.")
            return self.search.one_start(self._blank().resized(ks[0]))
        if options.criterion:
            raise UsageError("--criterion chooses among several k, but --init sets k. Drop one of them.")
        start = init.model if isinstance(init, Fitted) else setup.three_coins(self._blank(), init)
        if len(self.read.label_names) > start.k:
            raise EmfitError(f"The column {options.labels!r} has more labels than the --init model has components.")
        self._supported(range(start.k, start.k + 1))
        return setup.prepared_start(
            setup.with_noise(start, self.data) if options.noise else start, options, self.sample.chunk
        )

    def _check_possible(self, start: Model) -> None:
        def impossible(chunks: Sequence[Chunk]) -> int | None:
            scored = zip(chunks, start.latent.row_scores(start, chunks), strict=True)
            return next((c.offset + int(s.argmin()) for c, s in scored if s.min() == -np.inf), None)

        if not np.isfinite(start.expect(self.data).log_likelihood):
            position = next((each for each in self.data.collect(impossible) if each is not None), 0)
            raise EmfitError(f"{self.read.locate(position)}: this row has no chance under --init. Start off 0 and 1.")

    def _outcome(self, best: Candidate, start: Model | None, extras: dict[str, Any]) -> Outcome:
        order = np.arange(best.model.k) if self.options.init else summary.natural_order(best.model, best.sizes)
        sizes = best.sizes[order]
        best = replace(best, model=best.model.components(order), sizes=sizes)
        model, start = best.model, start and start.components(order)
        data, sample = self.data, self.sample
        if self.read.label_names:
            relabel = partial(Chunk.relabelled, order=order)
            data, sample = Mapped(data, relabel), replace(sample, chunk=relabel(sample.chunk))
        notices = [*self.notices, *fit_notices(best, start, sample, self.options.stepping)]
        if not isinstance(model.latent, NoisyMixture):
            notices += outlier_notices(model, sizes, data, sample.chunk, self.read)
        cutoffs = summary.cutoffs(model)
        extras = {"certainty": summary.certainty(model, sample.chunk), **model.latent.summary(), **extras}
        extras |= {} if cutoffs is None else {"cutoffs": cutoffs}
        found = self._findings(self._subject(model, data, sample.chunk), best, start, notices)
        fitted = self._fitted(best, order.tolist(), extras | found.report, notices + found.notices)
        return Outcome(fitted, data, sample.chunk)

    def _findings(self, subject: Subject, best: Candidate, start: Model | None, notices: list[Notice]) -> Findings:
        found = Findings(subject, best, notices)
        if self.options.explain and start is not None:
            found.add_steps(start)
        if self.options.se:
            found.add_standard_errors()
        if self.options.bootstrap:
            found.add_intervals(self.options.bootstrap)
        return found

    def _fitted(self, best: Candidate, order: Sequence[int], extras: dict[str, Any], notices: list[Notice]) -> Fitted:
        report = criteria(best.log_likelihood, self.n, best.model.n_parameters) | {
            "converged": best.converged,
            "iterations": best.iterations,
            "seed": self.options.seed,
            "trace": list(best.trace),
            "sizes": best.sizes.tolist(),
            **extras,
        }
        labels = self.read.label_names or (self.options.init.names if isinstance(self.options.init, Fitted) else None)
        names = tuple(labels[i] if i < len(labels) else f"unnamed {i}" for i in order) if labels else None
        return Fitted(best.model, self.options.reading.remembered(), names, report, tuple(notices))

    def _unfinished(self, latest: Candidate) -> Fitted:
        if not latest.trace:
            latest = self.search.scored(latest)
        notice = Notice("not_converged", "The fit was interrupted. Go on from here with --init.")
        return self._fitted(replace(latest, converged=False), range(latest.model.k), {}, [*self.notices, notice])
