"""EM runs as the search sees them: candidates that can be ranked, compared and continued."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from emfit import em
from emfit.arrays import Floats
from emfit.model.chunks import Dataset
from emfit.model.model import Model, stack
from emfit.parallel import ordered_map
from emfit.search.acceleration import PASSES, Squarem

_BATCH_CELLS = 1 << 20  # entries × columns × components in one batch: enough to hide the cost of Python
_LARGEST_BATCH = 64


@dataclass(frozen=True, eq=False)
class Candidate:
    model: Model
    trace: Sequence[float] = ()  # empty until evaluated
    sizes: Floats = field(default_factory=lambda: np.empty(0))
    sound: bool = True
    converged: bool = False
    votes: int = 0  # the independent starts that led here

    @property
    def log_likelihood(self) -> float:
        return self.trace[-1]

    @property
    def iterations(self) -> int:
        return max(len(self.trace) - 1, 0)

    @property
    def rank(self) -> tuple[bool, float]:
        """Higher is better: any sound fit beats any collapsed one. Rounding error breaks no ties."""
        return self.sound, round(self.log_likelihood, 9)

    def resembles(self, other: "Candidate", within: float) -> bool:
        """Whether the components, in whatever order, have about the same sizes."""
        return all(abs(a - b) <= within * b for a, b in zip(sorted(self.sizes), sorted(other.sizes), strict=True))


@dataclass(frozen=True)
class Stepping:
    """How the user wants every run to step and stop."""

    accelerate: bool = True
    tolerance: float = em.DEFAULT_TOLERANCE
    max_iterations: int | None = None

    @property
    def cap(self) -> int:
        if self.max_iterations is not None:
            return self.max_iterations
        return 10_000 if self.accelerate else 100_000

    def step(self) -> em.Step[Model]:
        return Squarem() if self.accelerate else em.textbook


@dataclass(frozen=True)
class Climber:
    """Runs EM on one body of data."""

    data: Dataset
    entries: int
    stepping: Stepping
    row_weight: float = 1.0  # of one real row, where a sample's rows stand for many

    def finish(self, candidate: Candidate, watch: Callable[[Candidate], None] | None = None) -> Candidate:
        """Continue one run until the user's own rule stops it."""

        so_far: list[float] = []

        def report(point: em.Point[Model], trace: Sequence[Floats]) -> None:
            if watch:
                so_far.extend(map(float, trace[len(so_far) :]))
                watch(Candidate(point.parameters, so_far, point.sizes, votes=candidate.votes))

        history = [np.array(value) for value in candidate.trace[:-1]]
        point, stepping = self._evaluate(candidate.model), self.stepping
        run = em.run(self._evaluate, point, stepping.tolerance, stepping.cap, stepping.step(), report, history)
        model, sizes = run.point.parameters, run.point.sizes
        sound = bool(self._sound(run))
        return Candidate(model, tuple(map(float, run.trace)), sizes, sound, bool(run.converged), candidate.votes)

    def advance(self, candidates: Sequence[Candidate], cycles: int, tolerance: float) -> list[Candidate]:
        """Continue many runs, in batches, for up to `cycles` accelerated iterations or as many passes."""
        if not candidates:
            return []
        model = candidates[0].model
        d = len(model.columns)
        size = int(np.clip(_BATCH_CELLS // (max(self.entries, d) * d * model.k), 1, _LARGEST_BATCH))
        size -= size % 4 if size > 4 else 0  # a kernel may take four models in one vector
        batches = [candidates[first : first + size] for first in range(0, len(candidates), size)]
        iterations = cycles if self.stepping.accelerate else cycles * PASSES
        advanced = ordered_map(lambda batch: self._advance(batch, iterations, tolerance), batches)
        return [candidate for batch in advanced for candidate in batch]

    def _advance(self, batch: Sequence[Candidate], iterations: int, tolerance: float) -> list[Candidate]:
        allowed = self.stepping.cap - max(candidate.iterations for candidate in batch)
        point = self._evaluate(stack([candidate.model for candidate in batch]))
        run = em.run(self._evaluate, point, tolerance, min(iterations, allowed), self.stepping.step())
        traces, sound = np.nan_to_num(run.trace, nan=-np.inf, neginf=-np.inf).T.tolist(), self._sound(run)
        return [
            Candidate(
                run.point.parameters.member(i),
                (*candidate.trace[:-1], *traces[i]),
                run.point.sizes[i],
                bool(sound[i]),
                bool(run.converged[i]),
                candidate.votes,
            )
            for i, candidate in enumerate(batch)
        ]

    def _evaluate(self, model: Model) -> em.Point[Model]:
        return model.evaluate(self.data)

    def _sound(self, run: em.Run[Model]) -> Floats:
        model = run.point.parameters
        sound = model.k == 1 or ~model.collapsed(run.point.sizes / self.row_weight).any(axis=-1)
        return np.asarray(sound & np.isfinite(run.point.log_likelihood))
