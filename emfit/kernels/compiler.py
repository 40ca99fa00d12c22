"""Compile kernels with numba when they are first called, and keep the machine code between runs."""

import hashlib
import inspect
import logging
import os
import pickle
import stat
import sys
import tempfile
import uuid
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import NullCache

Function = TypeVar("Function", bound=Callable[..., Any])

# Sums may be reordered and products fused, which lets loops vectorise. NaN and infinity keep their meaning.
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"contract", "reassoc", "nsz"}, "no_cfunc_wrapper": True}
_OPTIONS |= {"_nrt": False}  # no reference counts: code loads sooner and views are free, but it cannot create an array


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It releases the GIL, and its code is cached on disk."""
    compiled = numba.njit(**_OPTIONS)(function)
    compiled._cache = _DiskCache(function)
    return cast(Function, compiled)


def helper(function: Function) -> Function:
    """Compile a function that only kernels call."""
    return cast(Function, numba.njit(**_OPTIONS, no_cpython_wrapper=True)(function))


class _DiskCache(NullCache):  # type: ignore[misc]
    """One file for each compiled signature, named after everything that its code depends on.

    numba's own cache misses a change to a helper in another file, fails where no folder is writable, and has an
    index that processes starting together can mix up. It also loads the whole compiler before it reads a file.

    This leans on numba's internals. They are imported where they are used, and whatever goes wrong there costs only
    the cache.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.source = Path(inspect.getfile(function)).parent
        self.version = _sources_digest(self.source)  # taken now, as the files may be upgraded before the first call

    def load_overload(self, signature: Any, context: Any) -> Any:
        with suppress(Exception):
            if loaded := self._load(signature, context):
                return loaded
        _announce()
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(Exception):
            self._save(signature, result)

    def _load(self, signature: Any, context: Any) -> Any:
        from numba.core.compiler import CompileResult

        name = self._file_name(signature, context.codegen())
        for folder in _folders(self.source, writing=False):
            with suppress(OSError, zlib.error):  # compressed for the checksum: damaged code must not run
                payload = pickle.loads(zlib.decompress((folder / name).read_bytes()))
                return CompileResult._rebuild(context, *payload)
        return None

    def _save(self, signature: Any, result: Any) -> None:
        from numba.core.serialize import dumps

        if result.library.has_dynamic_globals:  # addresses that hold in this process only
            return
        name, content = self._file_name(signature, result.codegen), zlib.compress(dumps(result._reduce()))
        for folder in _folders(self.source, writing=True):
            with suppress(OSError):
                _write(folder / name, content)
                self._discard_older()
                return

    def _discard_older(self) -> None:
        """Only beside the source: the other folders may serve several installs."""
        for path in self.source.glob("__pycache__/*.kernel"):
            if not path.stem.endswith(self.version):
                with suppress(OSError):
                    path.unlink()

    def _file_name(self, signature: Any, codegen: Any) -> str:
        closure = [cell.cell_contents for cell in self.function.__closure__ or ()]
        build = signature, closure, codegen.magic_tuple(), numba.__version__, numba.config.BOUNDSCHECK, sys.version
        title = f"{self.function.__module__}.{self.function.__name__}-{self.function.__code__.co_firstlineno}"
        return f"{title}-{_digest(repr(build).encode())}-{self.version}.kernel"


@cache
def _announce() -> None:
    logging.getLogger("emfit").info("Compiling the numerical kernels (first run only)")


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


@cache
def _sources_digest(source: Path) -> str:
    """Stands for a kernel's own file and for those beside it or this one, whose helpers it may contain."""
    paths = {*source.glob("*.py"), *Path(__file__).parent.glob("*.py")}
    return _digest(b"".join(path.read_bytes() for path in sorted(paths)))


def _folders(source: Path, writing: bool) -> Iterator[Path]:
    """Where compiled code may be kept, best first."""
    from numba.misc.appdirs import user_cache_dir

    yield Path(numba.config.CACHE_DIR or source / "__pycache__")
    if (personal := Path(user_cache_dir("emfit", appauthor=False))).is_absolute():
        yield personal
    with suppress(OSError):
        yield _private_folder(create=writing)


def _private_folder(create: bool) -> Path:
    """A temporary folder that no other user can write to: what is in it gets executed."""
    user = os.getuid() if hasattr(os, "getuid") else None  # Windows has a temporary folder for each user
    folder = Path(tempfile.gettempdir()) / f"emfit-kernels-{user or 0}"
    if create:
        folder.mkdir(mode=0o700, exist_ok=True)
    found = folder.lstat()
    if user is not None and (found.st_uid != user or not stat.S_ISDIR(found.st_mode) or found.st_mode & 0o077):
        raise PermissionError(f"{folder} is not private")
    return folder


def _write(path: Path, content: bytes) -> None:
    """Write under another name first, so that no other process reads half a file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{uuid.uuid4().hex}.draft")
    try:
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
