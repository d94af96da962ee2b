import numpy as np
import pytest

from methods.core.testing import KnownProblem, MethodContract, as_trial_data, fit_method


class TestDeterministic(MethodContract):
    name = "deterministic"

    def test_crps_is_mae_and_there_is_no_calibration(self):
        scores = self.fitted.score(self.unseen.x, self.unseen.y)
        assert scores["crps"] == pytest.approx(scores["mae"])
        assert [name for name, value in scores.items() if value is not None] == ["rmse", "mae", "r2", "crps"]


class TestMve(MethodContract):
    name = "mve"

    def test_the_std_follows_the_noise_in_the_targets_units(self):
        std = self.fitted.predict(self.unseen.x)["aleatoric_std"]
        assert std.mean() == pytest.approx(self.unseen.std.mean(), rel=0.1)
        assert np.corrcoef(std, self.unseen.std)[0, 1] > 0.6


def test_the_residual_backbone_fits():
    problem = KnownProblem.draw(1000, seed=0)
    fitted = fit_method("mve", as_trial_data(problem.x, problem.y), 40, backbone="residual_mlp", depth=3)
    assert np.sqrt(np.mean((fitted.predict(problem.x)["mean"] - problem.mean) ** 2)) < 1.5
