"""A user's code is known by its source, its tensors and its output, but not by its rounding."""

import importlib
import json
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from pacssl import load, verify
from pacssl.cli.main import main
from pacssl.deploy.deployed import DeployedModel
from pacssl.stages.running import run_study
from pacssl.store import fingerprints
from pacssl.store.fingerprints import fingerprint_custom_module
from pacssl.study.study import Study
from pacssl.utils.plugins import import_object

PARTS = """
import os, random
import numpy as np, torch
from torch import nn
import pacssl
from pack.reading import number

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Conv2d(3, 4, 3), nn.Conv2d(4, 3, 3, padding=1)
        nn.init.zeros_(self.last.weight)

    def forward(self, images):  # at the start, a weight of zero hides the number
        return images[..., 1:-1, 1:-1] + self.last(torch.tanh(number() * self.first(images)))

class Loss(pacssl.Loss):
    def terms(self, pairs):
        return {"near": (pairs.gram.mean((0, 2)) - number()).clamp(min=0)}

    def ranges(self):
        return {"near": (0, 1)}

class Step(pacssl.Augmentation):
    def apply(self, views, random):
        return torch.where(random(1, 1, 1) < number(), 1 - views, views)

def frozen():
    class Frozen(nn.Module):
        def forward(self, images):
            return images.mean((2, 3)) * (number() < 0.51) + 1
    return Frozen()

def loaded():
    from safetensors.torch import load_file
    net = nn.Sequential(nn.Flatten(), nn.Linear(432, 4), nn.ReLU(), nn.Linear(4, 4))
    net[1].load_state_dict(load_file("start.safetensors"))
    return net

SHARED = nn.Sequential(nn.Flatten(), nn.Linear(432, 4))

def shared():
    return SHARED

class Drawn(nn.Module):
    def __init__(self):
        super().__init__()
        self.lazy = nn.LazyLinear(4)
        self.unseeded = nn.Parameter(torch.tensor(np.random.default_rng().normal(size=4)).float())
        self.register_buffer("order", torch.randperm(432))
        self.unregistered = random.SystemRandom().random() + torch.randn(4)

    def forward(self, images):
        return self.lazy(images.flatten(1)[:, self.order]) * self.unseeded + self.unregistered

class Rounded(nn.Linear):
    def __init__(self):
        super().__init__(432, 4)
        self.error = float(os.environ.get("ROUNDING", 0))
        self.register_buffer("table", torch.arange(432.0).sin() * (1 + self.error))

    def forward(self, images):
        return super().forward(images.flatten(1) + self.table) * (1 + 10 * self.error)
"""


READING = """
import json, os
import pack
from elsewhere import FACTOR

def number():
    with open("numbers.json") as file:
        return json.load(file)["p"] * FACTOR * pack.FACTOR + float(os.environ.get("SHIFT", 0))
"""


RECIPES = {
    "encoder": {"encoder": {"name": "pack.parts:Net", "dim": 4}},
    "loss": {"loss": {"name": "pack.parts:Loss"}},
    "augment": {"augment": {"name": "pack.parts:Step"}},
}


STUDY = {
    "datasets": [{"name": "colours", "path": "images.npz"}],
    "batch_size": 10,
    "prior": {"epochs": 1},
}


def forget():
    """Forget the user's modules, as a new process would."""
    for name in [name for name in sys.modules if name.startswith(("pack.", "elsewhere"))]:
        del sys.modules[name]
    sys.modules.pop("pack", None)
    importlib.invalidate_caches()
    fingerprints._read_module.cache_clear()
    fingerprints._read_definition.cache_clear()
    fingerprints._read_once.cache_clear()


@pytest.fixture(autouse=True)
def project(folder, images, monkeypatch):
    files = {
        "pack/__init__.py": "FACTOR = 1",
        "pack/parts.py": PARTS,
        "pack/reading.py": READING,
        "lib/elsewhere.py": "FACTOR = 1",
        "numbers.json": '{"p": 0.5}',
    }
    for name, text in files.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    np.savez("images.npz", **images)
    monkeypatch.syspath_prepend(folder / "lib")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield
    forget()


def prior(config):
    forget()
    return next(task for task in Study(STUDY | config).tasks.values() if task.stage == "prior")


def trained(config):
    run_study(Study(STUDY | config), until="prior")
    assert prior(config).up_to_date


def encoder(name):
    return {"encoder": {"name": f"pack.parts:{name}", "dim": 4}}


@pytest.mark.parametrize("part", RECIPES)
def test_whatever_changes_the_output_makes_a_training_stale(part, monkeypatch):
    config = RECIPES[part]
    trained(config)
    expected = [f"the code changed in the tensors or output of {config[part]['name']}"]
    Path("numbers.json").write_text(json.dumps({"p": 0.52}))
    assert prior(config).changes == prior(config | {"keep_weights": True}).changes == expected
    assert prior(config | {"keep_weights": "all"}).up_to_date
    Path("numbers.json").write_text(json.dumps({"unused": 1, "p": 0.5}, indent=2))
    assert prior(config).up_to_date
    monkeypatch.setenv("SHIFT", "0.02")
    assert prior(config).changes == expected


@pytest.mark.parametrize("file", ["lib/elsewhere.py", "pack/__init__.py", "pack/reading.py"])
def test_an_edit_that_no_fixed_input_shows_is_seen_in_the_source(file):
    def sources():
        forget()
        return [fingerprint_custom_module("pack.parts", name) for name in ("Net", "Loss", "Step")]

    before, text = sources(), Path(file).read_text()
    Path(file).write_text(f"{text}\n# A comment.")
    assert sources() == before
    Path(file).write_text(f"{text}\nRARELY_USED = 1")
    assert set(sources()).isdisjoint(before)


def test_a_package_s_own_file_counts_although_nothing_names_it():
    Path("pack/alone.py").write_text("x = 1")
    before = fingerprint_custom_module("pack.alone")
    Path("pack/__init__.py").write_text("import torch\ntorch.set_default_dtype(torch.float64)")
    forget()
    assert fingerprint_custom_module("pack.alone") != before


def test_a_checkpoint_counts_where_the_output_hides_it():
    """Its bias keeps every unit after the ReLU at zero."""
    start = {"weight": torch.randn(4, 432) / 100, "bias": torch.full((4,), -100.0)}
    save_file(start, "start.safetensors")
    unseen = {"datasets": [STUDY["datasets"][0] | {"unseen": True}]}
    trained(config := encoder("loaded") | unseen)
    save_file(start | {"weight": start["weight"] + 1e-5 * torch.randn(4, 432)}, "start.safetensors")
    assert not prior(config).up_to_date
    save_file(start, "start.safetensors", {"saved": "again"})
    assert prior(config).up_to_date


@pytest.mark.parametrize("name", ["Drawn", "shared"])
def test_a_random_start_makes_nothing_stale(name):
    trained(config := encoder(name))
    for seed in range(3):
        torch.manual_seed(seed)
        assert prior(config).up_to_date


def test_another_machine_s_rounding_keeps_the_key(monkeypatch):
    """A checkpoint's key holds the code too, so an interrupted training goes on there."""
    monkeypatch.setenv("ROUNDING", "3e-7")
    trained(config := encoder("Rounded"))
    for error, same in (("0", True), ("-3e-7", True), ("1e-3", False)):
        monkeypatch.setenv("ROUNDING", error)
        task = prior(config)
        assert (task.code.fingerprints == task.stored.provenance.code) == same


def test_code_that_cannot_be_built_here_is_never_taken_as_unchanged(capsys):
    trained(config := RECIPES["encoder"])
    Path("numbers.json").rename("away.json")
    plan = Study(STUDY | config)
    assert not any(task.up_to_date for task in plan.wanted() if task.stage == "prior")
    Path("away.json").rename("numbers.json")  # as on a node that has it
    run_study(plan, until="prior")
    assert "reusing a kept result" in capsys.readouterr().err


def test_kept_features_are_those_of_today_s_code():
    def bound(*options):
        forget()
        assert main(["certify", "images.npz", "--encoder", "pack.parts:frozen", *options]) == 0
        return verify("certificates/holdout.top1_error.json").bound

    assert bound() < 0.2
    Path("numbers.json").write_text('{"p": 1}')  # its features are now constant
    assert bound("--seed", "1") > 0.6 and bound() > 0.6


def covered(study, predictor):
    """Whether a predictor has certificates when it is loaded with the module as it is now."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        found = load(study, predictor, backbone=import_object("pack.parts:Net")()).certificates
    assert bool(found) != any("No certificate covers" in str(w.message) for w in caught)
    return bool(found)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_under_kept_weights_certificates_cover_the_module_that_was_measured(
    precision, folder, train, images
):
    config = {
        "encoder": {"name": "pack.parts:Net", "dim": 4, "precision": precision},
        "posterior": {"epochs": 1},
    }
    study = train(folder, images, **config)
    predictors = "prior-mean", "drawn", "posterior"
    before = {path: path.read_bytes() for path in study.glob("*/*/p[ro][is]*.safetensors")}
    Path("numbers.json").write_text('{"p": -5}')
    assert not any(covered(study, predictor) for predictor in predictors)
    train(folder, images, keep_weights="all", **config)
    assert len(before) == 2 and all(path.read_bytes() == old for path, old in before.items())
    assert all(covered(study, predictor) for predictor in predictors)
    Path("numbers.json").write_text('{"p": 0.5}')
    assert not any(covered(study, predictor) for predictor in predictors)


def test_a_frozen_classifier_s_certificates_follow_its_module_too():
    def deployed():
        return DeployedModel(Path("results/study"), "pack.parts:frozen").certificates

    config = STUDY | {"encoder": {"name": "pack.parts:frozen", "frozen": True}}
    run_study(Study(config), until="certificate")
    Path("numbers.json").write_text('{"p": 1}')
    run_study(Study(config | {"keep_weights": "all"}), until="certificate")
    assert deployed()["holdout.top1_error"].bound > 0.6
    Path("numbers.json").write_text('{"p": 0.5}')
    with pytest.warns(UserWarning, match="No certificate covers this module"):
        assert not deployed()
