"""TF32 is off while pacssl computes, and the caller's switches are as they were afterwards."""

import inspect
import json

import pytest
import torch
from core_support import CPU
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

import pacssl
from pacssl.models.encoder import build_encoder
from pacssl.models.encoder_settings import EncoderSettings
from pacssl.runtime.arithmetic import set_strict, strict

BACKENDS = torch.backends
KERNELS = BACKENDS.cuda.matmul, BACKENDS.cudnn.conv, BACKENDS.mkldnn.matmul
WAYS = {
    "nothing": lambda: None,
    "by name": lambda: torch.set_float32_matmul_precision("medium"),
    "old": lambda: setattr(BACKENDS.cuda.matmul, "allow_tf32", True),
    "old cuDNN": lambda: setattr(BACKENDS.cudnn, "allow_tf32", True),
    "new": lambda: setattr(BACKENDS.cuda.matmul, "fp32_precision", "tf32"),
    "new cuDNN": lambda: setattr(BACKENDS.cudnn.conv, "fp32_precision", "tf32"),
    "benchmark": lambda: setattr(BACKENDS.cudnn, "benchmark", True),
}


def switches():
    found = [kernel.fp32_precision for kernel in KERNELS]
    for read in (
        torch.get_float32_matmul_precision,
        lambda: BACKENDS.cuda.matmul.allow_tf32,
        lambda: BACKENDS.cudnn.allow_tf32,
        lambda: (BACKENDS.cudnn.benchmark, BACKENDS.cudnn.deterministic),
    ):
        try:
            found.append(read())
        except RuntimeError:
            found.append("old and new disagree")
    return found


STRICT = ["ieee"] * 3 + ["highest", False, False, (False, True)]


@pytest.fixture(autouse=True)
def strict_around():
    set_strict()
    yield
    set_strict()


class Hasty(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution, self.linear = nn.Conv2d(3, 2, 5, 4), nn.Linear(8, 16)

    def forward(self, images):
        BACKENDS.cudnn.allow_tf32 = True
        maps = self.convolution(images)
        torch.set_float32_matmul_precision("high")
        features = self.linear(maps.flatten(1))
        BACKENDS.cuda.matmul.allow_tf32 = True
        return features


class Products(TorchDispatchMode):
    """The switches under which each product and convolution ran."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if "mm" in func.__name__ or "convolution" in func.__name__:
            self.seen.append(switches())
        return func(*args, **kwargs or {})


@pytest.mark.parametrize("way", WAYS)
def test_a_callers_switches_come_back(way):
    WAYS[way]()
    before = switches()
    with torch.autocast("cpu"):
        inside = strict(lambda: (switches(), torch.is_autocast_enabled("cpu")))()
        assert torch.is_autocast_enabled("cpu")
    assert inside == (STRICT, False) and switches() == before


def test_a_module_that_turns_tf32_on_computes_without_it(folder, train, images):
    (folder / "hasty.py").write_text(
        "import torch\nfrom torch import nn\nBACKENDS = torch.backends\n" + inspect.getsource(Hasty)
    )
    encoder = {"name": "hasty:Hasty", "dim": 8}
    study = train(folder, images, "posterior", encoder=encoder, prior={"epochs": 1})
    assert json.loads(next(study.glob("priors/*/prior.json")).read_text())["precision"] == "float32"
    network = build_encoder(EncoderSettings(**encoder), (12, 12, 3), 0).place(CPU)
    with Products() as training:
        embeddings = network(torch.rand(4, 3, 12, 12))
        (embeddings @ embeddings.T).sum().backward()

    WAYS["by name"]()
    backbone = Hasty()
    before, state = switches(), torch.get_rng_state()
    model = pacssl.load(study, "prior-mean", backbone=backbone)
    module = model.module()
    with Products() as loaded:
        model.embed(images["images"][:2])
        module(torch.from_numpy(images["images"][:2]))
    assert switches() == before and torch.equal(state, torch.get_rng_state())
    assert training.seen and loaded.seen
    assert all(seen == STRICT for seen in training.seen + loaded.seen)
