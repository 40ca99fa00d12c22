"""A mixture with one more component, uniform over a box, that soaks up outliers."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from emfit.arrays import Floats, Ints, log
from emfit.model.chunks import UNLABELLED, Chunk
from emfit.model.latent.base import Emissions
from emfit.model.latent.mixture import Mixture
from emfit.model.statistics import Statistics, total

NOISE = -1  # its component number


@dataclass(frozen=True, kw_only=True, eq=False)
class NoisyMixture(Mixture):
    """The last of the k + 1 `weights` is the noise's."""

    density: float  # 1 / the volume of the box
    # The box, as each column's (low, high). A model file written by hand may lack it.
    box: tuple[tuple[float, float], ...] | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.weights.shape[:-1], self.weights.shape[-1] - 1)

    def resized(self, k: int) -> Self:
        return super().resized(k + 1)

    def components(self, order: Ints) -> Self:
        return super().components(np.append(order, self.k))

    def seeded(self, responsibilities: Floats, chunk: Chunk, rng: np.random.Generator) -> Self:
        sizes = responsibilities @ chunk.counts
        noise = sizes.sum(axis=-1, keepdims=True) * rng.uniform(0.02, 0.5, (len(sizes), 1))
        return self.maximize((np.concatenate([sizes, noise], axis=-1),))

    def log_joint(self, emissions: Emissions, chunk: Chunk) -> Floats:
        densities = emissions.log_density(chunk)
        noise = np.broadcast_to(self._log_density(emissions, chunk), (*densities.shape[:-2], 1, chunk.entries))
        return np.concatenate([densities, noise], axis=-2) + log(self.weights)[..., None]

    def _log_density(self, emissions: Emissions, chunk: Chunk) -> Floats:
        result = np.full(chunk.entries, np.log(self.density))
        if (missing := chunk.cells(emissions.columns).missing) is not None:
            d = len(missing)  # a missing cell leaves its side of the box out of the volume
            result += (np.log(np.ptp(self.box, axis=1)) if self.box else np.full(d, -result[0] / d)) @ missing
        return result if chunk.labels is None else np.where(chunk.labels == UNLABELLED, result, -np.inf)

    def _expect_chunk(self, emissions: Emissions, chunk: Chunk) -> Statistics:
        return total(self._expect_tile(emissions, tile) for tile in self._tiles(emissions, chunk))

    def _labels(self, picks: Ints) -> Ints:
        return np.where(picks == self.k, NOISE, picks)

    def document(self) -> dict[str, Any]:
        *weights, weight = self.weights.tolist()
        box = {"box": [list(side) for side in self.box]} if self.box else {}
        return {"weights": weights, "noise": {"weight": weight, "density": self.density, **box}}
