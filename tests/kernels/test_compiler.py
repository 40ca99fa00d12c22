"""Compiled code is kept between runs wherever that is possible and safe, and is never stale."""

import os
import subprocess
import sys

import pytest

from emfit.kernels import compiler

HELPER = """
from emfit.kernels.compiler import helper

@helper
def factor():
    return {}
"""
PROGRAM = """
import logging, sys
from emfit.kernels.compiler import kernel
from neighbour import factor

@kernel
def repeat(x):
    return x * factor(), x * factor()

@kernel
def divide(x, y):
    return x / y

@kernel
def unused():
    return cannot_be_compiled

logging.basicConfig(level="INFO", stream=sys.stdout, format="%(message)s")
print(repeat(2), divide(1.0, 0.0))
print("compiler loaded:", "scipy.linalg" in sys.modules, file=sys.stderr)
"""
NOTICE = "Compiling the numerical kernels (first run only)\n"
RESULT = "(6, 6) inf\n"
posix = pytest.mark.skipif(not hasattr(os, "getuid"), reason="needs owners and modes")


@pytest.fixture
def start(tmp_path):
    """Starts the program from `tmp_path / "install"`, with a home and a temporary folder of its own."""
    for name in "install", "temp":
        (tmp_path / name).mkdir()
    (tmp_path / "install" / "program.py").write_text(PROGRAM)
    (tmp_path / "install" / "neighbour.py").write_text(HELPER.format(3))
    places = dict.fromkeys(["HOME", "XDG_CACHE_HOME"], str(tmp_path / "home")) | {"TMPDIR": str(tmp_path / "temp")}
    environment = os.environ | places | {"NUMBA_CACHE_DIR": ""}
    command = [sys.executable, tmp_path / "install" / "program.py"]
    return lambda: subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def output(process):
    printed, errors = process.communicate()
    assert process.returncode == 0, errors
    assert NOTICE in printed or errors == "compiler loaded: False\n"
    return printed


def test_runs_started_together_fill_the_cache_and_an_upgraded_helper_renews_it(start, tmp_path):
    assert all(output(process).endswith(RESULT) for process in [start(), start()])
    assert output(start()) == RESULT
    (tmp_path / "install" / "neighbour.py").write_text(HELPER.format(50))
    assert output(start()) == NOTICE + "(100, 100) inf\n"
    assert len(list(tmp_path.rglob("*.kernel"))) == 2
    assert not any((tmp_path / "temp").iterdir())


@posix
def test_the_temporary_folder_serves_when_the_install_and_home_cannot(start, tmp_path):
    for blocked in tmp_path / "install" / "__pycache__", tmp_path / "home":
        blocked.touch()  # a file in the folder's place stops even the superuser
    assert output(start()) == NOTICE + RESULT
    assert output(start()) == RESULT
    assert len(list(tmp_path.glob("temp/*/*.kernel"))) == 2


def double(x):
    return 2 * x


def test_a_damaged_file_is_replaced(tmp_path, monkeypatch):
    monkeypatch.setattr(compiler, "_folders", lambda source, writing: [tmp_path])
    assert compiler.kernel(double)(2) == 4
    (saved,) = tmp_path.iterdir()
    content = saved.read_bytes()
    for damaged in content[:100], content[:-900] + bytes(100) + content[-800:], b"":
        saved.write_bytes(damaged)
        fresh = compiler.kernel(double)
        assert fresh(3) == 6
        assert not fresh.stats.cache_hits
    fresh = compiler.kernel(double)
    assert fresh(4) == 8
    assert fresh.stats.cache_hits


@pytest.mark.parametrize("internal", ["_rebuild", "_reduce"])
def test_a_numba_with_other_internals_costs_only_the_cache(internal, tmp_path, monkeypatch):
    monkeypatch.setattr(compiler, "_folders", lambda source, writing: [tmp_path])
    monkeypatch.delattr(f"numba.core.compiler.CompileResult.{internal}")
    for _ in range(2):
        fresh = compiler.kernel(double)
        assert fresh(2) == 4
        assert not fresh.stats.cache_hits


def test_kernels_work_with_nowhere_to_write(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setattr(compiler, "_folders", lambda source, writing: [tmp_path / "file" / "folder"])
    assert compiler.kernel(double)(2) == 4


@posix
@pytest.mark.parametrize("fault", ["open to others", "a link", "another user's"])
def test_a_temporary_folder_that_is_not_private_is_refused(fault, tmp_path, monkeypatch):
    monkeypatch.setattr(compiler.tempfile, "gettempdir", lambda: str(tmp_path))
    folder = compiler._private_folder(create=True)
    if fault == "open to others":
        folder.chmod(0o777)
    elif fault == "a link":
        folder.symlink_to(folder.rename(tmp_path / "elsewhere"))
    else:
        monkeypatch.setattr(os, "getuid", lambda: folder.stat().st_uid + 1)
    for writing in False, True:
        assert not any(place.parent == tmp_path for place in compiler._folders(tmp_path / "source", writing))
