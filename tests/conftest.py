import compileall
import gc
import os
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import torch
from core_support import checkpoint_at
from miniature import ROOT, run_in_process

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # before any test imports onnxruntime
if "PACSSL_TEST_DEVICE" not in os.environ:  # tests expect the CPU's numbers
    os.environ["CUDA_VISIBLE_DEVICES"] = ""

CONFIG = {
    "datasets": [{"name": "colours", "path": "images.npz", "prior_fraction": 0.5}],
    "batch_size": 10,
    "encoder": {"dim": 8, "arguments": {"width": 4, "features": 16}},
    "augment": {"jitter_probability": 0, "grayscale_probability": 0},
    "prior": {"epochs": 2},
    "measure": {"passes": 2, "fixed_passes": 2, "test_passes": 1},
    "probe": {"epochs": 1},
    "sigma": {"mean_views": 1, "views": 1},
}

# These go first, so that no worker is left alone with one of them at the end.
SLOW = ("workflow/", "cli/", "gpu/", "slurm/", "deploy/", "stages/", "store/", "report/")


def pytest_configure(config):
    config.option.loadscopereorder = False  # xdist would start with the files that have most tests
    # Under PYTHONDONTWRITEBYTECODE, each process that a test starts would compile the library.
    compileall.compile_dir(ROOT / "src", quiet=2)
    gc.set_threshold(100_000)  # a full collection walks all of PyTorch and transformers


def pytest_collection_modifyitems(items):
    def rank(item):
        return [not item.nodeid.startswith(f"tests/{folder}") for folder in SLOW]

    items.sort(key=rank)


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(autouse=True)
def one_seeded_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        yield
    torch.set_num_threads(threads)


@contextmanager
def forgetting_modules_below(folder):
    before = set(sys.modules)
    yield
    for name in sys.modules.keys() - before:
        file = getattr(sys.modules[name], "__dict__", {}).get("__file__")
        if file and Path(file).is_relative_to(folder):
            del sys.modules[name]


@pytest.fixture(autouse=True)
def forget_the_modules_of_a_test(tmp_path_factory):
    """Tests write users' modules under the same names, and Python would keep the first."""
    with forgetting_modules_below(tmp_path_factory.getbasetemp()):
        yield


@pytest.fixture(autouse=True, scope="module")
def forget_the_modules_of_shared_fixtures(tmp_path_factory):
    with forgetting_modules_below(tmp_path_factory.getbasetemp()):
        yield


@pytest.fixture
def checkpoint(tmp_path, monkeypatch):
    """One that never falls due."""
    monkeypatch.setenv("PACSSL_CHECKPOINT_SECONDS", "inf")
    return checkpoint_at(tmp_path / "idle.checkpoint")


@pytest.fixture(scope="session")
def images():
    """120 noisy images whose class is their strongest colour."""
    rng = np.random.default_rng(0)
    kinds = rng.integers(3, size=120)
    pixels = rng.integers(150, size=(120, 12, 12, 3)) + 100 * np.eye(3)[kinds, None, None]
    return {"images": pixels.astype("u1"), "labels": np.array(["red", "green", "blue"])[kinds]}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty working directory whose modules can be imported."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    return tmp_path


@pytest.fixture(scope="session")
def train():
    """Run a tiny study of some arrays in this process. Gives the study's folder."""

    def run(out, arrays, until="certificate", **config):
        Path(out).mkdir(exist_ok=True)
        np.savez(out / "images.npz", **arrays)
        return run_in_process(out, CONFIG | config, until)

    return run
