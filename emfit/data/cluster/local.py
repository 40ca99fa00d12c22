"""A cluster on this machine. Dask's own LocalCluster opens web ports, and runs an unguarded script again."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from emfit.data import memory_budget
from emfit.data.store import writing_temporary
from emfit.errors import EmfitError
from emfit.parallel import available_cores

_MOST_WORKERS = 4  # each may have to read all the data, so further cores become threads


@contextmanager
def local_cluster(cores: int | None = None) -> Iterator[str]:
    """The address of a scheduler whose workers are ready."""
    cores = cores or available_cores()
    count = min(cores, _MOST_WORKERS)
    memory = 2 * memory_budget(None) // count  # of which a worker's default budget is half
    with ExitStack() as stack:
        with writing_temporary():
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="emfit-", ignore_cleanup_errors=True))
        address = _address(_start(stack, folder))
        for worker in [_start(stack, folder, address, cores // count, memory) for _ in range(count)]:
            _address(worker)
        yield address


def _start(stack: ExitStack, *arguments: object) -> "subprocess.Popen[str]":
    node = subprocess.Popen(
        [sys.executable, "-P", "-m", "emfit.data.cluster.node", *map(str, arguments)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        text=True,
        start_new_session=True,  # out of the reach of a signal to the whole group
    )
    stack.enter_context(node)
    stack.callback(node.kill)
    return node


def _address(node: "subprocess.Popen[str]") -> str:
    assert node.stdout is not None
    if address := node.stdout.readline().strip():
        return address
    raise EmfitError("The local cluster did not start. Check that `dask scheduler --help` runs, or drop --scheduler.")
