"""`uqsweep launch`."""

import json
import shlex
import sys
from typing import Annotated, Any

from cyclopts import Parameter

from sweep.common.signals import exit_if_stuck_after_signal, interrupting_signals
from sweep.common.uris import redact
from sweep.planning.options import LaunchOptions


def _how_to_resume() -> str:
    program = ["python", "-m", "sweep.launch"] if sys.argv[0].endswith("launch.py") else ["uqsweep"]
    command = shlex.join([*program, *map(redact, sys.argv[1:])])
    return f"Interrupted. Finished trials are kept. To resume:\n  {command}"


def launch(*, options: Annotated[LaunchOptions | None, Parameter(name="*")] = None) -> int:
    """Tune methods on a table or on images, compare them, and save the best models.

    For example, on the built-in storms, and then on your own table:
      uqsweep launch --method mve,bnn_vi --trials 5
      uqsweep launch --data houses.csv --target price --method all --dry-run
    """
    options = options or LaunchOptions()
    try:
        with interrupting_signals(), exit_if_stuck_after_signal(_how_to_resume()):
            from sweep.api.running import execute
            from sweep.views.terminal.screen import Screen

            options = options.completed()
            summary = execute(options, Screen(keep_stdout_clean=options.as_json)).summary
    except KeyboardInterrupt:
        print(_how_to_resume(), file=sys.stderr)
        return 130
    if options.as_json:
        print(json.dumps(summary, indent=2))
    return 0 if all(map(_has_succeeded, summary.get("targets", {"": summary}).values())) else 1


def _has_succeeded(summary: dict[str, Any]) -> bool:
    return all(method["best"] for method in summary.get("methods", {}).values()) and not summary.get("errors")
