"""The files of statistics packages and instruments, each through its own library."""

import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import IO, Any

import numpy as np
import pyarrow as pa

from emfit.data import arrow
from emfit.data.arrow import Array
from emfit.data.formats.base import Table, column_names, quoted
from emfit.data.formats.text import File
from emfit.data.formats.typed import cell_blocks, column_table, in_memory
from emfit.data.options import Reading, Request, Wanted
from emfit.data.spelling import Missing
from emfit.errors import EmfitError

_READSTAT = {
    rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01": ("a Stata file", "read_dta"),
    rb"\$FL[23]@": ("an SPSS file", "read_sav"),
    rb".{40}ASCII SPSS PORT FILE": ("an SPSS file", "read_por"),
    rb"\0{12}\xc2\xea\x81\x60": ("a SAS file", "read_sas7bdat"),
    rb"HEADER RECORD\*{7}LIB": ("a SAS file", "read_xport"),
}
_XPORT_RECORD = 80  # bytes


def package_table(file: File, request: Request, reading: Reading) -> Table | None:
    """If the file has the signature of one of these binary formats."""
    for signature, (form, function) in _READSTAT.items():
        if file.begins(signature):
            return _readstat(file, form, function, request, reading)
    if file.begins(rb"\x93NUMPY"):
        return _npy(file, reading)
    return _fcs(file, reading) if file.begins(rb"FCS[1-3]\.[0-9] {4}") else None


def _readstat(file: File, form: str, function: str, request: Request, reading: Reading) -> Table:
    """The library gives declared missing codes as missing."""
    import pyreadstat

    options = {"encoding": reading.encoding} if reading.encoding and function != "read_por" else {}
    wanted = {one.name.casefold(): one for one in (*request.given, *request.columns)}
    with file.seekable() as stream, file.reading_as(form):
        data, about = getattr(pyreadstat, function)(stream, output_format="dict", **options)
        if function == "read_xport":
            _check_xport(stream, sum(about.variable_storage_width.values()))
        columns, notes = [], []
        for name in list(data):
            cells = _as_entered(pa.array(data.pop(name), from_pandas=True), about.readstat_variable_types[name])
            if labels := about.variable_value_labels.get(name):
                cells, unused = _labelled(cells, labels, wanted.get(name.casefold()), Missing(reading.na))
                notes += [f"{quoted(name)} has {code:g} for {quoted(labels[code])}" for code in unused]
            columns.append(cells)
        table = column_table(file.name, about.column_names, columns, reading)
    note = f"Columns with only some values labelled stay numbers ({'; '.join(notes[:3])}). --na takes a missing code."
    return replace(table, notes=(note,)) if notes else table


def _check_xport(stream: IO[bytes], row_bytes: int) -> None:
    """It does not say how many rows it has, but only blanks may follow the last, up to the end of a record."""
    stream.seek(0)
    content = stream.read()
    rows = len(content) - content.index(b"HEADER RECORD*******OBS") - _XPORT_RECORD
    if len(content) % _XPORT_RECORD or content[len(content) - rows % row_bytes :].strip():
        raise EOFError("its last row is incomplete")


def _as_entered(cells: Array, stored_as: str) -> Array:
    """As they were entered: 3.6, not its nearest single-precision number, and whole numbers and seconds as such."""
    if stored_as == "float" and pa.types.is_floating(cells.type):
        cells = arrow.text(cells.cast(pa.float32())).cast(pa.float64())
    with suppress(pa.ArrowInvalid):
        return cells.cast({pa.float64(): pa.int64(), pa.timestamp("us"): pa.timestamp("s")}.get(cells.type, cells.type))
    return cells


def _labelled(cells: Array, labels: dict[Any, str], wanted: Wanted | None, missing: Missing) -> tuple[Array, list[Any]]:
    """Codes give way to their labels if all have one, unless a model reads them otherwise. Also the labels unused."""
    coded = cells.dictionary_encode()
    codes = coded.dictionary.to_pylist()
    seen = [code for code in codes if str(code) not in missing]
    if wanted and wanted.symbols:
        applies = not set(wanted.symbols).isdisjoint(label.strip() for label in labels.values())
    else:
        applies = all(code in labels for code in seen) and not (wanted and wanted.kind == "number")
    if not applies:
        return cells, [code for code in seen if code in labels and not isinstance(code, str) and not wanted]
    words = ["" if str(code) in missing else labels.get(code) or str(code) for code in codes]
    return arrow.strings(words).take(coded.indices), []


def _npy(file: File, reading: Reading) -> Table:
    with file.seekable() as stream, file.reading_as("a NumPy array"):
        if re.search(rb"'\|O'", stream.readline(1 << 16)):
            raise EmfitError(f"{file.name} holds pickled objects, which could run code. Save it with a numeric dtype.")
        stream.seek(0)
        return in_memory(file.name, np.load(stream, allow_pickle=False), reading)


def _fcs(file: File, reading: Reading) -> Table:
    """The events of flow cytometry, on the scale that the file declares and without compensation."""
    from flowio import FlowData

    with file.seekable() as stream, file.reading_as("an FCS file"), warnings.catch_warnings(action="error"):
        data = FlowData(stream)
        events = data.as_array()
        if len(events) != data.event_count:
            raise EOFError(f"it has {len(events):,} of {data.event_count:,} events")
        table = column_table(file.name, data.pnn_labels, list(events.T), reading)
        pairs = list(zip(table.names, data.pns_labels, events.T, strict=True))
    markers = ", ".join(
        f"{quoted(name)} is {quoted(marker)}" for name, marker, _ in pairs if marker.strip() not in name
    )
    aside = {} if data.time_index is None else {table.names[data.time_index]: "the time"}
    return replace(table, aside=aside, notes=(f"In {file.name}, {markers}.",) if markers else ())


def arff_table(file: File, reading: Reading) -> Table:
    """Weka's format, dense or sparse."""
    import arff

    line = 0

    def lines() -> Iterator[str]:
        nonlocal line
        for numbers, run in file.lines():
            for line, text in zip(numbers, run.decode().split("\n"), strict=False):  # noqa: B007
                yield _declaration(text) if text.lstrip().startswith("@") else text

    def rows() -> Iterator[tuple[int, Sequence[object]]]:
        with file.reading_as("ARFF"):
            try:
                yield from ((line, row) for row in arff.load(lines(), return_type=arff.DENSE_GEN)["data"])
            except arff.ArffException as error:
                error.line = line
                raise

    with file.reading_as("ARFF"):
        attributes = arff.load(lines(), return_type=arff.DENSE_GEN)["attributes"]
    names = column_names(file.name, (name for name, _ in attributes))
    nominal = frozenset(name for name, (_, kind) in zip(names, attributes, strict=True) if kind != "NUMERIC")
    blocks = cell_blocks(f"{file.name}, line", names, rows, reading)
    return Table(file.name, names, blocks, is_text=False, nominal=nominal)


def _declaration(text: str) -> str:
    """In the library's terms: it knows no tabs or dates, and would cut the fraction off an "integer"."""
    name = r"""(?i)^(@attribute +(?:"[^"]*"|'[^']*'|\S+) +)"""
    text = re.sub(rf"{name}date\b.*", r"\1string", text.strip().replace("\t", " "))
    return re.sub(rf"{name}(?:integer|real|numeric)\b.*", r"\1numeric", text)
