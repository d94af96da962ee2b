import numpy as np
import pytest
import torch
from sklearn.decomposition import PCA

from methods.core.testing import MethodContract, as_trial_data, fit_method
from methods.subspace import principal_directions


class TestSubspace(MethodContract):
    name = "subspace"
    epochs = 30


@pytest.mark.parametrize(("count", "spanned"), [(12, 4), (3, 2)])
def test_the_directions_are_the_principal_components_times_their_stds(count, spanned):
    snapshots = 100 + np.random.default_rng(0).standard_normal((count, 7)) * np.arange(1, 8)
    pca = PCA(spanned).fit(snapshots)
    expected = pca.components_ * np.sqrt(pca.explained_variance_)[:, None]
    found = principal_directions(torch.tensor(snapshots), 4).numpy()
    signs = np.sign((found[:spanned] * expected).sum(1, keepdims=True))
    np.testing.assert_allclose(found[:spanned], signs * expected, atol=1e-8)
    np.testing.assert_allclose(found[spanned:], 0, atol=1e-8)


def test_the_posterior_of_a_last_layer_is_that_of_linear_regression_in_the_subspace():
    data = as_trial_data(MethodContract.unseen.x[:80], MethodContract.unseen.y[:80])
    linear = {"stochastic_layers": "last", "noise": "constant", "width": 8, "depth": 1, "burn_in": 0}
    inference = {"rank": 3, "prior_std": 8, "temperature": 2, "inference_share": 0.7, "train_samples": 256}
    model = fit_method("subspace", data, 250, **linear, **inference, swag_lr=0.003).method
    model.requires_grad_(False)
    posterior, x = model.posterior, torch.tensor(data.train.x).double()
    hidden = model.network.activation(model.network.hidden0(x))
    features = torch.column_stack([hidden, torch.ones(len(x))])
    design, residuals = (
        features @ posterior.directions.T,
        torch.tensor(data.train.y) - features @ posterior.centre,
    )
    tempered_variance = 2 * model.predict(x).aleatoric_variance[0]
    covariance = torch.linalg.inv(design.T @ design / tempered_variance + torch.eye(3) / 8**2)
    mean = covariance @ design.T @ residuals / tempered_variance
    # Both the rows and the prior have a say.
    assert covariance.diag().min() < 0.5 * 8**2 < covariance.diag().max()
    whiten = torch.linalg.inv(torch.linalg.cholesky(covariance))
    np.testing.assert_allclose(whiten @ (posterior.mean - mean), 0, atol=0.05)
    np.testing.assert_allclose(whiten @ posterior.cholesky(), np.eye(3), atol=0.06)
    np.testing.assert_allclose(model.predict(x).mean, features @ posterior.centre + design @ mean, atol=0.01)
