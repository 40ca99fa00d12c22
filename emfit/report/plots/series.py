"""A chain: its values over time, above the states and their probabilities; and its transitions."""

from functools import partial
from math import ceil, log10

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from emfit.arrays import Floats, Ints
from emfit.model.latent.markov import Markov
from emfit.report.plots.digest import MOST_SEQUENCES, Digest, Stretches, Variable
from emfit.report.plots.style import INK, PALE, Plot, Section, colour, component_key, label, of_all, short

_MOST_SYMBOLS = 30
_NAMED_SHARE = 0.07  # of the axis
_MOST_WRITTEN = 8  # states whose probabilities fit in the cells


def over_time(digest: Digest) -> Section:
    caption = (
        "Values have the colour of their state on the likeliest path, which the strip repeats. Below it, the height of"
        " each colour is that state's probability given all the data: mixed colours mean doubt."
    )
    if digest.timelines[0].thinned:
        caption += " The whole series is drawn in stretches: their extremes, a sample of values, and average states."
    if (sequences := len(digest.data.sequence_names)) > 1:
        marked = "; dashed lines part them" * (sequences <= MOST_SEQUENCES)
        caption += f" The {sequences:,} sequences are laid end to end{marked}."
    if any(digest.bins[variable].beyond for variable in digest.timelines[0].variables):
        caption += " A triangle is a value far off the axis."
    plots = []
    for timeline in digest.timelines:
        # Thinned, symbols would be solid lines.
        most = 0 if timeline.thinned else _MOST_SYMBOLS
        heights = {each: max(1.6, 0.13 * len(each.symbols)) for each in timeline.variables if len(each.symbols) <= most}
        title = "States over time" if timeline is digest.timelines[0] else f"The first {timeline.length} steps"
        title += of_all(len(heights), len(digest.variables)) if heights else ""
        draw = partial(_draw, digest, timeline, heights)
        plots.append(Plot(title, draw, 2.2 + sum(heights.values()), wide=True))
    return Section("States over time", caption, plots, component_key(digest.fitted))


def _draw(digest: Digest, timeline: Stretches, heights: dict[Variable, float], figure: FigureBase) -> None:
    panels = figure.subplots(len(heights) + 2, sharex=True, height_ratios=[*heights.values(), 0.25, 1])
    starts = timeline.starts
    for axes, variable in zip(panels, heights, strict=False):
        _values(axes, digest, variable, timeline)
    _stack(panels[-2], timeline, timeline.visits)
    _stack(panels[-1], timeline, timeline.probabilities)
    panels[-2].set(ylabel="Path", yticks=[])
    panels[-1].set(ylabel="Probability", yticks=[0, 0.5, 1], xlim=(-0.5, timeline.length - 0.5))
    _steps(panels[-1], digest, timeline.length)
    if len(digest.data.sequence_names) > 1 and len(starts) <= MOST_SEQUENCES:
        for axes in panels:
            axes.vlines(starts[1:] - 0.5, 0, 1, INK, "--", linewidth=0.7, transform=axes.get_xaxis_transform())
        _name_sequences(panels[0], digest, starts, timeline.length)
    figure.align_ylabels(panels)


def _values(axes: Axes, digest: Digest, variable: Variable, timeline: Stretches) -> None:
    positions, values, states = timeline.points(variable)
    many = len(values) * len(timeline.variables) > 500
    if variable.symbols:
        axes.set_yticks(range(len(variable.symbols)), [short(symbol, 12) for symbol in variable.symbols])
        axes.set_ylim(len(variable.symbols) - 0.5, -0.5)
    else:
        values = _within_axis(axes, digest, variable, positions, values)
    if not (variable.symbols or timeline.thinned):
        line = np.insert([positions, values], timeline.starts[1:], np.nan, axis=1)
        axes.plot(*line, color=PALE, linewidth=0.7, zorder=1, rasterized=many)
    area, colours = np.clip(3000 / len(values), 3, 16), [colour(int(state)) for state in states]
    axes.scatter(positions, values, area, colours, linewidths=0, rasterized=many)
    axes.set_ylabel(label(variable, 20).replace(" (", "\n("))


def _within_axis(axes: Axes, digest: Digest, variable: Variable, positions: Floats, values: Floats) -> Floats:
    """Wild values are drawn at the edge, in a triangle."""
    low, high = digest.bins[variable].edges[[0, -1]]
    for wild, edge, marker in ((values < low, low, "v"), (values > high, high, "^")):
        axes.plot(positions[wild], np.full(wild.sum(), edge), marker, color=INK, fillstyle="none", markersize=8)
    return values.clip(low, high)


def _stack(axes: Axes, timeline: Stretches, sums: Floats) -> None:
    """Each colour runs down to the floor, under the next, so that no seam shows between them."""
    tops = np.cumsum(sums / np.diff(timeline.edges), axis=0)
    for state in reversed(range(len(tops))):
        x, top = np.repeat(timeline.edges - 0.5, 2)[1:-1], np.repeat(tops[state], 2)
        axes.fill_between(x, top, color=colour(state), linewidth=0, rasterized=tops.size > 600)
    axes.set_ylim(0, 1)


def _steps(axes: Axes, digest: Digest, length: int) -> None:
    time = digest.time
    steps = MaxNLocator(5 if time else 8, steps=[1, 2, 5, 10], integer=True).tick_values(0, length - 1)
    ticks = sorted({int(step) for step in steps if 0 <= step < length})
    if time:
        axes.set_xticks(ticks, [short(digest.data.cell(tick, time), 20) for tick in ticks])
    else:
        axes.set_xticks(ticks)
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    axes.set_xlabel(short(time or "Step"))


def _name_sequences(axes: Axes, digest: Digest, starts: Ints, length: int) -> None:
    """Above those that are long enough to hold a name."""
    for name, start, steps in zip(digest.data.sequence_names, starts, np.diff(starts, append=length), strict=False):
        if steps >= _NAMED_SHARE * length:
            text = short(name, int(100 * steps / length))
            axes.text(start + (steps - 1) / 2, 1.03, text, ha="center", size=8, transform=axes.get_xaxis_transform())


def transitions(chain: Markov) -> Section:
    caption = (
        "Each row gives the probabilities of the next state, from one state. A dark diagonal means that states last;"
        " a dark cell elsewhere is a common move."
    )
    return Section("Transitions", caption, [Plot("Transition matrix", partial(_matrix, chain.transitions))], {})


def _written(probability: float, k: int) -> str:
    """A rare move is what ends a long stay, so where there is room it is not rounded to 0, nor the stay to 1."""
    if k > 4:
        return f"{probability:.2f}"
    gap = min(probability, 1 - probability)
    return f"{probability:.{max(3, ceil(-log10(gap))) if gap > 1e-7 else 0}f}"


def _matrix(matrix: Floats, figure: FigureBase) -> None:
    axes = figure.subplots()
    image = axes.imshow(matrix, cmap="Blues", vmin=0, vmax=1, aspect="auto", interpolation="none")
    figure.colorbar(image, label="Probability")
    axes.set(xlabel="To state", ylabel="From state")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(15, integer=True, min_n_ticks=1))
    if len(matrix) <= _MOST_WRITTEN:
        for (row, column), probability in np.ndenumerate(matrix):
            text, ink = _written(probability, len(matrix)), "white" if probability > 0.6 else INK
            axes.text(column, row, text, ha="center", va="center", color=ink, size=8)
