"""The options of the fitting commands."""

from collections.abc import Collection
from typing import Any

from emfit.cli.frame import Decorator, option, together
from emfit.cli.options import INPUT, files_argument, output_options, reading_options, resource_options
from emfit.model.families import NAMES


def _value(metavar: str, help: str, **settings: Any) -> dict[str, Any]:
    return {"metavar": metavar, "help": help, **settings}


def _flag(help: str) -> dict[str, Any]:
    return {"is_flag": True, "help": help}


_GROUPS = {
    "Model": {
        "criterion": _value("NAME", "What chooses among several k: bic (default), aic or icl."),
        "family": _value(
            "[COLS=]NAME",
            f"The family of all columns, or of those named. Repeatable. One of {', '.join(NAMES)}.",
            multiple=True,
        ),
        "covariance": _value(
            "NAME", "full (default), tied, diag, spherical, one of mclust's names EII to VVV, or auto to choose."
        ),
        "noise": _flag("Add a uniform component for outliers."),
    },
    "Columns": {
        "columns": _value("A,B", "Use only these columns.", multiple=True),
        "exclude": _value("A,B", "Leave these columns out.", multiple=True),
        "successes": _value("COL", "The column that counts successes."),
        "trials": _value("COL|N", "The column that counts trials, or one number for every row."),
        "weights": _value("COL", "Frequency weights: a weight of 3 is the row three times."),
        "labels": _value("COL", "Known components for some rows, empty for the rest."),
    },
    "Search": {
        "init": _value("MODEL", "Start from this model file, and only from there.", type=INPUT),
        "fix": _value("NAMES", "Hold these parameters, such as means, at their --init values.", multiple=True),
        "starts": _value("N", "How many starts to try. Default: more where they disagree.", type=int),
        "seed": _value("N", "The seed of the search. Default: 0.", type=int),
        "tol": _value("X", "Stop when less log-likelihood than this is left to gain. Default: 1e-6.", type=float),
        "max-iter": _value("N", "Stop after this many iterations.", type=int),
        "no-accelerate": _flag("Take textbook EM steps."),
    },
    "Insight": {
        "explain": _flag("Show the working of each step, from one start."),
        "se": _flag("Give standard errors."),
        "bootstrap": _value("B", "Give 95% intervals from B bootstrap replicates.", type=int),
        "lrt": _value("B", "Test each k against the next, with B bootstrap replicates.", type=int),
    },
}


def k_option(*aliases: str, help: str) -> Decorator:
    return option("-k", *aliases, "k", group="Model", metavar="N|A..B", help=help)


def fit_options(without: Collection[str], **changes: dict[str, Any]) -> Decorator:
    """All but -k and those that a command's Task refuses. Tasks need NumPy, which --help must not wait for."""
    offered = (
        option(f"--{name}", group=group, **settings | changes.get(name, {}))
        for group, options in _GROUPS.items()
        for name, settings in options.items()
        if name not in without
    )
    return together(
        files_argument,
        *offered,
        reading_options(without),
        resource_options,
        option("--scheduler", group="Resources", metavar="ADDRESS", help="Fit on a Dask cluster; local starts one."),
        output_options("table", "json", result="the model's JSON", verbose=True),
    )
