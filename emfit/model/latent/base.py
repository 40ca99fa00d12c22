"""What every latent structure does."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Protocol, Self

import numpy as np

from emfit.arrays import Floats, Ints
from emfit.model.chunks import Chunk
from emfit.model.parameters import Part
from emfit.model.statistics import Statistics, Sums


class Emissions(Protocol):
    """The families of a model, taken together."""

    @property
    def columns(self) -> tuple[str, ...]: ...

    @property
    def width(self) -> int:
        """The columns in the widest block."""

    def log_density(self, chunk: Chunk) -> Floats:
        """(..., k, entries)"""

    def statistics(self, chunk: Chunk, responsibilities: Floats) -> tuple[Sums, ...]: ...

    def fused_mixture_pass(self, chunk: Chunk, log_weights: Floats) -> tuple[Floats, Floats, Sums] | None:
        """A mixture's log-likelihood, sizes and only block's statistics, if a kernel can give them in one go."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Latent(Part, ABC):
    """Turns log-densities into responsibilities."""

    name: ClassVar[str]  # in the model file
    title: ClassVar[str]  # for people
    noun: ClassVar[str]  # what one hidden value is called
    unit: ClassVar[Literal["row", "group", "sequence"]]  # what is independent
    sequential: ClassVar[bool]  # whether the order of rows matters
    e_step_rule: ClassVar[str]  # how responsibilities are found, for --explain
    methods: ClassVar[tuple[str, ...]] = ()  # ways to decode, the default first

    @abstractmethod
    def resized(self, k: int) -> Self:
        """One model of this kind with k components, all alike."""

    @abstractmethod
    def seeded(self, responsibilities: Floats, chunk: Chunk, rng: np.random.Generator) -> Self:
        """A batch of starting values to go with a batch of guessed responsibilities, (batch, k, entries)."""

    @abstractmethod
    def expect(self, emissions: Emissions, chunks: Sequence[Chunk]) -> Statistics:
        """The E-step."""

    @abstractmethod
    def maximize(self, sums: Sums) -> Self:
        """The M-step."""

    @abstractmethod
    def gradient(self, sums: Sums) -> dict[str, Floats]:
        """Of the log-likelihood in each entry of each parameter, from this very model's E-step."""

    @abstractmethod
    def posteriors(self, emissions: Emissions, chunks: Sequence[Chunk]) -> Iterator[Floats]:
        """For each chunk, each row's chance of each component given all the data: (k, rows)."""

    @abstractmethod
    def decode(
        self, emissions: Emissions, chunks: Sequence[Chunk], method: str | None = None
    ) -> Iterator[tuple[Ints, Floats]]:
        """For each chunk, each row's component, and its chances (k, rows)."""

    @abstractmethod
    def row_scores(self, emissions: Emissions, chunks: Sequence[Chunk]) -> Iterator[Floats]:
        """For each chunk, each row's unweighted log-likelihood given the rows before it."""

    @abstractmethod
    def draw(self, n: int, rng: np.random.Generator, previous: int | None = None) -> Ints:
        """The components of n simulated rows, which follow a row in component `previous` if that is given."""

    @property
    @abstractmethod
    def shares(self) -> Floats:
        """Each component's share of the rows in the long run."""

    def summary(self) -> dict[str, Any]:
        """Figures for people that follow from the parameters, as the model file has them: one for each component."""
        return {}
