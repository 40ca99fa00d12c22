"""Data that has been read and admitted, and the models that the options ask of it."""

import logging
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from emfit.errors import EmfitError, Notice, UsageError
from emfit.fitting import admission, setup, survey
from emfit.fitting.plan import Plan, columns_of
from emfit.limits import MAX_COMPONENTS
from emfit.model.cells import Column
from emfit.model.chunks import Chunk, Dataset
from emfit.model.model import Model
from emfit.modelfile.fitted import Fitted
from emfit.search.sampling import Sampler

_log = logging.getLogger("emfit")

_LIGHT = 0.2  # a mean weight below which weights are hardly frequencies


class Read(admission.Places, Protocol):
    """What is known of the input, whether it was read here or on a cluster."""

    @property
    def columns(self) -> Sequence[Column]: ...

    @property
    def label_names(self) -> tuple[str, ...]: ...

    @property
    def notices(self) -> Sequence[Notice]: ...


class Problem:
    def __init__(self, plan: Plan, read: Read, data: Dataset) -> None:
        self.task, self.options, self.read, self.data = plan.task, plan.options, read, data
        self.name, self.notices = read.account.names[0], list(read.notices)
        self.blocks = plan.blocks(read.columns)
        admission.check_magnitudes(tuple(column.name for column in read.columns), data, read)
        admission.check_support(self.blocks, data, read)
        self.sampler = Sampler(data, self.task.latent.unit, self.options.seed)
        self.sample = self.sampler.sample()
        if not isinstance(self.options.init, Fitted):
            self.blocks, redundant = admission.without_redundant(self.blocks, self.sample, data)
            self.notices += redundant
        for line in plan.remarks(self.blocks, read.account.counts):
            _log.info(line)
        columns = columns_of(self.blocks)
        self.n_observations = survey.n_observations(data, columns)
        if not self.n_observations:
            raise EmfitError(f"{self.name} has no row with a value in {', '.join(columns)}.")
        if self.sampler.row_weight < _LIGHT:
            message = (
                f"The weights add up to only {self.sampler.weight:.4g}, and are taken as frequencies, so BIC and"
                " standard errors are those of that many rows. If they are shares, scale them to the number of rows."
            )
            self.notices.append(Notice("small_weights", message))

    def wanted_k(self) -> tuple[range, bool]:
        """The values of k to try, and whether to stop once the criterion turns."""
        options, labels = self.options, len(self.read.label_names)
        default = max(labels, self.task.default_k or 0)
        ks = options.k or (range(default, default + 1) if default else range(1, MAX_COMPONENTS + 1))
        if ks[-1] < labels:
            raise EmfitError(f"The column {options.labels!r} has {labels} labels, more than k. Raise or drop -k.")
        if len(ks) == 1 and options.criterion and not options.auto:
            raise UsageError("--criterion chooses among several k. Give -k a range such as 1..5, or drop --criterion.")
        if len(ks) > 1 and options.explain:
            raise UsageError("--explain shows one run, so it needs one value of -k.")
        return self._supported(range(max(ks[0], labels), ks.stop)), options.k is None and len(ks) > 1

    def _supported(self, ks: range) -> range:
        return admission.supported_k(self.blocks, ks, self.sample, self.data, self.n_observations, self.name)

    def blank(self) -> Model:
        """One component that covers the data."""
        return self._with_any_noise(setup.blank_model(self.task, self.blocks, self.sample.chunk))

    def _with_any_noise(self, model: Model) -> Model:
        return setup.with_noise(model, self.data) if self.options.noise else model

    def given_start(self, init: Fitted | tuple[float, ...]) -> Model:
        start = init.model if isinstance(init, Fitted) else setup.three_coins(self.blank(), init)
        if len(self.read.label_names) > start.k:
            raise EmfitError(f"The column {self.options.labels!r} has more labels than --init has components.")
        self._supported(range(start.k, start.k + 1))
        start = setup.prepared_start(self._with_any_noise(start), self.options, self.sample.chunk)
        self._check_possible(start)
        return start

    def _check_possible(self, start: Model) -> None:
        def impossible(chunks: Sequence[Chunk]) -> int | None:
            scored = zip(chunks, start.latent.row_scores(start, chunks), strict=True)
            return next((c.offset + int(s.argmin()) for c, s in scored if s.min() == -np.inf), None)

        if not np.isfinite(start.expect(self.data).log_likelihood):
            position = next((each for each in self.data.collect(impossible) if each is not None), 0)
            raise EmfitError(f"{self.read.locate(position)}: this row has no chance under --init. Start off 0 and 1.")
