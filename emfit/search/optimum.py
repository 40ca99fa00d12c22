"""The best optimum for one k. Large data is searched on samples, and only the leaders see all the rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from emfit.model.model import Model
from emfit.progress import Progress, silent
from emfit.search import starts
from emfit.search.climb import Candidate, Climber, Stepping
from emfit.search.explorer import Effort, Explorer, carried
from emfit.search.race import Race
from emfit.search.sampling import Sample, Sampler
from emfit.search.space import Space

_CONTENDERS = 3
_WIDER = 8  # times the first sample, where starts disagreed on that


@dataclass(frozen=True)
class Optimum:
    best: Candidate  # evaluated on all the data
    starts: int
    settled: bool  # whether a longer search would be wasted


@dataclass
class Search:
    sampler: Sampler
    stepping: Stepping
    progress: Progress = silent
    latest: Candidate | None = None  # the best so far, for when a fit is interrupted; no trace if from a sample

    def optimum(self, blank: Model, effort: Effort, hints: Sequence[Model] = ()) -> Optimum:
        """`blank` has the k and the families wanted. The result is near its optimum; `finish` takes it there."""
        rng = np.random.default_rng([self.sampler.seed, blank.k, effort.first_starts])
        size = max(self.sampler.base_size, 1 << (20 * blank.k * len(blank.columns)).bit_length())
        explorer = first = self._explorer(blank, self.sampler.sample(size), rng)
        first.explore(effort, hints)
        if not (first.sample.whole or first.decided) and effort.widens:
            explorer = self._explorer(blank, self.sampler.sample(_WIDER * size), rng)
            explorer.adopt(first.contenders[: 2 * _CONTENDERS])
            explorer.improve(replace(effort, starts=0, moves=effort.moves // 3, patience=1, rounds=2))
        best = explorer.race.best if explorer.sample.whole else self._on_all_rows(explorer, first.sample, effort)
        return Optimum(best, first.starts, first.unanimous if first.sample.whole else first.decided)

    def one_start(self, blank: Model) -> Model:
        rng, space = np.random.default_rng(self.sampler.seed), Space(blank, self.sampler.sample().chunk)
        return starts.models_from(blank, space, [starts.guess(space, blank.k, 0, rng)], rng)[0]

    def scored(self, candidate: Candidate) -> Candidate:
        """Evaluated on all the data."""
        return self._climber().advance([candidate], 0, 0)[0]

    def finish(self, candidate: Candidate) -> Candidate:
        """Run one candidate on all the data until it converges."""

        def watch(current: Candidate) -> None:
            self.latest = current
            self.progress("Iterating", current.iterations, None, f"log-likelihood {current.log_likelihood:,.4f}")

        return self._climber().finish(candidate, watch)

    def _climber(self) -> Climber:
        return Climber(self.sampler.data, int(self.sampler.entries), self.stepping, self.sampler.row_weight)

    def _explorer(self, blank: Model, sample: Sample, rng: np.random.Generator) -> Explorer:
        def watch() -> None:
            best = explorer.race.best
            self.latest = best if sample.whole else Candidate(best.model)
            self.progress(f"Searching k = {blank.k}", explorer.starts, None, f"{explorer.starts} starts")

        explorer = Explorer(blank, sample, self.stepping, rng, watch)
        return explorer

    def _on_all_rows(self, explorer: Explorer, small: Sample, effort: Effort) -> Candidate:
        """A sample can rank close optima wrongly, and miss a rare cluster altogether."""
        blank, weight = explorer.blank, self.sampler.weight
        noise = blank.n_parameters * weight / explorer.space.n  # what a sample's fit may fall short by, and more
        race = Race(self._climber())
        self._contest(race, explorer.contenders[:_CONTENDERS], noise)
        for _ in range(blank.k - 1 if effort.moves else 0):
            scout = Explorer(blank, self.sampler.enriched(small, race.best.model), self.stepping, explorer.rng)
            scout.births(race.best.model, min(2 * blank.k + 4, effort.moves))
            if not self._contest(race, scout.race.field[:2], noise):
                break
        return race.best

    def _contest(self, race: Race, candidates: Sequence[Candidate], noise: float) -> bool:
        """One pass over all the rows each, then a few iterations for those that could still win."""
        self.progress("Checking on all rows", 0)
        scored = race.climber.advance([carried(candidate) for candidate in candidates], 0, 0)
        best = max([*scored, *race.field], key=lambda candidate: candidate.rank)
        close = [each for each in scored if each.rank >= (best.sound, best.log_likelihood - noise)]
        if race.field:  # most births end as the leader did, and need not be run to show it
            close = [each for each in close if each.rank > race.best.rank or not each.resembles(race.best, 0.2)]
        gained = bool(close) and race.enter(close, legs=((2, 1.0), (6, 0.5)), margin=1.0)
        self.latest = race.best
        return gained
