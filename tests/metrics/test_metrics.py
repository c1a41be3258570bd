import pytest
import torch
from captum.attr import FeatureAblation, IntegratedGradients, LayerIntegratedGradients
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

from captum_api import InteractionShapleySampling
from captum_api.metrics import Curve, deletion, features_to_match, insertion

WEIGHTS = torch.tensor([1.0, 4.0, -2.0, 3.0])
ONES = torch.ones(1, 4)


def linear(x):
    return x @ WEIGHTS + 10


def two_logits(x):
    return torch.stack([x @ WEIGHTS, -x @ WEIGHTS], 1)


def test_curves_on_a_linear_model_equal_hand_computed_values():
    x = torch.tensor([[1.0, 1, 1, 1], [5, 1, -1, 0]])
    inserted = insertion(linear, x, x * WEIGHTS, steps=4)
    most = deletion(linear, x, x * WEIGHTS, steps=4)
    least = deletion(linear, x, x * WEIGHTS, steps=4, order="least")
    assert inserted.fractions.tolist() == [0, 0.25, 0.5, 0.75, 1]
    assert inserted.outputs.tolist() == [[10, 14, 17, 18, 16], [10, 15, 19, 21, 21]]
    assert most.outputs.tolist() == [[16, 12, 9, 8, 10], [21, 16, 12, 10, 10]]
    assert least.outputs.tolist() == [[16, 18, 17, 14, 10], [21, 21, 19, 15, 10]]
    assert inserted.auc.tolist() == [15.5, 17.625]
    assert_close(inserted.at(0.3), torch.tensor([14.6, 15.8]))
    assert (inserted.at(0).tolist(), inserted.at(1).tolist()) == ([10, 10], [16, 21])


@given(st.integers(0, 1000), st.integers(1, 9), st.integers(1, 12))
def test_curves_equal_a_loop_over_the_examples(seed, n, steps):
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Linear(n, 5), nn.Tanh(), nn.Linear(5, 3))
    x, baselines, scores = torch.randn(3, 2, n)
    target = [2, 0]
    inserted = insertion(model, x, scores, baselines, target, steps=steps).outputs
    deleted = deletion(model, x, scores, baselines, target, steps=steps).outputs
    for b in range(2):
        for step in range(steps + 1):
            top = scores[b].argsort(descending=True)[: int(step * n / steps + 0.5)]
            with_top, without_top = baselines[b].clone(), x[b].clone()
            with_top[top], without_top[top] = x[b, top], baselines[b, top]
            assert_close(inserted[b, step], model(with_top)[target[b]])
            assert_close(deleted[b, step], model(without_top)[target[b]])


def test_tuples_share_features_and_pass_additional_arguments():
    def model(a, b, scale):
        return scale * (a.sum(1) + 10 * b.sum(1))

    inputs = (torch.ones(1, 3), torch.ones(1, 2))
    masks = (torch.tensor([[7, 10**9, -1]]), torch.tensor([[7, 3]]))
    scores = (torch.tensor([[2.0, 3, 99]]), torch.tensor([[2.0, 1]]))
    curve = insertion(model, inputs, scores, None, None, torch.tensor([2.0]), masks, steps=3)
    assert curve.outputs.tolist() == [[2, 4, 26, 46]]


def test_an_example_is_measured_by_the_features_that_it_has():
    x, masks = torch.ones(2, 4), torch.tensor([[0, 1, 2, 3], [5, 5, 0, 0]])
    scores = -torch.tensor([[4.0, 3, 2, 1], [1, 1, 2, 2]])
    curve = insertion(linear, x, scores, feature_mask=masks, steps=2)
    assert curve.outputs.tolist() == [[10, 11, 16], [10, 15, 16]]


def test_reduce_suits_methods_that_copy_and_methods_that_score_each_element():
    def model(x):
        return x @ torch.tensor([1.0, 1, 1, 2])

    mask = torch.tensor([[0, 0, 0, 1]])

    def first(attributions, reduce):
        curve = insertion(model, ONES, attributions, feature_mask=mask, steps=2, reduce=reduce)
        return curve.at(0.5).item()

    gradients = IntegratedGradients(model).attribute(ONES)
    assert (first(gradients, "sum"), first(gradients, "mean")) == (3, 2)
    assert first(FeatureAblation(model).attribute(ONES, feature_mask=mask), "mean") == 3


@pytest.mark.parametrize("n", [2, 10, 50])
def test_a_flat_map_gets_no_credit_for_position(n):
    falling, x = torch.linspace(1, 0, n), torch.ones(1, n)
    for weights in (falling, falling.flip(0)):
        curve = insertion(lambda x, w=weights: x @ w, x, torch.zeros(1, n), steps=n)
        assert_close(curve.auc, weights.sum()[None] / 2)


def test_ties_ignore_the_global_seed_and_the_features_sizes():
    mask = torch.arange(12).repeat_interleave(torch.arange(1, 13))[None]
    weights, x = torch.randn(78), torch.ones(1, 78)
    outputs = []
    for seed, value in enumerate([0.0, 0.1, 1 / 3]):
        torch.manual_seed(seed)
        outputs.append(insertion(lambda x: x @ weights, x, x * value, feature_mask=mask).outputs)
    assert torch.equal(outputs[0], outputs[1]) and torch.equal(outputs[0], outputs[2])


def test_explanations_arrays_single_outputs_and_single_channels_are_accepted():
    expected = [[10, 14, 17, 18, 16]]
    explanation = InteractionShapleySampling(linear).explain(ONES)
    assert insertion(linear, ONES, explanation, steps=4).outputs.tolist() == expected
    assert insertion(linear, ONES, WEIGHTS[None].numpy(), steps=4).outputs.tolist() == expected
    column = insertion(lambda x: linear(x)[:, None], ONES, WEIGHTS[None, None], steps=4)
    assert column.outputs.tolist() == expected
    image, mask = torch.ones(1, 3, 2, 2), torch.arange(4).view(2, 2)
    heat = WEIGHTS.view(1, 1, 2, 2)
    curve = insertion(
        lambda x: linear(x.mean(1).flatten(1)), image, heat, feature_mask=mask, steps=4
    )
    assert curve.outputs.tolist() == expected


def test_attributions_to_embeddings_rank_their_tokens():
    embedding = nn.Embedding.from_pretrained(torch.tensor([[0.0, 0], [3, -2], [1, 1], [0, 4]]))
    ids = torch.tensor([[1, 3, 2]])

    def model(ids):
        return embedding(ids).sum((1, 2))

    attributions = LayerIntegratedGradients(model, embedding).attribute(ids)
    assert insertion(model, ids, attributions, steps=3).outputs.tolist() == [[0, 4, 6, 7]]


def test_background_averages_the_output():
    rows = torch.tensor([[0.0, 0, 0, 0], [1, 1, 1, 1]])
    curve = insertion(linear, ONES, WEIGHTS[None], background=rows, steps=2)
    assert curve.outputs.tolist() == [[13, 16.5, 16]]


def test_features_to_match_is_the_first_match_even_if_it_is_lost_again():
    weights = torch.zeros(40)
    weights[:3], weights[20], weights[39] = 1, 2, -2
    x, scores = torch.ones(3, 40), torch.arange(40.0, 0, -1).repeat(3, 1)
    x[1], x[2, 39] = 0, 0
    assert features_to_match(lambda x: x @ weights, x, scores).tolist() == [3, 0, 21]


@given(st.integers(0, 1000), st.sampled_from([1e-3, 1e-2, 1e-1]))
def test_features_to_match_equals_the_definition(seed, threshold):
    torch.manual_seed(seed)
    model, x, scores = nn.Linear(20, 4).double(), torch.randn(2, 20).double(), torch.randn(2, 20)
    ranks = scores.argsort(1, descending=True).argsort(1)
    p = model(x).softmax(1)
    kl = torch.stack(
        [(p * (p / model(x * (ranks < k)).softmax(1)).log()).sum(1) for k in range(21)]
    )
    expected = (kl < threshold).int().argmax(0)
    assert torch.equal(features_to_match(model, x, scores, threshold=threshold), expected)


@pytest.mark.parametrize(
    ("width", "ending"),
    [(3, lambda y: y.softmax(1)), (1, lambda y: y.sigmoid()[:, 0]), (3, torch.sigmoid)],
    ids=["softmax", "sigmoid", "several labels"],
)
def test_features_to_match_counts_the_logits_behind_probabilities(width, ending):
    layer, x, scores = torch.nn.Linear(20, width), 2 * torch.randn(6, 20), torch.randn(6, 20)
    expected = features_to_match(layer, x, scores)
    assert expected.sum() > 20
    assert torch.equal(features_to_match(lambda x: ending(layer(x)), x, scores), expected)


def test_features_to_match_asks_about_outputs_that_could_be_either():
    def hidden(x):
        return x.sum(1).sigmoid().numpy()

    with pytest.raises(ValueError, match="outputs='probabilities'"):
        features_to_match(hidden, 3 * ONES, ONES)
    expected = features_to_match(lambda x: x.sum(1), 3 * ONES, ONES)
    assert features_to_match(hidden, 3 * ONES, ONES, outputs="probabilities") == expected == 3


@pytest.mark.parametrize("metric", [insertion, deletion, features_to_match])
@pytest.mark.parametrize(
    ("attributions", "message"),
    [
        (torch.ones(1, 3), r"shape \(1, 3\), but their input has shape \(1, 4\)"),
        (torch.ones(1, 1), r"shape \(1, 1\)"),
        (torch.ones(1, 2, 4), "one target"),
        (torch.tensor([[0, torch.nan, 1, 2]]), r"NaN or infinity .* \(0, 1\)"),
        (torch.tensor([[0, 0, torch.inf, 2]]), "NaN or infinity"),
        ((ONES, ONES), "2 attribution tensor"),
        (None, "NoneType"),
    ],
)
def test_bad_attributions_are_named(metric, attributions, message):
    with pytest.raises((ValueError, TypeError), match=message):
        metric(linear, ONES, attributions)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: insertion(two_logits, ONES, ONES), "Pass the `target`"),
        (lambda: insertion(linear, ONES, ONES, steps=0), "steps"),
        (lambda: insertion(linear, ONES, ONES, reduce="max"), "reduce"),
        (lambda: deletion(linear, ONES, ONES, order="top"), "order"),
        (lambda: features_to_match(linear, ONES, ONES, threshold=0), "threshold"),
        (lambda: features_to_match(linear, ONES, ONES, max_evaluations=3), "feature_mask"),
        (lambda: features_to_match(lambda x: x.view(-1, 2, 2), ONES, ONES), "classes"),
        (lambda: features_to_match(nn.Dropout(), ONES, ONES), r"model\.eval"),
        (lambda: Curve(torch.tensor([0.0, 1]), torch.ones(1, 2)).at(30), "0.3"),
    ],
)
def test_bad_options_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
