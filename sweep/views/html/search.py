"""Figures of the trials: the search's course, what mattered, and the Pareto front."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from methods.core.metrics import as_loss
from search_spaces.catalog import entry_of
from search_spaces.space import OURS
from sweep.results.ledger import STACK, Ledger, MethodRecord, Trial
from sweep.views.html.blocks import Gauge, Group, Panel, Section, Table, small_multiples
from sweep.views.html.chart import BLUE, GREY, INK, ORANGE, Axis, Chart
from sweep.views.html.importance import FEWEST_TRIALS, importances, is_whole, searched
from sweep.views.text import as_built, metric_text, metric_title, setting_text

_MOST_MARKS = {"complete": 150, "pruned": 25, "failed": 25}
_SHOWN_IMPORTANCES = 6
_MOST_SIZES = 32
_TRIAL_LEGEND = {"complete": "dot", "chosen": "ring", "pruned": "tick grey", "failed": "tick orange"}


def _complete(trials: Sequence[Trial]) -> list[Trial]:
    return [trial for trial in trials if trial.state == "complete"]


def _scores(trials: Sequence[Trial], metric: str) -> np.ndarray:
    return np.array([trial.val.get(metric) for trial in trials], dtype=float)


def _evenly_thinned(record: MethodRecord, state: str) -> list[Trial]:
    trials = [trial for trial in record.finished if trial.state == state]
    places = np.linspace(0, len(trials) - 1, min(len(trials), _MOST_MARKS[state]))
    return [trials[round(place)] for place in places]


def _score_axis(record: MethodRecord, metric: str) -> Axis:
    """It leaves out diverged trials, which would flatten the others."""
    sign = as_loss(metric, 1)
    losses = sign * _scores(_complete(record.finished), metric)
    losses = losses[np.isfinite(losses)]
    if losses.size:
        reach = 6 * (np.median(losses) - losses.min()) or np.inf
        losses = losses[losses <= losses.min() + reach]
    return Axis.around(f"val {metric_title(metric)}", sign * losses)


def _trial_chart(record: MethodRecord, metric: str, x_axis: Axis, x_of: dict[int, float]) -> Chart:
    """`x_of` places each trial, by its number. Those with no score are ticks along the bad edge."""
    chart = Chart(x_axis, _score_axis(record, metric))
    low, high = chart.y.low, chart.y.high
    edge, beyond = (low, -np.inf) if metric == "r2" else (high, np.inf)
    for state, colour in (("pruned", GREY), ("failed", ORANGE), ("complete", BLUE)):
        trials = _evenly_thinned(record, state)
        x = [x_of[trial.number] for trial in trials]
        if state == "complete":
            chart.dots(x, _scores(trials, metric), colour, 4.5 if len(x) < 50 else 3, 0.75)
        else:
            chart.whiskers(x, edge, beyond, colour, 1.4)
    return chart


def _ring_best(chart: Chart, record: MethodRecord, metric: str, x_of: dict[int, float]) -> Chart:
    assert record.best is not None
    chart.ring(x_of[record.best.number], _scores([record.best], metric)[0])
    return chart


def _history(name: str, record: MethodRecord, metric: str) -> Panel:
    x_of = {trial.number: float(trial.number) for trial in record.finished}
    last = max(x_of.values())
    chart = _trial_chart(record, metric, Axis("trial", 0, max(last, 1), whole=True), x_of)
    steps: list[Trial] = []
    for trial in sorted(_complete(record.finished), key=lambda trial: trial.number):
        if not steps or trial.loss(metric) < steps[-1].loss(metric):
            steps.append(trial)
    x = np.repeat([*(trial.number for trial in steps), last], 2)[1:-1]
    chart.line(x, np.repeat(_scores(steps, metric), 2), INK, 0.9)
    return Panel(name, _ring_best(chart, record, metric, x_of), f"best {metric_text(steps[-1].val, metric)}")


def _ablation(
    record: MethodRecord, metric: str, name: str, search: dict[str, Any], data: dict[str, Any]
) -> Chart:
    values = {trial.number: trial.config.get(name) for trial in record.finished}
    if "choices" in search:
        values = {number: as_built({name: value}, data)[name] for number, value in values.items()}
        choices = [as_built({name: value}, data)[name] for value in search["choices"]]
        names = list(dict.fromkeys(map(setting_text, [*choices, *values.values()])))
        x_of = {number: float(names.index(setting_text(value))) for number, value in values.items()}
        axis = Axis(name, -0.4, len(names) - 0.6, names=names)
    else:
        x_of = {number: np.nan if value is None else value for number, value in values.items()}
        # A default may lie outside its range.
        shown = [value for value in x_of.values() if value > 0 or not search["log"]]
        axis = Axis.around(
            name, [search["low"], search["high"], *shown], log=search["log"], whole=is_whole(search)
        )
    chart = _trial_chart(record, metric, axis, x_of)
    if axis.whole and axis.high - axis.low <= _MOST_SIZES:
        complete = _complete(record.finished)
        x, scores = np.array([x_of[trial.number] for trial in complete]), _scores(complete, metric)
        sizes = np.unique(x[np.isfinite(x)])
        chart.line(sizes, [np.median(scores[x == size]) for size in sizes], INK, 0.9)
    return _ring_best(chart, record, metric, x_of)


def _hyperparameters(name: str, ledger: Ledger, is_open: bool) -> Group:
    record, metric = ledger.methods[name], ledger.metric
    assert record.best is not None
    # A plug-in's method is not in the catalog when `report` runs.
    entry = entry_of(ledger.method_of(name), record.is_plug_in)
    documented = entry.config.hyperparameters() if entry else {}
    published = [key for key, item in documented.items() if item.source != OURS]
    # One dot shows no trend.
    searches = searched(record) if len(record.finished) > 1 else {}
    chosen = as_built(record.best.config, ledger.data)
    panels = [
        Panel(
            key,
            _ablation(record, metric, key, searches[key], ledger.data),
            f"chosen {setting_text(chosen.get(key))}",
        )
        for key in sorted(searches, key=lambda key: key not in published)
    ]
    fixed = [f"{key} = {setting_text(value)}" for key, value in chosen.items() if key not in searches]
    note = f"Trial {record.best.number} is chosen."
    if fixed:
        note += f" {'Not searched' if searches else 'It has'}: {', '.join(fixed)}."
    return Group(panels=panels, note=note, toggle=name, is_open=is_open)


def _importance_groups(records: dict[str, MethodRecord], metric: str) -> list[Group]:
    panels, too_few = [], []
    for name, record in records.items():
        shares = list(importances(record, metric).items())[:_SHOWN_IMPORTANCES]
        if shares:
            table = Table([], [[key, Gauge(f"{share:.0%}", share / shares[0][1])] for key, share in shares])
            panels.append(Panel(name, table, f"{len(record.finished)} trials"))
        elif searched(record):
            too_few.append(name)
    note = f"Too few trials to tell (it takes {FEWEST_TRIALS}, of which 3 complete): {', '.join(too_few)}."
    return small_multiples(panels, note if too_few else "")


def _pareto(name: str, record: MethodRecord, front: list[dict[str, Any]], metrics: list[str]) -> Panel:
    best = [record.trials[point["trial"]] for point in front]
    x, y = (_scores(best, metric) for metric in metrics)
    axes = []
    for metric, on_front in zip(metrics, (x, y), strict=True):
        usual = _score_axis(record, metric)
        axes.append(Axis.around(usual.label, [usual.low, usual.high, *on_front]))
    chart = Chart(*axes)
    others = _evenly_thinned(record, "complete")
    chart.dots(_scores(others, metrics[0]), _scores(others, metrics[1]), GREY, 3.5, 0.7)
    chart.line(x, y, BLUE, 0.9)
    chart.dots(x, y, BLUE, 5)
    chart.ring(x[0], y[0])
    return Panel(name, chart, f"{len(front)} on the front")


def _pareto_section(records: dict[str, MethodRecord], summary: dict[str, Any], metrics: list[str]) -> Section:
    fronts = {name: summary["methods"][name].get("pareto_front") for name in records}
    panels = [_pareto(name, records[name], front, metrics) for name, front in fronts.items() if front]
    rows = [
        [name, str(point["trial"]), *(metric_text(point["val"], key) for key in metrics)]
        for name, front in fronts.items()
        for point in front or ()
    ]
    table = Table(["method", "trial", *(f"val {metric_title(key)}" for key in metrics)], rows)
    return Section(
        "Pareto front",
        "No trial beats one on the front in both objectives, so moving along it trades one for the other.",
        [*small_multiples(panels), Group(table, toggle="The trials on each front")],
        {"on the front": "dot", "chosen": "ring", "beaten": "dot grey"},
    )


def search_sections(ledger: Ledger, summary: dict[str, Any]) -> list[Section]:
    records = {name: ledger.methods[name] for name in ledger.ranking() if name != STACK}
    if not records:
        return []
    metric, metrics = ledger.metric, ledger.settings["metric"]
    sections = [
        Section(
            "Search history",
            "Trial 0 is the defaults, a line that still improves at the right says that more trials would "
            "pay, and ticks on the frame have no score.",
            small_multiples([_history(name, record, metric) for name, record in records.items()]),
            _TRIAL_LEGEND | {"best so far": "line ink"},
        ),
        Section(
            "Hyperparameter importance",
            "A long bar is a hyperparameter whose values set the best quarter of the trials apart from the "
            "rest (Optuna's PED-ANOVA), which is only a hint below about 50 trials.",
            _importance_groups(records, metric),
        ),
        Section(
            "Score by hyperparameter",
            "Each dot is a trial, and the other hyperparameters vary too, so trust a trend and not one dot.",
            [_hyperparameters(name, ledger, is_open=rank == 0) for rank, name in enumerate(records)],
            _TRIAL_LEGEND | {"median at each value": "line ink"},
        ),
    ]
    return [*sections, _pareto_section(records, summary, metrics)] if len(metrics) == 2 else sections
