"""API shows the side that was asked for, under every estimator."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import naive
from naive import API, SHAPLEY, close

FORWARD = ["exact", "difference", "flips"]


@given(st.integers(1, 6), st.integers(0, 10**6))
def test_down_is_solo_and_the_negative_interactions(n, seed):
    model, v = naive.table_game(n, seed)
    solo, _, negative = naive.parts(v, n)
    found = API(model).explain(torch.ones(1, n), estimator="exact", direction="down")
    close(found.values[0], solo + negative.sum(1), 1e-12)


@pytest.mark.parametrize("estimator", [*FORWARD, "gradient"])
def test_down_is_minus_the_api_of_minus_v_from_the_same_evaluations(estimator):
    model, x = naive.network(9), torch.randn(2, 9).double()
    options = {"estimator": estimator, "n_samples": 6, "seed": 0}
    down = API(model).explain(x, direction="down", **options)
    turned = API(lambda x: -model(x)).explain(x, **options)
    close(down.values, -turned.values, 1e-12)
    close(down.std_error, turned.std_error, 1e-12)
    assert down.n_evaluations == API(model).explain(x, **options).n_evaluations


@pytest.mark.parametrize("estimator", [*FORWARD, "gradient", "best"])
def test_auto_follows_each_example_and_output(estimator):
    def model(x):
        return torch.stack([x.sum(1).tanh(), -x.sum(1).tanh()], 1)

    x = torch.rand(2, 9).double() * torch.tensor([[1], [-1]])
    up, down, auto = (
        API(model).explain(x, estimator=estimator, n_samples=4, seed=0, direction=direction)
        for direction in ("up", "down", "auto")
    )
    assert auto.direction.tolist() == [[1, -1], [-1, 1]]
    close(auto.values, up.values.where(auto.direction[..., None] > 0, down.values), 1e-9)


def test_an_output_that_did_not_move_goes_up():
    found = API(lambda x: (x[:, 0] - x[:, 1]).abs()).explain(torch.ones(1, 2), direction="auto")
    assert found.direction.tolist() == [1] and found.values.tolist() == [[1, 1]]


def test_the_classes_go_up_and_the_result_says_which_side_it_shows():
    method, x = API(lambda x: -x.amax(1)), torch.ones(1, 2)
    up, down = method.explain(x), method.explain(x, direction="auto")
    assert up.values.tolist() == [[-0.5, -0.5]] and "what holds it up" in repr(up)
    assert down.values.tolist() == [[-1, -1]] and "what pushes it down" in repr(down)


def test_shapley_values_ignore_it():
    method, x = SHAPLEY(naive.network(9)), torch.randn(1, 9).double()
    close(method.attribute(x, seed=0, direction="down"), method.attribute(x, seed=0), 1e-12)


def test_an_unknown_direction_is_refused():
    with pytest.raises(ValueError, match=r"direction.*'dwon'"):
        API(naive.max_game).attribute(torch.ones(1, 8), direction="dwon")
