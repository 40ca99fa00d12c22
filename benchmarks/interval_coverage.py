"""Do the 95% intervals hold the truth 95% of the time?

uv run python benchmarks/interval_coverage.py [--datasets N] [--bootstrapped N] [--replicates B]
"""

import argparse

import numpy as np
import pandas as pd

import emfit
from emfit.modelfile.reading import from_dict

PARAMETERS = ("means", "covariances", "probabilities", "rates")


def gaussian_mixture(rng):
    weights, means, variances = np.array([0.35, 0.65]), np.array([0.0, 4.0]), np.array([1.0, 1.5])
    z = rng.choice(2, 500, p=weights)
    frame = pd.DataFrame({"x": rng.normal(means[z], np.sqrt(variances[z]))})
    block = {"family": "gaussian", "columns": ["x"], "covariance": "full"}
    block |= {"means": means[:, None].tolist(), "covariances": variances[:, None, None].tolist()}
    return emfit.gmm, frame, {"model": "mixture", "weights": weights.tolist(), "emissions": [block]}


def coins(rng):
    weights, probabilities = np.array([0.4, 0.6]), np.array([0.3, 0.75])
    frame = pd.DataFrame({"heads": rng.binomial(10, probabilities[rng.choice(2, 300, p=weights)])})
    block = {"family": "binomial", "columns": ["heads"], "trials": 10, "probabilities": probabilities.tolist()}
    return emfit.mix, frame, {"model": "mixture", "weights": weights.tolist(), "emissions": [block]}


def poisson_chain(rng):
    transitions, rates, states = np.array([[0.9, 0.1], [0.2, 0.8]]), np.array([2.0, 8.0]), [0]
    for draw in rng.random(499):
        states.append(int(draw < transitions[states[-1], 1]))
    frame = pd.DataFrame({"count": rng.poisson(rates[states])})
    block = {"family": "poisson", "columns": ["count"], "rates": rates.tolist()}
    return (
        emfit.hmm,
        frame,
        {"model": "hmm", "start": [0.5, 0.5], "transitions": transitions.tolist(), "emissions": [block]},
    )


PROBLEMS = {"Gaussian mixture": gaussian_mixture, "two coins": coins, "Poisson HMM": poisson_chain}


def figures(document):
    """Each parameter's entries. The last of probabilities that sum to 1 repeats the first; `start` has no interval."""
    block = document["emissions"][0]
    found = {name: np.array(document[name], float)[..., 0] for name in ("weights", "transitions") if name in document}
    return found | {name: np.array(block[name], float) for name in PARAMETERS if name in block}


def covered(problem, seed, replicates):
    """For each parameter, whether each kind of interval holds each true entry. One that is withheld does not."""
    fit, frame, truth = problem(np.random.default_rng(seed))
    start = from_dict({"format": "emfit-model", "format_version": 1, "k": 2, **truth})
    result = fit(frame, init=start, se=True, bootstrap=replicates, seed=seed, threads=1).to_dict()
    true, estimates, errors = map(figures, (truth, result, result["fit"]["standard_errors"]))
    hits = {(name, "se"): np.abs(estimates[name] - true[name]) <= 1.96 * errors[name] for name in true}
    if replicates:
        low, high = (figures(result["fit"]["intervals"][end]) for end in ("low", "high"))
        hits |= {(name, "bootstrap"): (low[name] <= true[name]) & (true[name] <= high[name]) for name in true}
    return hits


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--datasets", type=int, default=400, help="simulated for each model")
    parser.add_argument("--bootstrapped", type=int, default=100, help="how many of them get a bootstrap too")
    parser.add_argument("--replicates", type=int, default=39)
    options = parser.parse_args()
    print("| model | parameter | ±1.96 se | bootstrap |\n| --- | --- | --- | --- |")
    for title, problem in PROBLEMS.items():
        runs = [
            covered(problem, seed, options.replicates if seed < options.bootstrapped else None)
            for seed in range(options.datasets)
        ]
        for name in dict.fromkeys(name for name, _ in runs[0]):
            shares = (np.mean([run[name, kind] for run in runs if (name, kind) in run]) for kind in ("se", "bootstrap"))
            print(f"| {title} | `{name}` |", " | ".join(f"{share:.1%}" for share in shares), "|", flush=True)


if __name__ == "__main__":
    main()
