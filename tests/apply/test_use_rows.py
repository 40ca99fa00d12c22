"""predict and score, and how their rows are written."""

import itertools
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats
from scipy.special import logsumexp, softmax

from emfit.cli.output import Output

AS_TYPED = {"dtype": str, "keep_default_na": False}
HALVES = [0.5, 0.5]


def densities(x):
    return stats.norm.logpdf(np.asarray(x)[:, None], [0, 3], np.sqrt([1, 2]))


def enumerated(chain, x):
    """Every path, and its log-probability together with the data."""
    paths = np.array(list(itertools.product([0, 1], repeat=len(x))))
    moves = np.log(chain["transitions"])[paths[:, :-1], paths[:, 1:]].sum(axis=1)
    return paths, np.log(chain["start"])[paths[:, 0]] + moves + densities(x)[np.arange(len(x)), paths].sum(axis=1)


def test_a_mixture_follows_bayes_rule_with_noise_and_names(model, use):
    model(weights=[0.5, 0.4], noise={"weight": 0.1, "density": 0.01}, names=["low", "high"])
    out = use("predict", "x\n-1\n4\n40\n", keep_default_na=False)
    joint = np.column_stack([densities(out.x) + np.log([0.5, 0.4]), np.full(3, np.log(0.001))])
    assert list(out) == ["x", "component", "p_0", "p_1", "name"]
    assert (out.component.tolist(), out.name.tolist()) == ([0, 1, -1], ["low", "high", ""])
    assert out[["p_0", "p_1"]].to_numpy() == approx(softmax(joint, axis=1)[:, :2], rel=1e-12)


@pytest.mark.usefixtures("small_blocks")
def test_each_method_equals_enumeration(model, use):
    chain, data = model(), pd.DataFrame({"x": [0.1, 2.2, -0.4, 1.9, 2.9, 0.9, 2.4, 0.2, 1.6, 1.5]})
    paths, scores = enumerated(chain, data.x)
    prefixes = [enumerated(chain, data.x[: end + 1]) for end in range(len(data))]
    assert use("predict", data).state.tolist() == paths[scores.argmax()].tolist()
    assert use("predict --method smoothed", data).p_1.tolist() == approx(softmax(scores) @ paths)
    assert use("predict --method filtered", data).p_1.tolist() == approx([softmax(s) @ p[:, -1] for p, s in prefixes])
    assert use("score --per-row", data).log_likelihood.cumsum().tolist() == approx([logsumexp(s) for _, s in prefixes])


@pytest.mark.parametrize("large", [False, True])
def test_shuffled_rows_get_the_results_of_sorted_ones(model, use, tracks, request, large):
    model(input={"id": "who", "time": "t", "transform": "diff"})
    expected = use("predict", tracks)
    if large:
        request.getfixturevalue("small_blocks")
    shuffled = tracks.sample(frac=1, random_state=0)
    pd.testing.assert_frame_equal(use("predict", shuffled), expected.loc[shuffled.index].reset_index(drop=True))
    pd.testing.assert_frame_equal(use("predict", tracks), expected)
    assert expected.state.isna().tolist() == (~tracks.who.duplicated()).tolist()


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("options", ["", "--method filtered", "--transform diff"])
def test_segments_are_the_runs_of_the_rows(model, use, tracks, options):
    model(input={"id": "who"})
    rows = use(f"predict {options}", tracks).assign(at=tracks.groupby("who").cumcount()).dropna()
    runs = (list(run) for _, run in itertools.groupby(rows.itertuples(), lambda row: (row.who, row.state)))
    expected = [[run[0].who, run[0].at, run[-1].at + 1, run[0].state] for run in runs]
    assert use(f"predict --segments {options}", tracks).to_numpy().tolist() == expected


def test_bed_has_four_fields_whatever_the_name(model, use):
    model(input={"id": "who"}, names=["a", "b"])
    out = use("predict --format bed", 'who,x\n"a\tb c",-1.5\n', sep="\t", header=None)
    assert out.to_numpy().tolist() == [["a_b_c", 0, 1, 0]]


@pytest.mark.parametrize("command", ["predict --method filtered", "predict --segments", "predict --format bed",
    "forecast", "score --per-row --weights x", "score --threads 0"])  # fmt: skip
def test_what_does_not_apply_to_a_mixture_is_wrong_usage(model, use, command):
    model(weights=HALVES)
    assert command.split()[:2][-1] in use(command, "x\n1\n", status=2)


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize(
    "command", ["predict", "predict --format bed", "score", "score --per-row", "impute", "forecast"]
)
@pytest.mark.parametrize(("value", "words"), [(3, "probability 0 to x = '3'"), (-2, "poisson family")])
def test_a_late_fault_is_located_and_nothing_is_written(model, use, command, value, words):
    model({"family": "poisson", "columns": ["x"], "rates": [0, 0]})
    message = use(command, "x\n" + "0\n" * 40 + f"{value}\n", status=1)
    assert "line 42" in message
    assert words in message


def test_an_overflowing_value_is_located(model, use):
    model(weights=HALVES)
    assert "line 3" in use("predict", "x\n1\n1e200\n", status=1)


def test_a_weight_is_a_repeated_row(model, use):
    model(weights=HALVES)
    data = pd.DataFrame({"x": [0.5, 2.5, np.nan, 0.5] * 5, "w": [1, 3, 2, 0] * 5})
    totals = use("score --weights w --format csv", data).iloc[0]
    expected = 5 * logsumexp(densities([0.5, 2.5]) + np.log(0.5), axis=1) @ [1, 3]
    assert totals.to_dict() == approx(
        {"log_likelihood": expected, "n_observations": 20, "n_parameters": 5}
        | {"aic": 10 - 2 * expected, "bic": 5 * np.log(20) - 2 * expected}
    )


def test_cells_stay_as_typed_but_for_formulas(model, use):
    model(weights=HALVES, names=["=a", "b"])
    safe = ["007", 'say "hi"', "a,b", "two\nlines", "é", "", "-", "+", "-3", "-1,5", "+1e-3", "-5%", "a=b", "NA"]
    formulas = ["=1+1", "@SUM(A1)", "-1+2", "+cmd|x", "\t=1", '=HYPERLINK("a","b")']
    out = use("predict", pd.DataFrame({"=note": safe + formulas, "x": "-1.50", "Component": "kept"}), **AS_TYPED)
    assert list(out) == ["'=note", "x", "Component", "component_2", "p_0", "p_1", "name"]
    assert out["'=note"].tolist() == safe + [f"'{each}" for each in formulas]
    assert (set(out.x), set(out.name)) == ({"-1.50"}, {"'=a"})


@pytest.mark.usefixtures("small_blocks")
def test_json_has_the_same_records(model, use, run):
    model(weights=HALVES)
    notes = ["007", '="\\', "é\n", ""] * 5
    table = use("predict", pd.DataFrame({"note": notes, "x": ["1.50", "", "NA", "+2"] * 5}))
    records = json.loads(run("predict model.json data.csv --json").stdout)
    assert [each["note"] for each in records] == notes
    assert [each["x"] for each in records[:4]] == [1.5, None, "NA", "+2"]
    assert pd.DataFrame(records)[["component", "p_1"]].to_numpy() == approx(table[["component", "p_1"]].to_numpy())


def test_a_terminal_gets_no_escape_codes(model, run, monkeypatch):
    model(weights=HALVES)
    Path("data.csv").write_text("note,x\n\x1b[2Jé,1\n", encoding="utf-8")
    monkeypatch.setattr(Output, "to_terminal", True)
    assert "\\x1b[2Jé,1," in run("predict model.json data.csv").stdout
    assert "Log-likelihood" in run("score model.json data.csv").stdout


def test_a_failed_fit_upstream_is_said_so(run):
    assert "fit failed" in run("predict - data.csv", stdin="", status=1).stderr


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("options", ["", "--transform diff"])
@pytest.mark.parametrize("order", [1, -1])
def test_segments_have_their_times_as_typed(model, use, tracks, options, order):
    model(input={"id": "who", "time": "T"})
    tracks["t"] = [f"{t}.50" for t in tracks.t]
    out = use(f"predict --segments {options}", tracks[::order], dtype={"first_time": str, "last_time": str})
    assert list(out) == ["sequence", "start", "end", "state", "first_time", "last_time"]
    for row in out.itertuples():
        times = tracks.t[tracks.who == row.sequence].tolist()
        assert (row.first_time, row.last_time) == (times[row.start], times[row.end - 1])
    assert use("predict --format bed", tracks, sep="\t").shape[1] == 4


@pytest.mark.parametrize("option", ["id", "time"])
def test_a_remembered_column_is_explained_and_can_be_switched_off(model, use, option):
    model()
    expected = use("predict", data := "x\n0.5\n3.5\n")
    model(input={option: "who"})
    assert f'--{option} ""' in use("predict", data, status=1)
    assert "fitted with" not in use(f"predict --{option} other", data, status=1)
    pd.testing.assert_frame_equal(use("predict --id= --time=", data), expected)


def test_a_forecast_on_a_terminal_is_a_rounded_table(model, use, run, monkeypatch):
    model(transitions=[[1, 1e-30], [1, 1e-30]])
    assert use("forecast", "x\n0.5\n").p_1[0] == approx(1e-30, rel=1e-12, abs=0)
    monkeypatch.setattr(Output, "to_terminal", True)
    shown = run("forecast model.json data.csv --steps 600").stdout
    assert ["1", "0.000", "-1.960", "1.960", "1.0000", "0.0000"] in [line.split() for line in shown.splitlines()]
    assert "first 500 rows" in shown
    assert run("forecast model.json data.csv --format csv").stdout.startswith("step,p_0")
