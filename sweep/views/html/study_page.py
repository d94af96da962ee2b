"""A study's report.html."""

import textwrap
from urllib.parse import quote

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from sweep.results.study_significance import LEVEL, Ranking
from sweep.views.html.blocks import Group, Link, Section, Strong, Table, long_table
from sweep.views.html.chart import BLUE, GREY, INK, as_svg, drawing
from sweep.views.html.rendering import render
from sweep.views.study_tables import ScoreTable, StudyView
from sweep.views.text import number

# In points.
_WIDTH, _AXIS_WIDTH, _ABOVE, _LINE, _BAR = 330, 165, 34, 13, 6
_LONGEST_LINE = 21


def _critical_differences(ranking: Ranking) -> str:
    """Demšar's diagram, with every name on one side, so that it fits a phone."""
    ranks, cliques = ranking.mean_ranks, ranking.cliques()
    labels = [textwrap.fill(f"{rank:.2f} {name}", _LONGEST_LINE) for name, rank in ranks.items()]
    heights = np.array([_LINE * (label.count("\n") + 1) + 2 for label in labels])
    # The worst is nearest to the axis, so that no lines cross.
    depths = _BAR * (len(cliques) + 1) + np.cumsum(heights[::-1])[::-1] - heights / 2
    depth = depths[0] + heights[0] / 2
    with drawing():
        figure = Figure((_WIDTH / 72, (depth + _ABOVE) / 72), frameon=False)
        axes = figure.add_axes((8 / _WIDTH, 0, _AXIS_WIDTH / _WIDTH, depth / (depth + _ABOVE)), frameon=False)
        end = len(ranks) + 0.04 * (len(ranks) - 1)
        axes.set(xlim=(1, end), ylim=(depth, 0), yticks=[], xlabel="mean rank")
        axes.set_xticks(
            [tick for tick in MaxNLocator(6, integer=True).tick_values(1, len(ranks)) if 1 <= tick <= end]
        )
        axes.tick_params(labeltop=True, labelbottom=False)
        axes.xaxis.set_label_position("top")
        axes.plot([1, len(ranks)], [0, 0], color=GREY, linewidth=0.8, clip_on=False)
        for label, rank, below in zip(labels, ranks, depths, strict=True):
            axes.plot([rank, rank, end], [0, below, below], color=BLUE, linewidth=0.9, clip_on=False)
            axes.annotate(label, (end, below), (3, 0), textcoords="offset points", va="center")
        for place, clique in enumerate(cliques, start=1):
            ends = ranks[[clique[0], clique[-1]]].to_numpy()
            axes.plot(ends, [_BAR * place] * 2, color=INK, linewidth=3, solid_capstyle="round", clip_on=False)
        return as_svg(figure)


def _scores(table: ScoreTable, key: str) -> Section:
    rows = [
        [name, *(Strong(score.text) if score.is_best else score.text for score in scores)]
        for name, scores in table.rows
    ]
    return Section(table.title, key, [Group(Table(["data set", *table.methods], rows))])


def _mean_ranks(ranking: Ranking) -> Section | None:
    if not ranking.p_values:
        return None
    rows = [
        [
            f"{first} over {second}",
            number(p_value, 2),
            "differ" if p_value < LEVEL else "cannot be told apart",
        ]
        for (first, second), p_value in ranking.p_values.items()
    ]
    return Section(
        "Mean ranks",
        "This is a critical-difference diagram: rank 1 is the best, and a thick bar joins methods that "
        "cannot be told apart at 5% over the data sets, by Wilcoxon's signed-rank test "
        "with Holm's correction.",
        [
            Group(svg=_critical_differences(ranking)),
            Group(Table(["pair", "corrected p", "at 5%"], rows), toggle="Every pair"),
        ],
    )


def study_report(title: str, view: StudyView) -> bytes:
    results = view.results
    lacking = results[results["status"] != "complete"].fillna({"error": ""})
    causes = [
        [row.data, row.method, str(row.seed), f"{row.status}: {row.error}"] for row in lacking.itertuples()
    ]
    links = [
        [row.data, Link(row.folder, f"{quote(row.folder)}/report.html")]
        for row in results.dropna(subset="folder").drop_duplicates("folder").itertuples()
    ]
    sections = [
        _mean_ranks(view.ranking),
        *(_scores(table, view.key() if table is view.tables[0] else "") for table in view.tables),
    ]
    if causes:
        table = Table(["data set", "method", "seed", "cause"], causes, prose=(1, 3))
        sections.append(Section("Missing results", "The others do not depend on these.", long_table(table)))
    if links:
        table = Table(["data set", "folder"], links, prose=(1,))
        sections.append(Section("Sweeps", "Each has its own report and models.", long_table(table)))
    return render(
        "study.html.jinja",
        kind="study",
        title=title,
        counts=results[["data", "method", "seed"]].nunique().to_dict(),
        verdict=view.verdict(),
        sections=[section for section in sections if section],
        settings={},
    )
