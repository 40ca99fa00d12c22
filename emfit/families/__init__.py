"""The distributions that a component can emit. Each module here is one family, found by its file name.

This file imports nothing heavy: `--help` lists the names.
"""

from importlib import import_module
from pkgutil import iter_modules
from typing import TYPE_CHECKING

from emfit.errors import UsageError, suggestion

if TYPE_CHECKING:
    from emfit.families.base.family import Family

NAMES = tuple(module.name for module in iter_modules(__path__) if not module.ispkg)


def family_named(name: str) -> "type[Family]":
    if name.lower() not in NAMES:
        raise UsageError(f"There is no family {name!r}. {suggestion(name, NAMES)}")
    family: type[Family] = import_module(f"{__name__}.{name.lower()}").FAMILY
    return family
