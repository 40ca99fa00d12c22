"""Which columns to read, and which family models each."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from emfit.data import Kind, Request, Wanted
from emfit.data.formats.tosses import COLUMNS as TOSS_COLUMNS
from emfit.errors import UsageError
from emfit.fitting.options import Options, Task, names
from emfit.model.cells import Column
from emfit.model.families import family_named
from emfit.model.families.base.family import Family
from emfit.model.model import Model
from emfit.modelfile.fitted import Fitted

# The families that the contract gives to columns when the user names none, or uses --successes.
_FOR_NUMBERS, _FOR_SYMBOLS, _FOR_SUCCESSES = "gaussian", "categorical", "binomial"


@dataclass(frozen=True)
class Block:
    """A family, and the columns and settings that it is to have."""

    family: type[Family]
    fields: dict[str, Any]

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(self.fields["columns"])

    @staticmethod
    def of(fitted: Family) -> "Block":
        return Block(type(fitted), {name: getattr(fitted, name) for name in ("columns", *fitted.setting_names())})


def columns_of(blocks: Sequence[Block]) -> tuple[str, ...]:
    """Each once: blocks may share a column of trials."""
    return tuple(dict.fromkeys(name for block in blocks for name in block.columns))


class Plan:
    def __init__(self, task: Task, options: Options) -> None:
        self.task, self.options = task, options
        self.named: dict[str, type[Family] | None] = dict.fromkeys(options.columns)
        bare = [text for text in options.family if "=" not in text]
        if len(set(bare)) > 1:
            raise UsageError("Only one --family can go without columns. Write the others as COL=NAME.")
        default = bare[0] if bare else task.family
        self.default = family_named(default) if default else None
        for text in options.family:
            self._name(*text.rpartition("=")[::2])
        if options.successes:
            self._name(f'"{options.successes}"', _FOR_SUCCESSES)
        if bare and self.named and None not in self.named.values():
            raise UsageError(f"--family {bare[0]} applies to no column. List those it is for in --columns.")
        if isinstance(options.trials, str):
            self.named.pop(options.trials, None)
        if clash := [name for name in options.exclude if name in self.named]:
            raise UsageError(f"The column {clash[0]!r} is both asked for and excluded.")

    def _name(self, columns: str, family: str) -> None:
        for column in names(columns):
            if self.named.get(column) not in (None, family_named(family)):
                raise UsageError(f"The column {column!r} is given two families.")
            self.named[column] = family_named(family)

    @property
    def tosses(self) -> bool:
        return self.task.tosses and not self.options.trials

    def request(self) -> Request:
        options, task = self.options, self.task
        shared: dict[str, Any] = {"weights": options.weights, "labels": options.labels}
        if isinstance(options.init, Fitted):
            return replace(request_for(options.init.model), **shared, label_names=options.init.names, keep_rows=False)
        wanted = [Wanted(name, _kind(family or self.default)) for name, family in self.named.items()]
        if isinstance(options.trials, str):
            if not wanted:
                raise UsageError("--trials names a column, so name the column of successes too, with --successes.")
            wanted.append(Wanted(options.trials, "number"))
        numbers_only = self.default is not None and not self.default.symbolic
        return Request(
            columns=tuple(wanted),
            exclude=options.exclude,
            kind=_kind(self.default),
            default="numbers" if numbers_only else task.default_columns,
            unit=task.latent.unit,
            tosses=self.tosses,
            **shared,
        )

    def blocks(self, columns: Sequence[Column]) -> list[Block]:
        """`columns` are those that were read, in the order of the request and spelled as in the file."""
        options = self.options
        if isinstance(options.init, Fitted):
            return [Block.of(block) for block in options.init.model.blocks]
        trials = options.trials
        if self.tosses or isinstance(trials, str):
            *columns, last = columns
            trials = last.name
        chosen = list(self.named.values()) if len(self.named) == len(columns) else [None] * len(columns)
        by_family: dict[type[Family], list[str]] = {}
        for column, named in zip(columns, chosen, strict=True):
            family = named or self.default or family_named(_FOR_NUMBERS if column.symbols is None else _FOR_SYMBOLS)
            by_family.setdefault(family, []).append(column.name)
        settings = {"trials": trials, "covariance": None if options.auto else options.covariance}
        for name, given in ("trials", options.trials), ("covariance", options.covariance):
            if given and not any(name in family.setting_names() for family in by_family):
                raise UsageError(f"--{name} does not apply to the {' or '.join(f.name for f in by_family)} family.")
        symbols, places = {c.name: c.symbols for c in columns}, {c.name: i for i, c in enumerate(columns)}
        blocks = [
            Block(family, fields | ({"symbols": symbols[fields["columns"][0]]} if family.symbolic else {}))
            for family, group in by_family.items()
            for fields in family.grouped(tuple(group), **settings)
        ]
        return sorted(blocks, key=lambda block: places[block.columns[0]])

    def remarks(self, blocks: Sequence[Block], counts: Sequence[str]) -> list[str]:
        """Which family each column got, and a hint where that was a guess and the column may hold counts."""
        if self.task.family:
            return []
        columns: dict[str, list[str]] = {}
        for block in blocks:
            columns.setdefault(block.family.name, []).extend(block.columns)
        lines = [f"Family {family}: {', '.join(group)}." for family, group in columns.items()]
        guessed = [name for block in blocks for name in block.columns if not self.named.get(name)]
        suspects = [name for name in guessed if name in counts]
        if suspects and not (self.default or self.options.init):
            advice = "give --family poisson" if suspects == guessed else "name each family, as in --family COL=poisson"
            lines.append(f"If these are counts, {advice}: {', '.join(suspects)}.")
        return lines


def _kind(family: type[Family] | None) -> Kind:
    return "auto" if family is None else "symbol" if family.symbolic else "number"


def request_for(model: Model) -> Request:
    """The columns that a model needs, coded as it has them."""
    wanted = {
        name: Wanted(name, _kind(type(block)), getattr(block, "symbols", None))
        for block in model.blocks
        for name in block.columns
    }
    tosses = model.columns == TOSS_COLUMNS and not model.latent.sequential
    return Request(tuple(wanted.values()), unit=model.latent.unit, tosses=tosses, keep_rows=True)
