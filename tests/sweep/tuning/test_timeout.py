from pathlib import Path

import pandas as pd

PLUGIN = """
import time

from methods import toolkit as uq
from methods.mve import Mve
from search_spaces.mve import MveConfig


@uq.register_method("sleepy", MveConfig)
class Sleepy(Mve):
    def fit(self, data, trainer):
        while self.seed == 1:
            time.sleep(1000)
        super().fit(data, trainer)
"""


def test_a_hung_trial_is_ended_and_the_rest_go_on_with_a_new_worker(launch):
    Path("sleepy.py").write_text(PLUGIN)
    run = launch(
        "--plugin sleepy.py --method sleepy,linear --trials 3 --epochs 2 "
        "--trial-timeout 15s --max-concurrent 1"
    )
    assert run.status() == 0, run.stderr
    trials = pd.read_csv("out/trials.csv").set_index(["method", "trial"])
    assert trials.state["sleepy"].tolist() == ["complete", "failed", "complete"]
    assert trials.state["linear"].tolist() == ["complete"] * 3
    assert "timed out after 15s" in trials.error["sleepy", 1]
    assert run.survivors() == []
