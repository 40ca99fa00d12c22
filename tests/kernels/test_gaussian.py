"""The Gaussian kernels against textbook formulas, row by row."""

from concurrent.futures import ThreadPoolExecutor
from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

from emfit.kernels import gaussian
from emfit.kernels.gaussian import log_densities, mixture_pass, moments

STRUCTURES = pytest.mark.parametrize(("diagonal", "tied"), list(product([False, True], repeat=2)))
GAPS = pytest.mark.parametrize("gaps", [False, True])
SHAPES = [(1, 1, 1), (31, 2, 3), (32, 1, 4), (257, 3, 2), (600, 4, 5), (300, 7, 3), (150, 10, 9), (290, 17, 3)]


def problem(n, d, k, diagonal=False, tied=False, gaps=False, batch=2):
    random = np.random.default_rng([n, d, k])
    means = random.normal(size=(batch, k, d))
    roots = random.normal(size=(batch, 1 if tied else k, d, d + 2)) * np.ones((k, 1, 1))
    covariances = roots @ roots.swapaxes(-1, -2) / d * (np.eye(d) if diagonal else 1)
    x = 1.5 * random.normal(size=(d, n))
    if gaps:
        x[random.random((d, n)) < random.choice([0, 0.15, 0.6, 1], size=n, p=[0.2, 0.5, 0.25, 0.05])] = np.nan
    return x, np.log(random.dirichlet(np.ones(k), batch)), means, covariances


def whiten(covariances):
    return np.tril(np.linalg.inv(np.linalg.cholesky(covariances)))


def condition(row, means, covariances):
    """For each component: the marginal log-density, and the mean and covariance of the centred row."""
    seen = ~np.isnan(row)
    centred, block = (row - means)[..., seen, None], covariances[..., seen, :][..., seen]
    regression = covariances[..., seen] @ np.linalg.inv(block)
    distance = (centred * np.linalg.solve(block, centred)).sum(axis=(-1, -2))
    uncertainty = (covariances - regression @ covariances[..., seen, :]) * np.outer(~seen, ~seen)
    completed = np.where(seen, row - means, (regression @ centred)[..., 0])
    return -(distance + np.linalg.slogdet(2 * np.pi * block)[1]) / 2, completed, uncertainty


def textbook(x, weights, log_weights, means, covariances):
    likelihood, sizes, sums, scatter = map(np.zeros, (len(means), log_weights.shape, means.shape, covariances.shape))
    for row, weight in zip(x.T, np.ones(x.shape[1]) if weights is None else weights, strict=True):
        if not np.isnan(row).all():
            density, centred, uncertainty = condition(row, means, covariances)
            marginal = logsumexp(density + log_weights, axis=1)
            shares = weight * np.exp(density + log_weights - marginal[:, None])
            likelihood += weight * marginal
            sizes += shares
            sums += shares[..., None] * centred
            scatter += shares[..., None, None] * (centred[..., None] * centred[..., None, :] + uncertainty)
    return likelihood, sizes, sums, scatter


def run(x, weights, log_weights, means, covariances, diagonal=False, tied=False, gaps=False):
    return mixture_pass(x, weights, log_weights, means, whiten(covariances), diagonal=diagonal, tied=tied, gaps=gaps)


def assert_same(found, expected, diagonal=False, tied=False):
    scatters = [found[3], expected[3] * (np.eye(found[3].shape[-1]) if diagonal else 1)]
    scatters = [scatter.sum(axis=1) if tied else scatter for scatter in scatters]
    for ours, theirs in [*zip(found[:3], expected[:3], strict=True), scatters]:
        assert_allclose(ours, theirs, rtol=1e-11, atol=1e-12 * np.abs(theirs).max())
    assert_array_equal(found[3], found[3].swapaxes(-1, -2))


@GAPS
@STRUCTURES
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_a_pass_equals_the_textbook(shape, diagonal, tied, gaps):
    x, *model = problem(*shape, diagonal, tied, gaps)
    weights = None if shape[1] % 2 else np.arange(shape[0]) % 4 / 2
    assert_same(run(x, weights, *model, diagonal, tied, gaps), textbook(x, weights, *model), diagonal, tied)


@GAPS
@STRUCTURES
@pytest.mark.parametrize("spacing", [4, 1e3, 1e6])
def test_tight_clusters_far_apart_and_far_from_zero_lose_nothing(spacing, diagonal, tied, gaps):
    x, log_weights, means, covariances = problem(90, 11, 3, diagonal, tied, gaps)
    places = 1e8 + spacing * np.arange(3)
    x, means = x + np.tile(places, 30), means + places[:, None]
    found = run(x, None, log_weights, means, covariances, diagonal, tied, gaps)
    assert_same(found, textbook(x, None, log_weights, means, covariances), diagonal, tied)


@GAPS
@STRUCTURES
def test_units_only_scale_the_result(diagonal, tied, gaps):
    x, log_weights, means, covariances = problem(60, 40, 3, diagonal, tied, gaps)
    units = np.repeat([1e-9, 1e9], 20)
    squares = np.outer(units, units)
    covariances += np.eye(40)
    whiteners = whiten(covariances) / units
    likelihood, sizes, sums, scatter = mixture_pass(
        x * units[:, None], None, log_weights, means * units, whiteners, diagonal=diagonal, tied=tied, gaps=gaps
    )
    found = likelihood + np.log(units) @ np.isfinite(x).sum(axis=1), sizes, sums / units, scatter / squares
    assert_same(found, textbook(x, None, log_weights, means, covariances), diagonal, tied)


@GAPS
@STRUCTURES
def test_a_component_without_weight_gets_nothing(diagonal, tied, gaps):
    x, log_weights, *shape = problem(50, 11, 3, diagonal, tied, gaps)
    log_weights[:, 0] = -np.inf
    found = run(x, None, log_weights, *shape, diagonal, tied, gaps)
    assert not found[1][:, 0].any()
    assert_same(found, textbook(x, None, log_weights, *shape), diagonal, tied)


@GAPS
@STRUCTURES
def test_a_broken_model_shows_and_spares_the_others(diagonal, tied, gaps):
    x, log_weights, means, covariances = problem(50, 11, 3, diagonal, tied, gaps)
    sound = run(x, None, log_weights, means, covariances, diagonal, tied, gaps)
    means[0, 1, 2] = np.nan
    found = run(x, None, log_weights, means, covariances, diagonal, tied, gaps)
    assert np.isnan(found[0][0])
    assert_same([part[1:] for part in found], [part[1:] for part in sound], diagonal, tied)


def test_an_impossible_row_counts_only_if_it_has_weight():
    x, *model = problem(40, 2, 3)
    x[:, 0] = 1e200
    assert_array_equal(run(x, None, *model)[0], -np.inf)
    assert_same(run(x, np.minimum(np.arange(40.0), 1), *model), textbook(x[:, 1:], None, *model))


@GAPS
@STRUCTURES
def test_no_rows_give_zeros(diagonal, tied, gaps):
    x, *model = problem(0, 11, 3, diagonal, tied)
    assert not any(part.any() for part in run(x, None, *model, diagonal, tied, gaps))


@pytest.mark.parametrize("diagonal", [False, True])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_densities_equal_scipy_and_moments_their_definition(shape, diagonal):
    x, _, means, covariances = problem(*shape, diagonal)
    found = log_densities(x, means, whiten(covariances), diagonal=diagonal)
    for at in np.ndindex(means.shape[:2]):
        assert_allclose(found[at], multivariate_normal(means[at], covariances[at]).logpdf(x.T), rtol=1e-11)
    shares, centred = np.random.default_rng(0).random(found.shape), x - means[..., None]
    weighted = centred * shares[:, :, None]
    expected = 0, shares.sum(axis=-1), weighted.sum(axis=-1), weighted @ centred.swapaxes(-1, -2)
    assert_same((0, *moments(x, shares, means, diagonal=diagonal)), expected, diagonal)


def test_any_kind_of_array_shares_one_compiled_kernel():
    x, log_weights, means, covariances = problem(70, 3, 2)
    expected = run(x, None, log_weights, means, covariances)
    x.setflags(write=False)
    found = run(x, np.ones(70, dtype=int), np.asfortranarray(log_weights), np.asfortranarray(means), covariances)
    assert_same(found, expected)
    assert len(gaussian._pass.signatures) == 1


def test_threads_give_the_same_bytes():
    x, *model = problem(5000, 5, 4, gaps=True)
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda _: b"".join(map(bytes, run(x, None, *model, gaps=True))), range(12))
    assert len(set(results)) == 1


def test_arrays_that_do_not_match_are_refused():
    x, log_weights, means, covariances = problem(70, 3, 2)
    for call in (
        lambda: run(x, np.ones(69), log_weights, means, covariances),
        lambda: run(x[:2], None, log_weights, means, covariances),
        lambda: run(x, None, log_weights, means, covariances[:, :1]),
        lambda: moments(x, np.ones((2, 2, 69)), means, diagonal=False),
    ):
        with pytest.raises(ValueError, match="shape"):
            call()
