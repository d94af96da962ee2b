from types import SimpleNamespace

import numpy as np
import torch

from methods.core.noise import Noise
from methods.parts.sampling.hamiltonian import Chains, split_r_hat


def test_a_trajectory_that_diverges_is_rejected():
    start = torch.ones(3, 2)
    quartic = SimpleNamespace(potential=lambda at: at.pow(4).sum(1), gradient=lambda at: 4 * at.pow(3))
    chains = Chains(quartic, start, 10.0, Noise(torch.Generator().manual_seed(0), 1))
    assert (chains.move(20) == 0).all()
    assert torch.equal(chains.position, start)


def test_r_hat_sees_chains_that_disagree_and_chains_that_drift():
    draws = torch.randn(4000, 2, 3, generator=torch.Generator().manual_seed(0))
    draws[:, 0, 1] += 3
    draws[2000:, :, 2] += 3
    # The four halves' means are 0, 0, 3 and 3, whose variance is 3.
    np.testing.assert_allclose(split_r_hat(draws), [1, 2, 2], rtol=0.03)
