import pytest

from methods.parts.sampling.sgd_path import is_snapshot


@pytest.mark.parametrize(("steps", "expected"), [(12, [3, 6, 9, 12]), (7, [2, 4, 6, 7]), (2, [1, 2])])
def test_snapshots_are_evenly_spaced_up_to_the_last_step(steps, expected):
    assert [step for step in range(1, steps + 1) if is_snapshot(step, steps, 4)] == expected
