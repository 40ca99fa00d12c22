"""Each component's chance of each symbol: the item profiles of latent classes."""

from functools import partial

import numpy as np
from matplotlib.figure import FigureBase

from emfit.arrays import Ints
from emfit.report.plots.digest import Digest
from emfit.report.plots.style import PALE, Plot, Section, colour, component_key, of_all, short
from emfit.report.plots.variables import Variable

_MOST_LINES = 48
_MARKERS = "os^Dv<>PX*hpd"


def profiles(digest: Digest) -> Section:
    caption = (
        f"A marker is the chance of a symbol in one {digest.fitted.model.latent.noun}, and a grey bar is that symbol's"
        " share of the data. The further apart the markers, the more the symbol tells."
    )
    items = digest.symbolic
    if any(len(item.symbols) == 2 for item in items) and len(items) > 1:
        caption += " Of two symbols only the second is shown: the first has the rest of the chance."
    shown = {item: _symbols_shown(digest, item) for item in items}
    lines = sum(map(len, shown.values()))
    title = "Item profiles" + of_all(len(items), sum(bool(variable.symbols) for variable in digest.variables))
    if any(len(codes) < len(item.symbols) > 2 for item, codes in shown.items()):
        title += ", commonest symbols"
    longest = max(map(len, _labels(shown)), default=0)
    plot = Plot(title, partial(_draw, digest, shown), max(3.1, 0.9 + 0.19 * lines), wide=lines > 12 or longest > 16)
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


def _draw(digest: Digest, shown: dict[Variable, Ints], figure: FigureBase) -> None:
    axes, labels = figure.subplots(), _labels(shown)
    lengths = np.array([len(codes) for codes in shown.values()])
    gaps = np.cumsum(lengths)[:-1] if lengths.max() > 1 else np.zeros(0, int)
    places = np.arange(len(labels)) + 0.5 * np.searchsorted(gaps, np.arange(len(labels)), "right")
    observed = [digest.bins[item].counts[codes] / digest.bins[item].total for item, codes in shown.items()]
    axes.barh(places, np.concatenate(observed), 0.7, color=PALE)
    chances = np.hstack([item.symbol_chances()[:, codes] for item, codes in shown.items()])
    for component, profile in enumerate(chances):
        line = np.insert([profile, places], gaps, np.nan, axis=1)
        marker = _MARKERS[component % len(_MARKERS)]
        axes.plot(*line, color=colour(component), marker=marker, markersize=5, linewidth=0.8, clip_on=False)
    axes.set_yticks(places, labels)
    axes.set(xlabel="Chance", ylabel="Column: symbol" if len(shown) > 1 else short(next(iter(shown)).name))
    axes.set(xlim=(0, min(1.0, axes.get_xlim()[1])), ylim=(places[-1] + 0.7, -0.7))
