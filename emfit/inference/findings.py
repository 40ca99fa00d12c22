"""What --explain, --se and --bootstrap add to a fit's report, and why any figure is withheld."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from emfit.errors import Notice
from emfit.inference import bootstrap
from emfit.inference.standard_errors import UnavailableError, standard_errors
from emfit.inference.steps import steps
from emfit.inference.subject import Subject, figures_document, incomplete, withheld, without_components
from emfit.model.model import Model
from emfit.search.race import Candidate

_log = logging.getLogger("emfit")

_FEWEST_REPLICATES = 39  # of which the lowest and the highest span 95%
_NEGLIGIBLE_LOSS = 0.025  # of the replicates: one tail


@dataclass
class Findings:
    subject: Subject
    best: Candidate
    diagnosis: Sequence[Notice]  # what is already known to be wrong with the fit
    report: dict[str, Any] = field(default_factory=dict)
    notices: list[Notice] = field(default_factory=list)

    def add_steps(self, start: Model) -> None:
        self.report["steps"] = steps(self.subject, start, self.best.iterations)

    def add_standard_errors(self) -> None:
        errors = withheld(self.subject.model)
        if self._identifiable("standard errors"):
            try:
                errors = self._vetted(standard_errors(self.subject), "standard errors")
            except UnavailableError as error:
                self.notices.append(Notice("no_standard_errors", f"No standard errors: {error}"))
        self.report["standard_errors"] = figures_document(errors)

    def add_intervals(self, count: int) -> None:
        found = bootstrap.Intervals(withheld(self.subject.model), withheld(self.subject.model), 0)
        if self._identifiable("intervals"):
            found = bootstrap.intervals(self.subject, count)
            self._account_for(found.used, count)
        low = self._vetted(found.low, "intervals") if 2 * found.used >= count else found.low
        high = found.high.map(lambda end, other: np.where(np.isnan(other), np.nan, end), low)
        self.report["intervals"] = {
            "low": figures_document(low),
            "high": figures_document(high),
            "replicates": found.used,
        }

    def _identifiable(self, what: str) -> bool:
        identifiable = all(notice.code != "not_identifiable" for notice in self.diagnosis)
        if not identifiable:
            _log.info("No %s: other values of the parameters fit as well.", what)
        return identifiable

    def _vetted(self, figures: Model, what: str) -> Model:
        model = self.subject.model
        if not self.best.sound:
            figures = without_components(figures, self.best.collapsed)
        if names := incomplete(figures):
            _log.info("No %s for entries of %s: at a boundary, or not determined by the data.", what, ", ".join(names))
        if fixed := sorted({name for part in model.parts for name in part.fixed}):
            _log.info("No %s for %s: fixed.", what, ", ".join(fixed))
        return figures

    def _account_for(self, used: int, count: int) -> None:
        noun = self.subject.model.latent.noun
        lost = f"In {count - used:,} of {count:,} bootstrap replicates a {noun} collapsed or emptied."
        if 2 * used < count:
            self.notices.append(Notice("unstable_bootstrap", f"{lost} No intervals are given. Try a smaller k."))
        elif count - used > _NEGLIGIBLE_LOSS * count:
            message = f"{lost} The intervals leave those out, and so are too narrow. Try a smaller k."
            self.notices.append(Notice("unstable_bootstrap", message))
        elif used < count:
            _log.info("%s The intervals leave those out.", lost)
        if count < _FEWEST_REPLICATES:
            message = f"{count} replicates cannot span 95%. Give --bootstrap at least {_FEWEST_REPLICATES}."
            self.notices.append(Notice("few_replicates", message))
