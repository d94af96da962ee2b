"""A finished sweep, laid out like Tables 1 to 3 of arXiv 2404.08325's appendix, beside the published figures.

`python benchmarks/cyclone_tables.py SWEEP`. The sweep's --min-target says which table: 0, 34 or 64.
"""

from pathlib import Path

import cyclopts
import pandas as pd
from measuring import markdown

from sweep.common.errors import InputError
from sweep.data.builtin import BUILT_IN
from sweep.data.slices import bins
from sweep.results.ledger import Ledger
from sweep.results.row_scores import is_scored, metrics_of, read_row_scores

STORMS = BUILT_IN["storms"]
TABLES = {0: 1, 34: 2, 64: 3}
BY_CATEGORY = {f"{name}_{key}": f"{name} {key.upper()}" for name in STORMS.classes for key in ("rmse", "nll")}
# The paper's coverage is the share of rows that selective prediction keeps.
OVERALL = {"rmse": "RMSE", "rmse_delta": "RMSE Δ", "retained_fraction": "Coverage"}
OVERALL |= {key: key.upper() for key in ("crps", "nll", "mace")}
GROUPS = {
    "None": ["deterministic"],
    "Deterministic": ["mve", "der"],
    "Quantile": ["qr", "cqr"],
    "Ensemble": ["deep_ensemble_gmm"],
    "Bayesian": ["mc_dropout_gmm", "swag", "laplace", "bnn_vi", "bnn_alpha", "dkl", "due"],
    "Diffusion": ["card"],
}


def scores_of(folder: Path, method: str) -> dict[str, float | None]:
    rows = read_row_scores(folder, method).query("split == 'test'")
    scores = metrics_of(rows, STORMS.abstain_above)
    categories = bins(rows["y"].to_numpy(), list(STORMS.class_edges), STORMS.classes)
    for name, part in rows.groupby(categories, observed=True):
        scores |= {f"{name}_{key}": value for key, value in metrics_of(part, None).items()}
    return scores


def lay_out(ledger: Ledger) -> str:
    minimum = ledger.settings.get("min-target") or 0
    if minimum not in TABLES:
        raise InputError(f"The paper has no table for --min-target {minimum:g}. It has 0, 34 and 64.")
    published = pd.read_csv(Path(__file__).with_name("cyclone_published.csv"), comment="#")
    published = published[published["min_wind"] == minimum].set_index("method")
    ours = {name: scores_of(ledger.folder, name) for name in ledger.ranking() if is_scored(ledger, name)}
    groups = {name: group for group, names in GROUPS.items() for name in names}

    def cell(method: str, key: str) -> str:
        theirs = published[key].get(method)
        values = (ours.get(method, {}).get(key), theirs)
        return "{} ({})".format(*("-" if pd.isna(value) else f"{value:.2f}" for value in values))

    columns = OVERALL if minimum else BY_CATEGORY
    rows = [
        [groups.get(method, "Other"), method, *(cell(method, key) for key in columns)]
        for method in dict.fromkeys([*groups, *ours])
        if method in ours or method in published.index
    ]
    split = ledger.data.get("images", {}).get("split") or f"split by {ledger.settings.get('group') or 'row'}"
    return (
        f"Table {TABLES[minimum]}: minimum wind {minimum:g} kt. Each cell is ours (published).\n"
        f"Ours: {ledger.title}, {ledger.data['splits']['test']:,} test frames, {split}. "
        "Published: the full set. Unless the frames and split are the same, they are not comparable.\n\n"
        + markdown(pd.DataFrame(rows, columns=["UQ group", "Method", *columns.values()]))
    )


def main(sweep: Path, /) -> None:
    try:
        print(lay_out(Ledger.read(sweep)))
    except InputError as error:
        raise SystemExit(f"error: {error}") from None


if __name__ == "__main__":
    cyclopts.run(main)
