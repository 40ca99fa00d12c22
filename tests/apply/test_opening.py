"""Data that is unlike the model's is pointed out, and ordinary data is not."""

import numpy as np
import pandas as pd
import pytest

import emfit


def rows(seed, n):
    """Not quite what the models below assume, as real data never is."""
    rng = np.random.default_rng(seed)
    high = rng.random(n) < 0.3
    amounts = {"x": 10 + 5 * high + rng.standard_t(4, n), "y": rng.gamma(3, 2 + high), "n": rng.poisson(20 + 9 * high)}
    return pd.DataFrame(amounts).mask(rng.random((n, 3)) < 0.1)


@pytest.mark.parametrize(
    "fit",
    [
        "gmm -k 2",
        "gmm -k 2 --noise",
        "mix -k 2 --family x=t --family y=gamma --family n=poisson",
        "mix -k 2 --formula 'x ~ y'",
        "hmm -k 2 --lags 1 --columns x",
    ],
)
def test_other_units_are_pointed_out(run, fit):
    rows(0, 300).to_csv("old.csv", index=False)
    run(f"{fit} old.csv --starts 2 -o model.json")
    for seed, n in enumerate([5, 10, 30, 3000], 1):
        assert run("predict model.json - -q", stdin=rows(seed, n).to_csv(index=False)).stderr == ""
    other = rows(9, 100).eval("x = 60 * x")
    for command in "predict", "score", "impute", "predict --follow":
        assert "'x' are in the units" in run(f"{command} model.json - -q", stdin=other.to_csv(index=False)).stderr
    with pytest.warns(UserWarning, match="far less likely"):
        emfit.load("model.json").predict(other)
