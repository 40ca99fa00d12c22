"""One process of a local cluster: `python -m emfit.data.cluster.node FOLDER [ADDRESS THREADS MEMORY]`.

Without an address it is the scheduler, and prints its own. It lives until its standard input closes, which the
system sees to however the parent ends.
"""

import asyncio
import os
import shutil
import signal
import sys
import threading
from typing import Any

import dask
from distributed import Scheduler, Worker

_SETTINGS = {
    # Past its budget emfit spills by itself. Dask would pause the worker for good.
    **{f"distributed.worker.memory.{measure}": False for measure in ("target", "spill", "pause")},
    "distributed.worker.profile.enabled": False,
}


class _Scheduler(Scheduler):
    def start_http_server(self, *args: Any, **settings: Any) -> None:
        """Dask opens a web port even without a dashboard."""


class _Worker(Worker):
    def start_http_server(self, *args: Any, **settings: Any) -> None:
        """Dask opens a web port even without a dashboard."""


async def _serve(address: str = "", threads: str = "1", memory: str = "0") -> None:
    listening: dict[str, Any] = {"host": "127.0.0.1", "port": 0, "protocol": "tcp", "dashboard": False}
    node: Any = (
        _Worker(address, nthreads=int(threads), memory_limit=int(memory), **listening)
        if address
        else _Scheduler(**listening)
    )
    await node
    print(node.address, flush=True)
    await node.finished()


def _follow_parent(pipe: int, folder: str) -> None:
    os.read(pipe, 1)
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)


def main(folder: str, *arguments: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # an interrupted fit still scores its last parameters
    # On Windows a library that looks at standard input as it loads would hang behind a read that is waiting there.
    pipe = os.dup(sys.stdin.fileno())
    os.dup2(os.open(os.devnull, os.O_RDONLY), sys.stdin.fileno())
    threading.Thread(target=_follow_parent, args=[pipe, folder], daemon=True).start()
    with dask.config.set({**_SETTINGS, "temporary-directory": folder}):
        asyncio.run(_serve(*arguments))


if __name__ == "__main__":
    main(*sys.argv[1:])
