"""Vector arithmetic against NumPy."""

import numpy as np
from numpy.testing import assert_array_equal, assert_array_max_ulp

from emfit.kernels.compiler import kernel
from emfit.kernels.simd import EXP_FLOOR, LANES, STRIP, add_totals, exp, load, load_strip, log, store, total


@kernel
def apply(x, exps, logs):
    """Both functions, by strips in the first line and by single numbers in the second."""
    for i in range(0, len(x), STRIP):
        store(exps, (0, i), exp(load_strip(x, i)))
        store(logs, (0, i), log(load_strip(x, i)))
    for i in range(len(x)):
        exps[1, i], logs[1, i] = exp(x[i]), log(x[i])


@kernel
def sum_lines(x, sums):
    add_totals(sums, 0, load(x, (0, 0)), load(x, (1, 0)), load(x, (2, 0)), load(x, (3, 0)))
    add_totals(sums, 4, load(x, (4, 0)), load(x, (5, 0)))
    add_totals(sums, 6, load(x, (6, 0)))
    sums[7] += total(load(x, (7, 0)))


def exps_and_logs(x):
    exps, logs = np.empty((2, 2, len(x)))
    apply(x, exps, logs)
    return exps, logs


def test_exp_and_log_are_right_to_rounding():
    x = np.concatenate([np.linspace(EXP_FLOOR, 709, 1000 * STRIP), np.linspace(-1, 1, 1000 * STRIP)])
    y = np.exp(x)
    for line in range(2):
        assert_array_max_ulp(exps_and_logs(x)[0][line], y, 2)
        assert_array_max_ulp(exps_and_logs(y)[1][line], np.log(y), 4)


def test_exp_and_log_keep_the_meaning_of_special_values():
    exps, logs = exps_and_logs(np.resize([0.0, np.nan, -np.inf, -1e300, -720.0], STRIP))
    assert_array_equal(exps[:, :5], [[1, np.nan, 0, 0, 0]] * 2)
    assert_array_equal(logs[:, :5], [[-np.inf, np.nan, np.nan, np.nan, np.nan]] * 2)


def test_totals_land_in_order():
    x, sums = np.arange(8.0 * LANES).reshape(8, LANES) ** 2, np.ones(8)
    sum_lines(x, sums)
    assert_array_equal(sums, 1 + x.sum(axis=1))
