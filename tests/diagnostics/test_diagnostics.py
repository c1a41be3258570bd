import copy

import pytest
import torch
from captum.attr import FeatureAblation, IntegratedGradients, LayerGradCam
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import spearmanr
from torch import nn
from torch.testing import assert_close

from captum_api import AggregatedPositiveInteractions, InteractionShapleySampling
from captum_api.diagnostics import Report, check, gradient_agreement
from captum_api.metrics import rank_correlation


class Backwards(nn.Module):
    """Its layers are declared in the opposite order to that in which they run."""

    def __init__(self):
        super().__init__()
        self.top, self.middle, self.bottom = nn.Linear(32, 5), nn.Linear(32, 32), nn.Linear(60, 32)

    def forward(self, x):
        return self.top(self.middle(self.bottom(x).tanh()).tanh())


def method_of(function):
    class Custom:
        def __init__(self, model):
            self.model = model

        def attribute(self, inputs, target):
            return function(self.model, inputs, target)

    return Custom


def statuses(report):
    return {test: finding.status for test, finding in report.findings.items()}


@pytest.fixture
def model():
    return Backwards().eval()


@pytest.fixture
def x():
    return torch.randn(2, 60)


@pytest.mark.parametrize("method", [IntegratedGradients, InteractionShapleySampling])
def test_a_method_that_follows_the_model_passes(method, model, x):
    report = check(method, model, x)
    assert statuses(report) == {"seed": "pass", "class": "pass", "weights": "pass"}
    assert report.passed and report.verdict.startswith("No fault found")


@pytest.mark.parametrize("function", [lambda m, x, t: x.abs(), lambda m, x, t: x * 0])
def test_a_method_that_ignores_the_model_is_flagged(function, model, x):
    report = check(method_of(function), model, x)
    assert statuses(report) == {"seed": "pass", "class": "fail", "weights": "fail"}
    assert not report.passed and "hardly depends on the weights" in report.verdict


def test_features_that_do_nothing_do_not_decide_the_verdict(model, x):
    few = torch.arange(60) < 5

    def sparse(scores):
        return method_of(lambda m, x, t: few * scores(m, x, t) + 1e-7 * torch.randn_like(x))

    blind = check(sparse(lambda m, x, t: x.abs()), model, x)
    assert statuses(blind) == {"seed": "pass", "class": "fail", "weights": "fail"}
    faithful = sparse(lambda m, x, t: IntegratedGradients(m).attribute(x, target=t))
    assert statuses(check(faithful, model, x))["seed"] == "pass"


def test_noise_does_not_pass_for_sensitivity(model, x):
    report = check(method_of(lambda m, x, t: torch.rand_like(x)), model, x)
    assert statuses(report) == {"seed": "fail", "class": "untested", "weights": "untested"}
    assert not report.passed and "sampling noise" in report.verdict


def test_a_method_that_ignores_the_class_fails_that_test_alone(model, x):
    first_class = method_of(lambda m, x, t: IntegratedGradients(m).attribute(x, target=0))
    assert statuses(check(first_class, model, x)) == {
        "seed": "pass",
        "class": "fail",
        "weights": "pass",
    }


def test_layers_are_randomised_from_the_output_down_on_a_copy(model, x):
    before, changed = copy.deepcopy(model.state_dict()), []

    def spy(seen, x, target):
        layers = {name: getattr(seen, name).weight for name in ("top", "middle", "bottom")}
        changed.append([n for n, w in layers.items() if not torch.equal(w, before[f"{n}.weight"])])
        return x

    state = torch.get_rng_state()
    report = check(method_of(spy), model, x)
    assert changed == [[], [], [], ["top"], ["top", "middle"], ["top", "middle", "bottom"]]
    assert list(report.randomized) == [1 / 3, 2 / 3, 1]
    assert_close(model.state_dict(), before, atol=0, rtol=0)
    assert not model._forward_pre_hooks and torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("seed", range(6))
def test_a_copy_that_agrees_with_the_model_by_chance_is_not_held_against_the_method(seed, x):
    one_factor = nn.Sequential(nn.Linear(60, 1), nn.Linear(1, 1))
    assert check(IntegratedGradients, one_factor, x, seed=seed).passed
    unsigned = method_of(lambda m, x, t: IntegratedGradients(m).attribute(x, target=t).abs())
    assert not check(unsigned, one_factor, x, seed=seed).passed


def test_the_other_class_is_the_median_one_unless_given():
    model, targets = nn.Linear(4, 6), []
    model.bias.data = torch.tensor([10.0, 50, 30, 60, 20, 40])
    spy = method_of(lambda m, x, t: targets.append(t) or x)
    check(spy, model, torch.rand(1, 4), stages=1)
    check(spy, model, torch.rand(1, 4), stages=1, target=1, other_target=0)
    assert targets == [3, 3, 2, 3, 1, 1, 0, 1]


def test_a_built_method_moves_to_the_copy_with_its_layer():
    model = nn.Sequential(nn.Conv2d(1, 6, 3, padding=1), nn.Flatten(), nn.Linear(600, 3))
    report = check(LayerGradCam(model, model[0]), model, torch.randn(2, 1, 10, 10))
    assert report.randomized[1].abs().max() < 0.5


def test_the_check_runs_under_inference_mode(model, x):
    with torch.inference_mode():
        assert check(IntegratedGradients, model, x).passed


def test_a_method_tied_to_the_original_model_is_refused_and_not_blamed(model, x):
    with pytest.raises(ValueError, match="calls the original model"):
        check(FeatureAblation(lambda x: model(x)), model, x)
    assert not model._forward_pre_hooks


def test_what_cannot_be_tested_does_not_pass(model, x):
    report = check(IntegratedGradients, lambda x: model(x)[:, 0], x)
    assert statuses(report) == {"seed": "pass", "class": "untested", "weights": "untested"}
    assert not report.passed


def test_the_gradient_estimator_is_checked_against_differences(model, x):
    options = {"estimator": "gradient", "n_samples": 4, "stride": 10, "stages": 1}
    report = check(AggregatedPositiveInteractions, model, x, **options)
    assert report.findings["gradient"].status == "pass"
    assert "forward differences on 12 features" in str(report)


def test_the_default_takes_no_slopes_so_needs_no_such_test(model, x):
    report = check(AggregatedPositiveInteractions, model, x, n_samples=2, stages=1)
    assert report.gradient is None


def test_agreement_is_measured_on_the_side_that_the_map_shows():
    options = {"estimator": "gradient", "direction": "auto"}
    report = check(
        AggregatedPositiveInteractions, lambda x: -x.amax(1), torch.ones(1, 4), **options
    )
    assert report.gradient.difference.tolist() == [[-1] * 4]


def test_slopes_equal_differences_in_a_multilinear_game():
    def game(x):
        return x[:, 0] * x[:, 1] - 2 * x[:, 1] * x[:, 2] + 3 * x[:, 3]

    for stride in (1, 2):
        found = gradient_agreement(game, torch.ones(1, 4), stride=stride)
        assert_close(found.gradient, found.difference)
        assert found.scale.item() == 1 and found.correlation.item() == pytest.approx(1)


def test_agreement_converges_to_the_known_values_of_the_sigmoid_game():
    def game(x):
        return (
            10 * (7 * x[:, 0] + 6 * x[:, 1]).sigmoid() + 10 * (2 * x[:, 2] + x[:, 3] / 10).sigmoid()
        )

    api = gradient_agreement(game, torch.ones(1, 4))
    assert api.difference[0].tolist() == pytest.approx([4.9909, 4.9753, 3.8080, 0.2498], abs=1e-3)
    shapley = gradient_agreement(game, torch.ones(1, 4), rule="shapley", n_samples=200)
    assert shapley.difference[0].tolist() == pytest.approx([2.508, 2.492, 3.734, 0.175], abs=0.5)
    assert shapley.gradient[0].tolist() == pytest.approx([-3.673, -2.497, 3.802, 0.177], abs=1.6)
    assert Report(torch.ones(1), None, {}, shapley).findings["gradient"].status == "fail"


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5)), min_size=1, max_size=20))
def test_rank_correlation_is_spearmans(pairs):
    first, second = torch.tensor([(0, 1), (1, 0), *pairs, (9, 9)]).T.double()
    held = torch.arange(len(first)) < len(first) - 1
    found = rank_correlation(first[None], second[None], held[None]).item()
    assert found == pytest.approx(spearmanr(first[:-1], second[:-1]).statistic)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"feature_mask": torch.arange(60) % 3}, "too few"),
        ({"target": 1, "other_target": 1}, "the target itself"),
        ({"other_target": 7}, "out of range"),
        ({"stages": 0}, "stages"),
    ],
)
def test_bad_input_is_named(model, x, options, message):
    with pytest.raises(ValueError, match=message):
        check(IntegratedGradients, model, x, **options)
