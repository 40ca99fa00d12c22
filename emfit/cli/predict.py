"""`emfit predict`"""

from typing import Any

from emfit.cli.options import data_options, model_and_files, opened, option, output_options, subcommand
from emfit.cli.output import Output


@subcommand(
    "predict",
    "emfit predict fit.json data.csv > labelled.csv",
    "emfit predict fit.json prices.csv --method filtered",
    "emfit predict fit.json genome.fa --format bed",
)
@model_and_files
@option(
    "--method",
    group="Hidden Markov models",
    metavar="NAME",
    help="viterbi (default): the likeliest path. smoothed: each row's likeliest state. filtered: uses no later row.",
)
@option("--segments", group="Hidden Markov models", is_flag=True, help="Merge runs into sequence,start,end,state.")
@data_options
@output_options("csv", "json", "bed")
def command(
    model: str, files: tuple[str, ...], method: str | None, segments: bool, output: Output, **options: Any
) -> None:
    """Label each row with its component or state.

    The rows of FILE are kept as typed, and gain the label and each component's probability. MODEL or FILE may be - for
    standard input.
    """
    from emfit.apply import predict
    from emfit.modelfile.reading import read_model

    fitted = read_model(model)
    predict.check_method(fitted.model, method)
    if merged := segments or output.format == "bed":
        predict.chain_of(fitted.model, "--segments" if segments else "--format bed")
    with opened(fitted, files, output, options) as applied:
        if merged:
            output.rows(predict.segments(applied, method, with_times=output.format != "bed"))
        else:
            output.rows(predict.predicted_rows(applied, method))
