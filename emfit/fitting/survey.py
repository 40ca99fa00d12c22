"""Facts about all of the data, each from one pass over it."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

import numpy as np

from emfit.arrays import Bools, Floats
from emfit.model.cells import distinct
from emfit.model.chunks import Chunk, Dataset
from emfit.parallel import ordered_map

Result = TypeVar("Result")


def each_chunk(data: Dataset, job: Callable[[Chunk], Result]) -> list[Result]:
    return [result for shard in data.collect(partial(_map, job)) for result in shard]


def _map(job: Callable[[Chunk], Result], chunks: Sequence[Chunk]) -> list[Result]:
    return list(ordered_map(job, chunks))


def first_position(chunk: Chunk, flagged: Bools) -> int:
    """Where in the whole data the first flagged entry of a chunk stands."""
    return chunk.offset + int(np.argmax(flagged if chunk.index is None else flagged[chunk.index]))


def first_flagged(data: Dataset, flag: Callable[[Chunk], Bools]) -> tuple[int, int] | None:
    """The position and column of the first cell that `flag` marks in a chunk's columns × entries."""

    def look(chunk: Chunk) -> tuple[int, int] | None:
        flags = flag(chunk)
        if not flags.any():
            return None
        position = first_position(chunk, np.any(flags, axis=0))
        row = position - chunk.offset
        return position, int(flags[:, row if chunk.index is None else chunk.index[row]].argmax())

    return next(filter(None, each_chunk(data, look)), None)


def n_observations(data: Dataset, columns: tuple[str, ...]) -> float:
    """The number, or total weight, of the rows with something observed."""

    def count(chunk: Chunk) -> float:
        blank = chunk.cells(columns).blank
        return float(chunk.counts.sum() if blank is None else chunk.counts[~blank].sum())

    return sum(each_chunk(data, count))


def bounding_box(data: Dataset, columns: tuple[str, ...]) -> Floats:
    """Each column's lowest and highest value: columns × 2."""

    def box(chunk: Chunk) -> Floats:
        values = chunk.cells(columns).values
        values = values if chunk.weights is None else np.where(chunk.weights > 0, values, np.nan)
        return np.column_stack([np.fmin.reduce(values, axis=1), np.fmax.reduce(values, axis=1)])

    boxes = np.array(each_chunk(data, box))
    return np.column_stack([np.fmin.reduce(boxes[..., 0]), np.fmax.reduce(boxes[..., 1])])


def distinct_rows(data: Dataset, columns: tuple[str, ...], enough: int) -> int:
    """How many different rows have something observed, counted no further than `enough`."""

    def some(values: Floats) -> Floats:
        values = values[:, ~np.isnan(values).all(axis=0)]
        return values[:, distinct(values)[0][:enough]] if values.size else values

    def of_chunk(chunk: Chunk) -> Floats:
        return some(chunk.cells(columns).values[:, chunk.counts > 0])

    return int(some(np.hstack(each_chunk(data, of_chunk))).shape[1])
