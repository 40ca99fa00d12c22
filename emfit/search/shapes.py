"""Signs that a fit's components are no groups: they tile one cloud, slice a trend, or cannot be told apart."""

from itertools import combinations
from math import prod

import numpy as np

from emfit.arrays import log, softmax
from emfit.model.chunks import Chunk
from emfit.model.model import Model
from emfit.search import tuning


def clouds(model: Model) -> list[list[int]]:
    """The components of a mixture, gathered wherever the density has no valley on the line between two means."""
    found = [[component] for component in range(model.k)]
    centres = [block.centres for block in model.blocks if block.centres is not None]
    if model.latent.unit != "row" or model.given or len(centres) < len(model.blocks):
        return found
    # Amounts are seen in logs: in their own units, a wide group far up is too flat to leave a valley.
    logged = np.array([getattr(b.base, "ends", None) == (0, np.inf) for b in model.blocks for _ in b.columns])
    means, along = np.hstack(centres), np.linspace(0, 1, 32)
    means[:, logged] = log(means[:, logged])
    for a, b in combinations(range(model.k), 2) if np.isfinite(means).all() else ():
        first, second = (next(cloud for cloud in found if component in cloud) for component in (a, b))
        if first is second:
            continue
        line = means[a, :, None] + np.outer(means[b] - means[a], along)
        stretch, line[logged] = line[logged].sum(axis=0), np.exp(line[logged])
        densities = model.log_density(Chunk(model.columns, line))[: model.k] + stretch
        heights = softmax(densities + log(model.latent.shares)[:, None])[1]
        rims = np.minimum(np.maximum.accumulate(heights), np.maximum.accumulate(heights[::-1])[::-1])
        if (heights > rims + np.log(tuning.VALLEY)).all():
            found.remove(second)
            first[:] = sorted(first + second)
    return found


def drifting(model: Model, sample: Chunk, smooth: bool = False) -> list[str]:
    """The columns whose departures from their state's mean persist from step to step. In an HMM they should not.

    Too few states leave such departures too. To rule that out, ask for `smooth` columns: those that turn up or down
    less often than noise about a level does, which is at two steps in three.
    """
    blocks = [block for block in model.blocks if block.light_tailed]
    if not (model.latent.unit == "sequence" and model.k > 1 and blocks and sample.rows >= 30):
        return []
    rows, found = sample.window(0, sample.rows), []
    probabilities = next(model.latent.posteriors(model, [rows]))
    follows = ~np.isin(np.arange(1, rows.rows), rows.starts)
    for block in blocks:
        cells = block.cells(rows)
        departures = np.nan_to_num(cells.values - block.predictive(cells).expected(probabilities))
        lagged = (departures[:, 1:] * departures[:, :-1]) @ follows
        changes = np.sign(np.nan_to_num(np.diff(cells.values)))
        turns = changes[:, 1:] * changes[:, :-1]
        persists = (lagged > tuning.PERSISTENT * np.square(departures).sum(axis=1)) & changes.any(axis=1)
        if smooth:
            persists &= (turns < 0).sum(axis=1) < tuning.SMOOTH * (turns != 0).sum(axis=1)
        found += np.extract(persists, block.columns).tolist()
    return found


def free_cells(model: Model) -> float:
    """How many parameters the data can fix at most. That is finite if rows are alike and have few possible values."""
    cells = prod(float(block.outcomes) for block in model.blocks)
    alike = cells < np.inf and model.latent.unit == "row" and set(model.given) <= set(model.typical_given)
    return cells - 1 if alike else np.inf
