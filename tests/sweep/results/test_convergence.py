import json
from pathlib import Path

import pytest

from sweep.results.convergence import convergence
from sweep.results.ledger import Trial


def test_chains_that_disagree_are_named_wherever_the_leaderboard_is(inline_sweep, cli, mlflow_runs):
    inline_sweep(method="hmc,linear", trials=1, epochs=12, set=["leapfrog_steps=2"])
    methods = json.loads(Path("out/summary.json").read_text())["methods"]
    chains = methods["hmc"]["best"]["convergence"]
    assert not chains["converged"] and chains["r_hat_max"] > chains["r_hat"] > 1.1
    assert "convergence" not in methods["linear"]["best"]

    _, printed, _ = cli("report", "out")
    cell = f"no: R-hat {chains['r_hat_max']:.2f}"
    assert cell in Path("out/report.html").read_text()
    assert any(line.startswith("hmc") and line.endswith(cell) for line in printed.splitlines())
    (run,) = (run.data for run in mlflow_runs() if "converged" in run.data.tags)
    assert (run.tags["converged"].lower(), run.metrics["r_hat_max"]) == ("false", chains["r_hat_max"])


@pytest.mark.parametrize(("largest", "converged"), [(1.09, True), (1.1, False), (None, False)])
def test_the_largest_r_hat_decides_and_too_few_draws_never_pass(largest, converged):
    curves = {"acceptance": [(9, 0.8)]} | (
        {"r_hat": [(9, 1.0)], "r_hat_max": [(9, largest)]} if largest else {}
    )
    assert convergence("hmc", Trial("hmc", 0, 0, {}, 0, curves=curves))["converged"] is converged
