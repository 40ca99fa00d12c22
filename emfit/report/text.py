"""Text that is safe to show."""

import re
from typing import TextIO
from unicodedata import normalize

# Control characters, line separators, marks that reorder text, and the surrogates that stand for undecodable bytes.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_SPELLED = {
    **{"π": "pi", "θ": "theta", "μ": "mu", "σ": "sigma", "γ": "gamma", "ξ": "xi", "α": "alpha", "β": "beta"},
    **{"λ": "lambda", "Σ": "Sum", "±": "+/-", "×": "x", "·": "*", "−": "-", "–": "-", "′": "'", "²": "^2"},
    **{"≤": "<=", "≥": ">=", "→": "->", "←": "<-", "…": "...", "√": "sqrt", "ᵀ": "^T"},
}


def inert(text: str) -> str:
    """With anything that a terminal would obey spelled out instead."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def legible(text: str, stream: TextIO) -> str:
    """Inert, and in characters that the stream can carry."""
    encoding = stream.encoding or "utf-8"

    def carried(match: re.Match[str]) -> str:
        if match[0].encode(encoding, "ignore"):
            return match[0]
        return _SPELLED.get(match[0], normalize("NFKC", match[0])).encode(encoding, "backslashreplace").decode(encoding)

    return re.sub("[^ -~]", carried, inert(text))
