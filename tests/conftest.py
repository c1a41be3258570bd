import gc
import os
import shutil
import sys
from pathlib import Path

import matplotlib
import pytest
import torch
from hypothesis import settings

# The libraries hold many lasting objects, and each full collection walks them all.
gc.set_threshold(100_000)
os.environ["NUMBA_DISABLE_JIT"] = "1"  # shap would spend longer on compiling than on the tests.
matplotlib.use("Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api")
    with api.sync_playwright() as playwright:
        program = shutil.which("chromium") or shutil.which("google-chrome")
        if not Path(program := program or playwright.chromium.executable_path).exists():
            pytest.skip("needs Chromium or Chrome, or `playwright install chromium`")
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser):
    """A tab of a real browser. An error in a page, or anything that its policy blocks, fails."""
    errors = []
    with browser.new_page() as tab:
        tab.on("pageerror", errors.append)
        tab.on("console", lambda message: message.type == "error" and errors.append(message.text))
        yield tab
    assert not errors
