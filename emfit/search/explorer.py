"""The search on one sample: rounds of fresh starts and of moves, for as long as they may pay."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from emfit.arrays import Floats
from emfit.model.chunks import Local
from emfit.model.model import Model
from emfit.search import starts
from emfit.search.climb import Candidate, Climber, Stepping
from emfit.search.moves import Moves
from emfit.search.race import SAME, Race
from emfit.search.sampling import Sample
from emfit.search.space import Space

_TABLE_CELLS = 1 << 19  # in the guesses that are held at once
_SMALL_CELLS, _COSTLY_CELLS = 6_000, 1 << 20  # rows × columns × components
_LEGS = (7, 1.0), (12, 0.3), (30, 0.1)
_COSTLY_LEGS = (2, 1.0), (5, 0.3), (12, 0.15), (30, 0.1)
_SAMPLING_NOISE = 2.0  # a smaller gain on a sample says nothing of all the data
_CONVINCING_VOTES = 6
_LARGEST_HEAT = 32  # of starts; progress is reported, and the best kept, between heats


@dataclass(frozen=True)
class Effort:
    first_starts: int = 16
    starts: int = 24  # in each later round
    moves: int = 24  # in each round
    patience: int = 4  # rounds in a row without a gain, where starts disagree
    rounds: int = 16  # at most: with too large a k, ever smaller gains can be found for a long time
    widens: bool = True  # whether a close result on a sample is followed up on a larger one
    elastic: bool = True  # whether a small problem gets more

    @staticmethod
    def of(starts: int | None) -> "Effort":
        """The default, or what goes with a number of starts given by the user."""
        return Effort() if starts is None else Effort(starts, 0, min(starts // 2, 32), 1, elastic=False)

    def suited_to(self, cells: int) -> "Effort":
        """On a small problem starts are cheap, so it takes twice as many to pass for an easy one."""
        return replace(self, first_starts=2 * self.first_starts) if self.elastic and cells <= _SMALL_CELLS else self


class Explorer:
    def __init__(
        self,
        blank: Model,
        sample: Sample,
        stepping: Stepping,
        rng: np.random.Generator,
        watch: Callable[[], None] = lambda: None,
    ) -> None:
        self.blank, self.sample, self.rng, self.watch = blank, sample, rng, watch
        self.space = Space(blank, sample.chunk)
        self.race = Race(Climber(Local([sample.chunk]), self.space.n, stepping, sample.row_weight))
        self.cells = self.space.n * blank.k * len(blank.columns)
        self.starts = 0

    @property
    def unanimous(self) -> bool:
        """Whether nearly every start has ended at the best optimum."""
        return self.race.best.sound and self.race.best.votes >= 0.85 * self.starts > 0

    @property
    def contenders(self) -> list[Candidate]:
        """The best, and those so close behind that other rows might rank them first."""
        sound, log_likelihood = self.race.best.rank
        cutoff = sound, log_likelihood - 0.3 * np.sqrt(self.space.n) * self.sample.row_weight
        return [candidate for candidate in self.race.field if candidate.rank >= cutoff]

    @property
    def decided(self) -> bool:
        """Whether a larger sample could hardly change the winner."""
        enough = _CONVINCING_VOTES if self.cells < _COSTLY_CELLS else 2
        return self.unanimous or (self.race.best.votes >= enough and len(self.contenders) == 1)

    def explore(self, effort: Effort, hints: Sequence[Model] = ()) -> None:
        """`hints` are good fits of a neighbouring problem: another covariance structure, or one component fewer."""
        if self.blank.k == 1:
            self._enter(self._fresh(1))
            return
        effort = effort.suited_to(self.cells)
        while self.starts < effort.first_starts:
            self._enter(self._fresh(min(effort.first_starts - self.starts, _LARGEST_HEAT)))
        for hint in hints:
            self._enter(self._near(hint, effort.moves))
        self.improve(effort)

    def improve(self, effort: Effort) -> None:
        quiet = 0
        for _ in range(effort.rounds):
            if quiet >= self._patience(effort):
                return
            easy = self.unanimous
            gained = not easy and self._enter(self._fresh(effort.starts))
            gained |= self._enter(self._moved(self._parent(quiet), effort.moves // 2 if easy else effort.moves))
            quiet = 0 if gained else quiet + 1

    def adopt(self, candidates: Sequence[Candidate]) -> None:
        """Take over the leaders of a search on another sample."""
        self.race.enter([carried(candidate) for candidate in candidates], legs=((12, 1.0),))

    def births(self, parent: Model, count: int) -> None:
        """Race only guesses that give a component to the rows which `parent` explains worst."""
        moves = Moves(parent, self.space)
        entrants = self._candidates(lambda _: moves.for_outliers(self.blank.k, self.rng), count)
        self.race.enter(entrants, legs=((3, 1.0), (8, 0.25)))

    def _patience(self, effort: Effort) -> int:
        if self.unanimous or (self.decided and not self.sample.whole):
            return min(effort.patience, 1)
        persevere = self.race.best.votes < _CONVINCING_VOTES and self.cells < _COSTLY_CELLS
        return effort.patience if persevere else min(effort.patience, 2)

    def _parent(self, quiet: int) -> Model:
        """The best fit; when that leads nowhere, the runners-up take turns with it."""
        field = self.race.field
        return field[min((quiet + 1) // 2 if quiet % 2 else 0, len(field) - 1)].model

    def _enter(self, entrants: Sequence[Candidate]) -> bool:
        legs = _LEGS if self.cells < _COSTLY_CELLS else _COSTLY_LEGS
        margin = SAME if self.sample.whole else _SAMPLING_NOISE
        gained = bool(entrants) and self.race.enter(entrants, legs, margin, settle=True)
        self.watch()
        return gained

    def _fresh(self, count: int) -> list[Candidate]:
        first, self.starts = self.starts, self.starts + count
        guessed = self._candidates(lambda i: starts.guess(self.space, self.blank.k, first + i, self.rng), count)
        return [replace(candidate, votes=1) for candidate in guessed]

    def _moved(self, parent: Model, count: int) -> list[Candidate]:
        moves = Moves(parent, self.space)
        return self._candidates(lambda _: moves.any(self.blank.k, self.rng), count)

    def _near(self, hint: Model, count: int) -> list[Candidate]:
        if hint.k < self.blank.k:
            return self._moved(hint, count)
        return self._candidates(lambda _: Moves(hint, self.space).table, 1)

    def _candidates(self, guess: Callable[[int], Floats], count: int) -> list[Candidate]:
        d = len(self.blank.columns)
        step = max(1, _TABLE_CELLS // (max(self.space.n, d) * self.blank.k * d))
        groups = ([guess(i) for i in range(first, min(first + step, count))] for first in range(0, count, step))
        return [Candidate(m) for tables in groups for m in starts.models_from(self.blank, self.space, tables, self.rng)]


def carried(candidate: Candidate) -> Candidate:
    """As a start on other rows, where what the sample never showed may well occur."""
    return Candidate(candidate.model.transform(lambda part: part.loosened(1e-5)), votes=candidate.votes)
