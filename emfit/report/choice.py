"""How the model was chosen."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from emfit.report.text import TextTable, fixed

_MANY = 16  # candidates, past which only the leading ones are shown
_LEADING = 10
_CLOSE = 2.0  # a difference in a criterion that is weak evidence
_NAMED = 6  # collapsed candidates
_EXTRAS = {"entropy": "entropy", "smallest": "smallest", "sabic": "SABIC"}
_SUPPORTS = {
    "counts": "Small counts have a count family",
    "zeros": "Amounts with many zeros have a zi- family",
}
_LISTED = 6  # columns


def choice_tables(report: Mapping[str, Any]) -> Iterator[TextTable]:
    if report.get("selection"):
        yield _candidates(report["selection"], report.get("criterion", "bic"), report.get("collapsed", ()))
    if lines := [*_form_lines(report.get("chosen", {}))]:
        ways = {"options": "To ask for this model", "textbook": "For the textbook model"}
        lines += [f"{words}: {shlex.join(report[key])}" for key, words in ways.items() if report.get(key)]
        yield TextTable("Chosen from the data", notes=lines)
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


def _form_lines(chosen: Mapping[str, Any]) -> Iterator[str]:
    families, support, lags = chosen.get("families", {}), chosen.get("support", {}), chosen.get("lags")

    def listed(columns: Sequence[str]) -> str:
        return ", ".join(columns[:_LISTED]) + f" and {len(columns) - _LISTED:,} more" * (len(columns) > _LISTED)

    def by_family(columns: Sequence[str]) -> list[str]:
        names = dict.fromkeys(families[column] for column in columns)
        return [f"{name} for {listed([each for each in columns if families[each] == name])}" for name in names]

    for reason, words in _SUPPORTS.items():
        if columns := [column for column in families if support.get(column) == reason]:
            yield f"{words}, so that no draw is impossible: {'; '.join(by_family(columns))}."
    changes = by_family([column for column in families if column not in support])
    changes += [f"the log of {listed(chosen['logs'])}"] if chosen.get("logs") else []
    changes += [f"{lags} lag{'s' * (lags > 1)}"] if lags else []
    if changes and "gain" in chosen:
        rival = f"the best fit found without (k = {chosen['against_k']})"
        sample = f", on a sample of {chosen['rows']:,} rows" if "rows" in chosen else ""
        yield f"With {'; '.join(changes)}: BIC is better by {chosen['gain']:,.0f} than for {rival}{sample}."
    elif changes:
        yield f"With {'; '.join(changes)}: every fit found without had a collapsed component."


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
