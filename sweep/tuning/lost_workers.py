"""Whose fault it is when a trial loses its worker."""

from dataclasses import dataclass, field

from sweep.tuning.resources import Node

_MOST_CRASHES = 3
# A trial may also be what brings its nodes down.
_MOST_LOSSES = 10


@dataclass
class LostWorkers:
    """Of one job, since its last checkpoint."""

    # The node of each loss, or None if the trial had not begun. Preemptions are left out.
    _nodes: list[str | None] = field(default_factory=list)

    def add(self, node: str | None, error: BaseException | None, live: list[Node]) -> str | None:
        """Why the job has now failed; None if it should run again."""
        cause = getattr(error, "cause", None) or error
        if getattr(cause, "preempted", False):
            return None
        self._nodes.append(node)
        # Ray may notice a node's end only after its worker's, so the earlier losses are judged again.
        innocent = set(self._nodes) - {None} - {alive.id for alive in live}
        crashes = sum(lost not in innocent for lost in self._nodes)
        if crashes < _MOST_CRASHES and len(self._nodes) < _MOST_LOSSES:
            return None
        text = str(cause)
        if "low on memory" in text or "OOM killer)" in text:
            text = "its node ran out of memory"
        return f"its worker was lost {len(self._nodes)} times: {text}"
