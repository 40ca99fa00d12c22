"""Censored values, against SciPy's distributions and direct maximisation."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import optimize, special, stats
from scipy.integrate import quad

import emfit
from emfit import EmfitError
from emfit.inference.replicates import Limits
from emfit.model.chunks import Chunk

# SciPy's distribution from the parameters, with their names and two components' values.
LAWS = {
    "beta": (stats.beta, {"alphas": [2, 14], "betas": [9, 4]}),
    "exponential": (lambda rate: stats.expon(scale=1 / rate), {"rates": [2, 0.1]}),
    "gamma": (lambda shape, scale: stats.gamma(shape, scale=scale), {"shapes": [3, 20], "scales": [0.5, 0.6]}),
    "gaussian": (lambda mean, v: stats.norm(mean, np.sqrt(v)), {"means": [0, 6], "covariances": [1, 2]}),
    "lognormal": (lambda mean, sd: stats.lognorm(sd, scale=np.exp(mean)), {"log_means": [0, 2], "log_sds": [0.5, 0.3]}),
    "t": (lambda mean, v, df: stats.t(df, mean, np.sqrt(v)), {"means": [0, 12], "scales": [1, 2], "df": [3, 3]}),
    "weibull": (lambda shape, scale: stats.weibull_min(shape, scale=scale), {"shapes": [1.5, 6], "scales": [1, 9]}),
}
every_family = pytest.mark.parametrize("family", LAWS)


def measured(family, n=300, k=2):
    """Values in stretches, clipped at two limits, and their sides."""
    law, parameters = LAWS[family]
    x = law(*np.array(list(parameters.values()), float)[:, np.arange(n) // 15 % k]).rvs(random_state=3)
    low, high = np.quantile(x, [0.15, 0.9])
    return np.clip(x, low, high), (x > high).astype(int) - (x < low)


def written(x, sides, **others):
    cells = [" ><"[side].strip() + repr(value) for value, side in zip(x.tolist(), sides, strict=True)]
    return pd.DataFrame({"x": cells, **others})


def logs(law, x, sides):
    return np.where(sides == 0, law.logpdf(x), np.where(sides > 0, law.logsf(x), law.logcdf(x)))


def values_of(family, parameters):
    return np.array([np.ravel(parameters[name]) for name in LAWS[family][1]], float)


def by_hand(block, weights=(1.0,)):
    head = {"format": "emfit-model", "format_version": 2, "model": "mixture", "k": len(weights)}
    return emfit.load({**head, "weights": list(weights), "emissions": [block]})


def hessian_errors(function, at, step=3e-4):
    moves = step * np.diag(np.maximum(np.abs(at), 0.1))
    curve = [
        [function(at + a + b) - function(at + a - b) - function(at - a + b) + function(at - a - b) for b in moves]
        for a in moves
    ]
    return np.sqrt(np.diag(np.linalg.inv(-np.array(curve) / 4))) * np.diag(moves)


@every_family
def test_a_mixture_is_at_the_maximum_and_its_errors_are_the_inverse_hessians(family):
    x, sides = measured(family)
    fit = emfit.mix(written(x, sides), 2, family=family, starts=4, se=True, tol=1e-9)

    def log_likelihood(u):
        table = logs(LAWS[family][0](*u[1:].reshape(-1, 2, 1)), x, sides)
        return special.logsumexp(table, axis=0, b=[[u[0]], [1 - u[0]]]).sum()

    found, errors = np.append(fit.parameters["weights"][0], values_of(family, fit.parameters)), fit.report
    assert fit.log_likelihood == approx(log_likelihood(found), abs=1e-8)
    assert np.diff(fit.report["trace"]).min() > -1e-9
    assert -optimize.minimize(lambda u: -log_likelihood(found * u), np.ones(len(found)), options={"maxiter": 3}).fun < (
        fit.log_likelihood + 1e-5
    )
    errors = values_of(family, fit.report["standard_errors"]["emissions"][0]).ravel()
    known = ~np.isnan(errors)
    assert known.sum() >= len(errors) - 1
    if known.all():
        assert errors == approx(hessian_errors(log_likelihood, found)[1:], rel=0.01)


@every_family
def test_a_chain_equals_the_forward_sum_and_gets_intervals(family):
    x, sides = measured(family, 150)
    frame = written(x, sides)
    frame.loc[[4, 70], "x"] = None
    fit = emfit.hmm(frame, 2, family=family, starts=2, bootstrap=3, tol=1e-3)
    table = np.where(frame.x.isna(), 0, logs(LAWS[family][0](*values_of(family, fit.parameters)[..., None]), x, sides))
    forward = fit.parameters["start"] * np.exp(table[:, 0])
    for column in table.T[1:]:
        forward = forward @ fit.parameters["transitions"] * np.exp(column)
    assert fit.log_likelihood == approx(np.log(forward.sum())) == fit.score(frame)
    assert fit.report["intervals"]["replicates"] == 3
    assert np.isfinite(fit.forecast(frame).x_mean).all()


@every_family
def test_nothing_censored_equals_the_plain_family(family):
    """A limit of no weight leaves the censored arithmetic with nothing to censor."""
    x, _ = measured(family, k=1)
    plain = emfit.mix(pd.DataFrame({"x": x}), 1, family=family, tol=1e-9)
    frame = written(np.append(x, x[0]), [0] * len(x) + [1], w=[1] * len(x) + [0])
    assert emfit.mix(frame, 1, family=family, weights="w", tol=1e-9).log_likelihood == approx(plain.log_likelihood)


@every_family
def test_impute_gives_the_mean_beyond_a_limit_that_the_fit_never_saw(family):
    x, _ = measured(family)
    fit, limits = emfit.mix(pd.DataFrame({"x": x}), 2, family=family, starts=1), np.quantile(x, [0.3, 0.7])
    laws = [LAWS[family][0](*each) for each in values_of(family, fit.parameters).T]
    frame, weights = written(limits, [-1, 1]), fit.parameters["weights"]
    below, above = weights @ [law.cdf(limits[0]) for law in laws], weights @ [law.sf(limits[1]) for law in laws]
    low = weights @ [law.expect(ub=limits[0]) for law in laws]
    with np.errstate(over="ignore"):  # through logs, as SciPy 1.13's Weibull density is inf × 0 far out
        high = weights @ [quad(lambda x, f: x * np.exp(f(x)), limits[1], np.inf, (law.logpdf,))[0] for law in laws]
    assert fit.score(frame) == approx(np.log(below * above))
    assert fit.impute(frame).x.astype(float).tolist() == approx([low / below, high / above], rel=1e-5)


@pytest.mark.parametrize("family", ["gaussian", "t", "lognormal", "weibull"])
def test_a_regression_is_the_tobit_or_the_accelerated_failure_time_model(family):
    def law(u, z):
        eta, others = u[0] + u[1] * z, np.exp(u[2:])
        if family == "weibull":
            return stats.weibull_min(*others, scale=np.exp(eta) / special.gamma(1 + 1 / others[0]))
        return LAWS[family][0](eta, *others)

    rng = np.random.default_rng(0)
    z, truth = rng.normal(size=300), [1.0, 0.7, 0.0, 1.0][: 3 + (family == "t")]
    y, ends = law(np.array(truth), z).rvs(random_state=rng), rng.uniform(1, 4, 300)
    frame = pd.DataFrame({"y": np.minimum(y, ends), "seen": (y < ends).astype(int), "z": z})
    best = optimize.minimize(lambda u: -logs(law(u, z), frame.y.to_numpy(), 1 - frame.seen.to_numpy()).sum(), truth)
    fit = emfit.mix(frame, 1, family=family, formula="y ~ z", event="seen", se=True, tol=1e-9)
    assert fit.log_likelihood == approx(-best.fun, abs=1e-5)
    assert fit.parameters["coefficients"].ravel() == approx(best.x[:2], abs=1e-3)
    errors = hessian_errors(lambda u: logs(law(u, z), frame.y.to_numpy(), 1 - frame.seen.to_numpy()).sum(), best.x)
    assert np.ravel(fit.report["standard_errors"]["emissions"][0]["coefficients"]) == approx(errors[:2], rel=0.01)


def test_a_censored_column_is_a_block_of_its_own():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(100, 3)), columns=list("abc"))
    fit = emfit.gmm(frame, 1, covariance="full", limits="b=-1..")
    assert [block["columns"] for block in fit.to_dict()["emissions"]] == [["a", "c"], ["b"]]
    with pytest.raises(EmfitError, match=r"'b' is censored.*--init"):
        emfit.gmm(frame, init=emfit.gmm(frame, 1), limits="b=-1..")


@pytest.mark.parametrize("family", ["gaussian", "t"])
def test_a_limit_in_a_joint_block_counts_given_the_rest_of_its_row(family):
    matrix, t = [[2, 1], [1, 3]], family == "t"
    own = {"scales": [matrix], "df": [4]} if t else {"covariances": [matrix]}
    fit = by_hand({"family": family, "columns": ["x", "y"], "means": [[1, 2]], **own})
    law = stats.multivariate_t([1, 2], matrix, 4) if t else stats.multivariate_normal([1, 2], matrix)
    mass, total = (quad(lambda x, p=p: x**p * law.pdf([x, 5]), -np.inf, 0.5)[0] for p in (0, 1))
    frame = pd.DataFrame({"x": ["<0.5"], "y": [5]})
    assert fit.score(frame) == approx(np.log(mass))
    assert float(fit.impute(frame).x[0]) == approx(total / mass)
    with pytest.raises(EmfitError, match="another cell of its row"):
        fit.score(pd.DataFrame({"x": ["<0.5"], "y": [">5"]}))


def test_a_limit_above_zero_takes_in_the_zeros():
    fit = by_hand({"family": "gamma", "columns": ["x"], "shapes": [2], "scales": [3], "zeros": [0.4]})
    law, frame = stats.gamma(2, scale=3), pd.DataFrame({"x": ["<0.5", ">9", "0", "<0"]})
    below = 0.4 + 0.6 * law.cdf(0.5)
    assert fit.score(frame) == approx(np.log([below, 0.6 * law.sf(9), 0.4, 0.4]).sum())
    filled = [0.6 * law.expect(ub=0.5) / below, law.expect(lb=9, conditional=True), 0, 0]
    assert fit.impute(frame).x.astype(float).tolist() == approx(filled)


def test_a_tail_too_far_out_for_a_float_is_still_scored():
    fit = by_hand({"family": "gamma", "columns": ["x"], "shapes": [2], "scales": [1]})
    assert fit.score(pd.DataFrame({"x": [">2000"]})) == approx(np.log(2001) - 2000, abs=0.01)


def test_a_time_cut_short_at_zero_says_nothing():
    x, _ = measured("weibull", k=1)
    frame = pd.DataFrame({"x": np.append(x, 0), "seen": [1] * len(x) + [0]})
    plain = emfit.mix(frame[:-1][["x"]], 1, family="weibull")
    assert emfit.mix(frame, 1, family="weibull", event="seen").log_likelihood == approx(plain.log_likelihood)


@pytest.mark.parametrize(
    ("family", "cell", "words"),
    [("poisson", "<2", "continuous family"), ("vonmises", "<2", "cannot take"), ("gamma", "<0", "zi-gamma")],
)
def test_a_limit_that_a_family_cannot_take_is_refused(family, cell, words):
    with pytest.raises(EmfitError, match=f"{cell} in column 'x' is censored.*{words}"):
        emfit.mix(pd.DataFrame({"x": ["1", "2", cell, "3"]}), 1, family=family)


def test_a_group_that_lies_wholly_beyond_the_limit_is_named():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": np.append(rng.normal(5, 0.5, 100), np.zeros(60))})
    fit = emfit.gmm(frame, 2, limits="x=0..", covariance="full")
    assert fit.parameters["weights"] == approx([60 / 160, 100 / 160], abs=1e-3)
    assert [each.code for each in fit.warnings] == ["beyond_limit"]


def test_groups_of_amounts_far_apart_are_not_called_one_cloud(samples):
    assert not emfit.mix(samples / "viral_load.csv", "1..3", family={"load": "lognormal"}, starts=2).warnings


def test_replicates_get_limits_like_those_of_the_data():
    rng = np.random.default_rng(0)
    times, ends = rng.exponential(2, 5000), rng.uniform(0, 4, 5000)
    rows = Chunk(("x", "censoring(x)"), np.array([np.minimum(times, ends), times > ends]))
    drawn = Limits.of(rows, "x", 1, np.flatnonzero(times > ends)).drawn(rows.cells(("x",)), rng)
    assert (drawn >= rows.values[0]).all()
    assert np.quantile(drawn, [0.1, 0.5, 0.9]) == approx([0.4, 2, 3.6], abs=0.1)
    rows = Chunk(rows.columns, np.array([np.maximum(times, 1), -1.0 * (times < 1)]))
    assert (Limits.of(rows, "x", -1, np.flatnonzero(times < 1)).drawn(rows.cells(("x",)), rng) == -1).all()


def test_the_test_of_k_censors_its_replicates():
    x, sides = measured("gaussian", 100, k=1)
    assert emfit.gmm(written(x, sides), "1..2", covariance="full", lrt=4, starts=1).report["lrt"][0]["p_value"] > 0.2
