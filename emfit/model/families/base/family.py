"""What every family does."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from emfit.arrays import Bools, Floats, Ints
from emfit.errors import Notice
from emfit.model.cells import Cells
from emfit.model.parameters import Part
from emfit.model.statistics import Sums


@dataclass(frozen=True, kw_only=True, eq=False)
class Family(Part, ABC):
    """One distribution for each of k components, over a block of d columns.

    The methods that fit take a batch of models, shown as "...". Those that put a fit to use take one model.
    """

    name: ClassVar[str]
    joint: ClassVar[bool] = False  # whether all the columns given to this family form one block
    symbolic: ClassVar[bool] = False  # whether values are indices into a `symbols` setting
    discrete: ClassVar[bool] = False
    fears_outliers: ClassVar[bool] = False  # whether to look for wild values, in `features` (then one to a column)
    support: ClassVar[str] = "any number"  # ends the sentence "The family takes ..."

    columns: tuple[str, ...]

    # Setting up

    @classmethod
    def grouped(cls, columns: tuple[str, ...], **options: Any) -> list[dict[str, Any]]:
        """The blocks that these columns form, each as its columns and those of the user's options that it takes."""
        settings = {name: options[name] for name in cls.setting_names() if options.get(name) is not None}
        return [{"columns": group, **settings} for group in ([columns] if cls.joint else zip(columns))]

    @classmethod
    def outside(cls, values: Floats, **settings: Any) -> Bools:
        """Which cells of columns × rows lie outside the support. Missing ones never do."""
        return np.zeros(values.shape, dtype=bool)

    @classmethod
    def redundant(cls, cells: Cells) -> dict[int, Floats]:
        """The columns that add nothing, each with the intercept and slopes that give it from the others."""
        return {}

    @classmethod
    @abstractmethod
    def guess(cls, cells: Cells, weights: Floats, **fields: Any) -> Self:
        """One component that roughly covers a sample. `fields` are its columns and settings."""

    def calibrated(self, cells: Cells, weights: Floats) -> Self:
        """With what fitting needs to know of the data, such as its rounding, taken from a sample."""
        return self

    @classmethod
    def refusal(cls, k: int, rows: float, **fields: Any) -> str | None:
        """Why a block cannot be fitted with k components to so many rows. Asked before anything is allocated."""
        return None

    def problem(self) -> str | None:
        """What is wrong with the columns or settings that came from a model file, naming the key."""
        return None if self.joint or len(self.columns) == 1 else "columns must name one column"

    def features(self, cells: Cells) -> Floats:
        """Coordinates × rows in which like rows lie close, for guessing starts. NaN where unknown."""
        return cells.values

    # Fitting

    @abstractmethod
    def log_density(self, cells: Cells) -> Floats:
        """A new (..., k, rows) table, with every constant. Missing cells are marginalised."""

    @abstractmethod
    def statistics(self, cells: Cells, responsibilities: Floats) -> Sums:
        """Sufficient statistics that add over rows. The (..., k, rows) responsibilities include any weights."""

    @abstractmethod
    def maximize(self, sums: Sums) -> Self:
        """The best values for what is not `fixed`. A component without rows keeps its own."""

    @abstractmethod
    def gradient(self, sums: Sums) -> dict[str, Floats]:
        """Of the log-likelihood in each entry of each parameter, from this very model's E-step."""

    def fused_mixture_pass(
        self, cells: Cells, weights: Floats | None, log_weights: Floats
    ) -> tuple[Floats, Floats, Sums] | None:
        """A whole E-step of a mixture in one kernel (log-likelihood, sizes, statistics), where that pays."""
        return None

    # Judging a fit

    def collapsed(self, sizes: Floats) -> Bools:
        """(..., k): the components that owe their likelihood to a few tied or collinear rows."""
        return np.zeros(sizes.shape, dtype=bool)

    def notices(self, noun: str) -> list[Notice]:
        """Warnings about the fitted parameters. `noun` is "component" or "state"."""
        return []

    def surprise(self, cells: Cells, owners: Ints, sizes: Floats) -> Floats:
        """How many normal deviations each row would lie from its component, had it been left out of the fit.

        Columns × rows: the figure stands at the cell most to blame, and the rest are 0.
        """
        return np.zeros(cells.values.shape)

    @property
    def outcomes(self) -> float:
        """How many different rows there can be. A mixture cannot identify that many parameters."""
        return np.inf

    def determined(self, shares: Floats) -> str | None:
        """A sentence on what the data does fix when the components are not identifiable."""
        return None

    def textbook_names(self) -> list[tuple[str, str, int]]:
        """Where a mixture of this one block is a textbook's example: each chance's label, parameter and component."""
        return []

    # Using a fit

    @property
    @abstractmethod
    def centres(self) -> Floats | None:
        """(k, d): each component's mean. None where values are not amounts."""

    @abstractmethod
    def marginal(self, column: int, cells: Cells | None = None) -> Any:
        """One column's frozen SciPy distribution, with parameters shaped (k, 1) to broadcast against rows.

        `cells` matter only where one column conditions another, as trials do successes. None for symbols.
        """

    @abstractmethod
    def sample(self, components: Ints, rng: np.random.Generator) -> Floats:
        """Columns × rows, each row drawn from its component."""

    def sample_like(self, cells: Cells, components: Ints, rng: np.random.Generator) -> Floats:
        """Like `sample`, but keeping what these cells give and the family does not model, such as trials."""
        return self.sample(components, rng)

    @abstractmethod
    def imputed(self, cells: Cells, responsibilities: Floats) -> Floats:
        """The values with each missing cell filled by its conditional mean, or its likeliest symbol."""
