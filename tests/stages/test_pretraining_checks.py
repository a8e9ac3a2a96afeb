"""Custom code that brings weights needs `unseen: true`. Code that starts from scratch does not."""

import json
import sys
import warnings
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from pacssl import verify
from pacssl.stages import pretraining_checks
from pacssl.stages.running import run_study
from pacssl.study.study import Study
from pacssl.utils.errors import InputError

MODULE = """
import functools, json, pickle
import numpy as np, torch
from torch import nn
from safetensors import safe_open
from safetensors.torch import load_file

{top}

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        {start}

    def forward(self, images):
        features = images.mean((2, 3)) @ torch.as_tensor({table}).float()
        return self.last(features) if hasattr(self, "last") else features
"""
BRINGING = {
    "parameter": {"start": "self.w = nn.Parameter(torch.load('w.pt'))"},
    "buffer": {"start": "self.register_buffer('w', load_file('w.safetensors')['w'])"},
    "opened": {"start": "self.w = safe_open('w.safetensors', 'pt').get_slice('w')[:]"},
    "array": {"start": "self.w = np.load('w.npy', mmap_mode='r') + 0"},
    "text": {"start": "self.w = json.loads(open('w.json').read())"},
    "script": {"start": "self.w = torch.jit.load('script.pt').weight.detach()"},
    "on import": {"top": "W = load_file('w.safetensors')['w']", "table": "W"},
    "once, in use": {"top": "w = functools.cache(lambda: np.load('w.npy'))", "table": "w()"},
}
SCRATCH = """
        torch.manual_seed(7)
        config = json.loads(open('config.json').read())
        self.register_buffer('mean', torch.tensor(config['mean']))
        self.w = nn.Parameter(torch.arange(24.0).view(3, 8).sin())
        self.register_buffer('positions', torch.from_numpy(np.cos(np.arange(99.0))))
        self.scale = nn.Parameter(torch.full((8,), 1e-5))
        self.last = nn.Sequential(nn.BatchNorm1d(8), nn.Linear(8, config['width']))
        import colorsys, importlib.metadata
        importlib.metadata.version('numpy')
"""


@pytest.fixture(autouse=True)
def files(folder, images):
    np.savez("images.npz", **images)
    table = torch.randn(3, 8)
    torch.save(table, "w.pt")
    save_file({"w": table}, "w.safetensors")
    np.save("w.npy", table.numpy())
    Path("w.json").write_text(json.dumps(table.tolist()))
    Path("config.json").write_text('{"width": 5, "mean": [0.48145466, 0.4578275, 0.40821073]}')
    with warnings.catch_warnings(action="ignore"):  # TorchScript is deprecated
        torch.jit.trace(torch.nn.Linear(8, 3), table).save("script.pt")
        yield


def write(top="", start="pass", table="self.w"):
    Path("mine.py").write_text(MODULE.format(top=top, start=start.strip(), table=table))


def run(frozen, until="prior", keep_weights=False, **data):
    config = {
        "datasets": [{"name": "colours", "path": "images.npz"} | data],
        "encoder": {"name": "mine:Net", "dim": 4, "frozen": frozen},
        "keep_weights": keep_weights,
        "batch_size": 10,
        "prior": {"epochs": 1},
        "posterior": {"epochs": 1},
        "probe": {"epochs": 1},
        "measure": {"passes": 0, "fixed_passes": 1, "test_passes": 1},
    }
    run_study(Study(config), until)


def has_prior():
    return any(Path("results").glob("*/priors/*/prior.safetensors"))


@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize("kind", BRINGING)
def test_a_module_that_reads_weights_stops_before_any_training(kind, frozen):
    write(**BRINGING[kind])
    with pytest.raises(InputError, match=r"brings weights of its own \(it reads .*`unseen: true`"):
        run(frozen)
    assert not has_prior()


@pytest.mark.parametrize(
    "start",
    [
        "self.register_buffer('w', torch.tensor(W))",
        "self.w = np.array(W)",
        "self.rows = {'w': [torch.tensor(row) for row in W]}; self.w = torch.ones(3, 8)",
    ],
)
def test_a_frozen_modules_table_counts_wherever_it_came_from(start):
    write(top=f"W = {Path('w.json').read_text()}", start=start)
    with pytest.raises(InputError, match="holds parameters or a table"):
        run(frozen=True)


def test_a_module_from_scratch_needs_no_flag():
    write(start=SCRATCH)
    run(frozen=False)
    assert has_prior()


def test_a_frozen_module_with_a_few_constants_needs_no_flag():
    write(start="self.register_buffer('w', torch.diag(1 / torch.tensor([0.229, 0.224, 0.225])))")
    run(frozen=True)
    assert has_prior()


def test_unseen_is_stated_in_certificates_and_cannot_be_taken_back_after_training():
    write(**BRINGING["parameter"])
    run(frozen=False, until="certificate", unseen=True)
    (path,) = Path("results").glob("*/runs/*/certificates/holdout.top1_error.json")
    with pytest.raises(InputError, match="brings weights of its own"):
        run(frozen=False, until="certificate")
    assert "has seen none of the images" in " ".join(verify(path).assumptions)


@pytest.mark.parametrize("frozen", [False, True])
def test_a_kept_prior_lets_no_weights_in_afterwards(frozen):
    write(table="torch.eye(3, 8)")
    run(frozen)
    write(**BRINGING["on import"])
    del sys.modules["mine"]
    with pytest.raises(InputError, match="brings weights of its own"):
        run(frozen, until="holdout", keep_weights="all")


PARTS = """
import functools, numpy as np, torch, pacssl

{top}

class Guided(pacssl.Loss):
    def terms(self, pairs):
        return {{"distance": (1 - pairs.positive) * bool({table}.any())}}

    def ranges(self):
        return {{"distance": (0, 2)}}

class Learnt(pacssl.Augmentation):
    def apply(self, views, random):
        return views * bool({table}.any())
"""


@pytest.mark.parametrize(("part", "name"), [("loss", "Guided"), ("augment", "Learnt")])
@pytest.mark.parametrize(
    "reading",
    [{"top": "W = torch.load('w.pt')", "table": "W"}, BRINGING["once, in use"]],
    ids=["on import", "once, in use"],
)
def test_a_loss_or_an_augmentation_that_reads_weights_needs_unseen(part, name, reading):
    def run_with(**data):
        config = {"datasets": [{"name": "colours", "path": "images.npz"} | data], "batch_size": 10}
        config |= {part: {"name": f"parts:{name}"}, "prior": {"epochs": 1}}
        run_study(Study(config), "prior")

    Path("parts.py").write_text(PARTS.format(**reading))
    with pytest.raises(InputError, match=rf"parts:{name} reads .*w\.(pt|npy), .*`unseen: true`"):
        run_with()
    assert not has_prior()
    run_with(unseen=True)
    assert has_prior()


def test_a_job_runs_a_custom_loss_once_for_both_its_fingerprint_and_this_check(monkeypatch):
    monkeypatch.setattr(pretraining_checks, "sketch_part", second_run := Mock())
    Path("parts.py").write_text(PARTS.format(top="", table="torch.ones(1)"))
    config = {"datasets": [{"name": "colours", "path": "images.npz"}], "batch_size": 10}
    run_study(Study(config | {"loss": {"name": "parts:Guided"}, "prior": {"epochs": 0}}), "prior")
    assert has_prior() and not second_run.called
