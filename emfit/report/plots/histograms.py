"""Each column's histogram, under the fitted components."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase
from matplotlib.ticker import MaxNLocator

from emfit.arrays import Floats
from emfit.fitting.summary import cutoffs
from emfit.model.latent.base import NOISE
from emfit.report.plots.digest import Digest
from emfit.report.plots.style import INK, PALE, Plot, Section, colour, component_key, label, of_all, short
from emfit.report.plots.variables import Variable

_CURVE_POINTS = 300
_MOST_CONDITIONS = 400  # rows over which a conditional distribution is averaged
_MOST_LABELLED_CUTOFFS = 5


def histograms(digest: Digest) -> Section:
    shown = digest.numeric
    some = of_all(len(shown), sum(not variable.symbols for variable in digest.variables))
    caption = (
        f"Grey bars count the rows. Each colour is what one {digest.fitted.model.latent.noun} expects, and black is"
        " their sum, which follows the bars if the model fits."
    )
    if cuts := cutoffs(digest.fitted.model) or []:
        caption += " A dashed line is a cut-off: there the likeliest component changes."
    plots = [Plot(f"Histogram of {short(each.name, 20)}{some}", partial(_draw, digest, each, cuts)) for each in shown]
    return Section("Histograms", caption, plots, component_key(digest.fitted) | {"Whole model": INK, "Data": PALE})


def expected_rows(digest: Digest, variable: Variable, edges: Floats) -> Floats:
    """(k + 1, bins): the rows that each component, and last any noise, expects between the edges."""
    rows = digest.sample.rows
    seen = np.flatnonzero(~np.isnan(variable.values(rows)))
    conditions = rows.pick(np.random.default_rng(0).permutation(seen)[:_MOST_CONDITIONS])
    below = variable.marginal(conditions if len(seen) else None).cdf(edges[:, None, None]).mean(axis=-1).T
    chances = np.diff(np.vstack([digest.shares[:, None] * below, digest.noise(variable, edges)]))
    return chances * digest.bins[variable].total


def _draw(digest: Digest, variable: Variable, cuts: list[float], figure: FigureBase) -> None:
    axes, bins, discrete = figure.subplots(), digest.bins[variable], variable.block.base.discrete
    width = bins.edges[1] - bins.edges[0]
    if discrete:
        edges, scale = bins.edges, 1.0
        axes.bar(edges[:-1] + width / 2, bins.counts, 0.85 * width, color=PALE)
        axes.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))
    else:
        edges = np.linspace(bins.edges[0] - width, bins.edges[-1] + width, _CURVE_POINTS)
        scale = width * (_CURVE_POINTS - 1) / (edges[-1] - edges[0])
        axes.stairs(bins.counts, bins.edges, fill=True, color=PALE)
    x, expected = edges[:-1] + np.diff(edges) / 2, expected_rows(digest, variable, edges) * scale
    # A component that sits on one value would otherwise flatten all the rest.
    top = 1.14 * max(bins.counts.max(), min(expected.sum(axis=0).max(), 1.5 * bins.counts.max()))
    _curves(axes, x, expected, top, discrete)
    _cutoffs(axes, [cut for cut in cuts if edges[0] < cut < edges[-1]], width)
    beyond = f"\n{bins.beyond:,.6g} off the axis: values span {bins.extent[0]:.4g} to {bins.extent[1]:.4g}"
    axes.set(xlabel=label(variable) + beyond * bool(bins.beyond), ylabel="Rows", ylim=(0, top))
    axes.set_xlim(edges[0], edges[-1])
    axes.locator_params("y", integer=True)


def _curves(axes: Axes, x: Floats, expected: Floats, top: float, discrete: bool) -> None:
    *components, noise = expected
    marker, thickness = ("o", 0.7) if discrete else ("", 1.6)
    axes.plot(x, expected.sum(axis=0), color=INK, marker=marker, markersize=4.5, linewidth=min(thickness, 1.1))
    for component, curve in enumerate(components):
        axes.plot(x, curve, color=colour(component), marker=marker, markersize=3.5, linewidth=thickness)
        if len(components) > 2 and curve.max() > top / 100:
            peak = x[curve.argmax()], min(curve.max(), 0.92 * top)
            axes.annotate(str(component), peak, (0, 3), textcoords="offset points", ha="center", fontsize=8)
    if noise.any():
        axes.plot(x, noise, color=colour(NOISE))


def _cutoffs(axes: Axes, cuts: list[float], bin_width: float) -> None:
    for cut in cuts:
        axes.axvline(cut, color=INK, linestyle="--", linewidth=0.8)
        if len(cuts) <= _MOST_LABELLED_CUTOFFS:
            digits = 2 + int(np.log10(max(10 * abs(cut) / bin_width, 1)))
            place = (cut, 1), (2, -2), ("data", "axes fraction"), "offset points"
            axes.annotate(f"{cut:.{digits}g}", *place, rotation=90, va="top", fontsize=8)
