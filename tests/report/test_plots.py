"""What is gathered for the plots, and what they show."""

from contextlib import contextmanager
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from pytest import approx
from scipy import stats

from emfit.apply.opening import applying
from emfit.data import Reading
from emfit.errors import EmfitError
from emfit.model.chunks import Chunk
from emfit.modelfile.reading import from_dict
from emfit.report.plots.checks import autocorrelations, pseudo_residuals
from emfit.report.plots.columns import ellipses, expected_rows
from emfit.report.plots.digest import digest
from emfit.report.plots.render import sections, svg, whole_figure

MOVES = np.array([[0.9, 0.1], [0.3, 0.7]])


def block(family, *columns, **parameters):
    return {"family": family, "columns": list(columns or ["x"]), **parameters}


def normal(*means, sd=1.0, column="x"):
    return block("gaussian", column, means=[[mean] for mean in means], covariances=[[[sd**2]]] * len(means))


def mixture(weights, *blocks, **more):
    head = {"format": "emfit-model", "format_version": 1, "model": "mixture", "k": len(weights)}
    return from_dict(head | {"weights": weights, "emissions": list(blocks)} | more)


def chain(*blocks, transitions=MOVES, **more):
    head = {"format": "emfit-model", "format_version": 1, "model": "hmm", "k": 2, "start": [0.2, 0.8]}
    return from_dict(head | {"transitions": np.array(transitions).tolist(), "emissions": list(blocks)} | more)


@contextmanager
def opened(fitted, columns, **options):
    with applying(fitted, [pd.DataFrame(columns)], Reading(), **options) as applied:
        yield applied


def gathered(fitted, columns, **options):
    with opened(fitted, columns, **options) as applied:
        return digest(applied)


def simulated(fitted, n):
    rng, model = np.random.default_rng(5), fitted.model
    owners, _ = model.latent.draw(Chunk((), np.empty((0, n))), rng)
    columns = {}
    for each in model.blocks:
        values = each.predictive().draw(owners, rng)
        columns |= zip(
            each.columns, np.array(each.symbols)[values.astype(int)] if each.symbolic else values, strict=True
        )
    return columns


def plots_of(found):
    return {plot.title: plot for section in sections(found) for plot in section.plots}


def drawn(plot):
    figure = Figure()
    plot.draw(figure)
    return figure.axes


def texts(image):
    return [each.text for each in ElementTree.fromstring(image).iterfind(".//{*}text")]


@pytest.mark.parametrize(("shift", "scale"), [(0, 1), (1.7e9, 1), (0, 1e-9)])
def test_bars_and_curves_in_any_units(shift, scale):
    x = shift + scale * np.random.default_rng(0).normal(1, 2, 500)
    found = gathered(mixture([0.3, 0.7], normal(shift, shift + 2 * scale, sd=scale)), {"x": x})
    ((variable, bins),) = found.bins.items()
    assert bins.counts.tolist() == np.histogram(x, bins.edges)[0].tolist()
    assert (bins.counts.sum(), len(bins.counts) > 20) == (500, True)
    edges = (bins.edges - shift) / scale
    assert expected_rows(found, variable, bins.edges)[1] == approx(350 * np.diff(stats.norm(2).cdf(edges)), abs=1e-3)


def test_rounded_values_give_every_bin_as_many_levels():
    (bins,) = gathered(mixture([1.0], normal(5.0)), {"x": np.tile(np.arange(120) / 10, 4)}).bins.values()
    assert len(set(bins.counts[:-1])) == 1


def test_a_wild_value_is_counted_and_leaves_the_axis_to_the_rest():
    found = gathered(mixture([1.0], normal(0.0)), {"x": [*np.linspace(-2, 2, 99), 1e9, np.nan]})
    (axes,) = drawn(plots_of(found)["Histogram of x"])
    assert axes.get_xlim() == approx((-2, 2), abs=0.7)
    assert "1 off the axis: values span -2 to 1e+09" in axes.get_xlabel()


def test_the_cut_off_of_a_model_written_by_hand():
    found = gathered(mixture([0.5, 0.5], normal(0.0, 3.0)), {"x": np.linspace(-2, 5, 50)})
    (axes,) = drawn(plots_of(found)["Histogram of x"])
    assert [line.get_xdata()[0] for line in axes.lines if line.get_linestyle() == "--"] == approx([1.5])


def test_a_weight_is_a_repeated_row():
    fitted, x, n = mixture([1.0], block("poisson", rates=[1.2])), [0, 1, 2, 3, 90], [30, 25, 14, 6, 0]
    found = gathered(fitted, {"x": x, "n": n}, weights="n")
    assert next(iter(found.bins.values())).counts.tolist() == n[:4]
    assert found.sample.rows.values[0].tolist() == np.repeat(x, n).tolist()


def test_successes_are_expected_from_each_rows_own_trials():
    trials = np.array([2, 2, 9, 9, 9, 4])
    fitted = mixture([1.0], block("binomial", "won", "played", probabilities=[0.4]))
    found = gathered(fitted, {"won": [0, 1, 2, 3, 4, 1, 3], "played": [*trials, np.nan]})
    ((variable, bins),) = found.bins.items()
    expected = stats.binom(trials, 0.4).pmf(np.arange(5)[:, None]).sum(axis=1)
    assert expected_rows(found, variable, bins.edges)[0] == approx(expected)


def test_noise_is_part_of_the_model():
    fitted = mixture([0.8], normal(0.0), noise={"weight": 0.2, "density": 0.05, "box": [[-10, 10]]})
    x = np.array([-9.0, -1, 0, 0.5, 8])
    found = gathered(fitted, {"x": x})
    places = 0.8 * stats.norm.cdf(x) + 0.2 * (x + 10) / 20
    assert pseudo_residuals(found, found.numeric[0]) == approx(stats.norm.ppf(places))
    assert found.sample.owners.tolist() == [-1, 0, 0, 0, -1]
    assert "Noise" in sections(found)[0].key


def test_an_ellipse_is_a_contour_of_its_component():
    matrix = np.array([[4.0, -1.5], [-1.5, 1.0]])
    fitted = mixture([1.0], block("gaussian", "x", "y", means=[[1, 2]], covariances=[matrix.tolist()]))
    offsets = ellipses(*gathered(fitted, simulated(fitted, 20)).numeric)[0].T - [1, 2]
    assert np.sqrt((offsets @ np.linalg.inv(matrix) * offsets).sum(axis=1)) == approx(stats.norm.ppf(0.975))


def test_forecast_residuals_across_chunks_gaps_and_sequences():
    x, starts = np.random.default_rng(1).normal(1, 2, 30), [0, 12, 20]
    x[5] = np.nan
    expected, ahead = [], None
    for step, value in enumerate(x):
        ahead = np.array([0.2, 0.8]) if step in starts else ahead
        expected.append(stats.norm.ppf(ahead @ stats.norm([0, 3]).cdf(value)))
        joint = ahead * np.nan_to_num(stats.norm([0, 3]).pdf(value), nan=1)
        ahead = joint / joint.sum() @ MOVES
    whole = Chunk(("x",), x[None], starts=np.array(starts))
    with opened(chain(normal(0.0, 3.0)), {"x": x}) as applied:
        chunks = [whole.window(first, stop) for first, stop in ((0, 7), (7, 20), (20, 30))]
        found = digest(replace(applied, read=replace(applied.read, chunks=chunks)))
    assert pseudo_residuals(found, found.numeric[0]) == approx(expected, nan_ok=True)
    assert found.timelines[0].starts.tolist() == starts


@pytest.mark.parametrize(
    "emission",
    [
        block("poisson", rates=[0.5, 4]),
        block("binomial", trials=3, probabilities=[0.2, 0.7]),
        block("categorical", symbols=["a", "b", "c"], probabilities=[[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]]),
        block("negbin", means=[1, 20], sizes=[2, 5]),
        block("t", means=[[0], [5]], scales=[[[1]], [[2]]], df=[3, 8]),
        block("gamma", shapes=[0.6, 9], scales=[1, 1]),
        block("lognormal", log_means=[0, 2], log_sds=[1, 0.3]),
        block("exponential", rates=[4, 0.2]),
        block("beta", alphas=[0.7, 9], betas=[3, 2]),
        block("vonmises", means=[-1, 3], concentrations=[4, 1]),
    ],
    ids=lambda emission: emission["family"],
)
def test_the_true_model_leaves_normal_independent_residuals_and_matches_the_bars(emission):
    fitted = chain(emission)
    found = gathered(fitted, simulated(fitted, 3000))
    ((variable, bins),) = found.bins.items()
    residuals = pseudo_residuals(found, variable)
    assert stats.kstest(residuals, "norm").pvalue > 0.005
    assert np.abs(autocorrelations(residuals, np.array([0]), 3)[0]).max() < 0.06
    if not variable.symbols:
        expected = expected_rows(found, variable, bins.edges).sum(axis=0)
        assert (np.abs(bins.counts - expected) < 4 * np.sqrt(expected) + 3).all()


def test_an_angle_has_one_residual_in_whichever_turn_it_is_written():
    fitted, angles = mixture([1.0], block("vonmises", means=[0], concentrations=[2])), np.array([-2.5, -0.4, 1.0])
    found = gathered(fitted, {"x": angles % (2 * np.pi)})
    assert pseudo_residuals(found, found.numeric[0]) == approx(stats.norm.ppf(stats.vonmises(2).cdf(angles)))


def test_a_wrong_chain_leaves_autocorrelation():
    data = simulated(chain(normal(0.0, 3.0)), 3000)
    found = gathered(chain(normal(0.0, 3.0), transitions=[[0.75, 0.25]] * 2), data)
    assert autocorrelations(pseudo_residuals(found, found.numeric[0]), np.array([0]), 1)[0][0] > 0.25


def test_autocorrelation_never_pairs_across_sequences():
    correlations, pairs = autocorrelations(np.array([1.0, 1, 1, -1, -1, -1, np.nan]), np.array([0, 3]), 3)
    assert correlations == approx([1, 1, np.nan], nan_ok=True)
    assert pairs[:2].tolist() == [4, 2]


def test_a_long_series_is_thinned_but_keeps_its_spikes_and_counts():
    fitted = chain(normal(0.0, 3.0))
    x = simulated(fitted, 150_000)["x"]
    x[140_001] = 9.5
    found = gathered(fitted, {"x": x})
    positions, values, _ = found.timelines[0].points(found.numeric[0])
    assert len(values) < 4000
    assert values.tolist() == x[positions.astype(int)].tolist()
    assert {140_001, x.argmin()} <= set(positions)
    assert found.timelines[0].visits.sum() == found.bins[found.numeric[0]].total == 150_000
    assert found.shares == approx([0.75, 0.25], abs=0.01)
    assert found.sample.rows.rows <= 20_000
    assert sum(len(svg(plot)) for plot in plots_of(found).values()) < 300_000


def test_the_sample_of_a_sorted_file_covers_all_of_it():
    found = gathered(mixture([0.5, 0.5], normal(0.0, 9.0)), {"x": np.linspace(0, 9, 200_000)})
    assert found.sample.rows.rows == approx(20_000, rel=0.03)
    assert np.quantile(found.sample.rows.values, [0.1, 0.9]) == approx([0.9, 8.1], abs=0.1)


def test_item_profiles_show_the_probabilities_over_the_shares():
    first = block("categorical", "a", symbols=["no", "yes"], probabilities=[[0.9, 0.1], [0.2, 0.8]])
    second = block("categorical", "b", symbols=["no", "yes"], probabilities=[[0.6, 0.4], [0.5, 0.5]])
    found = gathered(mixture([0.5, 0.5], first, second), {"a": ["yes", "no", "no", "no"], "b": ["yes", None] * 2})
    (axes,) = drawn(plots_of(found)["Item profiles"])
    assert [each.get_text() for each in axes.get_yticklabels()] == ["a: yes", "b: yes"]
    assert np.array([line.get_xdata() for line in axes.lines]) == approx(np.array([[0.1, 0.4], [0.8, 0.5]]))
    assert [bar.get_width() for bar in axes.patches] == approx([0.25, 1])


def test_the_criterion_has_a_line_for_each_structure():
    figures = {(1, "EII"): 9, (2, "EII"): 7, (1, "VVV"): 8, (2, "VVV"): 5}
    shared = {"log_likelihood": 0, "n_parameters": 1, "bic": 0}
    rows = [shared | {"k": k, "covariance": name, "aic": aic} for (k, name), aic in figures.items()]
    fitted = mixture([1.0], normal(0.0), fit={"criterion": "aic", "selection": rows})
    (axes,) = drawn(plots_of(gathered(fitted, {"x": [0.5]}))["AIC against k"])
    assert [list(line.get_ydata()) for line in axes.lines] == [[9, 7], [8, 5], [5]]


def test_titles_say_when_columns_are_left_out():
    fitted = mixture([1.0], *(normal(0.0, column=name) for name in "abcdefgh"))
    titles = plots_of(gathered(fitted, simulated(fitted, 30)))
    assert {"Pairs (5 of 8 columns)", "Histogram of a (6 of 8 columns)", "Q-Q plot of d (4 of 8 columns)"} <= {*titles}


def test_a_chain_has_its_times_sequences_and_transform_on_the_axes():
    fitted = chain(normal(0.0, 3.0), input={"id": "site", "time": "year", "transform": "log"})
    columns = {"site": ["north"] * 3 + ["south"] * 3, "year": [1990, 1991, 1992] * 2, "x": [1, 2, 30, 20, 1, 2]}
    with opened(fitted, columns) as applied:
        shown = texts(svg(plots_of(digest(applied))["States over time"]))
    assert {"north", "south", "year", "1990", "(log)"} <= {*shown}


@pytest.mark.filterwarnings("error")
def test_names_stay_text():
    name = r"$\cost$ 身高 𓀀<b> 1.25"
    fitted = mixture([0.5, 0.5], normal(0.0, 3.0, column=name), names=["_low", "$\\x$\x07"])
    plots = sections(gathered(fitted, {name: [0.1, 0.4, 2.8, 3.3]}))
    assert name in texts(svg(plots[0].plots[0]))
    assert {name, "0: _low", r"1: $\x$\x07"} <= {*texts(whole_figure(plots, "svg"))}
    assert whole_figure(plots, "png").startswith(b"\x89PNG")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("x", [[7.0], [0.0] * 5, [np.nan, 2.5, np.nan]], ids=["one", "constant", "gaps"])
def test_scant_data_is_still_drawn(x):
    fitted = chain(normal(0.0, 3.0), normal(0.0, 3.0, column="empty"))
    plots = sections(gathered(fitted, {"x": x, "empty": np.nan}))
    assert {"Transition matrix", "Histogram of x (1 of 2 columns)"} <= {*texts(whole_figure(plots, "svg"))}


def test_data_without_a_value_is_refused():
    with pytest.raises(EmfitError, match="nothing to plot"):
        gathered(mixture([1.0], normal(0.0)), {"x": [np.nan, np.nan], "other": [1, 2]})
