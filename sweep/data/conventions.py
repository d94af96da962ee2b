"""How rows are split and encoded where no flag has a say."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Conventions:
    """Only a folder of an earlier format turns any off. Ledgers store these names, so rename none."""

    # Otherwise the split draws from `default_rng(seed)`, with which a user may have shuffled the table.
    split_has_own_stream: bool = True
    keeps_replicates_together: bool = True
    # Otherwise each fold in time trains on all the others, later ones too.
    folds_run_forward: bool = True
    # Under folds the val rows train too, so the encoder and the target's scale learn from them.
    encodes_from_all_folds: bool = True
    time_is_a_feature: bool = True
    # Otherwise cells are read as `FORMAT_1` spells them, and no value is far off, rounding or too rare.
    remembers_spelling: bool = True
    # Otherwise an empty cell passes for the median, or for no category.
    models_empty_cells: bool = True
    # Otherwise --conformal sets rows aside even where there are folds.
    conformal_uses_folds: bool = True
    # Otherwise the labels beyond the 50 commonest are all one.
    numbers_rarer_labels: bool = True
    # Otherwise the target is any real number.
    judges_target_kind: bool = True
    # Otherwise every method has the Gaussian likelihood, unless the user names another.
    searches_likelihood: bool = True
    # Otherwise a frozen backbone takes frames as channels, and gives fewer components and no band means.
    freezes_frame_by_frame: bool = True
