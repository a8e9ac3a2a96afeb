"""What the first release stored still opens. The fixtures were written by commit 7d5b230."""

import json
import shutil
from pathlib import Path

import pytest
from miniature import ROOT, run_in_process

import pacssl
from pacssl.store.tensor_files import read_tensors

VERSION = 1
STUDY = Path("results/finished")
RELEASE = ROOT / "tests" / "fixtures" / "release-1"


@pytest.mark.parametrize(
    ("predictor", "certificates"), [("posterior", 7), ("prior-mean", 4), ("posterior-mean", 0)]
)
def test_a_finished_run_gives_the_outputs_that_it_gave(release, predictor, certificates):
    def load():
        return pacssl.load(STUDY, predictor, seed=0)

    release.assert_same_embeddings(load(), predictor)
    assert load().classify(release.images) == release.outputs[f"{predictor}.classes"].tolist()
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


@pytest.mark.parametrize("deleted", [False, True], ids=["with data", "data deleted"])
def test_a_finished_run_goes_on_under_keep_weights_without_training(release, trained, deleted):
    if deleted:
        shutil.rmtree(STUDY / "data")
    study = run_in_process(Path(), release.config, "table")
    assert not trained
    model = pacssl.load(study, "prior-mean")
    release.assert_same_embeddings(model, "prior-mean")
    assert model.certificates["holdout.loss"].format_version == 4
    assert "drawn.loss" in pacssl.load(study, "drawn").certificates


def test_training_again_keeps_the_weights_of_the_release(release):
    (old,) = (path.read_bytes() for path in STUDY.glob("priors/*/prior.safetensors"))
    study = run_in_process(Path(), release.config | {"keep_weights": False}, "prior")
    assert old in {path.read_bytes() for path in study.glob("priors/*/kept/*.safetensors")}
    assert old != next(study.glob("priors/*/prior.safetensors")).read_bytes()


@pytest.mark.parametrize("keep", [True, False])
def test_a_checkpoint_resumes_under_keep_weights_and_is_set_aside_without(release, keep, caplog):
    caplog.set_level("INFO")
    config = release.config | {"study": "interrupted", "keep_weights": keep}
    study = run_in_process(Path(), config, "prior")
    assert ("Resuming after step" in caplog.text) == keep
    assert len(list(study.glob("priors/*/kept/*.checkpoint"))) == (not keep)
    if not keep:
        return
    unbroken, resumed = (
        json.loads(next(folder.glob("priors/*/prior.json")).read_bytes())["curve"]
        for folder in (STUDY, study)
    )
    assert {key: resumed[0][key] for key in unbroken[0]} == pytest.approx(unbroken[0], rel=1e-3)
    assert "accuracy" not in resumed[0]  # the release's checkpoint knows loss and KL alone
    assert {"term.contrast", "effective_rank", "accuracy"} < set(resumed[-1])
    assert resumed[-1]["loss"] == pytest.approx(unbroken[-1]["loss"], rel=0.3)
