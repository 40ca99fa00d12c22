"""The iteration log."""

from collections.abc import Iterator, Sequence


def iteration_lines(trace: Sequence[float], every: bool = False) -> Iterator[str]:
    """The first few iterations, then ever fewer, then the last. The gain is that of the one iteration."""
    values = {i: f"{value:z.4f}" for i, value in enumerate(trace) if every or _is_landmark(i) or i == len(trace) - 1}
    width = max([len("log-likelihood"), *map(len, values.values())])
    yield f"iteration  {'log-likelihood':>{width}}  {'gain':>10}"
    for i, value in values.items():
        gain = f"{trace[i] - trace[i - 1]:z.4g}" if i else ""
        yield f"{i:>9,}  {value:>{width}}  {gain:>10}".rstrip()


def _is_landmark(iteration: int) -> bool:
    return iteration <= 3 or str(iteration).rstrip("0") in ("1", "2", "5")
