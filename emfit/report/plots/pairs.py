"""The rows, two columns at a time, with each component's ellipse."""

from collections.abc import Sequence
from functools import partial
from math import comb

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase

from emfit.arrays import Floats, Ints
from emfit.model.families.base.elliptical import Elliptical
from emfit.report.plots.digest import Digest
from emfit.report.plots.style import Plot, Section, colour, component_key, label, of_all
from emfit.report.plots.variables import Variable

_MOST_COLUMNS = 5
_MOST_POINTS = 3000  # in one panel
_MOST_POINTS_IN_ALL = 6000


def pairs(digest: Digest) -> Section:
    shown, sample, noun = digest.numeric[:_MOST_COLUMNS], digest.sample, digest.fitted.model.latent.noun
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
    draw = partial(_draw, digest, shown, picks)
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


def _draw(digest: Digest, shown: Sequence[Variable], picks: Ints, figure: FigureBase) -> None:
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
