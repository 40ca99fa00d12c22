"""EM on replicates of the data, starting from the fit."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from emfit import em
from emfit.arrays import Floats, softmax
from emfit.inference.subject import Subject
from emfit.model.chunks import UNLABELLED, Chunk, Dataset
from emfit.model.latent.mixture import Mixture
from emfit.model.model import Model, stack
from emfit.model.statistics import Statistics
from emfit.search.race import Candidate, Runner, Stepping, judged

NO_ROWS = 0.01  # an expected count that is as good as none

_STEPPING = Stepping(tolerance=1e-4, max_iterations=500)  # about a hundredth of a standard error from the maximum
_BATCH_CELLS, _LARGEST_BATCH = 1 << 16, 50


def batch_size(subject: Subject) -> int:
    """Resamples of one small chunk differ only in their weights, so many can share each pass and its overhead."""
    model, d = subject.model, len(subject.model.columns)
    if not isinstance(model.latent, Mixture):
        return 1
    entries = sum(subject.data.collect(lambda chunks: chunks[0].entries))
    return int(np.clip(_BATCH_CELLS // (max(entries, d) * d * model.k), 1, _LARGEST_BATCH))


def refits(subject: Subject, datasets: Sequence[Dataset]) -> list[Model | None]:
    """None where a component collapsed or emptied. Several datasets must be resamples of one chunk."""
    start = Candidate(subject.model).carried()
    if len(datasets) == 1:
        found = [Runner(datasets[0], subject.rows, _STEPPING, subject.row_weight).finish(start)]
    else:
        found = _together(start.model, [data.collect(list)[0][0] for data in datasets], subject.row_weight)
    return [c.model if c.sound and c.sizes is not None and c.sizes.min() > NO_ROWS else None for c in found]


def _together(start: Model, chunks: Sequence[Chunk], row_weight: float) -> list[Candidate]:
    rows, weights = chunks[0], np.array([chunk.counts for chunk in chunks])
    if (blank := rows.cells(start.columns).blank) is not None:
        weights *= ~blank | (False if rows.labels is None else rows.labels != UNLABELLED)
    evaluate = partial(_evaluate, rows, weights)
    first = evaluate(stack([start] * len(chunks)))
    return judged(em.run(evaluate, first, _STEPPING.tolerance, _STEPPING.cap, _STEPPING.step()), row_weight)


def _evaluate(rows: Chunk, weights: Floats, batch: Model) -> em.Point[Model]:
    """A mixture's pass, in which each model of the batch has its own weights."""
    assert isinstance(batch.latent, Mixture)
    responsibilities, scores = softmax(batch.latent.log_joint(batch, rows))
    responsibilities *= weights[:, None]
    log_likelihood, sizes = np.vecdot(np.where(weights > 0, scores, 0.0), weights), responsibilities.sum(axis=-1)
    blocks = batch.statistics(rows, responsibilities[:, : batch.k])
    statistics = Statistics(log_likelihood, sizes[:, : batch.k], (sizes,), blocks)
    return em.Point(batch, log_likelihood, statistics.sizes, batch.maximize(statistics))
