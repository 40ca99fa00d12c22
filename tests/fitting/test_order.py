"""How components are numbered."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import emfit

MEANS, SDS, SIZES = np.array([0, 40, 80]), np.array([3, 1, 2]), np.array([200, 300, 100])
KINDS = np.repeat(range(3), SIZES)
FRAME = pd.DataFrame({"x": np.random.default_rng(0).normal(MEANS[KINDS], SDS[KINDS])})


@pytest.mark.parametrize("fit", [emfit.gmm, emfit.hmm])
@pytest.mark.parametrize(("by", "figures"), [("mean", MEANS), ("sd", SDS), ("size", SIZES)])
def test_components_ascend(fit, by, figures):
    found = fit(FRAME, 3, order_by=by, covariance="full", **{"family": "gaussian"} if fit is emfit.hmm else {})
    assert found.predict(FRAME).tolist() == np.argsort(np.argsort(figures))[KINDS].tolist()
    assert found.report["sizes"] == approx(SIZES[np.argsort(figures)])


def test_it_overrides_the_order_of_a_start_and_names_follow():
    labelled = FRAME.assign(kind=np.array(["wide", "narrow", "middling"])[KINDS])
    start = emfit.gmm(labelled, labels="kind", covariance="full")
    assert emfit.gmm(FRAME, init=start, order_by="sd").names == ("narrow", "middling", "wide")


@pytest.mark.parametrize(
    ("family", "wide", "narrow"),
    [("vonmises", (-1.5, 0.5), (1.5, 0.1)), ("lognormal", (20, 3), (60, 1)), ("t", (0, 5), (90, 1))],
)
def test_the_sd_of_other_families(family, wide, narrow):
    rng = np.random.default_rng(0)
    x = np.append(rng.normal(*wide, 100), rng.normal(*narrow, 100))
    assert emfit.mix(x, 2, family=family, order_by="sd").predict(x)[[0, -1]].tolist() == [1, 0]


def test_symbols_count_by_their_ranks(samples):
    fit = emfit.mix(samples / "carcinoma.csv", 3, family="categorical", order_by="mean")
    assert (np.diff(fit.parameters["emissions[0].probabilities"][:, 1]) > 0).all()


@pytest.mark.parametrize("options", [{"order_by": "variance"}, {"order_by": "sd", "left_to_right": True}])
def test_an_order_that_cannot_be(options):
    with pytest.raises(emfit.EmfitError, match="--order-by"):
        emfit.hmm(FRAME, 2, **options)
