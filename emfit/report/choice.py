"""How the model was chosen."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from emfit.report.text import TextTable, fixed

_MANY = 16  # candidates, past which only the leading ones are shown
_LEADING = 10
_CLOSE = 2.0  # a difference in a criterion that is weak evidence
_NAMED = 6  # collapsed candidates
_EXTRAS = {"entropy": "entropy", "smallest": "smallest", "sabic": "SABIC"}


def choice_tables(report: Mapping[str, Any]) -> Iterator[TextTable]:
    if report.get("selection"):
        yield _candidates(report["selection"], report.get("criterion", "bic"), report.get("collapsed", ()))
    if report.get("lrt"):
        yield TextTable(
            "Bootstrap likelihood-ratio test",
            ("k", "against", "statistic", "p-value"),
            [
                (str(row["k"]), str(row["against"]), f"{row['statistic']:z.2f}", f"{row['p_value']:.4f}")
                for row in report["lrt"]
            ],
            ["A small p-value is evidence for the larger k."],
        )


def _name(candidate: Mapping[str, Any]) -> str:
    return f"k = {candidate['k']}" + (f", {candidate['covariance']}" if "covariance" in candidate else "")


def _candidates(candidates: Sequence[Mapping[str, Any]], criterion: str, collapsed: Sequence[Any]) -> TextTable:
    if not all(criterion in each for each in candidates):
        criterion = "bic"
    ranked = sorted(candidates, key=lambda each: each[criterion])
    best, shown = ranked[0], candidates if len(candidates) <= _MANY else ranked[:_LEADING]
    extras = {key: heading for key, heading in _EXTRAS.items() if key != criterion and key in best}
    rows = [
        (
            _name(each),
            f"{each['log_likelihood']:z.2f}",
            f"{each['n_parameters']:,}",
            *(fixed(each.get(key), 2 if key == "sabic" else 3) for key in extras),
            f"{each[criterion]:z.2f}",
            "chosen" if each is best else f"+{each[criterion] - best[criterion]:.2f}",
        )
        for each in shown
    ]
    notes = [f"The best {len(shown)} of {len(candidates)} candidates are shown."] * (len(shown) < len(candidates))
    if len(ranked) > 1 and ranked[1][criterion] - best[criterion] < _CLOSE:
        notes.append(f"The choice is close: {_name(ranked[1])} does about as well.")
    if collapsed:
        more = f"; and {len(collapsed) - _NAMED} more" * (len(collapsed) > _NAMED)
        named = "; ".join(map(_name, collapsed[:_NAMED]))
        notes.append(f"Left out, as a component collapsed in every fit found: {named}{more}.")
    header = ("", *(("log-lik.", "params") if extras else ("log-likelihood", "parameters")))
    header += (*extras.values(), criterion.upper(), "from best")
    return TextTable(f"Candidates by {criterion.upper()} (lower is better)", header, rows, notes)
