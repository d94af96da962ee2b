"""`uqsweep study`."""

import sys
from typing import Annotated

from sweep.common.flags import MAIN, OTHER, flag
from sweep.common.signals import exit_if_stuck_after_signal, interrupting_signals

_HOW_TO_RESUME = "Interrupted. Finished trials are kept, and the same command resumes the study."


def study(
    file: Annotated[str, flag(MAIN)],
    /,
    *,
    out: Annotated[str | None, flag(MAIN, "DIR")] = None,
    dry_run: Annotated[bool, flag(MAIN)] = False,
    as_json: Annotated[bool, flag(OTHER, name="--json")] = False,
) -> int:
    """Compare methods over several data sets and seeds, and write a paper's tables.

    The same command resumes the study, and runs what was added to its file. For example:
      uqsweep study study.yaml --out sweeps/paper

    Args:
        file: A YAML file with `data`, `methods`, `seeds`, and any flags of `launch`.
        out: The study's folder. Default: sweeps/ and the file's name.
        dry_run: Read the data and check everything. Start nothing and write nothing.
        as_json: Print only the rows of results.csv on standard output.
    """
    try:
        with interrupting_signals(), exit_if_stuck_after_signal(_HOW_TO_RESUME):
            from sweep.api.study import execute_study
            from sweep.planning.study_file import read_study
            from sweep.views.terminal.screen import Screen

            results = execute_study(read_study(file), out, dry_run, Screen(keep_stdout_clean=as_json))
    except KeyboardInterrupt:
        print(_HOW_TO_RESUME, file=sys.stderr)
        return 130
    if as_json:
        print(results.to_json(orient="records", indent=2, double_precision=15))
    return int((results["status"] == "failed").any())
