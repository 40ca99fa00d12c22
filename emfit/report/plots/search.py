"""How the fit was reached: the climb of the likelihood, and the choice of k."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from matplotlib.figure import FigureBase
from matplotlib.ticker import MaxNLocator

from emfit.modelfile.fitted import Fitted
from emfit.report.plots.style import INK, Plot, Section, colour, short

_MARKERS = "os^Dv"


def trace(fitted: Fitted) -> Section:
    values = fitted.report.get("trace", ())
    caption = "The log-likelihood of the winning run, at its start and after each iteration. It should level off."
    return Section("Likelihood", caption, [Plot("Likelihood trace", partial(_trace, values))] * (len(values) > 1), {})


def criterion(fitted: Fitted) -> Section:
    rows, name = fitted.report.get("selection", ()), fitted.report.get("criterion", "bic")
    name = name if all(name in row for row in rows) else "bic"
    caption = f"Each candidate's {name.upper()}. Lower is better, and the lowest is ringed. A gap under 2 means little."
    plot = Plot(f"{name.upper()} against k", partial(_criterion, rows, name))
    return Section("Choice of model", caption, [plot] * (len(rows) > 1), {})


def _trace(values: Sequence[float], figure: FigureBase) -> None:
    axes = figure.subplots()
    axes.plot(values, color=INK, marker="o" if len(values) <= 30 else "", markersize=3, linewidth=1.2)
    axes.set(xlabel="Iteration", ylabel="Log-likelihood")
    axes.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
    # A run that starts at the top moves only by rounding, which the axis must not blow up.
    low, high = axes.get_ylim()
    axes.set_ylim(min(low, high - 0.01), max(high, max(values) + 0.0005))
    axes.ticklabel_format(axis="y", useOffset=False, style="plain")


def _criterion(rows: Sequence[Mapping[str, Any]], name: str, figure: FigureBase) -> None:
    axes, lines = figure.subplots(), []
    structures = list(dict.fromkeys(row.get("covariance", "") for row in rows))
    for i, structure in enumerate(structures):
        points = sorted((row["k"], row[name]) for row in rows if row.get("covariance", "") == structure)
        ink, marker = colour(i) if len(structures) > 1 else INK, _MARKERS[i % len(_MARKERS)]
        lines += axes.plot(*zip(*points, strict=True), color=ink, marker=marker, markersize=3.5, linewidth=1)
    best = min(rows, key=lambda row: row[name])
    axes.plot(best["k"], best[name], "o", color=INK, fillstyle="none", markersize=12)
    axes.set(xlabel="k", ylabel=name.upper())
    axes.margins(0.07)
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
    axes.ticklabel_format(axis="y", useOffset=False, style="plain")
    if len(structures) > 1:
        names = [short(structure) for structure in structures]
        axes.legend(lines, names, loc="center left", bbox_to_anchor=(1, 0.5), fontsize=7.5, labelspacing=0.3)
