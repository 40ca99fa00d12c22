from dataclasses import replace
from itertools import pairwise, product

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp

from emfit.arrays import log
from emfit.chunk import Chunk
from emfit.latent.chain import filtered, simulate, smooth, viterbi


class Problem:
    """A chain whose rows are symbols, with a table of log-densities for them."""

    def __init__(self, start, transitions, table, symbols, starts=(0,)):
        self.start, self.transitions = np.array(start, float), np.array(transitions, float)
        self.table, self.symbols, self.starts = np.array(table, float), np.array(symbols), np.array(starts)

    def densities(self, chunk):
        return self.table[..., chunk.values[0].astype(int)]

    def arguments(self, cuts=(), collapse=False):
        whole = Chunk(("x",), self.symbols[None].astype(float), starts=self.starts)
        chunks = [whole.window(first, stop) for first, stop in pairwise([0, *cuts, whole.rows])]
        if collapse:
            values = np.arange(self.table.shape[-1], dtype=float)[None]
            chunks = [replace(chunk, values=values, index=chunk.values[0].astype(np.uint16)) for chunk in chunks]
        return self.start, self.transitions, chunks, self.densities

    def smoothed(self, cuts=(), collapse=False, by_row=True):
        """The log-likelihood, responsibilities, first posteriors and pairs of all the chunks together."""
        parts = list(smooth(*self.arguments(cuts, collapse), lambda _, part: part, by_row))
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
        moves = np.where(begins, log(self.start)[paths], log(self.transitions)[np.roll(paths, 1, axis=-1), paths])
        return (moves + self.table[paths, self.symbols]).sum(axis=-1)

    def all_paths(self):
        return np.array(list(product(range(len(self.start)), repeat=len(self.symbols))))

    def enumerated(self):
        paths = self.all_paths()
        scores = self.score(paths)
        chances, visits = np.exp(scores - logsumexp(scores)), np.eye(len(self.start))[paths]
        shares = np.einsum("p,ptk->kt", chances, visits)
        rows = np.setdiff1d(np.arange(len(self.symbols)), self.starts)
        pairs = np.einsum("p,pti,ptj->ij", chances, visits[:, rows - 1], visits[:, rows])
        return logsumexp(scores), shares, shares[:, self.starts].sum(axis=1), pairs


def random_problem(k, rows, starts=(0,), seed=0, symbols=5, spread=1.5):
    rng = np.random.default_rng(seed)
    start, transitions = rng.dirichlet(np.ones(k)), rng.dirichlet(np.ones(k), k)
    return Problem(start, transitions, spread * rng.normal(size=(k, symbols)), rng.integers(symbols, size=rows), starts)


def assert_same(found, expected, tolerance=1e-9):
    for one, other in zip(found, expected, strict=True):
        assert_allclose(one, other, rtol=tolerance, atol=tolerance * 1e-3, equal_nan=False)


@pytest.mark.parametrize("k", [1, 2, 3, 5])
@pytest.mark.parametrize("starts", [(0,), (0, 2, 3), range(6)])
@pytest.mark.parametrize("cuts", [(), (3,), range(1, 6)])
def test_results_equal_the_enumeration_of_all_paths(k, starts, cuts):
    problem = random_problem(k, 6, starts)
    expected = problem.enumerated()
    for collapse in False, True:
        assert_same(problem.smoothed(cuts, collapse), expected)
        assert problem.score(problem.path(cuts, collapse)) == pytest.approx(problem.score(problem.all_paths()).max())
        steps = np.concatenate([steps for _, steps in filtered(*problem.arguments(cuts, collapse))])
        assert steps.sum() == pytest.approx(expected[0])


def test_simulation_follows_the_chain():
    transitions = np.array([[0.7, 0.3, 0], [0, 0.5, 0.5], [0.1, 0, 0.9]])
    path = simulate(np.array([0.0, 0, 1]), transitions, 100_000, np.random.default_rng(0))
    counts = np.bincount(3 * path[:-1] + path[1:], minlength=9).reshape(3, 3)
    assert path[0] == 2
    assert_array_equal(counts == 0, transitions == 0)
    assert_allclose(counts / counts.sum(axis=1, keepdims=True), transitions, atol=0.015)
