"""Measurements that are saved as they come, so that a second run goes on from them."""

import io
import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from captum_api._base import write_atomically

RESULTS = Path(__file__).parents[1] / "results"


def remember(name: str, key: str, measure: Callable[[], Any]) -> Any:
    path = RESULTS / f"{name}.json"
    known = json.loads(path.read_text()) if path.exists() else {}
    if key not in known:
        known[key] = measure()
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, json.dumps(known, indent=1).encode())
    return known[key]


def remember_tensors(path: Path, compute: Callable[[], Any]) -> Any:
    if not path.exists():
        content = io.BytesIO()
        torch.save(compute(), content)
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, content.getvalue())
    return torch.load(path)


def timed(function: Callable[..., Any], *args: Any, **kwargs: Any) -> tuple[Any, float]:
    """The result, and the CPU seconds. On one thread, other work on the machine changes little."""
    start = time.process_time()
    result = function(*args, **kwargs)
    return result, time.process_time() - start


def show(title: str, table: pd.DataFrame) -> None:
    print(f"\n{title}\n{table.to_string(float_format='{:.4g}'.format)}", flush=True)
