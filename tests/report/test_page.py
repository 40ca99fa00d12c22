"""`emfit report`, as a user runs it."""

import json
import os
import re
import subprocess
import sys
from base64 import b64decode
from html import escape
from pathlib import Path

import pytest
from click.testing import CliRunner

from emfit.cli import cli
from emfit.modelfile.reading import read_model
from emfit.report.tables import tables

COLUMN = "<b>身高</b>"
MODEL = {
    "format": "emfit-model",
    "format_version": 1,
    "model": "mixture",
    "k": 2,
    "names": ['"><script>', "tall"],
    "weights": [0.4, 0.6],
    "emissions": [{"family": "gaussian", "columns": [COLUMN], "means": [[1], [4]], "covariances": [[[1]], [[1]]]}],
    "warnings": [{"code": "outlier", "message": "A <wild> value."}],
}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("fit.json").write_text(json.dumps(MODEL))
    Path("data.csv").write_text(f"{COLUMN},n\n0.5,2\n1.5,1\n3.8,7\n4.4,3\n", encoding="utf-8")


def report(*args):
    return CliRunner().invoke(cli, ["report", "fit.json", str(Path("data.csv").resolve()), *args])


def test_the_page_holds_plots_tables_and_warnings_as_text():
    done = report("-o", "fit.HTML", "--weights", "n")
    assert (done.exit_code, done.stdout) == (0, "")
    page = Path("fit.HTML").read_text(encoding="utf-8")
    assert "A &lt;wild&gt; value." in page
    assert not re.search("<(script|b|wild)>", page)
    cells = [cell for table in tables(read_model("fit.json")) for row in table.rows for cell in row]
    assert cells
    assert all(f">{escape(cell)}<" in page for cell in cells)
    images = re.findall('<img alt="([^"]+)" src="data:image/svg.xml;base64,([^"]+)">', page)
    assert [alt for alt, _ in images] == [f"Histogram of {escape(COLUMN)}", f"Q-Q plot of {escape(COLUMN)}"]
    assert f">{escape(COLUMN)}</text>" in b64decode(images[0][1]).decode()
    assert all(target.startswith(("#", "data:")) for target in re.findall('(?:src|href)="([^"]*)"', page))
    assert Path.cwd().name not in page


@pytest.mark.parametrize(
    ("suffix", "start"), [("html", b"<!DOC"), ("png", b"\x89PNG"), ("svg", b"<?xml"), ("pdf", b"%PDF")]
)
def test_the_same_input_gives_the_same_bytes(suffix, start, monkeypatch):
    for name, now in (("a", "0"), ("b", "1000000000")):
        monkeypatch.setenv("SOURCE_DATE_EPOCH", now)
        assert report("-o", f"{name}.{suffix}").exit_code == 0
    assert Path(f"a.{suffix}").read_bytes() == Path(f"b.{suffix}").read_bytes()
    assert Path(f"a.{suffix}").read_bytes().startswith(start)


@pytest.mark.parametrize("args", [(), ("-o", "fit.jpg"), ("-o", "html"), ("-o", "-")])
def test_the_output_must_be_a_page_or_a_figure(args):
    done = report(*args)
    assert done.exit_code == 2
    assert ".html, .png, .svg" in done.stderr


def test_bad_data_leaves_an_earlier_page_alone():
    Path("fit.html").write_text("earlier")
    Path("data.csv").write_text("other\n1.5\n")
    assert report("-o", "fit.html").exit_code == 1
    assert Path("fit.html").read_text() == "earlier"


def test_it_needs_no_home_or_display_and_ignores_a_matplotlibrc():
    report("-o", "plain.png")
    Path("matplotlibrc").write_text("text.usetex: True\nbackend: TkAgg\nfigure.facecolor: black\n")
    Path("home").write_text("a file, so nothing can be made under it")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("XDG_", "MPL", "DISPLAY"))}
    script = "from emfit.cli import main; main()"
    command = [sys.executable, "-c", script, "report", "fit.json", "data.csv", "-q", "-o", "fit.png"]
    done = subprocess.run(command, env=kept | {"HOME": str(Path("home").resolve())}, capture_output=True, check=False)
    assert (done.returncode, done.stderr) == (0, b"")
    assert Path("fit.png").read_bytes() == Path("plain.png").read_bytes()
