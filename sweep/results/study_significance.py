"""Which of a study's methods differ: on one data set over its seeds, and over the data sets."""

import itertools
import math
import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

from methods.core.metrics import as_loss

LEVEL = 0.05
# A difference in these means the same on any data set. The others are compared by their ratios.
_UNITLESS = ("nll", "r2", "mace", "miscalibration_area")

Pair = tuple[str, str]


def holm(p_values: dict[Pair, float]) -> dict[Pair, float]:
    """Holm's (1979) adjusted p-values."""
    ordered = sorted(p_values, key=p_values.__getitem__)
    scaled = [(len(ordered) - place) * p_values[pair] for place, pair in enumerate(ordered)]
    return dict(zip(ordered, np.minimum(np.maximum.accumulate(scaled), 1).tolist(), strict=True))


def by_seed(results: pd.DataFrame, data: str, metric: str) -> pd.DataFrame:
    """One data set's test scores, [seeds, methods], in the study's order."""
    own = results[results["data"] == data]
    scores = own.pivot(index="seed", columns="method", values=f"test_{metric}")
    return scores.reindex(columns=results["method"].unique())


def _corrected_t_test(first: pd.Series, second: pd.Series, test_to_train: float) -> float:
    """The p-value of a paired t-test, widened because the splits share rows (Nadeau and Bengio 2003)."""
    both = first.notna() & second.notna()
    if both.sum() < 2 or (first[both] == second[both]).all():
        return 1.0
    with warnings.catch_warnings(action="ignore"):
        test = stats.ttest_rel(first[both], second[both])
    return float(2 * stats.t.sf(abs(test.statistic) / math.sqrt(1 + both.sum() * test_to_train), test.df))


def best_and_ties(scores: pd.DataFrame, metric: str, test_to_train: float) -> set[str]:
    """The method with the best mean, and those that cannot be told from it. One seed tests nothing."""
    losses = as_loss(metric, 1) * scores.dropna(axis=1, how="all")
    if losses.empty:
        return set()
    # A method that failed on the hard splits must not win by its mean of the easy ones.
    means = losses.mean()[losses.count() == losses.count().max()]
    if losses.count().max() < 2:
        return set(means.index[means == means.min()])
    # All pairs, because these same scores picked the best.
    pairs = itertools.combinations(losses, 2)
    p_values = holm({(a, b): _corrected_t_test(losses[a], losses[b], test_to_train) for a, b in pairs})
    best = means.idxmin()
    worse = {name for name in losses if (losses[name] - losses[best]).mean() > 0}
    told_apart = {name for pair, p in p_values.items() if best in pair and p < LEVEL for name in pair}
    return set(losses) - (told_apart & worse)


@dataclass(frozen=True)
class Ranking:
    """Over the data sets on which every ranked method has a score."""

    # Best first.
    mean_ranks: pd.Series
    data_sets: list[str]
    # Wilcoxon's signed-rank test with Holm's correction. The first of each pair has the better scores.
    p_values: dict[Pair, float]

    @property
    def data_sets_needed(self) -> int:
        """With fewer, even a method that wins on all of them is not told from another."""
        return math.floor(math.log2(2 * max(len(self.p_values), 1) / LEVEL)) + 1

    @property
    def differing(self) -> list[Pair]:
        return [pair for pair, p_value in self.p_values.items() if p_value < LEVEL]

    def cliques(self) -> list[list[str]]:
        """The longest runs of neighbours in rank among which no pair differs."""
        names, differing = list(self.mean_ranks.index), self.differing
        cliques: list[list[str]] = []
        for start in range(len(names)):
            runs = (names[start:end] for end in range(len(names), start, -1))
            run = next(run for run in runs if not any(a in run and b in run for a, b in differing))
            if len(run) > 1 and not (cliques and run[-1] in cliques[-1]):
                cliques.append(run)
        return cliques


def rank_methods(results: pd.DataFrame, metric: str) -> Ranking:
    """Each data set counts once, by its means over the seeds that all its methods have (Demšar 2006)."""
    means = {}
    for data in results["data"].unique():
        means[data] = by_seed(results, data, metric).dropna(axis=1, how="all").dropna().mean()
    losses = as_loss(metric, 1) * pd.DataFrame(means).T.dropna(axis=1, how="all").dropna()
    if losses.empty:
        return Ranking(pd.Series(dtype=float), [], {})
    if metric not in _UNITLESS:
        losses = np.log(losses.clip(lower=np.finfo(float).tiny))
    mean_ranks = losses.rank(axis=1).mean().sort_values(kind="stable")
    p_values = {}
    for first, second in itertools.combinations(mean_ranks.index, 2):
        gaps = (losses[second] - losses[first]).to_numpy()
        gaps = gaps[gaps != 0]
        is_ahead = np.sign(gaps) @ stats.rankdata(np.abs(gaps)) >= 0
        p_value = float(stats.wilcoxon(gaps).pvalue) if len(gaps) > 1 else 1.0
        p_values[(first, second) if is_ahead else (second, first)] = p_value
    return Ranking(mean_ranks, list(losses.index), holm(p_values))
