"""`pacssl run` with a frozen encoder: cached features, the choice in validation, and attempts."""

import csv
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from miniature import numbers
from PIL import Image
from scipy.stats import beta

from pacssl import load, verify
from pacssl.certificates.reading import classifier_evidence
from pacssl.cli import first_steps
from pacssl.cli.main import main
from pacssl.config.loading import read_config
from pacssl.models.encoder_settings import Preprocessing
from pacssl.stages.running import run_study
from pacssl.store.evaluation_files import read_pilot, read_scores
from pacssl.store.finished_runs import open_run
from pacssl.study.study import Study

MODULES = """
from torch import nn

SEEN = []

class Colours(nn.Module):
    def forward(self, images):
        if images.min() >= 0:  # and not the noise on which pacssl checks a module
            SEEN.append(len(images))
        return images.mean((2, 3))

class Corner(nn.Module):
    def forward(self, images):
        return images[:, 0, 0, :2]
"""
COLOURS, CORNER = "--encoder counting:Colours", "--encoder counting:Corner"
STUDY = Path("results/photos")


@pytest.fixture(autouse=True)
def photos(folder, images):
    Path("counting.py").write_text(MODULES)
    for number, (pixels, label) in enumerate(zip(*images.values(), strict=True)):
        Path("photos", label).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(f"photos/{label}/{number}.png")


def run(options, data=None, **config):
    """The one top-1 record, and the number of images that `Colours` was given."""
    Path("pacssl.yaml").unlink(missing_ok=True)
    assert main(["init", "--data", "photos", *options.split()]) == 0
    fitted = read_config(Path("pacssl.yaml"))
    fitted["datasets"][0] |= data or {}
    run_study(Study(fitted | config))
    seen = sys.modules["counting"].SEEN
    count, seen[:] = sum(seen), []
    return verify(open_run(STUDY).certificates / "holdout.top1_error.json"), count


def certifying():
    with (open_run(STUDY).folder / "predictions.csv").open(encoding="utf-8-sig") as file:
        return [row["file"] for row in csv.DictReader(file)]


def relabel(name):
    file = Path("photos", name)
    file.rename(Path("photos", "red" if file.parent.name != "red" else "blue", file.name))


def test_the_classifier_alone_encodes_each_image_once_and_counts_its_attempts():
    first, encoded = run(COLOURS)
    records = {path.stem for path in open_run(STUDY).certificates.iterdir()}
    assert encoded == 120 and records == {"holdout.top1_error", "holdout.class_error"}
    files = certifying()
    assert first.n == len(files) and not (STUDY / "tables").exists()
    assert first.bound == pytest.approx(beta.ppf(1 - 0.8 * 0.04, 1, first.n))

    def attempt(*options, **more):
        record, encoded = run(*options, **more)
        return (
            classifier_evidence(record).attempt.number,
            classifier_evidence(record).attempt.labels_changed,
            encoded,
        )

    assert attempt(f"{COLOURS} --coverage 0.8") == (2, False, 0)
    assert attempt(COLOURS, data={"split_seed": 1}) == (3, False, 0)
    assert attempt(COLOURS, device="cpu") == (1, False, 0)
    assert load(STUDY, backbone=sys.modules["counting"].Colours()).certificates
    relabel(files[0])
    assert attempt(COLOURS) == (4, True, 0)
    for number, pixels in enumerate(np.random.default_rng(1).integers(255, size=(3, 12, 12, 3))):
        Image.fromarray(pixels.astype("u1")).save(f"photos/red/new{number}.png")
    assert attempt(COLOURS)[::2] == (5, 3)


def test_a_deleted_certifying_image_is_stated_in_the_claim():
    run(COLOURS)
    Path("photos", certifying()[0]).unlink()
    assert "attempt 2, after certifying labels changed or were removed" in run(COLOURS)[0].claim


def test_a_grid_shares_one_attempt_and_other_images_are_counted_apart():
    def attempts(study, **more):
        run_study(plan := Study(config | {"study": study} | more), until="certificate")
        found = (
            classifier_evidence(verify(path))
            for path in plan.folder.rglob("holdout.top1_error.json")
        )
        return [(one.attempt.number, one.candidates) for one in found]

    config = {"datasets": [{"name": "photos", "path": "photos"}]}
    config["encoder"] = {"name": "counting:Corner", "frozen": True}
    assert attempts("grid", seed=[0, 1, 2]) == [(1, 3)] * 3
    assert attempts("best", seed=1) == [(2, 1)]
    noise = np.random.default_rng(0).integers(255, size=(40, 8, 8, 3), dtype="u1")
    np.savez("other.npz", images=noise, labels=np.arange(40) % 2)
    assert attempts("other", datasets=[{"name": "other", "path": "other.npz"}]) == [(1, 1)]


def test_a_folder_is_no_benchmark_by_its_name_alone():
    Path("photos").rename("mnist")
    assert main(["init", "--data", "mnist"]) == 0
    assert Study(read_config(Path("pacssl.yaml"))).runs[0].data.counts_attempts


def test_only_the_best_encoder_in_validation_sees_the_certificate_split():
    alone, _ = run(COLOURS)
    chosen, encoded = run(f"{CORNER} {COLOURS}")
    assert encoded == 0 and chosen.statistics == alone.statistics
    assert len(list(STUDY.glob("runs/*/certificates/holdout.top1_error.json"))) == 1
    assert len(list(STUDY.glob("priors/*/holdout.safetensors"))) == 1
    with (STUDY / "results.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["quantity"] == "trial.top1_error"]
    errors = {row["encoder"]: float(row["value"]) for row in rows}
    assert errors["counting:Colours"] == 0 < 0.1 < errors["counting:Corner"]


def test_encoders_that_store_images_differently_share_one_split_and_one_choice(monkeypatch):
    def find_preprocessing(keys, _):
        return Preprocessing(size=8 if "Colours" in keys["name"] else 10)

    monkeypatch.setattr(first_steps, "find_preprocessing", find_preprocessing)
    alone, _ = run(COLOURS)
    chosen, encoded = run(f"{CORNER} {COLOURS}")
    assert [data["size"] for data in read_config(Path("pacssl.yaml"))["datasets"]] == [10, 8]
    assert encoded == 0 and chosen.statistics == alone.statistics


def test_the_shown_mistakes_are_from_validation_and_monitoring_has_its_reference():
    run(COLOURS)
    held_out = certifying()
    others = [f"{p.parent.name}/{p.name}" for p in sorted(Path("photos").glob("*/*"))]
    fitted = next(name for name in others if name not in held_out)
    relabel(fitted), relabel(held_out[0])
    record, _ = run(COLOURS)
    files = open_run(STUDY).files
    predictions, pilot = read_scores(*files["scores"]), read_pilot(*files["pilot"])
    assert [Path(name).name for name in predictions.mistaken_files] == [Path(fitted).name]
    assert len(predictions.validation.labels) == len(pilot.reference_features) == 120 - record.n
    assert predictions.distances.shape == (record.n,) and predictions.distances.max() < 0.01
    assert numbers(STUDY)["empirical.holdout.top1_error"] == pytest.approx(1 / record.n)


def test_deleted_or_damaged_features_are_made_again():
    first, _ = run(COLOURS)
    next(Path("results/.features").glob("*/*.safetensors")).write_bytes(b"damaged")
    assert run(COLOURS, seed=1)[1] == 120
    shutil.rmtree("results/.features")
    holdout = open_run(STUDY).files["scores"][0].with_suffix(".json")
    holdout.unlink()
    shutil.rmtree(holdout.with_name("kept"))
    again, encoded = run(COLOURS, seed=1)
    assert encoded == again.n and again.bound == first.bound
