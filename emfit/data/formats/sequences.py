"""Sequence files and FASTA. A line may be any length, so they are cut between symbols and not between lines."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from emfit.arrays import Ints
from emfit.data import arrow, limits
from emfit.data.arrow import Array
from emfit.data.formats.base import Block, Table
from emfit.data.formats.text import File
from emfit.data.spelling import plain_spaces
from emfit.errors import EmfitError

COLUMN = "x1"
CHARACTERS = ""  # as a separator: each character is a symbol
_SPLITS = {CHARACTERS: "into characters", " ": "at spaces", ",": "at commas", ";": "at semicolons", "\t": "at tabs"}
_NEWLINE = ord("\n")
_STEP = 1 << 18  # bytes handled at once; each may become a row


@dataclass
class _Cursor:
    """How far reading has come."""

    source: str
    line: int = 1
    position: int = 0  # in the sequence
    titles: list[str] = field(default_factory=list)  # of FASTA records that have begun but have no symbol yet
    last_line: int = 0  # that had a symbol

    def block(self, cells: Array, breaks: Ints, starts: Ints, titles: list[str] | None = None) -> Block:
        """`breaks` has, for each line end, the number of cells before it."""
        source, line, position = self.source, self.line, self.position

        def place(row: int) -> str:
            begun = starts[starts <= row]
            step = row - begun[-1] if len(begun) else position + row
            return f"{source}, line {line + np.searchsorted(breaks, row, 'right')}, position {step}"

        self.line += len(breaks)
        self.position = len(cells) - int(starts[-1]) if len(starts) else position + len(cells)
        return Block({COLUMN: cells}, place, starts, titles)


def _pieces(file: File, separator: str, marker: bytes) -> Iterator[bytes]:
    """Pieces that end between symbols, and never inside a line that begins with a marker."""
    held, at_line_start = b"", True
    for whole in file.pieces():
        if not whole.isascii():
            whole = plain_spaces(whole.decode()).encode()
            whole = whole.replace("、".encode(), b",").replace("，".encode(), b",") if separator == "," else whole
        for first in range(0, len(whole), _STEP):
            held += whole[first : first + _STEP]
            last = held.rfind(b"\n") + 1
            if (last or at_line_start) and held[last : last + 1] in marker:
                cut = last
            elif separator == CHARACTERS:
                cut = len(held) - len(re.search(rb"[\xc0-\xff][\x80-\xbf]*$|$", held[-4:])[0])  # type: ignore[index]
            else:
                cut = max(held.rfind(byte) for byte in (separator.replace(" ", " \t") + "\n").encode()) + 1
            if len(held) - cut > limits.LINE_BYTES:
                raise EmfitError(f"{file.name} has a symbol or title of over {limits.LINE_BYTES >> 20} MB.")
            if cut:
                yield (b"\n" if at_line_start else b" ") + held[:cut]  # so that a pattern can tell a line's start
                held, at_line_start = held[cut:], held[cut - 1] == _NEWLINE
    yield (b"\n" if at_line_start else b" ") + held + b"\n"


def _characters(text: bytes) -> tuple[Array, Ints]:
    """Each character but spaces, and the number of them before each line end."""
    codes = np.frombuffer(text, np.uint8) if text.isascii() else np.frombuffer(text.decode().encode("utf-32-le"), "<u4")
    spaces = np.flatnonzero(codes <= ord(" "))
    breaks = (spaces - np.arange(len(spaces)))[codes[spaces] == _NEWLINE]
    kept = codes[codes > ord(" ")].astype(np.intp)
    present = np.bincount(kept) > 0
    indices = (np.cumsum(present, dtype=np.int32) - np.int32(1)).take(kept)
    symbols = arrow.strings([chr(code) for code in np.flatnonzero(present)])
    return pa.DictionaryArray.from_arrays(arrow.from_numpy(indices), symbols, safe=False), breaks


def _words(text: bytes, separator: str, wrapping: str) -> tuple[Array, Ints]:
    """Each word, and the number of them before each line end. Between two commas there is an empty one."""
    codes = np.frombuffer(text, np.uint8)
    is_end = codes <= ord(" ") if separator == " " else (codes == ord(separator)) | (codes == _NEWLINE)
    ends = np.flatnonzero(is_end)
    words = pc.utf8_trim_whitespace(arrow.from_bytes(codes[~is_end], ends - np.arange(len(ends))))
    words = pc.utf8_trim(words, wrapping) if wrapping else words
    empty, ends_line = arrow.floats(pc.binary_length(words)) == 0, codes[ends] == _NEWLINE
    kept = ~empty if separator == " " else ~(empty & ends_line)
    return arrow.take(arrow.without(words, empty), np.flatnonzero(kept)), np.cumsum(kept)[ends_line]


def lines(file: File, separator: str, first_line: int, wrapping: str) -> Table:
    """One sequence a line. The characters in `wrapping` are taken off each symbol."""

    def blocks(_: Collection[str] | None) -> Iterator[Block]:
        cursor = _Cursor(file.name)
        for piece in _pieces(file, separator, b"#"):
            text = re.sub(rb"\n#(?: [^\n]*|(?=\n))", b"\n", piece)[1:] if b"#" in piece else piece[1:]
            if cursor.line < first_line:
                *above, text = text.split(b"\n", first_line - cursor.line)
                cursor.line += len(above)
                text = text if cursor.line == first_line else b""
            cells, breaks = _words(text, separator, wrapping) if separator else _characters(text)
            fresh = [0] if cursor.line != cursor.last_line else []
            starts = np.unique(np.concatenate([fresh, breaks])).astype(np.int64)
            if len(cells):
                cursor.last_line = cursor.line + int(np.searchsorted(breaks, len(cells) - 1, "right"))
            if len(block := cursor.block(cells, breaks, starts[starts < len(cells)])):
                yield block

    return Table(file.name, [COLUMN], blocks, split=_SPLITS.get(separator, f"at {separator!r}"), is_text=False)


def fasta(file: File) -> Table:
    """Each record is a sequence."""
    letters = re.sub(r"(?m)^[>;].*|[\sNn-]", "", file.head[:100_000]).upper()
    is_protein = 10 * sum(map(letters.count, "ACGTU")) < 9 * len(letters)

    def blocks(numbers: Collection[str] | None) -> Iterator[Block]:
        cursor = _Cursor(file.name)
        for piece in _pieces(file, CHARACTERS, b">;"):
            if len(block := _fasta_block(piece, cursor)):
                yield block if numbers is None else _folded(block, "X" if is_protein else "N")

    return Table(file.name, [COLUMN], blocks, split=_SPLITS[CHARACTERS], is_text=False)


def _fasta_block(piece: bytes, cursor: _Cursor) -> Block:
    piece = re.sub(rb"\n;[^\n]*", b"\n", piece) if b";" in piece else piece
    parts = re.split(rb"\n>([^\n]*)", piece) if b">" in piece else [piece]
    cells, breaks = _characters(b"\n".join(parts[::2])[1:])
    heads = np.cumsum([part.count(b"\n") + 1 for part in parts[:-1:2]], dtype=np.int64) - piece.startswith(b"\n")
    # A record with no symbols gives way to the next, which begins at the same row.
    begun = dict.fromkeys([0] * len(cursor.titles), "".join(cursor.titles))
    for row, title in zip(np.append(0, breaks)[heads].tolist(), parts[1::2], strict=True):
        begun[row] = "".join(title.decode().split()[:1])
    cursor.titles = [begun.pop(len(cells))] if len(cells) in begun else []
    return cursor.block(cells, breaks, np.array(list(begun), np.int64), list(begun.values()))


def _folded(block: Block, unknown: str) -> Block:
    cells = block.columns[COLUMN]
    symbols = arrow.strings([symbol.upper().replace(unknown, "NA") for symbol in cells.dictionary.to_pylist()])
    return replace(block, columns={COLUMN: pa.DictionaryArray.from_arrays(cells.indices, symbols, safe=False)})
