"""`emfit forecast`"""

from typing import Any

from emfit.cli.options import data_options, model_and_files, opened, option, output_options, subcommand
from emfit.cli.output import Output


@subcommand("forecast", "emfit forecast fit.json prices.csv --steps 5")
@model_and_files
@option("--steps", group="Forecasting", metavar="H", type=int, default=1, help="How far ahead. Default: 1.")
@data_options
@output_options("csv", "json", "table")
def command(model: str, files: tuple[str, ...], steps: int, output: Output, **options: Any) -> None:
    """Give a hidden Markov model's next states and values.

    For each step past the end of each sequence in FILE: the probability of each state, and each column's mean and 95%
    interval, or the probabilities of its symbols. The output is a table on a terminal, and CSV elsewhere.
    """
    from emfit.apply.forecast import check_forecast, forecast_rows
    from emfit.modelfile.reading import read_model
    from emfit.report.forecasts import forecast_table

    fitted = read_model(model)
    check_forecast(fitted.model, steps)
    with opened(fitted, files, output, options) as applied:
        if output.format == "table" or (output.format is None and output.to_terminal):
            output.tables([forecast_table(applied, steps)])
        else:
            output.rows(forecast_rows(applied, steps))
