"""Fit mixtures and hidden Markov models by expectation-maximisation."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from emfit.errors import EmfitError, UsageError

if TYPE_CHECKING:
    from emfit.api import coin, gmm, hmm, mix
    from emfit.fit import Fit, load

__all__ = ["EmfitError", "Fit", "UsageError", "coin", "gmm", "hmm", "load", "mix"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `emfit --help` need not wait for NumPy.
    if name in __all__:
        return getattr(import_module("emfit.api"), name)
    raise AttributeError(f"module 'emfit' has no attribute {name!r}")
