"""A model: one latent structure over blocks of columns, each with its family."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from emfit.arrays import Bools, Floats, Ints
from emfit.em import Point
from emfit.model.chunks import UNLABELLED, Chunk, Dataset
from emfit.model.families.base.family import Family
from emfit.model.latent.base import Latent
from emfit.model.parameters import Part
from emfit.model.statistics import Statistics, Sums, total


@dataclass(frozen=True, eq=False)
class Model:
    """The blocks are independent given the component."""

    latent: Latent
    blocks: tuple[Family, ...]

    @property
    def k(self) -> int:
        return self.latent.k

    @property
    def parts(self) -> tuple[Part, ...]:
        return (self.latent, *self.blocks)

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for block in self.blocks for name in block.columns))

    @property
    def width(self) -> int:
        return max(len(block.columns) for block in self.blocks)

    @property
    def n_parameters(self) -> int:
        return sum(part.n_parameters for part in self.parts)

    def log_density(self, chunk: Chunk) -> Floats:
        """A new (..., k, entries) table. A labelled row is impossible under every component but its own."""
        first, *others = self.blocks
        table = first.log_density(chunk.cells(first.columns))
        for block in others:
            table += block.log_density(chunk.cells(block.columns))
        if chunk.labels is not None:
            table += np.where((chunk.labels == UNLABELLED) | (chunk.labels == np.arange(self.k)[:, None]), 0, -np.inf)
        return table

    def statistics(self, chunk: Chunk, responsibilities: Floats) -> tuple[Sums, ...]:
        return tuple(block.statistics(chunk.cells(block.columns), responsibilities) for block in self.blocks)

    def fused_mixture_pass(self, chunk: Chunk, log_weights: Floats) -> tuple[Floats, Floats, Sums] | None:
        if len(self.blocks) > 1 or chunk.labels is not None:
            return None
        return self.blocks[0].fused_mixture_pass(chunk.cells(self.columns), chunk.weights, log_weights)

    def expect(self, data: Dataset) -> Statistics:
        """The E-step."""
        return total(data.collect(partial(self.latent.expect, self)))

    def maximize(self, statistics: Statistics) -> "Model":
        """The M-step."""
        blocks = (block.maximize(sums) for block, sums in zip(self.blocks, statistics.blocks, strict=True))
        return Model(self.latent.maximize(statistics.latent), tuple(blocks))

    def evaluate(self, data: Dataset) -> Point["Model"]:
        """One pass over the data."""
        statistics = self.expect(data)
        return Point(self, statistics.log_likelihood, statistics.sizes, self.maximize(statistics))

    def collapsed(self, sizes: Floats) -> Bools:
        """(..., k): the components that owe their likelihood to a few tied or collinear rows."""
        return np.asarray(np.any([block.collapsed(sizes) for block in self.blocks], axis=0))

    def transform(self, function: Callable[..., Any], *others: "Model") -> "Model":
        """Apply a function to each part, beside the same part of the other models."""
        latent, *blocks = map(function, self.parts, *(other.parts for other in others))
        return Model(latent, tuple(blocks))

    def map(self, function: Callable[..., Floats], *others: "Model") -> "Model":
        """Apply a function to each parameter, beside the same parameter of the other models."""
        return self.transform(lambda part, *same: part.map(function, *same), *others)

    def member(self, index: int | slice | Ints) -> "Model":
        """One or some of a batch."""
        return self.map(lambda value: value[index])

    def components(self, order: Ints) -> "Model":
        return self.transform(lambda part: part.components(order))

    def resized(self, k: int) -> "Model":
        """With k copies of the first component."""
        return Model(self.latent.resized(k), tuple(block.components(np.zeros(k, dtype=int)) for block in self.blocks))

    def restructured(self, covariance: str) -> "Model":
        """With this covariance structure in each block that has one. `Part.conformed` brings the matrices into it."""
        change: dict[str, Any] = {"covariance": covariance}
        return self.transform(lambda part: replace(part, **change) if "covariance" in part.setting_names() else part)

    def fixing(self, names: frozenset[str]) -> "Model":
        return self.transform(lambda part: replace(part, fixed=names & set(part.declared())))

    def document(self) -> dict[str, Any]:
        """The parameters, as the model file has them."""
        emissions = [{"family": b.name, "columns": list(b.columns), **b.document()} for b in self.blocks]
        return {**self.latent.document(), "emissions": emissions}


def stack(models: Sequence[Model]) -> Model:
    """Models of one shape as a batch."""
    return models[0].map(lambda *values: np.stack(values), *models[1:])
