"""How people write numbers and missing values."""

import re
import unicodedata
from collections.abc import Collection
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from emfit.arrays import Bools, Floats
from emfit.data import arrow
from emfit.data.arrow import Array

MISSING = frozenset({"", "NA", "N/A", "n/a", "NaN", "nan", "NAN", "null", "NULL", "Null", "#N/A", "<NA>"})
OTHER_MARK = {".": ",", ",": "."}

_SPACES = " \u00a0\u202f\u2009"
_CURRENCY = "$€£¥₹"


def _pattern(mark: str) -> str:
    group = f"[{OTHER_MARK[mark]}{_SPACES}'’]"
    whole = f"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:{group}[0-9]{{3}})+|[1-9][0-9]?(?:,[0-9][0-9])+,[0-9]{{3}})"
    digits = f"(?:{whole}(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][-+]?[0-9]+)?"
    amount = f"(?:[{_CURRENCY}][{_SPACES}]?)?{digits}(?:[{_SPACES}]?[%{_CURRENCY}])?"
    return f"(?:[{_CURRENCY}]?[-+−])?{amount}|\\({amount}\\)"


NUMBER = {mark: _pattern(mark) for mark in OTHER_MARK}  # by decimal mark
_PLAIN = re.compile(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")


def is_number(cell: str, marks: str = ".,") -> bool:
    """Whether the cell is a number under one of these decimal marks."""
    if len(cell) > 400 or cell[:1].isalpha():
        return False
    return bool("." in marks and _PLAIN.fullmatch(cell)) or any(re.fullmatch(NUMBER[mark], cell) for mark in marks)


def is_whole(cell: str) -> bool:
    return re.fullmatch(r"[-+]?[0-9]+", cell) is not None


def value_of(cell: str) -> float | None:
    """The value of a plainly written number, with either decimal mark."""
    plain = cell.replace(",", ".")
    return float(plain) if _PLAIN.fullmatch(plain) else None


def plain_spaces(text: str) -> str:
    """Text from a web page or a word processor has other spaces, which look the same."""
    return re.sub("[\u00a0\u2000-\u200a\u202f\u3000]", " ", text)


def appearance(word: str) -> str:
    """Equal for words that differ only in ways that cannot be seen."""
    return word if word.isascii() else plain_spaces(unicodedata.normalize("NFC", word))


def natural(word: str) -> tuple[bool, float, str, str]:
    """A key that sorts numbers by value, and then words, with s2 before s10."""
    value = value_of(word)
    return value is None, value or 0.0, re.sub("[0-9]+", lambda digits: digits[0].zfill(20), word), word


def mostly_numbers(cells: Collection[str]) -> bool:
    """Whether these observed cells are a numeric column, if perhaps one with stray words."""
    words = {cell for cell in set(cells) if not is_number(cell)}
    strays = sum(cell in words for cell in cells)
    return bool(cells) and (2 * strays <= len(cells) or 4 * len(words) <= len(set(cells)))


class Missing:
    """The spellings of a missing value. One that is a number matches by value."""

    def __init__(self, extra: Collection[str], values: Collection[str] = ()) -> None:
        self.words = MISSING.difference(word.strip() for word in values if word.strip()) | set(map(str.strip, extra))
        self.values = [value for word in self.words if (value := value_of(word)) is not None]
        self._array = arrow.strings(sorted(self.words - {""}))

    def __contains__(self, cell: str) -> bool:
        return cell in self.words or (bool(self.values) and value_of(cell) in self.values)

    def blank_out(self, cells: Array) -> Array:
        """Trimmed strings, with null for the missing ones."""
        cells = pc.utf8_trim_whitespace(cells)
        empty = ~arrow.flags(pc.binary_length(cells).cast(pa.bool_()))
        return arrow.without(cells, empty | arrow.flags(pc.is_in(cells, value_set=self._array)))


def plain_numbers(cells: Array, mark: str) -> Floats | None:
    """The quick way, for cells that have no thousands marks or units. None if one is not such a number."""
    if mark == ",":
        if arrow.flags(pc.match_substring(cells, ".")).any():
            return None
        cells = pc.replace_substring(cells, ",", ".")
    with suppress(pa.ArrowInvalid):
        arrow.floats(cells[:64])  # Arrow is slow to fail on many cells
        return arrow.floats(cells)
    return None


def written_numbers(cells: Array, mark: str) -> tuple[Floats, Bools]:
    """The values of numbers in any spelling, and which cells are neither that nor missing."""
    valid = arrow.matches(cells, NUMBER[mark])
    bare = pc.replace_substring_regex(arrow.without(cells, ~valid), "^[(]|−", "-")
    bare = pc.replace_substring_regex(bare, f"[^-0-9eE{mark}]", "")
    bare = pc.replace_substring(bare, ",", "." if mark == "," else "")
    valid &= arrow.matches(bare, _PLAIN.pattern)
    percent = valid & arrow.flags(pc.match_substring(cells, "%"))
    valid &= percent if 2 * np.sum(percent) > np.sum(valid) else ~percent  # 50% and 0.5 are on different scales
    missing = arrow.nulls(cells) | arrow.matches(cells, "(?i)n/?a|[-+]?nan|null")
    return arrow.floats(arrow.without(bare, ~valid)), ~valid & ~missing
