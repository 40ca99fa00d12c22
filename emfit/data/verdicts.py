"""What the reader decided from some files, in a form that shows whether more files could change it.

If separate runs of files give equal verdicts, reading them all together gives those too, and the same numbers.
That lets the workers of a cluster each read their own. A new decision that needs all the rows belongs here.
"""

import re
from collections.abc import Hashable

from emfit.data.columns import FEW, Dates, Numbers, Symbols
from emfit.data.formats.base import Table
from emfit.data.selection import Selection
from emfit.data.staging import Stage

_ENOUGH = 10 * FEW  # cells, to tell a measurement from a counter or a code


def verdicts(stage: Stage, selection: Selection, first: Table) -> Hashable | None:
    """None where even equal verdicts would prove nothing."""
    names = {one.name for one in selection.chosen}
    used = [one.reader for one in stage.candidates if one.name in names]
    dates = [reader for reader in (*stage.dates, stage.time) if isinstance(reader, Dates)]
    open_questions = (
        any(not reader or reader.observed < _ENOUGH for reader in used),
        # A counter may break off in another file, and distinct IDs may come again.
        any(one.fault or (not one.why_not and one.reason_to_skip(False)) for one in stage.candidates),
        len(dates) > 1,  # any one of which may be the one that ascends
        not all(re.match("[0-9]{4}|$", day) for reader in dates for day in reader.days),  # day or month first
    )
    if any(open_questions):
        return None
    columns = tuple((one.column.name, one.column.symbols) for one in selection.chosen)
    readers = tuple(map(_findings, (*used, *dates, stage.time, stage.weights, stage.labels)))
    return tuple(first.names), columns, tuple(selection.skipped.items()), readers


def _findings(reader: Numbers | Symbols | Dates | None) -> Hashable:
    if isinstance(reader, Numbers):
        return reader.mark, reader.is_proved, reader.doubt is None, reader.has_hundreds, frozenset(reader.few or ())
    return frozenset(reader.codes) if isinstance(reader, Symbols) else reader and reader.name
