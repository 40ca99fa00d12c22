"""What only a real process shows: imports, pipes and terminals."""

import io
import json
import os
import subprocess
import sys
from contextlib import suppress
from threading import Event

import pytest

from emfit.report import terminal

EMFIT = [sys.executable, "-m", "emfit"]
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs a pty or /dev/stdout")


def imported(*arguments):
    command = [sys.executable, "-X", "importtime", *EMFIT[1:], *arguments]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    return {line.rpartition("|")[2].strip() for line in lines}


def test_help_imports_nothing_heavy():
    assert imported("--help") & {"click", "numpy", "rich"} == {"click"}


def test_a_small_quiet_fit_imports_only_what_it_needs(samples):
    modules = imported("gmm", samples / "data.csv", "-k", "2", "-q")
    assert modules & {"numpy", "rich", "scipy", "numba", "matplotlib"} == {"numpy"}


@pytest.mark.parametrize("closed", ["stdout", "stderr"])
def test_a_closed_pipe_costs_nothing(samples, tmp_path, closed):
    reader, writer = os.pipe()
    os.close(reader)
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, closed: writer}
    done = subprocess.run([*EMFIT, "gmm", samples / "data.csv", "-k", "1"], **streams, check=False)
    os.close(writer)
    assert done.returncode == 0
    assert json.loads(done.stdout)["k"] == 1 if closed == "stderr" else b"Error" not in done.stderr


def test_the_file_behind_standard_input_is_not_overwritten(tmp_path):
    (path := tmp_path / "data.csv").write_text("x\n1.5\n2.5\n")
    with path.open() as stdin:
        assert subprocess.run([*EMFIT, "gmm", "-", "-o", path], stdin=stdin, check=False).returncode == 2
    assert path.read_text() == "x\n1.5\n2.5\n"


@posix_only
def test_dev_stdout_appends_where_the_shell_does(samples, tmp_path):
    (log := tmp_path / "log").write_text("earlier\n")
    with log.open("a") as stdout:
        subprocess.run([*EMFIT, "gmm", samples / "data.csv", "-qk1", "-o", "/dev/stdout"], stdout=stdout, check=True)
    assert json.loads(log.read_text().removeprefix("earlier\n"))["k"] == 1
    assert log.read_text().startswith("earlier\n")


@posix_only
@pytest.mark.parametrize("no_color", ["", "1"])
def test_a_terminal_gets_tables_in_colour_unless_refused(samples, no_color):
    ours, theirs = os.openpty()
    environment = os.environ | {"TERM": "xterm", "NO_COLOR": no_color}
    with subprocess.Popen([*EMFIT, "gmm", samples / "data.csv", "-qk2"], stdout=theirs, env=environment):
        os.close(theirs)
        shown = b""
        with suppress(OSError):
            while piece := os.read(ours, 4096):
                shown += piece
    os.close(ours)
    assert b"mean of waiting" in shown
    assert (b"\x1b[" in shown) == (not no_color)


@pytest.mark.parametrize("patience", [0, 600])
def test_the_bar_shows_only_once_work_has_gone_on(monkeypatch, patience):
    drawn = Event()

    class Terminal(io.StringIO):
        def isatty(self):
            return True

        def write(self, text):
            if "[red]Stage" in text and "3 of 8" in text:
                drawn.set()
            return super().write(text)

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", screen := Terminal())
    monkeypatch.setattr(terminal, "_PATIENCE", patience)
    bar = terminal.ProgressBar(enabled=True)
    bar("[red]Stage", 3, 8)
    assert patience or drawn.wait(60)
    bar.close()
    assert (screen.getvalue() == "") == bool(patience)
