"""A model and its fit as tables. All of the fit is optional, as a model file may be written by hand."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np

from emfit.apply.forecast import forecast_rows
from emfit.apply.opening import Applied
from emfit.apply.rows import blocks_by_column, symbols_of
from emfit.data.transforms import Transforms
from emfit.modelfile.fitted import Fitted
from emfit.report.estimates import EstimateTree, column_labels, emission_tables, singular, spreads
from emfit.report.explain import textbook_names
from emfit.report.text import TextTable, amount, count, counted, last_places, probability

_LARGEST_MATRIX = 64  # states
_CRITERIA = {"log_likelihood": "log-likelihood", "bic": "BIC", "aic": "AIC"}
_COUNTS = {"n_observations": "observations", "n_parameters": "parameters"}
_MANY = 16  # candidates, past which only the leading ones are shown
_LEADING = 10
_CLOSE = 2.0  # a difference in a criterion that is weak evidence
_NAMED = 6  # collapsed candidates
_MOST_ROWS = 500


def tables(fitted: Fitted) -> list[TextTable]:
    model, parameters = fitted.model, EstimateTree(fitted)
    labels = [f"{i} {fitted.names[i]}" if fitted.names else str(i) for i in range(model.k)]
    transforms = Transforms.parse(fitted.input.get("transform"))
    return [
        *choice_tables(fitted.report),
        _summary(fitted),
        _components(fitted, parameters, labels),
        *_matrices(fitted, parameters, labels),
        *(
            list(_textbook(fitted, parameters))
            or emission_tables(model.blocks, parameters, (model.latent.noun, *labels), transforms)
        ),
        *_cutoffs(fitted, transforms),
    ]


def _summary(fitted: Fitted) -> TextTable:
    report, latent = fitted.report, fitted.model.latent
    rows = [(label, f"{report[key]:z.2f}") for key, label in _CRITERIA.items() if key in report]
    rows += [(label, count(report[key])) for key, label in _COUNTS.items() if key in report]
    notes = [" ".join(_how_found(report, latent.k))]
    if transform := fitted.input.get("transform"):
        transform = transform if isinstance(transform, str) else " ".join(transform)
        notes.append(f"The figures are for the values after the transform {transform}.")
    if "standard_errors" in report:
        notes.append("± gives a standard error; it is left out where it would mislead.")
    if "intervals" in report:
        notes.append("[ , ] gives a 95% bootstrap interval.")
    title = f"{latent.title[0].upper()}{latent.title[1:]} with {counted(latent.k, latent.noun)}"
    return TextTable(title, rows=rows, notes=list(filter(None, notes)))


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


def _components(fitted: Fitted, parameters: EstimateTree, labels: list[str]) -> TextTable:
    latent, report = fitted.model.latent, fitted.report
    vectors = [name for name, declared in latent.declared().items() if len(declared.axes) == 1]
    columns = {singular(name): parameters[name,].probabilities() for name in vectors}
    for name, values in latent.summary().items():
        write = probability if all(value is not None and value <= 1 for value in values) else "{:,.1f}".format
        columns[name.replace("_", " ")] = ["for ever" if value is None else write(value) for value in values]
    notes = []
    if "sizes" in report:
        columns["size"] = [f"{size:,.1f}" for size in report["sizes"]]
        notes.append("Size is the expected number of rows.")
    if "certainty" in report and latent.k > 1:
        columns["certainty"] = ["-" if value is None else f"{value:.3f}" for value in report["certainty"]]
        notes.append(f"Certainty is the mean probability that a row assigned to a {latent.noun} belongs there.")
    rows = [list(row) for row in zip(labels, *columns.values(), strict=True)]
    if "noise" in parameters.document:
        rows.append(["noise", *parameters["noise", "weight"].probabilities(), *[""] * (len(columns) - 1)])
    return TextTable(f"{latent.noun.capitalize()}s", (latent.noun, *columns), rows, [" ".join(notes)] if notes else ())


def _matrices(fitted: Fitted, parameters: EstimateTree, labels: list[str]) -> Iterator[TextTable]:
    for name, declared in fitted.model.latent.declared().items():
        if len(declared.axes) == 2 and len(labels) > _LARGEST_MATRIX:
            yield TextTable(name.capitalize(), notes=["These are too many to show. The model file has them."])
        elif len(declared.axes) == 2:
            matrix = parameters[name,]
            rows = [[f"from {label}", *matrix[i].probabilities()] for i, label in enumerate(labels)]
            yield TextTable(name.capitalize(), ("", *(f"to {label}" for label in labels)), rows)


def _textbook(fitted: Fitted, parameters: EstimateTree) -> Iterator[TextTable]:
    """A plain mixture of one block, under the letters by which textbooks know it."""
    block, rows = fitted.model.blocks[0], []
    for label, name, component in textbook_names(fitted.model):
        estimates = parameters["emissions", 0, name] if name in block.declared() else parameters[name,]
        rows.append([label, *estimates[component].probabilities()])
    if rows:
        yield TextTable(f"Family {block.name}: {' of '.join(fitted.model.variables)}", rows=rows)


def _cutoffs(fitted: Fitted, transforms: Transforms) -> Iterator[TextTable]:
    if not (cutoffs := fitted.report.get("cutoffs")):
        return
    model, widths = fitted.model, spreads(fitted.model.blocks[0])
    place = None if widths is None else min(last_places(widths[:, 0].tolist()))
    rows = [[column_labels(model.blocks[0], transforms)[0], *(amount(each, place) for each in cutoffs)]]
    if (transform := transforms.of(model.columns[0])) and not transform.is_change:
        with np.errstate(over="ignore"):
            rows.append(["in the data's own units", *map(amount, transform.invert(np.array(cutoffs, dtype=float)))])
    yield TextTable("Cut-offs", rows=rows, notes=[f"A cut-off is where the likeliest {model.latent.noun} changes."])


def choice_tables(report: Mapping[str, Any]) -> Iterator[TextTable]:
    if report.get("selection"):
        yield _candidates(report["selection"], report.get("criterion", "bic"), report.get("collapsed", ()))
    if report.get("lrt"):
        yield TextTable(
            "Bootstrap likelihood-ratio test",
            ("k", "against", "statistic", "p-value"),
            [
                (str(row["k"]), str(row["against"]), f"{row['statistic']:z.2f}", f"{row['p_value']:.4f}")
                for row in report["lrt"]
            ],
            ["A small p-value is evidence for the larger k."],
        )


def _name(candidate: Mapping[str, Any]) -> str:
    return f"k = {candidate['k']}" + (f", {candidate['covariance']}" if "covariance" in candidate else "")


def _candidates(candidates: Sequence[Mapping[str, Any]], criterion: str, collapsed: Sequence[Any]) -> TextTable:
    if not all(criterion in each for each in candidates):
        criterion = "bic"
    ranked = sorted(candidates, key=lambda each: each[criterion])
    best, shown = ranked[0], candidates if len(candidates) <= _MANY else ranked[:_LEADING]
    rows = [
        (
            _name(each),
            f"{each['log_likelihood']:z.2f}",
            f"{each['n_parameters']:,}",
            f"{each[criterion]:z.2f}",
            "chosen" if each is best else f"+{each[criterion] - best[criterion]:.2f}",
        )
        for each in shown
    ]
    notes = [f"The best {len(shown)} of {len(candidates)} candidates are shown."] * (len(shown) < len(candidates))
    if len(ranked) > 1 and ranked[1][criterion] - best[criterion] < _CLOSE:
        notes.append(f"The choice is close: {_name(ranked[1])} does about as well.")
    if collapsed:
        more = f"; and {len(collapsed) - _NAMED} more" * (len(collapsed) > _NAMED)
        named = "; ".join(map(_name, collapsed[:_NAMED]))
        notes.append(f"Left out, as a component collapsed in every fit found: {named}{more}.")
    header = ("", "log-likelihood", "parameters", criterion.upper(), "from best")
    return TextTable(f"Candidates by {criterion.upper()} (lower is better)", header, rows, notes)


def forecast_table(applied: Applied, steps: int) -> TextTable:
    sequences, rows = len(applied.read.sequence_names), list[list[str]]()
    labels = 1 + (sequences > 1)  # the step, after any sequence: joined, so that each panel of a wide table has both
    for block in forecast_rows(applied, steps):
        names = block.column_names
        for record in block.slice(0, _MOST_ROWS - len(rows)).to_pylist():
            cells = iter(record.values())
            rows.append([", ".join(map(str, islice(cells, labels))), *_rounded(cells, applied)])
        if len(rows) == _MOST_ROWS:
            break
    notes = ["p_0, p_1, ... are the probabilities of the states. Any low and high bound a 95% interval."]
    if len(rows) < sequences * steps:
        notes.append(f"These are the first {len(rows)} of {sequences * steps:,} rows.")
    notes.append("--format csv gives every row at full precision.")
    headings = [" ".join(name.rsplit("_", 1)) for name in names[labels + applied.model.k :]]  # which wrap at the space
    return TextTable(
        "Forecast", [", ".join(names[:labels]), *names[labels:][: applied.model.k], *headings], rows, notes
    )


def _rounded(figures: Iterator[float], applied: Applied) -> Iterator[str]:
    """One row's figures, in the order of `forecast_rows`. An interval's width says which digits matter."""
    yield from map(probability, islice(figures, applied.model.k))
    for block in map(blocks_by_column(applied.model).get, applied.model.variables):
        if block and (symbols := symbols_of(block)):
            yield from map(probability, islice(figures, len(symbols)))
            continue
        mean, low, high = islice(figures, 3)
        place = None if low is None or high is None else last_places([high - low])[0]
        yield from ("-" if value is None else amount(value, place) for value in (mean, low, high))
