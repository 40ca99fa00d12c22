"""How the model was chosen."""

import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from emfit.report.text import TextTable, fixed
from emfit.search.tuning import MARGIN

_CLOSE = 2.0  # a difference in a criterion that is weak evidence
_SHOWN = 12  # values of k, about the chosen one
_NAMED = 6  # collapsed candidates
_EXTRAS = {"entropy": "entropy", "smallest": "smallest", "sabic": "SABIC"}
_SUPPORTS = {
    "counts": "Small counts have a count family",
    "zeros": "Amounts with many zeros have a zi- family",
}
_LISTED = 6  # columns
_STRUCTURES = {
    "full": "each has its own covariance matrix",
    "tied": "they share one covariance matrix",
    "VEE": "they share their correlations and shape, but differ in spread",
    "diag": "within each, the columns are independent",
    "VEI": "the columns are independent, and the shape is shared",
    "EEI": "the columns are independent, and the variances are shared",
}

Row = Mapping[str, Any]


def choice_tables(report: Mapping[str, Any]) -> Iterator[TextTable]:
    lines, textbook = list(_form_lines(report.get("chosen", {}))), not report.get("chosen")
    if report.get("selection"):
        candidates = _Candidates(report)
        yield candidates.table()
        lines += [*candidates.on_k(), *candidates.on_structure()]
        textbook &= bool(candidates.chosen.get("textbook"))
    if lines:
        ways = {"options": "To ask for this model"} | ({} if textbook else {"textbook": "For the textbook model"})
        commands = [f"{words}: {shlex.join(report[key])}" for key, words in ways.items() if report.get(key)]
        yield TextTable("Chosen from the data", notes=lines, commands=commands)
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


def _chosen_row(report: Mapping[str, Any]) -> Row:
    """Of `selection`. It need not have the lowest criterion, as the simpler and the textbook's are favoured."""
    target = report.get("log_likelihood", 0)
    rows: Sequence[Row] = report["selection"]
    return min(
        rows, key=lambda row: (row["n_parameters"] != report.get("n_parameters"), abs(row["log_likelihood"] - target))
    )


def _name(row: Row) -> str:
    return f"k = {row['k']}" + (f", {row['covariance']}" if "covariance" in row else "")


class _Candidates:
    def __init__(self, report: Mapping[str, Any]) -> None:
        self.report, self.rows, self.chosen = report, report["selection"], _chosen_row(report)
        criterion = report.get("criterion", "bic")
        self.criterion = criterion if all(criterion in row for row in self.rows) else "bic"
        self.name = self.criterion.upper()

    def _behind(self, row: Row) -> float:
        return float(row[self.criterion] - self.chosen[self.criterion])

    def _best(self, rows: Iterable[Row]) -> Row | None:
        return min(rows, key=self._behind, default=None)

    def table(self) -> TextTable:
        """Where there are several k, only the best at each is shown, and the textbook model's best."""
        ks, shown = {row["k"] for row in self.rows}, self.rows
        if len(ks) > 1:
            ks = set(sorted(ks, key=lambda k: abs(k - self.chosen["k"]))[:_SHOWN])
            kept = [self._best(row for row in self.rows if row["k"] == k) for k in ks]
            kept += [self.chosen, self._best(row for row in self.rows if row.get("textbook"))]
            shown = [row for row in self.rows if row in kept]
        extras = {key: heading for key, heading in _EXTRAS.items() if key != self.criterion and key in self.chosen}
        cells = [
            (
                _name(row) + " *" * (row.get("thorough") is False) + " ?" * bool(row.get("unidentifiable")),
                f"{row['log_likelihood']:z.2f}",
                f"{row['n_parameters']:,}",
                *(fixed(row.get(key), 2 if key == "sabic" else 3) for key in extras),
                f"{row[self.criterion]:z.2f}",
                "chosen" if row is self.chosen else f"{self._behind(row):+z.2f}",
            )
            for row in shown
        ]
        header: tuple[str, ...] = ("", *(("log-lik.", "params") if extras else ("log-likelihood", "parameters")))
        header += (*extras.values(), self.name, "change")
        notes = list(self._footnotes(shown))
        return TextTable(f"Candidates by {self.name} (lower is better)", header, cells, notes)

    def _footnotes(self, shown: Sequence[Row]) -> Iterator[str]:
        if len(shown) < len(self.rows):
            yield f"Of {len(self.rows)} candidates, these are the best at their k."
        if any(row.get("thorough") is False for row in shown):
            yield "* After a quick search, so asking for it may give a better fit."
        if any(row.get("unidentifiable") for row in shown):
            yield "? Not identifiable: it has more parameters than such data can fix."
        if collapsed := self.report.get("collapsed"):
            more = f"; and {len(collapsed) - _NAMED} more" * (len(collapsed) > _NAMED)
            named = "; ".join(map(_name, collapsed[:_NAMED]))
            yield f"Left out, as a component collapsed in every fit found: {named}{more}."

    def on_k(self) -> Iterator[str]:
        k = self.chosen["k"]
        if (rival := self._best(row for row in self.rows if row["k"] != k)) is None:
            return
        none = "No groups were found" + " beyond what the lags explain" * ("lags" in self.report.get("chosen", {}))
        verdict, gap = f"{none}: k = 1" if k == 1 else f"k = {k}", self._behind(rival)
        if gap >= 0:
            close = " The choice is close." * (gap < _CLOSE)
            yield f"{verdict} is chosen, by {gap:,.1f} in {self.name} over k = {rival['k']}.{close}"
            return
        reasons = [f"leaving the textbook model takes {MARGIN:g}"] * (
            self.chosen.get("textbook", 0) > rival.get("textbook", 0)
        )
        if rival["k"] > k and "surcharge" in self.report:
            reasons.append(f"each further component must gain {self.report['surcharge']:.0f}")
        if (luck := 2 * (rival.get("luck", 0) - self.chosen.get("luck", 0))) >= 0.5:
            reasons.append(f"chance clumps could explain {luck:,.0f}")
        but = f", but {' and '.join(reasons)}" if reasons else ""
        yield f"{verdict} is chosen. {self.name} is {-gap:,.1f} lower at k = {rival['k']}{but}."

    def on_structure(self) -> Iterator[str]:
        structure = self.chosen.get("covariance")
        if structure is None:
            return
        meaning = f" ({_STRUCTURES[structure]})" if structure in _STRUCTURES and self.chosen["k"] > 1 else ""
        textbook = self._best(row for row in self.rows if row.get("textbook") and row["k"] == self.chosen["k"])
        rival = self._best(row for row in self.rows if row["k"] == self.chosen["k"] and row is not self.chosen)
        if textbook and textbook is not self.chosen:
            rival = textbook
        if rival is None:
            if meaning:  # with one component there is none, and nothing to say
                yield f"The covariance is {structure}{meaning}."
        elif (gap := self._behind(rival)) >= 0:
            yield f"Covariance {structure}{meaning} is chosen, by {gap:,.1f} over {rival['covariance']}."
        else:
            yield f"Covariance {structure} is kept: {rival['covariance']} gains {-gap:.1f}, and would need {MARGIN:g}."
