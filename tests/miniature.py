"""A study small enough to run the real workflow in a test."""

import ast
import csv
import json
import os
import shutil
import subprocess
import sys
from collections import Counter
from contextlib import chdir
from dataclasses import dataclass
from functools import wraps
from pathlib import Path

import numpy as np

from pacssl.stages import training
from pacssl.stages.running import run_tasks
from pacssl.store.layout import STAGES
from pacssl.study.study import Study

ROOT = Path(__file__).parents[1]


def stripes(count, classes=3, seed=0):
    """Noisy 12 × 12 images whose class is the period of their horizontal stripes."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(classes, size=count)
    waves = np.cos(np.arange(12)[None, :, None] * labels[:, None, None])
    return (128 + 80 * waves + rng.normal(0, 15, (count, 12, 12))).clip(0, 255).astype("u1"), labels


def write_images(path, count=400):
    images, labels = stripes(count)
    np.savez(path, images=images, labels=labels)


CONFIG = {
    "study": "mini",
    "threads": 1,
    "datasets": [{"name": "stripes", "path": "stripes.npz"}],
    "batch_size": 20,
    "encoder": {"dim": 8, "arguments": {"width": 4, "features": 16}},
    "prior": {"epochs": 4, "learning_rate": 0.01},
    "loss": {"name": "vicreg", "ratio": "sl"},
    "measure": {"passes": 5, "test_passes": 1},
    "probe": {"epochs": 2},
    "sigma": {"mean_views": 1, "views": 1},
}


# Enough test images for their mean to be near the true risk, and about 400 others.
PROJECT_IMAGES = 1400
PROJECT_CONFIG = CONFIG | {"datasets": [CONFIG["datasets"][0] | {"test_fraction": 0.7}]}


def watch_training(monkeypatch):
    """Return a list that gets the name of each stage that trains in this process."""
    stages = []

    def watch(stage, function):
        @wraps(function)
        def watched(*arguments, **keywords):
            stages.append(stage)
            return function(*arguments, **keywords)

        monkeypatch.setattr(training, function.__name__, watched)

    watch("prior", training.train_prior)
    watch("posterior", training.train_posterior)
    return stages


def run_in_process(folder, config, until="results", skip=()):
    """Run a study's jobs in this process, except the stages in `skip`. Returns its folder."""
    with chdir(folder):
        study = Study(config)
        for task in study.tasks.values():
            task.inputs = {name: t for name, t in task.inputs.items() if name not in skip}
        stages = set(list(STAGES)[: list(STAGES).index(until) + 1]) - set(skip)
        run_tasks(study, (task for task in study.wanted() if task.stage in stages))
        return Path(folder) / study.folder


@dataclass
class Project:
    """A private copy of the code, with data and results beside it."""

    folder: Path

    @classmethod
    def create(cls, folder):
        for name in ("src", "workflow", "config", "profiles"):
            shutil.copytree(ROOT / name, folder / name)
        shutil.copy(ROOT / "Snakefile", folder)
        write_images(folder / "stripes.npz", PROJECT_IMAGES)
        return cls(folder)

    @property
    def study(self):
        return self.folder / "results" / "mini"

    def start(self, *arguments, environment=None, **config):
        (self.folder / "mini.json").write_text(json.dumps(PROJECT_CONFIG | config))
        command = ["-m", "snakemake", "--configfile", "mini.json", "--cores", "2", *arguments]
        return subprocess.Popen(
            [sys.executable, *command],
            cwd=self.folder,
            env=os.environ | {"PYTHONPATH": str(self.folder / "src")} | (environment or {}),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )

    def run(self, *arguments, succeeds=True, **config):
        process = self.start(*arguments, **config)
        output = process.communicate()[0]
        assert (process.returncode == 0) == succeeds, output
        return output

    def pending(self, *arguments, **config):
        """How many jobs of each rule a run would start."""
        lines = self.run("--dry-run", *arguments, **config).splitlines()
        rules = (line for line in lines if line.startswith(("rule ", "localrule ")))
        return Counter(rule.split()[1].rstrip(":") for rule in rules if " all:" not in rule)

    def edit(self, module, addition="\nEDITED = 1\n"):
        path = self.folder / "src" / "pacssl" / module
        path.write_text(path.read_text() + addition)

    def edit_function(self, module, name):
        path = self.folder / "src" / "pacssl" / module
        tree = ast.parse(path.read_text())
        (function,) = (node for node in tree.body if getattr(node, "name", None) == name)
        function.body.append(ast.Pass())
        path.write_text(ast.unparse(tree))


def numbers(study):
    """The quantities of a study with one complete run."""
    with (study / "results.csv").open() as file:
        return {row["quantity"]: float(row["value"]) for row in csv.DictReader(file)}
