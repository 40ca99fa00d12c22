"""What is gathered for the plots, and what they show."""

from contextlib import contextmanager
from dataclasses import replace
from itertools import combinations
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from pytest import approx
from scipy import special, stats

from emfit.apply.opening import applying
from emfit.data import Reading
from emfit.errors import EmfitError
from emfit.inference.residuals import autocorrelations
from emfit.model.chunks import Chunk
from emfit.modelfile.reading import from_dict
from emfit.report.plots.columns import ellipses, expected_rows
from emfit.report.plots.digest import digest
from emfit.report.plots.render import sections, settle, svg, tick_labels, whole_figure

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
    assert found.sample.pseudo_residuals(*found.bins) == approx(stats.norm.ppf(places))
    assert found.owners.tolist() == [-1, 0, 0, 0, -1]
    assert "Noise (20%)" in sections(found)[0].key


def test_an_ellipse_is_a_contour_of_its_component():
    matrix = np.array([[4.0, -1.5], [-1.5, 1.0]])
    fitted = mixture([1.0], block("gaussian", "x", "y", means=[[1, 2]], covariances=[matrix.tolist()]))
    offsets = ellipses(*gathered(fitted, simulated(fitted, 20)).leading(2))[0].T - [1, 2]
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
    assert found.sample.pseudo_residuals(*found.bins) == approx(expected, nan_ok=True)
    assert found.starts.tolist() == starts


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
    residuals = found.sample.pseudo_residuals(variable)
    assert stats.kstest(residuals, "norm").pvalue > 0.005
    assert np.abs(autocorrelations(residuals, np.array([0]), 3)[0]).max() < 0.06
    if not variable.symbols:
        expected = expected_rows(found, variable, bins.edges).sum(axis=0)
        assert (np.abs(bins.counts - expected) < 4 * np.sqrt(expected) + 3).all()


def test_an_angle_has_one_residual_in_whichever_turn_it_is_written():
    fitted, angles = mixture([1.0], block("vonmises", means=[0], concentrations=[2])), np.array([-2.5, -0.4, 1.0])
    found = gathered(fitted, {"x": angles % (2 * np.pi)})
    assert found.sample.pseudo_residuals(*found.bins) == approx(stats.norm.ppf(stats.vonmises(2).cdf(angles)))


def test_a_wrong_chain_leaves_autocorrelation():
    data = simulated(chain(normal(0.0, 3.0)), 3000)
    found = gathered(chain(normal(0.0, 3.0), transitions=[[0.75, 0.25]] * 2), data)
    assert autocorrelations(found.sample.pseudo_residuals(*found.bins), np.array([0]), 1)[0][0] > 0.25


def test_autocorrelation_never_pairs_across_sequences():
    correlations, pairs = autocorrelations(np.array([1.0, 1, 1, -1, -1, -1, np.nan]), np.array([0, 3]), 3)
    assert correlations == approx([1, 1, np.nan], nan_ok=True)
    assert pairs[:2].tolist() == [4, 2]


def test_a_long_series_is_thinned_but_keeps_its_spikes_and_counts():
    fitted = chain(normal(0.0, 3.0))
    x = simulated(fitted, 150_000)["x"]
    x[140_001] = 9.5
    found = gathered(fitted, {"x": x})
    positions, values, *_ = found.series[0].points(*found.bins)
    assert len(values) < 4000
    assert values.tolist() == x[positions.astype(int)].tolist()
    assert {140_001, x.argmin()} <= set(positions)
    assert found.series[0].path.sum() == next(iter(found.bins.values())).total == 150_000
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
    assert {"north", "south", "year", "1990", "x", "(log)"} <= {*shown}


@pytest.mark.filterwarnings("error")
def test_names_stay_text():
    name = r"$\cost$ 身高 𓀀<b> 1.25"
    fitted = mixture([0.5, 0.5], normal(0.0, 3.0, column=name), names=["_low", "$\\x$\x07"])
    plots = sections(gathered(fitted, {name: [0.1, 0.4, 2.8, 3.3]}))
    assert name in texts(svg(plots[0].plots[0]))
    assert {name, "0: _low (50%)", r"1: $\x$\x07 (50%)"} <= {*texts(whole_figure(plots, "svg"))}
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


def test_the_columns_that_separate_the_components_are_the_ones_drawn():
    gaps = {"a": 0, "b": 0, "c": 3, "d": 0, "e": 2, "f": 4, "g": 1.5, "h": 6}
    fitted = mixture([0.25, 0.75], *(normal(0.0, gap, column=name) for name, gap in gaps.items()))
    found = gathered(fitted, data := pd.DataFrame(simulated(fitted, 4000)))
    assert [each.name for each in found.leading(5)] == list("cefgh")
    (axes,) = drawn(plots_of(found)["Profile of means"])
    _, first, second = (line.get_xdata() for line in axes.lines)
    assert first == approx(-data.mean() / data.std(), abs=0.1)
    assert second == approx((pd.Series(gaps) - data.mean()) / data.std(), abs=0.1)
    assert {"Component 0 (25%)", "Component 1 (75%)"} <= {*sections(found)[0].key}


def test_a_survey_has_a_panel_for_each_question():
    answers = {"symbols": ["no", "unsure", "yes"], "probabilities": [[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]]}
    fitted = mixture([0.5, 0.5], *(block("categorical", name, **answers) for name in "abcd"))
    panels = drawn(plots_of(gathered(fitted, simulated(fitted, 50)))["Item profiles"])
    assert [axes.get_title() for axes in panels] == list("abcd")
    assert [list(line.get_xdata()) for line in panels[3].lines] == answers["probabilities"]


def test_many_short_sequences_lie_side_by_side():
    paths = [[0, 0, 1], [1, 1, 1], [0, 0]] * 5
    columns = {"who": np.repeat(range(15), list(map(len, paths))), "x": 20.0 * np.concatenate(paths)}
    plots = plots_of(gathered(chain(normal(0.0, 20.0), input={"id": "who"}), columns))
    assert "States over time" not in plots
    lanes, shares = drawn(plots["States by step"])
    assert lanes.images[0].get_array().filled(9).tolist() == [[0, 0, 9]] * 5 + [[0, 0, 1]] * 5 + [[1, 1, 1]] * 5
    outline = shares.collections[-1].get_paths()[0]  # of state 0, which two thirds are in until the last step
    assert outline.contains_points([(1, 0.65), (2, 0.65), (2, 0.68), (3, 0.02)]).tolist() == [True, True, False, False]


@pytest.mark.parametrize("transform", ["log", "logreturn"])
def test_the_original_series_stands_above_a_transformed_one(transform):
    prices = ["$1,200.50", "$1,100.00", "$900.25", "$950.00"]
    with opened(chain(normal(0.0, 7.0), input={"transform": transform}), {"x": prices}) as applied:
        original, *_ = drawn(plots_of(digest(applied))["States over time"])
    assert original.collections[0].get_offsets()[-3:, 1].tolist() == approx([1100, 900.25, 950])


def test_the_close_up_shows_the_latest_steps():
    fitted = chain(normal(0.0, 3.0))
    x = simulated(fitted, 2500)["x"]
    values, *_ = drawn(plots_of(gathered(fitted, {"x": x}))["The latest 300 steps"])
    assert values.collections[0].get_offsets().tolist() == np.column_stack([np.arange(2500), x])[-300:].tolist()


def test_tick_labels_never_overlap():
    fitted = mixture([1.0], normal(1234567.5, sd=0.001))
    figure = Figure((2, 0.9), layout="constrained")
    plots_of(gathered(fitted, simulated(fitted, 200)))["Histogram of x"].draw(figure)
    figure.axes[0].set_xticks(1234567.5 + np.arange(-2, 3) / 1000, ["a long label"] * 5)
    settle(figure)
    for axis in figure.axes[0].xaxis, figure.axes[0].yaxis:
        boxes = [label.get_window_extent() for label in tick_labels(axis)]
        assert 0 < len(boxes) < 5
        assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))


def lines_of(axes):
    return [line.get_xydata().T for line in axes.lines if line.get_linewidth() == 2]


def test_fitted_lines_run_through_values_adjusted_for_the_other_covariates():
    coefficients = {"terms": ["intercept", "u", "v"], "coefficients": [[[0, 1, 5]], [[50, -2, 5]]]}
    fitted = mixture([0.5, 0.5], block("gaussian", covariances=[[[0.01]]] * 2, **coefficients), format_version=2)
    u, v = np.random.default_rng(0).uniform(0, 4, (2, 80))
    x = np.where(np.arange(80) % 2, u, 50 - 2 * u) + 5 * v
    with opened(fitted, {"x": x, "u": u, "v": v}) as applied:
        (axes,) = drawn(plots_of(digest(applied))["x against u"])
    for (across, up), (intercept, slope) in zip(lines_of(axes), [(0, 1), (50, -2)], strict=True):
        assert up[~np.isnan(up)] == approx(intercept + slope * across[~np.isnan(up)] + 5 * v.mean())
    assert axes.collections[0].get_offsets()[:, 1].tolist() == approx(x - 5 * (v - v.mean()))


def test_membership_against_a_covariate():
    head = {"format": "emfit-model", "format_version": 2, "model": "mixture", "k": 2, "emissions": [normal(0.0, 3.0)]}
    fitted = from_dict(head | {"membership": {"terms": ["intercept", "age"], "coefficients": [[0, 0], [-4, 0.1]]}})
    with opened(fitted, {"x": np.linspace(-1, 4, 30), "age": np.linspace(20, 70, 30)}) as applied:
        (axes,) = drawn(plots_of(digest(applied))["Membership against age"])
    age, second = lines_of(axes)[1]
    assert (age[0], age[-1]) == (20, 70)
    assert second == approx(special.expit(-4 + 0.1 * age))


def test_transitions_against_a_season_are_folded_onto_one_year():
    slopes = [[[0, 0, 0], [-1, 2, 0]], [[-2, 0, 0], [0, 0, 0]]]
    switching = {"terms": ["intercept", "sin(day,year)", "cos(day,year)"], "coefficients": slopes}
    head = {"format": "emfit-model", "format_version": 2, "model": "hmm", "k": 2, "start": [0.5, 0.5]}
    fitted = from_dict(head | {"switching": switching, "emissions": [normal(0.0, 3.0)]})
    days = pd.date_range("2020-01-01", periods=900).strftime("%Y-%m-%d")
    with opened(fitted, {"x": np.resize([0.1, 2.9, 3.2], 900), "day": days}) as applied:
        (axes,) = drawn(plots_of(digest(applied))["Switching against day"])
    day, leaving = next(line.get_xydata().T for line in axes.lines if line.get_label() == "0 → 1")
    assert day[-1] == 365.2425
    assert leaving == approx(special.expit(-1 + 2 * np.sin(2 * np.pi * day / 365.2425)))


def test_a_track_is_mapped_in_the_colours_of_its_states():
    steps = block("gamma", "step", shapes=[20, 20], scales=[0.05, 0.5])
    fitted = chain(steps, input={"track": "east,north"}, format_version=2)
    east = np.cumsum([0, 1, 1, 10, 10, 1.0])
    with opened(fitted, {"east": east, "north": np.zeros(6)}) as applied:
        (axes,) = drawn(plots_of(digest(applied))["Map"])
    moves = axes.collections[0]
    lengths = np.array([np.ptp(segment[:, 0]) for segment in moves.get_segments()])
    assert lengths.tolist() == [1, 1, 10, 10, 1]
    assert (moves.get_colors() != moves.get_colors()[0]).any(axis=1).tolist() == (lengths == 10).tolist()


def test_zeros_stand_apart_from_the_density():
    fitted = mixture([1.0], block("gamma", shapes=[2], scales=[3], zeros=[0.7]), format_version=2)
    found = gathered(fitted, data := simulated(fitted, 3000))
    ((variable, bins),) = found.bins.items()
    zeros, rest = drawn(plots_of(found)["Histogram of x"])
    assert (zeros.patches[0].get_height(), zeros.lines[0].get_ydata()[0]) == ((data["x"] == 0).sum(), approx(2100))
    assert rest.get_ylim()[1] < 200
    assert expected_rows(found, variable, bins.edges)[0] == approx(900 * np.diff(stats.gamma(2, 0, 3).cdf(bins.edges)))
    assert stats.kstest(found.sample.pseudo_residuals(variable), "norm").pvalue > 0.01


@pytest.mark.parametrize("sign", ["<", ">"])
def test_limits_that_vary_leave_normal_residuals_and_bars_that_match(sign):
    rng = np.random.default_rng(0)
    x, limits = rng.exponential(1, 4000), rng.uniform(0, 2, 4000)
    hidden = x < limits if sign == "<" else x > limits
    cells = np.where(hidden, np.char.add(sign, limits.astype(str)), x.astype(str))
    found = gathered(mixture([1.0], block("exponential", rates=[1])), {"x": cells})
    ((variable, bins),) = found.bins.items()
    assert (bins.apart.sum(), bins.total) == (hidden.sum(), 4000)
    assert stats.kstest(found.sample.pseudo_residuals(variable), "norm").pvalue > 0.01
    expected = expected_rows(found, variable, bins.edges)[0]
    assert (np.abs(bins.counts - expected) < 4 * np.sqrt(expected) + 3).all()
    assert ("Survival of x" in plots_of(found)) == (sign == ">")


def test_the_survival_curve_is_kaplan_and_meiers():
    found = gathered(mixture([1.0], block("exponential", rates=[0.2])), {"x": ["1", ">2", "3", "3", ">4", "6"]})
    (axes,) = drawn(plots_of(found)["Survival of x"])
    assert axes.lines[0].get_ydata() == approx([1, 5 / 6, 5 / 6, 5 / 12, 5 / 12, 0])
    assert axes.lines[-1].get_ydata() == approx(np.exp(-0.2 * axes.lines[-1].get_xdata()))
