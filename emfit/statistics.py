"""What an E-step gathers. Statistics add, which is all that chunks, threads, streaming and clusters need."""

import operator
from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from typing import Any

from emfit.arrays import Floats

Sums = tuple[Any, ...]  # one part's sufficient statistics: arrays, or anything else with a `+`


@dataclass(frozen=True)
class Statistics:
    log_likelihood: Floats
    sizes: Floats  # the expected number of rows in each component
    latent: Sums
    blocks: tuple[Sums, ...]

    def __add__(self, other: "Statistics") -> "Statistics":
        return Statistics(
            self.log_likelihood + other.log_likelihood,
            self.sizes + other.sizes,
            _add(self.latent, other.latent),
            tuple(map(_add, self.blocks, other.blocks)),
        )


def _add(first: Sums, second: Sums) -> Sums:
    return tuple(map(operator.add, first, second))


def total(parts: Iterable[Statistics]) -> Statistics:
    return reduce(operator.add, parts)
