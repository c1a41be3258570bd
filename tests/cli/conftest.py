"""What makes the commands quick to test: no drawing, and processes that need no imports."""

import multiprocessing
import os
import shutil
import socket
import sys
from pathlib import Path

import pytest
import torch
from matplotlib.figure import Figure
from PIL import Image

from captum_api.cli import main

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture
def blank_pictures(monkeypatch, request):
    """Figures are built but not drawn, unless the test asks for `real_pictures`."""
    if "real_pictures" not in request.fixturenames:
        blank = Image.new("L", (9, 9))
        monkeypatch.setattr(Figure, "savefig", lambda self, path, **_: blank.save(path))


@pytest.fixture
def real_pictures():
    pass


@pytest.fixture
def samples(tmp_path, monkeypatch):
    """Work in a copy of the releases' jobs, with the tiny models and inputs that made them."""
    for release in ("jobs_v1", "jobs_v2"):
        shutil.copytree(FIXTURES / release, tmp_path / "jobs", dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path / "jobs")


@pytest.fixture
def forked(tmp_path):
    """Run commands side by side, as ranks if there are several. Gives their statuses and text."""
    if sys.platform != "linux":
        pytest.skip("only Linux forks safely")

    def child(command, variables, log):
        torch.set_num_threads(1)
        os.environ.update(variables)
        with log.open("w") as sys.stdout:
            sys.stderr = sys.stdout
            status = main([*map(str, command), "--device", "cpu"])
        os._exit(status)

    def run(*commands):
        with socket.create_server(("127.0.0.1", 0)) as server:
            group = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(server.getsockname()[1])}
        group |= {"WORLD_SIZE": str(len(commands)), "GLOO_SOCKET_IFNAME": "lo"}
        logs = [tmp_path / f"rank{rank}.log" for rank in range(len(commands))]
        processes = [
            multiprocessing.get_context("fork").Process(
                target=child, args=(command, group | {"RANK": str(rank)}, logs[rank])
            )
            for rank, command in enumerate(commands)
        ]
        for process in processes:
            process.start()
        for process in processes:
            process.join(240)
            process.kill()
        return [process.exitcode for process in processes], [log.read_text() for log in logs]

    return run
