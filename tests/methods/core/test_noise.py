import pytest
import torch

from methods.core.noise import Noise, PredictionNoise, stratified_normal


def test_a_workers_noise_is_its_slice_of_the_whole_batchs():
    whole = Noise(torch.Generator().manual_seed(0), 10).row_normal(3, 4)
    torch.testing.assert_close(
        Noise(torch.Generator().manual_seed(0), 10, slice(5, 10)).row_normal(3, 4), whole[:, 5:]
    )


def test_prediction_noise_is_balanced():
    noise = PredictionNoise(0, like=torch.zeros(1))
    assert noise.shared_normal(10, 5).mean(0).abs().max() < 1e-6
    assert ((noise.row_uniform(10, 50) < 0.3).sum(0) == 3).all()


@pytest.mark.parametrize("seed", range(5))
def test_predictions_draws_are_uncorrelated_within_and_between_calls(seed):
    noise = PredictionNoise(seed, like=torch.zeros((), dtype=torch.float64))
    draws = torch.cat([stratified_normal(noise, 32, width)[:, 0] for width in (1, 5, 2)], 1)
    torch.testing.assert_close(draws.T.cov(correction=0), torch.eye(8).double())
    torch.testing.assert_close(draws.mean(0), torch.zeros(8).double())
