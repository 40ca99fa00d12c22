"""From what the user named to tables."""

import io
import os
import re
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO

from emfit.data.formats import frames, records, tosses
from emfit.data.formats.base import Table
from emfit.data.formats.layout import text_table
from emfit.data.formats.text import PIECE_BYTES, File
from emfit.data.options import Reading, Request, Source
from emfit.data.spelling import natural
from emfit.data.store import writing_temporary
from emfit.errors import EmfitError, UsageError, suggestion

STDIN = "-"
_TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".xlsx", ".txt", ".dat", ".fa", ".fasta", ".fna", ".faa")


def expand(source: Source) -> list[Source]:
    """A folder's data files in name order; any other source as it is."""
    if not isinstance(source, str | os.PathLike) or source == STDIN or not os.path.isdir(source):  # noqa: PTH112
        return [source]
    inside = [path for path in Path(source).rglob("*") if path.is_file()]
    shown = [path for path in inside if not any(part[0] in "._~" for part in path.relative_to(source).parts)]
    suffixes = {path: File(path.name, io.BytesIO).suffix for path in shown if path.stem.lower() != "readme"}
    paths = [path for path, suffix in suffixes.items() if suffix in (".parquet", ".pq")]
    paths = paths or [
        path for path, suffix in suffixes.items() if suffix in _TABLE_SUFFIXES and path.parent == Path(source)
    ]
    if not paths:
        raise EmfitError(f"The folder {os.fspath(source)} has no Parquet, CSV or other data files.")
    return [*sorted(paths, key=lambda path: natural(str(path)))]


def open_sources(sources: Sequence[Source], request: Request, reading: Reading, stack: ExitStack) -> list[list[Table]]:
    """For each source its table, or for a folder its tables. Copies of streams last as long as the stack."""
    if not sources:
        raise UsageError("No data was given.")
    if sum(isinstance(source, str) and source == STDIN for source in sources) > 1:
        raise UsageError("Standard input (-) can be read only once.")
    groups = []
    for number, source in enumerate(sources):
        name = "the data" if len(sources) == 1 else f"data {number}"
        groups.append([_table(part, name, request, reading, stack) for part in expand(source)])
    return groups


def _table(source: Source, name: str, request: Request, reading: Reading, stack: ExitStack) -> Table:
    file = _file(source, reading, stack) if isinstance(source, str | os.PathLike) else None
    is_workbook = file is not None and file.magic.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0"))
    if reading.sheet is not None and not is_workbook:
        raise UsageError(f"--sheet applies to workbooks, and {file.name if file else name} is not one.")
    if file is None:
        table = frames.in_memory(name, source, reading)
    elif is_workbook:
        table = records.workbook(file, reading)
    elif file.magic.startswith(b"PAR1") and not file.magic.decode("latin-1").isprintable():
        table = frames.parquet(file)
    elif re.match(r'\s*(\[\s*)?\{\s*["}]', file.head):
        table = records.json_records(file)
    elif request.tosses:
        table = tosses.toss_file(file, reading) or text_table(file, request, reading)
    else:
        table = text_table(file, request, reading)
    if file and file.guessed_encoding:
        note = f"Took the encoding of {file.name} to be {file.guessed_encoding}; --encoding sets another."
        table = replace(table, notes=(*table.notes, note))
    return tosses.toss_table(table, request, reading) if request.tosses else table


def _file(source: str | os.PathLike[str], reading: Reading, stack: ExitStack) -> File:
    if source == STDIN:
        if sys.stdin is None:
            raise EmfitError("Standard input is closed.")
        return File("standard input", _spool(sys.stdin.buffer, stack), reading.encoding)
    name, path = os.fspath(source), Path(source)
    try:
        if path.is_file():
            return File(name, lambda: path.open("rb"), reading.encoding)
        with path.open("rb") as pipe:
            return File(name, _spool(pipe, stack), reading.encoding)
    except (OSError, ValueError) as error:
        beside = [other.name for other in path.parent.glob("*")] if isinstance(error, FileNotFoundError) else []
        hint = suggestion(path.name, beside)
        cause = getattr(error, "strerror", error)
        raise EmfitError(f"Cannot read {name}: {cause}.{f' {hint}' * hint.endswith('?')}") from None


def _spool(stream: IO[bytes], stack: ExitStack) -> Callable[[], IO[bytes]]:
    """A way to read a stream more than once."""
    piece = stream.read(4 * PIECE_BYTES)
    if len(piece) < 4 * PIECE_BYTES:
        return partial(io.BytesIO, piece)
    with writing_temporary():
        copy = stack.enter_context(tempfile.TemporaryFile(prefix="emfit-"))  # noqa: SIM115
        while piece:
            copy.write(piece)
            copy.flush()
            piece = stream.read(PIECE_BYTES)
    return lambda: io.BufferedReader(_View(copy))


class _View(io.RawIOBase):
    """A reader with a position of its own in a shared file. The file has no name, so no signal can leave it behind."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._position = file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._file.seek(self._position)
        self._position = self._file.seek(offset, whence)
        return self._position

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        self._file.seek(self._position)
        data = self._file.read(len(buffer))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
