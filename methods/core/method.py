"""What every method is."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Generic, Self, TypeVar

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from methods.core.batch import Batch, as_batch
from methods.core.devices import avoid_compiled_kernels, outside_inference_mode
from methods.core.embedding import Embedding
from methods.core.encoding import PREFIX, InputEncoding
from methods.core.image_bank import ImageBank
from methods.core.kernel_posterior import KernelPosterior
from methods.core.noise import Noise, PredictionNoise
from methods.core.predictive.base import Predictive
from methods.core.rows import TrialData
from methods.core.training import Trainer
from search_spaces.space import Config, Shape

ConfigT = TypeVar("ConfigT", bound=Config)
State = dict[str, NDArray[Any]]

avoid_compiled_kernels()


class Method(nn.Module, ABC, Generic[ConfigT]):
    """A way to fit standardised rows, and to predict a distribution for each new row.

    Training runs in float32. A fitted method is exported and then restored in float64, and that copy
    is the one that is scored and saved. So all that `predict` needs must be in `export_state`.
    """

    def __init__(self, config: ConfigT, shape: Shape, seed: int) -> None:
        super().__init__()
        self.config, self.shape, self.seed = config, shape, seed

    @abstractmethod
    def fit(self, data: TrialData, trainer: Trainer) -> None:
        """Run the stages in order. The method is already on `trainer.device`."""

    @abstractmethod
    def predict(self, x: Tensor) -> Predictive:
        """The standardised target's distribution for `x` [rows, features]. Each row's is its own."""

    def predict_batch(self, batch: Batch) -> Predictive:
        """The same for rows with all their fields. Trials and saved models call this."""
        return self.predict(batch.as_x())

    def show(self, images: ImageBank) -> None:
        """Where the rows' images are. A method that reads images needs this before `fit` or `predict`."""
        for embedding in self._image_embeddings():
            embedding.images = images

    def _image_embeddings(self) -> list[Embedding]:
        return [module for module in self.modules() if isinstance(module, Embedding) and module.image]

    def kernel_posterior(self) -> KernelPosterior | None:
        """For input-noise propagation, if `predict` is exactly one Gaussian process on the features."""
        return None

    def prediction_noise(self, x: Tensor) -> Noise:
        """Draws that every row and every call share, on the device and in the dtype of `x`."""
        return PredictionNoise(self.seed, like=x)

    def export_state(self) -> State:
        return {name: value.detach().cpu().numpy().copy() for name, value in self.state_dict().items()}

    def import_state(self, state: Mapping[str, Tensor]) -> None:
        """Load what `export_state` gave. A buffer takes its stored size, so `fit` may replace buffers."""
        for name, buffer in list(self.named_buffers()):
            if name in state and buffer.shape != state[name].shape:
                owner, _, attribute = name.rpartition(".")
                setattr(self.get_submodule(owner), attribute, buffer.new_empty(state[name].shape))
        self.load_state_dict(state)
        self.derive_from_state()

    def derive_from_state(self) -> None:
        """Work out what `predict` needs, and is cheaper to recompute than to store."""

    @classmethod
    def build(cls, config: ConfigT, shape: Shape, seed: int) -> Self:
        """A new method whose first weights depend on `seed` alone."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            return cls(config, shape, seed)

    @classmethod
    @outside_inference_mode()
    def restore(
        cls, config: ConfigT, shape: Shape, seed: int, state: State, device: torch.device | str = "cpu"
    ) -> "Method":
        """A fitted method, ready to predict in float64. Image trunks, for speed, stay in float32."""
        own = {name: value for name, value in state.items() if not name.startswith(PREFIX)}
        if len(own) < len(state):
            encoding = InputEncoding.of(
                {name.removeprefix(PREFIX): state[name] for name in state.keys() - own}
            )
            inner = cls.restore(config, encoding.shape_of(shape), seed, own, device)
            return Encoded(inner, encoding.to(device), shape)
        # `state` holds every weight, so nothing is downloaded.
        blank = config
        if getattr(config, "pretrained", False):
            blank = config.model_copy(update={"pretrained": False})
        method = cls.build(blank, shape, seed).to(device, torch.float64).eval()
        method.config = config
        for embedding in method._image_embeddings():
            embedding.float()
        tensors = {name: torch.tensor(value, device=device) for name, value in state.items()}
        method.import_state({name: t.double() if t.is_floating_point() else t for name, t in tensors.items()})
        return method


class BatchMethod(Method[ConfigT]):
    """A method that may read more of a row than its features: their stds, or its image."""

    @abstractmethod
    def predict_batch(self, batch: Batch) -> Predictive: ...

    def predict(self, x: Tensor) -> Predictive:
        return self.predict_batch(as_batch(x))


class Encoded(BatchMethod):
    """A fitted method behind its `InputEncoding`. It takes the table's own columns, which `shape` counts."""

    def __init__(self, method: Method, encoding: InputEncoding, shape: Shape) -> None:
        super().__init__(method.config, shape, method.seed)
        self.method, self.encoding = method, encoding

    def fit(self, data: TrialData, trainer: Trainer) -> None:
        raise TypeError("a restored method cannot be fitted again")

    def predict_batch(self, batch: Batch) -> Predictive:
        x_std = None if batch.x_std is None else self.encoding.encode_std(batch.x_std)
        return self.method.predict_batch(replace(batch, x=self.encoding(batch.x), x_std=x_std))

    def export_state(self) -> State:
        return self.method.export_state() | self.encoding.export()
