import threading

import numpy as np
import pytest

from emfit.model.cells import distinct
from emfit.model.chunks import Chunk, join
from emfit.parallel import ordered_map, threads


@pytest.mark.parametrize("levels", [[0, 1, 2, np.nan], [-1, 0, np.nan], [0.5, 1e300, -2.5]])
def test_collapsing_loses_nothing(levels):
    rng = np.random.default_rng(0)
    values, weights = rng.choice(levels, (2, 500)), rng.random(500)
    chunk = Chunk(("a", "b"), values, weights).merged()
    assert chunk.entries == len(levels) ** 2
    assert np.array_equal(chunk.by_row(chunk.values), values, equal_nan=True)
    assert chunk.weights[chunk.index[0]] == pytest.approx(weights[chunk.index == chunk.index[0]].sum())


def test_rows_with_other_labels_stay_apart():
    labels = np.resize([0, 1, -1], 30)
    chunk = Chunk(("a",), np.ones((1, 30)), labels=labels).merged()
    assert np.array_equal(chunk.labels[chunk.index], labels)


def test_distinct_gives_first_examples():
    examples, kinds = distinct(np.array([[7.0, 3, 7, 3, 5]]))
    assert (examples.tolist(), kinds.tolist()) == ([1, 4, 0], [2, 0, 2, 0, 1])


def test_joined_windows_keep_their_sequences():
    chunk = Chunk(("a",), np.arange(10.0)[None], starts=np.array([0, 4]))
    joined = join([chunk.window(2, 6), chunk.window(8, 10)])
    assert (joined.values.tolist(), joined.starts.tolist()) == ([[2, 3, 4, 5, 8, 9]], [0, 2, 4])


def test_threads_keep_the_order_and_nest():
    def job(i):
        assert set(ordered_map(lambda _: threading.get_ident(), range(3))) == {threading.get_ident()}
        return i * i

    with threads(3):
        assert list(ordered_map(job, range(100), ahead=2)) == [i * i for i in range(100)]


def test_a_failure_in_a_thread_is_raised():
    with threads(2), pytest.raises(ZeroDivisionError):
        list(ordered_map(lambda i: 1 / (i - 5), range(10)))
