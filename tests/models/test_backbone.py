"""Training checkpoints as libraries write them: the one network that fits, or a list."""

import argparse
import shutil
from pathlib import Path

import pytest
import torch
from torch import nn

from pacssl.models.backbone import Backbone, load_state_file
from pacssl.utils.errors import InputError


class Net(nn.Module):
    def __init__(self, kernel=5):
        super().__init__()
        self.conv1, self.bn1, self.relu = nn.Conv2d(3, 4, kernel), nn.BatchNorm2d(4), nn.ReLU()
        self.layer1 = nn.Sequential(nn.Conv2d(4, 4, 1))


def under(prefix, module):
    return {prefix + name: tensor for name, tensor in module.state_dict().items()}


def loaded(content, prefix=None):
    torch.save(content, "w.pt")
    load_state_file(Backbone(module := Net(), removed_heads=("fc",)), Path("w.pt"), prefix)
    return module


def same(one, other):
    return all(map(torch.equal, one.state_dict().values(), other.state_dict().values()))


@pytest.fixture(autouse=True)
def here(folder): ...


@pytest.mark.parametrize(
    "wrap",
    [
        lambda net: under("", net) | under("fc.", nn.Linear(2, 2)),
        lambda net: {"state_dict": under("module.", net), "epoch": 3, "optimizer": {}},
        lambda net: {"model": under("teacher.backbone.", net), "args": argparse.Namespace(rate=1)},
        lambda net: under("backbone.", nn.Sequential(*net.children())) | under("head.", Net(1)),
        lambda net: under("", net) | under("projection_head.", nn.Linear(2, 2)),
    ],
    ids=["plain", "parallel", "nested with options", "numbered", "beside a head"],
)
def test_the_one_network_that_fits_is_loaded(wrap):
    assert same(loaded(wrap(net := Net())), net)


@pytest.mark.parametrize(
    ("first", "second", "chosen"),
    [
        ("module.encoder_q.", "module.encoder_k.", "module.encoder_q."),
        ("module.encoder_q.", "module.encoder_k.", "encoder_q"),
        ("backbone.", "momentum_backbone.", "backbone."),
        ("backbone.", "momentum.backbone.", "backbone"),
    ],
)
def test_several_networks_are_listed_and_one_is_chosen(first, second, chosen):
    content = {"state_dict": under(first, net := Net()) | under(second, Net())}
    with pytest.raises(InputError, match="weights_prefix") as error:
        loaded(content)
    assert first in str(error.value) and second in str(error.value)
    assert same(loaded(content, chosen), net)
    with pytest.raises(InputError, match="no network under student"):
        loaded(content, "student")


def test_another_architecture_is_refused_by_the_name_of_its_layer():
    with pytest.raises(InputError, match=r"another shape: conv1\.weight \[4, 3, 3, 3\]"):
        loaded({"state_dict": under("backbone.", Net(3)) | under("momentum_backbone.", Net(3))})
    with pytest.raises(InputError, match=r"Not in the encoder: layer1\.1\.weight"):
        loaded(under("", Net()) | under("layer1.1.", nn.Conv2d(4, 4, 1)))


def test_nothing_that_a_checkpoint_names_is_called():
    class Copier:
        def __reduce__(self):
            return shutil.copy, ("w.pt", "code-ran")

    assert same(loaded({"state_dict": (net := Net()).state_dict(), "options": Copier()}), net)
    assert not Path("code-ran").exists()
