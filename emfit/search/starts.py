"""Starts. Each is a guessed table of responsibilities, so the same ones serve every family."""

from collections.abc import Callable, Sequence

import numpy as np

from emfit.arrays import Floats, Ints
from emfit.model.chunks import UNLABELLED
from emfit.model.model import Model, stack
from emfit.search.space import Space, pick, principal_axes, squared_distances

Guess = Callable[[Space, int, np.random.Generator], Floats]  # gives k × rows

_SOFTNESS = 0.05  # a discrete family must not start at a chance or rate of 0, which EM never leaves


def guess(space: Space, k: int, number: int, rng: np.random.Generator) -> Floats:
    """The `number`th start. No one kind finds the best on all data, so the kinds take turns."""
    return (_KINDS[(number - 1) % len(_KINDS)] if number else balanced)(space, k, rng)


def models_from(blank: Model, space: Space, tables: Sequence[Floats], rng: np.random.Generator) -> list[Model]:
    """An M-step on each guess. `blank` has k components that each cover the whole sample."""
    chunk, k = space.chunk, blank.k
    hard = np.array(tables)
    if chunk.labels is not None:
        # Half of the starts go by the labelled rows alone, so that the guessed groups need not match the labels.
        trust = np.resize([1e-3, 1.0], (len(hard), 1, 1))
        hard = np.where(chunk.labels == UNLABELLED, hard * trust, chunk.labels == np.arange(k)[:, None])
    soft = (1 - _SOFTNESS) * hard + _SOFTNESS * hard.mean(axis=1, keepdims=True) / k
    batch = stack([blank] * len(hard))
    blocks = tuple(
        block.maximize(block.statistics(chunk.cells(block.columns), (soft if block.discrete else hard) * space.weights))
        for block in batch.blocks
    )
    started = Model(batch.latent.seeded(soft, chunk, rng), blocks)
    return [started.member(i) for i in range(len(hard))]


def _table(groups: Ints, k: int) -> Floats:
    return np.asarray(groups == np.arange(k)[:, None], dtype=float)


def _around_centres(space: Space, k: int, rng: np.random.Generator, spread_out: bool, trials: int) -> Floats:
    points, weights = space.view(rng), space.weights
    nearest = squared_distances(points, points[:, pick(weights, rng)[0]])
    groups = np.zeros(space.n, dtype=int)
    for group in range(1, k):
        rows = pick(weights * (nearest if spread_out else nearest > 0), rng, trials)
        options = (squared_distances(points, points[:, row]) for row in rows)
        distances = min(options, key=lambda option: float(np.minimum(nearest, option) @ weights))
        groups[distances < nearest] = group
        nearest = np.minimum(nearest, distances)
    return _table(groups, k)


def kmeans_plus_plus(space: Space, k: int, rng: np.random.Generator) -> Floats:
    return _around_centres(space, k, rng, spread_out=True, trials=int(rng.choice([1, 4])))


def random_rows(space: Space, k: int, rng: np.random.Generator) -> Floats:
    return _around_centres(space, k, rng, spread_out=False, trials=1)


def _cut(scores: Floats, space: Space, k: int, rng: np.random.Generator) -> Floats:
    """k bands of unequal size. Tied rows stay together."""
    edges = np.sort(scores[pick(space.weights, rng, 3 * k - 1)])[2::3]
    return _table(np.searchsorted(edges, scores), k)


def slices(space: Space, k: int, rng: np.random.Generator) -> Floats:
    points = space.view(rng)
    return _cut(rng.standard_normal(len(points)) @ points, space, k, rng)


def balanced(space: Space, k: int, rng: np.random.Generator) -> Floats:
    """Blurred bands of equal size along the longest axis: the first start, being the safest."""
    centred, _, axes = principal_axes(space.standard, space.weights)
    order = np.argsort(axes[:, -1] @ centred, kind="stable")
    groups = np.empty(space.n, dtype=int)
    groups[order] = k * (np.cumsum(space.weights[order]) - space.weights[order] / 2) / space.weights.sum()
    return 0.8 * _table(groups, k) + 0.2 * rng.dirichlet(np.ones(k), space.n).T


def shells(space: Space, k: int, rng: np.random.Generator) -> Floats:
    points = space.view(rng)
    return _cut(squared_distances(points, points[:, pick(space.weights, rng, 16)].mean(axis=1)), space, k, rng)


def random_shares(space: Space, k: int, rng: np.random.Generator) -> Floats:
    """Soft groups that lean in random directions. Shares drawn row by row would average out on large data."""
    points = space.view(rng)
    leanings = rng.standard_normal((k, len(points))) @ points
    leanings = (leanings - leanings.mean(axis=1, keepdims=True)) / (leanings.std(axis=1, keepdims=True) + 1e-12)
    shares = np.exp(np.clip(leanings * rng.uniform(0.2, 2), -20, 20)) * (rng.random((k, space.n)) + 1e-9)
    return np.asarray(shares / shares.sum(axis=0))


_KINDS: tuple[Guess, ...] = (
    *(kmeans_plus_plus, slices, random_rows, random_shares),
    *(kmeans_plus_plus, shells, random_rows, kmeans_plus_plus),
)
