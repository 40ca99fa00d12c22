"""Plots as bytes: one at a time for the page, or all in one figure. The same plots give the same bytes."""

import re
import warnings
from base64 import b64decode, b64encode
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from io import BytesIO
from typing import Any

from matplotlib import style
from matplotlib.figure import Figure, FigureBase
from matplotlib.font_manager import fontManager
from matplotlib.patches import Patch
from PIL import Image

from emfit.report.plots.style import Key, Plot, Section

_WIDTH = 4.4  # inches, of a plot that is not wide
_MOST_KEYS = 60
_PALETTE = 128  # colours
_UNDATED: dict[str, dict[str, Any]] = {
    "png": {"Software": None},
    "svg": {"Date": None, "Creator": None, "Format": None, "Type": None},
    "pdf": {"CreationDate": None},
}
# For the scripts that matplotlib's own font lacks, where one of these is installed.
_FALLBACK_FONTS = ("Noto Sans CJK JP", "Noto Sans CJK SC", "Microsoft YaHei", "Malgun Gothic", "Arial Unicode MS")
_STYLE = {
    "axes.formatter.limits": (-4, 7),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "figure.constrained_layout.h_pad": 0.06,
    "figure.constrained_layout.w_pad": 0.08,
    "font.size": 9,
    "legend.frameon": False,
    "svg.fonttype": "none",  # text stays text, so that a browser draws it in any script
    "svg.hashsalt": "emfit",
    "text.parse_math": False,
}


def svg(plot: Plot) -> bytes:
    with _styled():
        figure = Figure((_WIDTH * (2 if plot.wide else 1), plot.height), layout="constrained")
        _draw(plot, figure)
        return _compact(_saved(figure, "svg"))


def _compact(image: bytes) -> bytes:
    """Without indents, with coordinates to a tenth of a point, and with few-coloured bitmaps."""

    def rounded(coordinates: re.Match[bytes]) -> bytes:
        return re.sub(rb"(\.\d)\d+|\s(?=\s)", rb"\1", coordinates[0])

    def paletted(encoded: re.Match[bytes]) -> bytes:
        file = BytesIO()
        Image.open(BytesIO(b64decode(encoded[1]))).quantize(_PALETTE).save(file, "png")
        return b'xlink:href="data:image/png;base64,' + b64encode(file.getvalue())

    # Each pattern begins inside a tag, where no user's text can be.
    image = re.sub(rb'<path d="[^"]*|<use [^>]*', rounded, re.sub(rb">\n *<", b"><", image))
    return re.sub(rb'(?<=<image )xlink:href="data:image/png;base64,([^"]*)', paletted, image)


def whole_figure(sections: Sequence[Section], format: str) -> bytes:
    """As "png", "svg" or "pdf"."""
    key = {label: colour for section in sections for label, colour in section.key.items()}
    rows = _rows([plot for section in sections for plot in section.plots])
    columns = max(2, *map(len, rows))
    keys_across = int(_WIDTH * columns / (0.6 + 0.075 * max(map(len, key))))
    heights = [0.15 + 0.22 * -(-min(len(key), _MOST_KEYS) // keys_across)]
    heights += [max(plot.height for plot in row) for row in rows]
    with _styled():
        figure = Figure((_WIDTH * columns, sum(heights)), layout="constrained")
        grid = figure.add_gridspec(len(heights), columns, height_ratios=heights)
        _legend(figure.add_subfigure(grid[0, :]), key, keys_across)
        for i, row in enumerate(rows, 1):
            for j, plot in enumerate(row):
                _draw(plot, figure.add_subfigure(grid[i, :] if plot.wide else grid[i, j]))
        return _saved(figure, format)


def _rows(plots: Sequence[Plot]) -> list[list[Plot]]:
    small = [plot for plot in plots if not plot.wide]
    across = 2 if len(small) in (2, 4) else 3
    return [[plot] for plot in plots if plot.wide] + [small[i : i + across] for i in range(0, len(small), across)]


def _legend(figure: FigureBase, key: Key, across: int) -> None:
    labels = list(key)[:_MOST_KEYS]
    figure.legend([Patch(color=key[label]) for label in labels], labels, loc="center", ncols=across, handlelength=1)


def _draw(plot: Plot, figure: FigureBase) -> None:
    figure.suptitle(plot.title, size=9.5, weight="bold")
    plot.draw(figure)


def _saved(figure: Figure, format: str) -> bytes:
    file = BytesIO()
    figure.savefig(file, format=format, dpi=100, metadata=_UNDATED[format])
    return file.getvalue()


@contextmanager
def _styled() -> Iterator[None]:
    """Whatever the user's matplotlibrc says."""
    installed = {font.name for font in fontManager.ttflist}
    fonts = ["DejaVu Sans", *(name for name in _FALLBACK_FONTS if name in installed), "sans-serif"]
    with style.context(["default", _STYLE, {"font.family": fonts}]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        yield
