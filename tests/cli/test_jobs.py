import json
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from captum_api.cli import _jobs
from captum_api.cli._folder import Folder
from captum_api.cli._inputs import Item

NAMES = st.text("aA /\\.:\0-é\U00020000", max_size=300)
ITEMS = [Item(name, name, name) for name in ("a", "b", "c")]


def run_job(out, *arguments):
    return _jobs.run_job(Folder(out, _jobs.JOB_FILES), *arguments)


def write(value, folder):
    folder.write("explanation.json", {}, {"value": value})
    return "done"


def results(out):
    index = json.loads((out / "index.json").read_text())
    return {name: (out / folder / "value").read_text() for name, folder in index["results"].items()}


@given(NAMES, NAMES)
def test_result_folders_are_safe_and_distinct(name, content):
    folder = Item(name, content, None).folder
    assert not set(folder) & set("/\\.:\0") and len(folder.encode()) < 255
    others = Item(name + " ", content, None), Item(name, content + " ", None)
    assert folder.lower() not in {other.folder.lower() for other in others}


def test_failed_and_changed_items_are_done_again(tmp_path, capsys):
    def fail_on_b(value, folder):
        write(value, folder)
        if value == "b":
            raise ValueError("bad\x1b[2J\nitem")
        return "done"

    assert run_job(tmp_path, {}, ITEMS, fail_on_b) == 1
    assert capsys.readouterr().err == "captum-api: failed: b: ValueError: bad\\x1b[2J item\n"
    assert results(tmp_path) == {"a": "a", "c": "c"}
    finished = []
    items = [*ITEMS[:2], Item("c", "new", "new")]
    assert (
        run_job(tmp_path, {}, items, write, lambda _, done, __: finished.extend(done.values())) == 0
    )
    assert "2 explained, 1 already done, 0 failed" in capsys.readouterr().out
    assert [(folder / "value").read_text() for folder in finished] == ["a", "b", "new"]


def test_other_settings_are_refused_only_once_there_are_results(tmp_path):
    run_job(tmp_path, {"seed": 0}, [], write)
    run_job(tmp_path, {"seed": 1}, ITEMS[:1], write)
    with pytest.raises(ValueError, match="seed was 1 and is now 2"):
        run_job(tmp_path, {"seed": 2}, ITEMS, write)
    assert results(tmp_path) == {"a": "a"}


def test_two_jobs_cannot_share_a_folder(tmp_path):
    def start_another(value, folder):
        with pytest.raises(ValueError, match="another job"):
            run_job(tmp_path, {}, ITEMS, write)
        return write(value, folder)

    assert run_job(tmp_path, {}, ITEMS[:1], start_another) == 0


def test_help_needs_no_heavy_import():
    code = "import sys, captum_api.cli; print({'torch', 'pandas'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
