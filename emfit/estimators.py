"""Estimators in scikit-learn's style, which work in its pipelines and searches without needing it."""

# ruff: noqa: N803  # X is scikit-learn's name

from dataclasses import KW_ONLY, dataclass, fields
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from emfit.api import Fit, open_fit
from emfit.arrays import Floats, Ints
from emfit.errors import EmfitError, UsageError, suggestion

_EXTRA = "emfit: given beside X"  # the name of the column that carries weights or sequence numbers
_OPTIONS = {"n_components": "k", "covariance_type": "covariance", "n_init": "starts", "random_state": "seed"}


class NotFittedError(EmfitError, AttributeError):
    """An estimator was used before `fit`."""


@dataclass(eq=False, repr=False)
class Estimator:
    """Every column of X is modelled. What is None takes emfit's default, so `n_components` is then chosen."""

    _command: ClassVar[str]

    n_components: int | str | range | None = None
    _: KW_ONLY
    criterion: str | None = None
    n_init: int | None = None
    tol: float | None = None
    max_iter: int | None = None
    random_state: int | None = None
    threads: int | None = None

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    def set_params(self, **params: Any) -> Self:
        known = self.get_params()
        for name in params.keys() - known.keys():
            raise UsageError(f"{type(self).__name__} has no parameter {name!r}. {suggestion(name, known)}")
        vars(self).update(params)
        return self

    def __repr__(self) -> str:
        changed = (each.name for each in fields(self) if repr(getattr(self, each.name)) != repr(each.default))
        return f"{type(self).__name__}({', '.join(f'{name}={getattr(self, name)!r}' for name in changed)})"

    def __getattr__(self, name: str) -> Any:
        """Each parameter under its name in the model file and an underscore, as in `means_`."""
        if name == "fit_":
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        if name.endswith("_") and not name.startswith("_") and name[:-1] in (parameters := self.fit_.parameters):
            return parameters[name[:-1]]
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import InputTags, Tags, TargetTags  # only scikit-learn calls this

        return Tags("density_estimator", TargetTags(required=False), input_tags=InputTags(allow_nan=True))

    def _fit(self, data: Any, role: str, beside: Any) -> Self:
        frame = _framed(data)
        names = list(frame.columns)
        options = {_OPTIONS.get(name, name): value for name, value in self.get_params().items()} | self._roles(names)
        if beside is not None:
            frame, options[role] = _with_column(frame, beside), _EXTRA
        with open_fit(self._command, [frame], **options) as outcome:
            self.fit_ = Fit(outcome.fitted.model, report=outcome.fitted.report, warnings=outcome.fitted.warnings)
        self.feature_names_in_, self.n_features_in_ = np.array(names, dtype=object), len(names)
        self.n_components_, self.n_iter_, self.converged_ = self.fit_.k, self.fit_.iterations, self.fit_.converged
        return self

    def _roles(self, names: list[str]) -> dict[str, Any]:
        return {"columns": names}

    def _data(self, data: Any, lengths: Any = None) -> dict[str, Any]:
        """The arguments for a method of `fit_`."""
        frame, names = _framed(data), self.feature_names_in_.tolist()
        fitted_on_array = names == _numbers(len(names)) and not set(names) <= set(frame.columns)
        if fitted_on_array or not isinstance(data, pd.DataFrame):
            if frame.shape[1] != len(names):
                raise EmfitError(f"X has {frame.shape[1]} columns, and the fit had {len(names)}.")
            frame.columns = names
        if lengths is None:
            return {"data": frame, "threads": self.threads}
        return {"data": _with_column(frame, _sequences(lengths, len(frame))), "threads": self.threads, "id": _EXTRA}

    def _mean_score(self, data: dict[str, Any]) -> float:
        totals = self.fit_.evaluate(**data)
        return totals["log_likelihood"] / totals["n_observations"]

    def sample(self, n_samples: int = 1) -> tuple[Any, Ints]:
        """Simulated rows and their labels."""
        rows = self.fit_.sample(n_samples, self.random_state, with_labels=True)
        return rows.iloc[:, :-1].to_numpy(), rows.iloc[:, -1].to_numpy()


class _Mixture(Estimator):
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """`y` is ignored. A `sample_weight` of 3 is the row three times."""
        return self._fit(X, "weights", sample_weight)

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Ints:
        return self.fit(X, y, sample_weight).predict(X)

    def predict(self, X: Any) -> Ints:
        return self.fit_.predict(**self._data(X))

    def predict_proba(self, X: Any) -> Floats:
        return self.fit_.predict_proba(**self._data(X))

    def score_samples(self, X: Any) -> Floats:
        return self.fit_.score_samples(**self._data(X))

    def score(self, X: Any, y: Any = None) -> float:
        """The mean log-likelihood of a row."""
        return self._mean_score(self._data(X))

    def aic(self, X: Any) -> float:
        return self.fit_.evaluate(**self._data(X))["aic"]

    def bic(self, X: Any) -> float:
        return self.fit_.evaluate(**self._data(X))["bic"]


@dataclass(eq=False, repr=False, kw_only=True)
class GaussianMixture(_Mixture):
    """`emfit.gmm` as an estimator."""

    _command = "gmm"

    covariance_type: str = "full"
    noise: bool = False


@dataclass(eq=False, repr=False, kw_only=True)
class Mixture(_Mixture):
    """`emfit.mix` as an estimator."""

    _command = "mix"

    family: str | dict[str, str] | None = None
    covariance_type: str | None = None
    trials: int | str | None = None


@dataclass(eq=False, repr=False, kw_only=True)
class CoinMixture(_Mixture):
    """`emfit.coin` as an estimator. X is tosses; or successes and trials; or, given `trials`, successes alone."""

    _command = "coin"

    trials: int | None = None

    def _roles(self, names: list[str]) -> dict[str, Any]:
        if self.trials is None and len(names) == 2:
            return {"successes": names[0], "trials": names[1]}
        return super()._roles(names)


@dataclass(eq=False, repr=False, kw_only=True)
class HiddenMarkovModel(Estimator):
    """`emfit.hmm` as an estimator. The rows of X are one sequence, or several of these `lengths` end to end."""

    _command = "hmm"

    family: str | dict[str, str] | None = None
    covariance_type: str | None = None
    trials: int | str | None = None

    def fit(self, X: Any, y: Any = None, lengths: Any = None) -> Self:
        lengths = _lengths(X, y, lengths)
        return self._fit(X, "id", None if lengths is None else _sequences(lengths, len(X)))

    def fit_predict(self, X: Any, y: Any = None, lengths: Any = None) -> Ints:
        return self.fit(X, y, lengths).predict(X, _lengths(X, y, lengths))

    def predict(self, X: Any, lengths: Any = None) -> Ints:
        """The Viterbi path."""
        return self.fit_.predict(**self._data(X, lengths))

    def predict_proba(self, X: Any, lengths: Any = None) -> Floats:
        return self.fit_.predict_proba(**self._data(X, lengths))

    def score_samples(self, X: Any, lengths: Any = None) -> Floats:
        """Each row's log-likelihood, given the rows before."""
        return self.fit_.score_samples(**self._data(X, lengths))

    def score(self, X: Any, y: Any = None, lengths: Any = None) -> float:
        """The mean log-likelihood of a row."""
        return self._mean_score(self._data(X, _lengths(X, y, lengths)))

    def aic(self, X: Any, lengths: Any = None) -> float:
        return self.fit_.evaluate(**self._data(X, lengths))["aic"]

    def bic(self, X: Any, lengths: Any = None) -> float:
        return self.fit_.evaluate(**self._data(X, lengths))["bic"]


def _numbers(width: int) -> list[str]:
    return [f"x{number + 1}" for number in range(width)]


def _framed(data: Any) -> pd.DataFrame:
    """A new frame over the same cells, with text for names."""
    if isinstance(data, pd.DataFrame):
        return data.rename(columns=str)
    if np.ndim(data) not in (1, 2):
        raise EmfitError("X must be a DataFrame, or an array of one or two dimensions.")
    frame = pd.DataFrame(np.asanyarray(data), copy=False)
    return frame.set_axis(_numbers(frame.shape[1]), axis="columns")


def _with_column(frame: pd.DataFrame, values: Any) -> pd.DataFrame:
    if np.shape(values) != (len(frame),):
        raise EmfitError(f"sample_weight must have one value for each of the {len(frame):,} rows.")
    return frame.assign(**{_EXTRA: np.asarray(values)})


def _lengths(data: Any, y: Any, lengths: Any) -> Any:
    """hmmlearn takes the lengths where scikit-learn takes y. Targets come one to a row, which tells them apart."""
    return y if lengths is None and y is not None and len(y) != len(data) else lengths


def _sequences(lengths: Any, rows: int) -> Ints:
    sizes = np.asarray(lengths)
    if sizes.ndim != 1 or sizes.dtype.kind not in "iu" or (sizes < 0).any() or sizes.sum() != rows:
        raise EmfitError(f"lengths must be whole numbers that sum to the {rows:,} rows of X.")
    return np.repeat(np.arange(len(sizes)), sizes.astype(np.intp))
