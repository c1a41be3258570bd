"""Columns as they come, with the values that their equations give."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from captum_api import importance
from captum_api.causal import CausalGraph, DoShapley, _fitting, _regression
from causal_examples import chain, fit

PAIR = CausalGraph([("x", "y")])
N = 2000


@pytest.fixture
def random():
    return np.random.default_rng(0)


def explained(x, y, at, **options):
    scm = fit(PAIR, pd.DataFrame({"x": x, "y": y}), **options)
    return DoShapley(scm, "y").explain({"x": at}, seed=0)


def test_a_channel_that_is_mostly_off(random):
    x = (random.random(N) < 0.1) * random.gamma(2, 50, N)
    found = explained(x, 2 * x + random.normal(size=N), 0, n_refits=10)
    assert found.values.item() == approx(-2 * x.mean(), rel=0.03)
    assert abs(found.values + 20) < found.margin < 6


def test_a_long_tail_keeps_its_mean_under_every_seed(random):
    x = random.lognormal(0, 1.5, N)
    scm = fit(PAIR, pd.DataFrame({"x": x, "y": 2 * x}))
    for seed in range(5):
        found = DoShapley(scm, "y").explain({"x": 3}, seed=seed)
        assert found.baseline_output.item() == approx(2 * x.mean(), rel=0.03)
    assert scm.sample(50_000, seed=0)["x"].max() < 1.1 * x.max()


@pytest.mark.parametrize(
    "effects", [5 * np.sin(np.pi * np.arange(72) / 3), np.arange(30) ** 2 % 17]
)
def test_cycles_and_codes(random, effects):
    x = random.integers(len(effects), size=N)
    found = explained(x, effects[x] + 0.3 * random.normal(size=N), 7)
    assert found.values.item() == approx(effects[7] - effects[x].mean(), abs=0.2)


def test_pure_noise_is_zero_within_the_margin(random):
    runs = [explained(*random.normal(size=(2, 30)), 1.2, n_refits=10) for _ in range(12)]
    assert sum(bool(abs(run.values) < run.margin) for run in runs) >= 10
    assert min(run.margin for run in runs) > 0.1  # No fit of 30 rows shows that there is no effect.


def test_many_categories_without_an_effect_get_nothing(random):
    campaign, x = random.integers(150, size=1500).astype(str), random.normal(size=1500)
    frame = pd.DataFrame({"c": campaign, "x": x, "y": 0.6 * x + random.normal(size=1500)})
    scm = fit(CausalGraph([("c", "y"), ("x", "y")]), frame, categorical=["c"])
    sizes = importance(DoShapley(scm, "y").explain(frame[:30], n_draws=100, seed=0))["mean_abs"]
    assert sizes["c"] < 0.1 * sizes["x"]


def test_idle_causes_are_zero_within_the_margin(random):
    frame = pd.DataFrame(random.normal(size=(300, 20)))
    frame["y"] = frame[0] + frame[1] + random.normal(size=300)
    scm = fit(CausalGraph([(i, "y") for i in range(20)]), frame, mechanism="smooth", n_refits=10)
    found = DoShapley(scm, "y").explain(frame[:2], n_draws=40, n_samples=4, seed=0)
    assert (found.values.abs() < found.margin)[:, 2:].float().mean() > 0.85


def test_a_pipeline_gets_the_numbers_that_it_encodes(random):
    size = random.normal(size=500)
    frame = pd.DataFrame(
        {"size": size, "rooms": np.digitize(size + random.normal(size=500), [-1, 0, 1]) + 1}
    )
    price = 100.0 * frame["rooms"] ** 2
    model = make_pipeline(OneHotEncoder(), LinearRegression()).fit(frame[["rooms"]], price)
    method = DoShapley(fit(CausalGraph([("size", "rooms")]), frame), model.predict, reads=["rooms"])
    values = method.attribute({"size": 0.0, "rooms": 4}, seed=0)
    assert values.sum().item() == approx(1600 - price.mean(), rel=0.04)


COLUMNS = {
    "count": lambda random, mean: random.poisson(mean),
    "mostly zero": lambda random, mean: (random.random(len(mean)) < 0.2) * random.gamma(2, mean),
    "debt": lambda random, mean: -random.lognormal(np.log(mean)),
    "share": lambda random, mean: random.beta(mean, 1),
    "sizes": lambda random, mean: np.array([0.5, 2, 10, 25])[random.poisson(mean).clip(max=3)],
}


@settings(max_examples=20)
@given(st.sampled_from(list(COLUMNS)), st.sampled_from([40, 300, 1000]), st.integers(0, 1000))
def test_draws_keep_the_mean_and_the_support(kind, n, seed):
    random = np.random.default_rng(seed)
    x = COLUMNS[kind](random, np.full(n, 2.0))
    y = COLUMNS[kind](random, 0.5 + abs(x) / (abs(x).mean() + abs(x)) * 3)
    frame = pd.DataFrame({"x": x, "y": y})
    drawn = fit(PAIR, frame).sample(20_000, seed=0)
    assert drawn.dtypes.tolist() == frame.dtypes.tolist()
    assert (abs(drawn.mean() - frame.mean()) <= 0.05 * frame.std()).all()
    assert (drawn <= 0 if kind == "debt" else drawn >= 0).all(axis=None)
    assert kind != "share" or (drawn <= 1).all(axis=None)
    assert kind != "sizes" or n == 40 or drawn.isin([0.5, 2, 10, 25]).all(axis=None)
    assert kind != "mostly zero" or (drawn == 0).mean().min() > 0.55


def test_gaps_in_another_variable_cost_no_rows(random):
    x = 50 + 10 * random.normal(size=500)
    frame = pd.DataFrame(
        {"x": x, "y": 2 * x, "later": np.where(x > 60, x + random.normal(size=500), np.nan)}
    )
    scm = fit(CausalGraph([("x", "y"), ("y", "later")]), frame, drop_missing=True)
    values = DoShapley(scm, "y").attribute({"x": 65}, seed=0)
    assert values[0].tolist() == approx([130 - 2 * x.mean(), 0], abs=0.3)


def test_one_wrong_cell_does_not_flatten_an_effect(random):
    for _ in range(3):
        x = 50 + 10 * random.normal(size=N)
        y, x[5] = 2 * x + random.normal(size=N), 9999
        assert explained(x, y, 70).values.item() == approx(40, abs=1.5)


@pytest.mark.parametrize("twin", [lambda a: 1.8 * a + 32, lambda a: a**2])
def test_parents_that_the_data_cannot_tell_apart(random, twin):
    a = random.normal(size=200)
    frame = pd.DataFrame({"a": a, "b": twin(a), "y": a + random.normal(size=200)})
    with pytest.raises(ValueError, match=r"'b' follows exactly from 'a'.* one of them to 'y'"):
        fit(CausalGraph([("a", "b"), ("a", "y"), ("b", "y")]), frame)
    assert fit(CausalGraph([("a", "b"), ("a", "y")]), frame).report.loc["y", "r2"] > 0.3


def test_a_row_far_outside_the_data_is_refused_and_the_others_are_explained():
    scm = fit(chain().graph, chain().sample(300, seed=1), mechanism="linear", n_refits=2)
    method, rows = DoShapley(scm, "y"), pd.DataFrame({"a": [1, 30, 0], "b": [4, 4, 1], "y": 0})
    options = {"n_draws": 40, "seed": 0, "evidence": True, "backups": True, "rule": "api"}
    with pytest.raises(ValueError, match=r"'a' is 30, far outside .* allow_extrapolation=True"):
        method.explain(rows[1:2])
    with pytest.raises(ValueError, match="'a' is 30, far outside"):
        scm.sample(5, {"a": 30})
    with pytest.warns(UserWarning, match="1 of 3 rows are not explained.* In row 1, 'a' is 30"):
        found = method.explain(rows, **options)
    forced = method.explain(rows, allow_extrapolation=True, **options)
    assert found.values[1].isnan().all() and found.output[1].isnan() and found.backups[1] == []
    torch.testing.assert_close(found.values[::2], forced.values[::2])
    assert found.evidence[::2] == forced.evidence[::2] and forced.values.isfinite().all()
    assert "1 row(s) lie far outside" in repr(found).splitlines()[1]
    assert importance(found)["mean_abs"].notna().all() and found.plot().axes
    assert scm.sample(500, {"a": 30}, allow_extrapolation=True)["b"].mean() == approx(60, rel=0.1)


def test_a_mechanism_whose_draws_are_wrong_is_replaced_and_the_last_one_refused(monkeypatch):
    frame, draw = chain().sample(300, seed=0), _regression.Regression.draw
    assert fit(chain().graph, frame).report.loc["y", "mechanism"] == "linear"

    def too_wide(self, parents, sources, mean):
        is_broken = (self.column.name, self.kind, mean) == ("y", "linear", False)
        return draw(self, parents, sources, mean) * (3 if is_broken else 1)

    monkeypatch.setattr(_regression.Regression, "draw", too_wide)
    assert fit(chain().graph, frame).report.loc["y", "mechanism"] == "smooth"
    with pytest.raises(ValueError, match=r"No mechanism fits 'y'.* its draws have the .* 'auto'"):
        fit(chain().graph, frame, mechanism="linear")


def test_a_mean_that_loses_to_a_constant_is_refused(random):
    x = 50 + 10 * random.normal(size=N)
    y, x[5] = 2 * x, 9999
    with pytest.raises(ValueError, match=r"No mechanism fits 'y'.* worse than a constant"):
        explained(x, y, 70, mechanism="linear")


def test_the_shift_towards_the_tables_mean_is_small(random):
    a, noise = random.normal(size=(2, 500))
    frame = pd.DataFrame({"a": a, "b": a + 0.5 * random.normal(size=500)})
    frame["y"] = frame["a"] * frame["b"] + 0.3 * noise
    y = fit(CausalGraph([("a", "y"), ("b", "y")]), frame, mechanism="smooth").report.loc["y"]
    # The graph wrongly makes a and b independent, and then their product has the mean 0.
    assert y["shift"] == approx(0.3 * _fitting.MAX_SHIFT, rel=0.2)
    assert (y["mean"], y["drawn_mean"]) == approx((1, y["shift"]), abs=0.15)
