"""Fitting on a Dask cluster: the same `prepare` on each worker, and a `Dataset` that sends jobs to the chunks.

local, node (a cluster of our own) -> connection -> team (of workers, each with a shard) -> remote (what a fit sees)
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec

from emfit.data import Reading, Request, Source, memory_budget
from emfit.data.cluster.remote import Remote, spread
from emfit.data.cluster.shard import Recipe
from emfit.errors import EmfitError

__all__ = ["Remote", "prepare_on_cluster"]


@contextmanager
def prepare_on_cluster(
    scheduler: str,
    sources: Sequence[Source],
    request: Request,
    reading: Reading,
    memory: int | str | None = None,
    threads: int | None = None,
) -> Iterator[Remote]:
    """Have the workers read the sources. They keep the chunks until the block ends."""
    if find_spec("distributed") is None:
        raise EmfitError(
            '--scheduler needs Dask, the extra emfit[dask]. In the emfit clone, run: pip install ".[dask]"'
        )
    from emfit.data.cluster.connection import connect
    from emfit.data.cluster.team import Team

    recipe = Recipe.of(sources, request, reading, None if memory is None else memory_budget(memory))
    with connect(scheduler, threads) as client:
        yield spread(recipe, Team(client))
