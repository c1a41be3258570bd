import pytest
import torch
from captum.attr import LayerAttribution, LayerFeatureAblation
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.utils.checkpoint import checkpoint

import naive
from captum_api import (
    Explanation,
    LayerAggregatedPositiveInteractions,
    LayerInteractionShapleySampling,
)
from naive import close

API, SHAPLEY = LayerAggregatedPositiveInteractions, LayerInteractionShapleySampling
CHANNELS = torch.arange(4).view(1, 4, 1, 1)


class Network(nn.Module):
    """Four channels at `layer`, with one of several awkward ways to go on from them."""

    def __init__(self, kind="plain"):
        super().__init__()
        self.kind, self.rows = kind, 0
        self.stem, self.layer = nn.Conv2d(2, 4, 1), nn.Conv2d(4, 4, 1)
        self.relu = nn.ReLU(inplace=True)
        self.head = nn.Sequential(nn.Linear(16, 8), nn.Tanh(), nn.Linear(8, 3))
        self.stem.register_forward_hook(self.count)
        self.double().eval()

    def count(self, module, args, output):
        self.rows += len(output)
        self.noted = output.clone()

    def forward(self, x, scale=None):
        size, self.noted = len(x), 0
        early = self.relu(self.stem(x.mul_(2)))
        hidden = self.layer(early)
        if self.kind == "skip":
            hidden = hidden + early
        if self.kind == "skip in place":
            hidden = early.add_(hidden)
        if self.kind == "side effect":
            hidden = hidden * self.noted
        hidden = self.relu(hidden).view(size if self.kind == "batch size" else -1, 16)
        return self.head(4 * hidden * (1 if scale is None else scale))


def images(count=2, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(count, 2, 2, 2, generator=generator, dtype=torch.float64)


@torch.no_grad()
def with_channels(model, x, present, absent=0, *arguments):
    """The plain way: the whole model on one example, with a hook that replaces channels."""
    kept = torch.tensor([i in present for i in range(4)]).view(1, 4, 1, 1)
    with model.layer.register_forward_hook(lambda _, args, out: torch.where(kept, out, absent)):
        return model(x.clone(), *arguments)[0, 1].item()


def definition(v):
    solo, positive, _ = naive.parts(v, 4)
    return {API: solo + positive.sum(1), SHAPLEY: naive.shapley(v, 4)}


def state(model):
    return [
        (set(vars(m)) - {"noted"}, len(m._forward_hooks), len(m._forward_pre_hooks))
        for m in model.modules()
    ], len(nn.modules.module._global_forward_pre_hooks)


KINDS = ["plain", "skip", "skip in place", "batch size", "side effect"]


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("kind", KINDS)
def test_the_values_are_those_of_the_definition(kind, count):
    model, x = Network(kind), images(count)
    before = state(model)
    found = {
        method: method(model, model.layer).attribute(x, target=1, layer_mask=CHANNELS)
        for method in (API, SHAPLEY)
    }
    assert torch.equal(x, images(count)) and state(model) == before
    assert all(weight.grad is None for weight in model.parameters())
    for row in range(count):
        for method, values in definition(
            lambda s, row=row: with_channels(model, x[row, None], s)
        ).items():
            close(found[method][row], values.view(4, 1, 1).expand(4, 2, 2), 1e-10)


@pytest.mark.parametrize("estimator", ["exact", "difference", "gradient"])
@pytest.mark.parametrize("kind", KINDS[:-1])
def test_what_comes_before_the_layer_runs_once(kind, estimator):
    model = Network(kind)
    API(lambda x: model(x), model.layer).attribute(
        images(3), None, 1, None, CHANNELS, estimator=estimator
    )
    assert model.rows == 3


@pytest.mark.parametrize(
    ("method", "options"),
    [
        (API, {"estimator": "difference", "pairs": True}),
        (API, {"estimator": "gradient", "stride": 2, "sampler": "iid"}),
        (API, {"estimator": "gradient", "tolerance": 0.5, "perturbations_per_eval": 3}),
        (SHAPLEY, {"estimator": "surrogate"}),
    ],
)
def test_estimators_see_the_game_of_the_model_cut_by_hand(method, options):
    model, x = naive.network(5, outputs=2, width=7), torch.randn(3, 5, dtype=torch.float64)
    options = options | {"target": [0, 1, 1], "n_samples": 8, "seed": 4}
    found = method(model, model[0]).explain(x, **options)
    by_hand = (naive.API if method is API else naive.SHAPLEY)(model[1:])
    expected = by_hand.explain(model[0](x), **options)
    close(found.values, expected.values, 1e-10)
    assert (found.estimator, found.n_samples) == (expected.estimator, expected.n_samples)


@given(st.integers(0, 99), st.sampled_from(KINDS), st.integers(1, 3), st.sampled_from([None, 1, 5]))
def test_shapley_values_add_up_from_the_activations_of_a_baseline(seed, kind, count, per_eval):
    model, x, baseline = Network(kind), images(count, seed), images(1, seed + 1)
    scale = torch.rand(count, 16, dtype=torch.float64)
    explanation = SHAPLEY(model, model.layer).explain(
        x, None, 1, scale, CHANNELS, False, per_eval, baselines=baseline
    )
    absent = model.layer(model.stem(2 * baseline).relu())
    for row in range(count):
        start, end = (
            with_channels(model, x[row, None], s, absent, scale[row]) for s in ((), range(4))
        )
        close(explanation.values[row].sum(), end - start, 1e-10)


def test_a_linear_head_gives_captums_ablation():
    model, x = nn.Sequential(nn.Linear(3, 5), nn.ReLU(), nn.Linear(5, 2)), torch.randn(4, 3)
    arguments = x, torch.rand(1, 5), 1, None, torch.tensor([[0, 0, 1, 2, 2]])
    for layer, at_input in ((model[1], False), (model[2], True)):
        expected = LayerFeatureAblation(model, layer).attribute(*arguments, at_input)
        method = API(model, layer)
        assert isinstance(method, LayerAttribution)
        close(method.attribute(*arguments, at_input), expected)


def test_the_input_of_an_in_place_layer_is_read_before_it_changes():
    model, x = (
        nn.Sequential(nn.Linear(3, 4), nn.ELU(inplace=True), nn.Linear(4, 1)),
        torch.ones(1, 3),
    )
    found = SHAPLEY(model, model[1]).attribute(x, target=0, attribute_to_layer_input=True)
    close(found, (nn.functional.elu(model[0](x)) * model[2].weight).detach())


def test_a_background_is_made_of_inputs():
    model, x = naive.network(3, width=4), torch.randn(2, 3, dtype=torch.float64)
    rows = torch.randn(5, 3, dtype=torch.float64)
    expected = naive.API(model[1:]).attribute(model[0](x), target=0, background=model[0](rows))
    close(API(model, model[0]).attribute(x, target=0, background=rows), expected, 1e-10)
    network = Network()
    with pytest.raises(ValueError, match="one example at a time"):
        API(lambda x, shift: network(x + shift), network.layer).attribute(
            images(), additional_forward_args=images(), background=images(3)
        )


class Attention(nn.Module):
    def __init__(self, need_weights):
        super().__init__()
        self.embed, self.need_weights = nn.Embedding(9, 4), need_weights
        self.attention = nn.MultiheadAttention(4, 2, batch_first=True)

    def forward(self, ids):
        x = self.embed(ids)
        mixed, weights = self.attention(x, x, x, need_weights=self.need_weights)
        return (x + mixed).tanh().sum((1, 2)) + (0 if weights is None else weights[:, 0, 0])


@pytest.mark.parametrize("need_weights", [False, True])
def test_a_layer_may_return_a_tuple(need_weights, tmp_path):
    model, ids = Attention(need_weights).eval(), torch.tensor([[1, 2, 3], [4, 4, 8]])
    method, halves = SHAPLEY(model, model.attention), torch.tensor([[[0, 0, 1, 1]]])
    explanation = method.explain(ids, layer_mask=halves, feature_names=["left", "right"])
    x = model.embed(ids).detach()
    mixed = model.attention(x, x, x)[0].detach()
    close(explanation.values, ((x + mixed).tanh() - x.tanh()).view(2, 3, 2, 2).sum((1, 3)))
    explanation.save(tmp_path / "heads.safetensors")
    attribution = Explanation.load(tmp_path / "heads.safetensors").to_attribution()
    if need_weights:
        assert attribution[0].shape == (2, 3, 4) and not attribution[1].any()
        both = method.explain(ids, layer_mask=(halves, torch.tensor([[[2]]])))
        close(both.values[:, 2], model.attention(x, x, x)[1][:, 0, 0].detach())
    else:
        assert attribution.shape == (2, 3, 4)


def test_the_heads_of_a_transformer_with_an_attention_mask():
    import transformers

    sizes = {"hidden_size": 8, "num_attention_heads": 2, "intermediate_size": 8}
    config = transformers.BertConfig(
        vocab_size=9, num_hidden_layers=3, initializer_range=1.0, **sizes
    )
    model = transformers.BertForSequenceClassification(config).eval()
    layer = model.bert.encoder.layer[1].attention.output.dense
    ids = torch.tensor([[1, 2, 3], [4, 5, 0]])
    calls = naive.Recorder(lambda x: None)
    model.bert.embeddings.register_forward_hook(lambda _, args, output: calls(output))
    heads = (torch.arange(8) // 4).view(1, 1, 8)
    found = API(model, layer).explain(ids, None, 1, ids > 0, heads, True, pairs=True)
    assert calls.rows == 2
    with layer.register_forward_pre_hook(lambda _, args: args[0] * (heads == 1)):
        second_alone = model(ids, ids > 0).logits[:, 1].detach()
    close(found.solo[:, 1], second_alone - found.baseline_output, 1e-4)


def test_a_layer_inside_a_padded_transformer_encoder():
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 3, batch_first=True), 2).eval()
    x, padding = torch.randn(2, 3, 4), torch.tensor([[False, False, True], [False] * 3])

    def first_token(x, padding):
        return encoder(x, src_key_padding_mask=padding)[:, 0, 0]

    layer = encoder.layers[0].linear1
    found = SHAPLEY(first_token, layer).explain(x, additional_forward_args=padding)
    with layer.register_forward_hook(lambda _, args, output: 0 * output):
        without = first_token(x, padding)
    close(found.values.sum(1), (first_token(x, padding) - without).detach())
    assert torch.backends.mha.get_fastpath_enabled()


def test_batches_allow_for_the_recorded_results_that_are_repeated():
    wide, layer = nn.Linear(2, 200_000), nn.Identity()
    model = naive.Recorder(lambda x: layer(wide(x)[:, :8]).view(len(x), 8).prod(1))
    API(model, layer).attribute(torch.ones(1, 2), estimator="exact")
    assert 1 < max(map(len, model.calls)) < 64


def test_the_layout_in_memory_is_kept():
    class Transposed(nn.Module):
        def forward(self, x):
            return x.transpose(1, 2)

    layer, x = Transposed(), torch.randn(2, 2, 3)
    method = API(lambda x: layer(x).transpose(1, 2).view(-1, 6).sum(1), layer)
    close(method.attribute(x), x.transpose(1, 2))


def test_it_works_in_inference_mode_and_on_a_compiled_model():
    model, x = naive.network(3, width=4), torch.randn(2, 3, dtype=torch.float64)
    options = {"target": 0, "estimator": "gradient", "seed": 0}
    expected = API(model, model[0]).attribute(x, **options)
    with torch.inference_mode():
        close(API(model, model[0]).attribute(x.clone(), **options), expected)
    compiled = torch.compile(model, backend="eager")
    close(API(compiled, model[0]).attribute(x, **options), expected)


@pytest.mark.parametrize(
    ("layer", "options", "message"),
    [
        ("relu", {}, "called twice"),
        (nn.ReLU(), {}, "never called"),
        ("layer", {"layer_baselines": 0, "baselines": 0}, "Both layer_baselines and baselines"),
        ("layer", {"layer_mask": torch.arange(3)}, r"layer_mask .* the layer's \(2, 4, 2, 2\)"),
        ("layer", {"layer_baselines": torch.ones(3)}, "^layer_baselines has shape"),
        ("layer", {"baselines": torch.ones(3)}, "^baselines has shape"),
        ("layer", {"target": 7}, "out of range"),
    ],
)
def test_mistakes_are_named_and_leave_no_trace(layer, options, message):
    model = Network()
    before = state(model)
    with pytest.raises(ValueError, match=message):
        API(model, getattr(model, layer) if isinstance(layer, str) else layer).attribute(
            images(), **options
        )
    assert state(model) == before


def test_layers_that_cannot_be_used():
    model = nn.Sequential(nn.Flatten(0), nn.Unflatten(0, (-1, 3)), nn.BatchNorm1d(3))
    with pytest.raises(ValueError, match="training mode"):
        API(model, model[1]).attribute(torch.ones(2, 3))
    with pytest.raises(ValueError, match="batch first"):
        API(model.eval(), model[0]).attribute(torch.ones(2, 3))
    with pytest.raises(TypeError, match="Pass a module"):
        API(model, "1").attribute(torch.ones(2, 3))


def test_direction_and_backups_reach_the_layer_s_features():
    layer, x = nn.ReLU(), torch.tensor([[4.0, 4.0, -1.0]])
    method = API(lambda x: -layer(x).amax(1), layer, device_ids=[0])
    close(method.attribute(x), [[-2, -2, 0]])
    found = method.explain(x, direction="auto", backups=True)
    close(found.values, [[-4, -4, 0]])
    assert found.backup_groups == [[[0, 1]]] and not found.leave_one_out.any()


class LastState(nn.Module):
    def __init__(self, kind, depth):
        super().__init__()
        self.recurrent, self.head = kind(2, 3, depth, batch_first=True), nn.Linear(3, 1)

    def forward(self, x):
        state = self.recurrent(x)[1]
        return self.head((state[0] if isinstance(state, tuple) else state)[-1])[:, 0]


@pytest.mark.parametrize(
    ("kind", "depth", "count"), [(nn.GRU, 1, 2), (nn.GRU, 2, 2), (nn.LSTM, 1, 1), (nn.LSTM, 2, 3)]
)
def test_a_recurrent_layer_whose_last_state_is_read(kind, depth, count):
    model, x = LastState(kind, depth), torch.randn(count, 2, 2)
    with pytest.raises(ValueError, match=r"next module.* attribute_to_layer_input=True"):
        SHAPLEY(model, model.recurrent).attribute(x)
    found = SHAPLEY(model, model.head).attribute(x, attribute_to_layer_input=True)
    close(found.sum(1), (model(x) - model.head.bias).detach())


def test_a_layer_that_is_read_may_have_the_baseline_s_output():
    layer, x = nn.Identity(), torch.ones(1, 2)
    close(SHAPLEY(lambda x: (layer(x) - 5).relu().sum(1), layer).attribute(x), [[0, 0]])
    close(SHAPLEY(lambda x: layer(x).diff()[:, 0], layer).attribute(x), [[-1, 1]])
    with pytest.raises(ValueError, match="does not depend on this layer's output"):
        SHAPLEY(lambda x: layer(x)[:, 0], layer).attribute(x, layer_mask=torch.tensor([[-1, 0]]))


def test_a_head_may_read_the_hidden_states_that_transformers_collects():
    import transformers

    sizes = {"hidden_size": 4, "num_attention_heads": 1, "intermediate_size": 4}
    config = transformers.BertConfig(vocab_size=9, num_hidden_layers=2, **sizes)
    model, ids = transformers.BertModel(config).eval(), torch.tensor([[1, 2]])

    def head(ids):
        return model(ids, output_hidden_states=True).hidden_states[1][:, 0, 0]

    expected = torch.zeros(1, 2, 4)
    expected[:, 0, 0] = head(ids).detach()
    close(SHAPLEY(head, model.encoder.layer[0]).attribute(ids), expected)


@pytest.mark.parametrize("cut", [1, 2])
def test_a_checkpoint_around_or_after_the_layer_changes_nothing(cut):
    model, x = naive.network(3, width=4), torch.randn(2, 3, dtype=torch.float64)

    def checkpointed(x):
        for part in (model[:cut], model[cut:]):
            x = checkpoint(part, x, use_reentrant=False)
        return x

    options = {"target": 0, "estimator": "gradient", "seed": 0}
    expected = API(model, model[0]).attribute(x, **options)
    close(API(checkpointed, model[0]).attribute(x, **options), expected)


def test_the_remedies_for_a_layer_that_is_never_called():
    model, x = naive.network(3, width=4), torch.randn(2, 3, dtype=torch.float64)

    def sliced(x):
        return model[2:](model[:2](x))

    with pytest.raises(ValueError, match=r"slice such as model\[:2\], pass the last member"):
        API(sliced, model[:2]).attribute(x, target=0)
    expected = API(model[2:], model[2]).attribute(model[:2](x), None, 0, None, None, True)
    close(API(sliced, model[1]).attribute(x, target=0), expected)
    model, ids = Attention(False).eval(), torch.tensor([[1, 2]])
    with pytest.raises(ValueError, match="out_proj, pass the parent"):
        API(model, model.attention.out_proj).attribute(ids)
    assert API(model, model.attention).attribute(ids).all()


def test_data_parallel_over_several_devices_is_refused():
    model, x = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 1)), torch.ones(1, 2)
    parallel = nn.DataParallel(model)
    parallel.device_ids = [0, 1]
    with pytest.raises(ValueError, match=r"model\.module"):
        API(parallel, model[0], [0, 1]).attribute(x, target=0)
    assert API(parallel.module, model[0], [0, 1]).attribute(x, target=0).all()


def test_an_error_in_the_model_leaves_no_trace():
    model, calls = Network(), iter(range(6))
    before = state(model)
    with pytest.raises(StopIteration):
        API(lambda x: model(x) + 0 * next(calls), model.layer).attribute(images(), target=0)
    assert state(model) == before
