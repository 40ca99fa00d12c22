"""Many short runs, the best of them continued."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from emfit.search.climb import Candidate, Climber

# Each leg's length in accelerated iterations, and the share of the field that runs it.
Legs = Sequence[tuple[int, float]]

_LAST_LEG = 100
_FAR_BEHIND = 30.0
_REMEMBERED = 24  # optima
TOLERANCE = 1e-3  # enough to rank optima; only the winner is taken further
SAME = 0.01  # log-likelihoods this close are one optimum


class Race:
    """The distinct candidates seen so far on one body of data, best first."""

    def __init__(self, climber: Climber) -> None:
        self.climber = climber
        self._margin = SAME * climber.row_weight
        self.field: list[Candidate] = []

    @property
    def best(self) -> Candidate:
        return self.field[0]

    def enter(self, entrants: Sequence[Candidate], legs: Legs, margin: float = SAME, settle: bool = False) -> bool:
        """Race newcomers, and say whether one of them took the lead by more than a margin."""
        before = self.best if self.field else None
        newcomers = list(entrants)
        for cycles, share in legs:
            chosen = [each for each in newcomers if self._unfinished(each)][: max(2, round(share * len(entrants)))]
            newcomers = self._absorb([*(c for c in newcomers if c not in chosen), *self._advance(chosen, cycles)])
        self.field = self._distinct([*self.field, *newcomers])[:_REMEMBERED]
        if settle:
            self._settle()
        margin *= self.climber.row_weight
        return before is None or self.best.rank > (before.sound, before.log_likelihood + margin)

    def _settle(self) -> None:
        """Run whichever candidate leads until one stays in the lead: a leader may yet collapse."""
        while self._unfinished(self.best) and self.best.iterations < _LAST_LEG:
            self.field = self._distinct([*self._advance([self.best], _LAST_LEG), *self.field[1:]])

    def _advance(self, candidates: Sequence[Candidate], cycles: int) -> list[Candidate]:
        return self.climber.advance(candidates, cycles, TOLERANCE * self.climber.row_weight)

    def _unfinished(self, candidate: Candidate) -> bool:
        if not candidate.trace:
            return True
        return (
            not (candidate.converged or self._hopeless(candidate)) and candidate.iterations < self.climber.stepping.cap
        )

    def _hopeless(self, candidate: Candidate) -> bool:
        """Collapsed, or far behind and slowing down."""
        if not (self.field and self.best.sound):
            return False
        recent = candidate.trace[-1] - candidate.trace[max(-4, -len(candidate.trace))]
        reach = candidate.log_likelihood + 30 * recent + _FAR_BEHIND * self.climber.row_weight
        return not candidate.sound or (candidate.iterations > 3 and reach < self.best.log_likelihood)

    def _absorb(self, newcomers: Iterable[Candidate]) -> list[Candidate]:
        """Credit the field with those newcomers that have reached a known optimum, and rank the rest."""
        fresh = []
        for candidate in self._distinct(newcomers):
            twin = next((i for i, old in enumerate(self.field) if self._same(old, candidate)), None)
            if twin is None or candidate.log_likelihood > self.field[twin].log_likelihood:
                fresh.append(candidate)
            else:
                self.field[twin] = replace(self.field[twin], votes=self.field[twin].votes + candidate.votes)
        return fresh

    def _distinct(self, candidates: Iterable[Candidate]) -> list[Candidate]:
        kept: list[Candidate] = []
        for candidate in sorted(candidates, key=lambda candidate: candidate.rank, reverse=True):
            twin = next((i for i in range(len(kept))[:-9:-1] if self._same(kept[i], candidate)), None)
            if twin is None:
                kept.append(candidate)
            elif candidate.votes:
                kept[twin] = replace(kept[twin], votes=kept[twin].votes + candidate.votes)
        return kept

    def _same(self, a: Candidate, b: Candidate) -> bool:
        """At one optimum, or plainly on the way to it."""
        gap = abs(a.trace[-1] - b.trace[-1])
        if a.sound != b.sound or not gap < 50 * self._margin:
            return False
        if gap < self._margin / 5:
            return True
        if a.converged and b.converged and gap > self._margin:
            return False
        return a.resembles(b, 0.02)
