"""Arguments and options that several commands share. Values are checked where they are used, as they are for Python.

@subcommand("score", "emfit score fit.json new.csv")
@model_argument
@files_argument
@reading_options()
@resource_options
@output_options("table", "json")
def command(model: str, files: tuple[str, ...], output: Output, **options: Any) -> None:
    ...  # with reading_of(options), output.progress, and `with output.text() as stream`
"""

from collections.abc import Callable, Collection
from dataclasses import fields
from functools import wraps
from typing import TYPE_CHECKING, Any

import click

from emfit.cli.frame import Callback, Decorator, option, together
from emfit.cli.output import Output
from emfit.errors import UsageError
from emfit.report.log import reporting

if TYPE_CHECKING:
    from emfit.data import Reading

INPUT = click.Path(readable=False, allow_dash=True)  # the type of all that is read, and so that -o may not overwrite

model_argument: Decorator = click.argument("model", type=INPUT)
files_argument: Decorator = click.argument("files", metavar="FILE...", nargs=-1, required=True, type=INPUT)

_READING: dict[str, dict[str, Any]] = {
    "id": {"metavar": "COL", "help": "The column that says which sequence a row belongs to."},
    "time": {"metavar": "COL", "help": "The column to sort by: numbers or dates."},
    "transform": {"metavar": "NAME", "help": "Apply log, diff, logreturn or asinh[:COFACTOR] to the values first."},
    "na": {"metavar": "TEXT", "multiple": True, "help": "One more spelling of a missing value. Repeatable."},
    "sheet": {"metavar": "NAME", "help": "The sheet of a workbook."},
    "layout": {"type": click.Choice(["table", "lines"]), "help": "Read text as a table, or as one sequence a line."},
    "separator": {"metavar": "CHAR", "help": "What separates cells: a character, tab or space."},
    "decimal": {"metavar": "CHAR", "help": "The decimal mark: a point or a comma."},
    "encoding": {"metavar": "NAME", "help": "The text encoding, such as utf-8 or cp1252."},
    "header": {"metavar": "LINE", "type": int, "help": "The line that holds the column names; 0 if none does."},
    "date_order": {"metavar": "ORDER", "help": "The order of day, month and year: dmy, mdy or ymd."},
}


def reading_options(without: Collection[str] = ()) -> Decorator:
    """An option for each field of `Reading`."""
    wanted = {name.replace("_", "-"): settings for name, settings in _READING.items() if name not in without}
    return together(*(option(f"--{name}", group="Reading", **settings) for name, settings in wanted.items()))


def reading_of(options: dict[str, Any]) -> "Reading":
    """The reading options among a command's keywords."""
    from emfit.data import Reading

    return Reading(**{each.name: options[each.name] for each in fields(Reading) if each.name in options})


resource_options = together(
    option("--threads", group="Resources", metavar="N", type=int, help="Cores to use. Default: all."),
    option("--memory", group="Resources", metavar="SIZE", help="Keep data beyond this size, such as 500MB, on disk."),
)


def output_options(*formats: str, result: str = "the result", verbose: bool = False) -> Decorator:
    """-o and -q, with --format and --json if there are formats. The command gets them as one `output`."""
    offered = [option("-o", "--output", group="Output", metavar="PATH", type=_OUTPUT, help=f"Write {result} here.")]
    if formats:
        offered.append(option("--format", group="Output", type=click.Choice(formats), help="The form of the output."))
    if "json" in formats:
        offered.append(option("--json", group="Output", is_flag=True, help="Short for --format json."))
    offered.append(option("-q", "--quiet", group="Output", is_flag=True, help="Report only warnings and errors."))
    if verbose:
        offered.append(option("-v", "--verbose", group="Output", is_flag=True, help="Log every iteration."))
    return together(*offered, _with_output)


_OUTPUT = click.Path(readable=False, allow_dash=True)


def _with_output(callback: Callback) -> Callable[..., Any]:
    @wraps(callback)
    def run(
        output: str | None,
        quiet: bool,
        format: str | None = None,
        json: bool = False,
        verbose: bool = False,
        **others: Any,
    ) -> Any:
        if json and format not in (None, "json"):
            raise UsageError(f"--json and --format {format} contradict each other. Drop one.")
        if quiet and verbose:
            raise UsageError("-q and -v contradict each other. Drop one.")
        with reporting(quiet) as progress:
            to = Output(None if output == "-" else output, "json" if json else format, quiet, verbose, progress)
            to.check(_inputs(click.get_current_context()))
            return callback(output=to, **others)

    return run


def _inputs(ctx: click.Context) -> list[str]:
    values = [ctx.params.get(param.name or "") for param in ctx.command.params if param.type is INPUT]
    inputs = [each for value in values for each in (value if isinstance(value, tuple) else [value]) if each]
    if inputs.count("-") > 1:
        raise UsageError("Standard input (-) can be read only once.")
    return inputs
