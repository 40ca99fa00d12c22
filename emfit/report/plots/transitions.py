"""A chain's transition matrix."""

from functools import partial
from math import ceil, log10

import numpy as np
from matplotlib.figure import FigureBase
from matplotlib.ticker import MaxNLocator

from emfit.arrays import Floats
from emfit.model.latent.markov import Markov
from emfit.report.plots.style import INK, Plot, Section

_MOST_WRITTEN = 8  # states whose chances fit in the cells


def transitions(chain: Markov) -> Section:
    caption = (
        "Each row gives the chances of the next state, from one state. A dark diagonal means that states last;"
        " a dark cell elsewhere is a common move."
    )
    return Section("Transitions", caption, [Plot("Transition matrix", partial(_draw, chain.transitions))], {})


def _written(chance: float, k: int) -> str:
    """A rare move is what ends a long stay, so where there is room it is not rounded to 0, nor the stay to 1."""
    if k > 4:
        return f"{chance:.2f}"
    gap = min(chance, 1 - chance)
    return f"{chance:.{max(3, ceil(-log10(gap))) if gap > 1e-7 else 0}f}"


def _draw(matrix: Floats, figure: FigureBase) -> None:
    axes = figure.subplots()
    image = axes.imshow(matrix, cmap="Blues", vmin=0, vmax=1, aspect="auto", interpolation="none")
    figure.colorbar(image, label="Chance")
    axes.set(xlabel="To state", ylabel="From state")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(15, integer=True, min_n_ticks=1))
    if len(matrix) <= _MOST_WRITTEN:
        for (row, column), chance in np.ndenumerate(matrix):
            text, ink = _written(chance, len(matrix)), "white" if chance > 0.6 else INK
            axes.text(column, row, text, ha="center", va="center", color=ink, size=8)
