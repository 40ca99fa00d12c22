"""What a fit says about data that cannot support it."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import emfit


@pytest.fixture
def faithful(samples):
    return pd.read_csv(samples / "data.csv")


def said(fit, code):
    return " ".join(warning.message for warning in fit.warnings if warning.code == code)


def saved(frame, folder):
    frame.to_csv(folder / "data.csv", index=False)
    return folder / "data.csv"


@pytest.mark.parametrize("code", [9999, -999])
@pytest.mark.parametrize("rows", [[40], [40, 90, 91, 200]])
def test_a_sentinel_is_located(faithful, tmp_path, code, rows):
    faithful.loc[rows, "waiting"] = code
    message = said(emfit.gmm(saved(faithful, tmp_path), 2), "outlier")
    assert f"line 42: {code} in column 'waiting'" in message
    assert tmp_path.name not in message


def test_a_sentinel_among_counts_is_located():
    counts = np.append(np.random.default_rng(0).poisson(6, 200), 999)
    assert "999" in said(emfit.mix(counts, 2, family="poisson"), "outlier")


def test_swapped_cells_are_located_though_each_is_ordinary_in_its_column(tmp_path):
    rng = np.random.default_rng(0)
    low = rng.uniform(0, 100, 300)
    frame = pd.DataFrame({"low": low, "high": low + rng.normal(10, 1, 300)})
    frame.iloc[7] = [60, 50]
    assert "line 9" in said(emfit.gmm(saved(frame, tmp_path), 1), "outlier")


@pytest.mark.parametrize(
    "extra",
    [
        lambda f: 7.1,
        lambda f: f.eruptions - 2 * f.waiting,
        lambda f: (f.eruptions / 7 + f.waiting / 3).round(2),
        lambda f: f.waiting * 1e-9 + 1,
    ],
    ids=["constant", "difference", "rounded", "rescaled"],
)
def test_a_redundant_column_is_named_and_left_out(faithful, extra):
    fit = emfit.gmm(faithful.assign(extra=extra), 2)
    assert "'extra'" in said(fit, "redundant_column")
    assert fit.log_likelihood == approx(emfit.gmm(faithful, 2).log_likelihood)


def test_columns_that_share_far_clusters_are_not_redundant():
    x = np.random.default_rng(0).standard_normal((400, 2)) + np.repeat([0, 1e6], 200)[:, None]
    fit = emfit.gmm(x, 2)
    assert (len(fit.model.columns), fit.warnings) == (2, ())


def test_a_column_that_is_constant_only_in_the_sample_is_kept():
    x = np.column_stack([np.random.default_rng(0).standard_normal(200_000), np.zeros(200_000)])
    x[123_456, 1] = 0.5
    assert len(emfit.gmm(x, 1).model.columns) == 2


def test_single_tosses_fix_only_the_overall_probability(samples):
    assert "πp + (1−π)q = 0.6000" in said(emfit.coin(samples / "three_coins.txt"), "not_identifiable")


def test_runs_from_one_coin_cannot_show_two():
    fit = emfit.coin(pd.DataFrame({"heads": [4, 5, 6, 5, 5, 4, 6, 5]}), successes="heads", trials=10)
    assert said(fit, "not_identifiable")


@pytest.mark.parametrize(("items", "warned"), [(2, True), (3, False)])
def test_two_classes_need_three_binary_items(samples, items, warned):
    fit = emfit.mix(pd.read_csv(samples / "carcinoma.csv").iloc[:, :items], 2)
    assert bool(said(fit, "not_identifiable")) == warned


def test_a_capped_run_says_so(faithful):
    fit = emfit.gmm(faithful, 3, max_iter=2)
    assert (fit.report["iterations"], fit.report["converged"]) == (2, False)
    assert said(fit, "not_converged")


@pytest.mark.parametrize(("name", "k"), [("data.csv", 2), ("iris.csv", 3), ("heights.csv", 2), ("nile.csv", 1)])
def test_clean_data_gets_no_warning(samples, name, k):
    assert emfit.gmm(samples / name, k).warnings == ()


@pytest.mark.parametrize(("name", "column"), [("deaths.csv", "days"), ("saxony.csv", "Freq")])
def test_a_frequency_table_is_not_taken_for_rows(samples, name, column):
    with pytest.raises(emfit.EmfitError, match=f"--weights .?{column}"):
        emfit.mix(samples / name, 2, family="poisson")


def test_weights_that_are_shares_give_the_same_fit_and_a_warning(faithful):
    fit = emfit.gmm(faithful.assign(share=1 / len(faithful)), 2, weights="share")
    assert fit.log_likelihood * len(faithful) == approx(emfit.gmm(faithful, 2).log_likelihood)
    assert [warning.code for warning in fit.warnings] == ["small_weights"]


def test_a_random_walk_has_no_regimes_but_its_changes_are_fine():
    walk = np.random.default_rng(0).standard_normal(500).cumsum()
    assert "--lags 1" in said(emfit.hmm(walk, 3), "drift")
    assert not said(emfit.hmm(walk, 2, transform="diff"), "drift")


def test_more_parameters_than_rows():
    fit = emfit.gmm(np.random.default_rng(0).random((16, 3)), 2, covariance="full")
    assert "19 parameters for 16 rows" in said(fit, "few_rows")
