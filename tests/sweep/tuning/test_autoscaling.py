"""Ray's real autoscaler, from a head with no CPU and no worker."""

import json
from pathlib import Path

import pandas as pd

# Each trial notes what it was given, and holds it until three have begun: the cluster must grow for that.
PLUGIN = """
import json, time
from pathlib import Path

import ray, torch

from methods import toolkit as uq
from methods.mve import Mve
from search_spaces.mve import MveConfig

NOTES = Path({notes!r})


@uq.register_method("noting", MveConfig)
class Noting(Mve):
    def fit(self, data, trainer):
        context = ray.get_runtime_context()
        share = ray.tune.get_context().get_trial_resources().bundles[0].get("GPU", 0)
        note = dict(seed=self.seed, gpu=[context.get_node_id(), *ray.get_gpu_ids()], share=share)
        (NOTES / f"{{self.seed}}-{{share}}").write_text(json.dumps(note))
        while len(list(NOTES.iterdir())) < 3:
            time.sleep(0.2)
        if self.seed == 0 and share < 1:
            raise torch.OutOfMemoryError("CUDA out of memory")
        super().fit(data, trainer)
"""


def test_the_main_job_grows_a_cluster_from_nothing_and_gives_it_back(autoscaling_cluster, launch):
    cluster = autoscaling_cluster(small=({"CPU": 1}, 2))
    run = launch(f"--address {cluster.address} --method bnn_vi --trials 12 --epochs 20")
    assert run.status() == 0, run.stderr
    assert "Waiting for the cluster to add nodes" in run.stderr
    assert "bnn_vi" in run.stdout
    assert "Running up to 2 at once" in run.stderr
    trials = pd.read_csv("out/trials.csv")
    assert (len(trials), "failed" in set(trials.state)) == (12, False)
    cluster.wait_until_empty()


def test_every_gpu_gets_work_and_a_trial_that_lacks_memory_gets_one_whole(
    autoscaling_cluster, launch, workdir
):
    cluster = autoscaling_cluster(gpu=({"CPU": 2, "GPU": 1}, 2))
    (workdir / "notes").mkdir()
    Path("noting.py").write_text(PLUGIN.format(notes=str(workdir / "notes")))
    run = launch(
        f"--address {cluster.address} --plugin noting.py --method noting,linear --trials 4 --epochs 2"
    )
    assert run.status() == 0, run.stderr

    notes = pd.DataFrame(json.loads(path.read_text()) for path in (workdir / "notes").iterdir())
    assert notes.gpu.map(tuple).nunique() == 2
    assert sorted(notes.share[notes.seed == 0]) == [0.5, 1]
    assert "noting trial 0 ran out of GPU memory" in run.stderr
    trials = pd.read_csv("out/trials.csv")
    assert (len(trials), "failed" in set(trials.state)) == (8, False)
    assert trials.device.str.startswith("gpu").equals(trials.method == "noting")
