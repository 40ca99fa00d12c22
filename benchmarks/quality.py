"""How often does a default fit reach the likelihood of EM started at the truth?

uv run --group bench python benchmarks/quality.py [--problems N] [--first SEED] [--no-peers]
"""

import argparse
import logging
import time
import warnings
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import problems
from hmmlearn import hmm
from sklearn.mixture import GaussianMixture
from threadpoolctl import threadpool_limits

import emfit
from emfit.modelfile.reading import from_dict

REACHED = 0.01


def emfit_default(frame, truth):
    family = truth["emissions"][0]["family"]
    fit = emfit.mix if truth["model"] == "mixture" else emfit.hmm
    return fit(frame, truth["k"], family=family, threads=1).log_likelihood


def peer(frame, truth, patient):
    """With its defaults; or, if patient, run on to a tight tolerance, so that only a local optimum can hold it back."""
    x, k = frame.to_numpy(), truth["k"]
    if truth["model"] == "mixture":
        effort = {"tol": 1e-8, "max_iter": 1000} if patient else {}
        return GaussianMixture(k, random_state=0, **effort).fit(x).score(x) * len(x)
    family = truth["emissions"][0]["family"]
    if family == "categorical":
        x = np.unique(x, return_inverse=True)[1].reshape(-1, 1)
    kind = {"gaussian": hmm.GaussianHMM, "poisson": hmm.PoissonHMM, "categorical": hmm.CategoricalHMM}[family]
    settings = {"covariance_type": "full"} if family == "gaussian" else {}
    settings |= {"n_iter": 1000, "tol": 1e-4, "implementation": "scaling"} if patient else {}
    try:
        return kind(k, random_state=0, **settings).fit(x).score(x)
    except ValueError:  # it has lost a state, or positive definiteness
        return -np.inf


FITTERS = {
    "emfit": emfit_default,
    "peer, defaults": lambda frame, truth: peer(frame, truth, patient=False),
    "peer, tight tolerance": lambda frame, truth: peer(frame, truth, patient=True),
}


def trial(make, seed, fitters):
    """Each fitter's shortfall and CPU time. None where EM from the truth itself collapses, and so sets no target."""
    warnings.simplefilter("ignore")
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    frame, truth = make(seed)
    from_truth = (emfit.mix if truth["model"] == "mixture" else emfit.hmm)(frame, init=from_dict(truth), threads=1)
    if any(warning.code == "collapsed" for warning in from_truth.warnings):
        return None
    results = {}
    for name in fitters:
        began = time.process_time()
        with threadpool_limits(1):
            results[name] = from_truth.log_likelihood - FITTERS[name](frame, truth), time.process_time() - began
    if results["emfit"][0] > REACHED:
        shape = f"{truth['emissions'][0]['family']}, k={truth['k']}, {frame.shape[0]} × {frame.shape[1]}"
        print(f"missed: {make.__name__} {seed} ({shape}) by {results['emfit'][0]:.2f}", flush=True)
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", type=int, default=200, help="of each kind")
    parser.add_argument("--first", type=int, default=10_000, help="the first seed; the search is tuned on those below")
    parser.add_argument("--no-peers", action="store_true")
    arguments = parser.parse_args()
    count, fitters = arguments.problems, ["emfit"] if arguments.no_peers else list(FITTERS)
    rows = []
    for make, peer_name in (problems.mixture, "scikit-learn"), (problems.chain, "hmmlearn"):
        seeds, results = range(arguments.first, arguments.first + count), defaultdict(list)
        with ProcessPoolExecutor() as pool:
            for result in filter(None, pool.map(trial, [make] * count, seeds, [fitters] * count)):
                for name, figures in result.items():
                    results[name.replace("peer", peer_name)].append(figures)
        for name, figures in results.items():
            shortfalls, seconds = np.array(figures).T
            reached = (shortfalls <= REACHED).sum()
            rows.append(
                f"| {make.__name__} | {name} | {reached} of {len(figures)} ({reached / len(figures):.1%})"
                f" | {(shortfalls <= 1).mean():.1%} | {np.median(seconds):.2f} |"
            )
    print("| problems | fitter | within 0.01 | within 1 | median CPU seconds |", "|" + " --- |" * 5, *rows, sep="\n")


if __name__ == "__main__":
    main()
