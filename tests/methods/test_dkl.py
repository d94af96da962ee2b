import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist

from methods.core.batch import Batch
from methods.core.plan import TrialPlan
from methods.core.testing import MethodContract
from methods.core.training import Trainer
from methods.dkl import Dkl
from search_spaces.dkl import DklConfig
from search_spaces.space import Shape


class TestDkl(MethodContract):
    name = "dkl"


def test_the_gp_starts_at_k_means_centres_and_the_mean_distance(monkeypatch):
    data = MethodContract.small
    method = Dkl.build(DklConfig(inducing_points=6), Shape(*data.train.x.shape), 0)
    monkeypatch.setattr(Dkl, "maximise_elbo", lambda *_: None)
    method.fit(data, Trainer(TrialPlan(epochs=4), len(data.train)))
    method.requires_grad_(False)
    features, centres = method.features(Batch.of(data.train, "cpu")).numpy(), method.inducing_points.numpy()
    nearest = cdist(features, centres).argmin(1)
    np.testing.assert_allclose(centres, [features[nearest == k].mean(0) for k in range(6)], atol=1e-5)
    assert method.prior.kernel.base_kernel.lengthscale.item() == pytest.approx(pdist(features).mean(), 1e-5)
