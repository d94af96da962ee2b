"""A study's tables and verdict, the same in the terminal, Markdown, LaTeX and the report."""

import math
import re
from dataclasses import dataclass

import pandas as pd

from sweep.common.errors import listed
from sweep.results.study_significance import Ranking, best_and_ties, by_seed, rank_methods
from sweep.views.text import metric_title, number

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
_LATEX |= {sign: f"\\{sign}" for sign in "&%$#_{}"}
# At a row's start, these would be read as part of the line break before it.
_LATEX |= {sign: f"{{{sign}}}" for sign in "[*"}


@dataclass(frozen=True)
class Score:
    text: str
    is_best: bool = False


@dataclass(frozen=True)
class ScoreTable:
    title: str
    methods: list[str]
    # A data set's name, and a score for each method.
    rows: list[tuple[str, list[Score]]]


def _mean_and_error(values: pd.Series, metric: str) -> str:
    """The mean has as many decimals as two digits of its standard error need."""
    known = values.dropna()
    if known.empty:
        return "-"
    mean, error = known.mean(), known.sem()
    if metric == "coverage":
        text = f"{mean:.1%}" if math.isnan(error) else f"{mean:.1%} ± {error:.1%}"
    elif math.isnan(error):
        text = number(mean)
    elif 1e-4 * abs(mean) < error < 1e9 and error > 1e-7:
        decimals = max(0, 1 - math.floor(math.log10(error)))
        text = f"{mean:.{decimals}f} ± {error:.{decimals}f}"
    else:
        text = f"{number(mean)} ± {number(error, 1)}"
    return text + (f" ({len(known)} of {len(values)})" if len(known) < len(values) else "")


class StudyView:
    """What is said of a study's results.

    Args:
        test_to_train: Each data set's test rows over its other rows.
        fixed_splits: The data sets whose test rows are the same under every seed.
    """

    def __init__(
        self, results: pd.DataFrame, metric: str, test_to_train: dict[str, float], fixed_splits: list[str]
    ) -> None:
        self.results, self.metric = results, metric
        self._test_to_train, self._fixed_splits = test_to_train, fixed_splits
        self.ranking: Ranking = rank_methods(results, metric)
        others = [key for key in ("rmse", "nll", "coverage") if results[f"test_{key}"].notna().any()]
        self.tables = [self._table(key) for key in dict.fromkeys([metric, *others])]

    def _table(self, metric: str) -> ScoreTable:
        methods, rows = list(self.results["method"].unique()), []
        for data in self.results["data"].unique():
            scores = by_seed(self.results, data, metric)
            best = () if metric == "coverage" else best_and_ties(scores, metric, self._test_to_train[data])
            rows.append(
                (data, [Score(_mean_and_error(scores[name], metric), name in best) for name in methods])
            )
        ranks = self.ranking.mean_ranks
        if metric == self.metric and len(self.ranking.data_sets) > 1:
            rows.append(
                ("mean rank", [Score(f"{ranks[name]:.2f}" if name in ranks else "-") for name in methods])
            )
        return ScoreTable(f"Test {metric_title(metric)}", methods, rows)

    def key(self) -> str:
        """How to read the tables."""
        seeds = self.results["seed"].nunique()
        if seeds == 1:
            return "With one seed there is no standard error and no test. Bold is only the best score."
        text = (
            f"Mean ± standard error over {seeds} seeds. Bold is the best mean, and what cannot be told "
            "from it at 5% by a paired t-test, corrected for overlapping splits and by Holm's method."
        )
        if seeds < 5:
            text += " So few seeds tell only large gaps."
        if self._fixed_splits:
            text += (
                f" All seeds have the same test rows in {listed(self._fixed_splits)}, "
                "so the luck of those rows is not counted."
            )
        return text

    def verdict(self) -> list[str]:
        ranking, lines = self.ranking, []
        ranks, count = ranking.mean_ranks, len(ranking.data_sets)
        if len(ranks) < 2:
            lines.append(
                "There is nothing to rank: that takes two methods with scores on the same data sets."
            )
        else:
            leaders = list(ranks.index[ranks == ranks.min()])
            lines.append(
                f"{listed(leaders)} {'share' if leaders[1:] else 'has'} the best mean rank in test "
                f"{metric_title(self.metric)}, {ranks.min():.2f} on {count} data set{'s' * (count != 1)}."
            )
            lines += self._differences()
        for column, kept, why in (
            ("data", ranking.data_sets, "on which some method has no score"),
            ("method", list(ranks.index), "with no score"),
        ):
            if len(ranks) and (
                left_out := [name for name in self.results[column].unique() if name not in kept]
            ):
                lines.append(f"The ranks leave out {listed(left_out)}, {why}.")
        for status in ("failed", "skipped"):
            if cells := (self.results["status"] == status).sum():
                lines.append(f"{status.title()}: {cells} of {len(self.results)}. results.csv has the causes.")
        return lines

    def _differences(self) -> list[str]:
        ranking = self.ranking
        if len(ranking.data_sets) < ranking.data_sets_needed:
            return [
                f"That is too few to say that a method is better in general: "
                f"{len(ranking.mean_ranks)} methods take at least {ranking.data_sets_needed} data sets."
            ]
        beaten = {name: [b for a, b in ranking.differing if a == name] for name in ranking.mean_ranks.index}
        lines = [
            f"{name} is clearly better than {listed(others)}." for name, others in beaten.items() if others
        ]
        return [*lines, f"No {'other ' * bool(lines)}pair can be told apart over these data sets."]


def _in_markdown(text: str) -> str:
    """An underscore inside a word is plain already."""
    escaped = re.sub(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def markdown(view: StudyView) -> str:
    lines = []
    for table in view.tables:
        rows = [["data set", *map(_in_markdown, table.methods)], ["---", *["---:"] * len(table.methods)]]
        for name, scores in table.rows:
            rows.append([_in_markdown(name), *(f"**{s.text}**" if s.is_best else s.text for s in scores)])
        lines += [f"## {table.title}", "", *(f"| {' | '.join(row)} |" for row in rows), ""]
    return "\n".join([*lines, _in_markdown(view.key()), ""])


def _in_latex(text: str) -> str:
    return text.translate(str.maketrans(_LATEX)).replace("±", r"$\pm$").replace("²", "$^2$")


def _score_in_latex(score: Score) -> str:
    text = re.sub(r"^-(?=\d)", "$-$", _in_latex(score.text))
    return f"\\textbf{{{text}}}" if score.is_best else text


def latex(view: StudyView) -> str:
    lines = [r"% It needs \usepackage{booktabs}."]
    for table in view.tables:
        caption = f"{table.title}. {view.key()}" if table is view.tables[0] else f"{table.title}."
        rows = [" & ".join([_in_latex(name), *map(_score_in_latex, scores)]) for name, scores in table.rows]
        lines += [
            r"\begin{table}",
            r"\centering",
            f"\\caption{{{_in_latex(caption)}}}",
            f"\\begin{{tabular}}{{l{'r' * len(table.methods)}}}",
            r"\toprule",
            " & ".join(["data set", *map(_in_latex, table.methods)]) + r" \\",
            r"\midrule",
            *(row + r" \\" for row in rows),
            r"\bottomrule",
            r"\end{tabular}",
            r"\end{table}",
            "",
        ]
    return "\n".join(lines)
