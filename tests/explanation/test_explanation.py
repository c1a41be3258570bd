import json
import os
from dataclasses import dataclass, replace
from pathlib import Path

import pytest
import safetensors.torch
import torch

import naive
from captum_api import AggregatedPositiveInteractions, Explanation, InteractionShapleySampling
from captum_api.explanation.subjects import (
    Answer,
    Heads,
    MissingArrow,
    Outcome,
    Photograph,
    Subject,
)
from naive import assert_same

VERSION_1 = Path(__file__).parents[1] / "fixtures" / "explanation_v1.safetensors"


def max_game(**options):
    return AggregatedPositiveInteractions(naive.max_game).explain(torch.ones(1, 8), **options)


def grid_model(x, y):
    return (x.sum(1) * y.flatten(1).sum(1))[:, None, None] * torch.arange(6.0).view(2, 3)


@pytest.mark.parametrize("target", [None, (1, 2), (..., 0), (slice(0, 2), 1), [(0, 1), (1, 1)]])
def test_every_field_survives_the_file(target, tmp_path):
    inputs = (torch.randn(2, 3), torch.randn(2, 2, 2))
    masks = (torch.tensor([[7, -1, 10**9]]), torch.tensor([[[7], [3]]]))
    saved = InteractionShapleySampling(grid_model).explain(
        inputs,
        target=target,
        feature_mask=masks,
        estimator="difference",
        n_samples=1,
        pairs=True,
        feature_names=["<b>", "é 猫", "$x$\n"],
    )
    saved.save(tmp_path / "file")
    loaded = Explanation.load(tmp_path / "file")
    assert_same(loaded, saved)
    assert_same(loaded.to_attribution(), saved.to_attribution())


def test_format_version_1_opens_whole():
    loaded = Explanation.load(VERSION_1)
    assert loaded.values.tolist() == [[1, 1, 1, 4, 6, 6, 6, 7]]
    assert loaded.shapley.tolist() == [[0.25, 0.25, 0.25, 3.25, 1.5, 1.5, 1.5, 2.5]]
    assert_same(loaded.negative_pairs, max_game(pairs=True).negative_pairs)
    assert (loaded.rule, loaded.estimator, loaded.n_evaluations) == ("api", "exact", 256)
    assert (loaded.target, loaded.target_name) == ((slice(0, 1), ...), "é")
    assert (loaded.feature_names, loaded.texts) == (list("abcdefgh"), ["abcdefgh"])
    assert (loaded.probability, loaded.unexplained.tolist()) == (0.5, [0.25])
    assert loaded.spans[-1].tolist() == [0, 7, 8]
    assert loaded.image.flatten().tolist() == list(range(12))
    assert loaded.to_attribution().shape == (1, 8)


def test_format_version_2_opens_whole():
    loaded = Explanation.load(VERSION_1.with_name("explanation_v2.safetensors"))
    assert loaded.values.tolist() == [[1, 1, 1, 4, 6, 6, 6, 7]]
    assert loaded.evidence == max_game(evidence=True).evidence
    assert loaded.evidence[0].sufficient[0] == (3, 4)
    assert loaded.feature_values == [[1.5, "é", None, 4, 5, 6, 7, 8]]
    assert (loaded.question, loaded.answer, loaded.answer_spans) == ("why?", "so", [(0, 2)])
    assert (loaded.scale, loaded.screened_out, loaded.copies) == ("log", [2], [[[0, 1]]])
    assert loaded.roles == [["backed up"] * 2 + ["unused"] * 6]
    assert loaded.leave_one_out.tolist() == [[0, 0, 0, 3, 0, 0, 0, 1]]
    assert loaded.refit_values.shape == (1, 2, 8) and loaded.shapley_error.shape == (1, 8)


VERSION_3_SUBJECTS = {
    "photograph": Photograph(image=torch.arange(12).byte().view(2, 2, 3), probability=0.5),
    "answer": Answer(
        texts=["abcdefgh"],
        spans=torch.tensor([[0, i, i + 1] for i in range(8)]),
        question="why?",
        answer="so",
        answer_spans=[(0, 2)],
        scale="log",
        roles=[["backed up"] * 2 + ["unused"] * 6],
        copies=[[[0, 1]]],
    ),
    "heads": Heads(layer_names=["0", "1"], head_counts=[3, 3], mlp_layers=[0, 1], n_examples=4),
    "outcome": Outcome(
        feature_values=[[1.5, "é", None, 4, 5, 6, 7, 8]],
        is_fitted=True,
        refit_values=torch.arange(16.0).view(1, 2, 8),
        missing_arrows=[MissingArrow("a", "b", 0.5, 0.001)],
        added_arrow=("a", "b"),
        amended_values=torch.ones(1, 8),
    ),
}


@pytest.mark.parametrize("name", VERSION_3_SUBJECTS)
def test_format_version_3_opens_whole(name):
    loaded = Explanation.load(VERSION_1.with_name(f"explanation_v3_{name}.safetensors"))
    expected = max_game(evidence=True, backups=True, feature_names=list("abcdefgh"))
    assert_same(loaded, replace(expected, subject=VERSION_3_SUBJECTS[name]), atol=1e-6)


@pytest.mark.parametrize("version", [1, 2])
def test_an_earlier_format_is_saved_again_whole(version, tmp_path):
    loaded = Explanation.load(VERSION_1.with_name(f"explanation_v{version}.safetensors"))
    loaded.save(tmp_path / "again")
    assert_same(Explanation.load(tmp_path / "again"), loaded)
    assert loaded.direction.tolist() == [1]


def test_a_new_subject_needs_nothing_but_its_own_definition(tmp_path):
    @dataclass(frozen=True, eq=False, kw_only=True)
    class Melody(Subject):
        by_example = ("pitches",)
        pitches: torch.Tensor

        def remark(self, game, feature):
            return f"{self.pitches[game[0], feature]:.0f} Hz"

        def columns(self, found):
            return {"pitch": self.pitches}

    plain = AggregatedPositiveInteractions(lambda x: x.sum(1)).explain(torch.ones(2, 2))
    pitches = torch.tensor([[220.0, 330], [440, 660]])
    replace(plain, subject=Melody(pitches=pitches)).save(tmp_path / "file")
    second = Explanation.load(tmp_path / "file")[1]
    assert second.pitches.tolist() == [[440, 660]] and "660 Hz" in repr(second)
    assert second.to_frame()["pitch"].tolist() == [440, 660]
    assert second.image is None and plain.pitches is None
    with pytest.raises(AttributeError, match="pitchs"):
        second.pitchs  # noqa: B018


@pytest.mark.parametrize("keep", [0, 5, 100, -3])
def test_a_cut_file_is_named_as_damaged(keep, tmp_path):
    (tmp_path / "cut").write_bytes(VERSION_1.read_bytes()[:keep])
    with pytest.raises(ValueError, match="cut is damaged"):
        Explanation.load(tmp_path / "cut")


def test_files_of_other_programs_are_refused(tmp_path):
    torch.save({"values": torch.ones(2)}, tmp_path / "pickle")
    safetensors.torch.save_file({"values": torch.ones(2)}, tmp_path / "weights")
    for name in ("pickle", "weights"):
        with pytest.raises(ValueError, match="not written by Explanation"):
            Explanation.load(tmp_path / name)
    with pytest.raises(FileNotFoundError):
        Explanation.load(tmp_path / "absent")


def test_a_later_format_asks_for_an_upgrade(tmp_path):
    header = {"format": "captum_api.Explanation", "version": "99", "fields": json.dumps({})}
    safetensors.torch.save_file({}, tmp_path / "later", header)
    with pytest.raises(ValueError, match=r"version 99.*Upgrade"):
        Explanation.load(tmp_path / "later")


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(28, "No space left on device")])
def test_a_failed_save_leaves_the_old_file(failure, tmp_path, monkeypatch):
    def fail(_):
        raise failure

    old = max_game()
    old.save(tmp_path / "file")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(type(failure)):
        replace(old, values=-old.values).save(tmp_path / "file")
    assert os.listdir(tmp_path) == ["file"]
    assert_same(Explanation.load(tmp_path / "file").values, old.values)


def test_the_table_has_a_row_for_each_example_output_and_feature():
    weights, x = torch.tensor([[1.0, 2], [3, 4]]), torch.tensor([[1.0, 10], [100, 1000]])
    table = (
        InteractionShapleySampling(lambda x: x @ weights)
        .explain(x, feature_mask=torch.tensor([[5, 9]]), feature_names=["a", "b"])
        .to_frame()
    )
    assert table["value"].tolist() == [1, 30, 2, 40, 100, 3000, 200, 4000]
    assert table.iloc[6, :4].tolist() == [1, 1, 5, "a"]


def test_printing_shows_what_ran_and_the_top_features():
    lines = repr(max_game(feature_names=[*"abcdefg", "\x1b[31m"])).splitlines()
    assert "estimator='exact', n_samples=0, n_evaluations=256" in lines[0]
    assert lines[2].split() == [r"'\x1b[31m'", "+7"]


def test_no_flipped_bit_goes_unnoticed(tmp_path):
    Explanation.load(VERSION_1).save(tmp_path / "whole")
    content = (tmp_path / "whole").read_bytes()
    for position in range(0, len(content), 3):
        damaged = bytearray(content)
        damaged[position] ^= 1 << position % 8
        (tmp_path / "damaged").write_bytes(damaged)
        with pytest.raises(ValueError, match="damaged"):
            Explanation.load(tmp_path / "damaged")
