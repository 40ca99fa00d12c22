"""From files, frames and arrays to chunks.

tables/ (a source as blocks of cells) -> columns (cells to numbers) -> staging -> arranging -> store -> Prepared
"""

from emfit.data.account import Account
from emfit.data.formats.base import NoColumnError
from emfit.data.options import Kind, Reading, Request, Source, Wanted
from emfit.data.prepared import Prepared, prepare
from emfit.data.rows import Rows
from emfit.data.sources import expand
from emfit.data.store import memory_budget
from emfit.data.transforms import Transform

__all__ = [
    "Account",
    "Kind",
    "NoColumnError",
    "Prepared",
    "Reading",
    "Request",
    "Rows",
    "Source",
    "Transform",
    "Wanted",
    "expand",
    "memory_budget",
    "prepare",
]
