"""Reaching a scheduler, and finding workers that can do the job."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.metadata import version
from typing import Any

import distributed
from distributed.comm.addressing import get_address_host_port

from emfit.data.cluster.local import local_cluster
from emfit.errors import EmfitError, UsageError

PATIENCE = 5  # seconds, for a scheduler to answer and for a first worker to come


@contextmanager
def connect(scheduler: str, cores: int | None) -> Iterator[Any]:
    """A Dask client."""
    if not isinstance(scheduler, str) or not scheduler.strip():
        raise _malformed(scheduler)
    with _quiet(), ExitStack() as stack:
        address = stack.enter_context(local_cluster(cores)) if scheduler.lower() == "local" else scheduler
        yield stack.enter_context(_client(address))


@contextmanager
def _quiet() -> Iterator[None]:
    """What Dask would log with a traceback reaches the user as one line of ours."""
    with ExitStack() as stack:
        for logger in map(logging.getLogger, ("distributed", "distributed.client")):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL + 1)
        yield


@contextmanager
def _client(address: str) -> Iterator[Any]:
    open_client: Any = distributed.Client
    try:
        if not get_address_host_port(address)[0]:
            raise ValueError(address)
        with warnings.catch_warnings(action="ignore"):
            client = open_client(address, timeout=PATIENCE, set_as_default=False)
    except ValueError:
        raise _malformed(address) from None
    except (OSError, TypeError, RuntimeError) as error:
        cause = "" if isinstance(error, OSError) else f" ({error})"
        raise EmfitError(
            f"Cannot reach a Dask scheduler at {address}{cause}. Check the address and that it is running, "
            "or give --scheduler local."
        ) from None
    try:
        yield client
    finally:
        client.close(timeout=PATIENCE)


def _malformed(address: object) -> UsageError:
    return UsageError(f"--scheduler must be local or an address such as tcp://10.0.0.5:8786, not {address!r}.")


def ready_workers(client: Any) -> list[str]:
    """The addresses of the workers, if any come in time. All must have this version of emfit."""
    try:
        client.wait_for_workers(1, timeout=PATIENCE)
    except TimeoutError:
        return []
    ours, theirs = version("emfit"), client.run(version, "emfit", on_error="return")
    for worker, found in theirs.items():
        if found != ours and not isinstance(found, OSError):  # which comes from a worker that has just gone
            has = f"emfit {found}" if isinstance(found, str) else "no emfit"
            raise EmfitError(f"The worker at {worker} has {has}. Install emfit {ours} on every worker.")
    return sorted(worker for worker, found in theirs.items() if found == ours)
