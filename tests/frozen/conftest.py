import runpy
import sys
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest

from pacssl.study.job import Job
from pacssl.study.plan import Plan

SCRIPTS = Path(__file__).parents[2] / "workflow" / "scripts"
CONFIG = {
    "datasets": [{"name": "colours", "path": "images.npz", "prior_fraction": 0.5}],
    "batch_size": 10,
    "encoder": {"dim": 8, "arguments": {"width": 4, "features": 16}},
    "augment": {"jitter_probability": 0, "grayscale_probability": 0},
    "prior": {"epochs": 2},
    "measure": {"passes": 2, "test_passes": 1},
    "sigma": {"mean_views": 1, "views": 1},
}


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
    """Run the workflow's scripts in this process, as far as the certificates."""

    def run(out, arrays, **config):
        out.mkdir(exist_ok=True)
        with chdir(out):
            np.savez("images.npz", **arrays)
            plan = Plan(CONFIG | config, SCRIPTS)
            machine = {"device": "cpu", "downloads": ".", "source": {"path": "images.npz"}}
            for (stage, name), task in plan.tasks.items():
                if name and stage != "probe":
                    paths = {label: needed.files[0] for label, needed in task.inputs.items()}
                    job = Job(stage, task.files[0], task.settings, paths, task.code, machine)
                    runpy.run_path(str(SCRIPTS / f"{stage}.py"))["main"](job)
        return out / plan.folder

    return run
