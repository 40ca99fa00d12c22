"""Starts near a fit that is already good: free one component, and spend it somewhere else."""

import numpy as np

from emfit.arrays import Floats, softmax
from emfit.model.model import Model
from emfit.search.space import Space, pick, principal_axes, squared_distances, whitened


class Moves:
    def __init__(self, model: Model, space: Space) -> None:
        self.space = space
        self.table = next(model.latent.posteriors(model, [space.chunk]))
        self.log_densities = model.log_density(space.chunk)
        scores = next(model.latent.row_scores(model, [space.chunk]))
        self.worst_first = np.argsort(scores, kind="stable")

    def any(self, k: int, rng: np.random.Generator) -> Floats:
        """A k × rows guess. The fit has k components, or one fewer."""
        if k == len(self.table) and rng.random() < 0.15:
            return self._shaken(rng)
        rest = self._room(k, rng)
        return self._split(rest, rng) if rng.random() < 0.6 else self._birth(rest, rng.random() < 0.4, rng)

    def for_outliers(self, k: int, rng: np.random.Generator) -> Floats:
        """A guess that gives one component to rows which the fit explains badly."""
        return self._birth(self._room(k, rng), True, rng)

    def _room(self, k: int, rng: np.random.Generator) -> Floats:
        """The table with k − 1 components. Those that overlap others, or are small, are the likeliest to go."""
        if len(self.table) < k:
            return self.table
        overlaps = self.table * self.space.weights @ self.table.T
        sizes = overlaps.sum(axis=1) + 1e-9
        np.fill_diagonal(overlaps, 0)
        shared = overlaps.sum(axis=1) / sizes
        gone = pick(0.2 / k + shared / (shared.sum() + 1e-9) + 0.3 / sizes / (1 / sizes).sum(), rng)[0]
        rest = np.delete(self.table, gone, axis=0)
        if rng.random() < 0.4 and overlaps[gone].sum() > 0:
            rest[pick(np.delete(overlaps[gone], gone), rng)[0]] += self.table[gone]
            return rest
        rest += self.table[gone] * softmax(np.delete(self.log_densities, gone, axis=0))[0]
        return rest

    def _split(self, table: Floats, rng: np.random.Generator) -> Floats:
        """Cut one component in two: across its long axis, along a column or at random, or into core and rim."""
        parent = pick(np.sqrt(table @ self.space.weights), rng)[0]
        points, weights = self.space.view(rng), table[parent] * self.space.weights
        match rng.integers(5):
            case 0 | 1:
                centred, _, axes = principal_axes(points, weights)
                scores = axes[:, -1] @ centred
            case 2:
                scores = points[rng.integers(len(points))]
            case 3:
                scores = rng.standard_normal(len(points)) @ whitened(points, weights)
            case _:
                scores = np.square(whitened(points, weights)).sum(axis=0)
        beyond = scores > np.median(scores[pick(weights, rng, 4)])
        result = np.vstack([table, table[parent] * beyond])
        result[parent] *= ~beyond
        return result

    def _birth(self, table: Floats, badly_fitted: bool, rng: np.random.Generator) -> Floats:
        """A new component on one row and its neighbours."""
        space = self.space
        row = self.worst_first[int(_log_uniform(1, space.n / 10, rng)) - 1] if badly_fitted else rng.integers(space.n)
        points = space.view(rng)
        if rng.random() < 0.5:
            points = whitened(points, table[table[:, row].argmax()] * space.weights)
        distances = squared_distances(points, points[:, row])
        fewest = 1 if space.n < 30 else len(space.chunk.columns) + 2
        count = min(int(_log_uniform(fewest, space.n / (len(table) + 1), rng)), space.n - 1)
        taken = distances <= np.partition(distances, count)[count]
        return np.vstack([table * ~taken, taken])

    def _shaken(self, rng: np.random.Generator) -> Floats:
        """The same groups, blurred or thinned, so that rows on a border may change sides."""
        table = (self.table + 1e-6) ** rng.uniform(0.1, 1) * rng.exponential(size=self.table.shape)
        return np.asarray(table / table.sum(axis=0) * (1e-3 + (rng.random(self.space.n) < rng.uniform(0.3, 1.2))))


def _log_uniform(low: float, high: float, rng: np.random.Generator) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(max(low, high)))))
