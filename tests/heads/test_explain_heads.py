"""`explain_heads` gives the values of activation patching by hand, in every family."""

from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace

import pytest
import torch
from torch import nn

import naive
from captum_api import Backup, Explanation
from captum_api.heads import explain_heads
from naive import close
from tiny_transformers import FAMILIES, VOCABULARY, batched, examples, patching_by_hand, tiny

TARGETS = [1, 2, 3]
ROWS, OTHERS = examples("gpt2", 0), examples("gpt2", 1)
INPUTS, BASELINES = batched(ROWS), batched(OTHERS)


def hooks_of(model):
    return [(len(m._forward_hooks), len(m._forward_pre_hooks)) for m in model.modules()]


@contextmanager
def shapes_into(module):
    shapes = []
    with module.register_forward_hook(lambda _, args, out: shapes.append(args[0].shape)):
        yield shapes


@pytest.fixture(scope="module")
def usual():
    return explain_heads(tiny("gpt2"), INPUTS, BASELINES, target=TARGETS, against=4)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_values_are_those_of_patching_by_hand(family):
    model, rows, others = tiny(family), examples(family, 0)[:2], examples(family, 1)[:2]
    before = hooks_of(model)
    found = explain_heads(
        model, batched(rows, "left"), batched(others, spare=1), target=TARGETS[:2], against=4
    )
    v, n = patching_by_hand(family, model, rows, others, TARGETS, against=4)
    assert found.values.abs().max() > 0.01 and hooks_of(model) == before
    close(found.values[0], naive.shapley(v, n), atol=1e-4)
    every = set(range(n))
    close(found.leave_one_out[0], [v(every) - v(every - {i}) for i in range(n)], atol=1e-4)


@pytest.mark.parametrize("family", FAMILIES)
def test_mlps_follow_the_heads_and_zero_stands_in(family):
    model, rows = tiny(family), examples(family, 0)[:1]
    found = explain_heads(model, batched(rows), target=1, mlps=True, rule="solo")
    v, n = patching_by_hand(family, model, rows, None, TARGETS, mlps=True)
    close(found.values[0], [v({i}) - v(()) for i in range(n)], atol=1e-4)
    names = ["0.0", "0.1", "1.0", "1.1", "mlp 0", "mlp 1"]
    if family == "t5":
        names = [f"{kind} 0.{head}" for kind in ("encoder", "decoder", "cross") for head in (0, 1)]
        names += ["encoder mlp 0", "decoder mlp 0"]
    assert found.feature_names == names


@pytest.mark.parametrize("family", ["gpt2", "llama", "bert"])
def test_eager_attention_gives_the_same(family):
    models = tiny(family), tiny(family, attn_implementation="eager")
    fused, eager = (explain_heads(model, INPUTS, BASELINES, target=1) for model in models)
    close(eager.values, fused.values, atol=1e-4)


def test_a_score_may_read_each_row_alike_or_know_the_batch(usual):
    model, rows = tiny("gpt2"), torch.arange(3)
    left = batched(ROWS, "left"), batched(OTHERS, "left")
    with shapes_into(model.lm_head) as shapes:
        found = explain_heads(model, *left, score=lambda out: out.logits[:, -1, 2])
    assert max(shapes)[0] > 3
    close(found.values, explain_heads(model, INPUTS, BASELINES, target=2).values, atol=1e-4)
    for score in (
        lambda out: out.logits[rows, -1, TARGETS] - out.logits[:, -1, 4],
        lambda out: torch.stack(
            [row[-1, 1 + i % 3] - row[-1, 4] for i, row in enumerate(out.logits)]
        ),
    ):
        close(explain_heads(model, *left, score=score).values, usual.values, atol=1e-4)


def test_a_score_whose_first_targets_are_alike_is_not_taken_for_one_of_any_row():
    def score(out):
        return torch.stack([row[-1, t] for row, t in zip(out.logits, [1, 1, 3], strict=False)])

    arguments = tiny("gpt2"), batched(ROWS, "left")
    found = explain_heads(*arguments, score=score, batch_size=2)
    close(found.values, explain_heads(*arguments, target=[1, 1, 3]).values, atol=1e-4)


def test_a_batch_from_a_loader_may_hold_labels_and_any_order(usual):
    inputs = {"labels": INPUTS["input_ids"], **dict(reversed(INPUTS.items()))}
    found = explain_heads(tiny("gpt2"), inputs, BASELINES["input_ids"], target=TARGETS, against=4)
    close(found.values, usual.values)


def test_the_default_target_is_what_the_model_predicts():
    model = tiny("gpt2")
    largest = [model(row[None]).logits[0, -1].max().item() for row in ROWS]
    close(explain_heads(model, INPUTS).output, [sum(largest) / 3], atol=1e-4)


def test_calls_keep_to_one_batch_and_logits_to_one_position(usual):
    model = tiny("gpt2")
    inputs, baselines = batched(ROWS * 5), batched(OTHERS * 5)
    with shapes_into(model.lm_head) as shapes:
        found = explain_heads(model, inputs, baselines, target=TARGETS * 5, against=4, batch_size=8)
    assert max(shape[0] for shape in shapes) == 8 and {shape[1] for shape in shapes} == {1}
    close(found.values, usual.values, atol=1e-4)


def test_early_blocks_run_once_for_coalitions_that_agree_on_them():
    model = tiny("gpt2")
    first, last = (block.mlp for block in model.transformer.h)
    with shapes_into(first) as early, shapes_into(last) as late:
        explain_heads(model, INPUTS, BASELINES, target=1)
    assert (max(early)[0], max(late)[0]) == (4 * 3, 16 * 3)


def test_running_out_of_memory_halves_the_batch(usual):
    def limit(_, args):
        if len(args[0]) > 4:
            raise torch.OutOfMemoryError

    with tiny("gpt2").lm_head.register_forward_pre_hook(limit):
        found = explain_heads(tiny("gpt2"), INPUTS, BASELINES, target=TARGETS, against=4)
    close(found.values, usual.values, atol=1e-4)


def test_a_model_in_bfloat16_is_computed_in_float32():
    half = deepcopy(tiny("llama")).bfloat16()
    with torch.inference_mode():
        found = explain_heads(half, INPUTS, BASELINES, target=1, screen=3, seed=0)
    expected = explain_heads(half.float(), INPUTS, BASELINES, target=1, screen=3, seed=0)
    close(found.values, expected.values, atol=1e-3)


def test_screened_heads_play_as_one_and_backups_and_evidence_hold():
    model, rows, others = (
        tiny("gpt2", num_hidden_layers=3, num_attention_heads=4),
        ROWS[:1],
        OTHERS[:1],
    )
    options = {"screen": 4, "backups": 0.02, "evidence": True, "seed": 0}
    found = explain_heads(model, batched(rows), batched(others), target=1, **options)
    v, n = patching_by_hand("gpt2", model, rows, others, TARGETS)
    every, rest = set(range(n)), found.screened_out
    teams = [*([i] for i in sorted(every - set(rest))), rest]
    expected = naive.shapley(lambda present: v({i for k in present for i in teams[k]}), 5)
    close(found.values[0, [team[0] for team in teams[:4]]], expected[:4], atol=1e-4)
    close(found.unexplained, expected[4:], atol=1e-4)
    assert len(rest) == 8 and not found.values[0, rest].any()
    assert (found.margin[0, rest] >= 0.97 * found.leave_one_out[0, rest].abs()).all()
    assert "measured 4 of 12" in repr(found)
    assert found.to_frame().screened_out.tolist() == [i in rest for i in range(n)]
    assert found.backups[0] and found.evidence[0].sufficient
    for backup in found.backups[0]:
        without = every - set(backup.cover)
        assert backup.loss == pytest.approx(v(without) - v(without - {backup.feature}), abs=1e-4)
    for heads in found.evidence[0].sufficient:
        assert (v(heads) - v(())) / (v(every) - v(())) > 0.799


def test_slopes_are_those_of_the_gates():
    """Where one head is absent and nothing bends after it, its slope is its whole effect."""

    class Linear(nn.Module):
        def __init__(self):
            super().__init__()
            self.out = nn.Linear(6, 2)

        def forward(self, x):
            heads = x.unflatten(2, (3, 2)).transpose(1, 2)
            mixed = nn.functional.scaled_dot_product_attention(heads, heads, heads)
            return self.out(mixed.transpose(1, 2).flatten(2))

    x, baselines = torch.randn(2, 20, 4, 6, generator=torch.Generator().manual_seed(0))
    model = Linear()
    found = explain_heads(model, x, baselines, target=1, estimator="gradient", n_samples=2)
    close(found.values, explain_heads(model, x, baselines, target=1).values)


def test_the_result_is_saved_and_drawn(tmp_path, capsys):
    options = {"mlps": True, "screen": 5, "seed": 0, "show_progress": True}
    found = explain_heads(tiny("t5"), INPUTS, BASELINES, target=1, **options)
    assert "Explaining heads" in capsys.readouterr().err
    found = replace(found, backups=[[Backup(4, (0, 3), 1.0, 0.0)]])
    found.save(tmp_path / "heads.safetensors")
    loaded = Explanation.load(tmp_path / "heads.safetensors")
    naive.assert_same(loaded, found)
    ours, single = (ax for ax in loaded.plot().axes if ax.images)
    for ax, values in ((ours, found.values[0]), (single, found.leave_one_out[0])):
        grid = torch.tensor(ax.images[0].get_array().filled(9)).float()
        close(grid[:, :2].flatten(), values[:6])
        close(grid[:2, 2], values[6:])
    assert len(ours.patches) == 2 and ours.lines[-1].get_xydata().tolist() == [[0, 2]]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"baselines": batched(examples("gpt2", 1, (5, 4, 4)))}, "Example 1 .* 3, and its .* 4"),
        ({"baselines": batched(OTHERS[:2])}, r"shape \(2, 5\), and inputs \(3, 5\)"),
        ({"baselines": torch.ones(3, 6).long()}, "length 5, and its baseline 6"),
        ({"baselines": {"pixel_values": torch.ones(3, 5)}}, "Prepare both alike"),
        ({"baselines": ["a text"]}, "baselines is a list"),
        ({"inputs": "a text"}, "inputs is a str"),
        ({"inputs": ROWS[0]}, "batch first"),
        ({"target": VOCABULARY}, "outside the model's 23 tokens"),
        ({"against": [1, -1, 2]}, "against holds -1"),
        ({"target": [1, 2]}, "2 ids for 3"),
        ({"target": " Mary"}, "whole numbers"),
        ({"against": 1}, "the target itself"),
        ({"score": len}, "without target"),
        ({"target": None, "score": lambda out: out.logits}, "a number for each row"),
        ({"target": None, "score": lambda out: out.logits[:, 0, 0] * torch.nan}, "NaN"),
        ({"bakcups": True}, "Did you mean 'backups'"),
        ({"max_evaluations": 5}, "max_evaluations is 5"),
    ],
)
def test_bad_input_is_named_and_leaves_no_hook(changes, message):
    model = tiny("gpt2")
    before = hooks_of(model)
    with pytest.raises((ValueError, TypeError), match=message):
        explain_heads(model, **{"inputs": INPUTS, "baselines": BASELINES, "target": 1} | changes)
    assert hooks_of(model) == before


def test_models_that_cannot_be_explained():
    x = torch.ones(2, 3, 4)
    with pytest.raises(ValueError, match=r"No heads .*LayerInteractionShapleySampling\(model, \["):
        explain_heads(nn.Sequential(nn.Linear(4, 4), nn.Softmax(-1), nn.Linear(4, 2)), x)
    with pytest.raises(ValueError, match=r"nn\.MultiheadAttention reads the weights"):
        explain_heads(nn.TransformerEncoderLayer(4, 2, 4, batch_first=True).eval(), x)
    with pytest.raises(TypeError, match=r"Pass the nn\.Module"):
        explain_heads(lambda x: x, x)
    spread = nn.DataParallel(tiny("gpt2"))
    spread.device_ids = [0, 1]
    with pytest.raises(ValueError, match="several devices"):
        explain_heads(spread, INPUTS)
    with pytest.raises(ValueError, match=r"model\.eval\(\)"):
        explain_heads(tiny("gpt2", resid_pdrop=0.5).train(), INPUTS, target=1)
    with pytest.raises(ValueError, match="meta device"):
        explain_heads(nn.Linear(4, 4, device="meta"), x)
    with pytest.raises(TypeError, match="without logits"):
        explain_heads(tiny("bert").bert, INPUTS)
    with pytest.raises(ValueError, match="Pad on the right"):
        explain_heads(tiny("bert"), batched(ROWS, "left"), score=lambda out: out.logits[:, 0])
