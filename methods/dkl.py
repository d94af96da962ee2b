"""Deep kernel learning (Wilson et al. 2016; appendix, equations 61 to 68).

A sparse variational Gaussian process with the kernel k(g(x), g(x')), where g is a network.
The inducing points live among g's features, and one ELBO trains everything.
"""

from methods.core.backbones import Network
from methods.parts.gp.deep_kernel import DeepKernel
from methods.running.trainable import make_trainable
from search_spaces.dkl import DklConfig
from search_spaces.space import Shape


class Dkl(DeepKernel):
    def __init__(self, config: DklConfig, shape: Shape, seed: int) -> None:
        network = Network(config, shape, config.feature_size)
        super().__init__(config, shape, seed, network, config.feature_size)


trainable = make_trainable(Dkl, DklConfig)
