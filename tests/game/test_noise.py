"""A game finds out whether its model is random."""

import numpy as np
import pytest
import torch
from torch import nn

from captum_api.game import ModelGame
from naive import API, SHAPLEY, close

X = torch.tensor([[1.0, 2, 3, 4]])


class Seeded(nn.Dropout):
    def forward(self, x):
        torch.manual_seed(3)
        return super().forward(x)


@pytest.mark.parametrize("seed", range(5))
def test_dropout_is_found_though_two_calls_often_agree(seed):
    torch.manual_seed(seed)
    assert ModelGame(lambda x: nn.functional.dropout(x, 0.2), X, target=0).noisy


@pytest.mark.parametrize("options", [{}, {"estimator": "flips"}, {"estimator": "gradient"}])
def test_api_refuses_dropout_and_gives_unused_inputs_nothing_without_it(options):
    model = nn.Sequential(nn.Linear(4, 8), nn.Dropout(), nn.Linear(8, 1))
    model[0].weight.data[:, 2:] = 0
    with pytest.raises(ValueError, match=r"model\.eval\(\).*fix its seed"):
        API(model).attribute(X, target=0, **options)
    close(API(model.eval()).attribute(X, target=0, **options)[:, 2:], [[0, 0]])


@pytest.mark.parametrize("option", ["pairs", "evidence", "backups"])
def test_what_takes_a_difference_for_an_effect_refuses_noise(option):
    with pytest.raises(ValueError, match=r"model\.eval"):
        SHAPLEY(nn.Dropout()).explain(X, target=0, **{option: True})


def test_a_seed_of_numpy_is_a_remedy_too():
    def model(x):
        return (x.numpy() * np.random.default_rng(0).random(x.shape)).sum(1)

    close(API(model).attribute(X), X.numpy() * np.random.default_rng(0).random(4))


@pytest.mark.parametrize("model", [Seeded(), nn.Dropout().eval(), lambda x: x + 0 * torch.rand(())])
def test_a_fixed_seed_evaluation_mode_and_unused_draws_are_no_noise(model):
    close(API(model).attribute(X, target=1), model(X) * torch.eye(4)[1])


def test_noise_that_the_ends_do_not_show_is_found_on_the_way():
    generator = np.random.default_rng(0)

    def model(x):
        is_mixed = (x == 0).any(1) & (x != 0).any(1)
        return x.sum(1) + is_mixed * torch.from_numpy(generator.normal(size=len(x)))

    found = SHAPLEY(model).explain(X)
    assert found.estimator == "difference" and (found.std_error > 0.05).all()
    with pytest.raises(ValueError, match="noise"):
        API(model).explain(X)


@pytest.mark.filterwarnings("ignore:.*nested tensors")
def test_a_fused_path_with_other_outputs_is_no_noise():
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), 1).eval()

    def model(x):  # The fused path leaves zeros where the padding is.
        padding = torch.tensor([False, False, True]).expand(len(x), -1)
        return encoder(x, src_key_padding_mask=padding)[..., 0].mean(1)

    x = torch.randn(1, 3, 4)
    found = API(model).explain(x, feature_mask=torch.arange(3)[:, None])
    with torch.no_grad():
        close(torch.cat([found.baseline_output, found.output]), model(torch.cat([0 * x, x])))


def test_shapley_values_of_a_noisy_model_reuse_nothing():
    noisy, baselines = nn.Dropout(0.5), []
    noisy.register_forward_pre_hook(lambda _, args: baselines.extend(args[0].sum(1) == 0))
    found = SHAPLEY(noisy).explain(X, target=0, n_samples=100)
    assert (found.estimator, found.n_evaluations) == ("difference", 100 * 5)
    assert sum(baselines) >= 100
    close(found.shapley, [[1, 0, 0, 0]], 0.45)
