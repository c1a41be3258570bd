"""Flips give the true API, at a cost linear in the features."""

import pytest
import torch

import naive
from captum_api.vision import explain_image
from naive import API, SHAPLEY, Recorder, close


def flips(model, n, **options):
    return API(model).explain(torch.ones(1, n).double(), estimator="flips", **options)


@pytest.mark.parametrize(("n", "sampler"), [(2, "latin"), (7, "latin"), (7, "iid")])
def test_the_mean_over_seeds_is_the_definition(n, sampler):
    model, v = naive.table_game(n, seed=1)
    solo, positive, negative = naive.parts(v, n)
    runs = [
        flips(model, n, n_samples=2, sampler=sampler, pairs=True, seed=seed) for seed in range(150)
    ]
    expected = {
        "values": solo + positive.sum(1),
        "negative": negative.sum(1),
        "shapley": naive.shapley(v, n),
        "positive_pairs": positive,
    }
    for name, truth in expected.items():
        found = torch.cat([getattr(run, name) for run in runs])
        # A rare pair has a large weight, so one entry's own spread can be far too small.
        error = found.std(0).max() / 150**0.5
        assert (found.mean(0) - truth).abs().max() <= 4 * error + 1e-12, name
        totals = found.flatten(1).sum(1)
        assert (totals.mean() - truth.sum()).abs() <= 4 * totals.std() / 150**0.5 + 1e-12, name


def test_a_long_run_reaches_the_reference_values():
    found = flips(naive.max_game, 8, n_samples=1500, seed=0)
    close(found.values[0], [1, 1, 1, 4, 6, 6, 6, 7], 0.15)
    close(found.values, found.solo + found.positive, 1e-9)
    close(found.shapley, found.solo + found.positive + found.negative, 1e-9)


@pytest.mark.parametrize("seed", range(3))
def test_it_finds_a_planted_and_and_or_among_200(seed):
    weights = torch.linspace(-0.1, 0.1, 200).double()
    found = flips(
        lambda x: x @ weights + x[:, 3] * x[:, 150] + x[:, [20, 99]].amax(1), 200, seed=seed
    )
    gains, planted = found.values[0] - weights, [3, 150, 20, 99]
    close(gains[planted], [0.5, 0.5, 1, 1], 0.15)
    close(gains.index_fill(0, torch.tensor(planted), 0), [0] * 200, 1e-9)
    assert found.n_evaluations < 25 * 5 * 200


@pytest.mark.parametrize("samples", [4, 16])
def test_the_margin_holds_the_truth(samples):
    held = []
    for seed in range(30):
        model = naive.network(12, seed=seed, gain=1 + seed % 4)
        model[1] = torch.nn.ReLU() if seed % 2 else model[1]
        truth = API(model).attribute(torch.ones(1, 12).double(), target=0, estimator="exact")
        found = flips(model, 12, target=0, n_samples=samples, seed=seed)
        held.append((found.values - truth).abs() <= found.margin)
    assert 0.88 <= torch.cat(held).double().mean() < 1


def test_shapley_values_add_up_and_take_the_walks_that_were_asked_for():
    model = naive.network(30)
    truth = SHAPLEY(model).attribute(torch.ones(1, 30).double(), n_samples=2000, seed=0)
    few, many = (flips(model, 30, n_samples=4, shapley_samples=k, seed=1) for k in (0, 100))
    close(few.shapley.sum(-1), few.output - few.baseline_output, 1e-12)
    assert (many.shapley - truth).norm() < (few.shapley - truth).norm() / 3


def test_tolerance_stops_it():
    model = naive.network(30)
    loose, tight = (flips(model, 30, n_samples=999, tolerance=t, seed=0) for t in (0.2, 0.05))
    assert loose.n_samples < tight.n_samples < 999
    assert tight.std_error.max() <= 0.05 * tight.values.abs().max()


def test_the_progress_bar_reaches_the_end(capsys):
    flips(naive.network(9), 9, show_progress=True)
    assert "100%" in capsys.readouterr().err.split("\r")[-1]


def test_a_budget_below_one_round_is_refused_before_any_work():
    model = Recorder(naive.network(50))
    with pytest.raises(ValueError, match=r"flips estimator needs \d+ evaluations.*is 100"):
        flips(model, 50, n_samples=1, max_evaluations=100)
    assert not model.calls


def explain_picture(model, **options):
    class Scored(torch.nn.Module):
        def forward(self, x):
            return model(x[:, 0].flatten(1))[:, None]

    picture = torch.ones(3, 12, 12).double()
    return explain_image(
        Scored().eval(), picture, torch.clone, grid=12, outputs="scores", **options
    )


@pytest.mark.parametrize("seed", range(3))
def test_pooling_leaves_a_repeated_cue_where_it_is(seed):
    weights = torch.linspace(0, 0.01, 144).double()
    found = explain_picture(lambda x: x @ weights + x[:, [14, 99]].amax(1), seed=seed)
    assert found.estimator == "flips" and "pooled" in found.run.note
    expected = weights.index_add(0, torch.tensor([14, 99]), torch.ones(2).double())
    close(found.values[0], expected, 0.05)


def test_pooling_helps_on_a_smooth_picture_and_named_flips_do_without():
    rows, columns = torch.ones(12, 12).nonzero().double().T
    blob = (-((rows - 4) ** 2 + (columns - 7) ** 2) / 18).exp()
    pairs = (blob[:, None] * blob * torch.randn(144, 144).double()).triu(1)
    true_api = (pairs + pairs.T).clamp(min=0).sum(1) / 2
    pooled, plain = (
        explain_picture(lambda x: (x @ pairs * x).sum(1), seed=0, direction="up", **options)
        for options in ({"n_samples": 4}, {"estimator": "flips", "n_samples": 2})
    )
    assert plain.run.note is None and pooled.n_evaluations < 1.02 * plain.n_evaluations
    assert (pooled.values - true_api).norm() < (plain.values - true_api).norm()
    assert ((pooled.values - true_api).abs() <= pooled.margin).double().mean() > 0.85
