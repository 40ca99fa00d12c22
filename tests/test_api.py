import io
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pytest import approx

import emfit
from emfit.apply.frames import sources_of


@pytest.fixture(scope="module")
def faithful(samples):
    return pd.read_csv(samples / "data.csv")


@pytest.fixture(scope="module")
def fit(faithful):
    return emfit.gmm(faithful, k=2)


@pytest.fixture(scope="module")
def nile(samples):
    return pd.read_csv(samples / "nile.csv")


def test_every_form_of_data_gives_what_the_command_gives(fit, faithful, samples, run, capsys):
    fit.save("fit.json")
    expected = pd.read_csv(io.StringIO(run("predict fit.json", samples / "data.csv").stdout))
    array = faithful.to_numpy()
    for data in faithful[["waiting", "eruptions"]], array, array.tolist(), list(array), samples / "data.csv":
        assert fit.predict(data).tolist() == expected.component.tolist()
        assert fit.predict_proba(data) == approx(expected[["p_0", "p_1"]].to_numpy())
        assert fit.score(data) == approx(fit.score_samples(data).sum()) == approx(-1130.264, abs=1e-3)
    assert capsys.readouterr() == ("", "")


def test_a_fit_survives_saving_and_pickling(fit, faithful, tmp_path):
    fit.save(tmp_path / "fit.json")
    for again in emfit.load(tmp_path / "fit.json"), emfit.load(fit.to_dict()), pickle.loads(pickle.dumps(fit)):
        assert again.to_dict() == fit.to_dict()
        assert again.evaluate(faithful)["bic"] == approx(again.bic)


def test_the_figures(fit):
    assert (fit.k, fit.n_observations, fit.n_parameters, fit.converged) == (2, 272, 11, True)
    assert fit.bic == approx(-2 * fit.log_likelihood + 11 * np.log(272))
    assert fit.parameters["means"] == approx(np.array([[2.036, 54.479], [4.290, 79.968]]), abs=1e-3)
    assert "log_likelihood=-1130.26" in repr(fit)


def test_a_model_without_figures_says_so(fit):
    bare = emfit.load({key: value for key, value in fit.to_dict().items() if key != "fit"})
    assert "k=2" in repr(bare)
    with pytest.raises(AttributeError, match="evaluate"):
        _ = bare.log_likelihood


def test_mistakes_are_named(fit, faithful):
    with pytest.raises(emfit.EmfitError, match="eruptions, waiting"):
        fit.predict(np.ones((4, 3)))
    with pytest.raises(emfit.EmfitError, match="no column 'waiting'"):
        fit.predict(faithful[["eruptions"]])
    with pytest.raises(emfit.UsageError, match="Did you mean 'threads'"):
        fit.predict(faithful, thread=1)
    with pytest.raises(emfit.UsageError, match="hidden Markov"):
        fit.forecast(faithful)


def test_an_array_keeps_the_numbers_of_its_columns(faithful):
    wide = np.column_stack([np.zeros(272), faithful.waiting])
    fit = emfit.gmm(wide, k=2, columns="x2")
    assert fit.score(wide) == approx(fit.log_likelihood) == fit.score(faithful.waiting.to_numpy())


def test_impute_gives_back_the_kind_of_thing_it_got(fit, faithful, tmp_path):
    gaps = faithful.set_axis(faithful.index[::-1]).astype({"waiting": "Int64"})
    gaps.iloc[0, 1] = None
    filled = fit.impute(gaps)
    assert 70 < filled.waiting.iloc[0] < 80
    assert gaps.waiting.isna().sum() == 1
    pd.testing.assert_frame_equal(filled[1:], gaps[1:].astype({"waiting": "Float64"}))
    gaps.to_csv(tmp_path / "gaps.csv", index=False)
    assert fit.impute(gaps.to_numpy(float, na_value=np.nan)) == approx(filled.to_numpy(float))
    assert fit.impute(tmp_path / "gaps.csv").to_numpy() == approx(filled.to_numpy(float))


def test_symbols_in_a_list_or_a_series():
    fit = emfit.hmm(list("aaaaabbbbbaaaaabbbbb"), states=2)
    assert fit.impute(["b", "b", None, "b"]).tolist() == list("bbbb")
    assert fit.impute(pd.Series(["a", None, "a"], index=list("xyz"))).to_dict() == dict.fromkeys("xyz", "a")
    assert set(fit.sample(50, seed=0).x1) == {"a", "b"}
    answers = pd.Series([True, True, False, None], name="yes")
    assert emfit.mix(answers, k=1).impute(answers).tolist() == [True, True, False, True]


def test_a_chain_remembers_its_time_column_and_takes_a_bare_array(nile):
    fit = emfit.hmm(nile, states=2, time="year")
    states = [1] * 28 + [0] * 72  # the flow fell in 1899
    assert fit.predict(nile[::-1]).tolist() == states[::-1]
    assert fit.predict(nile.flow.to_numpy()).tolist() == states
    assert fit.segments(nile).to_numpy().tolist() == [
        ["0", 0, 28, 1, "1871", "1898"],
        ["0", 28, 100, 0, "1899", "1970"],
    ]
    assert len(fit.forecast([nile, nile], steps=3)) == 6


def test_a_row_left_out_keeps_its_place(nile):
    fit = emfit.hmm(nile.flow, states=1, transform="diff")
    assert fit.predict(nile).tolist() == [-1] + [0] * 99
    assert np.isnan(fit.predict_proba(nile)[:, 0]).tolist() == [True] + [False] * 99


def test_tosses():
    tosses = [1, 1, 0, 1, 0, 0, 1, 0, 1, 1]
    assert emfit.coin(tosses).score(tosses) == approx(6 * np.log(0.6) + 4 * np.log(0.4))


def test_which_lists_are_several_sources(samples):
    vectors = [np.ones(2), np.ones(2), np.ones(2)]
    assert (len(sources_of(vectors)), len(sources_of(vectors, sequential=False))) == (3, 1)
    assert (len(sources_of([[1, 2], [3]])), len(sources_of([[1, 2], [3, 4]]))) == (2, 1)
    assert (len(sources_of([str(samples / "data.csv"), "mistyped.csv"])), len(sources_of(["a", "b"]))) == (2, 1)


@pytest.mark.parametrize("kind", ["category", "string", object])
@pytest.mark.parametrize("number", ["float32", "Float64", "double[pyarrow]"])
def test_impute_keeps_dtypes(faithful, kind, number):
    long = faithful.waiting > 67
    frame = pd.DataFrame({"x": faithful.eruptions, "kind": long.map({True: "long", False: "short"}), "code": long + 1})
    frame = frame.assign(yes=long, rank=pd.Categorical(long + 1, [3, 2, 1], ordered=True))
    frame = frame.astype({"x": number, "kind": kind, "code": "Int8", "yes": "boolean"})
    frame.iloc[3] = None
    filled = emfit.mix(frame, 1, family="categorical", columns=list(frame)[1:]).impute(frame)
    filled = emfit.gmm(frame, 1, columns="x").impute(filled)
    assert filled.dtypes.equals(frame.dtypes)
    assert filled.iloc[3].tolist() == [approx(frame.x.mean()), "long", 2, True, 2]


def test_an_arrow_table_is_like_a_frame(fit, faithful):
    table = pa.table(
        {"waiting": [None, 50], "note": pa.array(["a", None]).dictionary_encode(), "eruptions": [4.5, 2.0]}
    )
    filled = fit.impute(table)
    assert filled.drop_columns("waiting").equals(table.drop_columns("waiting"))
    assert filled["waiting"].to_pylist() == approx(fit.impute(table.to_pandas()).waiting.tolist())
    assert fit.score([pa.table(faithful).select([1, 0])] * 2) == approx(2 * fit.log_likelihood)
