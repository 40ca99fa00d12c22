"""What `--transform` does to the number columns before a model sees them."""

import math
from dataclasses import dataclass

import numpy as np

from emfit.arrays import Floats
from emfit.errors import UsageError, suggestion

_NAMES = ("log", "diff", "logreturn", "asinh")


@dataclass(frozen=True)
class Transform:
    name: str
    cofactor: float = 1.0

    @classmethod
    def parse(cls, text: str) -> "Transform":
        name, colon, cofactor = text.strip().lower().partition(":")
        if name not in _NAMES:
            raise UsageError(f"--transform: there is no transform {name!r}. {suggestion(name, _NAMES)}")
        if not colon:
            return cls(name)
        try:
            if name == "asinh" and 0 < float(cofactor) < math.inf:
                return cls(name, float(cofactor))
        except ValueError:
            pass
        raise UsageError(f"--transform {text!r}: only asinh takes a cofactor, a positive number as in asinh:5.")

    @property
    def is_change(self) -> bool:
        """Whether the model sees each row less the one before it."""
        return self.name in ("diff", "logreturn")

    @property
    def suffix(self) -> str:
        """What a column's name gains when it holds changes."""
        return f"_{self.name}" if self.is_change else ""

    def label(self, column: str) -> str:
        """What a column is called once it is transformed, as in "log(price)"."""
        return f"{self.name}({column}{f'/{self.cofactor:g}' * (self.cofactor != 1)})"

    @property
    def needs_positive(self) -> bool:
        return self.name in ("log", "logreturn")

    def apply(self, values: Floats) -> Floats:
        """Each value on the model's scale, before any differencing."""
        if self.needs_positive:
            return np.log(values)
        return np.arcsinh(values / self.cofactor) if self.name == "asinh" else values

    def invert(self, values: Floats) -> Floats:
        """A model's values in the data's own units. Changes stay changes."""
        if self.is_change:
            return values
        return np.exp(values) if self.name == "log" else np.sinh(values) * self.cofactor
