"""The choice of k, and of a covariance structure, by an information criterion."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from emfit.model.chunks import Chunk
from emfit.model.model import Model
from emfit.model.statistics import criteria
from emfit.search import tuning
from emfit.search.optimum import Optimum, Search
from emfit.search.race import Candidate
from emfit.search.tuning import Effort

_log = logging.getLogger("emfit")

_STILL_IMPROVING = (
    "The fit still improves at k = %d, so the search goes on. If the data is skewed or has no distinct"
    " groups, that can take long: a range such as -k 1..6 sets a bound."
)


@dataclass(frozen=True, eq=False)
class Entry:
    template: Model
    covariance: str | None
    optimum: Optimum
    figures: dict[str, float]
    thorough: bool

    @property
    def best(self) -> Candidate:
        return self.optimum.best

    @property
    def key(self) -> dict[str, Any]:
        return {"k": self.template.k} | ({"covariance": self.covariance} if self.covariance else {})


@dataclass
class Selection:
    search: Search
    templates: dict[str | None, Model]  # a one-component model for each covariance structure to try
    criterion: str
    effort: Effort
    n_observations: float

    def __post_init__(self) -> None:
        self.entries: dict[tuple[int, str | None], Entry] = {}

    def choose(self, ks: range, open_ended: bool) -> Entry:
        """The winner, run to convergence. An open-ended range stops once the criterion has clearly turned."""
        waiting, first_effort = list(ks), tuning.SCREEN if len(self.templates) == 1 else tuning.GLANCE
        if len(ks) == len(self.templates) == 1 or not self.effort.elastic:  # or the user said how many starts
            first_effort = self.effort
        try:
            while True:
                if waiting and not (open_ended and self._turned(waiting[0])):
                    k = waiting.pop(0)
                    if open_ended and k == tuning.LONG_SEARCH == self.ranked()[0].template.k + 1:
                        _log.info(_STILL_IMPROVING, k - 1)
                    for covariance, template in self.templates.items():
                        self._try(template.resized(k), covariance, first_effort)
                elif contender := next((entry for entry in self._contenders() if not entry.thorough), None):
                    self._try(contender.template, contender.covariance, self.effort)
                else:
                    break
        except KeyboardInterrupt:
            if self.entries:
                self.search.latest = self.ranked()[0].best
            raise
        return self._finished()

    def tables(self) -> dict[str, Any]:
        """For the model file. A collapsed fit's figures mean nothing, so it is listed apart and without them."""
        entries, winner = sorted(self.entries.values(), key=lambda entry: entry.template.k), self.ranked()[0]
        compared = [entry for entry in entries if entry.best.sound or entry is winner]
        return {
            "criterion": self.criterion,
            "selection": [entry.key | entry.figures for entry in compared],
            "collapsed": [entry.key for entry in entries if entry not in compared],
        }

    def ranked(self) -> list[Entry]:
        return sorted(self.entries.values(), key=self._order)

    def _order(self, entry: Entry) -> tuple[bool, float]:
        return not entry.best.sound, round(entry.figures[self.criterion], 6)  # of equals, the first tried wins

    def _turned(self, k: int) -> bool:
        return bool(self.entries) and k > self.ranked()[0].template.k + tuning.PATIENCE

    def _contenders(self) -> list[Entry]:
        """The leaders; and on small data the next k up, as a quick search is likelier to fall short at a larger k."""
        best, *others = self.ranked()
        limit = best.figures[self.criterion] + tuning.CONTENDING
        close = [entry for entry in others if entry.figures[self.criterion] < limit][: tuning.MOST_CONTENDERS - 1]
        larger = self.entries.get((best.template.k + 1, best.covariance), best)
        return [best, *close, *[larger] * self.search.sampler.sample().whole]

    def _try(self, template: Model, covariance: str | None, effort: Effort) -> None:
        key = template.k, covariance
        same_k = [entry for entry in self.ranked() if entry.template.k == template.k][:2]
        hints = [self.entries[each] for each in (key, (template.k - 1, covariance)) if each in self.entries]
        optimum = self.search.optimum(template, effort, [entry.best.model for entry in hints + same_k])
        if key in self.entries and self.entries[key].best.rank > optimum.best.rank:
            optimum = replace(optimum, best=replace(self.entries[key].best, votes=optimum.best.votes))
        self._record(Entry(template, covariance, optimum, {}, effort is self.effort or optimum.settled))

    def _record(self, entry: Entry) -> Entry:
        figures = criteria(entry.best.log_likelihood, self.n_observations, entry.template.n_parameters)
        if self.criterion == "icl":
            doubt = sum(self.search.sampler.data.collect(partial(_doubt, entry.best.model)))
            figures["icl"] = figures["bic"] + 2 * doubt
        entry = self.entries[entry.template.k, entry.covariance] = replace(entry, figures=figures)
        return entry

    def _finished(self) -> Entry:
        """A leader may collapse on the last stretch, so finish leaders until one stays in front."""
        done: list[Entry] = []
        while (entry := self.ranked()[0]) not in done:
            best = self.search.finish(entry.best)
            done.append(self._record(replace(entry, optimum=replace(entry.optimum, best=best))))
        return entry


def _doubt(model: Model, chunks: Sequence[Chunk]) -> float:
    """Minus the log of the probability that every row is in its likeliest component: ICL's penalty, as in mclust."""
    doubt = 0.0
    for chunk, probabilities in zip(chunks, model.latent.posteriors(model, chunks), strict=True):
        doubt -= float(np.log(probabilities.max(axis=0)) @ chunk.row_weights)
    return doubt
