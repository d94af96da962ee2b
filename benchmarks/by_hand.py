"""The baseline of `speed.py`: Tune, OptunaSearch, MLflowLoggerCallback and Lightning, wired as usual.

It borrows uqsweep's split, its private Ray and its CRPS, so that both sides score the same rows alike.
"""

import copy
import json
import os
from pathlib import Path
from typing import Any

import cyclopts
import lightning
import torch
from bayesian_torch.layers import LinearFlipout, LinearReparameterization
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

import sweep
from methods.core.predictive.mixture import Mixture
from methods.core.predictive.normal import Normal
from sweep.tuning import cluster

WIDTH, BATCH, TRAIN_SAMPLES, TEST_SAMPLES, MEMBERS = 64, 64, 12, 25, 10


class Regressor(lightning.LightningModule):
    def __init__(self, config: dict[str, Any], features: int, rows: int) -> None:
        super().__init__()
        self.config, self.rows, self.bayesian = config, rows, "beta" in config
        self.networks = nn.ModuleList(
            nn.Sequential(
                self.layer(features, WIDTH),
                nn.GELU(),
                self.layer(WIDTH, WIDTH),
                nn.GELU(),
                self.layer(WIDTH, 2),
            )
            for _ in range(1 if self.bayesian else MEMBERS)
        )
        self.best_crps, self.best_state = float("inf"), self.state_dict()

    def layer(self, inputs: int, outputs: int) -> nn.Module:
        if not self.bayesian:
            return nn.Linear(inputs, outputs)
        kind = LinearFlipout if self.config["layer_type"] == "flipout" else LinearReparameterization
        layer = kind(inputs, outputs, prior_variance=self.config["prior_std"], posterior_rho_init=-5.0)
        # The KL is then computed once a step, and not in each forward pass.
        layer.dnn_to_bnn_flag = True
        return layer

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        passes = (TRAIN_SAMPLES if self.training else TEST_SAMPLES) if self.bayesian else 1
        outputs = torch.stack([network(x) for network in self.networks for _ in range(passes)])
        return outputs[..., 0], nn.functional.softplus(outputs[..., 1]) + 1e-3

    def training_step(self, batch: list[Tensor]) -> Tensor:
        (means, stds), y = self(batch[0]), batch[1]
        loss = (((y - means) / stds).square() / 2 + stds.log()).mean()
        if self.bayesian:
            kl = sum(layer.kl_loss() for layer in self.networks[0][::2])
            loss = loss + self.config["beta"] * kl / self.rows
        return loss

    def validation_step(self, batch: list[Tensor]) -> None:
        from ray import tune

        mixture = Mixture(*self(batch[0]))
        crps = float(Normal(mixture.mean, aleatoric=mixture.variance).crps(batch[1]).mean())
        if crps < self.best_crps:
            self.best_crps, self.best_state = crps, copy.deepcopy(self.state_dict())
        tune.report({"val_crps": self.best_crps})

    def configure_optimizers(self) -> torch.optim.Optimizer:
        decay = self.config.get("weight_decay", 0)
        return torch.optim.Adam(self.parameters(), self.config["lr"], weight_decay=decay)


def train(config: dict[str, Any], data: Any, epochs: int, models: Path) -> None:
    from ray import tune

    train_rows, val_rows = (
        TensorDataset(torch.tensor(rows.x), torch.tensor(rows.y).float()) for rows in (data.train, data.val)
    )
    model = Regressor(config, data.train.x.shape[1], len(train_rows))
    lightning.Trainer(max_epochs=epochs, barebones=True).fit(
        model, DataLoader(train_rows, BATCH, shuffle=True), DataLoader(val_rows, len(val_rows))
    )
    torch.save(model.best_state, models / f"{tune.get_context().get_trial_id()}.pt")


def main(table: Path, method: str, out: Path, /, *, trials: int, epochs: int, gpus_per_trial: float) -> None:
    """Prints the chosen trial's test CRPS, as JSON."""
    os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", MLFLOW_DISABLE_AGENT_HINT="1")
    cluster.prepare_environment(None)
    from ray import tune
    from ray.air.integrations.mlflow import MLflowLoggerCallback
    from ray.tune.search.optuna import OptunaSearch

    space = {"lr": tune.loguniform(1e-4, 3e-2)}
    if method == "bnn_vi":
        space |= {
            "beta": tune.uniform(100, 500),
            "prior_std": tune.loguniform(0.1, 3),
            "layer_type": tune.choice(["flipout", "reparameterization"]),
        }
    else:
        space |= {"weight_decay": tune.loguniform(1e-6, 1e-2)}
    data, out = sweep.load_data(table, target="y", folds=1), out.absolute()
    out.mkdir(parents=True)
    trainable = tune.with_parameters(train, data=data.for_trials(), epochs=epochs, models=out)
    tracker = MLflowLoggerCallback(f"sqlite:///{out}/mlflow.db", experiment_name=method)
    with cluster.connected(None, 0):
        results = tune.Tuner(
            tune.with_resources(trainable, {"cpu": 1, "gpu": gpus_per_trial}),
            param_space=space,
            tune_config=tune.TuneConfig(
                "min", "val_crps", OptunaSearch(seed=0), num_samples=trials, reuse_actors=True
            ),
            run_config=tune.RunConfig(storage_path=str(out), callbacks=[tracker], verbose=0),
        ).fit()
    if results.num_errors:
        raise results.errors[0]
    best, test, scale = results.get_best_result(), data.held_out["test"], data.target_scale
    model = Regressor(best.config, test.x.shape[1], len(data.train)).eval()
    model.load_state_dict(torch.load(out / f"{best.metrics['trial_id']}.pt", "cpu"))
    with torch.no_grad():
        crps = Mixture(*model(torch.tensor(test.x))).crps(torch.tensor(scale.standardise(test.y)))
    print(json.dumps({"test_crps": scale.std * float(crps.mean())}))


if __name__ == "__main__":
    cyclopts.run(main)
