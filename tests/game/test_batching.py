"""Batches: their size, their memory, and what leaves the device."""

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

import naive
from captum_api.game import _batching
from naive import API, CLASSES, ESTIMATORS, SHAPLEY, Recorder, close

cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.mark.parametrize("limit", [2, 40])
@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_out_of_memory_halves_an_automatic_batch(estimator, limit):
    network, x, sizes = naive.network(8), torch.randn(1, 8).double(), []

    def small_device(x):
        if len(x) > limit:
            raise torch.OutOfMemoryError("CUDA out of memory")
        sizes.append(len(x))
        return network(x)

    options = {"estimator": estimator, "seed": 0}
    found = API(small_device).attribute(x, **options)
    close(found, API(network).attribute(x, **options), 1e-12)
    assert max(sizes) > limit / 2
    with pytest.raises(torch.OutOfMemoryError):
        API(small_device).attribute(x, perturbations_per_eval=64, **options)


def test_a_requested_batch_is_never_exceeded():
    model = Recorder(naive.network(8))
    API(model).attribute(torch.randn(2, 8).double(), perturbations_per_eval=3, estimator="gradient")
    assert max(map(len, model.calls)) == 6


def test_the_batch_shrinks_as_the_activations_grow():
    def largest_batch(width):
        model = Recorder(lambda x: (x[:, :1] * torch.ones(width)).mean(1))
        SHAPLEY(model).attribute(torch.ones(1, 20), n_samples=2)
        return max(map(len, model.calls))

    assert [largest_batch(2**k) for k in (4, 19, 21)] == [38, 15, 3]


def test_the_batch_fills_the_free_memory_of_a_gpu(monkeypatch):
    class OnGpu(list):
        device = torch.device("cuda")

    def size(free, backward):
        monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (free, 2 * free))
        footprint = _batching.Footprint(largest=2**22, total=7 * 2**24)
        return _batching.fitting_size(footprint, [OnGpu([0])], backward=backward)

    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda _: 0)
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda _: 0)
    assert [size(2**20, True), size(2**33, True), size(2**36, True)] == [1, 32, 256]
    assert size(2**33, False) == 256


class LargestTensor(TorchDispatchMode):
    elements = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor):
            self.elements = max(self.elements, result.numel())
        return result


@pytest.mark.parametrize(("cls", "options"), [(SHAPLEY, {}), (API, {"stride": 10})])
def test_thousands_of_features_make_no_square_tensor(cls, options):
    x = torch.randn(1, 3000).double()
    with LargestTensor() as largest:
        found = cls(lambda x: x.sum(1)).attribute(x, n_samples=1, **options)
    close(found, x, 1e-9)
    assert largest.elements < 3000**2 / 3


class HostReads(TorchFunctionMode):
    count = 0

    def __torch_function__(self, func, types, args=(), kwargs=None):
        reads = ("item", "tolist", "cpu", "numpy", "nonzero", "__bool__", "__int__", "__float__")
        self.count += getattr(func, "__name__", "") in reads
        return func(*args, **(kwargs or {}))


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_nothing_is_read_on_the_host_between_batches(estimator):
    def reads(batch, walks):
        with HostReads() as mode:
            API(naive.network(8)).attribute(
                torch.ones(1, 8).double(), 0, 0, None, None, walks, batch, estimator=estimator
            )
        return mode.count

    assert 0 < reads(batch=2, walks=20) == reads(batch=1000, walks=2)


@cuda
@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("cls", CLASSES)
def test_cuda_gives_the_cpu_result_from_masks_and_baselines_on_the_cpu(cls, estimator):
    model, x = naive.network(8, 3), torch.randn(2, 8).double()
    arguments = (torch.ones(8), torch.tensor([0, 2]), None, torch.arange(8) // 2)
    options = {"estimator": estimator, "seed": 0, "pairs": True}
    expected = cls(model).explain(x, *arguments, **options)
    found = cls(model.cuda()).explain(x.cuda(), *arguments, **options)
    assert found.values.is_cuda
    close(found.to_attribution(), expected.to_attribution(), 1e-10)
    close(found.positive_pairs, expected.positive_pairs, 1e-10)
