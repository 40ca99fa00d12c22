"""What was read, as plain data and in words."""

from collections.abc import Sequence
from dataclasses import dataclass


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _listed(words: Sequence[str], most: int = 12) -> str:
    shown = [word if word.isprintable() else repr(word) for word in words[:most]]
    return ", ".join(shown) + f" and {len(words) - most:,} more" * (len(words) > most)


@dataclass(frozen=True)
class Account:
    names: tuple[str, ...]  # of the files
    rows: int  # that the model sees
    sequences: int | None  # None unless rows are steps
    columns: tuple[str, ...]
    skipped: dict[str, str]  # why each was
    missing: int  # cells
    counts: tuple[str, ...]  # the columns of whole numbers, none negative
    spilled: bool
    notes: tuple[str, ...] = ()  # what was guessed about the files' form
    lost: int = 0  # changes that span a gap
    splits: tuple[str, ...] = ()  # how sequence files were cut into steps, as in "at spaces"

    def lines(self) -> list[str]:
        """Plain sentences."""
        source = _listed(self.names) if len(self.names) <= 3 else _counted(len(self.names), "file")
        sequences = "" if self.sequences is None else f" in {_counted(self.sequences, 'sequence')}"
        missing = f", with {_counted(self.missing, 'missing cell')}" * bool(self.missing)
        lines = [f"Read {_counted(self.rows, 'step' if self.splits else 'row')}{sequences} from {source}{missing}."]
        if self.splits:
            lines.append(f"The text was split {' or '.join(self.splits)}, and its values are called {self.columns[0]}.")
        else:
            lines.append(f"Column{'s' * (len(self.columns) > 1)} used: {_listed(self.columns)}.")
        if self.lost:
            lines.append(f"The transform lost {_counted(self.lost, 'value')}, as a change across a gap is missing.")
        if self.skipped:
            lines.append(f"Skipped: {_listed([f'{name} ({why})' for name, why in self.skipped.items()])}.")
        if self.spilled:
            lines.append("The data is over the memory budget, so it is kept in a temporary file.")
        return [*lines, *self.notes[:3]]
