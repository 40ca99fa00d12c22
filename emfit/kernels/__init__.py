"""Compiled loops. They see arrays only."""

from functools import cache


@cache
def vectorized() -> bool:
    """Whether the kernels that use `simd` can run. Where not, NumPy and the plain loops of `markov` do their work."""
    from emfit.kernels.compiler import HAS_INTERNALS

    return HAS_INTERNALS
