"""A study from its file to its tables."""

import functools
import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from sweep.api.driver import NewExecutor
from sweep.api.running import execute_plan
from sweep.api.together import Sweeps
from sweep.common.catalog import hiding_notices
from sweep.common.errors import InputError, SweepError, one_line_cause, quoted
from sweep.common.files import local_path, replace_file
from sweep.common.own_files import LEDGER, REPORT, STUDY, STUDY_FILES
from sweep.data.images import check_images
from sweep.data.roles import SeveralTargets
from sweep.planning.plan import Plan
from sweep.planning.study_file import Study, folder_name, read_study
from sweep.planning.study_sweeps import StudySweep, study_sweeps
from sweep.results.folder import check_writable, choose_folder, locked
from sweep.results.ledger import Ledger
from sweep.results.ray_job import lasting
from sweep.results.study_results import Row, result_of, tidy
from sweep.tables.write import csv_text
from sweep.views.terminal.screen import Screen

_FORMAT = 1


@dataclass(frozen=True)
class _Checked:
    """What is kept of a sweep's plan until it runs. All the plans together might not fit in memory."""

    sweep: StudySweep
    # Label → why it does not suit the data.
    skipped: dict[str, str]
    test_rows: int
    test_to_train: float

    @property
    def runs(self) -> bool:
        return any(label not in self.skipped for label in self.sweep.names if label != "stack")


def _choose_folder(study: Study, out: str | Path | None) -> Path:
    folder = lasting(local_path(out or study.out or Path("sweeps", folder_name(study.title))))
    check_writable(folder, "--out")
    taken = [name for name in (LEDGER, *STUDY_FILES) if (folder / name).exists()]
    if taken and not (folder / STUDY).exists():
        raise InputError(f"{folder} holds a {taken[0]} that is no study's. Give another --out.")
    return folder


def _checked_plan(sweep: StudySweep) -> Plan:
    try:
        plan = sweep.plan()
        choose_folder(plan)
        check_images(plan.dataset)
    except SeveralTargets:
        raise InputError(f"{sweep.data} has several targets. List each as a data set of its own.") from None
    except InputError as error:
        raise InputError(f"In {sweep}: {error}") from None
    return plan


def _run_one(sweep: StudySweep, screen: Screen, new_executor: NewExecutor) -> dict[str, Any]:
    plan = sweep.plan()
    if (sweep.folder / LEDGER).exists():
        # A label that the file no longer lists is still in the folder.
        ledger = Ledger.read(sweep.folder)
        plan = replace(plan, labels={name: ledger.method_of(name) for name in ledger.methods} | plan.labels)
    if sweep.spaces:
        # Else a large cluster would raise the default, and a seed that is added later would get another.
        plan = replace(plan, options=plan.options.model_copy(update={"trials": plan.trials}))
    return execute_plan(plan, screen.about(str(sweep)), new_executor).summary


def _check(study: Study, folder: Path, sweeps: Sweeps[dict[str, Any]], screen: Screen) -> list[_Checked]:
    """Plan every sweep, so that no input error waits behind a trial. Those that run are added to `sweeps`."""
    checked: list[_Checked] = []
    first_of: dict[tuple[str, int], _Checked] = {}
    for sweep in study_sweeps(study, folder):
        plan = _checked_plan(sweep)
        names = {label: name or next(iter(sweep.spaces or ()), "") for label, name in sweep.names.items()}
        skipped = {label: plan.skipped[name] for label, name in names.items() if name in plan.skipped}
        test, rows = plan.dataset.held_out["test"], plan.dataset.describe()["rows"]
        checked.append(_Checked(sweep, skipped, hash(test.row.tobytes()), len(test) / (rows - len(test))))
        if first_of.setdefault((sweep.data, sweep.seed), checked[-1]).test_rows != checked[-1].test_rows:
            raise InputError(
                f"In {sweep}: a method's flags change the test rows, so its scores cannot be compared. "
                "Put those flags under `data`."
            )
        if checked[-1].runs:
            # A budget for a whole sweep is of the clock's time, which other sweeps' trials would use up.
            sweeps.add(plan, functools.partial(_run_one, sweep, screen), alone=bool(plan.whole_seconds))
    for label in study.methods:
        reasons = [each.skipped.get(label) for each in checked if label in each.sweep.names]
        if all(reasons):
            raise InputError(f"The method {quoted(label)} can run on no data set: {reasons[0]}.")
    return checked


def _first_trial_error(folder: Path, name: str | None) -> str:
    records = [record for key, record in Ledger.read(folder).methods.items() if name in (key, None)]
    errors = (trial.error for record in records for trial in record.finished if trial.error)
    return next(errors, "it has no model")


def _rows_of(checked: _Checked, answer: dict[str, Any] | Exception | None, folder: Path) -> list[Row]:
    sweep, rows = checked.sweep, []
    for label, name in sweep.names.items():
        row: Row
        if answer is None or label in checked.skipped:
            row = {"status": "skipped", "error": checked.skipped.get(label, "no method runs here")}
        elif isinstance(answer, Exception):
            row = {"status": "failed", "error": one_line_cause(answer)}
        else:
            row = result_of(answer, name) | {"folder": sweep.folder.relative_to(folder).as_posix()}
            if row["status"] == "failed" and not row["error"]:
                row["error"] = _first_trial_error(sweep.folder, name)
        rows.append({"data": sweep.data, "method": label, "seed": sweep.seed} | row)
    return rows


def _publish(
    study: Study, folder: Path, checked: list[_Checked], results: pd.DataFrame, screen: Screen
) -> None:
    from sweep.views.html.study_page import study_report
    from sweep.views.study_tables import StudyView, latex, markdown

    splits = {data: {each.test_rows for each in checked if each.sweep.data == data} for data in study.data}
    fixed = [data for data, seen in splits.items() if len(seen) == 1]
    view = StudyView(results, study.metric, {each.sweep.data: each.test_to_train for each in checked}, fixed)
    replace_file(folder / "results.csv", csv_text(results))
    replace_file(folder / "table.md", markdown(view))
    replace_file(folder / "table.tex", latex(view))
    replace_file(folder / REPORT, study_report(study.title, view))

    table = view.tables[0]
    columns = (
        [score.text + (" *" if score.is_best else "  ") for score in scores] for _, scores in table.rows
    )
    screen.show("")
    screen.table([table.title, *(name for name, _ in table.rows)], zip(table.methods, *columns, strict=True))
    screen.show(view.key().replace("Bold is", "* marks"), "dim")
    screen.show("\n" + "\n".join(view.verdict()))
    for row in results[results["status"] == "failed"].itertuples():
        screen.show(f"warning: {row.data}, seed {row.seed}, {row.method} failed: {row.error}", "yellow")
    screen.show(f"\nResults: {folder / REPORT}, with results.csv, table.md and table.tex")


def execute_study(study: Study, out: str | Path | None, dry_run: bool, screen: Screen) -> pd.DataFrame:
    folder, sweeps = _choose_folder(study, out), Sweeps[dict[str, Any]]()
    checked = _check(study, folder, sweeps, screen)
    write = screen.show if dry_run else screen.say
    write(
        f"Study: {len(study.data)} data set(s) × {len(study.methods)} method(s) × "
        f"{len(study.seeds)} seed(s), as {sum(each.runs for each in checked)} sweep(s) in {folder}"
    )
    skips = ((each.sweep.data, *skip) for each in checked for skip in each.skipped.items())
    for data, label, reason in dict.fromkeys(skips):
        write(f"  Skipping {label} on {data}: {reason}.")
    entries = [space.entry for each in checked for space in (each.sweep.spaces or {}).values()]
    for notice in dict.fromkeys(hiding_notices(entries)):
        write(f"  Where its plug-in is given, {notice}")
    if dry_run:
        write("This was a dry run: nothing was started or written.")
        return tidy([])
    try:
        with locked(folder):
            replace_file(folder / STUDY, json.dumps({"format": _FORMAT}) + "\n")
            answers = iter(sweeps.run(screen.say))
            rows = [
                row
                for each in checked
                for row in _rows_of(each, next(answers) if each.runs else None, folder)
            ]
            names, labels = list(study.data), [*study.methods, "stack"]
            rows.sort(key=lambda row: (names.index(row["data"]), labels.index(row["method"])))
            results = tidy(rows)
            _publish(study, folder, checked, results, screen)
    except OSError as error:
        raise SweepError(
            f"Cannot write {error.filename or folder}: {error.strerror}. "
            "Mend the cause, then run the same command."
        ) from None
    return results


def run_study(
    study: str | Path | Mapping[str, Any], *, out: str | Path | None = None, dry_run: bool = False
) -> pd.DataFrame:
    """Run, resume or extend a study, from its YAML file or a mapping like it. It gives results.csv's rows."""
    return execute_study(read_study(study), out, dry_run, Screen(keep_stdout_clean=True))
