"""Data spread over workers, as a fit sees it: a `Dataset` that knows what `Prepared` knows."""

import logging
from bisect import bisect_right
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from emfit.data import Account, Prepared
from emfit.data.cluster.shard import Recipe, Shard
from emfit.data.spelling import appearance
from emfit.errors import EmfitError, Notice
from emfit.model.cells import Column
from emfit.model.chunks import Chunk

if TYPE_CHECKING:
    from emfit.data.cluster.team import Team

Result = TypeVar("Result")

_log = logging.getLogger("emfit")


@dataclass(frozen=True)
class Summary:
    """What a worker has found."""

    columns: tuple[Column, ...]
    label_names: tuple[str, ...]
    account: Account
    notices: tuple[Notice, ...]
    has_chunks: bool
    decisions: Hashable | None = None
    ids: Sequence[str] = ()  # of the sequences, if other files might continue them


class Remote:
    def __init__(self, team: "Team", found: Sequence[Summary], by_file: bool) -> None:
        self.columns, self.label_names, self.notices = found[0].columns, found[0].label_names, found[0].notices
        account = _joined([each.account for each in found]) if by_file else found[0].account
        self.account = replace(account, spilled=any(each.account.spilled for each in found))
        self._team, self._filled = team, [at for at, each in enumerate(found) if each.has_chunks]
        # The rows that come before each shard's files.
        self._before = [0, *accumulate(each.account.rows * by_file for each in found[:-1])]

    def collect(self, job: Callable[[Sequence[Chunk]], Result]) -> list[Result]:
        before = self._before
        return self._team.ask(lambda shard: shard.data(before[shard.number]).collect(job)[0], self._filled)

    def locate(self, position: int) -> str:
        return self._look_up(position, Prepared.locate)

    def cell(self, position: int, column: str) -> str:
        return self._look_up(position, lambda read, position: read.cell(position, column))

    def _look_up(self, position: int, question: Callable[[Prepared, int], str]) -> str:
        at = bisect_right(self._before, position) - 1
        position -= self._before[at]
        return self._team.ask(lambda shard: question(shard.read, position), [at])[0]


def spread(recipe: Recipe, team: "Team") -> Remote:
    """Each worker reads some of the files, if that is sure to come to the same as reading them together.

    Otherwise each reads everything, just as one machine would, and keeps a share.
    """
    count = len(team.workers)
    if 1 < count <= len(recipe.files) and (found := _read_by_file(recipe, team)):
        _log.info("%d workers each read and keep some of the files.", count)
        return Remote(team, found, by_file=True)
    team.assign([Shard(recipe, number, count) for number in range(count)])
    found = team.ask(_summary, range(count))
    filled = sum(each.has_chunks for each in found)
    _log.info("Each worker read all the data, and %d of %d kept a share.", filled, count)
    return Remote(team, found, by_file=False)


def _read_by_file(recipe: Recipe, team: "Team") -> list[Summary] | None:
    # The files of a folder share their IDs, so one that comes twice is one sequence.
    shares_ids = recipe.reading.id is not None and len(recipe.sources) < len(recipe.files)
    if shares_ids and recipe.reading.transform:  # which may drop a sequence of one row, and its ID with it
        return None
    runs = _even_runs([stamp[0] if stamp else 0 for _, stamp in recipe.files], len(team.workers))
    team.assign([Shard(recipe.some(run), number) for number, run in enumerate(runs)])

    def attempt(shard: Shard) -> Summary | None:
        try:
            read = shard.read
        except EmfitError:  # the other files may mend the fault, or hold an earlier one
            return None
        return replace(_summary(shard), decisions=read.decisions, ids=read.sequence_names if shares_ids else ())

    found = list(filter(None, team.ask(attempt, range(len(runs)))))
    decisions, ids = {each.decisions for each in found}, [appearance(name) for each in found for name in each.ids]
    agree = len(found) == len(runs) and len(decisions) == 1 and None not in decisions
    agree = agree and not any(each.notices for each in found)  # whose figures would be of some files only
    return found if agree and len(set(ids)) == len(ids) else None


def _even_runs(sizes: Sequence[int], count: int) -> list[slice]:
    """Cut into `count` runs of about equal total, none empty."""
    totals, edges = np.cumsum([0, *sizes]), [0]
    for run in range(1, count):
        nearest = int(np.abs(totals - totals[-1] * run / count).argmin())
        edges.append(min(max(nearest, edges[-1] + 1), len(sizes) - count + run))
    return [slice(*pair) for pair in pairwise([*edges, len(sizes)])]


def _summary(shard: Shard) -> Summary:
    read = shard.read
    return Summary(read.columns, read.label_names, read.account, read.notices, bool(read.chunks))


def _joined(accounts: Sequence[Account]) -> Account:
    first = accounts[0]
    return replace(
        first,
        names=tuple(name for each in accounts for name in each.names),
        rows=sum(each.rows for each in accounts),
        sequences=first.sequences and sum(each.sequences or 0 for each in accounts),
        missing=sum(each.missing for each in accounts),
        counts=tuple(name for name in first.counts if all(name in each.counts for each in accounts)),
        notes=tuple(note for each in accounts for note in each.notes),
    )
