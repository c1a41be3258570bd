import itertools
from contextlib import contextmanager

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from captum_api.game._answer_scorer import AnswerScorer
from captum_api.game._prefix_tree import PrefixTree
from tiny_language_models import (
    ARCHITECTURES,
    MAX_TOKENS,
    build,
    opening_of,
    plain_log_probabilities,
    tiny,
)

ANSWER = [40, 41, 42]
PASSAGES = [[10 + i, 20 + i, 30 + i, 50 + i, 60 + i][: 3 + i % 3] for i in range(4)]
PROMPTS = [
    [5, 6, *itertools.chain(*itertools.compress(PASSAGES, present)), 7, 8]
    for present in itertools.product([0, 1], repeat=4)
]
FOLLOW_A_TREE = {"llama", "llama-eager", "gpt2", "wide-window"}
token_lists = st.lists(st.lists(st.integers(4, 6), min_size=1, max_size=7), min_size=1, max_size=6)


def scorer_of(model, batch_tokens=None):
    return AnswerScorer(model, opening_of(model), ANSWER, PROMPTS[0], PROMPTS[-1], batch_tokens)


def plain(model, prompts, answer=ANSWER):
    return torch.stack([plain_log_probabilities(model, prompt, answer) for prompt in prompts])


@contextmanager
def shapes_entering(module):
    shapes = []
    with module.register_forward_hook(lambda _, args, output: shapes.append(args[0].shape)):
        yield shapes


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_every_architecture_gives_the_values_of_plain_passes(name):
    model, _ = tiny(name)
    expected = plain(model, PROMPTS)
    for batch_tokens in (None, 11):
        scorer, counts = scorer_of(model, batch_tokens), []
        assert_close(scorer(PROMPTS, counts.append), expected, atol=1e-4, rtol=1e-4)
        assert scorer.shares_prefixes == (name in FOLLOW_A_TREE)
        assert sum(counts) == len(PROMPTS)
        assert_close(scorer(PROMPTS[7:]), expected[7:], atol=1e-4, rtol=1e-4)
        assert scorer.shares_prefixes == (name in FOLLOW_A_TREE)


@given(token_lists, st.lists(st.integers(4, 6), min_size=1, max_size=3), st.integers(2, 12))
def test_any_prompts_in_any_batches(prompts, answer, batch_tokens):
    model, _ = tiny("llama")
    scorer = AnswerScorer(model, [], answer, [9], [4, 5, 6, 4], batch_tokens)
    expected = plain(model, prompts, answer)
    for _ in ("with the checks", "from the full prompt's states"):
        assert_close(scorer(prompts), expected, atol=1e-4, rtol=1e-4)
    assert scorer.shares_prefixes


@given(token_lists)
def test_a_wanted_token_sees_its_own_sequence_and_no_other(sequences):
    tree = PrefixTree.of(sequences, 1)
    visible = tree.visible(tree.wanted.nonzero()[:, 0], torch.arange(len(tree)))
    assert [tree.tokens[row].tolist() for row in visible] == sequences
    assert [tree.positions[row].tolist() for row in visible] == [
        list(range(len(sequence))) for sequence in sequences
    ]


def test_each_prefix_runs_once_and_only_the_answer_gets_logits():
    model, _ = tiny("llama")
    scorer, prompts = scorer_of(model), PROMPTS[1:-1]
    scorer(prompts)  # The checks are made once.
    with (
        shapes_entering(model.get_input_embeddings()) as inputs,
        shapes_entering(model.get_output_embeddings()) as states,
    ):
        scorer(prompts)
    sequences = [prompt + ANSWER[:-1] for prompt in prompts]
    prefixes = {tuple(s[: i + 1]) for s in sequences for i in range(len(s))}
    of_full = {tuple(PROMPTS[-1][: i + 1]) for i in range(len(PROMPTS[-1]))}
    assert sum(shape.numel() for shape in inputs) == len(prefixes - of_full)
    assert sum(shape[1] for shape in states) == len(prompts) * len(ANSWER)


def test_the_cache_holds_one_path_and_one_batch():
    model, _ = tiny("llama")
    scorer, widths = scorer_of(model, 10), []
    scorer(PROMPTS)

    def record(_, args, kwargs):
        widths.append(kwargs["attention_mask"].shape[-2:])

    with model.register_forward_pre_hook(record, with_kwargs=True):
        scorer(PROMPTS)
    assert max(queries for queries, _ in widths) <= 10
    assert max(keys for _, keys in widths) <= 10 + len(PROMPTS[-1]) + len(ANSWER)


def test_an_encoder_gets_prompts_of_like_length_together():
    model, _ = tiny("t5")
    scorer = scorer_of(model)
    scorer(PROMPTS[:1])
    with shapes_entering(model.encoder.block[0]) as shapes:
        scorer(PROMPTS[1:-1])
    assert len(shapes) < len(PROMPTS) - 2
    first_batch = next(i for i, shape in enumerate(shapes) if shape[0] > 1)
    del shapes[first_batch + 1 : first_batch + 3]  # Two of its prompts are checked alone.
    assert sum(shape[0] for shape in shapes) == len(PROMPTS) - 2
    assert sum(shape[:2].numel() for shape in shapes) <= 1.1 * sum(map(len, PROMPTS[1:-1]))


@pytest.mark.parametrize("name", ["llama", "t5"])
def test_a_batch_that_runs_out_of_memory_is_halved(name):
    model, _ = build(name)
    expected = plain(model, PROMPTS)

    def overflow(_, args, kwargs, output):
        if kwargs["input_ids"].numel() > 21:
            raise torch.OutOfMemoryError

    model.register_forward_hook(overflow, with_kwargs=True)
    scorer = scorer_of(model)
    assert_close(scorer(PROMPTS), expected, atol=1e-4, rtol=1e-4)
    assert scorer.shares_prefixes == (name == "llama")


def test_a_model_that_drops_its_cache_is_found_out():
    model, _ = build("llama")

    def forget(_, args, kwargs):
        cache = kwargs.get("cache") or kwargs.get("past_key_values")
        for layer in cache.layers if cache else []:
            layer.values = torch.zeros_like(layer.values)

    model.register_forward_pre_hook(forget, with_kwargs=True)
    scorer = scorer_of(model)
    assert_close(scorer(PROMPTS), plain(model, PROMPTS), atol=1e-4, rtol=1e-4)
    assert not scorer.shares_prefixes


def test_a_batch_never_shows_more_keys_than_the_model_has_positions():
    model, _ = build("gpt2")
    prompts, keys = [[i] * 62 for i in range(4, 10)], []
    expected = plain(model, prompts)
    scorer = scorer_of(model)
    model.register_forward_pre_hook(
        lambda _, args, kwargs: keys.append(kwargs["attention_mask"].shape[-1]), with_kwargs=True
    )
    assert_close(scorer(prompts), expected, atol=1e-4, rtol=1e-4)
    assert max(keys) <= MAX_TOKENS and scorer.shares_prefixes


@pytest.mark.parametrize("name", ["narrow-window", "local-layers", "recurrent"])
def test_the_probe_finds_what_a_model_does_not_declare(name, monkeypatch):
    monkeypatch.setattr("captum_api.game._answer_scorer.may_follow_tree", lambda *_: True)
    scorer = scorer_of(model := tiny(name)[0])
    assert_close(scorer(PROMPTS), plain(model, PROMPTS), atol=1e-4, rtol=1e-4)
    assert not scorer.shares_prefixes


@pytest.mark.parametrize("shared", [2, 0])
@pytest.mark.parametrize("name", ["longrope", "floor-scale"])
def test_attention_that_depends_on_the_batch_is_found_out(name, shared):
    model, prompts = tiny(name)[0], [prompt[2 - shared :] for prompt in PROMPTS]
    expected, verdicts = plain(model, prompts), set()
    for batch_tokens in (8, 44, 53, 116):
        scorer, counts = AnswerScorer(model, [], ANSWER, prompts[0], prompts[-1], batch_tokens), []
        found = torch.cat([scorer(part, counts.append) for part in (prompts[:2], prompts[2:])])
        assert_close(found, expected, atol=1e-4, rtol=1e-4)
        assert sum(counts) == len(prompts)
        verdicts.add(scorer.shares_prefixes)
    # Llama 4 scales its queries from the 48th key on, which small batches never reach.
    assert verdicts == {False, name == "floor-scale"}


@pytest.mark.parametrize("name", ["llama", "t5"])
def test_a_model_whose_rows_share_a_scale_gets_one_prompt_at_a_time(name):
    model, _ = build(name)
    # As dynamic quantisation to int8 does.
    model.get_output_embeddings().register_forward_hook(lambda *args: args[2] / args[2].abs().max())
    scorer = scorer_of(model)
    alone = [AnswerScorer(model, opening_of(model), ANSWER, p, p)([p]) for p in PROMPTS]
    assert_close(scorer(PROMPTS), torch.cat(alone), atol=1e-4, rtol=1e-4)
