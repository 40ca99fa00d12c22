"""What commands are declared with: Click's decorators, with options in groups and examples in the help."""

from collections.abc import Callable
from inspect import cleandoc
from typing import Any

import click

Callback = Callable[..., Any]
Decorator = Callable[[Callback], Callback]

SETTINGS = {"help_option_names": ["-h", "--help"]}


class Option(click.Option):
    def __init__(self, *args: Any, group: str = "Options", **settings: Any) -> None:
        super().__init__(*args, **settings)
        self.group = group


class Command(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            if hint := self._where_to_find(error.option_name, ctx):
                ctx.fail(f"emfit {self.name} has no option {error.option_name}. {hint}")
            raise

    def _where_to_find(self, name: str, ctx: click.Context) -> str | None:
        """If other commands have this option: which, and what it is called here."""
        group = ctx.find_root().command
        if not isinstance(group, click.Group):
            return None
        commands = filter(None, (group.get_command(ctx, each) for each in group.list_commands(ctx)))
        owners = {f"emfit {each.name}": param.opts for each in commands for param in each.params if name in param.opts}
        if not owners:
            return None
        *others, last = owners
        own = {spelling for param in self.params for spelling in param.opts}
        alias = next((spelling for spelling in owners[last] if spelling in own), None)
        listed = f"{', '.join(others)} and {last}" if others else last
        return f"It belongs to {listed}." + (f" Here, give {alias}." if alias else "")

    def grouped_options(self, ctx: click.Context) -> dict[str, list[tuple[str, str]]]:
        """Each group's options, as (names, help). Click's own --help joins the last."""
        groups: dict[str, list[tuple[str, str]]] = {}
        group = "Options"
        for param in self.get_params(ctx):
            if isinstance(param, click.Option) and (record := param.get_help_record(ctx)):
                group = getattr(param, "group", group)
                groups.setdefault(group, []).append(record)
        return groups

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for group, records in self.grouped_options(ctx).items():
            with formatter.section(group):
                formatter.write_dl(records, col_max=24)

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        write_examples(formatter, self.epilog)


def write_examples(formatter: click.HelpFormatter, examples: str | None) -> None:
    with formatter.section("Examples"):
        for line in cleandoc(examples or "").strip().splitlines():
            formatter.write(f"  {line}\n")


def subcommand(name: str, *examples: str) -> Callable[[Callback], Command]:
    """Declare a command. The first sentence of its docstring is its line in `emfit --help`."""
    return click.command(name, cls=Command, epilog="\n".join(examples))


def option(*names: str, **settings: Any) -> Decorator:
    """`click.option`, which also takes the `group` to list it under."""
    return click.option(*names, cls=Option, **settings)


def together(*decorators: Decorator) -> Decorator:
    """Several decorators as one, in the order in which they would be written."""

    def decorate(callback: Callback) -> Callback:
        for decorator in reversed(decorators):
            callback = decorator(callback)
        return callback

    return decorate
