import numpy as np
import pytest

from methods.parts.diffusion import reverse_steps, signal_shares


@pytest.mark.parametrize("schedule", ["cosine", "linear"])
def test_each_reverse_step_is_gaussian_conditioning_of_the_forward_chain(schedule):
    clean, f, seen = 0.7, -1.3, 2.1
    mean, variance = clean, 0.0
    for step in reversed(reverse_steps(signal_shares(schedule, 10))):
        kept = np.sqrt(1 - step.beta)
        next_mean, next_variance = kept * mean + (1 - kept) * f, kept**2 * variance + step.beta
        gain = kept * variance / next_variance
        ours = f + step.clean_weight * (clean - f) + step.noisy_weight * (seen - f)
        assert ours == pytest.approx(mean + gain * (seen - next_mean))
        assert step.variance == pytest.approx(variance - gain * kept * variance)
        mean, variance = next_mean, next_variance
        root = np.sqrt(step.signal)
        assert (mean, variance) == pytest.approx((root * clean + (1 - root) * f, 1 - step.signal))


@pytest.mark.parametrize("schedule", ["cosine", "linear"])
@pytest.mark.parametrize("steps", [1, 8, 1000])
def test_every_schedule_ends_in_pure_noise(schedule, steps):
    signals = signal_shares(schedule, steps)
    assert len(signals) == steps and signals[-1] < 1e-3
    assert all(0 < step.beta < 1 for step in reverse_steps(signals))
