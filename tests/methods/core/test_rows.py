import numpy as np
import torch

from methods.core.batch import Batch
from methods.core.rows import Rows, TrialData
from search_spaces.target import TargetScale

NUMBERS = np.arange(12)
COLUMN = NUMBERS[:, None].astype(np.float32)
# Every field of a row holds the row's number.
ROWS = Rows(
    COLUMN,
    1.0 * NUMBERS,
    NUMBERS,
    COLUMN,
    NUMBERS,
    1.0 * NUMBERS,
    1.0 * NUMBERS,
    COLUMN,
    1.0 * NUMBERS,
    NUMBERS,
    stratum=NUMBERS,
)


def test_a_rows_fields_stay_together_through_cuts_and_folds():
    data = TrialData(*ROWS.cut(0.3, seed=0), TargetScale(), folds=NUMBERS % 3)
    for split in data.cv_splits():
        for rows in (split.train, split.val):
            assert all(np.array_equal(values.ravel(), rows.y) for values in vars(rows).values())


def test_an_index_for_each_model_gives_every_field_a_model_axis():
    index = torch.tensor([[3, 1, 4], [1, 5, 9]])
    batch = Batch.of(ROWS, "cpu").take(index)
    assert len(batch) == 3 and batch.x.shape == batch.x_std.shape == (2, 3, 1)
    for values in (batch.x[..., 0], batch.x_std[..., 0], batch.y, batch.image, batch.y_std, batch.weight):
        assert values.tolist() == index.tolist()


def test_an_images_number_is_exact_where_a_float32_would_round_it():
    rows = Rows(COLUMN[:1], image=np.array([2**24 + 1]))
    assert Batch.of(rows, "cpu").double().image.tolist() == [2**24 + 1]
