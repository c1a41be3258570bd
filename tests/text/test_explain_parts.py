import math
import random

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import naive
from captum_api.text import explain_parts
from captum_api.visualization import text_html


class Recorder:
    def __init__(self, function=len):
        self.function, self.calls = function, []

    def __call__(self, texts):
        self.calls.append(texts)
        return [self.function(text) for text in texts]

    @property
    def texts(self):
        return [text for call in self.calls for text in call]


def test_the_values_are_those_of_the_definition():
    parts = ["ab", "c", "def", "gh"]

    def rugged(text):
        return math.sin(len(text)) * (1 + ("ab|c" in text))

    e = explain_parts(Recorder(rugged), parts, separator="|", direction="up")
    solo, positive, _ = naive.parts(lambda s: rugged("|".join(parts[i] for i in sorted(s))), 4)
    assert_close(e.values, (solo + positive.sum(1))[None])
    assert e.feature_names == parts and e.texts == ["ab|c|def|gh"]


@given(st.text("ab ./\n语!", max_size=7).filter(str.strip), st.sampled_from(["word", "sentence"]))
def test_the_text_is_scored_as_typed_and_nothing_twice(text, unit):
    score = Recorder()
    e = explain_parts(score, text, unit=unit)
    assert {text, ""} <= set(score.texts)
    assert len(score.texts) == len(set(score.texts)) == e.n_evaluations
    assert [text[start:end] for _, start, end in e.spans.tolist()] == e.feature_names


@pytest.mark.parametrize(
    ("text", "unit", "expected"),
    [
        ("a good film", "word", "a film"),
        ("and/or", "word", "and or"),
        ("汉语好", "word", "汉好"),
        ("One. Two.\n\nThree.", "sentence", "One.\n\nThree."),
        ("a\r\nb\r\n \r\nc\r\n\r\nd", "paragraph", "a\r\nb\r\n \r\nd"),
    ],
)
def test_deleting_the_middle_part(text, unit, expected):
    score = Recorder()
    assert len(explain_parts(score, text, unit=unit).feature_names) == 3
    assert expected in score.texts


def test_walks_score_nothing_twice_and_keep_to_the_batch():
    score = Recorder()
    e = explain_parts(score, "a b a c d e f g h i j k", n_samples=6, perturbations_per_eval=7)
    assert e.estimator == "difference" and len(score.texts) == len(set(score.texts))
    assert max(map(len, score.calls)) == 7


@pytest.mark.parametrize(
    "pack",
    [
        list,
        np.array,
        torch.tensor,
        lambda v: torch.tensor(v)[:, None],
        lambda v: [*torch.tensor(v)],
    ],
)
def test_any_container_of_numbers(pack):
    e = explain_parts(lambda texts: pack([t.count("x") for t in texts]), "x y xx")
    assert e.values.tolist() == [[1, 0, 2]]


def test_large_scores_keep_their_precision():
    e = explain_parts(lambda texts: [1e9 + t.count("x") for t in texts], "x y xx")
    assert e.values.tolist() == [[1, 0, 2]] and e.output - e.baseline_output == 3


def test_a_screen_that_misses_most_of_the_score_says_so():
    e = explain_parts(Recorder(), list("abcdefghijkl"), separator="", screen=3)
    assert len(e.screened_out) == 9 and float(e.unexplained) == 9
    assert e.screen_loss == 0.75 and "75% of the output's change. Raise screen" in repr(e)


@pytest.mark.parametrize(
    ("seed", "draw"),
    [
        (torch.manual_seed, lambda: float(torch.rand(()))),
        (random.seed, random.random),
        (np.random.seed, np.random.rand),
    ],
)
def test_a_random_score_is_refused_until_it_is_seeded(seed, draw):
    def noisy(texts):
        return [text.count("x") + draw() for text in texts]

    def seeded(texts):
        seed(0)
        return noisy(texts)

    seed(1)
    with pytest.raises(ValueError, match=r"model\.eval\(\).*seed"):
        explain_parts(noisy, "x y xx")
    e = explain_parts(seeded, "x y xx")
    assert_close(e.values, torch.tensor([[1.0, 0, 2]]).double())


def test_shapley_values_of_a_random_score_have_a_margin_that_covers_its_noise():
    def noisy(texts):
        return torch.tensor([text.count("x") for text in texts]) + torch.randn(len(texts))

    runs = [explain_parts(noisy, "x y xx", rule="shapley", seed=seed) for seed in range(20)]
    values, margins = (torch.cat([getattr(e, name) for e in runs]) for name in ("values", "margin"))
    assert ((values - torch.tensor([1, 0, 2])).abs() <= margins).float().mean() >= 0.85
    assert margins.mean() < 1 and runs[0].n_evaluations > 24 * 2


def test_a_score_that_falls_is_explained_by_what_pushes_it_down():
    def fine(texts):
        return [1.0 - ("rude" in text or "spam" in text) for text in texts]

    e = explain_parts(fine, "rude and spam")
    assert e.values.tolist() == [[-1, 0, -1]] and e.direction.tolist() == [-1]
    assert explain_parts(fine, "rude and spam", direction="up").values.tolist() == [[-0.5, 0, -0.5]]


def test_a_model_in_bfloat16_gives_its_weights():
    layer = torch.nn.Linear(3, 1).bfloat16()
    torch.nn.init.constant_(layer.bias, 10)

    def score(texts):
        return layer(torch.tensor([[word in text for word in "abc"] for text in texts]).bfloat16())

    assert_close(explain_parts(score, "a b c").values, layer.weight.detach().float())


def test_backups_are_found_and_every_text_counts_towards_the_cap():
    score = Recorder(lambda text: float("cat" in text or "dog" in text))
    e = explain_parts(score, "cat and dog", backups=True, max_evaluations=8)
    assert e.backup_groups == [[[0, 2]]] and len(score.texts) == 8


def test_the_advice_on_a_list_of_dicts_works():
    def rerank(texts):
        return [{"score": text.count("x")} for text in texts]

    with pytest.raises(TypeError, match="Pick the number") as error:
        explain_parts(rerank, "x y")
    advised = eval(str(error.value).split("`")[1], {"rerank": rerank})
    assert explain_parts(advised, "x y").values.tolist() == [[1, 0]]


def test_the_result_is_drawn_like_any_text():
    assert "&lt;" in text_html(explain_parts(Recorder(), "a <b"))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda texts: [1.0], r"given 2 text\(s\).*\(1,\)"),
        (lambda texts: 1.0, "one number for each"),
        (lambda texts: np.ones((len(texts), 2)), r"\(2, 2\)"),
        (
            lambda texts: [1 if text else math.nan for text in texts],
            "NaN or infinity for the text ''",
        ),
        (lambda texts: None, "score returned None"),
    ],
)
def test_a_bad_score_is_refused_at_its_first_batch(function, message):
    calls = []
    with pytest.raises((TypeError, ValueError), match=message):
        explain_parts(lambda texts: calls.append(1) or function(texts), "a b")
    assert len(calls) == 1


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [(" ", {}, "empty"), ([], {}, "empty"), ("a", {"unit": "token"}, "unit is 'token'")],
)
def test_bad_input(text, options, message):
    with pytest.raises(ValueError, match=message):
        explain_parts(Recorder(), text, **options)
