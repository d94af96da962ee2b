"""Numbers and metrics as text, the same in the terminal and in the report. A missing value is a dash."""

import math
from typing import Any

from search_spaces.backbones import PERCEPTRONS, SMALL_CNN
from sweep.results.convergence import r_hat_text

_TITLES = {
    "r2": "R²",
    "coverage": "90% coverage",
    "interval_width": "90% width",
    "retained_fraction": "rows kept",
    "rmse_delta": "RMSE gain",
} | {name: name.upper() for name in ("rmse", "mae", "nll", "crps", "mace")}


def number(value: float | None, digits: int = 4) -> str:
    if value is None:
        return "-"
    if value and not 1e-4 <= abs(value) < 1e9:
        return f"{value:.{digits - 1}e}"
    whole_digits = math.floor(math.log10(abs(value))) + 1 if value else 1
    return f"{value:.{max(0, digits - whole_digits)}f}"


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60}h{minutes % 60:02d}m"
    return f"{minutes}m{rest:02d}s" if minutes else f"{rest}s"


def metric_title(metric: str) -> str:
    return _TITLES.get(metric, metric.replace("_", " "))


def metric_text(scores: dict[str, Any] | None, metric: str) -> str:
    value = (scores or {}).get(metric)
    return percent(value) if metric in ("coverage", "retained_fraction") else number(value)


def change_text(before: dict[str, Any], after: dict[str, Any], metric: str) -> str:
    texts = [metric_text(scores, metric) for scores in (before, after)]
    return "-" if texts == ["-", "-"] else " → ".join("none" if text == "-" else text for text in texts)


def setting_text(value: object) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def as_built(config: dict[str, Any], data: dict[str, Any]) -> dict[str, Any]:
    """With a `backbone` that names the whole network. On images, a perceptron stands on another."""
    images, backbone = data.get("images"), config.get("backbone")
    if not images or backbone not in PERCEPTRONS:
        return config
    frozen = images.get("frozen_backbone")
    return config | {"backbone": f"{f'frozen {frozen}' if frozen else SMALL_CNN} + {backbone}"}


def gain_text(method: dict[str, Any], metric: str) -> str:
    """What tuning gained over the defaults, from a method's part of the summary."""
    default = method.get("default")
    if not default:
        return "-"
    # NLL and R² have no natural zero, so a share of them means nothing.
    if metric in ("nll", "r2") or not default["val"][metric]:
        return number(default["gain"], 2)
    return f"{default['gain'] / default['val'][metric]:.1%}"


def add_convergence(header: list[str], rows: list[list[Any]], methods: dict[str, dict[str, Any]]) -> None:
    """Give a leaderboard of these `methods` one more column, if the chains of any have not converged."""
    found = [method["best"].get("convergence") for method in methods.values()]
    if any(chains and not chains["converged"] for chains in found):
        header.append("converged")
        for row, chains in zip(rows, found, strict=True):
            row.append("-" if not chains else "yes" if chains["converged"] else f"no: {r_hat_text(chains)}")


def difference_text(versus: dict[str, Any] | None) -> str:
    """A paired difference and its interval, as +0.5 [0.1, 0.9], with its mark if the interval lacks 0."""
    if not versus or versus["low"] is None:
        return "-"
    difference, low, high = (number(versus[key], 2) for key in ("difference", "low", "high"))
    text = f"{'+' if versus['difference'] > 0 else ''}{difference} [{low}, {high}]"
    if not versus["significant"]:
        return text
    return text + (" *" if versus["counts_training"] else " (*)")


def difference_key(summary: dict[str, Any]) -> str:
    """What the marks of `difference_text` mean, for those that this sweep can show."""
    compared = [method["versus_best"] or {} for method in summary["methods"].values()]
    kinds = {versus.get("counts_training") for versus in compared}
    meanings = {
        True: "*: the methods differ, beyond the luck of the test rows and of training.",
        False: "(*): these two models differ, and the luck of training is unknown.",
    }
    return " ".join(meaning for kind, meaning in meanings.items() if kind in kinds)
