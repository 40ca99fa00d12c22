"""Q, the bound and the working, against sums written out in full."""

from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from scipy.special import entr, xlogy

import emfit
from emfit.report.explain import working

DATA = Path(__file__).parents[2] / "sample_data"


def first_step(fit, data, **options):
    """The parameters before and after one iteration, and its record."""
    before, after = (fit(data, 2, explain=True, tol=0, max_iter=count, **options) for count in (0, 1))
    return before.model, after.model, after.report["steps"][0]


def assert_matches(step, old_joint, new_joint):
    """The joints are of the data and each value of what is hidden, along the first axis."""
    posterior = old_joint / old_joint.sum(axis=0)
    assert step["q"] == pytest.approx(xlogy(posterior, new_joint).sum())
    assert step["bound"] == pytest.approx(step["q"] + entr(posterior).sum())


def test_the_entropy_of_a_chain_is_over_whole_paths():
    x = np.array([1, 0, 2, 9, 7, 8, 1, 6])
    *models, step = first_step(emfit.hmm, x, family="poisson")
    paths = np.array(list(product((0, 1), repeat=len(x))))

    def joint(model):
        moves = model.latent.transitions[paths[:, :-1], paths[:, 1:]].prod(axis=1)
        return model.latent.start[paths[:, 0]] * moves * stats.poisson.pmf(x, model.blocks[0].rates[paths]).prod(axis=1)

    assert_matches(step, *map(joint, models))


def test_a_mixture_with_noise():
    x = np.append(np.random.default_rng(0).normal(np.resize([0, 5], 40)), [-20, 30])
    *models, step = first_step(emfit.gmm, x, noise=True)

    def joint(model):
        normal = stats.norm.pdf(x, model.blocks[0].means, np.sqrt(model.blocks[0].covariances[:, 0]))
        return model.latent.weights[:, None] * np.vstack([normal, np.full(len(x), 1 / 50)])

    assert_matches(step, *map(joint, models))


@pytest.mark.parametrize("covariance", ["full", "tied", "diag", "spherical"])
def test_the_bound_lies_between_the_likelihoods_with_missing_cells(covariance):
    options = {"columns": "Ozone,Wind", "covariance": covariance, "explain": True, "tol": 0, "max_iter": 5}
    fit = emfit.gmm(DATA / "airquality.csv", 2, **options)
    trace, bounds = fit.report["trace"], [step["bound"] for step in fit.report["steps"]]
    assert (np.less(trace[:-1], bounds) & np.less(bounds, trace[1:])).all()
    formulas = ["formula" in update for update in fit.report["steps"][0]["m_step"]]
    assert formulas == [True, True, covariance != "spherical"]
    assert len(working(fit)) == 10


@pytest.fixture(scope="module")
def coins():
    return emfit.coin(DATA / "three_coins.txt", init="0.4,0.6,0.7", explain=True)


def test_the_working_of_the_three_coins(coins):
    e_step, m_step, *_ = working(coins)
    heads, tails = 4 / 11, 8 / 17
    assert [row[-3:-1] for row in e_step.rows] == [["4", f"{tails:.4f}"], ["6", f"{heads:.4f}"]]
    share = 6 * heads + 4 * tails
    rows = {row[0].strip()[0]: row[1:] for row in m_step.rows if row[1]}
    assert rows["π"] == ["0.4000", f"{share:.4f} / 10.0000", "0.4064"]
    assert rows["p"] == ["0.6000", f"{6 * heads:.4f} / {share:.4f}", "0.5368"]
    assert rows["q"][-1] == "0.6432"


def spoiled(value):
    """The value with one part, at any depth, replaced by something else."""
    yield from (None, "x", -7, 10**400, [], {}, [[1]])
    if isinstance(value, dict):
        yield from (value | {key: bad} for key in value for bad in spoiled(value[key]))
    elif isinstance(value, list) and value:
        yield from ([bad, *value[1:]] for bad in spoiled(value[0]))


def test_spoiled_steps_give_plain_tables_or_none(coins):
    for steps in spoiled(coins.report["steps"]):
        tables = working(replace(coins, report={**coins.report, "steps": steps}))
        assert all(isinstance(cell, str) for table in tables for row in table.rows for cell in row)
