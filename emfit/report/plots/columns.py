"""The columns under the fitted components: histograms, pairs and item profiles."""

from collections.abc import Sequence
from functools import partial
from math import comb

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase
from matplotlib.ticker import MaxNLocator

from emfit.arrays import Floats, Ints
from emfit.fitting.summary import cutoffs
from emfit.model.families.base.elliptical import Elliptical
from emfit.model.latent.base import NOISE
from emfit.report.plots.digest import Digest, Variable
from emfit.report.plots.style import INK, PALE, Plot, Section, colour, component_key, label, of_all, short

_CURVE_POINTS = 300
_MOST_CONDITIONS = 400  # rows over which a conditional distribution is averaged
_MOST_LABELLED_CUTOFFS = 5
_MOST_PAIRED = 5
_MOST_POINTS = 3000  # in one panel
_MOST_POINTS_IN_ALL = 6000
_MOST_LINES = 48
_MARKERS = "os^Dv<>PX*hpd"


def histograms(digest: Digest) -> Section:
    shown = digest.numeric
    some = of_all(len(shown), sum(not variable.symbols for variable in digest.variables))
    caption = (
        f"Grey bars count the rows. Each colour is what one {digest.fitted.model.latent.noun} expects, and black is"
        " their sum, which follows the bars if the model fits."
    )
    if cuts := cutoffs(digest.fitted.model) or []:
        caption += " A dashed line is a cut-off: there the likeliest component changes."
    plots = [
        Plot(f"Histogram of {short(each.name, 20)}{some}", partial(_histogram, digest, each, cuts)) for each in shown
    ]
    return Section("Histograms", caption, plots, component_key(digest.fitted) | {"Whole model": INK, "Data": PALE})


def expected_rows(digest: Digest, variable: Variable, edges: Floats) -> Floats:
    """(k + 1, bins): the rows that each component, and last any noise, expects between the edges."""
    rows = digest.sample.rows
    seen = np.flatnonzero(~np.isnan(variable.values(rows)))
    conditions = rows.pick(np.random.default_rng(0).permutation(seen)[:_MOST_CONDITIONS])
    below = variable.marginal(conditions if len(seen) else None).cdf(edges[:, None, None]).mean(axis=-1).T
    probabilities = np.diff(np.vstack([digest.shares[:, None] * below, digest.noise(variable, edges)]))
    return probabilities * digest.bins[variable].total


def _histogram(digest: Digest, variable: Variable, cuts: list[float], figure: FigureBase) -> None:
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


def pairs(digest: Digest) -> Section:
    shown, sample, noun = digest.numeric[:_MOST_PAIRED], digest.sample, digest.fitted.model.latent.noun
    most = min(_MOST_POINTS, _MOST_POINTS_IN_ALL // max(1, comb(len(shown), 2)))
    picks = np.random.default_rng(0).permutation(sample.rows.rows)[:most]
    title = "Pairs" + of_all(len(shown), sum(not variable.symbols for variable in digest.variables))
    if len(picks) < sample.rows.rows or not sample.whole:
        title += f", a sample of {len(picks):,} rows"
    caption = f"Each point is a row, in the colour of its {noun}. A number marks the centre of a {noun}."
    if sum(isinstance(variable.block, Elliptical) for variable in shown) > 1:
        caption += f" Along either axis, an ellipse spans 95% of its {noun}."
    if any(variable.block.base.discrete for variable in shown):
        caption += " Counts are jittered."
    if any(digest.bins[variable].beyond for variable in shown):
        caption += " Values that are off the axis of their histogram are left out."
    draw = partial(_scatter_matrix, digest, shown, picks)
    plot = Plot(title, draw, 1.0 + 1.7 * len(shown), wide=True) if len(shown) > 2 else Plot(title, draw)
    return Section("Pairs of columns", caption, [plot] * (len(shown) > 1), component_key(digest.fitted))


def ellipses(across: Variable, up: Variable) -> Floats | None:
    """(k, 2, points): outlines whose shadow on each axis is the middle 95% of a component."""
    if not (isinstance(across.block, Elliptical) and isinstance(up.block, Elliptical)):
        return None
    correlations = np.zeros(across.block.k)
    if across.block is up.block:
        i, j, matrices = across.index, up.index, across.block.matrices
        correlations = matrices[:, i, j] / np.sqrt(matrices[:, i, i]) / np.sqrt(matrices[:, j, j])
    turn, outlines = np.linspace(0, 2 * np.pi, 65), []
    for variable, phase in ((across, 0.0), (up, np.arccos(correlations.clip(-1, 1))[:, None])):
        low, high = variable.marginal().interval(0.95)
        outlines.append((low + high) / 2 + (high - low) / 2 * np.cos(turn + phase))
    return np.stack(outlines, axis=1)


def _scatter_matrix(digest: Digest, shown: Sequence[Variable], picks: Ints, figure: FigureBase) -> None:
    rng, size = np.random.default_rng(0), len(shown) - 1
    jitter = {each: rng.uniform(-0.3, 0.3, len(picks)) * each.block.base.discrete for each in shown}
    values = {each: each.values(digest.sample.rows)[picks] + jitter[each] for each in shown}
    colours = [colour(owner) for owner in digest.sample.owners[picks]]
    grid = figure.add_gridspec(size, size)
    for row, up in enumerate(shown[1:]):
        for column, across in enumerate(shown[: row + 1]):
            axes = figure.add_subplot(grid[row, column])
            axes.set(xlim=_limits(digest, across), ylim=_limits(digest, up))
            area, many = np.clip(3000 / len(picks), 3, 12), len(picks) * size**2 > 1500
            axes.scatter(values[across], values[up], area, colours, alpha=0.7, linewidths=0, rasterized=many)
            _components(axes, across, up, many)
            axes.set(xlabel=label(across, 24), ylabel=label(up, 24))
            axes.locator_params(nbins=4 if size > 1 else 6)
            axes.label_outer()


def _limits(digest: Digest, variable: Variable) -> tuple[float, float]:
    low, high = digest.bins[variable].edges[[0, -1]]
    return low - (high - low) / 15, high + (high - low) / 15


def _components(axes: Axes, across: Variable, up: Variable, rasterized: bool) -> None:
    outlines = ellipses(across, up)
    for component, outline in enumerate([] if outlines is None else outlines):
        axes.plot(*outline, color=colour(component), linewidth=1.3, rasterized=rasterized)
    plate = {"facecolor": "white", "alpha": 0.6, "linewidth": 0, "pad": 0.5}
    for component, centre in enumerate(zip(across.centres, up.centres, strict=True)):
        axes.annotate(str(component), centre, ha="center", va="center", size=8, weight="bold", bbox=plate)


def profiles(digest: Digest) -> Section:
    caption = (
        f"A marker is a symbol's probability in one {digest.fitted.model.latent.noun}, and a grey bar is its"
        " share of the data. The further apart the markers, the more the symbol tells."
    )
    items = digest.symbolic
    if any(len(item.symbols) == 2 for item in items) and len(items) > 1:
        caption += " Of two symbols only the second is shown: the first has the rest of the probability."
    shown = {item: _symbols_shown(digest, item) for item in items}
    lines = sum(map(len, shown.values()))
    title = "Item profiles" + of_all(len(items), sum(bool(variable.symbols) for variable in digest.variables))
    if any(len(codes) < len(item.symbols) > 2 for item, codes in shown.items()):
        title += ", commonest symbols"
    longest = max(map(len, _labels(shown)), default=0)
    plot = Plot(title, partial(_items, digest, shown), max(3.1, 0.9 + 0.19 * lines), wide=lines > 12 or longest > 16)
    return Section("Item profiles", caption, [plot] * bool(items), component_key(digest.fitted) | {"Data": PALE})


def _symbols_shown(digest: Digest, item: Variable) -> Ints:
    if len(item.symbols) == 2 and len(digest.symbolic) > 1:
        return np.array([1])
    return np.sort(np.argsort(-digest.bins[item].counts, kind="stable")[: _MOST_LINES // len(digest.symbolic)])


def _labels(shown: dict[Variable, Ints]) -> list[str]:
    return [
        f"{short(item.name, 18)}: " * (len(shown) > 1) + short(item.symbols[code], 18)
        for item, codes in shown.items()
        for code in codes
    ]


def _items(digest: Digest, shown: dict[Variable, Ints], figure: FigureBase) -> None:
    axes, labels = figure.subplots(), _labels(shown)
    lengths = np.array([len(codes) for codes in shown.values()])
    gaps = np.cumsum(lengths)[:-1] if lengths.max() > 1 else np.zeros(0, int)
    places = np.arange(len(labels)) + 0.5 * np.searchsorted(gaps, np.arange(len(labels)), "right")
    observed = [digest.bins[item].counts[codes] / digest.bins[item].total for item, codes in shown.items()]
    axes.barh(places, np.concatenate(observed), 0.7, color=PALE)
    probabilities = np.hstack([item.symbol_probabilities()[:, codes] for item, codes in shown.items()])
    for component, profile in enumerate(probabilities):
        line = np.insert([profile, places], gaps, np.nan, axis=1)
        marker = _MARKERS[component % len(_MARKERS)]
        axes.plot(*line, color=colour(component), marker=marker, markersize=5, linewidth=0.8, clip_on=False)
    axes.set_yticks(places, labels)
    axes.set(xlabel="Probability", ylabel="Column: symbol" if len(shown) > 1 else short(next(iter(shown)).name))
    axes.set(xlim=(0, min(1.0, axes.get_xlim()[1])), ylim=(places[-1] + 0.7, -0.7))
