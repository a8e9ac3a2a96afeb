"""A new user's path, by the commands in the docs, on an imbalanced folder with awkward names."""

import os
import re
import shlex
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from miniature import ROOT, numbers, stripes
from PIL import Image

from pacssl.cli.main import main
from pacssl.config.file import read_config
from pacssl.study.study import Study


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
        # Spinning threads crawl beside the other tests.
        env=os.environ | {"OMP_WAIT_POLICY": "PASSIVE"} | environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def test_the_commands_in_the_docs(tmp_path, capsys):
    (home := tmp_path / "my work [é]").mkdir()
    write_folder(home / "photos", ["café", "a & b", "=1+1"], [120, 50, 20])
    page = (ROOT / "docs" / "configuration.md").read_text()
    outputs = [
        pacssl(home, *shlex.split(line)) for line in re.findall(r"^\$ pacssl (.*)", page, re.M)
    ]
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
        "encoder: {name: 'nets:net', dim: 4, arguments: {width: 8}}\nmeasure: {passes: 3}\n"
    )
    ran = pacssl(home, "run", "own.yaml", "--data", "flat", "--out", "out", **installed)
    assert "labels" in ran
    values = numbers(home / "out" / "results" / "flat")
    assert "certified.loss" in values and "certified.top1_error" not in values


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "--data", "few"], "has 12 distinct images, and a run needs at least 50"),
        (["run", "--data", "few", "--out", "few"], "Give --out a folder outside"),
        (["run", "--data", "absent"], "absent"),
        (["run", "absent.yaml"], "There is no config file"),
        (["run", "--size", "32"], "need --data"),
        (["run", "--json"], "goes with --estimate"),
        (["status", "few"], "No study has begun in few"),
        (["status", "absent"], "absent is not a folder"),
        (["init", "few"], "exists already"),
    ],
)
def test_bad_input_is_refused_with_its_cause(tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    write_folder(tmp_path / "few", "ab", [6, 6])
    assert main(arguments) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "results").exists()


def test_init_without_data_writes_a_config_that_plans(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["init"]) == 0
    (run,) = Study(read_config(tmp_path / "pacssl.yaml")).runs
    assert run.recipe.loss.parameters["lambda"] == 10


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "pacssl", "--help"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "pacssl.cli.main" in imports
    assert not re.search(r"\b(torch|numpy|pydantic|snakemake)\b", imports)


def test_the_starter_fits_batches_to_the_prior_split_and_the_width_to_many_classes(folder):
    images = np.random.default_rng(0).integers(255, size=(400, 8, 8), dtype="u1")
    np.savez("many.npz", images=images, labels=np.arange(400) % 40)
    assert main(["init", "--data", "many.npz", "--independent", "--delta", "0.1"]) == 0
    plan = Study(read_config(folder / "pacssl.yaml"))
    (run,), batch = plan.runs, plan.runs[0].recipe.batch_size
    sizes = run.data.survey.sizes
    assert (
        batch <= sizes["prior"] // 4
        and sizes["certificate"] % batch < sizes["certificate"] // batch
    )
    assert run.recipe.encoder.dim == 80 and run.data.settings.independent
    assert plan.settings.certificate.delta == 0.1


def test_options_of_a_pretrained_encoder_reach_the_config(tmp_path, monkeypatch):
    pytest.importorskip("timm")
    monkeypatch.chdir(tmp_path)
    write_folder(tmp_path / "photos", "ab", [40, 40])
    options = "--encoder timm/test_resnet.r160_in1k --encoder torchvision/squeezenet1_1 --size 32"
    asked = "--random-weights --coverage 0.9 --negative a --sensitivity 0.8"
    assert main(["init", "--data", "photos", *options.split(), *asked.split()]) == 0
    plan = Study(read_config(tmp_path / "pacssl.yaml"))
    assert [(run.classifier_alone, run.candidates) for run in plan.runs] == [(True, 1)] * 2
    assert plan.runs[0].validation_group == plan.runs[1].validation_group
    asked = plan.settings.certificate
    assert (asked.coverage, asked.negative, asked.sensitivity) == (0.9, "a", 0.8)
    assert plan.runs[0].data.survey.shape == (12, 12, 3)
