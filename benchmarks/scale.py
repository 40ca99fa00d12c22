"""Memory and speed on large data, out of core and on a cluster: the tables of docs/large-data.md.

uv run python benchmarks/scale.py [--rows N] [--bases N]

At full size it needs about 12 GB in the temporary folder, and 5 GB of memory for the fit that is held there.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
from pyarrow import csv

from emfit.data.cluster.local import local_cluster
from emfit.fitting.fit import open_fit

MEANS = np.array([[0, 0], [6, 0], [0, 6], [6, 6], [12, 3]])
BLOCK = 1_000_000
ITERATIONS = 7
AMPLE = "1TB"

# A child's peak starts from its parent's size, so the command is started from a small process.
PEAK = """import resource, subprocess, sys
subprocess.check_call(sys.argv[1:])
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024))"""


def write_table(path, rows):
    rng, schema = np.random.default_rng(0), pa.schema({"x": pa.float64(), "y": pa.float64()})
    with csv.CSVWriter(path, schema) as writer:
        for first in range(0, rows, BLOCK):
            points = rng.normal(rng.choice(MEANS, min(BLOCK, rows - first))).round(4)
            writer.write(pa.table(list(points.T), schema=schema))
    return path


def write_chromosome(path, bases):
    """One sequence whose share of C and G changes between stretches of 1,000 bases."""
    rng = np.random.default_rng(0)
    with path.open("wb") as file:
        file.write(b">chromosome\n")
        for first in range(0, bases, BLOCK):
            rich = rng.choice([0.35, 0.65], BLOCK // 1000).repeat(1000)
            codes = 2 * (rng.random(BLOCK) < rich) + rng.integers(2, size=BLOCK)
            letters = np.frombuffer(b"ATCG", np.uint8)[codes[: bases - first]].tobytes()
            file.writelines(letters[at : at + 80] + b"\n" for at in range(0, len(letters), 80))
    return path


def whole_command(command, path, k, memory):
    """A row of the first table. The model is left beside the data."""
    model = f"{path}.json"
    arguments = [sys.executable, "-m", "emfit", command, path, "-k", k, "--memory", memory, "-q", "-o", model]
    begun = time.perf_counter()
    peak = int(subprocess.check_output([sys.executable, "-c", PEAK, *map(str, arguments)]))
    seconds, rows = time.perf_counter() - begun, json.loads(Path(model).read_text())["fit"]["n_observations"]
    shown = f"`emfit {command} {path.name} -k {k} --memory {memory}`"
    return [shown, f"{rows:,.0f}", f"{path.stat().st_size / 1e6:,.0f} MB", f"{seconds:.1f} s", f"{peak / 1e6:,.0f} MB"]


def loopback_bytes():
    return sum(nic.bytes_sent for name, nic in psutil.net_io_counters(pernic=True).items() if name[:2].lower() == "lo")


def iteration(path, model, iterations=ITERATIONS, **options):
    """The median seconds of a plain EM iteration, and the bytes that crossed the loopback interface in one."""
    marks = []

    def mark(stage, done, total=None, detail=""):
        if stage == "Iterating":
            marks.append((time.perf_counter(), loopback_bytes()))

    with open_fit("gmm", [path], mark, init=model, accelerate=False, tol=0, max_iter=iterations, **options):
        return np.median(np.diff(marks, axis=0), axis=0)


def print_table(header, rows):
    for row in [header, ["---"] * len(header), *rows]:
        print(f"| {' | '.join(row)} |")
    print(flush=True)


def memory_table(path, rows, bases, budget):
    folder = path.parent
    tenth = write_table(folder / "tenth.csv", rows // 10)
    short, long = (write_chromosome(folder / name, n) for name, n in [("tenth.fa", bases // 10), ("whole.fa", bases)])
    runs = [("gmm", tenth, 5, budget), ("gmm", path, 5, budget), ("hmm", short, 2, "50MB")]
    for run in runs[::2]:  # the first run compiles the kernels
        whole_command(*run)
    lines = [whole_command(*run) for run in [*runs, ("hmm", long, 2, "50MB")]]
    print_table(["command", "rows", "file", "time", "peak memory"], lines)


def rate_table(path, rows, model, budget):
    lines = []
    for threads in 1, 2:
        held, stored = (iteration(path, model, threads=threads, memory=memory)[0] for memory in (AMPLE, budget))
        rates = [f"{rows / seconds / 1e6:,.1f} million rows/s" for seconds in (held, stored)]
        lines.append([str(threads), *rates, f"{held / stored:.2f}"])
    print_table(["threads", "in memory", "out of core", "ratio"], lines)


def cluster_table(path, rows, model):
    tiny, lines = write_table(path.with_name("tiny.csv"), 1000), []
    for workers in 1, 2:
        with local_cluster(workers) as address:
            seconds, sent = iteration(path, model, scheduler=address, memory=AMPLE)
            fixed, _ = iteration(tiny, model, 50, scheduler=address)
        rate = f"{rows / seconds / 1e6:,.1f} million rows/s"
        lines.append([str(workers), f"{seconds:.3f} s", rate, f"{sent / 1e3:,.1f} kB", f"{fixed * 1e3:.0f} ms"])
    print_table(["workers", "an iteration", "rate", "sent in an iteration", "an iteration on 1,000 rows"], lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=100_000_000, help="of the table, with d = 2 and k = 5")
    parser.add_argument("--bases", type=int, help="of the one sequence; by default 2.5 times the rows")
    options = parser.parse_args()
    rows, bases = options.rows, options.bases or options.rows * 5 // 2
    budget = f"{min(5 * rows / 1e6, 500):g}MB"  # under a third of the numbers' size
    with tempfile.TemporaryDirectory(prefix="emfit-") as name:
        path = write_table(Path(name, "whole.csv"), rows)
        memory_table(path, rows, bases, budget)
        rate_table(path, rows, f"{path}.json", budget)
        cluster_table(path, rows, f"{path}.json")


if __name__ == "__main__":
    main()
