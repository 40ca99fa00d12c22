"""Which plots a model gets, and in what order."""

from emfit.model.latent.markov import Markov
from emfit.report.plots.digest import Digest
from emfit.report.plots.histograms import histograms
from emfit.report.plots.pairs import pairs
from emfit.report.plots.profiles import profiles
from emfit.report.plots.residuals import checks
from emfit.report.plots.search import criterion, trace
from emfit.report.plots.series import over_time
from emfit.report.plots.style import Section
from emfit.report.plots.transitions import transitions


def sections(digest: Digest) -> list[Section]:
    fitted, latent = digest.fitted, digest.fitted.model.latent
    candidates = [
        *([over_time(digest)] if digest.timelines else []),
        histograms(digest),
        pairs(digest),
        profiles(digest),
        *([transitions(latent)] if isinstance(latent, Markov) else []),
        *checks(digest),
        trace(fitted),
        criterion(fitted),
    ]
    return [section for section in candidates if section.plots]
