"""A cohort on a real Ray worker."""

import os
import signal
from pathlib import Path

import pandas as pd

# The first trial's `fit` ends, and the second's then waits to be killed, once.
STALLING_PLUGIN = """
import os, time

from methods import toolkit as uq
from methods.mve import Mve
from search_spaces.mve import MveConfig


@uq.register_method("stalling", MveConfig)
class Stalling(Mve):
    def fit(self, data, trainer):
        if self.seed > 0:
            trainer.epochs += 1
        super().fit(data, trainer)
        if self.seed in (1, 2) and not os.path.exists({mark!r} + str(self.seed)):
            with open({mark!r} + str(self.seed), "w") as mark:
                print(os.getpid(), file=mark)
            time.sleep(1000)
"""


def test_killing_a_cohorts_worker_and_then_the_driver_loses_no_finished_trial(launch, workdir, mlflow_runs):
    def stalled():
        return [int(text) for path in sorted(workdir.glob("stalled*")) if (text := path.read_text())]

    Path("stalling.py").write_text(STALLING_PLUGIN.format(mark=str(workdir / "stalled")))
    flags = "--plugin stalling.py --method stalling --trials 4 --cohort 4 --max-concurrent 1 --epochs 4"
    run = launch(flags)
    run.wait_until(lambda: stalled() and run.events("finish"))
    assert (len(run.events("start")), run.events("finish")[0]["trial"]) == (4, 0)
    os.kill(stalled()[0], signal.SIGKILL)
    run.wait_until(lambda: len(stalled()) == 2)
    run.process.kill()
    run.status()
    assert "stalling trial 3 lost its worker" in run.stderr
    finished = run.events("finish")

    again = launch(flags)
    assert again.status() == 0, again.stderr
    assert again.events("finish")[: len(finished)] == finished
    assert sorted(event["trial"] for event in again.events("finish")) == [0, 1, 2, 3]
    assert set(pd.read_csv("out/trials.csv").state) == {"complete"}
    assert sorted(run.data.tags["trial"] for run in mlflow_runs() if "trial" in run.data.tags) == list("0123")
