"""The starter config that `pacssl init` writes."""

import numpy as np
import pytest
from miniature import stripes

from pacssl.cli.main import main
from pacssl.config.loading import read_config
from pacssl.study.study import Study


def test_init_without_data_writes_a_config_that_plans(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["init"]) == 0
    (run,) = Study(read_config(tmp_path / "pacssl.yaml")).runs
    assert run.recipe.loss.parameters["lambda"] == 10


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
    images, labels = stripes(80, classes=2)
    np.savez("photos.npz", images=images, labels=np.array(["a", "b"])[labels])
    options = "--encoder timm/test_resnet.r160_in1k --encoder torchvision/squeezenet1_1 --size 32"
    asked = "--random-weights --coverage 0.9 --negative a --sensitivity 0.8"
    assert main(["init", "--data", "photos.npz", *options.split(), *asked.split()]) == 0
    plan = Study(read_config(tmp_path / "pacssl.yaml"))
    assert [(run.classifier_alone, run.candidates) for run in plan.runs] == [(True, 1)] * 2
    assert plan.runs[0].validation_group == plan.runs[1].validation_group
    asked = plan.settings.certificate
    assert (asked.coverage, asked.negative, asked.sensitivity) == (0.9, "a", 0.8)
    assert plan.runs[0].data.survey.shape == (12, 12, 3)
