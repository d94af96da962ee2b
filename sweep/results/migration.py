"""What a folder of an earlier format took for granted. It resumes that way, so that its trials compare.

What its methods took for granted is in `sweep.common.catalog`, since saved models need that too.
"""

from typing import Any

# An entry for each default that has changed since. It names a flag of `launch`, and then holds where the
# command does not give that flag, or else a field of `sweep.data.conventions.Conventions`.
FORMAT_1_DEFAULTS: dict[str, Any] = {
    "folds": 1,
    "time": "",
    "calibrate": "none",
    "split_has_own_stream": False,
    "keeps_replicates_together": False,
    "folds_run_forward": False,
    "encodes_from_all_folds": False,
    "time_is_a_feature": False,
    "remembers_spelling": False,
    "models_empty_cells": False,
    "conformal_uses_folds": False,
    "numbers_rarer_labels": False,
    "judges_target_kind": False,
    "searches_likelihood": False,
    "freezes_frame_by_frame": False,
}
