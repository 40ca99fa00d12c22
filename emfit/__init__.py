"""Fit mixtures and hidden Markov models by expectation-maximisation."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from emfit.errors import EmfitError, UsageError

if TYPE_CHECKING:
    from emfit.api import coin, gmm, hmm, mix
    from emfit.estimators import CoinMixture, GaussianMixture, HiddenMarkovModel, Mixture
    from emfit.fit import Fit, load

__all__ = [
    "CoinMixture",
    "EmfitError",
    "Fit",
    "GaussianMixture",
    "HiddenMarkovModel",
    "Mixture",
    "UsageError",
    "coin",
    "gmm",
    "hmm",
    "load",
    "mix",
]

_HOMES = {
    **dict.fromkeys(("coin", "gmm", "hmm", "mix"), "emfit.api"),
    **dict.fromkeys(("CoinMixture", "GaussianMixture", "HiddenMarkovModel", "Mixture"), "emfit.estimators"),
    **dict.fromkeys(("Fit", "load"), "emfit.fit"),
}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `emfit --help` need not wait for NumPy.
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'emfit' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
