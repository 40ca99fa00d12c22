"""The model that a fit begins from: a blank one for the search, or the user's own."""

from collections.abc import Sequence

import numpy as np

from emfit.errors import EmfitError, UsageError, suggestion
from emfit.fitting import survey
from emfit.fitting.options import Options, Task
from emfit.fitting.plan import Block, Plan
from emfit.model.chunks import Chunk, Dataset
from emfit.model.families import family_named
from emfit.model.families.base.covariance import distinct_structures
from emfit.model.latent.noise import NoisyMixture
from emfit.model.model import Model
from emfit.modelfile.fitted import Fitted


def blank_model(task: Task, blocks: Sequence[Block], sample: Chunk) -> Model:
    """One component that covers the data."""
    families = (block.family.guess(sample.cells(block.columns), sample.counts, **block.fields) for block in blocks)
    return calibrated(Model(task.latent, tuple(families)), sample)


def calibrated(model: Model, sample: Chunk) -> Model:
    blocks = (block.calibrated(sample.cells(block.columns), sample.counts) for block in model.blocks)
    return Model(model.latent, tuple(blocks))


def variants(blank: Model, options: Options, sample: Chunk) -> dict[str | None, Model]:
    """The blank model under each covariance structure that is to be tried."""
    if not options.auto:
        return {None: blank}
    return {name: calibrated(blank.restructured(name), sample) for name in distinct_structures(blank.width)}


def with_noise(model: Model, data: Dataset) -> Model:
    if isinstance(model.latent, NoisyMixture):
        return model
    if counted := [block for block in model.blocks if block.discrete]:
        raise UsageError(f"--noise is a uniform density, which does not suit the {counted[0].name} family.")
    box = survey.bounding_box(data, model.columns)
    with np.errstate(all="ignore"):
        density = float(np.exp(-np.log(np.ptp(box, axis=1)).sum()))
    if not 0 < density < np.inf:
        raise EmfitError("--noise needs a bounding box whose volume is neither 0 nor vast. Rescale or drop columns.")
    weights = np.append(0.95 * model.latent.shares, 0.05)
    return Model(NoisyMixture(weights=weights, density=density, box=tuple(map(tuple, box.tolist()))), model.blocks)


def three_coins(blank: Model, numbers: tuple[float, ...]) -> Model:
    """The start π, p, q."""
    if len(numbers) != 3 or not all(0 <= number <= 1 for number in numbers) or len(blank.blocks) > 1:
        raise UsageError(
            "--init takes a model file, or for one column of coins three chances π,p,q such as 0.4,0.6,0.7."
        )
    pi, *coins = numbers
    model = blank.resized(2)
    return Model(
        model.latent.updated(weights=np.array([pi, 1 - pi])), (model.blocks[0].updated(probabilities=np.array(coins)),)
    )


def check_start(plan: Plan, start: Fitted) -> None:
    """The start decides k, the columns and the families. Options may repeat what it says, but not contradict it."""
    task, options, model = plan.task, plan.options, start.model
    families = {column: type(block) for block in model.blocks for column in block.columns}
    if model.latent.name != task.latent.name:
        raise EmfitError(f"The --init model is a {model.latent.title}, which `emfit {task.name}` does not fit.")
    if task.family and set(families.values()) != {family_named(task.family)}:
        raise EmfitError(f"`emfit {task.name}` fits the {task.family} family alone. For this --init, use `emfit mix`.")
    asked = {column: family or plan.default or families.get(column) for column, family in plan.named.items()}
    trials = {getattr(block, "trials", None) or block.columns[-1] for block in model.blocks}
    contradictions = {
        "--columns or --family": any(families.get(column, 0) is not family for column, family in asked.items())
        or (options.columns and set(families) - set(asked) - {options.trials})
        or (plan.default and plan.default not in families.values()),
        "--exclude": set(options.exclude) & set(families),
        "--trials": options.trials and options.trials not in trials,
        "--covariance": options.covariance and not any("covariance" in b.setting_names() for b in model.blocks),
    }
    for option, contradicts in contradictions.items():
        if contradicts:
            raise UsageError(f"{option} contradicts the --init model, which sets the columns and families. Drop it.")


def prepared_start(model: Model, options: Options, sample: Chunk) -> Model:
    if options.k and model.k not in options.k:
        raise UsageError(f"-k contradicts --init, which has k = {model.k}. Drop -k.")
    known = [name for part in model.parts for name in part.declared()]
    for name in options.fix:
        if name not in known:
            raise UsageError(f"--fix: the model has no parameter {name!r}. {suggestion(name, known)}")
    if options.covariance:
        model = model.restructured(options.covariance)
    return calibrated(model, sample).transform(lambda part: part.conformed()).fixing(frozenset(options.fix))
