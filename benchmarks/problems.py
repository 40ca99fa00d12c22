"""Simulated problems whose true parameters are known, as a frame and a model file's content."""

import numpy as np
import pandas as pd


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
    chances = rng.dirichlet(np.full(count, 0.6), k) * 0.99 + 0.01 / count
    codes = (rng.random(len(states))[:, None] > chances.cumsum(axis=1)[states, :-1]).sum(axis=1)
    symbols = np.array([f"s{code:02}" for code in range(count)])
    return pd.DataFrame({"x1": symbols[codes]}), {"family": "categorical", "symbols": symbols, "probabilities": chances}


def _count_rows(states, k, rng):
    rates = np.cumsum(rng.uniform(0.5, 2, k)) ** 2
    return pd.DataFrame({"x1": rng.poisson(rates[states])}), {"family": "poisson", "rates": rates}


def _document(frame, block, **latent):
    def listed(values):
        return {key: value.tolist() if isinstance(value, np.ndarray) else value for key, value in values.items()}

    emissions = [listed(block) | {"columns": list(frame)}]
    return {"format": "emfit-model", "format_version": 1, **listed(latent), "emissions": emissions}


def mixture(seed):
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
