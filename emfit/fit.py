"""A fitted model, put to work from Python."""

from dataclasses import fields
from typing import Any

from emfit.fitted import Fitted
from emfit.report.model_file import from_dict, read_model


class Fit(Fitted):
    @classmethod
    def of(cls, fitted: Fitted) -> "Fit":
        return cls(**{each.name: getattr(fitted, each.name) for each in fields(Fitted)})

    @property
    def log_likelihood(self) -> float:
        return float(self.report["log_likelihood"])


def sources_of(data: Any) -> list[Any]:
    """A list of files, frames or arrays is several sources; a list of values or of rows is one."""
    import os

    def is_source(item: Any) -> bool:
        return isinstance(item, os.PathLike) or bool(getattr(item, "shape", ())) or (isinstance(item, str) and os.path.exists(item))

    return list(data) if isinstance(data, list | tuple) and data and all(map(is_source, data)) else [data]


def load(path: Any) -> Fit:
    return Fit.of(from_dict(path) if isinstance(path, dict) else read_model(path))
