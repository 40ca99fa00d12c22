import os
import subprocess
import sys
import weakref
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise, product

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp

from emfit.arrays import TINY, log
from emfit.model.chunks import Chunk
from emfit.model.latent.chain import filtered, simulate, smooth, viterbi
from emfit.parallel import threads

VARYING = pytest.mark.parametrize("varying", [False, True], ids=["constant", "varying"])


class Problem:
    """A chain whose rows are symbols, with a table of log-densities for them."""

    def __init__(self, start, transitions, table, symbols, starts=(0,)):
        self.start, self.transitions = np.array(start, float), np.array(transitions, float)
        self.table, self.symbols, self.starts = np.array(table, float), np.array(symbols), np.array(starts)

    def densities(self, chunk):
        return self.table[..., chunk.values[0].astype(int)]

    @property
    def varying(self):
        """Whether each symbol has its own transitions."""
        return self.transitions.ndim > self.table.ndim

    @property
    def by_symbol(self):
        return self.transitions if self.varying else self.transitions[..., None] * np.ones(self.table.shape[-1])

    def moves(self, chunk):
        return self.transitions[..., chunk.values[0].astype(int)]

    def arguments(self, cuts=(), collapse=False):
        whole = Chunk(("x",), self.symbols[None].astype(float), starts=self.starts)
        chunks = [whole.window(first, stop) for first, stop in pairwise([0, *cuts, whole.rows])]
        if collapse:
            values = np.arange(self.table.shape[-1], dtype=float)[None]
            chunks = [replace(chunk, values=values, index=chunk.values[0].astype(np.uint16)) for chunk in chunks]
        return self.start, self.moves if self.varying else self.transitions, chunks, self.densities

    def smoothed(self, cuts=(), collapse=False, by_row=True):
        """The log-likelihood, responsibilities, first posteriors and pairs of all the chunks together."""

        def by_symbol(chunk, part):
            symbols = chunk.by_row(chunk.values[0]) if by_row else chunk.values[0]
            members = symbols[:, None] == np.arange(self.table.shape[-1])
            return replace(part, pairs=part.pairs @ members) if self.varying else part

        parts = list(smooth(*self.arguments(cuts, collapse), by_symbol, by_row))
        shares = [part.responsibilities for part in parts]
        return (
            sum(part.log_likelihood for part in parts),
            sum(shares) if collapse and not by_row else np.concatenate(shares, axis=-1),
            sum(part.first for part in parts),
            sum(part.pairs for part in parts),
        )

    def path(self, cuts=(), collapse=False):
        return np.concatenate(list(viterbi(*self.arguments(cuts, collapse))))

    def score(self, paths):
        """The log joint probability of each path with the data."""
        begins = np.isin(np.arange(len(self.symbols)), self.starts)
        moves = log(self.by_symbol)[np.roll(paths, 1, axis=-1), paths, self.symbols]
        moves = np.where(begins, log(self.start)[paths], moves)
        return (moves + self.table[paths, self.symbols]).sum(axis=-1)

    def all_paths(self):
        return np.array(list(product(range(len(self.start)), repeat=len(self.symbols))))

    def enumerated(self):
        paths = self.all_paths()
        scores = self.score(paths)
        probabilities, visits = np.exp(scores - logsumexp(scores)), np.eye(len(self.start))[paths]
        shares = np.einsum("p,ptk->kt", probabilities, visits)
        rows = np.setdiff1d(np.arange(len(self.symbols)), self.starts)
        members = np.eye(self.table.shape[-1])[self.symbols[rows]]
        pairs = np.einsum("p,pti,ptj,ts->ijs", probabilities, visits[:, rows - 1], visits[:, rows], members)
        pairs = pairs if self.varying else pairs.sum(axis=-1)
        return logsumexp(scores), shares, shares[:, self.starts].sum(axis=1), pairs

    def forward(self, combine):
        """The textbook recursion in logs, which sums or maximises as `combine` does. Each row is shifted to total 0."""
        rows, shifts, begins, moves = [], [], set(self.starts), log(self.by_symbol)
        for row, symbol in enumerate(self.symbols):
            prior = log(self.start) if row in begins else combine(rows[-1][:, None] + moves[..., symbol])
            shifts.append(combine(prior + self.table[:, symbol]))
            rows.append(prior + self.table[:, symbol] - shifts[-1])
        return np.array(rows), np.array(shifts)

    def recursed(self):
        alpha, shifts = self.forward(np.logaddexp.reduce)
        beta, pairs, moves = np.zeros_like(alpha), np.zeros_like(self.by_symbol), log(self.by_symbol)
        for row in np.setdiff1d(np.arange(len(alpha)), self.starts)[::-1]:
            symbol = self.symbols[row]
            onward = moves[..., symbol] + (self.table[:, symbol] - shifts[row] + beta[row])
            beta[row - 1] = np.logaddexp.reduce(onward, axis=1)
            pairs[..., symbol] += np.exp(alpha[row - 1][:, None] + onward)
        shares = np.exp(alpha + beta).T
        return shifts.sum(), shares, shares[:, self.starts].sum(axis=1), pairs if self.varying else pairs.sum(axis=-1)

    def check(self, cuts, tolerance=1e-9):
        """Compare every computation, whole and in chunks, with the textbook's."""
        expected, (alpha, shifts), best = (
            self.recursed(),
            self.forward(np.logaddexp.reduce),
            self.forward(np.maximum.reduce)[1].sum(),
        )
        for where, collapse in ((), False), (cuts, False), (cuts, True):
            assert_same(self.smoothed(where, collapse), expected, tolerance)
            parts = [
                (part.probabilities, part.scores, part.predicted) for part in filtered(*self.arguments(where, collapse))
            ]
            *found, predicted = (np.concatenate(each, axis=-1) for each in zip(*parts, strict=True))
            joint = log(predicted) + self.table[:, self.symbols] - shifts
            assert_allclose(np.exp(joint[predicted > 1e-100]), found[0][predicted > 1e-100], atol=tolerance)
            assert_same(found, [np.exp(alpha).T, shifts], tolerance)
            assert self.score(self.path(where, collapse)) == pytest.approx(best, rel=1e-12)
        by_entry = expected[1] @ np.eye(self.table.shape[1])[self.symbols]
        assert_same(self.smoothed(cuts, True, by_row=False), [expected[0], by_entry, *expected[2:]], tolerance)


def gaussian_problem(start, transitions, means, x, starts=(0,)):
    return Problem(start, transitions, -0.5 * np.subtract.outer(means, x) ** 2, np.arange(len(x)), starts)


@pytest.fixture
def no_logs(monkeypatch):
    """Fail if the slow pass or the sweep is needed."""
    monkeypatch.setattr("emfit.kernels.markov.forward_backward", lambda *_: pytest.fail("redone in logs"))
    monkeypatch.setattr("emfit.model.latent.chain._Cuts._carry", lambda *_: pytest.fail("swept"))


def random_problem(k, rows, starts=(0,), seed=0, symbols=5, spread=1.5, varying=False):
    rng = np.random.default_rng(seed)
    start, transitions = rng.dirichlet(np.ones(k)), rng.dirichlet(np.ones(k), k)
    if varying:
        transitions = rng.dirichlet(np.ones(k), (k, symbols)).transpose(0, 2, 1)
    return Problem(start, transitions, spread * rng.normal(size=(k, symbols)), rng.integers(symbols, size=rows), starts)


def assert_same(found, expected, tolerance=1e-9):
    for one, other in zip(found, expected, strict=True):
        assert_allclose(one, other, rtol=tolerance, atol=tolerance * 1e-3, equal_nan=False)


@pytest.mark.parametrize("k", [1, 2, 3, 5])
@pytest.mark.parametrize("starts", [(0,), (0, 2, 3), range(6)])
@pytest.mark.parametrize("cuts", [(), (3,), range(1, 6)])
@VARYING
def test_results_equal_the_enumeration_of_all_paths(k, starts, cuts, varying):
    problem = random_problem(k, 6, starts, varying=varying)
    expected = problem.enumerated()
    for collapse in False, True:
        assert_same(problem.smoothed(cuts, collapse), expected)
        assert problem.score(problem.path(cuts, collapse)) == pytest.approx(problem.score(problem.all_paths()).max())
        steps = np.concatenate([part.scores for part in filtered(*problem.arguments(cuts, collapse))])
        assert steps.sum() == pytest.approx(expected[0])


@pytest.mark.parametrize("k", [1, 2, 3, 4, 5, 8, 9, 16, 33, 70])
@VARYING
def test_results_equal_the_recursion_in_logs(k, varying):
    problem = random_problem(k, 900, starts=(0, 17, 18, 450, 600, 899), seed=k, symbols=11, varying=varying)
    problem.check(cuts=(300, 600, 601))


@pytest.mark.parametrize("leaving", [0.5, 1e-6, 1e-200], ids=["forgets", "remembers", "underflows"])
def test_varying_transitions_cross_the_cuts_of_one_sequence(leaving):
    problem = random_problem(3, 1500, spread=0.1 if leaving > 1e-9 else 100, varying=True)
    problem.transitions = leaving * problem.transitions + (1 - leaving) * np.eye(3)[..., None]
    problem.check(cuts=(1, 400, 400, 800, 1200, 1499), tolerance=1e-8)


def test_hundreds_of_states():
    random_problem(260, 40, starts=(0, 30)).check(cuts=(25,))


@pytest.mark.parametrize("seed", range(60))
def test_chains_with_zeros_floors_and_extreme_densities(seed):
    rng = np.random.default_rng(seed)
    k, spread = rng.choice([2, 3, 4, 6, 10]), rng.choice([0.01, 1, 30, 300])
    starts = np.union1d([0], rng.integers(150, size=rng.choice([0, 3])))
    problem = random_problem(k, 150, starts, seed, symbols=9, spread=spread)
    rare = rng.choice([0, TINY, 1e-200])
    moves = np.where((rng.random((k, k)) < 0.6) & ~np.eye(k, dtype=bool), rare, problem.transitions)
    problem.transitions = moves / moves.sum(axis=1, keepdims=True)
    if rng.random() < 0.5:
        problem.start = np.eye(k)[0] + rare
    problem.table[1:][rng.random((k - 1, 9)) < 0.1] = -np.inf
    problem.check(cuts=(40, 100), tolerance=1e-8)


@pytest.mark.parametrize("k", [2, 10])
def test_left_to_right_chain_survives_underflow(k):
    x = np.random.default_rng(4).normal(np.repeat([0, 5, 0, 5], [20, 80, 200, 100]))
    transitions = 0.99 * np.eye(k) + 0.01 * np.eye(k, k=1)
    transitions[-1, -1] = 1
    problem = gaussian_problem(np.eye(k)[0], transitions, [0] + [5] * (k - 1), x)
    problem.check(cuts=(60, 100, 250))
    assert not problem.smoothed()[3][transitions == 0].any()


def test_a_state_that_underflows_from_both_sides_can_still_be_the_answer():
    x = np.repeat([0.0, 5, 0], [100, 400, 100])
    problem = gaussian_problem([0.5, 0.5], np.eye(2), [0, 5], x)
    assert problem.smoothed()[1][1].min() == pytest.approx(1)
    problem.check(cuts=(100, 500))


@pytest.mark.parametrize("k", [2, 9])
def test_a_state_that_both_earlier_and_later_chunks_rule_out_adds_no_likelihood(k):
    table = np.repeat([[0, -10], [-np.inf, 0]], [1, k - 1], axis=0)
    Problem(np.full(k, 1 / k), np.eye(k), table, [0, 0, *[1] * 100, 0, 0]).check(cuts=(2, 102))


@pytest.mark.parametrize("k", [3, 9])
@pytest.mark.usefixtures("no_logs")
def test_floored_probabilities_and_far_apart_states_stay_on_the_fast_path(k):
    x = 1500.0 * np.random.default_rng(0).integers(k, size=900)  # a million nats between neighbours
    problem = gaussian_problem(np.eye(k)[0] + TINY, np.eye(k) + TINY, 1500.0 * np.arange(k), x)
    assert_same(problem.smoothed(cuts=(300, 600)), problem.recursed())


@pytest.mark.usefixtures("no_logs")
def test_left_to_right_chain_on_ordinary_data_stays_on_the_fast_path():
    x = np.random.default_rng(0).normal(np.repeat([0, 5, 10], 300))
    problem = gaussian_problem([1, 0, 0], [[0.99, 0.01, 0], [0, 0.99, 0.01], [0, 0, 1]], [0, 5, 10], x)
    assert_same(problem.smoothed(), problem.recursed())


@pytest.mark.usefixtures("no_logs")
def test_a_cycle_with_forbidden_moves_forgets():
    problem = random_problem(3, 1500)
    problem.transitions = (np.eye(3) + np.roll(np.eye(3), 1, axis=1)) / 2
    assert_same(problem.smoothed(cuts=(500, 1000)), problem.recursed())


def test_a_chain_that_never_forgets():
    problem = random_problem(3, 2000, spread=0.01)
    problem.transitions = np.eye(3) * (1 - 3e-6) + 1e-6
    problem.check(cuts=range(100, 2000, 300))


def test_a_state_that_no_path_visits_gets_nothing():
    x = np.random.default_rng(0).normal(size=200)
    problem = gaussian_problem([0.5, 0.5, 0], [[0.9, 0.1, 0], [0.2, 0.8, 0], [0.1, 0.1, 0.8]], [-2, 2, 0], x)
    problem.check(cuts=(100,))
    _, shares, first, pairs = problem.smoothed()
    assert not np.concatenate([shares[2], first[2:], pairs[2], pairs[:, 2]]).any()


@pytest.mark.parametrize("k", [3, 9])
def test_one_step_sequences_are_a_mixture(k):
    problem = random_problem(k, 200_000, starts=np.arange(200_000))
    joint = log(problem.start)[:, None] + problem.table[:, problem.symbols]
    shares = np.exp(joint - logsumexp(joint, axis=0))
    expected = logsumexp(joint, axis=0).sum(), shares, shares.sum(axis=1), np.zeros((k, k))
    assert_same(problem.smoothed(cuts=(131_072,)), expected)


@pytest.mark.parametrize("k", [2, 9])
@pytest.mark.parametrize("cuts", [(), (10, 20, 21, 40)])
@pytest.mark.parametrize("fault", [-np.inf, np.nan])
def test_impossible_data_give_minus_infinity_and_nothing_worse(k, cuts, fault):
    problem = random_problem(k, 50, symbols=6)
    problem.symbols %= 5
    problem.symbols[20], problem.table[:, 5] = 5, fault
    log_likelihood, *rest = problem.smoothed(cuts, collapse=True)
    assert log_likelihood == -np.inf
    assert all(np.isfinite(part).all() for part in rest)
    assert set(problem.path(cuts)) <= set(range(k))
    problem.symbols[20] = 0  # an entry that no row has does no harm, nor does the failure before
    assert_same(problem.smoothed(cuts, collapse=True, by_row=False)[::3], problem.recursed()[::3])


def test_a_forbidden_move_that_the_data_need_is_impossible():
    problem = Problem([1, 0], [[0.5, 0.5], [0, 1]], log(np.eye(2)), [0, 1, 1, 0, 0])
    assert problem.smoothed()[0] == problem.smoothed(cuts=(3,))[0] == -np.inf


@pytest.mark.parametrize("k", [1, 2, 3, 4, 5, 9])
@pytest.mark.parametrize("cuts", [(), (20, 300)])
@VARYING
def test_a_batch_equals_its_models_one_by_one(k, cuts, varying):
    problems = [random_problem(k, 600, (0, 250), seed, varying=varying) for seed in range(11)]
    problems[1].transitions.T[:], problems[1].table = np.eye(k), problems[1].table * 200
    problems[2].table[:] = -np.inf
    parts = (np.array([getattr(problem, name) for problem in problems]) for name in ("start", "transitions", "table"))
    batch = Problem(*parts, problems[0].symbols, (0, 250))
    found = batch.smoothed(cuts, collapse=True, by_row=False)
    for i, problem in enumerate(problems):
        problem.symbols = batch.symbols
        assert_same([part[i] for part in found], problem.smoothed(cuts, collapse=True, by_row=False))


@pytest.mark.parametrize("spread", [0.01, 0.15, 2])
def test_threads_do_not_change_a_byte(spread):
    problem = random_problem(3, 12_000, starts=(0, 5000), spread=spread)
    problem.transitions = np.eye(3) * 0.85 + 0.05
    results = []
    for count in 1, 2, 5:
        with threads(count):
            results.append([part.tobytes() for part in problem.smoothed(cuts=range(300, 12_000, 300))])
    assert results[0] == results[1] == results[2]


def test_the_best_path_does_not_depend_on_the_cuts_even_among_ties():
    problem = Problem(
        [0.5, 0.5],
        [[0.8, 0.2], [0.2, 0.8]],
        log(np.array([[0.8, 0.2], [0.2, 0.8]])),
        np.random.default_rng(0).integers(2, size=500),
    )
    assert_array_equal(problem.path(cuts=range(1, 500, 3), collapse=True), problem.path())


class Store(Sequence):
    """Makes each chunk when it is asked for, and watches how many are alive."""

    def __init__(self, chunks):
        self.chunks, self.reads, self.alive, self.most_alive = chunks, Counter(), weakref.WeakSet(), 0

    def __len__(self):
        return len(self.chunks)

    def __getitem__(self, i):
        chunk = replace(self.chunks[i])
        chunk.values.flags.writeable = False
        self.reads[i] += 1
        self.alive.add(chunk)
        self.most_alive = max(self.most_alive, len(self.alive))
        return chunk


@pytest.mark.parametrize(("forgets", "most_reads"), [(True, 1), (False, 3)])
def test_a_store_is_read_little_and_few_chunks_are_held(forgets, most_reads):
    problem = random_problem(2, 12_000)
    problem.transitions = problem.transitions if forgets else np.eye(2)
    start, transitions, chunks, densities = problem.arguments(cuts=range(300, 12_000, 300))
    for run in viterbi, filtered, lambda *arguments: smooth(*arguments, lambda *_: None):
        store = Store(chunks)
        assert len(list(run(start, transitions, store, densities))) == len(chunks)
        assert max(store.reads.values()) <= most_reads
        assert store.most_alive <= 10


def test_an_empty_chunk_changes_nothing():
    problem = random_problem(3, 20)
    assert_same(problem.smoothed(cuts=(10, 10, 20)), problem.recursed())
    assert_array_equal(problem.path(cuts=(10, 10, 20)), problem.path())


def test_importing_the_chain_leaves_numba_alone():
    subprocess.run(
        [sys.executable, "-c", "import sys, emfit.model.latent.chain; sys.exit('numba' in sys.modules)"], check=True
    )


def test_a_processor_with_short_vectors_gets_the_same_answers():
    chosen = "constant and (recursion_in_logs or one_by_one)"
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", __file__, "-k", chosen]
    subprocess.run(command, env=os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}, check=True)


def test_simulation_follows_the_chain():
    transitions = np.array([[0.7, 0.3, 0], [0, 0.5, 0.5], [0.1, 0, 0.9]])
    path = simulate(np.array([0.0, 0, 1]), transitions, Chunk((), np.empty((0, 100_000))), np.random.default_rng(0))
    counts = np.bincount(3 * path[:-1] + path[1:], minlength=9).reshape(3, 3)
    assert path[0] == 2
    assert_array_equal(counts == 0, transitions == 0)
    assert_allclose(counts / counts.sum(axis=1, keepdims=True), transitions, atol=0.015)


def test_a_simulated_row_is_reached_by_its_own_transitions():
    targets = np.random.default_rng(0).integers(3, size=50)
    transitions = np.broadcast_to(np.eye(3)[:, targets], (3, 3, 50))
    rows = Chunk((), np.empty((0, 50)), starts=np.array([20]))
    path = simulate(np.eye(3)[2], lambda _: transitions, rows, np.random.default_rng(0), log(np.eye(3)[0]))
    assert_array_equal(path, [*targets[:20], 2, *targets[21:]])
