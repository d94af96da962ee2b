import numpy as np
import pandas as pd
from safetensors.numpy import load_file


def test_two_workers_reach_the_weights_of_one(launch, inline_sweep):
    flags = {"method": "bnn_vi", "trials": 1, "epochs": 5}
    run = launch(
        " ".join(f"--{name} {value}" for name, value in flags.items())
        + " --workers-per-trial 2 --cpus-per-trial 0.5"
    )
    inline_sweep(**flags, out="alone")
    assert run.status() == 0, run.stderr
    assert "a trial takes 2 workers" in run.stderr
    together, alone = (load_file(f"{folder}/bnn_vi/model/weights.safetensors") for folder in ("out", "alone"))
    assert together.keys() == alone.keys()
    for name in alone:
        np.testing.assert_allclose(together[name], alone[name], atol=1e-4, err_msg=name)
    assert pd.read_csv("out/trials.csv").epochs.tolist() == [5]
