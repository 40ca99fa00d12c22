"""Every option that a message names is one that the command takes, and one given with its value mends the fault."""

import ast
import re
import shlex
from pathlib import Path

import click
import numpy as np
import pandas as pd
import pytest

import emfit
from emfit.cli import COMMANDS, cli

OPTION = re.compile(r"(?<![\w-])--[a-z][a-z-]*[a-z]\b(?!-)")
CONCRETE = re.compile(r"""(--[a-z-]+ (?:'[^']*'|""|[.,](?= )|\d[\w]*|NA|row|[xy]|date|id|count))(?=[ ,.\n])""")
TAKES = {
    name: {"--help", *(word for param in cli.get_command(click.Context(cli), name).params for word in param.opts)}
    for name in COMMANDS
}


def foreign(command, text):
    """The sentences that name an option which neither this command takes, nor one that they name."""
    found, text = [], re.sub("From the fit: .*", "", text)
    for sentence in re.split(r"(?<=[.?]) (?=[A-Z])|\n", text):
        others = re.findall(rf"emfit ({'|'.join(COMMANDS)})\b", sentence)
        others += ["gmm", "hmm", "mix", "coin"] * bool(re.search(r"(?i)\b(fit it|fitted|refit)\b", sentence))
        if set(OPTION.findall(sentence)) - set().union(*(TAKES[name] for name in (command, *others))):
            found.append(sentence)
    return found


def test_a_foreign_option_is_noticed():
    assert foreign("hmm", "Wild value. Add --noise. Or give --na 9.") == ["Add --noise."]
    assert foreign("gmm", "Run emfit mix with --family t.") == []


def test_no_string_names_an_option_that_does_not_exist():
    known = {"--version", *(word for words in TAKES.values() for word in words)}
    for path in Path(emfit.__file__).parent.rglob("*.py"):
        texts = [node.value for node in ast.walk(ast.parse(path.read_bytes())) if isinstance(node, ast.Constant)]
        assert {word for text in texts if isinstance(text, str) for word in OPTION.findall(text)} <= known, path


def troubles():
    """Files with the columns x and y, each with one thing wrong or doubtful."""
    rng = np.random.default_rng(0)
    base = pd.DataFrame({"x": rng.normal(np.repeat([5, 15], 30)).round(2), "y": rng.normal(9, 1, 60).round(2)})
    days = pd.date_range("2020-01-01", periods=60)

    def cell(value):
        return base.astype(object).assign(x=lambda frame: frame.x.mask(frame.index == 30, value))

    frames = {
        **{f"cell {value}": cell(value) for value in ("?", "inf", 9999, -999, 0, -1, 1e200, "<5", "3 kg")},
        "first cell": base.astype(object).mask(
            lambda frame: np.broadcast_to((frame.index == 0)[:, None], (60, 2)), "?"
        ),
        "constant": base.assign(x=1.5),
        "all constant": base * 0,
        "linear": base.assign(y=2 * base.x),
        "empty column": base.assign(x=np.nan),
        "other names": base.set_axis(["a", "b"], axis=1),
        "text": base.map(lambda value: f"w{value}"),
        "codes": base.assign(x=np.resize(["EU", "NA", "AS"], 60), y=np.resize([1, 2], 60)),
        "counts": base.round().astype(int),
        "zeros": base.assign(x=base.x.where(base.index % 2 == 0, 0)),
        "ties": base.assign(x=np.resize([1.5, 2.5], 60), y=np.resize([0.5, 7.5], 60)),
        "drift": base.cumsum().round(2),
        "skewed": np.exp(base / 2).round(2),
        "other units": base * 1000,
        "two rows": base[:2],
        "wide": pd.DataFrame(rng.normal(size=(4, 30)).round(2)).rename(columns={0: "x", 1: "y"}),
        "newest first": base.assign(date=days[::-1]),
        "shuffled": base.assign(date=rng.permutation(days)),
        "holes": base.assign(date=days + pd.to_timedelta(np.repeat([0, 400], 30), "D")),
        "subjects": base.assign(id=np.repeat(np.arange(15), 4)),
        "frequencies": base.assign(count=rng.integers(1, 90, 60)),
        "totals": pd.concat([base.assign(item="a"), pd.DataFrame({"x": [600], "y": [540], "item": ["Total"]})]),
    }
    clean = base.to_csv(index=False)
    return {name: frame.to_csv(index=False) for name, frame in frames.items()} | {
        "clean": clean,
        "ragged": clean + "1,2,3\n",
        "title": "a,b,c,d\n" + base.to_csv(index=False, header=False),
        "quote": clean + '"1,2\n',
        "marks": "x;y\n" + "1,234;2,345\n3,456;1,111\n" * 9,
        "pairs": "3,6\n1,8\n2,5\n",
        "binary": "\0\1\2",
        "symbols": "abcabbbacca\nabbbca\n",
        "numbers in lines": "1 2 3 4 5 6 7 8 9\n2 3 4 5 6 7 8 9 1\n",
        "tosses": "1 1 0 1 0 0 1 0 1 1\n",
        "header alone": "x,y\n",
    }


TROUBLES = troubles()
FITS = ["gmm", "hmm", "mix", "coin", "coin --successes x --trials y", "gmm --transform logreturn", "hmm --time date"]
FITS += ["hmm --family gamma", "mix --formula 'y ~ x'"]
USES = ["predict gmm.json", "score hmm.json", "forecast hmm.json", "impute gmm.json", "predict coin.json"]
USES += ["predict hmm.json --follow", "sample line.json --given"]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    (clean := tmp_path_factory.mktemp("advice") / "clean.csv").write_text(TROUBLES["clean"])
    fits = {"gmm": emfit.gmm(clean, 1), "hmm": emfit.hmm(clean, 1, transform="log"), "coin": emfit.coin([0, 1, 1], 1)}
    return fits | {"line": emfit.mix(clean, 1, formula="y ~ x")}


@pytest.mark.parametrize("trouble", TROUBLES)
def test_advice_can_be_followed(run, models, trouble):
    for name, model in models.items():
        model.save(f"{name}.json")
    Path("data.csv").write_text(TROUBLES[trouble])
    Path("more.csv").write_text("x,z\n1.5,2.5\n")
    commands = [
        f"{words} -k 2 --starts 1 --max-iter 3{' --covariance full' * ('gmm' in words)}" for words in FITS
    ] + USES
    commands = [f"{words} data.csv" for words in commands] + [f"{words} data.csv more.csv" for words in commands[:12:3]]
    wrong, turn = [], list(TROUBLES).index(trouble) % 2
    for words in commands[:4] + commands[4 + turn :: 2]:  # all of them would take too long
        said = run(words, "-q", status=None).stderr
        wrong += [f"{words}: {sentence}" for sentence in foreign(words.split()[0], said)]
        error = said.partition("Error: ")[2]
        for advice in CONCRETE.findall(error.partition(". ")[2]):
            again = run(words, "-q", *shlex.split(advice), status=None)
            if again.exit_code == 2 or error in again.stderr:
                wrong.append(f"{words}, with {advice}: {again.stderr}")
    assert not wrong, "\n".join(wrong)
