"""Whatever depends on the order of the rows gets them in the right one, or stops."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import emfit

RNG = np.random.default_rng(5)
X = RNG.normal(size=120).round(3)
TIMES = {
    "two-digit years": pd.date_range("1964-01-01", periods=120, freq="MS").strftime("%d-%b-%y"),
    "past midnight": pd.date_range("2024-01-01 23:00", periods=120, freq="min").strftime("%H:%M"),
    "nanoseconds": 1_700_000_000_000_000_000 + 10 * np.arange(120),
    "seconds to nine places": [f"1700000000.{10 * step:09}" for step in range(120)],
}
ROUND_AND_ROUND = {
    "over a century": pd.date_range("1890-01-13", periods=120, freq="400D").strftime("%d/%m/%y"),
    "several nights": pd.date_range("2024-01-01", periods=120, freq="h").strftime("%I:%M %p"),
    "office hours": [f"{9 + step % 8}:00" for step in range(120)],
}


def table(**columns):
    return pd.DataFrame(columns).to_csv(index=False)


@pytest.mark.parametrize("form", TIMES | ROUND_AND_ROUND)
def test_time_sorts_and_never_scrambles(read, small_blocks, form):
    times = np.array((TIMES | ROUND_AND_ROUND)[form])
    for rows in [slice(None), slice(None, None, -1), *[RNG.permutation(120)] * (form in TIMES)]:
        result = read(table(when=times[rows], x=X[rows]), "hmm", time="when")
        assert (result.columns["x"], result.prepared.notices) == (X.tolist(), ())


def test_times_of_day_in_no_order_are_not_guessed_at(read, refusal):
    text = table(when=["09:10", "14:00", "13:20", "18:00", "08:15"], x=X[:5])
    assert "line 4, column 'when'" in refusal(text, "hmm", time="when")
    assert read(text, "hmm", time="").columns["x"] == X[:5].tolist()


@pytest.mark.parametrize(
    "times",
    [pd.date_range("2020-01-01", periods=120), range(1900, 2020), TIMES["past midnight"], 1.7e9 + (9 + X).cumsum()],
)
@pytest.mark.parametrize("named", [{}, {"columns": "x"}])
def test_changes_in_a_file_listed_newest_first(times, named):
    frame = pd.DataFrame({"time": times, "x": 3 * np.arange(120) + X})
    options = {"transform": "diff", **named}
    if named or not pd.api.types.is_float_dtype(frame.time):  # by default those would be modelled
        with pytest.raises(emfit.EmfitError, match="Give --time time"):
            emfit.gmm(frame[::-1], 1, **options)
    fit = emfit.gmm(frame[::-1], 1, time="time", **options)
    assert fit.parameters["means"].item() == approx(frame.x.diff().mean())
    assert fit.score(frame) == approx(fit.log_likelihood)


@pytest.mark.parametrize("ids", [np.arange(120) // 4, np.arange(120) % 30, np.repeat(["ann", "bo"], 60)])
@pytest.mark.parametrize("name", ["id", "patientID", "Subject"])
def test_a_repeating_id_is_not_passed_over(name, ids):
    frame = pd.DataFrame({name: ids, "x": X})
    with pytest.raises(emfit.EmfitError, match=f'--id {name} .* --id ""'):
        emfit.hmm(frame, 1, columns="x")
    for way_out in {"id": name}, {"id": ""}, {"exclude": name}:
        fit = emfit.hmm(frame, 1, columns="x", **way_out)
        assert fit.score(frame) == approx(fit.log_likelihood)  # the model remembers the answer


def test_a_panel_is_not_taken_for_one_series(read, refusal):
    text = table(firm=np.repeat(list("abc"), 40), year=[*range(1980, 2020)] * 3, x=X)
    for options in {}, {"time": "year"}:
        assert "--id to tell series apart" in refusal(text, "hmm", **options)
        assert read(text, "hmm", id="firm", **options).lengths() == [40] * 3


def test_distinct_ids_are_no_series(read):
    assert read(table(id=RNG.permutation(120), x=X), "hmm").starts == [0]
