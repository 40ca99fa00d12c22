"""Panels in wide form."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import emfit

STEPS = ["t1", "t2", "t3", "t4"]
STATES = np.random.default_rng(0).integers(0, 2, (40, 4))
WIDE = pd.DataFrame(np.random.default_rng(1).normal(20 * STATES).round(2), columns=STEPS).assign(note="a")


@pytest.mark.parametrize("wide", ["t1:t4", "t*", "t1,t2:T4", STEPS])
def test_each_row_is_a_sequence(read, small_blocks, wide):
    result = read(WIDE.to_csv() + ",,,,,\n", "hmm", wide=wide)
    assert result.columns == {"x1": WIDE[STEPS].values.ravel().tolist()}
    assert result.lengths() == [4] * 40
    assert result.prepared.locate(6).endswith("line 3, step 't3'")


@pytest.mark.parametrize(
    "header", ["n,y1980,y1981,y1982", "n,Jan,Feb,Mar", "n,t0,t0.5,t1", "n,week_1,week_2,week_4", "id,a1,a2,a3"]
)
def test_a_file_that_looks_wide_is_refused_with_advice_that_works(read, refusal, header):
    text, (_, first, _, last) = f"{header}\n1,1.5,2.5,3\n2,0.5,4.5,1\n3,7.5,1.5,2\n", header.split(",")
    assert f"--wide {first}:{last}." in refusal(text, "hmm")
    assert read(text, "hmm", wide=f"{first}:{last}").lengths() == [3, 3, 3]


@pytest.mark.parametrize("header", ["n,ch1,ch2,ch3", "time,t1,t2,t3", "n,a,b,c"])
def test_numbered_channels_are_no_steps(read, header):
    assert read(f"{header}\n1,1.5,2.5,3\n2,0.5,4.5,1\n3,7.5,1.5,2\n", "hmm").lengths() == [3]


def test_years_over_whole_numbers_are_names(read):
    assert read("land,1990,1995\na,7,12\nb,30,4\n", "hmm", wide="1990:1995").columns == {"x1": ["7", "12", "30", "4"]}
    assert len(read("1990;1995\n1971;2003\n1984;1986\n").columns["x1"]) == 3


def test_a_model_of_a_panel_gives_back_the_rows():
    settings = {"family": "gaussian", "states": 2}
    fit, gappy = emfit.hmm(WIDE, wide="t1:t4", **settings), WIDE.assign(t2=WIDE.t2.mask(WIDE.index == 3))
    long = pd.DataFrame({"x1": WIDE[STEPS].values.ravel(), "who": np.arange(160) // 4})
    assert fit.score(WIDE) == approx(emfit.hmm(long, id="who", **settings).log_likelihood)
    assert fit.score(long, id="who") == approx(fit.log_likelihood)
    assert (fit.predict(WIDE) == STATES).all()
    filled = fit.impute(gappy)
    assert filled.drop(3).equals(WIDE.drop(3))
    assert 0 < filled.t2[3] < 20


def test_commands_return_each_row_once_with_its_file(run):
    WIDE[:30].to_csv("a.csv")
    WIDE[30:].to_csv("b.csv")
    run("hmm a.csv --wide t1:t4 -k 2 --family gaussian -o model.json")
    run("predict model.json a.csv b.csv -o out.csv")
    out = pd.read_csv("out.csv")
    assert out[list(WIDE)].equals(WIDE)
    assert out.file.tolist() == ["a.csv"] * 30 + ["b.csv"] * 10
    assert (out[[f"state_{step}" for step in STEPS]].to_numpy() == STATES).all()
    run("impute model.json a.csv -o out.csv")
    assert pd.read_csv("out.csv", index_col=0).rename_axis(None).equals(WIDE[:30])
