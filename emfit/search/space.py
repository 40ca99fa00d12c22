"""A sample's rows as points, seen in several ways, for guessing which belong together."""

from functools import cached_property

import numpy as np

from emfit.arrays import Floats, Ints
from emfit.model.chunks import Chunk
from emfit.model.model import Model


class Space:
    """Coordinates are columns × rows, and never depend on the data's units."""

    def __init__(self, model: Model, sample: Chunk) -> None:
        self.sequential = model.latent.sequential
        self.chunk = sample.window(0, sample.rows) if self.sequential else sample.pick(slice(None))
        self.weights = self.chunk.counts
        self.n = self.chunk.entries
        features = np.vstack([block.features(self.chunk.cells(block.columns)) for block in model.blocks])
        self.standard = np.array([_standardised(feature) for feature in features])

    @cached_property
    def white(self) -> Floats:
        return whitened(self.standard, self.weights)

    def view(self, rng: np.random.Generator) -> Floats:
        """One of the ways to see the rows. A state may show only in what surrounds a step."""
        points = self.standard if rng.random() < 0.5 else self.white
        if not self.sequential or self.n < 8:
            return points
        width = round(np.exp(rng.uniform(np.log(2), np.log(max(3, self.n / 16)))))
        match rng.integers(7):
            case 0 | 1:
                return _moving_average(points, width)
            case 2:
                return _moving_average(np.abs(points), width)
            case 3:
                return np.vstack([points, np.roll(points, rng.choice([-1, 1]), axis=1)])
        return points


def pick(weights: Floats, rng: np.random.Generator, count: int = 1) -> Ints:
    """Indices drawn in proportion to weights, or evenly if all are 0."""
    totals = np.cumsum(weights)
    if not totals[-1] > 0:
        return rng.integers(len(weights), size=count)
    return np.asarray(np.searchsorted(totals, rng.random(count) * totals[-1]).clip(max=len(weights) - 1))


def squared_distances(points: Floats, centre: Floats) -> Floats:
    offsets = points - centre[:, None]
    return np.asarray(np.einsum("dn,dn->n", offsets, offsets))


def principal_axes(points: Floats, weights: Floats) -> tuple[Floats, Floats, Floats]:
    """The centred points, and the variances (ascending) and directions of their axes."""
    shares = (weights + 1e-300) / (weights + 1e-300).sum()
    centred = points - (points @ shares)[:, None]
    spreads, axes = np.linalg.eigh(centred * shares @ centred.T)
    return centred, spreads, axes


def whitened(points: Floats, weights: Floats) -> Floats:
    centred, spreads, axes = principal_axes(points, weights)
    # The symmetric root, as the signs of the axes are arbitrary. Directions without spread are dropped.
    scales = np.where(spreads > 1e-12 * spreads[-1], 1 / np.sqrt(np.maximum(spreads, 1e-200)), 0.0)
    return np.asarray(axes * scales @ axes.T @ centred)


def _standardised(feature: Floats) -> Floats:
    """By a scale that a few wild values cannot move. A missing value goes to the middle."""
    seen = np.sort(feature[np.isfinite(feature)])
    if not len(seen):
        return np.zeros(len(feature))
    low, middle, high = seen[(np.array([0.05, 0.5, 0.95]) * len(seen)).astype(int)]
    standard = (feature - middle) / ((high - low) or (seen[-1] - seen[0]) or 1.0)
    return np.asarray(np.clip(np.nan_to_num(standard, posinf=0, neginf=0), -1e9, 1e9))


def _moving_average(points: Floats, width: int) -> Floats:
    totals = np.cumsum(np.pad(points, ((0, 0), (width // 2 + 1, (width - 1) // 2)), mode="reflect"), axis=1)
    return np.asarray((totals[:, width:] - totals[:, :-width]) / width)
