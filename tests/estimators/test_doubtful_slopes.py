"""No default takes slopes for values, and `gradient` warns where they are no guide at all."""

import warnings

import pytest
import torch
from torch import nn

import naive
from naive import API, close

ONES, MASK = torch.ones(1, 300), torch.arange(300) // 25
WINDOWS = torch.arange(320) // 20


def two_peaks(**options):
    x = torch.zeros(1, 320)
    x[0, 0], x[0, 100] = 1.0, 1.04
    return API(lambda x: x.amax(1)).explain(x, feature_mask=WINDOWS, pairs=True, seed=0, **options)


def test_pairs_come_from_forward_passes():
    pairs = two_peaks().negative_pairs[0]
    assert (pairs[0, 5] + pairs[5, 0]) / 2 == pytest.approx(-0.5, abs=0.03)


def test_pairs_beyond_the_budget_of_walks_come_from_flips():
    found = two_peaks(max_evaluations=2000)
    assert found.estimator == "flips"
    assert found.negative_pairs[0, 0, 5] == pytest.approx(-0.5, abs=0.1)


def test_pairs_from_slopes_come_with_a_warning():
    with pytest.warns(UserWarning, match="Pairs from the gradient"):
        two_peaks(estimator="gradient")


@pytest.mark.parametrize(("n", "elements"), [(12, 21), (12, 22), (40, 22)])
def test_a_conjunction_gets_its_credit_at_any_size(n, elements):
    def model(x):
        return 2 * (x[:, :elements].mean(1) + x[:, elements : 2 * elements].mean(1) - 1.5).relu()

    mask = torch.arange(n * elements) // elements
    found = API(model).explain(torch.ones(1, n * elements), feature_mask=mask, seed=0)
    close(found.values[0, :2], [0.5, 0.5], 0.05)
    close(found.values[0, 2:], [0] * (n - 2))


def test_a_result_from_slopes_says_what_it_is():
    method = API(lambda x: x.sum(1).tanh())
    assert "biased" in repr(method.explain(ONES, feature_mask=MASK, estimator="gradient"))
    assert "biased" not in repr(method.explain(ONES, feature_mask=MASK))


class Skip(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(300, 1)
        nn.init.constant_(self.linear.weight, 1 / 300)
        nn.init.constant_(self.linear.bias, -0.5)

    def forward(self, x):
        return x.mean(1) + 12 * self.linear(x).relu()[:, 0]


@pytest.mark.filterwarnings("ignore")
def test_a_quantised_branch_is_not_left_to_the_gradient():
    found = API(torch.ao.quantization.quantize_dynamic(Skip().eval())).explain(
        ONES, feature_mask=MASK, n_samples=12, seed=0
    )
    assert found.values.mean() == pytest.approx(0.583, abs=0.01)


@pytest.mark.parametrize(
    "hidden",
    [lambda m: 12 * (m.detach() - 0.5).relu(), lambda m: 5 * (m > 0.3), lambda m: (9 * m).floor()],
    ids=["detached", "step", "stairs"],
)
def test_any_part_without_a_gradient_is_noticed(hidden):
    method = API(lambda x: x.mean(1) + hidden(x.mean(1)))
    assert method.explain(ONES, feature_mask=MASK, n_samples=2).estimator == "difference"
    with pytest.warns(UserWarning, match="misses part of its output"):
        method.explain(ONES, feature_mask=MASK, stride=3)


@pytest.mark.parametrize("activation", [nn.Tanh, nn.ReLU, nn.Sigmoid])
def test_the_slopes_of_ordinary_networks_draw_no_warning(activation):
    for seed in range(25):
        model = naive.network(300, outputs=2, width=8, seed=seed, gain=1 + seed).float()
        model[1] = activation()
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            API(model).explain(torch.randn(1, 300), feature_mask=MASK, n_samples=1, stride=3)


def test_recurrent_layers_run_without_cudnn():
    class AsCudnn(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.clone())

        @staticmethod
        def backward(ctx, gradient):
            raise RuntimeError("cudnn RNN backward can only be called in training mode")

    def model(x):
        return (AsCudnn.apply(x) if torch.backends.cudnn.enabled else x).sum(1)

    close(API(model).attribute(torch.ones(1, 5), estimator="gradient"), [[1] * 5])
    assert torch.backends.cudnn.enabled
