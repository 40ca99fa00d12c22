"""A finished fit with its data: what every method here starts from."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from emfit.arrays import Bools, Floats
from emfit.model.chunks import Chunk, Dataset, Local, Mapped
from emfit.model.model import Model
from emfit.parallel import ordered_map
from emfit.progress import Progress, silent

Result = TypeVar("Result")

_SMALL = 1 << 18  # cells in data of which every thread may hold a copy, whatever the budget


@dataclass(frozen=True)
class Subject:
    model: Model
    data: Dataset
    sample: Chunk  # all the rows if they are few
    rows: int
    in_memory: bool = True  # whether the data is in this process, with room for one more copy
    seed: int = 0
    progress: Progress = silent
    row_weight: float = 1.0  # of one real row

    @property
    def _small(self) -> bool:
        return self.rows * len(self.sample.columns) <= _SMALL

    def varied(self, change: Callable[[Chunk], Chunk]) -> Dataset:
        """Data like the real. Where there is no room to keep it, each pass makes its chunks afresh from their seeds."""
        data = Mapped(self.data, change)
        if self.in_memory or self._small:
            return Local([chunk for shard in data.collect(list) for chunk in shard])
        return data

    def repeat(self, stage: str, job: Callable[[int], Result], times: int) -> list[Result]:
        return self.in_batches(stage, lambda numbers: list(map(job, numbers)), times, 1)

    def in_batches(self, stage: str, job: Callable[[range], list[Result]], times: int, size: int) -> list[Result]:
        """Run numbered jobs: side by side on small data, and else in turn, with the threads sharing out the chunks."""
        finished: list[int] = []

        def reported(numbers: range) -> list[Result]:
            results = job(numbers)
            finished.extend(numbers)
            self.progress(stage, len(finished), times)
            return results

        self.progress(stage, 0, times)
        batches = [range(times)[first : first + size] for first in range(0, times, size)]
        done = ordered_map(reported, batches) if self._small else map(reported, batches)
        return [result for results in done for result in results]


def withheld(model: Model) -> Model:
    """Figures shaped like the parameters, all unknown."""
    return model.map(lambda value: np.full(value.shape, np.nan))


def figures_document(figures: Model) -> dict[str, Any]:
    """Laid out as the model file has the parameters, with null for NaN and without the settings."""

    def parameters_only(value: Any, blank: Any) -> Any:
        if isinstance(value, dict):
            return {key: parameters_only(value[key], blank[key]) for key in value if _is_parameter(blank[key])}
        if isinstance(value, list):
            return list(map(parameters_only, value, blank))
        return value if np.isfinite(value) else None

    return dict(parameters_only(figures.document(), withheld(figures).document()))


def _is_parameter(blank: Any) -> bool:
    if isinstance(blank, dict | list):
        return any(map(_is_parameter, blank.values() if isinstance(blank, dict) else blank))
    return isinstance(blank, float) and bool(np.isnan(blank))


def incomplete(figures: Model) -> list[str]:
    """The names of the free parameters that lack a figure somewhere."""
    lacking = (name for part in figures.parts for name in part.free if np.isnan(part.parameters[name]).any())
    return list(dict.fromkeys(lacking))


def without_components(figures: Model, unknown: Bools) -> Model:
    """With no figures for the emissions of the components that are flagged."""

    def blanked(value: Floats) -> Floats:
        return np.where(unknown, np.nan, value.T).T

    return Model(figures.latent, tuple(block.map(blanked) for block in figures.blocks))
