"""Find a chain's message from the nearest rows alone, where they make it forget all the others."""

from emfit.arrays import Floats
from emfit.kernels.compiler import helper, kernel
from emfit.kernels.simd import LANES, element, exp, load, maximum, splat, store

_TOLERANCE = 1e-13
_STURDY = 1e-40  # with no transition below this, whatever underflows is below rounding one step later
_SMALL = 1e-140  # otherwise no factor may be below this, so that nothing underflows at all
_LOG_SMALL = -320.0


@helper
def _has_rank_one(products: Floats, side: int, columns: Floats) -> bool:
    """Whether every entry, however small, is its row's share of its column's sum. The sums are left in `columns`."""
    k, whole = len(columns), 0.0
    for j in range(k):
        column = 0.0
        for i in range(k):
            column += element(products, (side, i, j))
        store(columns, j, column)
        whole += column
    for i in range(k):
        row = 0.0
        for j in range(k):
            row += element(products, (side, i, j))
        for j in range(k):
            expected = row / whole * element(columns, j)
            if not abs(element(products, (side, i, j)) - expected) <= _TOLERANCE * expected:
                return False
    return True


@kernel
def forget(moves: Floats, table: Floats, products: Floats, message: Floats) -> bool:
    """Multiply up the steps of the rows in `table`, nearest first, until the product has rank one. Say if it did.

    Row i of the product is the message that arrives if the chain is in state i beyond these rows. Once all are alike,
    that is the `message`, up to a factor. `products` is two zeroed (k, k) matrices with rows padded to whole vectors.
    A row costs 2k³ flops.
    """
    k, fragile, largest = len(moves), False, 1.0
    for i in range(k):
        store(products, (0, i, i), 1.0)
        for j in range(k):
            if 0.0 < element(moves, (i, j)) < _SMALL:
                return False
            fragile |= element(moves, (i, j)) < _STURDY
    for row in range(table.shape[1]):
        old, new, top = row & 1, ~row & 1, -1e308
        for j in range(k):
            top = maximum(top, element(table, (j, row)))
        for j in range(k):
            gap = element(table, (j, row)) - top
            if fragile and -1e308 < gap < _LOG_SMALL:
                return False
            chance = exp(gap, _LOG_SMALL) / largest
            for block in range(0, k, LANES):
                store(products, (old, j, block), chance * load(products, (old, j, block)))
        largest = 0.0
        for i in range(k):
            for block in range(0, k, LANES):
                moved = splat(0.0)
                for j in range(k):
                    moved += element(moves, (i, j)) * load(products, (old, j, block))
                store(products, (new, i, block), moved)
            for j in range(k):
                before, after = element(products, (old, i, j)), element(products, (new, i, j))
                if fragile and (0.0 < before < _SMALL or 0.0 < after < _SMALL):
                    return False
                largest = maximum(largest, after)
        if _has_rank_one(products, new, message):
            return True
    return False
