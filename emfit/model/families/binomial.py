"""Successes in a number of trials: coins."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from emfit.arrays import Bools, Floats, Ints, ratio
from emfit.errors import UsageError
from emfit.model.cells import Cells
from emfit.model.families.base.family import Family
from emfit.model.families.base.special import log_binomial
from emfit.model.families.base.univariate import is_count
from emfit.model.parameters import CHANCE, Fraction, parameter, setting
from emfit.model.statistics import Sums


@dataclass(frozen=True, kw_only=True, eq=False)
class Binomial(Family):
    """The columns are successes and trials; or successes alone, with the same `trials` for every row."""

    name = "binomial"
    discrete = True
    support = "whole numbers of successes, from 0 up to the number of trials"

    trials: int | None = setting(None)
    typical_trials: int | None = setting(None)  # of the trials column, for simulating and forecasting
    probabilities: Floats = parameter(CHANCE)
    most_trials: float = np.inf

    @classmethod
    def grouped(cls, columns: tuple[str, ...], **options: Any) -> list[dict[str, Any]]:
        trials = options.get("trials")
        if isinstance(trials, str):
            return [{"columns": (column, trials)} for column in columns if column != trials]
        if trials is None:
            raise UsageError("The binomial family needs --trials: a column, or one number for every row.")
        return super().grouped(columns, trials=trials)

    @classmethod
    def outside(cls, values: Floats, **settings: Any) -> Bools:
        outside = ~(np.isnan(values) | is_count(values))
        outside[0] |= values[0] > (settings.get("trials") or values[-1])
        return outside

    @classmethod
    def guess(cls, cells: Cells, weights: Floats, **fields: Any) -> Self:
        return cls(probabilities=np.array([0.5]), **fields)

    def calibrated(self, cells: Cells, weights: Floats) -> Self:
        trials = self._counts(cells)[1]
        levels, level_of_row = np.unique(trials, return_inverse=True)
        typical = max(1, int(levels[np.bincount(level_of_row, weights * (trials > 0)).argmax()]))
        return replace(self, most_trials=levels[-1], typical_trials=None if self.trials else typical)

    def problem(self) -> str | None:
        for name in self.setting_names():
            value = getattr(self, name)
            if value is not None and (type(value) is not int or not 1 <= value < 2**53):
                return f"{name} must be a whole number from 1 up"
        if len(self.columns) != (1 if self.trials else 2):
            return "columns must be successes and trials, or one column beside a number of trials"
        return None

    def _counts(self, cells: Cells) -> tuple[Floats, Floats]:
        """Successes and trials. A row that lacks either counts as no trials."""
        successes = cells.values[0]
        trials = np.full(len(successes), float(self.trials)) if self.trials else cells.values[1]
        unknown = np.isnan(successes + trials)
        return np.where(unknown, 0.0, successes), np.where(unknown, 0.0, trials)

    def features(self, cells: Cells) -> Floats:
        return ratio(*self._counts(cells), otherwise=np.nan)[None]

    def log_density(self, cells: Cells) -> Floats:
        successes, trials = self._counts(cells)
        chance = self.probabilities[..., None]
        return log_binomial(successes, trials - successes, chance, 1 - chance)

    def statistics(self, cells: Cells, responsibilities: Floats) -> Sums:
        return tuple(responsibilities @ count for count in self._counts(cells))

    def maximize(self, sums: Sums) -> Self:
        successes, trials = sums
        return self.updated(probabilities=CHANCE.inside(ratio(successes, trials, self.probabilities)))

    def fractions(self, sums: Sums) -> dict[str, Fraction]:
        return {"probabilities": Fraction("Σ r·heads / Σ r·tosses", *sums)}

    def gradient(self, sums: Sums) -> dict[str, Floats]:
        successes, trials = sums
        chance = self.probabilities
        return {"probabilities": ratio(successes, chance) - ratio(trials - successes, 1 - chance)}

    @property
    def outcomes(self) -> float:
        return self.most_trials + 1

    def determined(self, shares: Floats) -> str:
        formula = "πp + (1−π)q" if self.k == 2 else "Σ weight × chance"
        runs = f" (and the chances of up to {self.most_trials:.0f} heads running)" if self.most_trials > 1 else ""
        return (
            f"The data does determine the overall chance of heads, {formula} = {shares @ self.probabilities:.4f}{runs}."
            f" Telling {self.k} coins apart takes at least {2 * self.k - 1} tosses of the same coin."
        )

    def textbook_names(self) -> list[tuple[str, str, int]]:
        if self.k != 2:
            return []
        return [
            ("π, the chance that coin 0 is the one tossed", "weights", 0),
            ("p, the chance of heads with coin 0", "probabilities", 0),
            ("q, the chance of heads with coin 1", "probabilities", 1),
        ]

    @property
    def _usual_trials(self) -> int:
        return self.trials or self.typical_trials or 1

    @property
    def centres(self) -> Floats:
        both = np.column_stack([self.probabilities, np.ones(self.k)])
        return np.asarray(both[:, : len(self.columns)] * self._usual_trials)

    def marginal(self, column: int, cells: Cells | None = None) -> Any:
        from scipy import stats

        trials = self._usual_trials if cells is None else self._counts(cells)[1]
        return stats.binom(trials, self.probabilities[:, None] if column == 0 else np.ones((self.k, 1)))

    def sample(self, components: Ints, rng: np.random.Generator) -> Floats:
        trials = np.full(len(components), self._usual_trials)
        return np.array([rng.binomial(trials, self.probabilities[components]), trials][: len(self.columns)], float)

    def sample_like(self, cells: Cells, components: Ints, rng: np.random.Generator) -> Floats:
        successes = rng.binomial(self._counts(cells)[1].astype(np.int64), self.probabilities[components])
        return np.vstack([successes, cells.values[1:]])

    def imputed(self, cells: Cells, responsibilities: Floats) -> Floats:
        """The number of trials is given, not modelled, so a missing one stays missing."""
        filled = cells.values.copy()
        expected = (self.trials or filled[1]) * (self.probabilities @ responsibilities)
        filled[0] = np.where(np.isnan(filled[0]), expected, filled[0])
        return filled


FAMILY = Binomial
