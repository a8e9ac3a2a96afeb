"""The images that certified a run are found again, or their absence is reported."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from pacssl import InputError, load
from pacssl.cli.main import main
from pacssl.deploy.exporting import find_certificate_split
from pacssl.store.evaluation_files import read_scores
from pacssl.store.finished_runs import open_run


def check(out, path=None, backbone=None):
    run = open_run(Path(out))
    split = find_certificate_split(run, Path("scratch"), path)
    scores = read_scores(*run.files["scores"])
    logits, _ = load(out, "prior-mean", backbone=backbone).module()(torch.tensor(split.images))
    np.testing.assert_allclose(logits, scores.held_out.logits, atol=1e-3)


def test_finds_the_images_of_a_study(project, folder):
    shutil.copytree(project / "results", "alone/results")
    check("alone")
    assert not Path("scratch").exists()
    shutil.rmtree(next(folder.glob("alone/results/*/data")))
    check("alone")


def test_finds_the_images_of_a_project_that_moved_without_its_decoded_images(
    project, folder, request
):
    shutil.copytree(project, "moved")
    project.rename(folder / "hidden")
    request.addfinalizer(lambda: (folder / "hidden").rename(project))
    shutil.rmtree(next(folder.glob("moved/results/*/data")))
    check("moved")
    Path("moved/photos").rename("elsewhere")
    with pytest.raises(InputError, match=r"There is no .*photos"):
        check("moved")
    check("moved", "elsewhere")
    Path("elsewhere/green/1.jpg").rename("elsewhere/blue/1.jpg")
    with pytest.raises(InputError, match="does not hold exactly the images"):
        check("moved", "elsewhere")


def test_finds_the_images_of_certify_with_a_table_that_moves_along(photos, folder):
    files = sorted(shutil.copytree(photos, Path("set/images")).glob("*/*1.jpg"))
    rows = [f"{file.relative_to('set/images')},{file.parent.name[-1]}" for file in files]
    for file in set(Path("set").rglob("*.jpg")) - set(files):
        file.unlink()
    Path("set/labels.csv").write_text("\n".join(["file,label", *rows]))
    options = "--labels set/labels.csv --encoder torch.nn:Flatten --size 8 --seed 3"
    assert main(["certify", "set/images", *options.split()]) == 0
    check("certificates", None, torch.nn.Flatten())
    Path("set").rename("moved")
    shutil.rmtree("certificates/results")
    check("certificates", "moved/images", torch.nn.Flatten())


def test_finds_the_images_of_format_version_1(release, folder):
    run = open_run(release / "results/finished")
    stored = np.array(find_certificate_split(run, folder / "scratch").images)
    assert len(stored) == 48
    # It kept no copy of the record, and no path.
    (images,) = release.glob("results/finished/data/*/images.npy")
    images.unlink()
    with pytest.raises(InputError, match="does not say where"):
        find_certificate_split(run, folder / "scratch")
    for _ in ("with its record", "without"):
        found = find_certificate_split(run, folder / "scratch", str(release / "stripes.npz"))
        assert np.array_equal(found.images, stored)
        shutil.rmtree(images.parents[1], ignore_errors=True)
