import copy
import io
import threading

import pytest
import timm
import torch
import torchvision
import transformers
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn.utils import prune

from captum_api import fast_copy


def trained(model):
    """Statistics and scales far from their initial values, so that a wrong fold shows."""
    for norm in norms(model):
        for tensor in (norm.running_mean, norm.bias):
            tensor.data.normal_(0, 0.3)
        for tensor in (norm.running_var, norm.weight):
            tensor.data.uniform_(0.6, 1.4)
    return model.eval()


def norms(model):
    return [m for m in model.modules() if isinstance(m, nn.BatchNorm1d | nn.BatchNorm2d)]


def respond(model, images):
    images = images.clone().requires_grad_()
    output = model(images)
    output = getattr(output, "logits", output)
    return output, torch.autograd.grad(output.square().sum(), images)[0]


def assert_agree(fast, model, images, tolerance=1e-3):
    for got, expected in zip(respond(fast, images), respond(model, images), strict=True):
        assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
        assert (got - expected).norm() <= tolerance * expected.norm()


def hugging_face_resnet():
    config = transformers.ResNetConfig(depths=[1, 1], hidden_sizes=[16, 32], embedding_size=8)
    return transformers.ResNetForImageClassification(config)


LIBRARY_MODELS = {
    "torchvision": torchvision.models.resnet18,
    "timm": lambda: timm.create_model("test_resnet"),
    "timm's BatchNormAct2d": lambda: timm.create_model("test_efficientnet"),
    "transformers": hugging_face_resnet,
}


@pytest.mark.parametrize("name", LIBRARY_MODELS)
def test_library_models_are_folded_frozen_and_channels_last(name):
    model = trained(LIBRARY_MODELS[name]())
    fast = fast_copy(model, torch.randn(1, 3, 32, 32))
    assert type(fast) is type(model)
    assert norms(model) and not norms(fast)
    assert not any(parameter.requires_grad for parameter in fast.parameters())
    kernels = [parameter for parameter in fast.parameters() if parameter.ndim == 4]
    assert all(kernel.is_contiguous(memory_format=torch.channels_last) for kernel in kernels)
    assert_agree(fast, model, torch.randn(3, 3, 45, 38), 1e-2)


class Wired(nn.Module):
    """A foldable pair of layers, then others that ``wiring`` connects."""

    def __init__(self, wiring):
        super().__init__()
        self.first = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4))
        self.conv, self.twin = nn.Conv2d(4, 4, 3, bias=False), nn.Conv2d(4, 4, 3, bias=False)
        self.norm, self.other = nn.BatchNorm2d(4), nn.BatchNorm2d(4)
        self.wiring = wiring

    def forward(self, images):
        return self.wiring(self, self.first(images)).flatten(1)


def stores_features(m, x):
    m.features = m.conv(x)
    return m.norm(m.features)


# Each wiring, and how many norms stay. Where ``other`` is not called, it is one of them.
WIRINGS = {
    "a plain pair": (lambda m, x: m.norm(m.conv(x)), 1),
    "a pair called twice": (lambda m, x: m.norm(m.conv(m.norm(m.conv(x)))), 1),
    "an output used twice": (lambda m, x: m.norm(y := m.conv(x)) + 1e-6 * y, 2),
    "a shared conv": (lambda m, x: m.norm(m.conv(x)) + m.other(m.conv(-x)), 2),
    "a shared norm": (lambda m, x: m.norm(m.conv(x)) + m.norm(m.twin(x)), 2),
    "a ReLU in place between": (lambda m, x: m.norm(m.conv(x).relu_()), 2),
    "a weight read elsewhere": (lambda m, x: m.norm(m.conv(x)) + m.conv.weight.sum(), 2),
    "a stored output": (stores_features, 2),
    "a view": (lambda m, x: m.norm(m.conv(x)).view(len(x), -1), 1),
    "a view that one row survives": (lambda m, x: m.norm(m.conv(x)).view(len(x) * 4, -1), 1),
    "a branch on the shape": (lambda m, x: m.norm(m.conv(x)) if x.shape[1] == 4 else x, 1),
    "a branch on the values": (lambda m, x: m.norm(m.conv(x)) if x.std() < 9 else m.conv(x), 3),
}


@pytest.mark.parametrize("name", WIRINGS)
def test_only_safe_pairs_are_folded(name):
    wiring, n_left = WIRINGS[name]
    model = trained(Wired(wiring))
    fast = fast_copy(model, torch.randn(1, 3, 12, 12))
    assert len(norms(fast)) == n_left
    for scale in (1, 100):
        assert_agree(fast, model, scale * torch.randn(3, 3, 12, 12))


def test_tied_weights_stay_right():
    model = trained(Wired(lambda m, x: m.norm(m.conv(x)) + m.twin(x)))
    model.twin.weight = model.conv.weight
    fast = fast_copy(model, torch.randn(1, 3, 12, 12))
    assert len(norms(fast)) == 2
    assert_agree(fast, model, torch.randn(2, 3, 12, 12))


@pytest.mark.parametrize("hooked", ["conv", "norm"])
def test_hooks_see_what_they_saw(hooked):
    model, seen = trained(Wired(WIRINGS["a plain pair"][0])), []
    getattr(model, hooked).register_forward_hook(lambda _, args, output: seen.append(output))
    images = torch.randn(1, 3, 12, 12)
    fast = fast_copy(model, images)
    seen.clear()
    fast(images), model(images)
    torch.testing.assert_close(*seen)
    assert not norms(fast.first)


def test_the_original_and_the_generator_are_untouched():
    model, images = trained(hugging_face_resnet()).train(), torch.randn(2, 3, 32, 32)
    before, text, state = copy.deepcopy(model.state_dict()), repr(model), torch.get_rng_state()
    fast = fast_copy(model, images, dtype=torch.bfloat16)
    assert torch.equal(state, torch.get_rng_state())
    assert repr(model) == text and model.training and not fast.training
    assert not model._forward_hooks and not model._forward_pre_hooks
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0, check_stride=True)
    assert all(p.requires_grad and p.grad is None for p in model.parameters())


def test_bfloat16_takes_and_gives_float32():
    model, images = trained(hugging_face_resnet()), torch.randn(2, 3, 32, 32)
    fast = fast_copy(model, images, dtype=torch.bfloat16)
    assert {parameter.dtype for parameter in fast.parameters()} == {torch.bfloat16}
    assert_agree(fast, model, images, 0.3)
    assert torch.equal(fast(pixel_values=images).logits, fast(images).logits)


def test_a_model_that_fails_in_bfloat16_stays_in_float32():
    model, images = trained(Wired(lambda m, x: m.conv(x.float()))), torch.randn(1, 3, 12, 12)
    with pytest.warns(UserWarning, match="keeps torch.float32"):
        assert_agree(fast_copy(model, images, dtype=torch.bfloat16), model, images)


@given(st.integers(5, 8), st.integers(5, 8), st.integers(0, 4), st.integers(8, 15), st.booleans())
def test_the_stem_s_gradient_is_right_for_any_geometry(rows, columns, padding, side, grey):
    channels = 1 if grey else 3
    model = nn.Conv2d(channels, 5, (rows, columns), stride=2, padding=(padding, 1))
    fast = fast_copy(model, torch.randn(1, channels, 16, 16))
    assert type(fast).__name__ == "StemConv2d"
    assert_agree(fast, model, torch.randn(2, channels, side, side + 1), 1e-5)


def test_the_stem_s_gradient_is_right_in_bfloat16():
    model, images = nn.Conv2d(3, 5, 7, stride=2, padding=3), torch.randn(2, 3, 16, 17)
    half = fast_copy(model, images, dtype=torch.bfloat16)
    assert half.weight.dtype == torch.bfloat16
    assert_agree(half, model, images, 0.05)


def test_the_copy_can_be_saved_and_trained_again():
    model, images = nn.Conv2d(3, 4, 7, stride=2), torch.randn(1, 3, 16, 16, requires_grad=True)
    torch.save(fast_copy(model, images), buffer := io.BytesIO())
    fast = torch.load(io.BytesIO(buffer.getvalue()), weights_only=False).requires_grad_()
    for module in (fast, model):
        module(images).sum().backward()
    torch.testing.assert_close(fast.weight.grad, model.weight.grad)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_copy_made_without_gradients_has_them(mode):
    model = trained(nn.Sequential(nn.Linear(5, 6), nn.BatchNorm1d(6), nn.Tanh()))
    with mode():
        fast = fast_copy(model, torch.randn(1, 5))
    assert not norms(fast)
    assert_agree(fast, model, torch.randn(4, 5))


def test_a_pruned_model_is_copied():
    model, images = trained(Wired(WIRINGS["a plain pair"][0])), torch.randn(1, 3, 12, 12)
    prune.l1_unstructured(model.conv, "weight", 0.5)
    fast = fast_copy(model, images)
    assert fast is not model
    assert_agree(fast, model, images)


def test_integer_inputs_and_several_arguments():
    model, arguments = nn.EmbeddingBag(9, 3), (torch.tensor([1, 2, 3]), torch.tensor([0, 2]))
    assert torch.equal(fast_copy(model, arguments)(*arguments), model(*arguments))


def test_a_model_that_cannot_be_copied_is_returned():
    model = nn.Linear(2, 2)
    model.lock = threading.Lock()
    with pytest.warns(UserWarning, match="cannot be copied"):
        assert fast_copy(model, torch.ones(1, 2)) is model


def test_bad_arguments_are_named():
    model = nn.Linear(2, 2)
    with pytest.raises(ValueError, match="fails on example"):
        fast_copy(model, torch.ones(1, 3))
    with pytest.raises(TypeError, match="Module"):
        fast_copy(model.forward, torch.ones(1, 2))
    with pytest.raises(ValueError, match="dtype"):
        fast_copy(model, torch.ones(1, 2), dtype="bf16")
