"""The fitting commands."""

import numpy as np

from emfit.fitting.options import Task
from emfit.model.latent.markov import Markov
from emfit.model.latent.mixture import Mixture

_MIXTURE = Mixture(weights=np.ones(1))
_MARKOV = Markov(start=np.ones(1), transitions=np.ones((1, 1)))
_OF_SEQUENCES = ("id", "time")

TASKS = {
    task.name: task
    for task in (
        Task("gmm", _MIXTURE, "numbers", ("family", "successes", "trials", *_OF_SEQUENCES), family="gaussian"),
        Task("hmm", _MARKOV, "numbers-else-text", ("weights", "noise")),
        Task("mix", _MIXTURE, "all", _OF_SEQUENCES),
        Task(
            "coin",
            _MIXTURE,
            "numbers",
            ("family", "covariance", "noise", "transform", *_OF_SEQUENCES),
            family="binomial",
            tosses=True,
            default_k=2,
        ),
    )
}
