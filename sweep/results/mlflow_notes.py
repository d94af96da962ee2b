"""What MLflow's pages show of a sweep: descriptions in Markdown, and a view of the runs."""

import json
import re
from pathlib import Path
from typing import Any

from sweep.common.own_files import REFIT
from sweep.common.uris import redact

# The most that every MLflow store takes in a tag.
_LONGEST = 5000


def leaderboard_view(metric: str) -> str:
    """A saved view, as MLflow's own "Views" menu stores it."""
    metrics = ["rank", f"best_val_{metric}", f"best_test_{metric}", "best_test_coverage", f"val_{metric}"]
    columns = [*(f"metrics.`{name}`" for name in metrics), "tags.`winner`", "tags.`sweep`"]
    state: dict[str, Any] = {"orderByKey": columns[0], "orderByAsc": True, "selectedColumns": columns}
    # MLflow's own order is the alphabet's, which would put the test scores before those that ranked them.
    state["columnOrder"] = columns
    state["columnWidths"] = dict.fromkeys(columns, 140) | {columns[0]: 80}
    return json.dumps({"name": f"Leaderboard by {metric}", "createdAt": 0, "state": json.dumps(state)})


def as_text(text: str) -> str:
    """A column's name, or an error, must not become a link or a tag."""
    return re.sub(
        r"[\\`*\[\]<>&|~#!]|(?<![^\W_])_|_(?![^\W_])|(?<=:)/|(?<=www)\.", lambda m: f"&#{ord(m[0])};", text
    )


def link(text: str, page: str) -> str:
    return f"[{as_text(text)}]({page})"


def joined(*paragraphs: str) -> str:
    """Those that would not fit are left out."""
    kept: list[str] = []
    for paragraph in filter(None, paragraphs):
        if len("\n\n".join([*kept, paragraph])) <= _LONGEST:
            kept.append(paragraph)
    return "\n\n".join(kept)


def how_to_load(tracking_uri: str, model_uri: str, folder: Path, name: str) -> str:
    method = "" if name == REFIT else f", {name!r}"
    lines = [
        "import mlflow",
        f"mlflow.set_tracking_uri({redact(tracking_uri)!r})",
        f"model = mlflow.pyfunc.load_model({model_uri!r})",
        "# Then: model.predict(frame). Or from the sweep's folder:",
        f"# sweep.load_model({str(folder.resolve())!r}{method})",
    ]
    return "\n".join(f"    {line}" for line in lines)


def standing(summary: dict[str, Any], name: str, rank: int) -> str:
    metric, ranked = summary["metric"], sum(bool(method["best"]) for method in summary["methods"].values())
    best = summary["methods"][name]["best"]
    scores = [f"validation {metric} {best['val'][metric]:.4g}"]
    scores += [
        f"test {key} {best['test'][key]:.4g}"
        for key in dict.fromkeys([metric, "coverage"])
        if (best["test"] or {}).get(key) is not None
    ]
    place = "is the winner" if rank == 1 else f"ranks {rank}"
    is_namesake = summary["methods"][name].get("hides_built_in")
    whose = " It is a plug-in's method, and not the built-in one of that name." if is_namesake else ""
    return f"**{as_text(name)} {place}** of {ranked}: {', '.join(scores)}.{whose}"


def verdict(summary: dict[str, Any]) -> str:
    lines = [*summary["verdict"], *(f"Warning: {warning}" for warning in summary["warnings"])]
    return "\n".join(f"- {as_text(line)}" for line in lines)[: _LONGEST // 2]
