"""What the third release stored still opens. The fixtures were written by commit f05115b."""

import shutil
from pathlib import Path

import pytest
from miniature import numbers, run_in_process

import pacssl
from pacssl.store.finished_runs import open_run
from pacssl.study.study import Study

VERSION = 3
STUDY = Path("results/finished")


@pytest.mark.parametrize("predictor", ["prior-mean", "drawn", "posterior"])
def test_a_finished_run_gives_the_outputs_that_it_gave(release, predictor):
    model = pacssl.load(STUDY, predictor, seed=0)
    release.assert_same_embeddings(model, predictor)
    assert [record.format_version for record in model.certificates.values()] == [3, 3]


@pytest.mark.parametrize("data_deleted", [False, True])
def test_under_keep_weights_it_trains_nothing_and_measures_the_same(release, trained, data_deleted):
    (run,) = STUDY.glob("runs/*")
    old = {path.name: pacssl.verify(path) for path in run.glob("certificates/*.json")}
    checksum, before = open_run(STUDY).data_checksum, numbers(STUDY)
    if data_deleted:
        shutil.rmtree(STUDY / "data")
    run_in_process(Path(), release.config, "table")
    assert not trained
    assert open_run(STUDY).data_checksum == checksum
    new = {name: pacssl.verify(run / "certificates" / name) for name in old}
    assert {record.format_version for record in new.values()} == {4}
    for name in ("empirical_loss", "test_loss", "kl"):
        assert numbers(STUDY)[name] == pytest.approx(before[name], rel=1e-3)
    # Another processor rounds the measurements otherwise, which makes them a second attempt.
    assert all(new[name].bound >= 0.999 * old[name].bound for name in old if "loss" in name)
    assert {path.name for path in run.glob("earlier/1/*.json")} == set(old)


def test_keep_weights_says_that_it_cannot_compare_the_objective(release):
    assert "another version of pacssl.training.objectives:classic" in "".join(
        Study(release.config).changes()
    )


@pytest.mark.parametrize("release", [2, 3], indirect=True)
def test_a_checkpoint_resumes_under_keep_weights(release, caplog):
    caplog.set_level("INFO")
    study = run_in_process(Path(), release.config | {"study": "interrupted"}, "posterior")
    assert "Resuming after step 4" in caplog.text
    release.assert_same_embeddings(pacssl.load(study, "posterior", seed=0), "posterior", 1e-3)
