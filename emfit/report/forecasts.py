"""A forecast, rounded for reading."""

from collections.abc import Iterator
from itertools import islice

from emfit.apply.forecast import forecast_rows
from emfit.apply.opening import Applied
from emfit.apply.rows import blocks_by_column, symbols_of
from emfit.report.text import TextTable, amount, last_places, probability

_MOST_ROWS = 500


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
