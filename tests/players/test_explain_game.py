import math
import multiprocessing
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
import torch

import naive
from captum_api import Explanation, explain_game

LETTERS = list("abcdefghijklmn")


def either_and(present):
    return ("a" in present or "b" in present) and "c" in present


@pytest.mark.parametrize("rule", ["api", "shapley"])
def test_the_values_are_those_of_the_definition(rule):
    _, v = naive.table_game(5, 0)
    solo, positive, _ = naive.parts(v, 5)
    e = explain_game(v, range(5), rule=rule, direction="up")
    naive.close(e.values, (solo + positive.sum(1) if rule == "api" else naive.shapley(v, 5))[None])
    assert (e.feature_names, e.n_evaluations) == (list("01234"), 32)


def test_the_side_is_that_to_which_the_value_moved():
    e = explain_game(lambda s: -either_and(s), "a b c".split())
    naive.close(e.values, [[-1 / 3, -1 / 3, -2 / 3]])


def test_players_come_in_their_own_order_and_no_coalition_comes_twice():
    calls = []

    def value(present):
        calls.append(tuple(present))
        result = either_and(present)
        present.clear()
        return result

    e = explain_game(value, {name.upper(): name for name in LETTERS}, backups=True, evidence=True)
    assert len(set(calls)) == len(calls) == e.n_evaluations
    assert all(list(call) == sorted(call) for call in calls)
    assert e.backup_groups == [[[0, 1]]] and "A backs up B" in repr(e)


def test_any_objects_are_players_and_get_short_names(tmp_path):
    e = explain_game(len, [np.eye(2), np.eye(2), object(), either_and, ("x", 1), "$a_b$"])
    names = ["ndarray 0", "ndarray 1", "object 2", "either_and 3", "('x', 1)", "$a_b$"]
    e.save(tmp_path / "e")
    assert Explanation.load(tmp_path / "e").feature_names == names


@pytest.mark.parametrize("kind", [np.float32, torch.tensor, int])
def test_any_kind_of_number_will_do(kind):
    assert explain_game(lambda s: kind(len(s)), ["a"]).values.tolist() == [[1]]


def assert_same_with(executor):
    # Workers load no module for `math.hypot`, so they start quickly.
    players, options = [3.0, 4.0, 0.5, *np.linspace(0.1, 0.2, 9)], {"seed": 0, "n_samples": 2}
    alone, shared = (
        explain_game(np.linalg.norm, players, rule="shapley", executor=own, **options)
        for own in (None, executor)
    )
    assert torch.equal(alone.values, shared.values) and alone.values[0, 1] > 2
    with pytest.raises(ValueError, match=r"failed with ValueError.*for the players \[\]"):
        explain_game(max, players, executor=executor)


def test_threads_work_at_once():
    together = threading.Barrier(8, timeout=30)

    def value(present):
        return together.wait() * 0 if len(present) == 1 else len(present)

    with ThreadPoolExecutor(8) as executor:
        assert_same_with(executor)
        explain_game(value, range(8), estimator="exact", executor=executor)


def test_processes():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        assert_same_with(executor)
        with pytest.raises(ValueError, match=r"pickle|local object"):
            explain_game(lambda s: 0, ["a"], executor=executor)


def test_a_dask_cluster():
    distributed = pytest.importorskip("distributed")
    local = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=2, processes=False, **local) as cluster,
        distributed.Client(cluster) as client,
    ):
        assert_same_with(client.get_executor())
        # Dask would take such a tuple among a call's arguments for a task of its own.
        e = explain_game(
            lambda s: sum(f(x) for f, x in s), [(abs, -2)], executor=client.get_executor()
        )
    assert e.values.tolist() == [[2]]


def test_an_error_cancels_the_calls_that_wait():
    calls, released = [], threading.Event()

    def value(present):
        calls.append(present)
        if present == [0, 1]:
            raise KeyError("no such tool")
        return 0 if present != [2] else released.wait(30)

    with ThreadPoolExecutor(1) as executor:
        with pytest.raises(ValueError, match=r"no such tool.*\['0', '1'\]") as caught:
            explain_game(value, range(8), estimator="exact", executor=executor)
        released.set()
    assert isinstance(caught.value.__cause__, KeyError) and len(calls) < 10


@pytest.mark.parametrize(
    "bad", [math.nan, -math.inf, None, "0.5", [1, 2], np.ones(2), torch.ones(2)]
)
def test_what_is_no_number_names_its_coalition(bad):
    with pytest.raises(ValueError, match=r"value returned .* for the players \['a', 'c'\]"):
        explain_game(lambda s: bad if s == ["a", "c"] else 0, ["a", "b", "c"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"players": []}, "players is empty"),
        ({"players": {}}, "players is empty"),
        ({"players": "abc"}, "players is a str"),
        ({"players": {"a", "b"}}, "players is a set"),
        ({"players": 3}, "players is a int"),
        ({"players": ["a", "b", "a"]}, "Two players have the name 'a'"),
        ({"players": {1: "a", "1": "b"}}, "Two players have the name '1'"),
        ({"value": 3}, "value is a int"),
        ({"executor": ThreadPoolExecutor}, "executor is"),
        ({"executor": 8}, "executor is"),
        ({"backups": 1.5}, "backups is 1.5"),
        ({"rule": "banzhaf"}, "rule is"),
        ({"backup": True}, "Did you mean 'backups'"),
        ({"estimator": "gradient"}, "no gradient"),
        ({"max_evaluations": 3}, "max_evaluations"),
    ],
)
def test_bad_input_is_refused_before_any_call(options, message):
    calls = []
    with pytest.raises((TypeError, ValueError), match=message):
        explain_game(**{"value": calls.append, "players": LETTERS} | options)
    assert not calls
