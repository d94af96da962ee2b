"""How many trials a method gets, and how many of them run at once.

A trial learns only from those that have ended, so a search must run in several waves.
"""

import math

from sweep.planning.plan import Plan
from sweep.results.ledger import STACK, Ledger

_WAVES = 4
# The first trials are random and never pruned, so this many lose little by running together.
_ALWAYS_AT_ONCE = 8
_MOST_DEFAULT_TRIALS = 200
# A cohort has one shape, and a search should try at least this many.
_FEWEST_SHAPES = 8
_COHORT_ON_A_CPU, _COHORT_ON_A_GPU = 16, 64


def trial_budget(plan: Plan, ledger: Ledger, method: str) -> int | None:
    """The method's trials; None under a time budget alone."""
    if plan.recipe and not plan.trials:
        ingredient = plan.recipe[method]
        if not ingredient.takes_more:
            return ingredient.trials
        return None if plan.whole_seconds else max(ingredient.trials, ledger.grown_budget)
    if plan.options.trials or plan.trials is None:
        return plan.trials
    return max(plan.trials, ledger.grown_budget)


def grow_budget(plan: Plan, ledger: Ledger, slots: int) -> int | None:
    """Raise the default budget to fill `slots` for several waves. It gives the new budget, if there is one.

    The ledger keeps it, so that the same command resumes to the same end on any cluster.
    """
    budgets = [trial_budget(plan, ledger, method) for method in plan.spaces]
    slots_each = slots // len(plan.spaces)
    # Methods that an earlier launch tuned would be left with fewer trials.
    left_out = ledger.methods.keys() - plan.spaces.keys() - {STACK}
    if plan.options.trials or None in budgets or left_out or slots_each <= _ALWAYS_AT_ONCE:
        return None
    grown = min(_WAVES * slots_each, _MOST_DEFAULT_TRIALS)
    if grown <= max(filter(None, budgets)):
        return None
    ledger.append("budget", trials=grown)
    return grown


def most_at_once(budget: int | None, finished: int) -> int:
    """Of one method. Under a time budget the number of trials is unknown, so each wave doubles the last."""
    return max(_ALWAYS_AT_ONCE, finished if budget is None else math.ceil(budget / _WAVES))


def default_cohort(budget: int, slots: int, shapes: float, on_gpu: bool) -> int:
    """The largest that leaves a search of `budget` trials its waves on `slots`, and its `shapes`."""
    cohorts = max(_WAVES * slots, int(min(shapes, _FEWEST_SHAPES)))
    return min(budget // cohorts, _COHORT_ON_A_GPU if on_gpu else _COHORT_ON_A_CPU)
