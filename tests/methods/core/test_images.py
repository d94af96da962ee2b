import math
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from bayesian_torch.layers import Conv2dReparameterization
from torch import nn
from torch.nn import functional
from torch.nn.utils import parametrize

from methods.core import embedding
from methods.core.backbones import Network, register_backbone, stacked
from methods.core.batch import Batch
from methods.core.embedding import flip_and_turn
from methods.core.last_blocks import LastBlocks
from methods.core.plan import TrialPlan, default_epochs
from methods.core.rows import Rows
from methods.core.testing import KnownProblem, as_trial_data, fit_method, method_class
from methods.core.training import Trainer
from methods.core.trunks import build_trunk
from methods.parts.held_out_rows import hold_out
from methods.running.fitting import fit
from search_spaces import backbones
from search_spaces.catalog import all_methods
from search_spaces.mve import MveConfig
from search_spaces.space import ImageShape, Shape

SIZE = 12


class Discs:
    """Generated images: noise, and a disc whose radius is the target."""

    def __init__(self, count):
        rng = np.random.default_rng(0)
        self.radius = rng.uniform(1, 5, count)
        distance = np.hypot(*np.indices((SIZE, SIZE)) - (SIZE - 1) / 2)
        discs = (self.radius[:, None, None, None] - distance).clip(0, 1)
        self.all = (2 * discs - 0.5 + 0.1 * rng.standard_normal(discs.shape)).astype(np.float32)
        self.requests = []

    def pixels(self, numbers):
        self.requests.append(len(numbers))
        return self.all[numbers]


def disc_data(count=80, effect=0):
    """With an `effect`, a feature adds that much to the target."""
    bank, feature = Discs(count), np.resize([-1.0, 1.0], count)
    data = as_trial_data(feature[:, None] if effect else np.empty((count, 0)), bank.radius + effect * feature)
    numbers = np.split(np.arange(count), [len(data.train)])
    train, val = replace(data.train, image=numbers[0]), replace(data.val, image=numbers[1])
    return replace(data, train=train, val=val, image=ImageShape(1, SIZE), images=bank)


def shown(config, data, *arguments):
    torch.manual_seed(0)
    network = Network(config, data.shape, 1, *arguments)
    network.embedding.images = data.images
    return network


@pytest.fixture
def own_backbone():
    @register_backbone("own")
    def build(shape):
        inputs = shape.image.channels * shape.image.size**2 if shape.image else shape.features
        return nn.Sequential(nn.Flatten(), nn.Linear(inputs, 16), nn.BatchNorm1d(16), nn.Tanh()), 16

    yield "own"
    del embedding.plug_ins["own"]
    backbones.plug_in_names.remove("own")


PAIR = {"ensemble_size": 2}


@pytest.mark.parametrize(
    ("name", "pins"),
    [
        *[(name, {}) for name in ("deterministic", "mve", "der", "qr", "cqr", "card", "dkl", "due")],
        *[(name, {}) for name in ("mdn", "sngp", "vbll")],
        *[(name, {}) for name in ("mc_dropout", "mc_dropout_gmm", "bnn_vi", "bnn_alpha", "bnn_lv", "swag")],
        ("deep_ensemble", PAIR | {"optimizer": "sgd"}),
        ("deep_ensemble_gmm", PAIR),
        ("deep_ensemble_gmm", {"member_weights": "shared"}),
        ("sgld", {"sampling_share": 0.25}),
        ("laplace", {"stochastic_layers": "last", "hessian": "full"}),
        ("laplace", {"subnetwork": "magnitude", "hessian": "full", "predictive": "sampled", "width": 16}),
        ("bnn_vi", {"stochastic_blocks": 2, "train_samples": 2, "test_samples": 5}),
        ("bnn_lv", {"stochastic_blocks": 1, "layer_type": "flipout", "test_samples": 6}),
        ("laplace", {"stochastic_blocks": 2}),
        ("swag", {"stochastic_layers": "all,trunk", "test_samples": 3, "rank": 2}),
    ],
)
def test_a_method_learns_from_images_and_each_prediction_is_its_rows_own(name, pins):
    data = disc_data()
    fitted = fit_method(name, data, 8, batch_size=16, **pins)
    whole = fitted.predict(data.val)
    truth = data.target_scale.to_units(data.val.y)
    assert np.sqrt(np.mean((whole["mean"] - truth) ** 2)) < 0.7 * truth.std()
    for rows in ([5], [9, 2, 2]):
        for column, values in fitted.predict(data.val.take(rows)).items():
            np.testing.assert_allclose(values, whole[column][rows], atol=1e-4, err_msg=column)


def test_other_features_join_the_images():
    data = disc_data(effect=3)
    fitted = fit_method("deterministic", data, 8, batch_size=16)
    low, high = fitted.predict(Rows(np.array([[-1.0], [1.0]]), image=np.array([70, 70])))["mean"]
    assert high - low == pytest.approx(6, abs=1.5)


@pytest.mark.parametrize("name", ["bnn_vi", "bnn_lv", "mc_dropout", "swag", "card"])
def test_the_trunk_runs_once_for_all_samples(name):
    data = disc_data()
    fitted = fit_method(name, data, 1)
    data.images.requests.clear()
    fitted.predict(data.val)
    assert data.images.requests == [len(data.val)]


def test_members_that_share_their_weights_run_one_trunk_once():
    data = disc_data()
    fitted = fit_method("deep_ensemble", data, 1, member_weights="shared")
    data.images.requests.clear()
    assert (fitted.predict(data.val)["std"] > 0).all()
    assert data.images.requests == [len(data.val)]


def test_only_a_gradient_step_of_several_rows_augments_and_moves_batch_norm():
    data = disc_data()
    network, x = shown(MveConfig(), data), Batch.of(data.train, "cpu")
    network.embedding.rows_at_once = 10
    with torch.no_grad():
        expected = network.eval()(x)
        torch.testing.assert_close(network.train()(x), expected)
    torch.testing.assert_close(network(x.take(slice(1))), expected[:1])
    assert max(data.images.requests) == 10
    assert all(layer.training for layer in network.modules())
    network(x)
    assert not torch.allclose(network.eval()(x), expected)


def test_x_alone_leads_a_network_to_its_images_and_a_changed_x_is_refused():
    data = disc_data(effect=1)
    network, batch = shown(MveConfig(), data).eval(), Batch.of(data.train, "cpu")
    x = batch.as_x()
    assert torch.equal(x, batch.x) and x.shape == (64, 1)
    torch.testing.assert_close(network(x), network(batch))
    with pytest.raises(RuntimeError, match="lost their images"):
        network(x.flip(0))


def test_augmenting_gives_the_eight_orientations_of_a_square():
    image = torch.arange(18.0).reshape(2, 3, 3)
    expected = torch.stack(
        [side.rot90(turns, (1, 2)) for side in (image, image.flip(2)) for turns in range(4)]
    )
    torch.manual_seed(0)
    assert torch.equal(flip_and_turn(image.expand(200, -1, -1, -1)).unique(dim=0), expected.unique(dim=0))


def test_each_member_has_a_trunk_of_its_own():
    data = disc_data()
    network, x = shown(MveConfig(augment=False), data, stacked(2)), Batch.of(data.train, "cpu")
    alone, _ = build_trunk("cnn", 1, False)
    trunk = network.embedding.trunk
    assert {len(value) for value in network.state_dict().values()} == {2}
    alone.load_state_dict({name: value[1] for name, value in trunk.state_dict().items()})
    features = network.embed(x.take(torch.arange(64).reshape(2, -1)))
    torch.testing.assert_close(features[1], alone(torch.tensor(data.images.all[32:64])))
    torch.testing.assert_close(
        {name: value[1] for name, value in trunk.state_dict().items()}, alone.state_dict()
    )


def test_swag_refreshes_batch_norm_for_each_sample_of_the_trunk():
    data = disc_data()
    method = fit_method("swag", data, 4, batch_size=16, stochastic_layers="trunk", test_samples=3).method
    assert len(method.statistics.values.unique(dim=0)) == 3
    folded = functional.pixel_unshuffle(torch.tensor(data.images.all[:64]), 2)
    for sample, values in zip(method._samples_in_turn(), method.statistics.values, strict=True):
        kernel = method.weights.named(sample)["embedding.trunk.stem.0.weight"]
        maps = functional.conv2d(folded, kernel, stride=2, padding=1)
        expected = torch.cat([maps.mean((0, 2, 3)), maps.var((0, 2, 3))])
        torch.testing.assert_close(values[: len(expected)].float(), expected)


def test_due_bounds_the_convolutions_and_batch_norms_of_resnet18():
    config = all_methods()["due"].config(backbone="resnet18", lipschitz_bound=0.5)
    trunk = method_class("due").build(config, disc_data().shape, 0).eval().extractor[0].trunk
    convolutions = [layer for layer in trunk.modules() if isinstance(layer, nn.Conv2d)]
    assert sum(len(layer.parametrizations.weight) == 2 for layer in convolutions) == 20
    with torch.no_grad():
        for layer, shape in ((trunk.conv1, (1, SIZE, SIZE)), (trunk.layer2[0].conv1, (64, 3, 3))):
            matrix = layer(torch.eye(int(np.prod(shape))).reshape(-1, *shape)).flatten(1)
            assert torch.linalg.matrix_norm(matrix, 2) == pytest.approx(0.5, rel=0.03)
        trunk.bn1.running_var[3] = 0.01
        slopes = trunk.bn1(torch.ones(1, 64, 1, 1)) - trunk.bn1(torch.zeros(1, 64, 1, 1))
    assert slopes.abs().max() == pytest.approx(0.5)


def test_pretrained_weights_are_fetched_once_and_move_a_tenth_as_far(monkeypatch):
    fetched = []

    def published(name, channels, pretrained, size):
        trunk, features = build_trunk("cnn", channels, False)
        fetched.extend([trunk.stem[0].weight.detach().clone()] * pretrained)
        return trunk, features

    monkeypatch.setattr(embedding, "build_trunk", published)
    data = disc_data()
    method = fit_method("deterministic", data, 1, backbone="resnet18", pretrained=True).method
    (start,) = fetched
    assert method.config.pretrained
    # Adam's first step is the learning rate, and this stage has one step.
    assert (method.network.embedding.trunk.stem[0].weight - start).abs().max().item() == pytest.approx(
        1e-3, rel=0.01
    )


def test_images_have_a_default_of_fewer_epochs(monkeypatch):
    monkeypatch.setattr(Trainer, "run", lambda *_: None)
    data = disc_data(10)
    trainer = Trainer(TrialPlan(), len(data.train))
    fit(method_class("deterministic"), all_methods()["deterministic"].config(), data, trainer)
    assert trainer.epochs == default_epochs(8, images=True) < default_epochs(8)


@pytest.mark.parametrize("name", ["mve", "deep_ensemble_gmm", "laplace", "due"])
def test_a_plug_ins_module_is_the_trunk_on_a_table(name, own_backbone):
    problem = KnownProblem.draw(400, 0)
    fitted = fit_method(name, as_trial_data(problem.x, problem.y), 10, backbone=own_backbone, batch_size=64)
    assert any("trunk.1." in key for key in fitted.method.state_dict())
    assert fitted.score(problem.x, problem.y)["rmse"] < 0.75 * problem.y.std()


def test_a_plug_ins_module_is_the_trunk_on_images(own_backbone):
    data = disc_data()
    network = shown(MveConfig(backbone=own_backbone), data).eval()
    expected = network.embedding.trunk(torch.tensor(data.images.all[:64]))
    torch.testing.assert_close(network.embed(Batch.of(data.train, "cpu")), expected)
    with pytest.raises(ValueError, match="built in"):
        register_backbone("cnn")


@pytest.mark.parametrize(
    ("name", "pins", "image", "reason"),
    [
        ("mve", {"backbone": "resnet18"}, False, "--image-column"),
        ("mve", {"backbone": "resnet81"}, True, "no backbone 'resnet81'"),
        ("mve", {"backbone": "resnet18.no_such_tag"}, True, "no backbone"),
        ("mve", {"pretrained": True}, True, "no pretrained weights"),
        ("swag", {"stochastic_layers": "all,trunk"}, False, "only images"),
        ("bnn_vi", {"stochastic_layers": "trunk"}, True, "the layers are"),
        ("laplace", {"hessian": "full", "width": 8}, True, "above a trunk"),
        ("bnn_vi", {"stochastic_blocks": 1}, False, "trains on images"),
        ("bnn_lv", {"stochastic_blocks": 3}, True, "cnn has 2 blocks"),
        ("laplace", {"stochastic_blocks": 1, "backbone": "vit_tiny_patch16_224"}, True, "cannot be cut"),
        ("laplace", {"stochastic_blocks": 1, "predictive": "sampled"}, True, "predictive linearised"),
    ],
)
def test_a_backbone_that_cannot_run_violates_a_constraint(name, pins, image, reason):
    shape = Shape(100, 2, image=ImageShape(1, SIZE) if image else None)
    assert reason in all_methods()[name].config(**pins).constraint_violation(shape)


def test_timms_names_and_tags_are_known():
    assert [backbones.unknown_trunk(name) for name in ("resnet10t", "resnet18.a1_in1k")] == [None, None]


@pytest.mark.parametrize(
    "backbone", ["cnn", "test_resnet", "test_efficientnet", "mobilenetv3_small_050", "test_convnext"]
)
@torch.no_grad()
def test_a_trunk_cut_before_its_last_blocks_computes_what_it_did(backbone):
    assert backbones.has_blocks(backbone)
    torch.manual_seed(0)
    whole = embedding.Embedding(MveConfig(backbone=backbone), Shape(4, 1, image=ImageShape(1, 32))).eval()
    pixels = np.random.default_rng(0).normal(size=(4, 1, 32, 32))
    whole.images, whole.rows_at_once = SimpleNamespace(pixels=pixels.__getitem__), 3
    blocks, rows = LastBlocks(whole, 2), Batch(torch.ones(4, 1), image=torch.arange(4))
    features = blocks.features(rows, blocks.maps(rows), blocks.weights())
    torch.testing.assert_close(features, whole(rows), rtol=1e-4, atol=1e-5 * features[:, :-1].abs().max())


def test_a_bnns_blocks_have_bayesian_torchs_kl_and_the_spread_of_their_gradients():
    data = disc_data()
    config = all_methods()["bnn_vi"].config(stochastic_blocks=1, rho_init=-9, prior_std=0.4)
    method = method_class("bnn_vi").build(config, data.shape, 0).eval()
    method.show(data.images)
    network, row = method.network, Batch.of(data.val.take([0]), "cpu")
    kernels = [
        layers[-1][0].weight for layers in (network.embedding.trunk.halve, network.embedding.trunk.refine)
    ]
    expected = network.kl() / 1000
    for kernel in kernels:
        theirs = Conv2dReparameterization(kernel.shape[1], len(kernel), 3, prior_variance=0.4, bias=False)
        theirs.load_state_dict({"mu_kernel": kernel, "rho_kernel": torch.full_like(kernel, -9)})
        expected = expected + theirs.kl_loss()
    assert network.penalty(50).item() == pytest.approx(config.beta * expected.item() / 50, rel=1e-4)
    gradients = torch.autograd.grad(network.embed(row).sum(), kernels)
    linearised = sum(own.square().sum() for own in gradients).sqrt() * math.log1p(math.exp(-9))
    with torch.no_grad():
        sampled = network.sampled_features(row, method.prediction_noise(row.x), 400).sum(-1).std()
    assert sampled.item() == pytest.approx(linearised.item(), rel=0.15)


@pytest.mark.parametrize("backbone", ["cnn", "test_resnet"])
def test_laplaces_blocks_add_the_variance_of_autograds_jacobians(backbone):
    data = disc_data(24, effect=1)
    data = replace(data, train=replace(data.train, weight=np.linspace(0.2, 2, len(data.train))))
    method = fit_method("laplace", data, 2, backbone=backbone, stochastic_blocks=1).method
    trunk, rest = method.network.embedding.trunk, hold_out(data, seed=0)[0].train
    last = [trunk.halve[-1], trunk.refine[-1]] if backbone == "cnn" else [trunk.layer4[-1]]
    layers = [layer for layer in nn.ModuleList(last).modules() if isinstance(layer, nn.Conv2d)]

    def jacobian(rows):
        with parametrize.cached():
            outputs = method.network(Batch.of(rows, "cpu", torch.float64))[:, 0]
            kernels = [layer.weight for layer in layers]
        each = [torch.autograd.grad(output, kernels, retain_graph=True) for output in outputs]
        return torch.stack([torch.cat([part.flatten() for part in own]) for own in each]).double()

    diagonal = torch.tensor(rest.weight / rest.weight.mean()) @ jacobian(rest).square()
    # So that neither the rows nor the prior decide alone.
    method.prior_precision.fill_(diagonal.mean() / method.noise_std**2)
    expected = jacobian(data.val).square() @ (1 / (diagonal / method.noise_std**2 + method.prior_precision))
    rows = Batch.of(data.val, "cpu", torch.float64)
    with_blocks, method.block_curvature = method.predict_batch(rows), None
    without = method.predict_batch(rows)
    assert expected.min() > 0
    torch.testing.assert_close(with_blocks.mean, without.mean, rtol=0, atol=1e-5)
    added = with_blocks.epistemic_variance - without.epistemic_variance
    torch.testing.assert_close(added, expected, rtol=0.02, atol=0)


@pytest.mark.parametrize("name", ["bnn_vi", "laplace"])
def test_the_blocks_before_the_stochastic_ones_run_once(name):
    data, rows = disc_data(), []
    fitted = fit_method(name, data, 1, stochastic_blocks=1)
    earlier = fitted.method.network.embedding.trunk.refine[0]
    earlier.register_forward_hook(lambda layer, inputs, maps: rows.append(len(maps)))
    fitted.predict(data.val)
    assert rows == [len(data.val)]
