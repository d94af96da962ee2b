"""A plug-in with a method, a backbone and a data set."""

import numpy as np
import pandas as pd
from torch import Tensor, nn

import sweep
from methods import toolkit as uq


class MdnConfig(uq.NetworkConfig):
    """A mixture density network (Bishop 1994)."""

    components: int = uq.tunable(3, uq.Range(2, 6), "Gaussians in the mixture.", ge=1)


@uq.register_method("mdn", MdnConfig, weighs_rows=True)
class Mdn(uq.Method[MdnConfig]):
    def __init__(self, config: MdnConfig, shape: uq.Shape, seed: int) -> None:
        super().__init__(config, shape, seed)
        self.network = uq.Network(config, shape, 3 * config.components)

    def predict(self, x: Tensor) -> uq.Mixture:
        means, scales, logits = self.network(x).T.chunk(3)
        return uq.Mixture(means, nn.functional.softplus(scales) + 1e-3, logits.double().softmax(0))

    def loss(self, x: Tensor, y: Tensor, noise: uq.Noise) -> uq.Loss:
        return uq.Loss(-self.predict(x).log_density(y))

    def fit(self, data: uq.TrialData, trainer: uq.Trainer) -> None:
        trainer.run(self, data, uq.Stage("train", self.loss, self.config, trainer.epochs, self.predict))


@uq.register_backbone("wide")
def wide(shape: uq.Shape) -> tuple[nn.Module, int]:
    return nn.Sequential(nn.Linear(shape.features, 128), nn.SiLU()), 128


@sweep.register_data("fork", target="y")
def fork() -> pd.DataFrame:
    """Made-up rows, whose target follows one of two branches."""
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 1, 600)
    return pd.DataFrame({"x": x, "y": rng.choice([-1, 1], 600) * x + rng.normal(0, 0.05, 600)})
