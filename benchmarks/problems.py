"""Simulated problems whose true parameters, or true groups, are known."""

import numpy as np
import pandas as pd
from scipy.signal import lfilter


def _shares(k, rng):
    """From even to very uneven."""
    return rng.dirichlet(np.full(k, rng.choice([1.0, 4.0, 50.0]))) * 0.9 + 0.1 / k


def _gaussians(k, d, rng):
    """Components of varied size and shape, with the nearest means 2 to 6 deviations apart, in wild units."""
    axes = np.linalg.qr(rng.standard_normal((k, d, d)))[0]
    roots = axes * (np.exp(rng.normal(0, 0.35, (k, 1, d))) * np.exp(rng.normal(0, 0.3, (k, 1, 1))))
    means = rng.standard_normal((k, d)) if d > 1 else rng.permutation(np.cumsum(rng.uniform(1, 2, k)))[:, None]
    gaps = np.linalg.norm(means[:, None] - means, axis=-1) + np.diag(np.full(k, np.inf))
    means *= rng.uniform(2, 6) / np.median(gaps.min(axis=1))
    units = 10.0 ** rng.uniform(-4, 4, d) if rng.random() < 0.3 else np.ones(d)
    return means * units, roots * units[:, None]


def _gaussian_rows(components, k, d, rng):
    means, roots = _gaussians(k, d, rng)
    x = means[components] + np.einsum("nij,nj->ni", roots[components], rng.standard_normal((len(components), d)))
    frame = pd.DataFrame(x, columns=[f"x{j + 1}" for j in range(d)])
    return frame, {"family": "gaussian", "covariance": "full", "means": means, "covariances": roots @ roots.mT}


def _symbol_rows(states, k, rng):
    count = int(rng.choice([4, 8, 20]))
    shares = rng.dirichlet(np.full(count, 0.6), k) * 0.99 + 0.01 / count
    codes = (rng.random(len(states))[:, None] > shares.cumsum(axis=1)[states, :-1]).sum(axis=1)
    symbols = np.array([f"s{code:02}" for code in range(count)])
    return pd.DataFrame({"x1": symbols[codes]}), {
        "family": "categorical",
        "symbols": symbols,
        "probabilities": shares,
    }


def _count_rows(states, k, rng):
    rates = np.cumsum(rng.uniform(0.5, 2, k)) ** 2
    return pd.DataFrame({"x1": rng.poisson(rates[states])}), {"family": "poisson", "rates": rates}


def _document(frame, block, **latent):
    def listed(values):
        return {key: value.tolist() if isinstance(value, np.ndarray) else value for key, value in values.items()}

    emissions = [listed(block) | {"columns": list(frame)}]
    return {"format": "emfit-model", "format_version": 1, **listed(latent), "emissions": emissions}


def mixture(seed):
    """A frame, and the content of the model file that it was drawn from."""
    rng = np.random.default_rng([1, seed])
    k, d = int(rng.choice([2, 3, 4, 5, 6, 8, 12])), int(rng.choice([1, 2, 2, 3, 5, 8]))
    weights = _shares(k, rng)
    rows = max(int(rng.choice([300, 1_000, 3_000, 10_000, 50_000], p=[0.35, 0.3, 0.2, 0.1, 0.05])), 15 * k * d)
    rows = max(rows, int(4 * (d + 1) / weights.min()))  # the smallest component can be estimated at all
    frame, block = _gaussian_rows(rng.choice(k, rows, p=weights), k, d, rng)
    return frame, _document(frame, block, model="mixture", k=k, weights=weights)


def chain(seed):
    rng = np.random.default_rng([2, seed])
    k, steps = int(rng.choice([2, 3, 4, 5, 6])), int(rng.choice([500, 2_000, 10_000], p=[0.4, 0.4, 0.2]))
    stay = rng.choice([0.0, 0.7, 0.9, 0.98]) if steps > 500 else rng.choice([0.0, 0.7, 0.9])
    transitions = stay * np.eye(k) + (1 - stay) * (0.9 * rng.dirichlet(np.full(k, 0.7), k) + 0.1 / k)
    states, thresholds = np.zeros(steps, dtype=int), transitions.cumsum(axis=1)[:, :-1]
    for step, draw in enumerate(rng.random(steps - 1)):
        states[step + 1] = (draw > thresholds[states[step]]).sum()
    match rng.integers(4):
        case 0:
            frame, block = _symbol_rows(states, k, rng)
        case 1:
            frame, block = _count_rows(states, k, rng)
        case _:
            frame, block = _gaussian_rows(states, k, int(rng.choice([1, 1, 2, 3])), rng)
    return frame, _document(frame, block, model="hmm", k=k, start=np.full(k, 1 / k), transitions=transitions)


# Problems for the choice of model. Each gives rows, and the true group of each.


def _groups(rng, k=None, rows=None):
    k, rows = k or int(rng.choice([2, 3, 4, 5])), rows or int(rng.choice([150, 300, 600]))
    return k, rng.choice(k, rows, p=rng.dirichlet(np.full(k, 8.0)))


def _measurements(rng, k, groups, d, apart=(3.5, 6), bent=0.0):
    """Correlated columns in their own units. The groups share their shape, their size too, or nothing."""
    loadings = rng.normal(0, rng.choice([0, 0.5, 1.5]), (d, 2))
    root = np.linalg.cholesky(loadings @ loadings.T + np.eye(d))
    means = rng.standard_normal((k, d))
    gaps = np.linalg.norm(means[:, None] - means, axis=-1) + np.diag(np.full(k, np.inf))
    means *= rng.uniform(*apart) / gaps.min()
    own = np.exp(rng.normal(0, rng.choice([0, 0.25]), (k, 1, 1))) * (
        np.eye(d) + rng.normal(0, rng.choice([0, 0, 0.5]) / np.sqrt(d), (k, d, d))
    )
    draws = rng.standard_normal((len(groups), d))
    if bent:  # skewed, curved, and a little heavy in the tails
        draws = draws + bent * (draws**2 - 1) @ rng.normal(0, 1 / np.sqrt(d), (d, d))
        draws *= np.exp(rng.normal(0, bent, (len(groups), 1))) / np.sqrt(1 + 4 * bent**2)
    white = means[groups] + np.einsum("nij,nj->ni", own[groups], draws)
    return white @ root.T * 10 ** rng.uniform(-2, 2, d)


def bells(rng):
    k, groups = _groups(rng)
    return _measurements(rng, k, groups, int(rng.choice([2, 3, 5]))), groups


def bent_bells(rng):
    """Real groups are never quite Gaussian."""
    k, groups = _groups(rng)
    return _measurements(rng, k, groups, int(rng.choice([2, 4, 6, 10])), (4, 7), rng.uniform(0.1, 0.3)), groups


def few_rows(rng):
    k, groups = _groups(rng, int(rng.choice([2, 3, 4])), int(rng.choice([60, 100, 200])))
    return _measurements(rng, k, groups, int(rng.choice([8, 12, 20])), apart=(5, 8)), groups


def skew(rng):
    _, groups = _groups(rng, int(rng.choice([2, 3])))
    sd = rng.uniform(0.3, 0.6)
    return rng.lognormal(3 + 4.5 * sd * groups, sd).round(2), groups


def tails(rng):
    _, groups = _groups(rng, int(rng.choice([2, 3])))
    df = rng.uniform(2.5, 5)
    draws = rng.standard_normal((len(groups), 2)) * np.sqrt(df / rng.chisquare(df, (len(groups), 1)))
    return draws + 7 * np.array([[0, 0], [1, 0], [0.5, 1]])[groups], groups


def counts(rng):
    _, groups = _groups(rng, int(rng.choice([2, 3])))
    means = rng.uniform(0.7, 1.5, 3) * np.array([[1, 1, 12], [8, 9, 1], [1, 25, 25]])[groups]
    return rng.negative_binomial(6, 6 / (6 + means)), groups


def zeros(rng):
    _, groups = _groups(rng, 2)
    amounts = rng.gamma(5, np.array([[2, 3, 2], [20, 30, 15]])[groups])
    return (amounts * (rng.random(amounts.shape) > rng.uniform(0.15, 0.35))).round(2), groups


def lags(rng):
    states = np.cumsum(rng.random(600) < 0.02) % 2
    return lfilter([1], [1, -rng.uniform(0.6, 0.95)], rng.normal(0, 1 + 3 * states)), states


def one_bell(rng):
    groups = np.zeros(int(rng.choice([30, 60, 150, 500])), dtype=int)
    return _measurements(rng, 1, groups, int(rng.choice([1, 2, 4, 8]))), groups


def one_shape(rng):
    """Skewed, heavy-tailed, counted or full of zeros."""
    n = int(rng.choice([200, 1000]))
    draws = (
        rng.lognormal(3, rng.uniform(0.4, 1), n).round(2),
        rng.gamma(rng.uniform(1, 4), 10, n).round(2),
        rng.standard_t(rng.uniform(2.5, 5), n),
        rng.negative_binomial(2, rng.uniform(0.2, 0.5), n),
        (rng.gamma(2, 50, n) * (rng.random(n) < 0.6)).round(2),
    )
    return draws[rng.integers(len(draws))], np.zeros(n, dtype=int)


def one_series(rng):
    weights = ([1], [1, -0.5], [1, -0.9], [1, -1], [1, -1.4, 0.8])[rng.integers(5)]
    return lfilter([1], weights, rng.normal(size=500)), np.zeros(500, dtype=int)


# With the command that an analyst would use.
CHOICES = {
    bells: "gmm",
    bent_bells: "gmm",
    few_rows: "gmm",
    **dict.fromkeys((skew, tails, counts, zeros), "mix"),
    lags: "hmm",
    one_bell: "gmm",
    one_shape: "mix",
    one_series: "hmm",
}
