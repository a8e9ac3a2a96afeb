"""A new user's path, by the commands in the docs, on an imbalanced folder with awkward names."""

import os
import re
import shlex
import subprocess
import sys
import zipfile

import numpy as np
from core_support import blocks
from miniature import ROOT, numbers, stripes
from PIL import Image

from pacssl.cli.main import main


def write_folder(folder, names, counts):
    images, labels = stripes(6 * max(counts))
    for label, (name, count) in enumerate(zip(names, counts, strict=True)):
        (folder / name).mkdir(parents=True, exist_ok=True)
        for index in np.flatnonzero(labels == label)[:count]:
            Image.fromarray(images[index]).save(folder / name / f"image ({index}).PNG")


def pacssl(folder, *arguments, **environment):
    done = subprocess.run(
        [sys.executable, "-m", "pacssl", *arguments],
        cwd=folder,
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def test_the_commands_in_the_docs(tmp_path, capsys, monkeypatch):
    def command(line):
        """The command that trains gets a process of its own, as a user's does."""
        if line.startswith("run --data"):
            return pacssl(home, *shlex.split(line))
        assert main(shlex.split(line)) == 0, capsys.readouterr()
        return "".join(capsys.readouterr())

    (home := tmp_path / "my work [é]").mkdir()
    monkeypatch.chdir(home)
    monkeypatch.setattr(sys, "path", list(sys.path))  # `run` adds the working directory
    write_folder(home / "photos", ["café", "a & b", "=1+1"], [120, 50, 20])
    training = blocks("certify.md#Train an encoder on your images", "console")
    page = "".join(training + blocks("reproduce.md", "console"))
    outputs = [command(line) for line in re.findall(r"^\$ pacssl (.*)", page, re.M)]
    _, ran, verified, _, replanned, *_ = outputs
    assert "of new images wrong" in ran
    assert "certified.top1_error.json: verified" in verified
    assert "Model card: certified/results/photos/report.html" in ran
    assert re.search(r"(\d+) of \1 jobs done", ran) and "rule " not in ran and "\r" not in ran
    assert "localrule prior" in (home / re.search("Snakemake's log: (.*)", ran)[1]).read_text()
    assert not re.search("^prior ", replanned, re.M)  # init writes the settings that ran
    values = numbers(home / "certified" / "results" / "photos")
    assert values["test.holdout.top1_error"] < values["holdout.top1_error"] < 0.5

    write_folder(tmp_path / "photos", "ab", [40, 40])
    assert main(["run", "--data", str(tmp_path / "photos"), "--out", str(home / "certified")]) == 1
    assert "give --out another folder" in capsys.readouterr().err


def test_a_wheel_runs_a_users_encoder_on_unlabelled_images_outside_the_checkout(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    (home := tmp_path / "empty").mkdir()
    installed = {"PYTHONPATH": str(tmp_path / "site")}
    planned = pacssl(home, "run", "--", "--dry-run", "--profile", "local-gpu", **installed)
    assert re.search(r"^ratio_sweep +1 .*Estimated cost", planned, re.M | re.S)
    assert len(planned.splitlines()) < 25
    assert str(tmp_path / "site") in next(home.glob(".snakemake/log/*.log")).read_text()

    write_folder(home / "flat", ["."], [100])
    (home / "nets.py").write_text(
        "from torch import nn\n"
        "def net(width): return nn.Sequential(nn.Flatten(), nn.Linear(144, width))"
    )
    (home / "own.yaml").write_text(
        "encoder: {name: 'nets:net', dim: 4, arguments: {width: 8}}\n"
        "prior: {epochs: 2}\nmeasure: {passes: 3}\n"
    )
    ran = pacssl(home, "run", "own.yaml", "--data", "flat", "--out", "out", **installed)
    assert "labels" in ran
    values = numbers(home / "out" / "results" / "flat")
    assert "certified.loss" in values and "certified.top1_error" not in values
