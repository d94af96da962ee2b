"""Hyperparameters that several methods share."""

from typing import Any, Literal

from pydantic import field_validator

from search_spaces.backbones import PERCEPTRONS, has_blocks, is_timm, plug_in_names, unknown_trunk
from search_spaces.likelihoods import LikelihoodConfig
from search_spaces.space import (
    APPENDIX,
    FEWEST_RAMPS_EACH,
    MOST_RAMPS,
    MOST_RAMPS_EACH,
    OURS,
    Choices,
    Config,
    Range,
    Shape,
    tunable,
)

# Its encoded copy of the table would hold three times as many.
_MOST_PIECEWISE_CELLS = 100_000_000
_SMALL_CNN_BLOCKS = 2


class GradientConfig(Config):
    lr: float = tunable(1e-2, Range(1e-4, 3e-2, log=True), "Peak learning rate.", gt=0)
    batch_size: int = tunable(128, Range(32, 256, log=True), "Most rows in a gradient step.", ge=1)
    optimizer: Literal["adam", "sgd"] = tunable("adam", Choices("adam", "sgd"), "SGD has momentum 0.9.")


class NetworkConfig(GradientConfig):
    """A `Config` with the hyperparameters that every network takes."""

    reads_images = True

    weight_decay: float = tunable(1e-4, Range(1e-6, 1e-2, log=True), "L2 penalty on the weights.", ge=0)
    width: int = tunable(64, Range(32, 128, log=True), "Units in each hidden layer.", ge=1)
    depth: int = tunable(2, Range(1, 3), "Hidden layers.", ge=1)
    activation: Literal["relu", "gelu", "silu", "tanh"] = tunable(
        "gelu", Choices("relu", "gelu", "silu", "tanh"), "The hidden layers' nonlinearity."
    )
    backbone: str = tunable(
        "mlp",
        None,
        "mlp; residual_mlp, which adds each hidden layer's input to its output; or a plug-in's. "
        "On images also cnn, which the first two then stand on, or a timm model such as resnet18.",
    )
    encoding: Literal["raw", "piecewise"] = tunable(
        "raw",
        Choices("raw", "piecewise"),
        "The inputs as they are, or also ramps between each number's quantiles, and each label's effect.",
    )
    pretrained: bool = tunable(False, None, "Start a timm backbone from its published weights.")
    augment: bool = tunable(True, None, "Flip and turn the training images at random.", APPENDIX)

    @property
    def layer_names(self) -> list[str]:
        return [*(f"hidden{number}" for number in range(self.depth)), "head"]

    def most_inputs(self, shape: Shape) -> int:
        """The columns that the first layer reads, if every feature is a number with many values."""
        if self.encoding != "piecewise":
            return shape.features
        ramps = min(MOST_RAMPS_EACH * shape.features, max(MOST_RAMPS, FEWEST_RAMPS_EACH * shape.features))
        return shape.features + ramps

    def has_trunk(self, shape: Shape) -> bool:
        """Whether another network stands between the rows and the first hidden layer."""
        return bool(shape.image) or self.backbone not in PERCEPTRONS

    def batches_on(self, shape: Shape) -> bool:
        return super().batches_on(shape) and self.backbone in PERCEPTRONS

    def backbone_violation(self, shape: Shape) -> str | None:
        name = self.backbone
        if not shape.image and name not in (*PERCEPTRONS, *plug_in_names):
            names = ", ".join([*PERCEPTRONS, *sorted(plug_in_names)])
            return (
                f"backbone {name!r} is none of a table's; use {names}, "
                "or give --plugin for your own, or --image-column for an image backbone"
            )
        if self.pretrained and not is_timm(name):
            return f"backbone {name} has no pretrained weights; on images, use a timm model such as resnet18"
        return unknown_trunk(name)

    def constraint_violation(self, shape: Shape) -> str | None:
        return (
            super().constraint_violation(shape)
            or self.backbone_violation(shape)
            or self._encoding_violation(shape)
        )

    def _encoding_violation(self, shape: Shape) -> str | None:
        if self.input_encoding == "raw":
            return None
        if self.backbone not in PERCEPTRONS and not shape.image:
            return f"backbone {self.backbone} reads the table's own columns; use encoding raw"
        if self.input_std != "ignored":
            return "it reads the features' stds, so it needs the features as they are; use encoding raw"
        if shape.rows * shape.features > _MOST_PIECEWISE_CELLS:
            return f"encoding piecewise takes at most {_MOST_PIECEWISE_CELLS:,} cells; use encoding raw"
        return None


class BurnInConfig(NetworkConfig):
    burn_in: float = tunable(
        0.2,
        Range(0.0, 0.5),
        "Share of the epochs that train the mean alone, before the variance.",
        f"{APPENDIX}, there in epochs",
        ge=0,
        lt=1,
    )


class PartlyStochasticConfig(NetworkConfig):
    stochastic_layers: str = tunable(
        "all",
        Choices("all", "last"),
        "Layers with uncertain weights: all, last, or names or numbers from 0, such as hidden1,head or 0,-1.",
        f"{APPENDIX}, section 4.3",
    )

    @field_validator("stochastic_layers", mode="before")
    @classmethod
    def _list_as_text(cls, value: Any) -> str:
        parts = value if isinstance(value, list | tuple) else str(value).strip("[]() ").split(",")
        return ",".join(str(part).strip(" '\"").lower() for part in parts)

    @property
    def stochastic_names(self) -> list[str]:
        """The chosen layers' names, from input to output."""
        chosen = {name for part in self.stochastic_layers.split(",") for name in self._spellings()[part]}
        return [name for name in self.layer_names if name in chosen]

    def _spellings(self) -> dict[str, list[str]]:
        names = self.layer_names
        by_number = {str(number): [names[number]] for number in range(-len(names), len(names))}
        return {"all": names, "last": names[-1:]} | {name: [name] for name in names} | by_number

    def constraint_violation(self, shape: Shape) -> str | None:
        for part in self.stochastic_layers.split(","):
            if part not in self._spellings():
                return (
                    f"stochastic_layers names {part!r}, but at depth {self.depth} the layers are "
                    f"{', '.join(self.layer_names)}, numbered from 0"
                )
        return super().constraint_violation(shape)


class StochasticBlocksConfig(PartlyStochasticConfig):
    stochastic_blocks: int = tunable(
        0,
        None,
        "On images, how many of the trunk's last blocks have uncertain weights too: up to 2 of cnn, or 4 of "
        "a ResNet, EfficientNet, MobileNetV3 or ConvNeXt.",
        f"{APPENDIX}, section 4.3",
        ge=0,
        le=4,
    )

    def constraint_violation(self, shape: Shape) -> str | None:
        return super().constraint_violation(shape) or self._blocks_violation(shape)

    def _blocks_violation(self, shape: Shape) -> str | None:
        if not self.stochastic_blocks:
            return None
        if not shape.image:
            return "stochastic_blocks needs a trunk that trains on images, not a table or a frozen one; use 0"
        if not has_blocks(self.backbone):
            return (
                f"backbone {self.backbone} cannot be cut into blocks; use stochastic_blocks 0, "
                "or cnn, a ResNet, an EfficientNet, a MobileNetV3 or a ConvNeXt"
            )
        if not is_timm(self.backbone) and self.stochastic_blocks > _SMALL_CNN_BLOCKS:
            return f"cnn has {_SMALL_CNN_BLOCKS} blocks; use no more stochastic_blocks, or backbone resnet18"
        return None


def output_noise(default: str, source: str = OURS) -> Any:
    """The field `noise`."""
    meaning = "The output noise: a head predicts it, or it is one learnt value."
    return tunable(default, Choices("head", "constant"), meaning, source)


class SgdPathConfig(PartlyStochasticConfig, BurnInConfig):
    swag_lr: float = tunable(
        1e-2, Range(1e-3, 5e-2, log=True), "The constant rate of SGD while snapshots are taken.", gt=0
    )
    swag_share: float = tunable(0.25, None, "Share of the epochs in which snapshots are taken.", gt=0, lt=1)
    snapshots: int = tunable(30, Range(10, 100, log=True), "Evenly spaced copies of the weights.", ge=1)


class EnsembleConfig(NetworkConfig):
    ensemble_size: int = tunable(5, Range(5, 20), "Networks in the ensemble.", APPENDIX, ge=1)
    member_weights: Literal["independent", "shared"] = tunable(
        "independent",
        Choices("independent", "shared"),
        "shared: the members have one trunk and one matrix in each hidden layer, which each rescales.",
        "Wen et al. 2020; Gorishniy et al. 2025",
    )


class DropoutConfig(NetworkConfig):
    dropout_rate: float = tunable(
        0.2,
        Range(0.01, 0.5, log=True),
        "Chance that a hidden unit is dropped.",
        f"{APPENDIX} for the default and the legal [0, 1); the range is our choice",
        ge=0,
        lt=1,
    )
    test_samples: int = tunable(50, Range(20, 100), "Dropout masks that a prediction averages.", ge=1)
    width: int = NetworkConfig.retuned("width", 128)


class BnnConfig(LikelihoodConfig, StochasticBlocksConfig, BurnInConfig):
    in_target_units = ("noise_std",)

    # Every step costs `train_samples` passes, so the costliest shared values are left out.
    batch_size: int = NetworkConfig.retuned("batch_size", 128, Range(64, 256, log=True))
    width: int = NetworkConfig.retuned("width", 64, Range(32, 64, log=True))
    weight_decay: float = tunable(0.0, None, "L2 penalty on the layers that are not stochastic.", ge=0)
    beta: float = tunable(
        300.0,
        Range(100.0, 500.0),
        "Weight of the KL term, in thousandths: 1000 is the true ELBO.",
        APPENDIX,
        ge=0,
    )
    kl_scaling: Literal["sum", "tensor_mean"] = tunable(
        "sum",
        Choices("sum", "tensor_mean"),
        "sum: beta/1000 times the KL summed over weights. tensor_mean: beta times each tensor's mean KL, "
        "as in the appendix authors' code, and as stochastic_blocks always take it.",
    )
    train_samples: int = tunable(5, Range(5, 20), "Weight samples in a gradient step.", APPENDIX, ge=1)
    test_samples: int = tunable(
        30, Range(5, 50), "Weight samples that a prediction averages.", APPENDIX, ge=1
    )
    layer_type: Literal["flipout", "reparameterization"] = tunable(
        "reparameterization",
        Choices("flipout", "reparameterization"),
        "How training draws weights: flipout varies them from row to row.",
        APPENDIX,
    )
    prior_std: float = tunable(
        1.0, Range(0.1, 3.0, log=True), "Standard deviation of the weights' prior.", APPENDIX, gt=0
    )
    prior_mean: float = tunable(
        0.0, None, "Mean of the weights' prior. The appendix allows 0 to 1; 1 diverges.", APPENDIX
    )
    posterior_mean_init: float = tunable(
        0.0, None, "Centre of the weights' first means. The appendix allows 0 to 1; 1 diverges.", APPENDIX
    )
    rho_init: float = tunable(
        -5.0,
        Range(-6.0, -3.0),
        "The weights' first std is softplus(rho). The appendix allows up to 0, which diverges.",
        APPENDIX,
    )
    noise: Literal["head", "constant"] = output_noise("head", APPENDIX)
    noise_std: float | None = tunable(
        None,
        None,
        "Fixes the output noise, in the target's units. The appendix's 1 to 5 is in knots.",
        APPENDIX,
        gt=0,
    )
