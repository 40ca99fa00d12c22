import shlex
from pathlib import Path

import pytest
from click.testing import CliRunner

from emfit.cli import cli


@pytest.fixture(scope="session")
def samples():
    return Path(__file__).resolve().parent.parent / "sample_data"


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Run `emfit` in this process, in an empty folder, and check its status. A first string is split into words."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("COLUMNS", raising=False)

    def run(words, *more, stdin=None, status=0, encoding="utf-8"):
        arguments = [*shlex.split(words), *map(str, more)]
        result = CliRunner(encoding).invoke(cli, arguments, input=stdin, catch_exceptions=False)
        assert status in (None, result.exit_code), result.stderr
        return result

    return run


def pytest_make_parametrize_id(val, argname):
    """An archive's bytes hold the time, and parallel workers must agree on the tests' names."""
    return argname if isinstance(val, bytes) else None
