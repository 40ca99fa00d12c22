"""A model and its fit as tables. All of the fit is optional, as a model file may be written by hand."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from emfit.data.transforms import Transform
from emfit.modelfile.fitted import Fitted
from emfit.report.choice_tables import choice_tables
from emfit.report.emission_tables import column_labels, emission_tables, spreads
from emfit.report.estimates import Parameters, singular
from emfit.report.explain import textbook_names
from emfit.report.figures import amount, chance, count, counted, last_places
from emfit.report.table import Table

__all__ = ["Table", "tables"]

_LARGEST_MATRIX = 64  # states
_CRITERIA = {"log_likelihood": "log-likelihood", "bic": "BIC", "aic": "AIC"}
_COUNTS = {"n_observations": "observations", "n_parameters": "parameters"}


def tables(fitted: Fitted) -> list[Table]:
    model, parameters = fitted.model, Parameters(fitted)
    labels = [f"{i} {fitted.names[i]}" if fitted.names else str(i) for i in range(model.k)]
    transform = Transform.parse(name) if (name := fitted.input.get("transform")) else None
    return [
        *choice_tables(fitted.report),
        _summary(fitted),
        _components(fitted, parameters, labels),
        *_matrices(fitted, parameters, labels),
        *(
            list(_textbook(fitted, parameters))
            or emission_tables(model.blocks, parameters, (model.latent.noun, *labels), transform)
        ),
        *_cutoffs(fitted, transform),
    ]


def _summary(fitted: Fitted) -> Table:
    report, latent = fitted.report, fitted.model.latent
    rows = [(label, f"{report[key]:z.2f}") for key, label in _CRITERIA.items() if key in report]
    rows += [(label, count(report[key])) for key, label in _COUNTS.items() if key in report]
    notes = [" ".join(_how_found(report, latent.k))]
    if transform := fitted.input.get("transform"):
        notes.append(f"The figures are for the values after the transform {transform}.")
    if "standard_errors" in report:
        notes.append("± gives a standard error; it is left out where it would mislead.")
    if "intervals" in report:
        notes.append("[ , ] gives a 95% bootstrap interval.")
    title = f"{latent.title[0].upper()}{latent.title[1:]} with {counted(latent.k, latent.noun)}"
    return Table(title, rows=rows, notes=list(filter(None, notes)))


def _how_found(report: Mapping[str, Any], k: int) -> Iterator[str]:
    if "converged" in report:
        after = f" after {counted(report['iterations'], 'iteration')}" if "iterations" in report else ""
        yield f"{'Converged' if report['converged'] else 'Not converged'}{after}."
    if k > 1 and "search" in report:
        starts, agreeing = report["search"]["starts"], report["search"]["agreeing"]
        if agreeing > 1:
            yield f"{agreeing:,} of {starts:,} starts reached this optimum."
        else:
            yield f"This optimum was seen only once, in a search from {counted(starts, 'start')}."
            yield "A better one may exist: try more --starts."


def _components(fitted: Fitted, parameters: Parameters, labels: list[str]) -> Table:
    latent, report = fitted.model.latent, fitted.report
    vectors = [name for name, declared in latent.declared().items() if len(declared.axes) == 1]
    columns = {singular(name): parameters[name,].chances() for name in vectors}
    for name, values in latent.summary().items():
        write = chance if all(value is not None and value <= 1 for value in values) else "{:,.1f}".format
        columns[name.replace("_", " ")] = ["for ever" if value is None else write(value) for value in values]
    notes = []
    if "sizes" in report:
        columns["size"] = [f"{size:,.1f}" for size in report["sizes"]]
        notes.append("Size is the expected number of rows.")
    if "certainty" in report and latent.k > 1:
        columns["certainty"] = ["-" if value is None else f"{value:.3f}" for value in report["certainty"]]
        notes.append(f"Certainty is the mean chance that a row assigned to a {latent.noun} belongs there.")
    rows = [list(row) for row in zip(labels, *columns.values(), strict=True)]
    if "noise" in parameters.document:
        rows.append(["noise", *parameters["noise", "weight"].chances(), *[""] * (len(columns) - 1)])
    return Table(f"{latent.noun.capitalize()}s", (latent.noun, *columns), rows, [" ".join(notes)] if notes else ())


def _matrices(fitted: Fitted, parameters: Parameters, labels: list[str]) -> Iterator[Table]:
    for name, declared in fitted.model.latent.declared().items():
        if len(declared.axes) == 2 and len(labels) > _LARGEST_MATRIX:
            yield Table(name.capitalize(), notes=["These are too many to show. The model file has them."])
        elif len(declared.axes) == 2:
            matrix = parameters[name,]
            rows = [[f"from {label}", *matrix[i].chances()] for i, label in enumerate(labels)]
            yield Table(name.capitalize(), ("", *(f"to {label}" for label in labels)), rows)


def _textbook(fitted: Fitted, parameters: Parameters) -> Iterator[Table]:
    """A plain mixture of one block, under the letters by which textbooks know it."""
    block, rows = fitted.model.blocks[0], []
    for label, name, component in textbook_names(fitted.model):
        estimates = parameters["emissions", 0, name] if name in block.declared() else parameters[name,]
        rows.append([label, *estimates[component].chances()])
    if rows:
        yield Table(f"Family {block.name}: {' of '.join(fitted.model.variables)}", rows=rows)


def _cutoffs(fitted: Fitted, transform: Transform | None) -> Iterator[Table]:
    if not (cutoffs := fitted.report.get("cutoffs")):
        return
    model, widths = fitted.model, spreads(fitted.model.blocks[0])
    place = None if widths is None else min(last_places(widths[:, 0].tolist()))
    rows = [[column_labels(model.blocks[0], transform)[0], *(amount(each, place) for each in cutoffs)]]
    if transform and not transform.is_change:
        with np.errstate(over="ignore"):
            rows.append(["in the data's own units", *map(amount, transform.invert(np.array(cutoffs, dtype=float)))])
    yield Table("Cut-offs", rows=rows, notes=[f"A cut-off is where the likeliest {model.latent.noun} changes."])
