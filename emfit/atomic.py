"""Writing a file whole or not at all."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from emfit.errors import EmfitError


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` when the block ends well. A device or pipe is written directly."""
    check_writable(path)
    try:
        with _opened(Path(path)) as file:
            yield file
    except OSError as error:
        if isinstance(error, BrokenPipeError):
            raise
        raise _refusal(path, error.strerror or str(error)) from None


def check_writable(path: str | os.PathLike[str]) -> None:
    """Refuse now what could only fail after the work is done."""
    try:
        if Path(path).is_dir() or os.fspath(path).endswith(("/", os.sep)):
            raise _refusal(path, "it is a folder. Name a file")
        if is_stream(path):
            return
        if Path(path).exists() and not os.access(path, os.W_OK):
            raise _refusal(path, "it is read-only")
        with _draft(Path(os.path.realpath(path))):
            pass
    except FileNotFoundError:
        raise _refusal(path, "its folder does not exist") from None
    except OSError as error:
        raise _refusal(path, error.strerror or str(error)) from None


def is_stream(path: str | os.PathLike[str]) -> bool:
    """Whether a path is a device, a pipe or a standard stream, which must not be replaced."""
    return Path(path).exists() and (not Path(path).is_file() or _standard_stream(Path(path)) is not None)


def _standard_stream(path: Path) -> int | None:
    for descriptor in 1, 2:
        with suppress(OSError):
            if os.path.samestat(path.stat(), os.fstat(descriptor)):
                return descriptor
    return None


@contextmanager
def _opened(path: Path) -> Iterator[BinaryIO]:
    if is_stream(path):
        # Opening /dev/stdout afresh would empty a file that the shell is appending to.
        descriptor = _standard_stream(path)
        with os.fdopen(os.dup(descriptor), "wb") if descriptor else path.open("wb") as stream:
            yield stream
        return
    target = Path(os.path.realpath(path))
    with _draft(target) as file:
        with suppress(OSError):  # a new file, or a file system without permissions
            Path(file.name).chmod(stat.S_IMODE(target.stat().st_mode))
        yield file
        file.flush()
        os.fsync(file.fileno())
        file.close()
        Path(file.name).replace(target)


@contextmanager
def _draft(target: Path) -> Iterator[BinaryIO]:
    """Not from tempfile, whose files only their owner can read."""
    draft = target.with_name(f".emfit-{os.urandom(6).hex()}.tmp")
    try:
        with draft.open("xb") as file:
            yield file
    finally:
        draft.unlink(missing_ok=True)


def _refusal(path: str | os.PathLike[str], cause: str) -> EmfitError:
    return EmfitError(f"Cannot write {os.fspath(path)}: {cause}.")
