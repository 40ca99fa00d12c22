"""Parameters beside their standard errors and intervals."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from emfit.arrays import Floats, ratio
from emfit.modelfile.fitted import Fitted
from emfit.report.figures import amount, chance, last_places


@dataclass(frozen=True)
class Estimates:
    """Arrays of one shape, with NaN where a figure is unknown."""

    values: Floats
    errors: Floats
    lows: Floats
    highs: Floats

    def __getitem__(self, index: Any) -> "Estimates":
        return Estimates(self.values[index], self.errors[index], self.lows[index], self.highs[index])

    @property
    def has_uncertainty(self) -> bool:
        return not np.isnan([self.errors, self.lows]).all()

    def roots(self) -> "Estimates":
        """From variances to standard deviations, by the delta method for the errors."""
        values, lows, highs = (np.sqrt(np.maximum(each, 0)) for each in (self.values, self.lows, self.highs))
        return Estimates(values, ratio(self.errors, 2 * values, np.nan), lows, highs)

    def chances(self) -> list[str]:
        return self._cells([chance] * self.values.size)

    def amounts(self, scales: Floats | None = None) -> list[str]:
        """To the digits that matter on these scales, by default their own, and no coarser than their errors."""
        places = last_places((self.values if scales is None else scales).ravel().tolist())
        finest = [int(np.floor(np.log10(error))) - 1 if error > 0 else max(places) for error in self.errors.ravel()]
        return self._cells([partial(amount, place=place) for place in map(min, places, finest)])

    def _cells(self, writers: Sequence[Callable[[float], str]]) -> list[str]:
        figures = np.reshape([self.values, self.errors, self.lows, self.highs], (4, -1)).T.tolist()
        return [
            write(value)
            + ("" if np.isnan(error) else f" ± {write(error)}")
            + ("" if np.isnan(low + high) else f" [{write(low)}, {write(high)}]")
            for write, (value, error, low, high) in zip(writers, figures, strict=True)
        ]


class Parameters:
    """A fit's estimates, found by their place in the model file: `parameters["emissions", 0, "means"]`."""

    def __init__(self, fitted: Fitted) -> None:
        intervals = fitted.report.get("intervals", {})
        self.document = fitted.model.document()
        self._uncertainty = fitted.report.get("standard_errors"), intervals.get("low"), intervals.get("high")

    def __getitem__(self, path: tuple[str | int, ...]) -> Estimates:
        values = np.array(_at(self.document, path), dtype=float)
        return Estimates(values, *(_shaped(_at(each, path), values.shape) for each in self._uncertainty))


def _at(document: Any, path: Sequence[str | int]) -> Any:
    for key in path:
        document = document.get(key) if isinstance(document, Mapping) else document and document[key]
    return document


def _shaped(figures: Any, shape: tuple[int, ...]) -> Floats:
    """A null may stand for one figure, or for a whole row or matrix."""
    if figures is None:
        return np.full(shape, np.nan)
    return np.array([_shaped(each, shape[1:]) for each in figures] if shape else figures, dtype=float)


def singular(name: str) -> str:
    """What one entry of a parameter is called: "log_sds" gives "log sd"."""
    words = name.replace("_", " ")
    return f"{words[:-3]}y" if words.endswith("ies") else words.removesuffix("s")
