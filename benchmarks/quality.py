"""How good is a default fit?

    uv run --group bench python benchmarks/quality.py optimum|choice [--problems N] [--first SEED] [--no-peers]

optimum: how often it reaches the likelihood of EM started at the truth.
choice: with no option at all, how often k is right, and how well the groups agree with the true ones.
mclust takes part if Rscript is on the path.
"""

import argparse
import logging
import shutil
import subprocess
import time
import warnings
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd
import problems
from hmmlearn import hmm
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture
from threadpoolctl import threadpool_limits

import emfit
from emfit.modelfile.reading import from_dict

REACHED = 0.01


def emfit_default(frame, truth):
    family = truth["emissions"][0]["family"]
    fit = emfit.mix if truth["model"] == "mixture" else emfit.hmm
    structure = {"covariance": "full"} if family == "gaussian" else {}
    return fit(frame, truth["k"], family=family, threads=1, **structure).log_likelihood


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


def optimum(arguments):
    count, fitters = arguments.problems, ["emfit"] if arguments.no_peers else list(FITTERS)
    rows = []
    for make, peer_name in (problems.mixture, "scikit-learn"), (problems.chain, "hmmlearn"):
        seeds, results = range(arguments.first, arguments.first + count), defaultdict(list)
        with ProcessPoolExecutor(arguments.processes) as pool:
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


_MCLUST = """suppressMessages(library(mclust)); x <- read.csv(file("stdin"))
seconds <- system.time(fit <- Mclust(x, verbose = FALSE))[[1]]
cat(seconds, fit$G, fit$classification)"""


def emfit_choice(command, frame):
    fit = getattr(emfit, command)(frame, threads=1)
    return fit.to_dict()["k"], fit.predict(frame), 0


def scikit_learn_choice(command, frame):
    """The usual recipe: standardised columns, and the lowest BIC of four structures and k up to 9."""
    x = ((frame - frame.mean()) / frame.std()).to_numpy()
    structures = "full", "tied", "diag", "spherical"
    fits = (GaussianMixture(k, covariance_type=c, random_state=0).fit(x) for k in range(1, 10) for c in structures)
    best = min(fits, key=lambda fit: fit.bic(x))
    return best.n_components, best.predict(x), 0


def mclust_choice(command, frame):
    table = frame.to_csv(index=False)
    done = subprocess.run(["Rscript", "-e", _MCLUST], input=table, capture_output=True, text=True, check=True)
    seconds, k, *labels = map(float, done.stdout.split())
    return k, np.array(labels, dtype=int), seconds


def choice_trial(make, seed, choosers):
    """For each chooser: whether k is right, the adjusted Rand index, and CPU time here and in any other process."""
    warnings.simplefilter("ignore")
    rows, groups = make(np.random.default_rng([3, seed]))
    frame, results = pd.DataFrame(rows).add_prefix("x"), []
    for chooser in choosers:
        began = time.process_time()
        with threadpool_limits(1):
            k, labels, elsewhere = chooser(problems.CHOICES[make], frame)
        seconds = time.process_time() - began + elsewhere
        rated = labels >= 0  # the first rows of a model with lags have no state
        results.append((k == len(set(groups)), adjusted_rand_score(groups[rated], labels[rated]), seconds))
    return results


def choice(arguments):
    choosers = {"emfit": emfit_choice}
    if not arguments.no_peers:
        choosers |= {"mclust": mclust_choice} if shutil.which("Rscript") else {}
        choosers["scikit-learn"] = scikit_learn_choice
    print("Each cell: k right, mean adjusted Rand index, median CPU seconds.", end="\n\n")
    print(f"| problems | {' | '.join(choosers)} |", "|" + " --- |" * (1 + len(choosers)), sep="\n")
    count, seeds = arguments.problems, range(arguments.first, arguments.first + arguments.problems)
    for make in (each for each in problems.CHOICES if each.__name__ in (arguments.only or [each.__name__])):
        with ProcessPoolExecutor(arguments.processes) as pool:
            results = np.array(list(pool.map(choice_trial, [make] * count, seeds, [list(choosers.values())] * count)))
        cells = (f"{k.mean():.0%}, {ari.mean():.2f}, {np.median(t):.1f}" for k, ari, t in results.transpose(1, 2, 0))
        print(f"| {make.__name__} | {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("question", choices=("optimum", "choice"))
    parser.add_argument("--problems", type=int, default=200, help="of each kind")
    parser.add_argument("--first", type=int, default=10_000, help="the first seed; the search is tuned on those below")
    parser.add_argument("--only", nargs="+", metavar="KIND", help="for choice: these kinds of problem")
    parser.add_argument("--processes", type=int)
    parser.add_argument("--no-peers", action="store_true")
    arguments = parser.parse_args()
    (optimum if arguments.question == "optimum" else choice)(arguments)


if __name__ == "__main__":
    main()
