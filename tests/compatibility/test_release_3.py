"""What the third release stored still opens. The fixtures were written by commit f05115b."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from miniature import ROOT, numbers, run_in_process

import pacssl
from pacssl.config.loading import read_config
from pacssl.stages import training as fitting
from pacssl.store.finished_runs import open_run

FIXTURES = ROOT / "tests" / "fixtures"
IMAGES = np.load(FIXTURES / "release-1" / "stripes.npz")["images"][:8]
OUTPUTS = np.load(FIXTURES / "release-3" / "outputs.npz")
KEPT = read_config(FIXTURES / "release-3" / "config.yaml") | {"keep_weights": True}
STUDY = Path("results/finished")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURES / "release-3", tmp_path / "home"))
    shutil.copy(FIXTURES / "release-1" / "stripes.npz", ".")


@pytest.mark.parametrize("predictor", OUTPUTS)
def test_a_finished_run_gives_the_outputs_that_it_gave(predictor):
    model = pacssl.load(STUDY, predictor, seed=0)
    np.testing.assert_allclose(model.embed(IMAGES), OUTPUTS[predictor], atol=1e-5)
    assert [record.format_version for record in model.certificates.values()] == [3, 3]


@pytest.mark.parametrize("data_deleted", [False, True])
def test_under_keep_weights_it_trains_nothing_and_measures_the_same(monkeypatch, data_deleted):
    monkeypatch.setattr(fitting, "train", lambda *_: pytest.fail("it trained"))
    (run,) = STUDY.glob("runs/*")
    old = {path.name: pacssl.verify(path) for path in run.glob("certificates/*.json")}
    checksum, before = open_run(STUDY).data_checksum, numbers(STUDY)
    if data_deleted:
        shutil.rmtree(STUDY / "data")
    run_in_process(Path(), KEPT, "table")
    assert open_run(STUDY).data_checksum == checksum
    new = {name: pacssl.verify(run / "certificates" / name) for name in old}
    assert {record.format_version for record in new.values()} == {4}
    for name in ("empirical_loss", "test_loss", "kl"):
        assert numbers(STUDY)[name] == pytest.approx(before[name], rel=1e-3)
    # Another processor rounds the measurements otherwise, which makes them a second attempt.
    assert all(new[name].bound >= 0.999 * old[name].bound for name in old if "loss" in name)
    assert {path.name for path in run.glob("earlier/1/*.json")} == set(old)


def test_a_checkpoint_resumes_under_keep_weights(caplog):
    caplog.set_level("INFO")
    study = run_in_process(Path(), KEPT | {"study": "interrupted"}, "posterior")
    assert "Resuming after step 4" in caplog.text
    resumed = pacssl.load(study, "posterior", seed=0).embed(IMAGES)
    np.testing.assert_allclose(resumed, OUTPUTS["posterior"], atol=1e-3)
