"""Under --method auto, --time-budget is for the whole command. This says when its search must end."""

import time

from sweep.planning.plan import Plan
from sweep.results.ledger import Ledger, MethodRecord

# What is kept for stacking, scoring and the report: seconds, and a share of the budget up to a limit.
_KEPT_SECONDS, _KEPT_SHARE, _MOST_KEPT_SECONDS = 8, 0.25, 180


class Deadline:
    """The ledger keeps the time spent, so a resumed sweep has only what is left."""

    def __init__(self, plan: Plan, ledger: Ledger) -> None:
        assert plan.whole_seconds is not None
        self._ledger = ledger
        kept = _KEPT_SECONDS + min(_KEPT_SHARE * plan.whole_seconds, _MOST_KEPT_SECONDS)
        self._origin = plan.drafted - ledger.spent_seconds
        self._ends = self._origin + plan.whole_seconds - kept

    @property
    def seconds_left(self) -> float:
        return max(self._ends - time.time(), 0)

    def has_room_for(self, record: MethodRecord) -> bool:
        """Whether another trial is likely to end in time. Nothing is too late while there is no model."""
        if not self._ledger.ranking():
            return not record.finished or self.seconds_left > 0
        return self.seconds_left > (record.seconds / len(record.finished) if record.finished else 0)

    def for_trial(self, slots: int, untried_methods: int) -> float:
        """When a trial that starts now must end, to leave time for the methods that have had none."""
        return time.time() + self.seconds_left * min(slots / (1 + untried_methods), 1)

    def note_time_spent(self) -> None:
        self._ledger.append("spent", seconds=round(time.time() - self._origin, 3))
