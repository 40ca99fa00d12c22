"""Whether to trust the fit: its pseudo-residuals, the climb of the likelihood and the choice of k.

A pseudo-residual is a value's place in the model's forecast of it, as a normal score. Under the right model they are
independent and standard normal, whatever the family.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.figure import FigureBase
from matplotlib.ticker import MaxNLocator
from scipy.special import betaincinv, ndtr, ndtri

from emfit.arrays import Floats, Ints
from emfit.modelfile.fitted import Fitted
from emfit.report.plots.digest import Digest, Variable
from emfit.report.plots.style import INK, Plot, Section, colour, of_all, short

_MOST_COLUMNS = 4
_MOST_POINTS = 120
_MOST_LAGS = 30
_FURTHEST = 7.0  # in standard deviations; further out, a cumulative probability is lost in rounding
_BAND = "#e6e6e6"
_MARKERS = "os^Dv"


def checks(digest: Digest) -> list[Section]:
    shown = (digest.numeric or (digest.symbolic if digest.timelines else []))[:_MOST_COLUMNS]
    residuals = {each: pseudo_residuals(digest, each) for each in shown}
    residuals = {each: values for each, values in residuals.items() if np.isfinite(values).sum() > 2}
    some = of_all(len(residuals), sum(not variable.symbols for variable in digest.variables))
    what = "A pseudo-residual is a value's place in the model's distribution, as a normal score."
    if digest.timelines:
        what = "A pseudo-residual is a value's place in the forecast from the steps before it, as a normal score."
    if any(each.block.base.discrete for each in shown):
        what += " A count or a symbol gets a random place within its own probability."
    if not digest.sample.whole:
        what += f" These are from a sample of {digest.sample.rows.rows:,} rows."
    normal = "If the model fits, the points follow the line, mostly in the 95% band. Steep ends mean heavy tails."
    plots = [
        Plot(f"Q-Q plot of {short(each.name, 20)}{some}", partial(_qq, values)) for each, values in residuals.items()
    ]
    sections = [Section("Residuals", f"{what} {normal}", plots, {})]
    if digest.timelines:
        caption = (
            "The correlation of pseudo-residuals some steps apart in one sequence. About 1 in 20 leaves the band by"
            " chance; more, or a tall one, is dependence that the states do not explain."
        )
        draw = partial(_autocorrelation, digest.sample.rows.starts)
        plots = [
            Plot(f"Residual autocorrelation of {short(each.name, 20)}", partial(draw, z))
            for each, z in residuals.items()
        ]
        sections.append(Section("Autocorrelation", caption, plots, {}))
    return sections


def pseudo_residuals(digest: Digest, variable: Variable) -> Floats:
    """One for each row of the sample; NaN where the value is missing."""
    values = variable.values(digest.sample.rows)
    x = np.nan_to_num(values)
    place = _at_most(digest, variable, x)
    if variable.block.base.discrete:
        rng = np.random.default_rng(digest.variables.index(variable) + 1)
        place -= rng.random(len(x)) * (place - _at_most(digest, variable, x - 1))
    return np.where(np.isnan(values), np.nan, ndtri(place.clip(ndtr(-_FURTHEST), ndtr(_FURTHEST))))


def _at_most(digest: Digest, variable: Variable, x: Floats) -> Floats:
    below = variable.marginal(digest.sample.rows).cdf(x)
    below = np.where(np.abs(below - 0.5) > 0.5 + 1e-9, below % 1, below)  # an angle's gains 1 with each turn
    return np.asarray((digest.sample.forecasts * below).sum(axis=0) + digest.noise(variable, x))


def autocorrelations(residuals: Floats, starts: Ints, lags: int) -> tuple[Floats, Floats]:
    """At lags from 1, over the pairs that lie in one run and are both observed; and the number of such pairs."""
    runs = np.searchsorted(starts, np.arange(len(residuals)), "right")
    standard = (residuals - np.nanmean(residuals)) / (np.nanstd(residuals) or 1.0)
    sums, pairs = np.zeros((2, lags))
    for lag in range(1, lags + 1):
        products = (standard[lag:] * standard[:-lag])[runs[lag:] == runs[:-lag]]
        sums[lag - 1], pairs[lag - 1] = np.nansum(products), np.isfinite(products).sum()
    pairs[pairs == 0] = np.nan
    return sums / pairs, pairs


def _qq(residuals: Floats, figure: FigureBase) -> None:
    axes, ordered = figure.subplots(), np.sort(residuals[~np.isnan(residuals)])
    n = len(ordered)
    scores, ranks = ndtri((np.arange(n) + 0.5) / n), np.arange(n)
    if n > _MOST_POINTS:  # evenly spaced along the axis, which keeps every point of the tails
        ranks = np.unique(np.searchsorted(scores, np.linspace(scores[0], scores[-1], _MOST_POINTS)))
    low, high = (ndtri(betaincinv(ranks + 1, n - ranks, tail)) for tail in (0.025, 0.975))
    axes.fill_between(scores[ranks], low, high, color=_BAND, linewidth=0)
    axes.plot(scores[[0, -1]], scores[[0, -1]], color=INK, linewidth=0.7)
    axes.plot(scores[ranks], ordered[ranks], "o", color=INK, markersize=2.6, markeredgewidth=0)
    capped = f" (capped at ±{_FURTHEST:g})" * bool(np.abs(ordered).max() > _FURTHEST - 0.01)
    axes.set(xlabel="Normal quantile", ylabel=f"Pseudo-residual{capped}")


def _autocorrelation(starts: Ints, residuals: Floats, figure: FigureBase) -> None:
    axes, longest = figure.subplots(), np.diff(starts, append=len(residuals)).max()
    lags = np.arange(1, np.clip(longest // 3, 1, _MOST_LAGS) + 1)
    correlations, pairs = autocorrelations(residuals, starts, len(lags))
    band = np.repeat(1.96 / np.sqrt(pairs), 2)
    sides = np.repeat(lags, 2) + np.tile([-0.5, 0.5], len(lags))
    axes.fill_between(sides, -band, band, color=_BAND, linewidth=0)
    axes.vlines(lags, 0, correlations, color=INK, linewidth=1.8)
    axes.axhline(0, color=INK, linewidth=0.7)
    axes.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))
    axes.set(xlabel="Lag, in steps", ylabel="Autocorrelation", xlim=(0.3, lags[-1] + 0.7))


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
