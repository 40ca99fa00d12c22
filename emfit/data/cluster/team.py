"""Shards pinned to workers. When a worker is lost, another reads its shards again."""

import asyncio
import logging
import pickle
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass
from operator import call
from threading import Lock
from typing import Any, TypeVar

import cloudpickle  # type: ignore[import-untyped]
from distributed.client import ClosedClientError
from distributed.comm.core import CommClosedError
from distributed.scheduler import KilledWorker

from emfit.data.cluster.connection import ready_workers
from emfit.data.cluster.shard import Shard
from emfit.errors import EmfitError

Result = TypeVar("Result")

_log = logging.getLogger("emfit")
_CHECK_EVERY = 0.5  # seconds, while a job runs
_FETCH_WITHIN = 60  # seconds, once it has
_MOST_LOSSES = 3  # of one shard's workers, before it is taken to be what kills them


@dataclass(frozen=True)
class Post:
    """A shard at a worker, for as long as this lives."""

    shard: Shard
    worker: str
    future: Any


class Team:
    """Tasks are bytes and standard functions, so the scheduler needs no emfit.

    They are bound to their workers, or Dask would move shards about to even out the load.
    """

    def __init__(self, client: Any) -> None:
        self._client, self._lock = client, Lock()
        self.posts: list[Post] = []
        with _connected():
            self.workers = ready_workers(client)
        if not self.workers:
            raise EmfitError(f"The scheduler has no workers. Start some with: dask worker {client.scheduler.address}")

    def assign(self, shards: Sequence[Shard]) -> None:
        """One to a worker, in place of any from before."""
        self.posts = [self._post(shard, worker) for shard, worker in zip(shards, self.workers, strict=False)]

    def ask(self, job: Callable[[Shard], Result], which: Sequence[int]) -> list[Result]:
        """Run a job on some of the shards, all at once."""
        pickled = cloudpickle.dumps(job)
        with self._lock, _connected():
            futures = {at: self._submit(call, self.posts[at].future, pickled, on=self.posts[at].worker) for at in which}
            return [self._result(at, futures, pickled) for at in which]

    def _result(self, at: int, futures: dict[int, Any], job: bytes) -> Any:
        losses = 0
        while losses <= _MOST_LOSSES:
            try:
                return futures[at].result(_FETCH_WITHIN if futures[at].done() else _CHECK_EVERY)
            except KilledWorker:  # Dask's own count, of a worker that comes back at the same address
                break
            except TimeoutError:
                if self.posts[at].worker not in self._client.nthreads():
                    losses += 1
                    self._move(at)
                    futures[at] = self._submit(call, self.posts[at].future, job, on=self.posts[at].worker)
        raise EmfitError("Several workers in a row died on the same data. Give a smaller --memory, or see their logs.")

    def _move(self, at: int) -> None:
        if not (workers := ready_workers(self._client)):
            raise EmfitError("Every worker has been lost. If they ran out of memory, give a smaller --memory.")
        worker = min(workers, key=[post.worker for post in self.posts].count)
        _log.info("Lost the worker at %s. The one at %s takes over.", self.posts[at].worker, worker)
        self.posts[at] = self._post(self.posts[at].shard, worker)

    def _post(self, shard: Shard, worker: str) -> Post:
        return Post(shard, worker, self._submit(pickle.loads, cloudpickle.dumps(shard), on=worker))

    def _submit(self, *task: Any, on: str) -> Any:
        return self._client.submit(*task, workers=[on], pure=False)


@contextmanager
def _connected() -> Iterator[None]:
    try:
        yield
    except (CancelledError, asyncio.CancelledError, CommClosedError, ClosedClientError):
        raise EmfitError("Lost the Dask scheduler. Check that it is running, and fit again.") from None
