"""A model in 16 bits gets the values of its float32 copy, and stays as it is."""

import copy

import pytest
import torch
from torch import nn

import naive
from captum_api import LayerAggregatedPositiveInteractions
from captum_api.tables import explain_table
from naive import API, ESTIMATORS, SHAPLEY, Recorder, close

ONES = torch.ones(1, 6)
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def offset_layer(dtype=torch.bfloat16):
    layer = nn.Linear(6, 1)
    nn.init.constant_(layer.bias, 10)
    return layer.to(dtype)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("estimator", [*ESTIMATORS, "flips"])
def test_a_linear_layer_gets_its_weights(dtype, estimator):
    layer = offset_layer(dtype)
    found = API(layer).attribute(ONES.to(dtype), target=0, estimator=estimator)
    close(found, layer.weight)
    assert found.dtype == torch.float32 and layer.weight.dtype == dtype


def test_half_precision_that_a_function_hides():
    half = offset_layer()
    full = copy.deepcopy(half).float()
    close(API(lambda x: half(x.bfloat16()).float()).attribute(ONES, target=0), full.weight)
    close(API(lambda x: half(x.to(half.weight)).float()).attribute(ONES, target=0), full.weight)
    close(
        API(torch.autocast("cpu")(lambda x: full(x).float())).attribute(ONES, target=0), full.weight
    )
    with torch.autocast("cpu"):
        close(API(full).attribute(ONES, target=0), full.weight)
        assert full(ONES).dtype == torch.bfloat16


class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.recurrent = nn.Embedding(9, 8), nn.LSTM(8, 8, batch_first=True)
        self.block = nn.TransformerEncoderLayer(8, 2, 8, batch_first=True)
        self.norm, self.head = nn.BatchNorm1d(8), nn.Linear(8, 1)

    def forward(self, ids):
        states = self.words(ids)
        states += 1
        return self.head(self.norm(self.block(self.recurrent(states)[0]).mean(1)))


def test_common_layers_and_the_layer_classes():
    half, ids = Reader().bfloat16().eval(), torch.arange(1, 5)[None]
    full, before = copy.deepcopy(half).float(), half(ids)
    close(API(half).attribute(ids), API(full).attribute(ids))
    found, expected = (
        LayerAggregatedPositiveInteractions(model, model.norm).attribute(ids, seed=0)
        for model in (half, full)
    )
    close(found, expected)
    torch.testing.assert_close(half(ids), before)


def test_slopes_are_not_rounded():
    half, options = naive.network(6).bfloat16(), {"estimator": "gradient", "seed": 0}
    found = API(half).attribute(ONES.bfloat16(), **options)
    close(found, API(copy.deepcopy(half).float()).attribute(ONES, **options))


def test_a_table():
    layer = offset_layer()
    close(explain_table(layer, ONES.numpy(), 0 * ONES.numpy()).values, layer.weight.detach())


def test_a_large_weight_does_not_shrink_the_batches():
    weight = torch.zeros(2**21, 6, dtype=torch.bfloat16)
    model = Recorder(lambda x: x @ weight.sum(0))
    SHAPLEY(model).attribute(ONES.bfloat16())
    assert max(map(len, model.calls)) > 32


def only_half(x):
    if x.detach().numpy().itemsize != 2:
        raise TypeError("This kernel takes float16.")
    return x.sum(1)


def through_a_buffer(x, buffer=torch.zeros(64, 6).half()):  # noqa: B008
    buffer[: len(x)].copy_(x)
    return buffer[: len(x)].sum(1)


@pytest.mark.parametrize("model", [only_half, through_a_buffer])
def test_a_model_that_must_round_gets_shapley_values_and_no_api(model):
    with pytest.raises(ValueError, match="16 bits"):
        API(model).attribute(ONES.half())
    close(SHAPLEY(model).attribute(ONES.half()), ONES)


@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="torch 2.16 cannot script")
@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_script_is_refused_until_it_is_float():
    script = torch.jit.script(offset_layer())
    with pytest.raises(ValueError, match=r"model\.float\(\)"):
        API(script).attribute(ONES.bfloat16(), target=0)
    close(API(script.float()).attribute(ONES, target=0), script.weight)
