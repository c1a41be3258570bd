"""Two gloo processes on the loopback address share one explanation."""

import gc
import os
import weakref
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist

import naive
from captum_api import Explanation
from captum_api.vision import explain_image
from naive import API, SHAPLEY, Recorder, close

X = torch.linspace(-1, 1, 18, dtype=torch.float64).view(2, 9)
CASES = [
    (API, {"estimator": "exact", "pairs": True}),
    (API, {"estimator": "difference", "n_samples": 5, "pairs": True}),
    (API, {"estimator": "gradient", "n_samples": 1}),
    (API, {"estimator": "flips", "n_samples": 4, "direction": "auto"}),
    (API, {"stride": 3, "background": X.flip(1)}),
    (SHAPLEY, {"estimator": "difference", "tolerance": 0.05, "n_samples": 999}),
]


def run_rank(rank, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo" if os.uname().sysname == "Linux" else "lo0"
    dist.init_process_group(
        "gloo", f"file://{folder}/store", timedelta(seconds=300), world_size=2, rank=rank
    )
    gc.disable()  # A collection that happened to run would hide a reference cycle.
    world = weakref.ref(dist.group.WORLD)
    explain_together(rank, folder, {"process_group": dist.group.WORLD})
    dist.destroy_process_group()
    assert world() is None, "A group that outlives this call can abort the process as it exits."


def explain_together(rank, folder, group):
    for index, (cls, options) in enumerate(CASES):
        cls(naive.network(9, 2)).explain(X, seed=7, **options, **group).save(
            folder / f"{index}-{rank}"
        )

    model = Recorder(naive.network(9))
    torch.manual_seed(rank)
    found = SHAPLEY(model).explain(X[:1], n_samples=50, **group)
    found.save(folder / f"unseeded-{rank}")
    assert model.rows <= found.n_evaluations / 2 + 12

    with pytest.raises(ValueError, match="different models, inputs or options"):
        SHAPLEY(model).explain(X[rank : rank + 1], **group)
    with pytest.raises(ValueError, match="n_samples is 0"):
        SHAPLEY(model).explain(X, n_samples=rank, **group)
    with pytest.raises(ValueError, match="at the baseline"):
        SHAPLEY(lambda x: x.sum(1) / (x.sum(1) + rank)).explain(X, **group)
    with pytest.raises(ValueError, match="one photograph"):
        image = torch.ones(3, 4, 4) if rank else torch.ones(4)
        explain_image(torch.nn.Flatten(), image, lambda x: x, grid=2, **group)
    only_32_rows = SHAPLEY(lambda x: x.sum(1) * (torch.arange(len(x)) < 32 + 99 * rank))
    close(only_32_rows.attribute(torch.ones(1, 7), **group), [[1] * 7])
    with pytest.raises(ValueError, match="coalition of the features 0, 1,"):
        API(lambda x: 1 / (x.sum(1) - 3)).explain(torch.tensor([[1.0, 2, 4, 8]]), **group)


def test_two_ranks_give_the_result_of_one(tmp_path):
    torch.multiprocessing.spawn(run_rank, (tmp_path,), nprocs=2)
    for index, (cls, options) in enumerate(CASES):
        expected = cls(naive.network(9, 2)).explain(X, seed=7, **options)
        for rank in (0, 1):
            found = Explanation.load(tmp_path / f"{index}-{rank}")
            for name, value in vars(expected).items():
                if isinstance(value, torch.Tensor):
                    torch.testing.assert_close(getattr(found, name), value, equal_nan=True)
            assert found.n_evaluations == expected.n_evaluations
    first, second = (Explanation.load(tmp_path / f"unseeded-{rank}") for rank in (0, 1))
    close(first.values, second.values, 0)
