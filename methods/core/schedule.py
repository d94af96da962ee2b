"""The learning rate over a stage."""

import math

_WARM_UP = 0.03
_COOL_DOWN = 0.35


class Schedule:
    """A short warm-up, a plateau, and a linear cool-down to zero. Positions are in epochs.

    Most of a fit's last gain comes in the cool-down, so a stage that stops early cools down early too.
    """

    def __init__(self, epochs: int, cool_down: bool) -> None:
        self.end = epochs
        self._warm_until = _WARM_UP * epochs
        self._cool_from = (1 - _COOL_DOWN) * epochs if cool_down else math.inf

    def factor(self, position: float) -> float:
        """The share of the peak rate for a step whose middle is at `position`."""
        if position >= self._cool_from:
            return (self.end - position) / (self.end - self._cool_from)
        return min(1.0, position / self._warm_until)

    def snapshot(self) -> dict[str, float]:
        return {"end": self.end, "cool_from": self._cool_from}

    def resume(self, snapshot: dict[str, float]) -> None:
        self.end, self._cool_from = int(snapshot["end"]), snapshot["cool_from"]

    def end_within(self, epoch: int, more: int) -> None:
        """Run at most `more` epochs after this one, and still cool down."""
        if epoch + more < self.end:
            self.end = epoch + more
            if self._cool_from < math.inf:
                self._cool_from = min(self._cool_from, max((1 - _COOL_DOWN) * self.end, epoch - 0.5))
            self._warm_until = min(self._warm_until, epoch)

    def wind_up(self, epoch: int) -> None:
        """Start the cool-down now, unless it has begun."""
        if epoch < self._cool_from:
            self._cool_from = epoch
            self.end = min(self.end, epoch + math.ceil(_COOL_DOWN * epoch))
