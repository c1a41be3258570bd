"""Lists of photographs."""

import pytest
import torch
from PIL import Image
from skimage.data import chelsea
from torch import nn
from torchvision.transforms import ToTensor

from captum_api.vision import class_map
from naive import close

CAT = Image.fromarray(chelsea())
PHOTOGRAPHS = [CAT.rotate(90 * k).resize((16, 24 if k == 1 else 16)) for k in range(4)]


class Network(nn.Module):
    def __init__(self, bend=nn.ReLU, finish=lambda logits: logits):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(3, 6, 3, 2, 1), bend(), nn.Conv2d(6, 6, 3, 2, 1))
        self.head = nn.Sequential(bend(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(6, 3))
        self.finish, self.rows = finish, []

    def forward(self, images):
        self.rows.append(len(images))
        return self.finish(self.head(self.body(images)))


@pytest.mark.parametrize(
    ("bend", "finish"),
    [
        (nn.ReLU, lambda logits: logits),
        (nn.Tanh, lambda logits: logits),
        (nn.ReLU, lambda logits: logits.view(1, 3)),
        (nn.ReLU, lambda logits: logits.cumsum(0)),
    ],
    ids=["secants", "paths", "takes no batch", "mixes its batch"],
)
def test_a_list_gives_what_its_photographs_give_alone(bend, finish):
    model, targets, rivals = Network(bend, finish), [0, 1, None, 2], [1, 2, None, None]
    options = {"superpixels": 4, "baselines": "blur"}
    found = class_map(model, PHOTOGRAPHS, ToTensor(), target=targets, against=rivals, **options)
    for one, photograph, target, rival in zip(found, PHOTOGRAPHS, targets, rivals, strict=True):
        alone = class_map(model, photograph, ToTensor(), target=target, against=rival, **options)
        close(one.values, alone.values, 1e-3)
        close(one.output, alone.output)
        assert (one.target, one.target_name) == (alone.target, alone.target_name)
        assert torch.equal(one.image, alone.image)


@pytest.mark.parametrize(("size", "expected"), [(None, 3), (2, 2)])
def test_photographs_of_one_size_share_their_calls(size, expected):
    model = Network()
    class_map(model, PHOTOGRAPHS, ToTensor(), perturbations_per_eval=size)
    assert max(model.rows) == expected
    assert class_map(model, [], ToTensor()) == []


def test_an_iterator_of_layers_serves_every_batch():
    model = Network()
    found = class_map(model, PHOTOGRAPHS, ToTensor(), layers=iter(model.body[::2]))
    for one, photograph in zip(found, PHOTOGRAPHS, strict=True):
        alone = class_map(model, photograph, ToTensor(), layers=["body.0", "body.2"])
        close(one.values, alone.values, 1e-3)


def test_one_photograph_does_not_choose_the_method_of_the_others():
    found = class_map(Network(), [PHOTOGRAPHS[0], Image.new("RGB", (16, 16))], ToTensor())
    assert [one.estimator for one in found] == ["secant", "bisection"]
    assert not found[1].values.any()


def test_mistakes_name_their_photograph(tmp_path):
    (broken := tmp_path / "broken.jpg").write_text("no picture")
    with pytest.raises(ValueError, match=r"image\[1\]: .*broken\.jpg is not an image"):
        class_map(Network(), [PHOTOGRAPHS[0], broken], ToTensor())
    with pytest.raises(FileNotFoundError, match=r"image\[0\]: .*gone\.jpg"):
        class_map(Network(), [tmp_path / "gone.jpg"], ToTensor())
    with pytest.raises(ValueError, match="target has 2 classes for 4 photographs"):
        class_map(Network(), PHOTOGRAPHS, ToTensor(), target=[0, 1])
