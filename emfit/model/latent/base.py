"""What every latent structure does."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Protocol, Self

import numpy as np

from emfit.arrays import Bools, Floats, Ints, log
from emfit.limits import MAX_COMPONENTS
from emfit.model.cells import Cells
from emfit.model.chunks import Chunk
from emfit.model.parameters import Part
from emfit.model.statistics import Statistics, Sums

NOISE = -1  # its label
Unit = Literal["row", "group", "sequence"]


@dataclass(frozen=True)
class Uniform:
    """The component that soaks up outliers."""

    density: float  # 1 / the volume of the box
    box: tuple[tuple[float, float], ...] | None = None  # each column's ends; a file written by hand may lack them

    def sides(self, centre: Floats) -> Floats:
        """Columns × (low, high). Without a box, it is a cube about a centre."""
        if self.box:
            return np.array(self.box)
        return np.asarray(centre[:, None] + np.array([-0.5, 0.5]) * self.density ** (-1 / len(centre)))

    def log_density(self, cells: Cells) -> Floats:
        """A missing cell leaves its side of the box out of the volume, and a censored one has the part beyond it."""
        logs = np.full(cells.values.shape[1], np.log(self.density))
        for column, side, rows in cells.limits:
            low, high = self.sides(np.zeros(len(cells.values)))[column]
            logs[rows] += log(np.abs(np.clip(cells.values[column, rows], low, high) - (high if side > 0 else low)))
        if cells.missing is not None:
            logs += np.log(np.ptp(self.sides(np.zeros(len(cells.values))), axis=1)) @ cells.missing
        return logs


class Emissions(Protocol):
    """The families of a model, taken together."""

    @property
    def width(self) -> int:
        """The columns and terms in the widest block."""

    def blank(self, chunk: Chunk) -> Bools | None:
        """The entries with nothing observed, if there are any."""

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
    e_step_rule: ClassVar[str]  # how responsibilities are found, for --explain
    methods: ClassVar[tuple[str, ...]] = ()  # ways to decode, the default first
    most_components: ClassVar[int] = MAX_COMPONENTS
    ordered: ClassVar[bool] = False  # whether its components follow each other in time, and so keep their numbers

    unit: Unit = "row"  # what is independent, and so is sampled, shared out, resampled and counted by BIC
    noise: Uniform | None = None

    @abstractmethod
    def resized(self, k: int) -> Self:
        """One model of this kind with k components, all alike."""

    def calibrated(self, sample: Chunk) -> Self:
        """With what fitting needs to know of the data."""
        return self

    def counts(self, emissions: Emissions, chunk: Chunk) -> Floats:
        """The weight of each of a chunk's observations, as BIC counts them: 0 for one with nothing observed."""
        blank = emissions.blank(chunk)
        return chunk.counts if blank is None else chunk.counts * ~blank

    @abstractmethod
    def seeded(self, responsibilities: Floats, chunk: Chunk, rng: np.random.Generator) -> Self:
        """A batch of starting values to go with a batch of guessed responsibilities, (batch, k, entries)."""

    @property
    def pilot(self) -> "Latent | None":
        """A much cheaper structure whose best fit is a good start for this one, if there is any."""
        return None

    def following(self, pilot: Any) -> Self:
        """The start that a fitted `pilot` gives."""
        return self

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
        """For each chunk, each row's probability of each component, and of any noise, given all the data."""

    @abstractmethod
    def decode(
        self, emissions: Emissions, chunks: Sequence[Chunk], method: str | None = None
    ) -> Iterator[tuple[Ints, Floats]]:
        """For each chunk, each row's component, and its probabilities (k, rows)."""

    @abstractmethod
    def row_scores(self, emissions: Emissions, chunks: Sequence[Chunk]) -> Iterator[Floats]:
        """For each chunk, each row's unweighted log-likelihood given the rows before it."""

    @abstractmethod
    def draw(self, rows: Chunk, rng: np.random.Generator, memory: Floats | None = None) -> tuple[Ints, Floats | None]:
        """Components for a chunk's rows, and a memory of them for a chunk that continues their sequence."""

    @property
    @abstractmethod
    def shares(self) -> Floats:
        """Each component's share of the rows in the long run."""

    def summary(self) -> dict[str, Any]:
        """Figures for people that follow from the parameters, as the model file has them: one for each component."""
        return {}
