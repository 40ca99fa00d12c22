"""A model and its fit as tables."""

from emfit.fitted import Fitted
from emfit.report.table import Table

__all__ = ["Table", "tables"]


def tables(fitted: Fitted) -> list[Table]:
    rows = [(name, f"{fitted.report[name]:.2f}") for name in ("log_likelihood", "bic", "aic") if name in fitted.report]
    return [Table(fitted.model.latent.title, rows=rows)]
