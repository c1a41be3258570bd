"""The code that the manual shows runs as it stands."""

import json
import re
from pathlib import Path

import pytest
import torch
from transformers import AutoTokenizer

from stand_in_server import NAME, StandIn
from tiny_language_models import tiny

ROOT = Path(__file__).parents[1]


def run(sources):
    names = {}
    for source in sources:
        exec(source, names)
    return names


def run_page(path):
    text = (ROOT / path).read_text(encoding="utf-8")
    return run(re.findall(r"```python\n(.*?)```", text, re.DOTALL))


def run_tutorial(name):
    cells = json.loads((ROOT / "tutorials" / f"{name}.ipynb").read_bytes())["cells"]
    return run("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.network
def test_readme():
    names = run_page("README.md")
    assert names["shapley"].tolist() == [[0.5, 0.5]]
    assert names["api"].tolist() == [[1, 1]]
    assert "a backs up b: it is worth 0 beside it, and 1 without it" in repr(names["found"])
    assert "cat" in names["why"].target_name
    assert Path("why.jpg").stat().st_size > 10_000


def test_every_page_with_code_has_a_test():
    pages = [p for p in (ROOT / "docs").rglob("*.md") if "```python" in p.read_text("utf-8")]
    assert pages and all(f"test_{page.stem}_page" in globals() for page in pages)


def test_backups_page():
    names = run_page("docs/backups.md")
    assert names["explanation"].backup_groups == [[[0, 1]]]
    assert names["tools"].values.tolist() == [[60, 60, 30, 0]]
    assert "search backs up browser: it is worth 0 beside it, and 60" in repr(names["tools"])
    assert names["resumable"].backup_groups == [[[0, 1]]]


def test_evidence_page():
    explanation = run_page("docs/evidence.md")["explanation"]
    assert explanation.evidence[0].sufficient == [(0, 2), (1, 2)]
    assert explanation.evidence[0].necessary == [(2,), (0, 1)]
    assert "enough for 80% of the change: {a + c} or {b + c}" in repr(explanation)


@pytest.mark.network
def test_images_page():
    run_page("docs/images.md")
    assert Path("why.png").stat().st_size > 10_000


@pytest.mark.network
def test_layers_page():
    names = run_page("docs/layers.md")
    assert names["why"].rule == "class" and names["explanation"].negative_pairs.shape == (1, 8, 8)


@pytest.mark.network
def test_text_page():
    assert run_page("docs/text.md")["explanation"].target_name == "POSITIVE"
    assert "wonderful" in Path("why.html").read_text("utf-8")


@pytest.mark.network
def test_trust_page():
    names = run_page("docs/trust.md")
    assert set(names["report"].findings) == {"seed", "class", "weights"}
    assert list(names["comparison"].table.index) == ["Shapley", "Saliency", "Random", "Centre"]


def test_interface_page():
    names = run_page("docs/interface.md")
    assert torch.equal(names["loaded"].values, names["explanation"].values)


@pytest.mark.network
def test_answers_page():
    names = run_page("docs/answers.md")
    assert names["explanation"].support == ["supported", "unsupported"]
    assert names["explanation"].roles == [["backed up", "unused", "backed up"], ["unused"] * 3]
    assert names["parts"].values.tolist() == [[0, 1, 0, 0, 1]]


def test_servers_page(monkeypatch):
    """With a tiny model. `make test-llama-cpp` runs it with the real one."""
    page = (ROOT / "docs/servers.md").read_text(encoding="utf-8")
    with StandIn(*tiny("llama")) as server:
        monkeypatch.setattr(AutoTokenizer, "from_pretrained", lambda _: server.tokenizer)
        page = page.replace("http://localhost:8000/v1", server.url)
        page = page.replace("HuggingFaceTB/SmolLM2-135M-Instruct", NAME)
        server.max_model_len = 160
        names = run(re.findall(r"```python\n(.*?)```", page, re.DOTALL))
    assert names["explanation"].values.shape == (1, 2) and names["explanation"].support


@pytest.mark.network
def test_heads_page():
    why = run_page("docs/heads.md")["why"]
    assert why.output > why.baseline_output + 1 and len(why.screened_out) == 72 - 16
    assert Path("heads.png").stat().st_size > 10_000


def test_causal_page():
    explanation = run_page("docs/causal.md")["explanation"]
    assert explanation.values[0].tolist() == pytest.approx([3, 9], rel=0.1)
    assert ((explanation.values - torch.tensor([3, 9])).abs() < explanation.margin).all()


def test_tables_page():
    names = run_page("docs/tables.md")
    assert names["explanation"].values[0].tolist() == pytest.approx([11, 6])
    assert names["refusal"].values[0].tolist() == pytest.approx([-0.8, -0.8])
    assert names["events"].values.tolist() == [[0, 1, 0, 0, 0, 0, 1, 0]]
    assert names["events"].shapley.tolist() == [[0, 0.5, 0, 0, 0, 0, 0.5, 0]]


def test_signals_tutorial():
    explanation = run_tutorial("signals")["explanation"][1]
    ratios = (explanation.values / explanation.shapley)[0, [2, 6, 9]]
    assert ratios.tolist() == pytest.approx([3, 3, 3], abs=0.6)


def test_tables_tutorial():
    values = run_tutorial("tables")["temperature"]
    ratios = values.loc["with the copy"] / values.loc["alone"]
    assert ratios["Shapley"] == pytest.approx(0.5, abs=0.1)
    assert ratios["API"] == pytest.approx(1, abs=0.1)


@pytest.mark.network
def test_games_tutorial():
    names = run_tutorial("games")
    assert names["maxima"].values.tolist() == [[1, 1, 1, 4, 6, 6, 6, 7]]
    expected = [4.9909, 4.9753, 3.8080, 0.2498]
    assert names["sigmoids"].values[0].tolist() == pytest.approx(expected, abs=1e-4)
    assert "cat" in names["photograph"].target_name


def test_columns_tutorial():
    names = run_tutorial("columns")
    assert names["shuffled"].max() < 0.03
    size, with_them, with_all = names["means"]
    assert size <= 6 and with_them >= with_all - 0.02
    assert {0, 2, 3} <= set(names["worst"].backup_groups[0][0])


def test_moving_tutorial():
    errors = run_tutorial("from_shapley_value_sampling")["errors"]
    assert errors["InteractionShapleySampling"] < errors["ShapleyValueSampling"]


@pytest.mark.parametrize("path", sorted((ROOT / "tutorials").glob("*.ipynb")), ids=lambda p: p.stem)
def test_tutorials_are_stored_with_their_results(path):
    cells = json.loads(path.read_bytes())["cells"]
    outputs = [output for cell in cells for output in cell.get("outputs", [])]
    assert any({"image/png", "text/html"} & set(output.get("data", ())) for output in outputs)
    assert not [o for o in outputs if o["output_type"] == "error" or o.get("name") == "stderr"]
