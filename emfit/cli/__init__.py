"""The command line. Each command is a module with a `command`, and imports anything heavy only when it runs."""

import gc
import os
from importlib import import_module
from typing import Any

import click

from emfit.cli.failures import handled
from emfit.cli.frame import SETTINGS, write_examples
from emfit.errors import suggestion

SECTIONS = {
    "Fit a model": ("gmm", "hmm", "coin", "mix"),
    "Use a model": ("predict", "score", "sample", "forecast", "impute", "show", "report"),
}
COMMANDS = tuple(name for names in SECTIONS.values() for name in names)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_module(f"{__name__}.{cmd_name}").command if cmd_name in COMMANDS else None

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in COMMANDS and not ctx.resilient_parsing:
            ctx.fail(f"There is no command {args[0]!r}. {suggestion(args[0], COMMANDS)}")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, names in SECTIONS.items():
            commands = {name: self.get_command(ctx, name) for name in names}
            with formatter.section(title):
                formatter.write_dl([(name, each.get_short_help_str(99)) for name, each in commands.items() if each])

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        write_examples(formatter, self.epilog)

    def invoke(self, ctx: click.Context) -> Any:
        with handled():
            return super().invoke(ctx)


@click.group(
    "emfit",
    cls=_Commands,
    context_settings=SETTINGS,
    epilog="""
    emfit gmm data.csv -k 2
    emfit hmm seq.txt --states 3
    emfit gmm data.csv | emfit predict - data.csv > labelled.csv
    emfit gmm --help
    """,
)
@click.version_option(package_name="emfit", message="emfit %(version)s")
def cli() -> None:
    """Fit mixtures and hidden Markov models by expectation-maximisation.

    A fit prints tables to a terminal, and the model as JSON to a pipe or to -o. The other commands take that model.
    """


def main() -> None:
    # emfit runs its own threads. BLAS would start idle ones of its own as NumPy loads.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports make many objects that never die, and sweeping them is much of a short run.
    gc.set_threshold(200_000)
    try:
        cli(prog_name="emfit")
    finally:
        gc.freeze()
