"""`emfit impute`"""

from typing import Any

from emfit.cli import using
from emfit.cli.frame import subcommand
from emfit.cli.options import output_options, reading_of
from emfit.cli.output import Output


@subcommand("impute", "emfit impute fit.json gaps.csv > filled.csv")
@using.model_and_files
@using.data_options
@output_options("csv", "json")
def command(model: str, files: tuple[str, ...], output: Output, **options: Any) -> None:
    """Fill the missing cells of a table.

    Each missing cell in the model's columns gets its conditional mean, or its likeliest symbol. Every other cell
    stays as typed.
    """
    from emfit.apply.impute import check_impute, imputed_rows
    from emfit.modelfile.reading import read_model

    fitted = read_model(model)
    check_impute(fitted, reading_of(options))
    with using.opened(fitted, files, output, options) as applied:
        using.write(imputed_rows(applied), output)
