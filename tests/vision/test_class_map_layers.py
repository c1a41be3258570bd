"""Which layers a class map is made from, and where their cells lie."""

import pytest
import timm
import torch
import torchvision
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from captum_api.game import Model, Trace
from captum_api.masks import patch_mask
from captum_api.vision import ClassMap
from captum_api.vision._layers import choose_layers
from naive import close

IMAGE = torch.randn(1, 3, 32, 32, generator=torch.Generator().manual_seed(0))


class Wired(nn.Module):
    """Modules by name, which `wiring` connects."""

    def __init__(self, wiring, **modules):
        super().__init__()
        self.wiring = wiring
        for name, module in modules.items():
            self.add_module(name, module)

    def forward(self, x):
        return self.wiring(self, x)


def chosen(model, image=IMAGE):
    names = {module: name for name, module in model.eval().named_modules()}
    layers = choose_layers(Trace(Model(model, None), image, 0), 0 * image, None)
    return {names[layer.site.layer]: layer.cells for layer in layers}


def heat(model, image=IMAGE, layers=None, baseline=None, grid=8, **options):
    found = ClassMap(model, layers).explain(
        image, baseline, 0, None, patch_mask(image, grid), **options
    )
    return found.values.view(grid, grid)


def peak(values):
    return divmod(int(values.argmax()), len(values))


def with_cue(image, row, column):
    """One of 4 × 4 patches gets strong noise."""
    side, cued = image.shape[-1] // 4, image.clone()
    cued[..., row * side : (row + 1) * side, column * side : (column + 1) * side].normal_(1, 1)
    return cued


def residual():
    """With a path around `inner`, and one activation for all."""

    def wiring(m, x):
        x = m.act(m.stem(x))
        x = m.act(m.down(x + m.inner(x)))
        return (x + m.side(x)).mean((2, 3))

    first = {"stem": nn.Conv2d(3, 4, 3, 2), "inner": nn.Conv2d(4, 4, 3, padding=1)}
    return Wired(
        wiring, **first, down=nn.Conv2d(4, 4, 1, 2), side=nn.Conv2d(4, 4, 1), act=nn.ReLU()
    )


def stages():
    parts = [nn.Sequential(nn.Conv2d(n, 8, 3, 2, 1), nn.Tanh()) for n in (3, 8, 8, 8)]
    return nn.Sequential(*parts, nn.Flatten(), nn.Linear(32, 2))


def swin():
    """Its stages have the shapes (1, 8, 8, 8) and (1, 4, 4, 16)."""
    sizes = {"embed_dim": 8, "depths": [1, 1], "num_heads": [1, 1], "window_size": [2, 2]}
    return torchvision.models.SwinTransformer([4, 4], **sizes)


def timm_model(name, **sizes):
    return lambda: timm.create_model(name, img_size=32, embed_dim=12, num_heads=1, **sizes)


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (residual, {"stem": (15, 1), "down": (8, 1)}),
        (stages, {"1": (8, 1), "2": (4, 1), "3": (2, 1)}),
        (swin, {"features.1": (8, 3), "permute": (4, 1)}),
        (
            timm_model("deit_tiny_distilled_patch16_224", patch_size=8),
            dict.fromkeys(["blocks.5", "blocks.7", "blocks.9"], (4, 2)),
        ),
        (
            timm_model("cait_xxs24_224", patch_size=8, depth=6),
            dict.fromkeys(["blocks.1", "blocks.2", "blocks"], (4, 2)),
        ),
    ],
)
def test_layers_are_found(build, expected):
    found = {name: (*cells.size, cells.channel_dim) for name, cells in chosen(build()).items()}
    assert found == {name: (side, side, dim) for name, (side, dim) in expected.items()}


SIDES, PATCHES = st.integers(3, 9), st.sampled_from([2, 4, 8])


@settings(max_examples=15)
@given(SIDES, SIDES, PATCHES, PATCHES, st.integers(0, 3), st.booleans())
def test_the_grid_of_tokens_is_recovered(rows, columns, height, width, others, lead):
    def tokens(m, x):
        parts = [m.patches(x).flatten(2).mT, x.new_ones(len(x), others, 32)]
        return m.block(torch.cat(parts[::-1] if lead else parts, 1)).flatten(1)

    torch.manual_seed(0)
    patches = nn.Conv2d(3, 32, (height, width), (height, width))
    model = Wired(tokens, patches=patches, block=nn.Linear(32, 32))
    trace = Trace(Model(model, None), image := torch.randn(1, 3, rows * height, columns * width), 0)
    (layer,) = choose_layers(trace, 0 * image, "block")
    cells = layer.cells
    assert (cells.size, cells.others, cells.leading) == ((rows, columns), others, others * lead)


def maxvit():
    return torchvision.models.MaxVit((64, 64), 8, 4, [8, 8], [1, 1], 8, 0.0, num_classes=16)


def hiera():
    sizes = {"embed_dim": 8, "depths": [1] * 4, "image_size": [64, 64]}
    config = transformers.HieraConfig(**sizes, num_labels=16)
    return transformers.HieraForImageClassification(config)


def nest():
    sizes = {"embed_dims": (8, 8, 16), "num_heads": (1, 1, 1), "depths": (1, 1, 1)}
    return timm.models.Nest(img_size=64, num_classes=16, **sizes)


def tnt():
    sizes = {"embed_dim": 16, "inner_dim": 8, "num_heads_outer": 1, "depth": 2}
    return timm.models.TNT(img_size=64, num_classes=16, **sizes)


def test_the_unfolded_patches_of_a_mobilevit_are_not_used():
    image = torch.randn(1, 3, 64, 64)
    found = chosen(timm.create_model("mobilevitv2_050"), image)
    assert all(cells.rows == cells.columns for cells in found.values())
    assert len(found) == 3 and not any("transformer" in name for name in found)


@pytest.mark.parametrize("build", [maxvit, hiera, nest, tnt])
def test_models_with_windows_mark_a_planted_cue(build):
    model, texture = build().eval(), 0.3 * torch.randn(1, 3, 64, 64)
    image = with_cue(texture, 0, 2)

    def logits(x):
        return getattr(output := model(x), "logits", output)

    along = (logits(image) - logits(texture)).detach().T
    values = heat(lambda x: logits(x) @ along / along.norm(), image, baseline=texture, grid=4)
    # One cell of Hiera's last stage spans the cue's patch and the next.
    assert peak(values) in [(0, 2), (0, 3)][: 1 + (build is hiera)] and values.max() > 0


def vit(arrange=lambda x: x, restore=lambda x: x, patch=(8, 8)):
    """Its blocks get the tokens as `arrange` leaves them. The weights are always the same."""

    def wiring(m, x):
        x = arrange(m.patches(x).flatten(2).mT)
        for block in m.blocks:
            x = block(x)
        return restore(x).mean(1)

    torch.manual_seed(0)
    blocks = nn.ModuleList(nn.Sequential(nn.Linear(6, 6), nn.Tanh()) for _ in range(4))
    return Wired(wiring, patches=nn.Conv2d(3, 6, patch, patch), blocks=blocks)


@pytest.mark.parametrize("count", [1, 2])
def test_blocks_with_the_tokens_first_give_the_usual_map(count):
    def swap(x):
        return x.transpose(0, 1)

    images = torch.randn(count, 3, 32, 32)
    usual, swapped = (ClassMap(m).attribute(images, 0, 0, seed=0) for m in (vit(), vit(swap, swap)))
    assert len(chosen(vit(swap, swap))) > 1
    close(swapped, usual, 1e-4)


def test_oblong_patches_keep_their_blocks():
    found = chosen(vit(patch=(8, 4)))
    assert list(found) == list(chosen(vit())) and {c.size for c in found.values()} == {(4, 8)}


@pytest.mark.parametrize(
    "arrange",
    [
        lambda x: x.flip(1),
        lambda x: x.roll(4, 1),
        lambda x: x.unflatten(1, (4, 4)).transpose(1, 2).flatten(1, 2),
        lambda x: x.unflatten(1, (2, 2, 2, 2)).transpose(2, 3).flatten(1, 4),
    ],
)
def test_tokens_in_another_order_are_not_used(arrange):
    assert list(chosen(vit(arrange))) == ["patches"]
    with pytest.raises(ValueError, match=r"do not follow the image.* candidates: patches"):
        heat(vit(arrange), layers="blocks.1")


def test_blocks_that_see_the_whole_image_keep_the_places_of_those_before():
    def block():
        return Wired(lambda _, x: x + 30 * x.mean(1, keepdim=True))

    model = vit()
    model.blocks.extend([block(), block()])
    assert "blocks.5" in chosen(model) and heat(model, layers="blocks.5").any()


def spilling(limit):
    """All the late cells change once no pixel is above the limit, which faint noise cannot do."""

    def wiring(m, x):
        x = m.early(x)
        is_large = x.amax((1, 2, 3), keepdim=True) > limit
        return m.late(torch.where(is_large, x, x + 9 * x.detach().flip(2, 3))).flatten(1)

    early, late = nn.Conv2d(3, 3, 1, bias=False), nn.AvgPool2d(2)
    nn.init.dirac_(early.weight)
    return Wired(wiring, early=early, late=late)


@pytest.mark.parametrize(("limit", "expected"), [(9, ["early"]), (-9, ["early", "late"])])
def test_a_layer_that_a_local_change_rewrites_everywhere_is_not_used(limit, expected):
    images = IMAGE.repeat(2, 1, 1, 1)
    images[0, :, 8:10, 20:22] = images[1, :, 28:30, 2:4] = 10
    assert list(chosen(spilling(limit), images)) == expected


def test_a_deep_random_network_marks_a_planted_cue():
    torch.manual_seed(1)
    model = torchvision.models.shufflenet_v2_x0_5(num_classes=16)
    image = with_cue(texture := 0.3 * torch.randn(1, 3, 128, 128), 0, 2)
    for norm in model.modules():
        norm.momentum = 1.0
    with torch.no_grad():
        model(image)  # Sets the batch norms, without which the signal fades.
        along = (model.eval()(image) - model(texture)).T
    credit = heat(lambda x: model(x) @ along, image, baseline=texture, grid=4).clamp(min=0)
    assert credit[:2, 1:].sum() > 0.9 * credit.sum()  # On the cue or beside it.


def test_flat_parts_of_an_image_do_not_upset_the_probe():
    model = nn.Sequential(nn.Conv2d(3, 8, 1), nn.MaxPool2d(4), nn.Flatten(), nn.Linear(512, 2))
    assert list(chosen(model, torch.ones(1, 3, 32, 32))) == ["0", "1"]


def test_a_model_that_crops_its_image_marks_the_cue_where_it_is():
    body = nn.Sequential(nn.Conv2d(3, 8, 1), nn.AvgPool2d(2))
    model = Wired(lambda m, x: m.body(x[..., 16:, 8:]).square().mean((1, 2, 3))[:, None], body=body)
    values = heat(model, with_cue(0 * IMAGE, 2, 1), grid=4).abs()
    assert peak(values) == (2, 1) and values[0].max() < 0.01 * values.max()


def test_a_region_of_a_u_net_gets_its_distant_cause():
    def wiring(m, x):
        near = m.encoder(x)
        far = m.middle(near.amax((2, 3), keepdim=True)).expand_as(near)
        return m.last(m.decoder(near + far))[:, :, 24:, 24:].mean((2, 3))

    names = ("encoder", "middle", "decoder", "last")
    model = Wired(wiring, **{name: nn.Conv2d(3, 3, 1, bias=False) for name in names})
    for weight in model.parameters():
        nn.init.ones_(weight)
    assert peak(heat(model, with_cue(0 * IMAGE, 0, 1), grid=4)) == (0, 1)


def test_a_branch_counts_by_its_share_of_the_output():
    a, b = stages(), stages()
    model = Wired(lambda m, x: m.a(x) + 1e-6 * m.b(x), a=a, b=b)
    close(heat(model, layers=["a.1", "b.1"]), heat(a, layers="1"), 1e-3)


def test_gradient_checkpointing_changes_nothing():
    model = timm_model("vit_tiny_patch16_224", patch_size=8, depth=4)().eval()
    expected = heat(model)
    model.set_grad_checkpointing()
    close(heat(model), expected, 1e-4)


@pytest.mark.filterwarnings("ignore:None of the inputs")
def test_reentrant_checkpointing_is_named():
    model = stages()
    with pytest.raises(ValueError, match="use_reentrant=False"):
        heat(lambda x: checkpoint(model, x, use_reentrant=True))
    close(heat(lambda x: checkpoint(model, x, use_reentrant=False)), heat(model), 1e-4)


def test_slices_of_a_model_are_passed_over():
    model = stages()
    close(heat(lambda x: model[2:](model[:2](x))), heat(model), 1e-4)


def test_a_siamese_network_works_once_its_other_side_is_held():
    backbone, other = stages(), torch.randn(1, 3, 32, 32)

    def likeness(ours, theirs):
        return F.cosine_similarity(ours, theirs)[:, None]

    with pytest.raises(ValueError, match=r"more than once.*holds the other results ready"):
        heat(Wired(lambda m, x: likeness(m.backbone(x), m.backbone(other)), backbone=backbone))
    held = backbone(other).detach()
    assert heat(Wired(lambda m, x: likeness(m.backbone(x), held), backbone=backbone)).any()


@pytest.mark.parametrize("cut_off", [torch.no_grad(), lambda f: lambda x: f(x).detach()])
def test_a_backbone_without_gradients_is_named_and_every_candidate_works(cut_off):
    model = stages()
    frozen = Wired(lambda m, x: m.head(cut_off(m.body.forward)(x)), body=model[:3], head=model[3:])
    with pytest.raises(ValueError, match=r"No gradient.*torch\.no_grad") as error:
        heat(frozen)
    for name in str(error.value).partition("candidates: ")[2].rstrip(".").split(", "):
        assert heat(frozen, layers=name).any()
    with pytest.raises(ValueError, match=r"No gradient.*explain_image needs neither"):
        heat(cut_off(model.forward))


def test_the_candidates_of_a_function_can_be_named():
    a, b = residual(), nn.Sequential(nn.Flatten(), nn.Linear(3072, 4))
    with pytest.raises(ValueError, match=r"candidates: stem, inner, down, side\.$"):
        heat(lambda x: a(x) + b(x))
    options = {"layers": "down", "n_samples": 1}
    close(heat(lambda x: a(x) + b(x), **options), heat(a, **options), 1e-4)


def test_layers_may_be_given_by_name_or_as_modules():
    model = residual()
    named, given, default = (heat(model, layers=one) for one in ("inner", [model.inner], None))
    assert torch.equal(named, given) and not torch.allclose(named, default, atol=0.1)


def test_a_block_whose_patches_the_head_does_not_read_is_refused():
    model = timm_model("vit_tiny_patch16_224", patch_size=8, depth=2)().eval()
    with pytest.raises(ValueError, match=r"gradient of 0.*earlier layer"):
        heat(model, layers="blocks.1")
    assert heat(model, layers="blocks.0").any()


def test_an_output_that_never_moves_gets_zeros():
    model = stages()
    assert not heat(lambda x: (model(x) - 9).relu()).any()


def test_a_noisy_model_is_refused():
    model = stages()
    with pytest.raises(ValueError, match=r"model\.eval\(\)"):
        heat(noisy := nn.Sequential(*model[:3], nn.Dropout(), *model[3:]))
    close(heat(noisy.eval()), heat(model), 1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"layers": "stme"}, "no layer called 'stme'.* candidates: stem, down"),
        ({"layers": ["act"]}, "'act' does not suit: the model calls it 2 times"),
        ({"layers": []}, "layers is empty"),
        ({"baseline": torch.nan}, "NaN"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        heat(residual(), **options)


def test_what_has_no_class_map():
    with pytest.raises(ValueError, match=r"found no layer.*explain_image needs neither"):
        heat(nn.Sequential(nn.Flatten(), nn.Linear(3072, 2)))
    with pytest.raises(ValueError, match=r"images \(B, C, H, W\)"):
        ClassMap(residual()).attribute(IMAGE[0], target=0)
    with pytest.raises(ValueError, match="n_samples is 0"):
        ClassMap(residual()).attribute(IMAGE, target=0, n_samples=0)
