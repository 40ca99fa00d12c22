"""`emfit sample`"""

import logging
import secrets

from emfit.cli.options import model_argument, option, output_options, subcommand
from emfit.cli.output import Output


@subcommand("sample", "emfit sample fit.json -n 1000 --seed 1 --with-labels > simulated.csv")
@model_argument
@option("-n", group="Sampling", metavar="N", type=int, required=True, help="How many rows.")
@option("--seed", group="Sampling", metavar="N", type=int, help="Default: a fresh one, which is printed.")
@option("--with-labels", group="Sampling", is_flag=True, help="Add each row's component or state.")
@output_options("csv", "json")
def command(model: str, n: int, seed: int | None, with_labels: bool, output: Output) -> None:
    """Simulate data from a model.

    The rows are in the data's own units. Those of a hidden Markov model form one sequence.
    """
    from emfit.apply.sample import sampled_rows
    from emfit.modelfile.reading import read_model
    from emfit.parallel import threads

    fitted = read_model(model)
    if seed is None:
        seed = secrets.randbelow(2**32)
        logging.getLogger("emfit").info("Seed %d. Give --seed %d to draw these rows again.", seed, seed)
    with threads():
        output.rows(sampled_rows(fitted, n, seed, with_labels))
