"""What the first release stored still opens. The fixtures were written by commit 7d5b230."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from miniature import ROOT, run_in_process

import pacssl
from pacssl.config.loading import read_config
from pacssl.stages import training as fitting
from pacssl.store.tensor_files import read_tensors

RELEASE = ROOT / "tests" / "fixtures" / "release-1"
IMAGES = np.load(RELEASE / "stripes.npz")["images"][:8]
OUTPUTS = np.load(RELEASE / "outputs.npz")


@pytest.mark.parametrize(
    ("predictor", "certificates"), [("posterior", 7), ("prior-mean", 4), ("posterior-mean", 0)]
)
def test_a_finished_run_gives_the_outputs_that_it_gave(predictor, certificates):
    def load():
        return pacssl.load(RELEASE / "results" / "finished", predictor, seed=0)

    np.testing.assert_allclose(load().embed(IMAGES), OUTPUTS[predictor], atol=1e-5)
    assert load().classify(IMAGES) == OUTPUTS[f"{predictor}.classes"].tolist()
    assert len(load().certificates) == certificates


def test_a_checkpoint_opens():
    tensors, header = read_tensors(next(RELEASE.rglob("*.checkpoint")), "checkpoint")
    assert 0 < header["done"] == tensors["mean/steps"] < 120


def test_the_output_of_certify_opens():
    records = [pacssl.verify(path) for path in sorted(RELEASE.glob("certify/*.json"))]
    tensors, header = read_tensors(RELEASE / "certify" / "probe.safetensors", "probe")
    assert [round(record.bound, 3) for record in records] == [7.672, 0.043, 0.614]
    assert {record.provenance["probe"] for record in records} == {header["checksum"]}
    assert tensors["probe"].shape == (7, 3)


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RELEASE, tmp_path / "home"))
    return Path()


@pytest.mark.parametrize("deleted", [False, True], ids=["with data", "data deleted"])
def test_a_finished_run_goes_on_under_keep_weights_without_training(home, monkeypatch, deleted):
    monkeypatch.setattr(fitting, "train", lambda *_: pytest.fail("it trained"))
    if deleted:
        shutil.rmtree(home / "results" / "finished" / "data")
    study = run_in_process(
        home, read_config(home / "config.yaml") | {"keep_weights": True}, "table"
    )
    model = pacssl.load(study, "prior-mean")
    np.testing.assert_allclose(model.embed(IMAGES), OUTPUTS["prior-mean"], atol=1e-5)
    assert model.certificates["holdout.loss"].format_version == 4
    assert "drawn.loss" in pacssl.load(study, "drawn").certificates


def test_training_again_keeps_the_weights_of_the_release(home):
    (old,) = (
        path.read_bytes() for path in home.glob("results/finished/priors/*/prior.safetensors")
    )
    config = read_config(home / "config.yaml")
    study = run_in_process(home, config, "prior")
    assert old in {path.read_bytes() for path in study.glob("priors/*/kept/*.safetensors")}
    assert old != next(study.glob("priors/*/prior.safetensors")).read_bytes()


@pytest.mark.parametrize("keep", [True, False])
def test_a_checkpoint_resumes_under_keep_weights_and_is_shelved_without(home, keep, caplog):
    caplog.set_level("INFO")
    config = read_config(home / "config.yaml") | {"study": "interrupted", "keep_weights": keep}
    study = run_in_process(home, config, "prior")
    assert ("Resuming after step" in caplog.text) == keep
    assert len(list(study.glob("priors/*/kept/*.checkpoint"))) == (not keep)
    if not keep:
        return
    unbroken, resumed = (
        json.loads(next(folder.glob("priors/*/prior.json")).read_bytes())["curve"]
        for folder in (home / "results" / "finished", study)
    )
    assert {key: resumed[0][key] for key in unbroken[0]} == pytest.approx(unbroken[0], rel=1e-3)
    assert "accuracy" not in resumed[0]  # the release's checkpoint knows loss and KL alone
    assert {"term.contrast", "effective_rank", "accuracy"} < set(resumed[-1])
    assert resumed[-1]["loss"] == pytest.approx(unbroken[-1]["loss"], rel=0.3)
