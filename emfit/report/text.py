"""Text that is safe to show."""

import re

# Control characters, line separators, marks that reorder text, and the surrogates that stand for undecodable bytes.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def inert(text: str) -> str:
    """With anything that a terminal would obey spelled out instead."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)
