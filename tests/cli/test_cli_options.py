"""Help, options and errors."""

import json
import runpy
import shutil
from dataclasses import fields
from importlib.metadata import version
from pathlib import Path

import click
import pytest
from click.shell_completion import ShellComplete

from emfit.cli import COMMANDS, cli
from emfit.data import Reading
from emfit.fitting.specification import TASKS, Specification


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_help_with_an_example(run, name):
    assert f"\n  {name} " in run("--help").stdout
    shown = run(f"{name} -h").stdout
    assert "Output:" in shown
    assert f"emfit {name} " in shown.partition("Examples:")[2]


def test_version(run):
    assert run("--version").stdout == f"emfit {version('emfit')}\n"


def test_a_mistyped_command_gets_a_suggestion(run):
    assert "'predict'" in run("perdict", status=2).stderr


@pytest.mark.parametrize(("typed", "start", "word"), [([], "fore", "forecast"), (["gmm"], "--cov", "--covariance")])
def test_completion(typed, start, word):
    assert [each.value for each in ShellComplete(cli, {}, "emfit", "").get_completions(typed, start)] == [word]


@pytest.mark.parametrize("name", TASKS)
def test_a_fitting_command_offers_exactly_the_options_that_apply(name):
    offered = {param.name for param in cli.get_command(click.Context(cli), name).params}
    offered -= {"files", "output", "format", "json", "quiet", "verbose"}
    known = {each.name for each in (*fields(Specification), *fields(Reading))} - {"task", "reading", "accelerate"}
    known.remove("as_typed")
    assert offered == (known | {"no_accelerate"}) - set(TASKS[name].refuses)


def test_the_reference_is_current():
    generator = runpy.run_path(str(Path(__file__).parents[2] / "docs" / "generate_commands.py"))
    assert generator["PAGE"].read_text("utf-8") == generator["page"](), "Run python docs/generate_commands.py"


@pytest.mark.parametrize(
    ("words", "status", "cause"),
    [
        ("gmm absent.csv", 1, "absent.csv"),
        ("gmm data.csv -k 0", 2, "-k"),
        ("gmm data.csv -k 500", 1, "500"),
        ("gmm data.csv --json --format table", 2, "contradict"),
        ("gmm data.csv -q -v", 2, "contradict"),
        ("gmm - --init -", 2, "only once"),
        ("show data.csv", 1, "data.csv"),
    ],
)
def test_a_mistake_gets_one_line_and_no_result(run, samples, words, status, cause):
    shutil.copy(samples / "data.csv", ".")
    result = run(words, "-q", status=status)
    assert result.stdout == ""
    [line] = result.stderr.splitlines()
    assert line.startswith("Error: ")
    assert cause in line


@pytest.mark.parametrize(("error", "cause"), [(MemoryError(), "--memory"), (OSError(5, "Disk on fire"), "on fire")])
def test_a_failure_of_the_machine_is_a_plain_message(run, monkeypatch, error, cause):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr("emfit.fitting.fit.open_fit", fail)
    assert cause in run("gmm data.csv", status=1).stderr


def test_list_options_can_be_repeated(run, samples):
    names = (samples / "iris.csv").read_text().splitlines()[0].split(",")[:3]
    result = run("gmm -k 1", samples / "iris.csv", "--columns", ",".join(names[:2]), "--columns", names[2])
    assert json.loads(result.stdout)["emissions"][0]["columns"] == names


@pytest.mark.parametrize(
    ("words", "hint"),
    [
        ("gmm x.csv --family t", "emfit mix"),
        ("mix x.csv --states=2", "emfit hmm. Here, give -k"),
        ("show m.json --steps 2", "emfit forecast"),
        ("gmm x.csv --colums a", "--columns"),
    ],
)
def test_an_unknown_option_is_traced_to_its_command(run, words, hint):
    assert hint in run(words, status=2).stderr
