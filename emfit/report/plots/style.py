"""What the plots share: their description, their colours and their labels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from matplotlib.figure import FigureBase

from emfit.model.latent.base import NOISE
from emfit.modelfile.fitted import Fitted
from emfit.report.plots.digest import Variable
from emfit.report.terminal import inert

# Okabe and Ito's colours, then some of Paul Tol's. Both sets were designed for colour-blind readers.
_COLOURS = (
    *("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#332288"),
    *("#ddcc77", "#882255", "#44aa99", "#999933", "#aa4499", "#663300", "#117733"),
)
INK, GREY, PALE = "#222222", "#888888", "#d5d5d5"

Key = dict[str, str]  # labels, and the colours that they explain


@dataclass(frozen=True)
class Plot:
    title: str
    draw: Callable[[FigureBase], None]
    height: float = 3.1  # inches
    wide: bool = False  # whether it takes a row to itself


@dataclass(frozen=True)
class Section:
    title: str
    caption: str  # how to read the plots
    plots: Sequence[Plot]
    key: Key


def colour(component: int) -> str:
    return GREY if component == NOISE else _COLOURS[component % len(_COLOURS)]


def short(text: str, most: int = 32) -> str:
    """A user's text, fit for a label. The cut is in the middle, as long names often differ at their ends."""
    text = inert(text)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-((most - 1) // 2) :]}"


def label(variable: Variable, most: int = 32) -> str:
    return short(variable.name, most) + (f" ({variable.transform})" if variable.transform else "")


def component_key(fitted: Fitted) -> Key:
    noun, k = fitted.model.latent.noun.capitalize(), fitted.model.k
    key = {f"{j}: {short(fitted.names[j])}" if fitted.names else f"{noun} {j}": colour(j) for j in range(k)}
    return key | ({"Noise": colour(NOISE)} if fitted.model.latent.noise else {})


def of_all(shown: int, available: int, things: str = "columns") -> str:
    """Words for a title, if some were left out."""
    return f" ({shown} of {available:,} {things})" if shown < available else ""
